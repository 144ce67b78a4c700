//! The audit log: a hash chain that is also an RFC 6962 tree, with C2SP checkpoints, proofs and
//! witnesses. `audit/format.md` specifies the format.
//!
//! - [`record`] defines what the log can say. Start there to add a kind of record.
//! - [`Log`] writes records, and hands out the [`Ticket`] without which no call runs.
//! - [`read`] reads records back, without verifying them.
//! - [`verify()`], [`bundle`] and [`chained`] check a log, or proofs taken from one.
//! - [`witness`] has both sides of the protocol by which others cosign a log.

// The format.
pub mod chain;
mod key;
mod note;
mod proof;
pub mod record;
mod tree;

// Storage.
mod files;
mod saved_checkpoint;

// Writing.
mod log;
mod maintenance;
mod prune;
mod tap;
mod ticket;
mod write;

// Reading and verifying.
pub mod bundle;
pub mod chained;
mod owner;
pub mod read;
mod verify;
pub mod witness;

pub use files::{FilePosition, LogFiles, LogLines, segment_affixes};
pub use key::SigningKeys;
pub use log::{Log, LogContext, LogError, recorded_policy};
pub use note::{Checkpoint, SignedNote, normalize_text};
pub use owner::verify_as_owner;
pub use record::{CallIntent, Record, RecordKind, RecordPosition, now, salted_digest};
pub use saved_checkpoint::SavedCheckpoint;
pub use tap::LogTap;
pub use ticket::{Recorder, Ticket, TicketRef};
pub use verify::{LogIntegrity, VerifyReport, verify};
