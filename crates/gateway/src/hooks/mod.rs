//! What `tool_hooks` do to a call's arguments and to its reply. The gate says which run, and when.

mod command;
mod redact;
mod truncate;

pub use command::{Envelope, run};
pub use redact::RedactHook;
pub use truncate::truncate;
