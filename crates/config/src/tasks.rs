//! `[tasks.NAME]`: work for the agent that needs nobody at the terminal.

use std::num::NonZeroU32;

use ravenclaws_protocol::text::suggestion;
use serde::{Deserialize, Serialize};

use crate::context::LayerContext;
use crate::{Config, ConfigError};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Task {
    pub description: Option<String>,
    pub prompt: Option<String>,
    pub todos: Vec<String>,
    /// The only servers that are connected.
    pub mcp: Vec<String>,
    /// Commands that are kept going meanwhile.
    pub run: Vec<String>,
    /// A command that must succeed afterwards.
    pub check: Option<String>,
    pub max_iterations: Option<NonZeroU32>,
}

/// A task needs no trust: it runs only when it is named, and all that it does passes the policy.
pub(crate) fn apply(context: &mut LayerContext<'_>) -> Result<(), ConfigError> {
    let layer = context.layer;
    for (name, task) in &layer.file.tasks {
        let prompt = task.prompt.as_deref().unwrap_or_default();
        if prompt.trim().is_empty() && task.todos.iter().all(|todo| todo.trim().is_empty()) {
            return Err(layer.invalid("[tasks]", name, "a task needs a `prompt` or `todos`"));
        }
        context.config.tasks.insert(name.clone(), task.clone());
    }
    Ok(())
}

/// Adds a warning for each name in a task's `mcp` that no server has.
pub(crate) fn warn_of_unknown_servers(config: &mut Config) {
    let known: Vec<&str> = config
        .servers
        .iter()
        .map(|server| server.name.as_str())
        .collect();
    for (name, task) in &config.tasks {
        for server in &task.mcp {
            if known.contains(&server.as_str()) {
                continue;
            }
            let hint = suggestion(server, known.iter().copied());
            config.warnings.push(format!(
                "the task `{name}` needs `{server}`, which is not a configured server{hint}"
            ));
        }
    }
}
