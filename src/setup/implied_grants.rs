//! Finds the hosts and paths that the user has written in a server's entry.
//!
//! A server without a profile is granted those, and no more: never a host with a
//! wildcard or a variable, and never the home folder or a folder above it.

use std::path::Path;

use ravenclaws_config::UserDirs;
use ravenclaws_config::foreign::ImportedServer;
use ravenclaws_policy::hosts::{Destination, Host};
use ravenclaws_policy::profiles::server_profile;
use serde_json::Value;
use url::Url;

/// An item for one of the lists in a server's entry.
pub(super) struct ImpliedGrant {
    pub key: &'static str,
    pub item: String,
}

/// The grants that the server's arguments and environment call for. A server that has a profile
/// gets none.
pub(super) fn implied_grants(server: &ImportedServer, places: &UserDirs) -> Vec<ImpliedGrant> {
    let Ok(entry) = &server.entry else {
        return Vec::new();
    };
    let args: Vec<&str> = match entry.get("args") {
        Some(Value::Array(args)) => args.iter().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    };
    let env_values: Vec<&str> = match entry.get("env") {
        Some(Value::Object(env)) => env.values().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    };

    let command = entry.get("command").and_then(Value::as_str);
    if args.iter().copied().any(names_profiled_server) || command.is_some_and(names_profiled_server)
    {
        return Vec::new();
    }

    let mut grants = Vec::new();
    let arg_values = args.into_iter().map(option_value);
    for text in arg_values.chain(env_values.iter().copied()) {
        if let Some(destination) = destination_of_url(text) {
            grants.push(ImpliedGrant {
                key: "allowed_domains",
                item: destination,
            });
        }
    }

    // A path among the arguments is readable without a grant, so only the environment is searched.
    for text in env_values {
        let path = Path::new(text);
        if text.starts_with('/') && path.exists() && !places.is_too_wide(path) {
            grants.push(ImpliedGrant {
                key: "read_only_paths",
                item: text.to_owned(),
            });
        }
    }
    grants
}

fn names_profiled_server(word: &str) -> bool {
    server_profile(word).is_some()
}

/// The value of an argument of the form `--option=value`, or else the whole argument.
fn option_value(arg: &str) -> &str {
    match arg.split_once('=') {
        Some((_, value)) if arg.starts_with('-') => value,
        _ => arg,
    }
}

/// The item of `allowed_domains` that lets a server reach `text`, if that is a URL and not a git
/// one.
pub(super) fn destination_of_url(text: &str) -> Option<String> {
    let url = Url::parse(text).ok()?;
    if url.scheme().starts_with("git") {
        return None;
    }

    let host = Host::parse(url.host_str()?)?;
    let port = url
        .port_or_known_default()
        .or_else(|| default_port(url.scheme()))?;
    let item = Destination { host, port }.allowlist_entry();
    if item.contains(['$', '*']) {
        return None;
    }
    Some(item)
}

/// The usual port of a kind of URL that servers are given, and that the `url` crate does not know.
fn default_port(scheme: &str) -> Option<u16> {
    match scheme {
        "postgres" | "postgresql" => Some(5432),
        "mysql" => Some(3306),
        "redis" => Some(6379),
        "mongodb" => Some(27017),
        "amqp" => Some(5672),
        _ => None,
    }
}
