//! Everything that the log can say, as one enum that the writer and the readers share.
//!
//! A line of the log is an envelope around the members of a [`Record`]. The writer adds the
//! envelope, so the payload types leave it out:
//!
//! ```text
//! {"seq":…,"type":…,"prev":…,"time":…,"run":…,["call"|"launch":…,] PAYLOAD
//!  [,"sandbox_enabled":false][,"in_log":…],"tag":…}
//! ```
//!
//! A payload's fields are written in the order of their declaration. That order, and the choice
//! between `null` and an absent member, must not change.
//!
//! # Writing
//!
//! | The record is about | It has happened | It must be logged before it happens |
//! |---|---|---|
//! | the run as a whole | `Log::note` | `Log::record` |
//! | one call or launch | `Recorder::note` | `Recorder::record` |
//!
//! All four take a `&Record` and redact it. A `Ticket` dereferences to its `Recorder`.
//!
//! ```text
//! ticket.record(&Record::Turn(TurnRecord { bytes })).await?;
//! ```
//!
//! The other kinds have methods of their own. `Log::begin` and `Log::record_refusal` write `call`;
//! `Log::begin_launch` and `Log::record_refused_launch` write `launch`; ending a `Ticket` writes `result`
//! or `exit`; `Log::open` and `Log::reloaded` write `start` and `reload`. Only this crate writes
//! the records that maintain the log itself. `note_changes` writes `changes`, whose hashes it salts.
//!
//! # Reading
//!
//! A `read::LogLine` has the envelope (`seq`, `kind()`, `time()`, `run()`, `subject()`) and the
//! raw line. Its `record()` parses the payload on each call, so filter by `kind()` first.
//!
//! ```text
//! if let Record::Connection(connection) = line.record() {
//!     hosts.push(connection.to);
//! }
//! ```
//!
//! Reading never fails. Unknown members are ignored, and a line of an unknown kind, or one whose
//! members do not fit its kind, is [`Record::Unknown`]. Code that shows a line as it was written,
//! whatever its kind, uses the line's `members`, `member_json`, `member_text` and `member_value`.
//!
//! # Adding a kind
//!
//! Define its payload in one of this module's files, and add a row to the table below. Describe
//! it in `audit/format.md`, and add a sample to this module's tests. Most readers pass over kinds
//! that they do not know, so the compiler will not name them: look at `src/cli/audit/` for
//! `audit show` and its summary, and at `src/learn/history.rs`.
//!
//! A member that is added to an existing kind needs
//! `#[serde(default)]` or an `Option`, because old logs lack it.

mod admin;
mod call;
mod changes;
mod during_call;
mod housekeeping;
mod launch;
mod outcome;
mod run;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

pub use self::admin::{
    AccessEvent, AccessRecord, ActionChannel, ApprovalOutcome, ApprovalRecord, EditRecord,
    LoginEvent, LoginRecord, PauseRecord, PinEvent, PinRecord, RecordedScope,
};
pub use self::call::{AbridgedArguments, CallIntent, CallRecord, WithheldArguments};
pub use self::changes::{ChangesRecord, RecordedChange, UndoRecord};
pub use self::during_call::{
    CheckoutRecord, ConnectionRecord, DataFlowRecord, HookRecord, JailRecord, RequestRecord,
};
pub use self::housekeeping::{
    CheckpointRecord, CosignatureRecord, KeyRecord, PruneRecord, RecoveryRecord, SegmentRecord,
    UnwitnessedRecord,
};
pub use self::launch::{LaunchRecord, ListingRecord, NotificationsRecord, TurnRecord};
pub(crate) use self::outcome::TicketEnding;
pub use self::outcome::{ExitRecord, RecordPosition, RecordedOutcome, ResultRecord};
pub use self::run::{KernelFeatures, RefusedReloadRecord, RunDescription, StartRecord};
use crate::tree::{hex_text, sha256};

