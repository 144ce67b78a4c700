//! Tickets for the endpoints that our own commands talk to.

use std::sync::Arc;

use ravenclaws_audit::Ticket;
use ravenclaws_config::llm::Model;
use ravenclaws_policy::LaunchKind;
use ravenclaws_protocol::text::suggestion;
use serde_json::json;
use url::Url;

use super::Gate;
use crate::launch::LaunchError;
use crate::login::LoginAccount;

/// Why a principal cannot log in to a server.
#[derive(Debug, thiserror::Error)]
pub enum AccountError {
    #[error("there is no server `{name}`{suggestion}")]
    NoSuchServer { name: String, suggestion: String },
    #[error("the `{0}` server has no login: it has no `url`, or has credentials in its entry")]
    NoLogin(String),
    #[error("the `{0}` server has per_principal = false, so it uses the owner's login")]
    OwnersLogin(String),
    #[error(transparent)]
    Launch(#[from] LaunchError),
}

/// The account that the gate's principal has at a server, in a ticket for the requests to that
/// server's authorization server.
pub async fn admit_login(
    gate: &Gate,
    name: &str,
) -> Result<Ticket<Arc<LoginAccount>>, AccountError> {
    let entries = &gate.planner.config.servers;
    let Some(id) = entries.find_id(|entry| entry.name == name) else {
        let names = entries.iter().map(|entry| entry.name.as_str());
        return Err(AccountError::NoSuchServer {
            name: name.into(),
            suggestion: suggestion(name, names),
        });
    };
    let server = gate.servers.get(id);
    let (Some(account), Some(remote)) = (&server.upstream.settings.account, &entries[id].remote)
    else {
        return Err(AccountError::NoLogin(name.into()));
    };
    let principal = &*gate.planner.principal;
    if server.principal() != principal {
        return Err(AccountError::OwnersLogin(name.into()));
    }

    let details = json!({"login": name, "principal": principal.name, "url": remote.origin()});
    Ok(gate
        .launcher
        .endpoint(LaunchKind::Login, account.clone(), details)
        .await?)
}

/// A ticket for the agent's requests to its model. No tool is granted that endpoint.
pub async fn admit_model(gate: &Gate, model: &Model) -> Result<Ticket<Url>, LaunchError> {
    let origin = model.url.origin().ascii_serialization();
    let details = json!({"model": model.name, "provider": model.provider.name, "url": origin});
    gate.launcher
        .endpoint(LaunchKind::Model, model.url.clone(), details)
        .await
}
