//! `mcp pins`: shows the changes to servers that are held, and accepts them.

use ravenclaws_config::{Config, Server};
use ravenclaws_gateway::instance::Environment;
use ravenclaws_gateway::pins::{HeldChange, PACKAGE, PinOwner, hidden_in};
use ravenclaws_gateway::upstream::ClientOffer;
use ravenclaws_protocol::ListKind;
use serde::Serialize;
use serde_json::{Value, json};

use super::output::show_one_line;
use super::runtime::{unless_stopped, with_instance};
use super::{CliError, CliResult, ExitStatus, show, show_json, trust};
use crate::admin;

/// What is pinned of one server.
#[derive(Serialize)]
struct PinSummary<'a> {
    name: &'a str,
    tools: usize,
    /// One line for each pinned package.
    package: Option<Vec<String>>,
}

/// Starts this config's servers, to see them as they are at present. The changes that other runs
/// have held are shown too.
pub fn list(environment: Environment, json: bool) -> CliResult {
    trust::ask_if_untrusted(&environment)?;
    let offer = Some(ClientOffer::everything());
    with_instance(environment, offer, async |instance, stop| {
        let gate = instance.gate();
        let config = &gate.planner.config;
        let store = &instance.shared.store;
        let listing = gate.servers.fresh_catalog(ListKind::Tools, |_| true);
        let catalog = unless_stopped(stop, listing).await?;
        let held = HeldChange::all(store).await?;

        let mut servers = Vec::new();
        for server in &config.servers {
            let pins = owner_of(config, server).load(store).await?;
            let package = pins.accepted(PACKAGE, "");
            let summary = PinSummary {
                name: &server.name,
                tools: pins.tool_count(),
                package: package.map(|text| text.lines().map(String::from).collect()),
            };
            if !json {
                show_summary(&summary);
            }
            servers.push(summary);
        }

        if json {
            let held: Vec<Value> = held.iter().map(HeldChange::to_json).collect();
            show_json(json!({"servers": servers, "held": held, "flags": catalog.flags}));
        } else {
            for flag in &catalog.flags {
                show(format!("Note: {flag}"));
            }
            show_held(&held);
        }
        Ok(ExitStatus::Success)
    })
}

/// Accepts the held changes that `selectors` name, or none at all if a selector names nothing.
pub fn accept(environment: &Environment, selectors: &[String], json: bool) -> CliResult {
    let store = environment.store()?;
    let config = environment.load_config()?;
    let held = admin::block_on(HeldChange::all(&store))?;

    for selector in selectors {
        if !held.iter().any(|change| selects(selector, change, &config)) {
            return Err(CliError::failure(format!(
                "nothing is held as `{selector}`, or it has changed again since; \
                 see `ravenclaws mcp pins`"
            )));
        }
    }

    let mut accepted = Vec::new();
    for change in &held {
        if selectors.iter().any(|name| selects(name, change, &config)) {
            accepted.push(change);
        }
    }
    admin::accept_pins(environment, &accepted)?;

    if json {
        let accepted: Vec<Value> = accepted.into_iter().map(HeldChange::to_json).collect();
        show_json(json!({"accepted": accepted}));
    } else {
        for change in accepted {
            show_change(change);
        }
        show("Accepted.");
    }
    Ok(ExitStatus::Success)
}

/// A selector is a change's id or a server's name. If this config has a server of that name, the
/// name selects only that server's changes, and not those of a namesake in another config.
fn selects(selector: &str, change: &HeldChange, config: &Config) -> bool {
    match config.servers.iter().find(|server| server.name == selector) {
        Some(server) => change.owner.key == owner_of(config, server).key,
        None => change.id == selector || change.owner.server == selector,
    }
}

fn owner_of(config: &Config, server: &Server) -> PinOwner {
    PinOwner::new(
        config.main_file.as_deref(),
        &server.name,
        &server.identity(),
    )
}

fn show_summary(summary: &PinSummary<'_>) {
    let mut line = format!("{}: pinned tools: {}", summary.name, summary.tools);
    if let Some(packages) = &summary.package {
        line += &format!(", packages: {}", packages.len());
    }
    show(line);
}

fn show_held(held: &[HeldChange]) {
    if held.is_empty() {
        show("Nothing is held.");
        return;
    }

    for change in held {
        show_change(change);
    }
    let ids: Vec<&str> = held.iter().map(|change| change.id.as_str()).collect();
    show(format!(
        "To accept all of that: ravenclaws mcp pins accept {}",
        ids.join(" ")
    ));
}

fn show_change(change: &HeldChange) {
    let owner = &change.owner;
    let mut heading = format!("{}  the `{}` server", change.id, owner.server);
    if let Some(config) = &owner.config {
        heading += &format!(" of {config}");
    }
    if let Some(principal) = &owner.principal {
        heading += &format!(", as {principal} sees it");
    }
    show_one_line(&format!("{heading}: {} {}", change.kind(), change.item));

    for line in change.difference().lines() {
        show(format!("    {line}"));
    }
    let hidden = hidden_in(&change.item, &change.new);
    if !hidden.is_empty() {
        show(format!(
            "  It has hidden characters: {}.",
            hidden.join(", ")
        ));
    }
}
