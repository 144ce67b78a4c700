//! The decision on something that is started without a call.

use ravenclaws_protocol::{Check, Decision};

use crate::{Permit, Policy};

/// Why calls and starts are refused during a pause.
pub const PAUSED: &str = "the user has paused all calls";

/// What is to be started. Each is named in the user's config.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LaunchKind {
    /// A server's process, or the connection to a remote server.
    Server,
    /// The installer of a server's package.
    Installer,
    /// The program of one of the user's hooks.
    Hook,
    /// Requests to a server's authorization server.
    Login,
    /// Requests to the agent's model provider.
    Model,
    /// Requests to the telemetry collector.
    Telemetry,
    /// Requests for the keys and documents that the HTTP front checks its clients with.
    Credentials,
}

impl LaunchKind {
    fn check(self) -> Check {
        match self {
            Self::Server | Self::Installer => Check::McpServers,
            Self::Hook => Check::ToolHooks,
            Self::Login => Check::Oauth,
            Self::Model => Check::Llm,
            Self::Telemetry => Check::Telemetry,
            Self::Credentials => Check::Http,
        }
    }

    /// A pause stops whatever runs other people's code. The user can still log in and watch, and
    /// the agent holds back its own requests to the model.
    fn is_stopped_by_pause(self) -> bool {
        matches!(self, Self::Server | Self::Installer | Self::Hook)
    }
}

/// The denial of something that a pause has stopped.
pub fn pause_denial(reason: &str) -> Decision {
    Decision::deny(
        Check::Paused,
        reason,
        "wait for the user, who can run `ravenclaws resume`",
    )
}

impl Policy {
    /// Decides a start. `planned` is what would be started, or the obstacle that planning met, such
    /// as a jail that cannot be built or a package that differs from its pin.
    ///
    /// No allowlist applies: the config is the user's own word, and the jail limits what runs.
    pub fn decide_launch<A>(
        &self,
        kind: LaunchKind,
        planned: Result<A, Decision>,
        is_paused: bool,
    ) -> Result<Permit<A>, Decision> {
        if is_paused && kind.is_stopped_by_pause() {
            return Err(pause_denial(PAUSED));
        }
        let action = planned?;
        Ok(Permit::new(
            Decision::allow(kind.check(), "it is configured"),
            action,
        ))
    }
}
