//! `audit witness`: runs a witness until it is interrupted, or prints its keys.

use std::net::SocketAddr;
use std::path::PathBuf;

use ravenclaws_audit::witness::{WitnessLedger, WitnessRegistry, serve};
use ravenclaws_config::audit::Vkey;
use ravenclaws_gateway::instance::Setting;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use super::args::WitnessArgs;
use super::{Outcome, Status, show, show_json, usage};
use crate::admin;

pub fn run(environment: &Setting, args: WitnessArgs, json: bool) -> Outcome {
    if !Vkey::is_valid_name(&args.name) {
        return Err(usage(
            "--name must have 1 to 255 bytes, and no space or `+`; \
             write it like witness.example.com/w1",
        ));
    }

    match args.logs {
        Some(registry) if !args.print_keys => {
            listen(environment, &args.name, registry, args.listen)
        }
        _ => print_keys(environment, &args.name, json),
    }
}

fn print_keys(environment: &Setting, name: &str, json: bool) -> Outcome {
    let cosigner = WitnessLedger::cosigner(&environment.state, name)?;
    let keys = cosigner.keys.map(|key| key.to_string());
    if json {
        show_json(json!({"keys": keys}));
    } else {
        for key in keys {
            show(key);
        }
    }
    Ok(Status::Success)
}

fn listen(environment: &Setting, name: &str, registry: PathBuf, address: SocketAddr) -> Outcome {
    let registry = WitnessRegistry(registry);
    let log_count = registry.read().map_err(usage)?.len();
    let ledger = WitnessLedger::open(&environment.state, name, registry)?;

    admin::block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let listener = TcpListener::bind(address)
            .await
            .map_err(|error| usage(format!("cannot listen on {address}: {error}")))?;
        let bound = listener.local_addr()?;
        info!("logs registered: {log_count}; the witness {name} is at http://{bound}");

        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = serve(listener, ledger) => {}
        }
        Ok(Status::Success)
    })
}
