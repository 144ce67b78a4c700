//! `mcp pins`: what is held, and the user's yes to it.

use ravenclaws_gateway::instance::Setting;
use ravenclaws_gateway::pins::{HeldChange, PinOwner, hidden_in};
use ravenclaws_gateway::upstream::Offer;
use ravenclaws_protocol::ListKind;
use serde_json::json;

use super::mcp::{unless, with_instance};
use super::{Fault, Outcome, Status, show, show_json, trust};

fn show_change(change: &HeldChange) {
    let HeldChange {
        id,
        owner,
        item,
        new,
        ..
    } = change;
    let mut place = owner
        .config
        .as_ref()
        .map(|config| format!(" of {config}"))
        .unwrap_or_default();
    place.extend(
        owner
            .principal
            .iter()
            .map(|principal| format!(", as {principal} sees it")),
    );
    show(
        format!(
            "{id}  the `{}` server{place}: {} {item}",
            owner.server,
            change.kind()
        )
        .replace('\n', "\\n"),
    );
    change
        .difference()
        .lines()
        .for_each(|line| show(format!("    {line}")));
    Some(hidden_in(item, new))
        .filter(|it| !it.is_empty())
        .iter()
        .for_each(|it| show(format!("  It has hidden characters: {}.", it.join(", "))));
}

/// Starts this config's servers, to see them as they are now. What other runs have held is shown too.
pub fn list(setting: Setting, json: bool) -> Outcome {
    trust::offer(&setting)?;
    with_instance(
        setting,
        Some(Offer::everything()),
        async |instance, interrupted| {
            let (gate, state) = (instance.gate(), instance.shared.store.clone());
            let catalog = unless(
                interrupted,
                gate.servers.fresh_catalog(ListKind::Tools, |_| true),
            )
            .await?;
            let (config, held, mut servers) = (
                &gate.planner.config,
                HeldChange::all(&state).await?,
                Vec::new(),
            );
            for server in &config.servers {
                let pins = PinOwner::new(
                    config.main_file.as_deref(),
                    &server.name,
                    &server.identity(),
                )
                .load(&state)
                .await?;
                let package = pins
                    .accepted(ravenclaws_gateway::pins::PACKAGE, "")
                    .map(|text| text.lines().collect::<Vec<_>>());
                if !json {
                    let packages = package
                        .as_ref()
                        .map(|lines| format!(", packages: {}", lines.len()))
                        .unwrap_or_default();
                    show(format!(
                        "{}: pinned tools: {}{packages}",
                        server.name,
                        pins.tool_count()
                    ));
                }
                servers.push(
                    json!({"name": server.name, "tools": pins.tool_count(), "package": package}),
                );
            }
            if json {
                show_json(
                    json!({"servers": servers, "held": held.iter().map(HeldChange::to_json).collect::<Vec<_>>(), "flags": catalog.flags}),
                );
                return Ok(Status::Success);
            }
            catalog
                .flags
                .iter()
                .for_each(|flag| show(format!("Note: {flag}")));
            held.iter().for_each(show_change);
            show(
                match held
                    .iter()
                    .map(|change| &*change.id)
                    .collect::<Vec<_>>()
                    .join(" ")
                {
                    ids if ids.is_empty() => "Nothing is held.".into(),
                    ids => format!("To accept all of that: ravenclaws mcp pins accept {ids}"),
                },
            );
            Ok(Status::Success)
        },
    )
}

pub fn accept(setting: &Setting, which: &[String], json: bool) -> Outcome {
    let (state, config) = (&setting.store()?, setting.config()?);
    let held = crate::admin::block_on(HeldChange::all(state))?;
    let names = |word: &String, change: &HeldChange| match config
        .servers
        .iter()
        .find(|server| server.name == *word)
    {
        Some(server) => {
            change.owner.key
                == PinOwner::new(config.main_file.as_deref(), word, &server.identity()).key
        }
        None => change.id == *word || change.owner.server == *word,
    };
    if let Some(word) = which
        .iter()
        .find(|word| !held.iter().any(|change| names(word, change)))
    {
        let why = format!(
            "nothing is held as `{word}`, or it has changed again since; see `ravenclaws mcp pins`"
        );
        return Err(Fault(Status::Failure, why));
    }
    let accepted: Vec<_> = held
        .iter()
        .filter(|change| which.iter().any(|word| names(word, change)))
        .collect();
    crate::admin::accept_pins(setting, &accepted)?;
    if json {
        show_json(
            json!({"accepted": accepted.into_iter().map(HeldChange::to_json).collect::<Vec<_>>()}),
        );
    } else {
        accepted.into_iter().for_each(show_change);
        show("Accepted.");
    }
    Ok(Status::Success)
}
