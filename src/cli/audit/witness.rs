//! `audit witness`.

use ravenclaws_audit::witness::{WitnessLedger, WitnessRegistry, serve};
use ravenclaws_config::audit::Vkey;
use ravenclaws_gateway::instance::Setting;
use ravenclaws_protocol::text::say;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::args::Witness;
use super::{Outcome, Status, show, show_json, usage};
use crate::admin::block_on;

pub fn run(
    setting: &Setting,
    Witness {
        name,
        logs,
        listen,
        print_keys,
    }: Witness,
    json: bool,
) -> Outcome {
    if !Vkey::is_valid_name(&name) {
        return Err(usage(
            "--name must have 1 to 255 bytes, and no space or `+`; write it like witness.example.com/w1",
        ));
    }
    let Some(registry) = logs.filter(|_| !print_keys).map(WitnessRegistry) else {
        let keys = WitnessLedger::cosigner(&setting.state, &name)?
            .keys
            .map(|key| key.to_string());
        if json {
            show_json(json!({"keys": keys}))
        } else {
            keys.iter().for_each(show)
        }
        return Ok(Status::Success);
    };
    let known = registry.read().map_err(usage)?.len();
    let ledger = WitnessLedger::open(&setting.state, &name, registry)?;
    block_on(async {
        let (mut term, mut int) = (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        let listener = TcpListener::bind(listen)
            .await
            .map_err(|error| usage(format!("cannot listen on {listen}: {error}")))?;
        say(format!(
            "logs registered: {known}; the witness {name} is at http://{}",
            listener.local_addr()?
        ));
        tokio::select! { _ = term.recv() => {}, _ = int.recv() => {}, _ = serve(listener, ledger) => {} }
        Ok(Status::Success)
    })
}
