//! What is said of a server, to the user and to a model.

use ravenclaws_config::{Server, ServerId};
use ravenclaws_protocol::text::truncate;
use serde::{Deserialize, Serialize};

use super::SupervisedServer;
use crate::catalog::{self, Catalog};
use crate::upstream::ServerStatus;

const MAX_INSTRUCTION_BYTES: usize = 32 * 1024;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ConnectionState {
    Connected,
    Disconnected,
    Disabled,
}

/// One server, as `mcp status` and `/ready` show it.
#[derive(Serialize, Deserialize)]
pub struct ServerReport {
    pub name: String,
    pub state: ConnectionState,
    /// How many of its tools are exposed.
    pub tools: usize,
    pub error: Option<String>,
    /// The last lines of its stderr.
    pub stderr: Vec<String>,
    /// Whether it has asked for a login, or for a wider one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wants_login: bool,
    /// Whether it is starting and has not failed yet. This is known only within its own process.
    #[serde(skip)]
    pub is_starting: bool,
    /// Whether only a pause keeps it from starting. This too is known only within its own process.
    #[serde(skip)]
    pub waits_for_resume: bool,
}

impl ServerReport {
    pub(super) fn of(
        id: ServerId,
        entry: &Server,
        server: &SupervisedServer,
        catalog: &Catalog,
    ) -> Self {
        let mut is_starting = false;
        let (state, error) = match server.upstream.status() {
            _ if entry.disabled.is_some() => (ConnectionState::Disabled, entry.disabled.clone()),
            ServerStatus::Connected(_) => (ConnectionState::Connected, None),
            ServerStatus::Down(why) => (ConnectionState::Disconnected, Some(why)),
            ServerStatus::Starting => {
                let fault = server.last_fault();
                is_starting = fault.is_none();
                (
                    ConnectionState::Disconnected,
                    fault.or(Some("it is still starting".into())),
                )
            }
        };
        let account = server.upstream.settings.account.as_ref();
        Self {
            name: entry.name.clone(),
            state,
            tools: catalog
                .entries
                .iter()
                .filter(|tool| tool.server_id() == Some(id))
                .count(),
            error,
            stderr: server.upstream.last_stderr(),
            wants_login: account.is_some_and(|account| account.is_login_wanted()),
            is_starting,
            waits_for_resume: server.waits_for_resume(),
        }
    }

    /// Whether it should be connected, and is not.
    pub fn is_disconnected(&self) -> bool {
        self.state == ConnectionState::Disconnected
    }

    pub fn label(&self) -> &'static str {
        match self.state {
            ConnectionState::Connected => "Connected",
            ConnectionState::Disconnected => "Disconnected",
            ConnectionState::Disabled => "Disabled",
        }
    }
}

/// A server's instructions, under a heading that says whose they are. A wrapped server is the only
/// one, and needs none.
pub(super) fn attributed(entry: &Server, instructions: String) -> String {
    if entry.keeps_names {
        return instructions;
    }
    format!(
        "The `{}` server, whose tools start with `{}`, says:\n{}",
        entry.name,
        catalog::sanitize_name(&entry.prefix),
        truncate(&instructions, MAX_INSTRUCTION_BYTES)
    )
}
