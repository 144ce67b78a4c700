//! The records of what people grant, revoke and change.

use std::collections::BTreeSet;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

/// The way by which a person's act reached us.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ActionChannel {
    Client,
    Terminal,
    Command,
    Console,
    /// A run follows a pause or a resumption that was made elsewhere.
    Run,
}

/// The payload of an `approval` record.
///
/// The instance in which an answer takes effect sets `asked`. A command or the console sets `tool`
/// and `principal`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ApprovalRecord {
    /// The id under which `ravenclaws approvals` has the request or the approval.
    pub id: String,
    /// Writers always set this.
    pub answer: Option<ApprovalOutcome>,
    /// What an approval covers. A denial has null here, and a revocation has no such member.
    pub scope: Option<RecordedScope>,
    /// Who answered.
    pub by: String,
    /// Writers always set this.
    pub via: Option<ActionChannel>,
    /// Why the call needed approval.
    pub asked: Option<Vec<String>>,
    /// The `seq` of the call. Writers set this only for a denied call, which has no `Recorder` to
    /// put the number in the envelope.
    pub call: Option<u64>,
    pub tool: Option<String>,
    pub principal: Option<String>,
}

// This is written by hand because the presence of `scope` depends on `answer`.
impl Serialize for ApprovalRecord {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut members = serializer.serialize_map(None)?;
        members.serialize_entry("id", &self.id)?;
        members.serialize_entry("answer", &self.answer)?;
        if self.answer != Some(ApprovalOutcome::Revoked) {
            members.serialize_entry("scope", &self.scope)?;
        }
        members.serialize_entry("by", &self.by)?;
        members.serialize_entry("via", &self.via)?;
        if let Some(asked) = &self.asked {
            members.serialize_entry("asked", asked)?;
        }
        if let Some(call) = &self.call {
            members.serialize_entry("call", call)?;
        }
        if let Some(tool) = &self.tool {
            members.serialize_entry("tool", tool)?;
        }
        if let Some(principal) = &self.principal {
            members.serialize_entry("principal", principal)?;
        }
        members.end()
    }
}

/// What a person did about an approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalOutcome {
    Approved,
    Denied,
    Revoked,
}

/// What an approval covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecordedScope {
    /// One call.
    Once,
    /// The tool, until the client's run ends.
    Run,
    /// The tool, until the approval is revoked or the tool changes.
    Always,
}

/// The payload of a `pin` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PinRecord {
    pub server: String,
    #[serde(flatten)]
    pub event: PinEvent,
}

/// What happened to a server's definitions. `items` names the first few of them, `count` counts
/// them all, and `ids` has the id of each named change.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum PinEvent {
    /// The definitions were pinned as the server gave them.
    Pinned {
        count: usize,
        items: Vec<String>,
        digest: String,
    },
    /// The definitions changed, and are held until a person accepts them.
    Held {
        count: usize,
        items: Vec<String>,
        ids: Vec<String>,
    },
    /// A person accepted the changes.
    Accepted {
        items: Vec<String>,
        ids: Vec<String>,
        by: String,
    },
    /// A definition has characters that a model reads and a person would not see.
    Flagged {
        items: Vec<String>,
        characters: Vec<String>,
    },
}

impl PinEvent {
    /// The definitions that the record names.
    pub fn items(&self) -> &[String] {
        match self {
            Self::Pinned { items, .. }
            | Self::Held { items, .. }
            | Self::Accepted { items, .. }
            | Self::Flagged { items, .. } => items,
        }
    }
}

/// The payload of an `access` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AccessRecord {
    pub event: AccessEvent,
    /// A user's name, or else what caused the event: `page`, `app` or `replay`.
    pub by: String,
    /// Describes the app, the named token or the identity provider's user. It has a `principal`.
    pub grant: Value,
}

/// How someone's access changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AccessEvent {
    Granted,
    Revoked,
    Restored,
}

/// The payload of a `login` record. Only logging in has an `issuer` and `scopes`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoginRecord {
    pub event: LoginEvent,
    pub server: String,
    pub principal: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scopes: Option<BTreeSet<String>>,
}

/// How a principal's login at a server changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LoginEvent {
    #[serde(rename = "logged in")]
    LoggedIn,
    #[serde(rename = "logged out")]
    LoggedOut,
}

/// The payload of an `edit` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EditRecord {
    /// The path of the config.
    pub file: String,
    /// The console's description of the change.
    pub change: Value,
    /// The user's name.
    pub by: String,
}

/// The payload of a `pause` or a `resume` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PauseRecord {
    pub by: ActionChannel,
}
