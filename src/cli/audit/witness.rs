//! `audit witness`: runs a witness until it is interrupted, or prints its keys.

use std::net::SocketAddr;
use std::path::PathBuf;

use ravenclaws_audit::witness::{WitnessLedger, WitnessRegistry, serve};
use ravenclaws_config::audit::Vkey;
use ravenclaws_gateway::instance::Environment;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use super::args::WitnessArgs;
use super::{CliResult, ExitStatus, show, show_json, usage};
use crate::admin;

pub fn run(environment: &Environment, args: WitnessArgs, json: bool) -> CliResult {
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

fn print_keys(environment: &Environment, name: &str, json: bool) -> CliResult {
    let cosigner = WitnessLedger::cosigner(&environment.state_folder, name)?;
    let keys = cosigner.keys.map(|key| key.to_string());
    if json {
        show_json(json!({"keys": keys}));
    } else {
        for key in keys {
            show(key);
        }
    }
    Ok(ExitStatus::Success)
}

fn listen(
    environment: &Environment,
    name: &str,
    registry: PathBuf,
    address: SocketAddr,
) -> CliResult {
    let registry = WitnessRegistry(registry);
    let log_count = registry.read().map_err(usage)?.len();
    let ledger = WitnessLedger::open(&environment.state_folder, name, registry)?;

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
        Ok(ExitStatus::Success)
    })
}
