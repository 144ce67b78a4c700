//! The records that end a call or a launch: `result` and `exit`.
//!
//! Every allowed call writes a `result`, so a ticket encodes its last record by hand from a
//! borrowed [`TicketEnding`]. A test holds that encoder to the same bytes as the readers' types.

use std::fmt::Write;
use std::time::Duration;

use ravenclaws_policy::redact::Redactor;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::members_of;

/// Room for the members of a `result` without an inner record.
const TYPICAL_RESULT_BYTES: usize = 160;

/// How a call or a launch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecordedOutcome {
    /// The call's reply was a success.
    Ok,
    /// The call's reply was an error.
    Error,
    /// The ticket was dropped before it was ended.
    Cancelled,
    /// The launch ended, for the reason that its record gives.
    Ended,
}

impl RecordedOutcome {
    /// How the log spells this outcome.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
            Self::Ended => "ended",
        }
    }
}

/// Identifies a record among all logs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordPosition {
    /// The origin of the record's log.
    pub origin: String,
    pub seq: u64,
}

/// The payload of a `result` record. A cancelled call has no reply, so no `digest` or `bytes`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResultRecord {
    pub outcome: RecordedOutcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_us: Option<u64>,
    /// The salted digest of the reply. Old logs have an unsalted hash in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The size of the reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// Where a chained instance recorded the same call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inner: Option<RecordPosition>,
}

/// The payload of an `exit` record. A background job has `job` and `reason`. A launch has
/// `outcome`, `duration_us` and, unless it was cancelled, `reason`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExitRecord {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<RecordedOutcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_us: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl ExitRecord {
    /// The end of a call's background job.
    pub fn of_job(job: u64, reason: String) -> Self {
        Self {
            job: Some(job),
            reason: Some(reason),
            ..Self::default()
        }
    }
}

/// How a ticket ends: the borrowed form from which its `result` or `exit` record is written.
pub(crate) enum TicketEnding<'a> {
    Replied {
        succeeded: bool,
        digest: &'a str,
        bytes: usize,
        inner: Option<&'a RecordPosition>,
    },
    Exited {
        reason: &'a str,
    },
    Cancelled,
}

impl TicketEnding<'_> {
    fn outcome(&self) -> RecordedOutcome {
        match self {
            Self::Replied { succeeded, .. } if *succeeded => RecordedOutcome::Ok,
            Self::Replied { .. } => RecordedOutcome::Error,
            Self::Exited { .. } => RecordedOutcome::Ended,
            Self::Cancelled => RecordedOutcome::Cancelled,
        }
    }

    /// The record's members. Only those that hold text from outside are redacted.
    pub(crate) fn encode(&self, duration: Duration, redactor: &Redactor) -> String {
        let outcome = self.outcome().name();
        let micros = duration.as_micros();
        let mut members = String::with_capacity(TYPICAL_RESULT_BYTES);
        let _ = write!(members, r#""outcome":"{outcome}","duration_us":{micros}"#);

        match self {
            Self::Replied {
                digest,
                bytes,
                inner,
                ..
            } => {
                let _ = write!(members, r#","digest":"{digest}","bytes":{bytes}"#);
                if let Some(inner) = inner {
                    members.push(',');
                    members.push_str(&redactor.redact_json(members_of(&json!({"inner": inner}))));
                }
            }
            Self::Exited { reason } => {
                members.push(',');
                members.push_str(&redactor.redact_json(members_of(&json!({"reason": reason}))));
            }
            Self::Cancelled => {}
        }
        members
    }
}
