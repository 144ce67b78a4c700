//! The commands of a call whose job is to push or to publish. One entry of `allowed_shell_commands`
//! answers the question about such a command's requests.

use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::{Check, Decision};

/// A command such as `git push` or `npm publish`, among those that a call names.
#[derive(Clone, Debug)]
pub struct SendingCommand {
    /// The entry that would allow it.
    pub entry: String,
    pub is_allowed: bool,
}

impl SendingCommand {
    /// The decision on what the command sends. `reason` is why that would ask.
    pub fn decide(&self, reason: String) -> Decision {
        let entry = &self.entry;
        if self.is_allowed {
            return Decision::allow(Check::AllowedShellCommands, format!("`{entry}` is allowed"));
        }
        let fix = format!("add {} to [security] allowed_shell_commands", quoted(entry));
        Decision::ask(Check::Sending, reason, fix)
    }
}
