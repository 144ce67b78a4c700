//! The rules that apply to one server, or to the built-in tools.

use ravenclaws_config::ServerId;
use ravenclaws_gateway::plan::Planner;
use ravenclaws_policy::hosts::{Destination, HostRules};
use ravenclaws_policy::paths::PathRules;

#[derive(Clone, Copy)]
pub struct PolicyScope<'a> {
    planner: &'a Planner,
    /// `None` for the built-in tools.
    server: Option<ServerId>,
}

impl<'a> PolicyScope<'a> {
    pub fn builtin(planner: &'a Planner) -> Self {
        Self {
            planner,
            server: None,
        }
    }

    /// The scope of the named server, or without a name that of the built-in tools. It is `None`
    /// if the config has no such server.
    pub fn find(planner: &'a Planner, server_name: Option<&str>) -> Option<Self> {
        let Some(name) = server_name else {
            return Some(Self::builtin(planner));
        };
        let server = planner
            .config
            .servers
            .find_id(|server| server.name == name)?;
        Some(Self {
            planner,
            server: Some(server),
        })
    }

    /// Whether this is a server that has no entry in any config.
    pub fn is_from_command_line(self) -> bool {
        self.server
            .is_some_and(|id| self.planner.config.servers[id].is_from_command_line)
    }

    pub fn paths(self) -> &'a PathRules {
        match self.server {
            Some(id) => &self.planner.servers[id].policy.paths,
            None => &self.planner.policy.paths,
        }
    }

    pub fn hosts(self) -> &'a HostRules {
        match self.server {
            Some(id) => &self.planner.servers[id].policy.hosts,
            None => &self.planner.policy.hosts,
        }
    }

    /// Whether a connection is allowed. `allow_registries` counts only for a shell command.
    pub fn allows_connection(self, connection: &HostUse) -> bool {
        self.hosts().check(&connection.to).is_ok()
            || (self.planner.config.allow_registries && self.is_shell_to_registry(connection))
    }

    /// Whether `allow_registries` would allow the connection.
    pub fn is_shell_to_registry(self, connection: &HostUse) -> bool {
        connection.is_from_shell && self.planner.is_registry(&connection.to)
    }
}

/// A connection that a call or a server made, or was refused.
pub struct HostUse {
    pub to: Destination,
    /// The connection is from the jail of a shell command.
    pub is_from_shell: bool,
}
