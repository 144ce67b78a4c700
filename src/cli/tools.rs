//! `mcp list` and `mcp call`: the guarded tools, as a client would see and call them.

use console::truncate_str;
use ravenclaws_config::Config;
use ravenclaws_gateway::catalog::{Catalog, CatalogEntry, sanitize_name};
use ravenclaws_gateway::components;
use ravenclaws_gateway::instance::Environment;
use ravenclaws_gateway::tools::BuiltinTool;
use ravenclaws_gateway::upstream::ClientOffer;
use ravenclaws_policy::pattern::wildcard_matches;
use ravenclaws_protocol::text::{suggestion, truncate};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Call, ListKind, Raw, Reply, wire};
use serde_json::json;
use tracing::warn;

use super::diagnostics::print_message;
use super::runtime::{unless_stopped, with_instance};
use super::{CliError, CliResult, ExitStatus, has_terminal, show, show_json, trust};

/// A longer name does not widen the column of names any further.
const MAX_NAME_COLUMNS: usize = 64;
const MAX_SUMMARY_COLUMNS: usize = 100;
/// A summary is cut to this size before its width on the screen is measured.
const MAX_SUMMARY_BYTES: usize = 1000;

pub fn list(environment: Environment, json: bool) -> CliResult {
    trust::ask_if_untrusted(&environment)?;
    let offer = Some(ClientOffer::everything());
    with_instance(environment, offer, async |instance, stop| {
        let gate = instance.gate();
        let config = &gate.planner.config;
        let listing = gate.servers.fresh_catalog(ListKind::Tools, |_| true);
        let catalog = unless_stopped(stop, listing).await?;
        warn_of_unknown_exclusions(config, Some(&catalog));

        let mut notices = config.notices();
        notices.extend_from_slice(&catalog.flags);
        if json {
            show_catalog_as_json(config, &catalog, &notices);
        } else {
            show_catalog(&catalog, &notices);
        }
        Ok(ExitStatus::Success)
    })
}

/// The JSON is assembled from text, so that each definition stays exactly as its server wrote it.
fn show_catalog_as_json(config: &Config, catalog: &Catalog, notices: &[String]) {
    let mut tools = Vec::new();
    for entry in catalog.listed() {
        let server = entry
            .upstream()
            .map(|target| &config.servers[target.server_id].name);
        let tool = definition_of(entry)
            .without(&["server"])
            .with("server", &json!(server).to_string())
            .finish();
        tools.push(tool);
    }
    show_json(format!(
        r#"{{"tools":[{}],"hidden":{},"notices":{}}}"#,
        tools.join(","),
        json!(catalog.hidden),
        json!(notices)
    ));
}

fn show_catalog(catalog: &Catalog, notices: &[String]) {
    let listed_widths = catalog.listed().iter().map(|entry| entry.name.len());
    let hidden_widths = catalog.hidden.iter().map(|hidden| hidden.name.len());
    let widest = listed_widths.chain(hidden_widths).max().unwrap_or(0);
    let width = widest.min(MAX_NAME_COLUMNS);

    show("Tools:");
    for entry in catalog.listed() {
        show_row(&entry.name, width, &summary_of(entry));
    }
    if !catalog.hidden.is_empty() {
        show("Hidden:");
    }
    for hidden in &catalog.hidden {
        show_row(&hidden.name, width, &hidden.reason);
    }
    for notice in notices {
        show(format!("Note: {notice}"));
    }
}

fn show_row(name: &str, width: usize, text: &str) {
    show(format!("  {:width$}  {text}", name.replace('\n', " ")));
}

fn definition_of(entry: &CatalogEntry) -> Object {
    Object::new(&Raw::new(entry.definition.clone())).unwrap_or_else(Object::empty)
}

/// The first sentence of a tool's description, cut to fit on one line.
fn summary_of(entry: &CatalogEntry) -> String {
    let definition = definition_of(entry);
    let description = definition.string("description").unwrap_or_default();
    let sentence = description.split(". ").next().unwrap_or_default();
    let line = sentence.lines().next().unwrap_or_default();
    truncate_str(
        truncate(line, MAX_SUMMARY_BYTES),
        MAX_SUMMARY_COLUMNS,
        "...",
    )
    .into_owned()
}

/// Warns of each `--exclude-tools` pattern that matches no tool. Without a `catalog`, the servers'
/// tools are not known, so a pattern passes if it could match one of them.
pub fn warn_of_unknown_exclusions(config: &Config, catalog: Option<&Catalog>) {
    for pattern in &config.excluded_tools {
        let is_known = match catalog {
            Some(catalog) => matches_hidden_tool(pattern, catalog),
            None => could_match_a_tool(pattern, config),
        };
        if !is_known {
            let hint = suggestion(pattern, BuiltinTool::ALL.map(BuiltinTool::name));
            warn!("warning: --exclude-tools names `{pattern}`, which is no tool{hint}");
        }
    }
}

fn matches_hidden_tool(pattern: &str, catalog: &Catalog) -> bool {
    catalog.hidden.iter().any(|hidden| {
        wildcard_matches(pattern, &hidden.name) || wildcard_matches(&hidden.name, pattern)
    })
}

fn could_match_a_tool(pattern: &str, config: &Config) -> bool {
    let matches_builtin = BuiltinTool::ALL
        .iter()
        .any(|tool| wildcard_matches(pattern, tool.name()));
    if matches_builtin {
        return true;
    }
    config.servers.iter().any(|server| {
        pattern.starts_with(&sanitize_name(&server.prefix)) || pattern.starts_with('*')
    })
}

pub fn call(environment: Environment, tool: String, arguments: &str, json: bool) -> CliResult {
    trust::ask_if_untrusted(&environment)?;
    with_instance(
        environment,
        Some(ClientOffer::nothing()),
        async |instance, stop| {
            let gate = instance.gate();
            let arguments = parse_arguments(arguments, &gate.planner.config)?;
            instance.shared.approvals.set_has_terminal(has_terminal());

            let call = Call::from_command("ravenclaws mcp call", tool, arguments);
            let reply = unless_stopped(stop, gate.call(&call)).await?;
            if json {
                show_reply_as_json(&reply);
            } else {
                show_reply(&reply);
            }
            Ok(ExitStatus::success_if(reply.succeeded()))
        },
    )
}

/// Parses the arguments of a call as they were typed on the command line.
pub fn parse_arguments(text: &str, config: &Config) -> Result<Raw, CliError> {
    match wire::parse_strict_object(text.as_bytes(), config.limits.message_depth) {
        Ok(object) => Ok(object.raw()),
        Err(why) => Err(CliError::usage(format!(
            r#"the arguments cannot be read: {why}; write them like '{{"path": "README.md"}}'"#
        ))),
    }
}

fn show_reply_as_json(reply: &Reply) {
    match reply {
        Reply::Result { body, .. } => show_json(body.as_str()),
        Reply::Error(error) => show_json(format!(r#"{{"error":{}}}"#, error.as_str())),
    }
}

fn show_reply(reply: &Reply) {
    if let Reply::Error(_) = reply {
        print_message(wire::reply_text(reply));
    } else if let Some(component) = components::attached(reply)
        && let Some(drawing) = components::draw(&component)
    {
        show(drawing);
    } else {
        show(wire::reply_text(reply));
    }
}
