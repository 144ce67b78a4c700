//! The records of what happens while a call or a server runs. Each is written through a
//! `Recorder`, so its envelope points to that call or launch.

use ravenclaws_protocol::Decision;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::is_default;

/// The payload of a `hook` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HookRecord {
    /// The hook's name.
    pub hook: String,
    /// The `seq` of the earlier call whose reply the hook gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<u64>,
    /// The hook changed the reply.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changed: bool,
}

/// The payload of a `data_flow` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataFlowRecord {
    /// The list of earlier calls that brought in content from outside.
    pub outside: Value,
    /// The list of earlier calls that read private data. It is empty if none had a part in it.
    pub private: Value,
    /// What the call could do. It is absent in the records of the first release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// The payload of a `connection` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectionRecord {
    /// The destination.
    pub to: String,
    pub allowed: bool,
    /// Why the connection was refused. It is written as null for an allowed one.
    pub decision: Option<Decision>,
}

/// The payload of a `request` record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RequestRecord {
    /// The destination.
    pub to: String,
    /// HTTP's method, or over SSH, git's service. A connection that cannot be read has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The path that is requested, without its query.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Where the user keeps the login that is sent with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<String>,
    pub allowed: bool,
    pub decision: Option<Decision>,
}

/// The payload of a `checkout` record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CheckoutRecord {
    /// The guarded files that git would create, change or remove.
    pub paths: Vec<String>,
    /// How many further files found no room in the record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_paths: u64,
    pub allowed: bool,
    pub decision: Option<Decision>,
}

/// The payload of a `jail` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JailRecord {
    /// The list of violations, as the jail serialises them.
    #[serde(rename = "stopped")]
    pub violations: Value,
    /// How many further violations found no room in the record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more: u64,
    /// The positions in the list of those after which a command's program failed or complained.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blamed: Vec<usize>,
}
