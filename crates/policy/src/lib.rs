//! The policy engine. Start at [`Policy::decide`].
//!
//! The engine does no I/O. A decision follows from the policy and the call's [`Plan`] alone,
//! whatever the order of the rules, so `policy explain`, tests and fuzzers all use the real engine.

pub mod commands;
mod decide;
pub mod flow;
pub mod hosts;
mod launch;
pub mod paths;
pub mod pattern;
mod plan;
pub mod profiles;
pub mod redact;
pub mod requests;
pub mod rules;
pub mod shell;
mod subject;
mod unlisted;
mod verdict;

pub use decide::Policy;
pub use launch::{LaunchKind, LaunchPermit, PAUSED, decide_launch, pause_denial};
pub use plan::Plan;
pub use subject::{
    ELICITATION, GET_PROMPTS, READ_RESOURCES, ROOTS, SAMPLING, ServerPolicy, Subject, Traffic,
};
pub use unlisted::Unlisted;
pub use verdict::{ApprovalNeeded, Permit, PolicyVerdict};

/// How a suggested fix names the config section that holds the built-in tools' allowlists.
pub const SECURITY_SECTION: &str = "[security]";

/// How a suggested fix names a server's entry in the config.
pub fn server_section(server: &str) -> String {
    format!("the `{server}` server's")
}
