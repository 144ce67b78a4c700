//! `tool_ui_components`: how a tool's call is shown in each of its states.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The components that we can draw ourselves. Any other is left to a client.
pub const BUILT_IN: [&str; 4] = ["table", "issue_list", "key_value", "markdown"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[serde(rename = "Stage", expecting = "enum Stage")]
pub enum CallStage {
    #[serde(alias = "pending", alias = "loading")]
    Running,
    Completed,
    #[serde(alias = "error")]
    Failed,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Component {
    pub component: String,
    #[serde(default)]
    pub props: Map<String, Value>,
}

/// The component for each stage of a call, keyed by the server's own name for the tool.
pub type Components = BTreeMap<String, BTreeMap<CallStage, Component>>;
