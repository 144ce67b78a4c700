//! `[mcp] allowed_launchers`, the only commands that a server may have.
//!
//! A higher layer replaces the list, but cannot go beyond the list in the user's own config.

use crate::layers::Layer;
use crate::{ConfigError, Server, UserDirs};

/// With these in an argument, a launcher that passes it to a shell could run any other command.
pub(crate) const SHELL_CHARACTERS: [char; 10] = [';', '&', '|', '`', '$', '<', '>', '(', ')', '\n'];

#[derive(Default)]
pub(crate) struct AllowedLaunchers {
    /// The list in the user's own config.
    user: Option<Vec<String>>,
    /// The list in the uppermost layer that has one.
    uppermost: Option<Vec<String>>,
}

impl AllowedLaunchers {
    pub fn apply(&mut self, layer: &Layer) {
        let Some(launchers) = &layer.file.mcp.allowed_launchers else {
            return;
        };
        if layer.is_user_config {
            self.user = Some(launchers.clone());
        }
        self.uppermost = Some(launchers.clone());
    }

    /// Checks that a local server has a command, and that the command is allowed.
    pub(super) fn check(&self, server: &Server, places: &UserDirs) -> Result<(), ConfigError> {
        if server.remote.is_some() {
            return Ok(());
        }
        let command = &server.command;
        let refuse = |reason: &str| {
            Err(ConfigError(format!(
                "the `{}` server {reason}",
                server.name
            )))
        };

        if command.is_empty() {
            return refuse("has neither a `command` nor a `url`");
        }
        if let Some(launchers) = &self.user
            && !launchers.contains(command)
        {
            return refuse(&format!(
                "runs `{command}`, which is not a bare name in [mcp] allowed_launchers of {}",
                places.user_config.display()
            ));
        }

        let Some(launchers) = &self.uppermost else {
            return Ok(());
        };
        if !launchers.contains(command) || command.contains('/') {
            return refuse(&format!(
                "runs `{command}`, which is not a bare name in [mcp] allowed_launchers"
            ));
        }
        if server.args.iter().any(|arg| arg.contains(SHELL_CHARACTERS)) {
            return refuse(
                "has a shell character in its `args`, which [mcp] allowed_launchers forbids",
            );
        }
        Ok(())
    }
}
