//! The decision on something that is started without a call.

use ravenclaws_protocol::{Check, Decision};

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
    /// The user's credential helper, or their `ssh`, on behalf of a jailed program.
    UserProgram,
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
            Self::UserProgram => Check::Credentials,
        }
    }

    /// A pause keeps other people's code from starting. The user can still log in and watch, and
    /// the agent holds back its own requests to the model.
    fn is_stopped_by_pause(self) -> bool {
        matches!(
            self,
            Self::Server | Self::Installer | Self::Hook | Self::UserProgram
        )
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

/// A start that may go ahead. It is no [`Permit`](crate::Permit), so it cannot stand in for the
/// decision on a call.
pub struct LaunchPermit<A> {
    decision: Decision,
    action: A,
}

impl<A> LaunchPermit<A> {
    pub fn decision(&self) -> &Decision {
        &self.decision
    }

    /// Gives up the permit. Nothing starts an action without its ticket.
    pub fn into_action(self) -> A {
        self.action
    }
}

/// Decides a start. `planned` is what would be started, or the obstacle that planning met, such as
/// a jail that cannot be built or a package that differs from its pin.
///
/// Only a pause or such an obstacle refuses it. No rule or allowlist applies, because the config is
/// the user's own word, and the jail limits what runs.
pub fn decide_launch<A>(
    kind: LaunchKind,
    planned: Result<A, Decision>,
    is_paused: bool,
) -> Result<LaunchPermit<A>, Decision> {
    if is_paused && kind.is_stopped_by_pause() {
        return Err(pause_denial(PAUSED));
    }
    let action = planned?;
    let decision = Decision::allow(kind.check(), "it is configured");
    Ok(LaunchPermit { decision, action })
}
