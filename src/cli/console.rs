//! `console`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ravenclaws_audit::LogFiles;
use ravenclaws_gateway::instance::{Instance, Setting};
use ravenclaws_gateway::upstream::{Clients, Offer};
use ravenclaws_protocol::text::say;
use serde_json::json;

use super::mcp::{Interrupted, interruption, on_one_thread};
use super::{Fault, Outcome, Status, show, show_json, trust};
use crate::console::Console;
use crate::control;
use crate::control::{Command, Control, Request};

const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Waits until other instances are running, or until none is.
async fn until_others(setting: &Setting, are_running: bool) {
    loop {
        let (state, configs) = (setting.state.clone(), setting.named_configs());
        let ask = move || {
            control::ask_all(
                &state,
                &Request {
                    configs,
                    ..Request::to_all(Command::Heed)
                },
            )
        };
        let answers = tokio::task::spawn_blocking(ask)
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default();
        if answers
            .iter()
            .flatten()
            .any(|account| account.pid != std::process::id())
            == are_running
        {
            return;
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
}

/// While no client runs an instance, one of our own starts the servers, so that the page can show them. It takes no calls.
async fn stand_in(setting: &Setting, mut interrupted: Interrupted) -> Outcome {
    loop {
        tokio::select! { () = until_others(setting, false) => {}, _ = &mut interrupted => return Ok(Status::Success) }
        let own = Setting::new(setting.options.clone(), setting.places.clone())?;
        let instance = match Instance::start(own, Clients::new(Some(Offer::everything()))).await {
            Ok(instance) => Arc::new(instance),
            Err(error) => {
                say(format!(
                    "the servers cannot be shown until a client runs them: {error}"
                ));
                tokio::select! { () = until_others(setting, true) => continue, _ = &mut interrupted => return Ok(Status::Success) }
            }
        };
        let control = Control::open(&setting.state, &instance.shared.instance_id)?;
        let is_over = tokio::select! {
            () = until_others(setting, true) => false,
            _ = &mut interrupted => true,
            never = instance.follow_config() => match never {},
            never = control.serve(&instance, "console") => match never {},
        };
        drop(control);
        instance.stop().await?;
        if is_over {
            return Ok(Status::Success);
        }
    }
}

pub fn run(setting: Setting, address: Option<SocketAddr>, json: bool) -> Outcome {
    trust::offer(&setting)?;
    let address = address.unwrap_or(([127, 0, 0, 1], 0).into());
    let console = Console::new(setting.clone(), LogFiles::new(&setting.config()?.log))?;
    on_one_thread(async {
        let unusable = |error| {
            Fault(
                Status::Failure,
                format!("cannot listen on {address}: {error}; choose another port"),
            )
        };
        let (listener, _mark) = ravenclaws_net::listen_protected(address)
            .await
            .map_err(unusable)?;
        let (url, interrupted) = (
            format!("http://{}/?token={}", listener.local_addr()?, console.token),
            interruption()?,
        );
        say(
            "open this address in a browser; whoever has it can approve calls. Ctrl-C ends the console",
        );
        if json {
            show_json(json!({"url": url}))
        } else {
            show(url)
        }
        tokio::select! {
            outcome = stand_in(&setting, Box::pin(interrupted)) => outcome,
            never = console.serve(listener) => match never {},
        }
    })
}
