//! The audit log: a hash chain that is also an RFC 6962 tree, with C2SP checkpoints, proofs and witnesses.
//! `audit/format.md` specifies it.

// The format.
pub mod chain;
mod key;
mod note;
mod proof;
mod tree;

// Where it is kept.
mod files;
mod kept;

// Writing it.
mod log;
mod prune;
mod record;
mod tap;
mod ticket;
mod upkeep;
mod write;

// Reading and checking it.
pub mod bundle;
pub mod chained;
mod owner;
pub mod read;
mod verify;
pub mod witness;

pub use files::{Lines, Place, Source, segment_affixes};
pub use kept::Kept;
pub use key::Keys;
pub use log::{Context, Log, LogError, Position, recorded_policy};
pub use note::{Checkpoint, Note, as_printed};
pub use owner::verify_as_owner;
pub use record::{Intent, digest, now};
pub use tap::Tap;
pub use ticket::{Recorder, Ticket};
pub use verify::{Report, Verdict, verify};
