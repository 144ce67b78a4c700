//! Applies the keys of a server that is reached by its URL: `url`, `transport`, `headers` and
//! `oauth`.
//!
//! Errors about these keys name a header, and do not quote its expanded value.

use http::header::{HeaderName, HeaderValue};

use crate::context::LayerContext;
use crate::file::ServerEntry;
use crate::variables::{Expansion, try_expand};
use crate::{ConfigError, OAuth, RemoteEndpoint, Server, Transport};

/// Headers that the transport sets itself, besides all that start with `mcp-`.
const TRANSPORT_HEADERS: [&str; 7] = [
    "accept",
    "connection",
    "content-length",
    "content-type",
    "host",
    "last-event-id",
    "transfer-encoding",
];

/// Stands in for a URL that cannot be expanded. Such a server is never dialled.
const MISSING_URL: &str = "https://missing.invalid";

/// `label` is what messages call the entry.
pub(super) fn apply(
    context: &mut LayerContext<'_>,
    label: &str,
    entry: &ServerEntry,
    server: &mut Server,
) -> Result<(), ConfigError> {
    let layer = context.layer;
    let conflict = |reason: &str| Err(ConfigError(format!("{}: {label} {reason}", layer.name)));

    if entry.command.is_some() {
        if entry.url.is_some() {
            return conflict("has both a `command` and a `url`; keep one");
        }
        server.remote = None;
    }
    if let Some(url) = &entry.url {
        apply_url(context, label, url, server)?;
    }

    let Some(remote) = &mut server.remote else {
        if has_remote_keys(entry) {
            return conflict("has `headers`, `oauth` or an HTTP `transport`, but no `url`");
        }
        return Ok(());
    };
    if entry.transport == Some(Transport::Stdio) {
        return conflict("has a `url`, so its `transport` is \"http\" or \"sse\"");
    }
    if has_process_keys(entry) {
        return conflict(
            "has a `url`, so it takes no `args`, `env` or `secrets`; put its token in `headers`",
        );
    }

    remote.transport = entry.transport.or(remote.transport);
    let mut last_missing = apply_headers(context, label, entry, remote)?;
    if let Some(oauth) = &entry.oauth {
        remote.oauth = oauth.clone();
        if let Some(missing) = expand_oauth(context, label, &mut remote.oauth)? {
            last_missing = Some(missing);
        }
        if !remote.may_log_in() {
            return conflict("has both `oauth` and credentials of its own; keep one");
        }
    }

    if let Some(reason) = last_missing {
        server.mark_unavailable(reason);
    }
    Ok(())
}

/// Whether `entry` has keys that only make sense with a URL.
fn has_remote_keys(entry: &ServerEntry) -> bool {
    !entry.headers.is_empty()
        || entry.oauth.is_some()
        || matches!(entry.transport, Some(Transport::Http | Transport::Sse))
}

/// Whether `entry` has keys that only make sense for a process of ours.
fn has_process_keys(entry: &ServerEntry) -> bool {
    entry.args.is_some()
        || !entry.env.is_empty()
        || entry.env_file.is_some()
        || !entry.allowed_env.is_empty()
        || !entry.secrets.is_empty()
}

fn apply_url(
    context: &mut LayerContext<'_>,
    label: &str,
    text: &str,
    server: &mut Server,
) -> Result<(), ConfigError> {
    let url = match try_expand(context, label, text)? {
        Expansion::Complete(url) => url,
        Expansion::Missing(missing) => {
            server.mark_unavailable(missing.to_string());
            MISSING_URL.into()
        }
    };
    let remote = RemoteEndpoint::parse(url.trim()).map_err(|error| {
        ConfigError(format!(
            "{}: {label}'s url is not valid: {error}",
            context.layer.name
        ))
    })?;

    server.remote = Some(remote.inherit_from(server.remote.as_ref()));
    server.command.clear();
    server.args.clear();
    Ok(())
}

/// Returns why the last header that has no value has none, if there is such a header.
fn apply_headers(
    context: &mut LayerContext<'_>,
    label: &str,
    entry: &ServerEntry,
    remote: &mut RemoteEndpoint,
) -> Result<Option<String>, ConfigError> {
    let key = format!("{label}'s headers");
    let mut last_missing = None;

    for (name, text) in &entry.headers {
        let lowercase = name.to_ascii_lowercase();
        let is_reserved =
            TRANSPORT_HEADERS.contains(&lowercase.as_str()) || lowercase.starts_with("mcp-");
        if HeaderName::try_from(name).is_err() || is_reserved {
            let reason = "that is not a header's name, or is one that the transport sets";
            return Err(context.layer.invalid(&key, name, reason));
        }

        let value = match try_expand(context, label, text)? {
            Expansion::Complete(value) => value.trim().to_owned(),
            Expansion::Missing(missing) => {
                last_missing = Some(format!("its header {name} has no value: {missing}"));
                continue;
            }
        };
        if HeaderValue::try_from(&value).is_err() {
            let reason = "its value has a line break, or a character that is not plain ASCII";
            return Err(context.layer.invalid(&key, name, reason));
        }
        remote.headers.insert(lowercase, value);
    }
    Ok(last_missing)
}

/// Expands the client's id and secret in place, and returns why the last missing one is missing.
fn expand_oauth(
    context: &mut LayerContext<'_>,
    label: &str,
    oauth: &mut OAuth,
) -> Result<Option<String>, ConfigError> {
    let mut last_missing = None;
    for setting in [&mut oauth.client_id, &mut oauth.client_secret] {
        let Some(text) = setting else {
            continue;
        };
        match try_expand(context, label, text)? {
            Expansion::Complete(value) => *text = value,
            Expansion::Missing(missing) => {
                // The server will be disabled, so the reason can serve as the placeholder.
                *text = missing.to_string();
                last_missing = Some(text.clone());
            }
        }
    }
    Ok(last_missing)
}
