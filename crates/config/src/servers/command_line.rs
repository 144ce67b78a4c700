//! Servers that the user gives on the command line, with `wrap` or `--mcp-client`.
//!
//! The user typed these themselves, so all of their tools are approved.

use super::name_from_command;
use crate::file::ServerEntry;
use crate::{ConfigError, RemoteEndpoint, Server, UserDirs};

/// Replaces all `servers` with the one that `wrap` names by its command line or URL.
pub(super) fn wrap(
    servers: &mut Vec<Server>,
    words: &[String],
    places: &UserDirs,
) -> Result<(), ConfigError> {
    let mut wrapped = server_from_words(None, words, &[], places)?;
    wrapped.prefix = String::new();
    wrapped.keeps_names = true;

    let namesake = servers.drain(..).find(|server| server.name == wrapped.name);
    if let Some(configured) = namesake {
        wrapped = with_configured_settings(wrapped, configured);
    }
    servers.push(wrapped);
    Ok(())
}

/// A configured server of the same name adds its grants, and for the same origin its headers.
fn with_configured_settings(wrapped: Server, configured: Server) -> Server {
    let remote = wrapped
        .remote
        .map(|remote| remote.inherit_from(configured.remote.as_ref()));
    Server {
        command: wrapped.command,
        args: wrapped.args,
        remote,
        cwd: wrapped.cwd,
        prefix: wrapped.prefix,
        keeps_names: wrapped.keeps_names,
        auto_approve: wrapped.auto_approve,
        is_from_command_line: true,
        definition: None,
        ..configured
    }
}

/// Adds the server of one `--mcp-client [NAME=]COMMAND`.
pub(super) fn add_mcp_client(
    servers: &mut Vec<Server>,
    argument: &str,
    places: &UserDirs,
) -> Result<(), ConfigError> {
    let (name, command) = match argument.split_once('=') {
        Some((name, command)) if is_server_name(name) => (Some(name), command),
        _ => (None, argument),
    };
    let Some(words) = shlex::split(command) else {
        return Err(ConfigError(format!(
            "--mcp-client {argument}: its quotes do not match"
        )));
    };

    let server = server_from_words(name, &words, servers, places)?;
    servers.push(server);
    Ok(())
}

fn is_server_name(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

/// Makes a server from a command line or a URL, with a name that none of the `existing` has.
fn server_from_words(
    name: Option<&str>,
    words: &[String],
    existing: &[Server],
    places: &UserDirs,
) -> Result<Server, ConfigError> {
    let Some((command, args)) = words.split_first() else {
        return Err(ConfigError("the server's command is empty".into()));
    };

    let mut entry = ServerEntry::default();
    let mut remote = None;
    if command.contains("://") {
        remote = Some(parse_url(command, args)?);
    } else {
        entry.command = Some(command.clone());
        entry.args = Some(args.into());
    }

    let host = remote.as_ref().and_then(|remote| remote.url.host_str());
    let preferred_name = match name.or(host) {
        Some(name) => name.to_owned(),
        None => name_from_command(words),
    };
    let name = unused_name(&preferred_name, existing);

    Ok(Server {
        prefix: format!("{name}__"),
        name,
        remote,
        auto_approve: vec!["*".into()],
        is_from_command_line: true,
        ..Server::unexpanded(&entry, &places.current, places)
    })
}

fn parse_url(url: &str, args: &[String]) -> Result<RemoteEndpoint, ConfigError> {
    if !args.is_empty() {
        return Err(ConfigError("a server's URL takes no arguments".into()));
    }
    RemoteEndpoint::parse(url)
        .map_err(|error| ConfigError(format!("the server's URL is not valid: {error}")))
}

/// The first of `preferred`, `preferred-2`, `preferred-3` and so on that no server has.
fn unused_name(preferred: &str, existing: &[Server]) -> String {
    let mut name = preferred.to_owned();
    let mut count = 1;
    while existing.iter().any(|server| server.name == name) {
        count += 1;
        name = format!("{preferred}-{count}");
    }
    name
}
