//! Puts the audit log to a policy again. Nothing in the log is run.
//!
//! - [`history`] reads what was asked of the policy: calls, connections and files.
//! - [`learn`] proposes the grants that a policy lacks for them, within the limits of [`vetting`].
//! - [`replay()`] finds the decisions that a policy would change.

mod grants;
mod history;
mod proposal;
mod replay;
mod scope;
mod vetting;

pub use self::grants::ProposedGrant;
pub use self::proposal::{Proposal, learn};
pub use self::replay::{ChangedDecision, ReplayCounts, replay};

/// The most items that any one collection holds while a log is read, such as the calls that lack a
/// grant, or the reasons why something is not learnt. Further calls wait for another round.
pub const MAX_REMEMBERED: usize = 20_000;