/// Defines [`Record`] and [`RecordKind`] from one table, so that the two cannot disagree.
macro_rules! record_kinds {
    ($($(#[$doc:meta])* $name:literal => $variant:ident($payload:ty),)*) => {
        /// What one line of the log says, without its envelope. It serialises as its payload.
        #[derive(Clone, Debug, Serialize)]
        #[serde(untagged)]
        #[allow(clippy::large_enum_variant, reason = "records are handled one at a time")]
        pub enum Record {
            $($(#[$doc])* $variant($payload),)*
            /// A line of an unknown kind, or one whose members do not fit its kind. It is only
            /// ever read, never written.
            Unknown,
        }

        /// The `type` of a line, which is known without parsing the line's members.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum RecordKind {
            $($(#[$doc])* $variant,)*
            /// A `type` that this version does not know.
            Unknown,
        }

        impl Record {
            pub fn kind(&self) -> RecordKind {
                match self {
                    $(Self::$variant(_) => RecordKind::$variant,)*
                    Self::Unknown => RecordKind::Unknown,
                }
            }

            /// Parses the payload of a whole `line` whose `type` is `kind`.
            pub(crate) fn parse(kind: RecordKind, line: &str) -> Self {
                let record = match kind {
                    $(RecordKind::$variant => parse_payload(line).map(Self::$variant),)*
                    RecordKind::Unknown => None,
                };
                record.unwrap_or(Self::Unknown)
            }
        }

        impl RecordKind {
            #[cfg(test)]
            const KNOWN: &[Self] = &[$(Self::$variant,)*];

            /// The kind that the log spells as `name`.
            pub fn named(name: &str) -> Self {
                match name {
                    $($name => Self::$variant,)*
                    _ => Self::Unknown,
                }
            }

            /// How the log spells this kind.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Unknown => "unknown",
                }
            }
        }
    };
}

record_kinds! {
    /// A run began, or repeats its description in a new segment.
    "start" => Start(StartRecord),
    /// A run's policy changed.
    "reload" => Reload(RunDescription),
    /// A changed config was not usable, so the run keeps its policy.
    "refused_reload" => RefusedReload(RefusedReloadRecord),

    /// A call was decided. If it was allowed, it is about to run.
    "call" => Call(CallRecord),
    /// An allowed call ended.
    "result" => Result(ResultRecord),
    /// A hook changed a call's reply, or answered the call itself.
    "hook" => Hook(HookRecord),
    /// A call would have needed approval, had data flow been enforced and not only recorded.
    "data_flow" => DataFlow(DataFlowRecord),
    /// A connection was decided. If it was allowed, it is about to be made.
    "connection" => Connection(ConnectionRecord),
    /// A request on an inspected connection was decided. If it was allowed, it is about to be sent.
    "request" => Request(RequestRecord),
    /// A change by git to guarded files was decided. If it was allowed, it is about to be made.
    "checkout" => Checkout(CheckoutRecord),
    /// The jail refused something to a call or a server.
    "jail" => Jail(JailRecord),
    /// A call, a server or an undo changed files, or a call started programs.
    "changes" => Changes(ChangesRecord),

    /// The start of a server, an installer, a hook or requests of our own was decided.
    "launch" => Launch(LaunchRecord),
    /// A request is about to be sent to the agent's model.
    "turn" => Turn(TurnRecord),
    /// One of a server's lists was read.
    "listing" => Listing(ListingRecord),
    /// A server sent notifications.
    "notifications" => Notifications(NotificationsRecord),
    /// A launch, or a call's background job, ended.
    "exit" => Exit(ExitRecord),

    /// A person answered a request for approval, or revoked an approval.
    "approval" => Approval(ApprovalRecord),
    /// A server's definitions were pinned, held, accepted or flagged.
    "pin" => Pin(PinRecord),
    /// Someone's access over HTTP changed.
    "access" => Access(AccessRecord),
    /// A principal logged in to a server, or out of it.
    "login" => Login(LoginRecord),
    /// The console changed a config.
    "edit" => Edit(EditRecord),
    /// A person is about to take back the changes of some calls, or that has failed.
    "undo" => Undo(UndoRecord),
    /// Calls were paused.
    "pause" => Pause(PauseRecord),
    /// Calls were resumed.
    "resume" => Resume(PauseRecord),

    /// The key signs for all earlier lines.
    "checkpoint" => Checkpoint(CheckpointRecord),
    /// A new file of the log begins.
    "segment" => Segment(SegmentRecord),
    /// The log changes to a new key.
    "key" => Key(KeyRecord),
    /// The oldest segments are about to be deleted.
    "prune" => Prune(PruneRecord),
    /// A witness cosigned a checkpoint.
    "cosignature" => Cosignature(CosignatureRecord),
    /// A witness did not cosign.
    "unwitnessed" => Unwitnessed(UnwitnessedRecord),
    /// A writer found that something had gone wrong with the log.
    "recovery" => Recovery(RecoveryRecord),
}

impl RecordKind {
    /// Whether lines of this kind say nothing that a witness needs to see. Witnessing produces
    /// such lines, so witnessing them too would never end.
    pub fn is_bookkeeping(self) -> bool {
        matches!(self, Self::Checkpoint | Self::Cosignature | Self::Segment)
    }

    /// Whether records of this kind hold a policy.
    pub fn holds_policy(self) -> bool {
        matches!(self, Self::Start | Self::Reload)
    }

    /// Whether records of this kind name the policy that decided them. Other records point to
    /// records of these kinds.
    pub fn is_call_or_launch(self) -> bool {
        matches!(self, Self::Call | Self::Launch)
    }

    /// Whether a record of this kind may stand anywhere in a log. The writer alone places the
    /// others, because a misplaced one would make the log fail verification.
    pub(crate) fn can_be_appended(self) -> bool {
        !matches!(
            self,
            Self::Start | Self::Checkpoint | Self::Segment | Self::Key | Self::Unknown
        )
    }
}

impl fmt::Display for RecordKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

fn parse_payload<T: DeserializeOwned>(line: &str) -> Option<T> {
    if let Ok(payload) = serde_json::from_str(line) {
        return Some(payload);
    }

    // Serde rejects a repeated member, but a `reload` that is written while the jail is off has
    // `sandbox_enabled` in both its payload and its envelope. The last of each name counts.
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(line).ok()?;
    let without_repeats = serde_json::to_string(&members).ok()?;
    serde_json::from_str(&without_repeats).ok()
}

/// The members of `object` as JSON, without the braces around them.
pub(crate) fn members_of(object: &impl Serialize) -> String {
    let json = serde_json::to_string(object).expect("a record's maps have strings as keys");
    let members = json
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'));
    members.unwrap_or_default().to_owned()
}

/// The present time as records hold it: RFC 3339, in UTC, to the microsecond.
pub fn now() -> String {
    humantime::format_rfc3339_micros(SystemTime::now()).to_string()
}

/// The digest that a record holds in place of `bytes`.
///
/// Each record has its own secret salt, so a reader of the log cannot test guesses at the bytes.
pub fn salted_digest(salt: &str, bytes: &[u8]) -> String {
    hex_text(&sha256(&[salt.as_bytes(), bytes]))
}

/// For `skip_serializing_if`: omits a `false` or a zero.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
