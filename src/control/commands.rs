//! Carries out, within an instance, the commands that arrive on its control socket.

use std::path::Path;
use std::sync::Arc;
use std::{future, process};

use ravenclaws_gateway::catalog::CatalogEntry;
use ravenclaws_gateway::instance::Instance;
use ravenclaws_gateway::login;
use ravenclaws_gateway::pipeline::{Gate, admit_login};
use ravenclaws_protocol::Raw;
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::wire::Object;
use ravenclaws_sys::paths::same_file;
use tokio::task::spawn_blocking;
use tracing::warn;

use super::messages::ToolSummary;
use super::{ControlCommand, ControlRequest, InstanceStatus, ask_all};

const MAX_DESCRIPTION_BYTES: usize = 200;

/// Carries out the request and returns the instance's status, or returns `None` if the request is
/// meant for other instances.
pub(super) async fn handle(
    request: ControlRequest,
    instance: &Arc<Instance>,
    serving: &str,
) -> Option<InstanceStatus> {
    if !selects(&request, instance) {
        return None;
    }
    instance.shared.refresh().await;

    let mut tools = Vec::new();
    let mut command_result = None;
    match &request.command {
        ControlCommand::Status | ControlCommand::RefreshPause => {}
        ControlCommand::Retry(Some(server)) => instance.shared.retry_server(server),
        ControlCommand::Retry(None) => instance.shared.retry_failed_servers(),
        ControlCommand::RefreshPinsAndLogins => instance.shared.look_again().await,
        ControlCommand::Survey => tools = server_tools(&instance.gate()).await,
        ControlCommand::Edit(change) => {
            command_result = Some(change.apply(instance).map_err(|error| error.to_string()));
        }
        ControlCommand::Login(server) => {
            command_result = Some(begin_login(instance, server).await.map(|url| vec![url]));
        }
    }

    if matches!(
        request.command,
        ControlCommand::Status | ControlCommand::Retry(_)
    ) {
        return Some(InstanceStatus::once_settled(instance, serving).await);
    }
    let mut status = InstanceStatus::current(instance, serving).await;
    status.tools = tools;
    status.command_result = command_result;
    Some(status)
}

fn selects(request: &ControlRequest, instance: &Instance) -> bool {
    let configs = &request.configs;
    let matches_config =
        configs.is_empty() || configs.iter().any(|path| uses_config(instance, path));
    matches_config && request.pid.is_none_or(|pid| pid == process::id())
}

fn uses_config(instance: &Instance, path: &Path) -> bool {
    let gate = instance.gate();
    let files = &gate.planner.config.files;
    files.iter().any(|file| same_file(file, path))
}

/// Returns the address that the owner must visit. The login goes on in the background, and every
/// instance is told when it ends.
async fn begin_login(instance: &Arc<Instance>, server: &str) -> Result<String, String> {
    let ticket = admit_login(&instance.gate(), server)
        .await
        .map_err(|error| error.to_string())?;
    let pending = login::LoginAccount::begin(ticket).await?;
    let url = pending.url.to_string();

    let instance = instance.clone();
    let server = server.to_owned();
    tokio::spawn(async move {
        if let Err(why) = pending.finish(future::pending()).await {
            warn!("the login to `{server}` failed: {why}");
        }
        let state = instance.environment().state_folder;
        spawn_blocking(move || {
            ask_all(
                &state,
                &ControlRequest::to_all(ControlCommand::RefreshPinsAndLogins),
            )
        });
    });
    Ok(url)
}

async fn server_tools(gate: &Gate) -> Vec<ToolSummary> {
    let catalog = gate.servers.catalog().await;
    catalog
        .entries
        .iter()
        .filter_map(|entry| summarize(gate, entry))
        .collect()
}

/// Returns `None` for a built-in tool.
fn summarize(gate: &Gate, entry: &CatalogEntry) -> Option<ToolSummary> {
    let target = entry.upstream()?;
    let server = &gate.planner.servers[target.server_id].policy;
    let definition = Object::or_empty(Some(&Raw::new(entry.definition.clone())));
    let description = definition.string("description").unwrap_or_default();
    let decision = gate
        .planner
        .baseline_decision(target.subject(&entry.name, server));

    Some(ToolSummary {
        server: server.name.clone(),
        name: target.name_at_server.clone(),
        description: truncate(&description, MAX_DESCRIPTION_BYTES).into(),
        effect: decision.effect,
    })
}
