//! The records that describe a run and its policy.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::is_default;

/// The payload of a `start` record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StartRecord {
    /// The version of the log's format.
    pub format: u64,
    /// The name that the log has for life.
    pub origin: String,
    /// The run began in an earlier segment.
    #[serde(skip_serializing_if = "is_default")]
    pub repeated: bool,
    /// Every handover of the signing key so far. Only the first line of a log lists them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub handovers: Vec<String>,
    #[serde(flatten)]
    pub description: RunDescription,
}

/// What is running, where, and under which policy: the payload of a `reload` record, and most of
/// a `start` record.
///
/// A run that only maintains the log has `version` and `command`, and an undo has `workdir` too.
/// Any other run has everything but `command`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunDescription {
    /// The version of ravenclaws.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<KernelFeatures>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox_enabled: Option<bool>,
    /// The SHA-256 of `policy` as written, by which calls and launches name their policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_hash: Option<String>,
    /// The config, as `recorded_policy` gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<Value>,
}

/// What the kernel offers the jail.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelFeatures {
    /// `None` if Landlock cannot be used.
    pub landlock_abi: Option<u32>,
}

/// The payload of a `refused_reload` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefusedReloadRecord {
    pub reason: String,
}
