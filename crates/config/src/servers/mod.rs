//! Gathers the upstream servers from `[[mcp.servers]]`, `--mcp-client` and `wrap`.
//!
//! A server in a found config needs trust as a whole, and none of its variables is read before
//! that.

mod chained;
mod command_line;
mod launchers;
mod merge;
mod naming;
mod profile;
mod remote;

use std::collections::HashSet;
use std::path::Path;

use ravenclaws_protocol::text::suggestion;
use serde_json::Value;

use self::chained::ChainedConfigs;
pub(crate) use self::launchers::{AllowedLaunchers, SHELL_CHARACTERS};
pub(crate) use self::merge::merge_entry;
pub(crate) use self::naming::name_from_command;
use crate::context::{BuildState, LayerContext};
use crate::file::ServerEntry;
use crate::toolchains::ToolchainFolders;
use crate::trust::{is_empty_collection, mask_literal, without_unset_keys};
use crate::{Config, ConfigError, Options, Server, UserDirs, container, hooks, tasks};

/// Applies a layer's `[[mcp.servers]]`.
pub(crate) fn apply(
    context: &mut LayerContext<'_>,
    toolchains: &ToolchainFolders,
) -> Result<(), ConfigError> {
    let layer = context.layer;
    let places = context.places;
    let base = context.base().to_owned();

    let mut names = HashSet::new();
    for entry in &layer.file.mcp.servers {
        if entry.name.is_empty() || !names.insert(&entry.name) {
            let reason = "each server needs a name of its own";
            return Err(layer.invalid("[[mcp.servers]] name", &entry.name, reason));
        }
        if context.permits_described(|| describe_for_trust(entry, &base, places)) {
            add_entry(context, entry, toolchains)?;
        }
    }
    Ok(())
}

/// The line that stands for `entry` in the trust digest. It also covers the configs that a chained
/// instance would read.
fn describe_for_trust(entry: &ServerEntry, base: &Path, places: &UserDirs) -> String {
    let mut shown = without_unset_keys(entry);
    // The client is shown this text too, so it must hold no credentials.
    if let Some(headers) = shown["headers"].as_object_mut() {
        for value in headers.values_mut() {
            mask_in_place(value);
        }
    }
    if let Some(secret) = shown.pointer_mut("/oauth/client_secret") {
        mask_in_place(secret);
    }
    if let Some(members) = shown.as_object_mut() {
        members.retain(|_, value| !is_empty_collection(value));
    }

    let mut chained = ChainedConfigs::new();
    chained::collect(
        &Server::unexpanded(entry, base, places),
        places,
        &mut chained,
    );

    let mut description = format!("server {shown}");
    for (path, digest) in &chained {
        description.push_str(&format!(", with {} ({digest})", path.display()));
    }
    description
}

fn mask_in_place(value: &mut Value) {
    *value = mask_literal(value.as_str().unwrap_or_default()).into();
}

/// Adds a server, or adds to the server of the same name from a lower layer.
fn add_entry(
    context: &mut LayerContext<'_>,
    entry: &ServerEntry,
    toolchains: &ToolchainFolders,
) -> Result<(), ConfigError> {
    let servers = &context.config.servers;
    let id = servers.find_id(|server| server.name == entry.name);

    // In an `any_project` config, as in a client, an entry with its own command or URL is a
    // different server. It must not get the token and the grants of its namesake.
    let replaces_namesake =
        context.layer.file.runtime.any_project && (entry.command.is_some() || entry.url.is_some());
    let earlier = match id {
        Some(id) if !replaces_namesake => Some(servers[id].clone()),
        _ => None,
    };

    let label = format!("the `{}` server", entry.name);
    let server = merge_entry(context, &label, entry, earlier, toolchains)?;
    match id {
        Some(id) => context.config.servers[id] = server,
        None => context.config.servers.push(server),
    }
    hooks::apply(context, Some(&entry.name), &entry.tool_hooks)
}

/// Applies the flags and the profiles once all layers are in, and checks the result.
pub(crate) fn finish(
    config: &mut Config,
    options: &Options,
    places: &UserDirs,
    launchers: &AllowedLaunchers,
) -> Result<(), ConfigError> {
    for server in &mut config.servers {
        profile::apply(server);
        container::apply_keys(server, &mut config.warnings);
        server.allow_sampling |= options.allow_sampling;
        server.is_unpinned |= options.no_pins;
    }
    register_secrets(config);

    let mut chained = ChainedConfigs::new();
    for server in &config.servers {
        launchers.check(server, places)?;
        chained::collect(server, places, &mut chained);
    }
    config.files.extend(chained.into_keys());
    Ok(())
}

/// Adds the servers of the command line, and disables those that the flags or the task leave out.
pub(crate) fn select(state: &mut BuildState<'_>, options: &Options) -> Result<(), ConfigError> {
    let servers = &mut state.config.servers;
    if let Some(words) = &options.wrapped {
        command_line::wrap(servers, words, state.places)?;
    }
    for argument in &options.mcp_clients {
        command_line::add_mcp_client(servers, argument, state.places)?;
    }

    if let Some(selected) = &options.only_servers {
        // A name may belong to a server of the found config that still waits for trust.
        if state.found_folder.is_none() {
            check_all_exist(servers, selected)?;
        }
        let reason = if selected.is_empty() {
            "--no-mcp is given"
        } else {
            "--mcp does not name it"
        };
        disable_all_but(servers, selected, reason);
    }

    tasks::warn_of_unknown_servers(&mut state.config);
    if let Some(name) = &options.task
        && let Some(task) = state.config.tasks.get(name)
    {
        let reason = "the task's `mcp` does not name it";
        disable_all_but(&mut state.config.servers, &task.mcp, reason);
    }
    Ok(())
}

fn check_all_exist(servers: &[Server], selected: &[String]) -> Result<(), ConfigError> {
    let known: Vec<&str> = servers.iter().map(|server| server.name.as_str()).collect();
    match selected.iter().find(|name| !known.contains(&name.as_str())) {
        Some(unknown) => Err(ConfigError(format!(
            "--mcp names `{unknown}`, which is not a configured server{}",
            suggestion(unknown, known)
        ))),
        None => Ok(()),
    }
}

fn disable_all_but(servers: &mut [Server], selected: &[String], reason: &str) {
    for server in servers {
        if !selected.contains(&server.name) {
            server.disabled = Some(reason.into());
        }
    }
}

/// Adds the servers' credentials to the values that are kept out of records.
fn register_secrets(config: &mut Config) {
    for server in &config.servers {
        if let Some(remote) = &server.remote {
            config.secrets.extend(remote.secrets());
        }
    }
    for server in &config.servers {
        for secret in server.secrets.values() {
            config.secrets.push(secret.value.clone());
        }
    }
}
