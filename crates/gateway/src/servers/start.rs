//! One start of a server: its package is installed and checked, the start is decided and recorded,
//! and the server runs until it ends.

use ravenclaws_config::RemoteEndpoint;
use ravenclaws_policy::LaunchKind;
use ravenclaws_protocol::Check;
use serde_json::json;

use super::install::install;
use super::supervisor::{Interrupt, first_line};
use super::{ServerInPolicy, SupervisedServer, reviewer};
use crate::launch::LaunchError;
use crate::plan::JailOwner;
use crate::upstream::{QuestionHandler, RestartPolicy, ServerExit};

impl From<LaunchError> for ServerExit {
    fn from(error: LaunchError) -> Self {
        let next = match &error {
            LaunchError::Denied(denial) if denial.is_by_check(Check::Paused) => {
                RestartPolicy::AfterResume
            }
            LaunchError::Denied(_) => RestartPolicy::IfItHasWorked,
            LaunchError::Unlogged(_) => RestartPolicy::AfterBackOff,
        };
        Self::new(error.to_string(), next)
    }
}

/// Starts a server, and returns why it has ended or could not start.
pub(super) async fn run(
    server: &SupervisedServer,
    in_policy: &ServerInPolicy,
    answerer: QuestionHandler,
    interrupt: &Interrupt,
) -> ServerExit {
    let entry = &in_policy.launcher.planner.config.servers[in_policy.id];
    match &entry.remote {
        Some(remote) => connect(server, in_policy, remote, answerer, interrupt).await,
        None => spawn(server, in_policy, answerer, interrupt).await,
    }
}

async fn connect(
    server: &SupervisedServer,
    in_policy: &ServerInPolicy,
    remote: &RemoteEndpoint,
    answerer: QuestionHandler,
    interrupt: &Interrupt,
) -> ServerExit {
    let details =
        json!({"server": server.name(), "url": remote.origin(), "jail": {"kind": "remote"}});
    let ticket = match in_policy
        .launcher
        .endpoint(LaunchKind::Server, remote.clone(), details)
        .await
    {
        Ok(ticket) => ticket,
        Err(error) => return error.into(),
    };
    let ended = server
        .upstream
        .connect(&ticket, answerer, interrupt.clone().wait())
        .await;
    ticket.exited(first_line(&ended.why));
    ended
}

async fn spawn(
    server: &SupervisedServer,
    in_policy: &ServerInPolicy,
    answerer: QuestionHandler,
    interrupt: &Interrupt,
) -> ServerExit {
    let ServerInPolicy {
        launcher,
        asker,
        id,
    } = in_policy;
    let planner = &launcher.planner;
    // The installation is locked against removal for as long as this value lives.
    let installed = match install(server, in_policy, interrupt).await {
        Ok(installed) => installed,
        Err(ended) => return ended,
    };
    let installed_folder = installed.as_ref().map(|installed| installed.folder.clone());

    let mut launch = planner.server_launch(*id, installed_folder.as_deref());
    if let Ok(spec) = &mut launch.spec {
        spec.network.asker = Some(asker.clone());
    }
    if launch.spec.is_ok()
        && let Some(package) = installed_folder
            .clone()
            .or_else(|| planner.preinstalled_package(*id))
        && let Err(held) = server
            .pins
            .check_package(package, &reviewer(launcher, *id))
            .await
    {
        launch.spec = Err(held);
    }
    let ticket = match launcher.program(JailOwner::Server(*id), launch).await {
        Ok(ticket) => ticket,
        Err(error) => return error.into(),
    };

    let mut folders = planner.folders_of_server(*id);
    if let Some(folder) = installed_folder {
        folders.push(folder);
        folders.push(ticket.action().program.clone());
    }
    server.watch_folders(folders);

    let ended = server
        .upstream
        .run(&ticket, answerer, interrupt.clone().wait())
        .await;
    ticket.exited(first_line(&ended.why));
    ended
}
