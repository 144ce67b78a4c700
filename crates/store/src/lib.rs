//! All that is remembered from one call to another. No tool can reach any of it.
//!
//! - [`State`] is the state folder, which holds what belongs to this machine, such as keys and trust.
//! - [`Store`] holds what replicas must agree on, such as approvals and pins. It is a Redis or
//!   Valkey server if the config names one, and otherwise the state folder.
//! - [`Runs`] holds, in memory, what is known of each client for as long as it runs.

mod expiring;
mod folder;
mod marks;
mod redis_store;
mod runs;
mod seen;
mod store;

pub use expiring::Count;
pub use folder::{FileLock, StateFolder, key_for, make_private_folder};
pub use marks::{MAX_MARKS, Mark, Marks};
pub use runs::{DataSource, Run, RunApproval, RunKey, Runs, SESSION_LIFE};
pub use seen::{FileStamp, FileVersion, SeenExtent, SeenFiles};
pub use store::{Store, StoreLock, StoreVersion};

/// What a write does if the entry already exists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IfExists {
    Replace,
    Keep,
}
