//! `console`: serves the local page, and keeps an instance running for the page to show.

use std::net::{Ipv4Addr, SocketAddr};
use std::process;
use std::sync::Arc;
use std::time::Duration;

use ravenclaws_audit::LogFiles;
use ravenclaws_gateway::instance::{Environment, Instance};
use ravenclaws_gateway::upstream::{ClientOffer, Clients};
use ravenclaws_net::listen_protected;
use serde_json::json;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::warn;

use super::diagnostics::print_message;
use super::runtime::{StopSignal, catch_stop_signals, on_one_thread};
use super::serve::cannot_listen;
use super::{CliResult, ExitStatus, show, show_json, trust};
use crate::console::Console;
use crate::control::{self, ControlCommand, ControlRequest, ControlSocket};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Has the kernel choose a free port.
const ANY_PORT: u16 = 0;

/// Listens at `http` if that is given, and otherwise at `port` on loopback.
pub fn run(
    environment: Environment,
    http: Option<SocketAddr>,
    port: Option<u16>,
    json: bool,
) -> CliResult {
    trust::ask_if_untrusted(&environment)?;
    let on_loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, port.unwrap_or(ANY_PORT)));
    let address = http.unwrap_or(on_loopback);
    let console = Console::new(
        environment.clone(),
        LogFiles::new(&environment.load_config()?.log),
    )?;

    on_one_thread(async {
        let (listener, _protection) = listen_protected(address)
            .await
            .map_err(|error| cannot_listen(address, &error))?;
        let url = format!("http://{}/?token={}", listener.local_addr()?, console.token);
        let stop = catch_stop_signals()?;

        print_message(
            "open this address in a browser; whoever has it can approve calls. \
             Ctrl-C ends the console",
        );
        if json {
            show_json(json!({"url": url}));
        } else {
            show(url);
        }

        tokio::select! {
            result = run_stand_in(&environment, stop) => result,
            never = console.serve(listener) => match never {},
        }
    })
}

/// Whenever no client runs an instance, runs one that starts the servers, so that the page can
/// show them. That instance takes no calls. Returns once a signal asks us to stop.
async fn run_stand_in(environment: &Environment, mut stop: StopSignal) -> CliResult {
    loop {
        tokio::select! {
            () = until_no_other_runs(environment) => {}
            _ = &mut stop => return Ok(ExitStatus::Success),
        }

        let own_setting = Environment::new(environment.options.clone(), environment.dirs.clone())?;
        let clients = Clients::new(Some(ClientOffer::everything()));
        let instance = match Instance::start(own_setting, clients).await {
            Ok(instance) => Arc::new(instance),
            Err(error) => {
                warn!("the servers cannot be shown until a client runs them: {error}");
                tokio::select! {
                    () = until_another_runs(environment) => continue,
                    _ = &mut stop => return Ok(ExitStatus::Success),
                }
            }
        };

        let control = ControlSocket::open(&environment.state_folder, &instance.shared.instance_id)?;
        let is_stopping = tokio::select! {
            () = until_another_runs(environment) => false,
            _ = &mut stop => true,
            never = instance.watch_config() => match never {},
            never = control.serve(&instance, "console") => match never {},
        };
        drop(control);
        instance.stop().await?;
        if is_stopping {
            return Ok(ExitStatus::Success);
        }
    }
}

async fn until_another_runs(environment: &Environment) {
    while !is_another_running(environment).await {
        sleep(POLL_INTERVAL).await;
    }
}

async fn until_no_other_runs(environment: &Environment) {
    while is_another_running(environment).await {
        sleep(POLL_INTERVAL).await;
    }
}

/// Whether an instance in another process answers for this console's configs.
async fn is_another_running(environment: &Environment) -> bool {
    let state = environment.state_folder.clone();
    let request = ControlRequest {
        configs: environment.named_configs(),
        ..ControlRequest::to_all(ControlCommand::RefreshPause)
    };
    let Ok(Ok(answers)) = spawn_blocking(move || control::ask_all(&state, &request)).await else {
        return false;
    };
    answers
        .iter()
        .flatten()
        .any(|status| status.pid != process::id())
}
