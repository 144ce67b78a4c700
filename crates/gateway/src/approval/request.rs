//! What a person is asked, and what they answer.

use ravenclaws_audit::record::{ActionChannel, ApprovalOutcome, ApprovalRecord, RecordedScope};
use ravenclaws_protocol::text::printable;
use serde::{Deserialize, Serialize};

/// How much a yes covers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalScope {
    /// This call
    Once,
    /// Its tool, with any arguments, until the client's run ends
    Run,
    /// Its tool, with any arguments, until that is revoked or the tool changes
    Always,
}

/// Where a person answered.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Via {
    Client,
    Terminal,
    Command,
    Console,
}

impl From<ApprovalScope> for RecordedScope {
    fn from(scope: ApprovalScope) -> Self {
        match scope {
            ApprovalScope::Once => Self::Once,
            ApprovalScope::Run => Self::Run,
            ApprovalScope::Always => Self::Always,
        }
    }
}

impl From<Via> for ActionChannel {
    fn from(via: Via) -> Self {
        match via {
            Via::Client => Self::Client,
            Via::Terminal => Self::Terminal,
            Via::Command => Self::Command,
            Via::Console => Self::Console,
        }
    }
}

/// A person's yes or no.
#[derive(Clone, Serialize, Deserialize)]
pub struct ApprovalAnswer {
    /// `None` is a no.
    pub scope: Option<ApprovalScope>,
    pub by: String,
    pub via: Via,
}

impl ApprovalAnswer {
    pub fn is_no(&self) -> bool {
        self.scope.is_none()
    }

    /// Who answered and where, as in "ann at the terminal".
    pub fn giver(&self) -> String {
        let place = match self.via {
            Via::Client => "in the client",
            Via::Terminal => "at the terminal",
            Via::Command => "with `ravenclaws approvals`",
            Via::Console => "in the console",
        };
        format!("{} {place}", self.by)
    }

    /// The record of this answer to the question with this id.
    pub fn record(&self, id: &str) -> ApprovalRecord {
        let outcome = if self.is_no() {
            ApprovalOutcome::Denied
        } else {
            ApprovalOutcome::Approved
        };
        ApprovalRecord {
            id: id.into(),
            answer: Some(outcome),
            scope: self.scope.map(RecordedScope::from),
            by: self.by.clone(),
            via: Some(self.via.into()),
            ..ApprovalRecord::default()
        }
    }
}

/// One tool, for one principal and project. This is what a yes for the run or for always covers.
#[derive(Clone, Serialize, Deserialize)]
pub struct ApprovalKey {
    pub id: String,
    pub tool: String,
    pub principal: String,
    pub project: String,
    /// Differs once the tool has changed. It is empty for a built-in tool.
    pub pin: String,
}

/// A yes for always.
#[derive(Serialize, Deserialize)]
pub struct StandingApproval {
    pub(super) format: u32,
    #[serde(flatten)]
    pub key: ApprovalKey,
    pub by: String,
    pub time: String,
}

/// A call that a person is asked about.
#[derive(Serialize, Deserialize)]
pub struct ApprovalRequest {
    /// Stands for the call together with the reasons for which the policy asks about it.
    pub id: String,
    /// Stands for the call alone.
    #[serde(default)]
    pub call: String,
    pub time: String,
    #[serde(rename = "cover")]
    pub key: ApprovalKey,
    /// What a lasting yes covers, if the call misses an allowlist. Otherwise that is `key`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<ApprovalKey>,
    pub client: String,
    pub reasons: Vec<String>,
    /// Whether such a call is asked about each time, whatever the scope of the answer.
    pub recurs: bool,
    /// Whether the call is already running, and waits with something that it would send.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_underway: bool,
    /// Sentences on what a yes covers, where that is not just the tool.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub covers: Vec<String>,
    /// What the call would do, redacted.
    pub preview: String,
    /// How long the question is kept, and then its answer.
    pub life_secs: u64,
}

impl ApprovalRequest {
    /// The keys under which a yes for always is stored.
    pub fn lasting_keys(&self) -> &[ApprovalKey] {
        if !self.missing.is_empty() {
            &self.missing
        } else if self.is_underway && self.recurs {
            // A request that asks each time has no tool for a yes to cover.
            &[]
        } else {
            std::slice::from_ref(&self.key)
        }
    }

    /// The question, in the same words for every channel.
    pub fn text(&self) -> String {
        // A name or a reason must not be able to forge a line of its own.
        let one_line = |text: &str| text.replace('\n', "\\n");
        let key = &self.key;
        let verb = if self.is_underway { "go on" } else { "run" };
        let heading = format!(
            "ravenclaws: may `{}` {verb} for {} in {}?",
            key.tool, key.principal, key.project
        );

        let mut text = format!("{}\nIt asks because:\n", one_line(&heading));
        for reason in &self.reasons {
            text += &format!("    {}\n", one_line(reason));
        }
        if self.recurs {
            text += "Such a call asks each time, whatever the scope.\n";
        }
        for sentence in &self.covers {
            text += &format!("{}\n", one_line(sentence));
        }
        text += &self.preview;
        printable(&text)
    }
}
