//! The `launch` record, and the records that only a launch has.

use std::collections::BTreeMap;

use ravenclaws_protocol::Decision;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

/// The members that the writer puts around a launch's payload.
const ENVELOPE_MEMBERS: [&str; 7] = [
    "seq",
    "type",
    "prev",
    "time",
    "run",
    "sandbox_enabled",
    "tag",
];

/// The payload of a `launch` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchRecord {
    /// What is started, and how. The members depend on what it is; `audit/format.md` lists them.
    #[serde(flatten, deserialize_with = "without_envelope")]
    pub details: Map<String, Value>,
    pub decision: Decision,
    /// The `policy_hash` of the policy that decided the launch.
    #[serde(default)]
    pub policy: String,
}

fn without_envelope<'de, D: Deserializer<'de>>(line: D) -> Result<Map<String, Value>, D::Error> {
    let mut members = Map::deserialize(line)?;
    members.retain(|name, _| !ENVELOPE_MEMBERS.contains(&name.as_str()));
    Ok(members)
}

impl LaunchRecord {
    /// The server that is started or installed, if the launch is a server's.
    pub fn server(&self) -> Option<&str> {
        self.details.get("server")?.as_str()
    }

    /// The program that is started, if the launch starts a process.
    pub fn command(&self) -> Option<&str> {
        self.details.get("command")?.as_str()
    }

    /// The origin that is reached, if the launch has one.
    pub fn url(&self) -> Option<&str> {
        self.details.get("url")?.as_str()
    }

    /// The description of the jail, if the launch has one.
    pub fn jail(&self) -> Option<&Value> {
        self.details.get("jail")
    }

    /// Whether the process installs the server's packages, and is not the server itself.
    pub fn is_installer(&self) -> bool {
        self.details.contains_key("installs")
    }
}

/// The payload of a `turn` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TurnRecord {
    /// The size of the request.
    pub bytes: usize,
}

/// The payload of a `listing` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListingRecord {
    /// Which list was read, such as `tools`.
    pub list: String,
    /// How many items the list has.
    pub count: usize,
    pub pages: usize,
}

/// The payload of a `notifications` record: counts by method, since the last such record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NotificationsRecord {
    pub passed: BTreeMap<String, u64>,
    pub dropped: BTreeMap<String, u64>,
}
