//! What is said of a server, to the user and to a model.

use ravenclaws_config::{Server, ServerId};
use ravenclaws_protocol::text::truncate;
use serde::{Deserialize, Serialize};

use super::Supervised;
use crate::catalog::{self, Catalog};
use crate::upstream::Status;

const MAX_INSTRUCTION_BYTES: usize = 32 * 1024;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
// RENAME: ConnectionState
pub enum Standing {
    Connected,
    Disconnected,
    Disabled,
}

/// One server, as `mcp status` and `/ready` show it.
#[derive(Serialize, Deserialize)]
// RENAME: ServerReport
pub struct Report {
    pub name: String,
    pub state: Standing,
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
}

impl Report {
    pub(super) fn of(id: ServerId, entry: &Server, server: &Supervised, catalog: &Catalog) -> Self {
        let mut is_starting = false;
        let (state, error) = match server.upstream.status() {
            _ if entry.disabled.is_some() => (Standing::Disabled, entry.disabled.clone()),
            Status::Connected(_) => (Standing::Connected, None),
            Status::Down(why) => (Standing::Disconnected, Some(why)),
            Status::Starting => {
                let fault = server.last_fault();
                is_starting = fault.is_none();
                (
                    Standing::Disconnected,
                    fault.or(Some("it is still starting".into())),
                )
            }
        };
        let account = server.upstream.terms.account.as_ref();
        Self {
            name: entry.name.clone(),
            state,
            tools: catalog
                .entries
                .iter()
                .filter(|tool| tool.server_id() == Some(id))
                .count(),
            error,
            stderr: server.upstream.noise(),
            wants_login: account.is_some_and(|account| account.is_wanted()),
            is_starting,
        }
    }

    /// Whether it should be connected, and is not.
    // RENAME: is_disconnected
    pub fn is_wanting(&self) -> bool {
        self.state == Standing::Disconnected
    }

    pub fn label(&self) -> &'static str {
        match self.state {
            Standing::Connected => "Connected",
            Standing::Disconnected => "Disconnected",
            Standing::Disabled => "Disabled",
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
        catalog::plain(&entry.prefix),
        truncate(&instructions, MAX_INSTRUCTION_BYTES)
    )
}
