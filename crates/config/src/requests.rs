//! `[[requests]]`, at the top of a config or in a server's entry. Entries that restrict apply at
//! once, and those that allow need trust.

use ravenclaws_policy::hosts::HostPattern;
use ravenclaws_policy::requests::{RequestPathPattern, RequestRule};
use ravenclaws_protocol::Effect;
use ravenclaws_protocol::text::{quoted, suggestion};
use serde::{Deserialize, Serialize};

use crate::ConfigError;
use crate::context::LayerContext;
use crate::layers::LayerRole;
use crate::variables::expand_if_trusted;

const KEY: &str = "[[requests]]";
/// HTTP's own methods, and WebDAV's. A misspelt method would make a denial match nothing.
const METHODS: [&str; 20] = [
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "TRACE",
    "CONNECT",
    "QUERY",
    "PURGE",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "REPORT",
    "SEARCH",
];

#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[serde(rename = "Request", expecting = "struct Request")]
pub struct RequestEntry {
    /// As in allowed_domains, which must allow it too.
    host: String,
    /// All, if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    methods: Option<Vec<String>>,
    /// Patterns such as "/repos/acme/**". All, if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    paths: Option<Vec<String>>,
    effect: Effect,
}

pub(crate) fn apply(context: &mut LayerContext<'_>) -> Result<(), ConfigError> {
    let layer = context.layer;
    for entry in &layer.file.requests {
        let allows = entry.effect == Effect::Allow;
        if allows && layer.role == LayerRole::ProtectionsOnly {
            continue;
        }
        let is_permitted = !allows || context.permits("[[requests]] allow", entry);
        if let Some(rule) = parse(context, KEY, entry)?
            && is_permitted
        {
            context.config.requests.push(rule);
        }
    }
    Ok(())
}

/// Checks an entry. `key` is what messages call its list. Returns `None` if its host is a variable
/// that waits for trust.
pub(crate) fn parse(
    context: &mut LayerContext<'_>,
    key: &str,
    entry: &RequestEntry,
) -> Result<Option<RequestRule>, ConfigError> {
    let layer = context.layer;
    let host_key = format!("{key} host");
    let Some(host) = expand_if_trusted(context, &host_key, &entry.host)? else {
        return Ok(None);
    };
    let host = HostPattern::parse(&host)
        .map_err(|reason| layer.invalid(&host_key, &entry.host, reason))?;

    for (name, list) in [("methods", &entry.methods), ("paths", &entry.paths)] {
        if list.as_ref().is_some_and(Vec::is_empty) {
            let advice = format!("its {name} are an empty list; leave the key out to mean all");
            return Err(layer.invalid(&host_key, &entry.host, advice));
        }
    }

    let mut methods = Vec::new();
    for text in entry.methods.iter().flatten() {
        let method = parse_method(text)
            .map_err(|reason| layer.invalid(&format!("{key} methods"), text, reason))?;
        methods.push(method);
    }
    let mut paths = Vec::new();
    for text in entry.paths.iter().flatten() {
        let path = parse_path(text)
            .map_err(|reason| layer.invalid(&format!("{key} paths"), text, reason))?;
        paths.push(path);
    }

    Ok(Some(RequestRule {
        host,
        methods,
        paths,
        effect: entry.effect,
        label: format!("{key} for {} in {}", quoted(&entry.host), layer.name),
    }))
}

fn parse_method(text: &str) -> Result<String, String> {
    let method = text.to_ascii_uppercase();
    if METHODS.contains(&method.as_str()) {
        return Ok(method);
    }
    Err(format!(
        "it is not one HTTP method, such as GET, POST, PUT or DELETE{}; leave `methods` out to mean all",
        suggestion(&method, METHODS)
    ))
}

fn parse_path(text: &str) -> Result<RequestPathPattern, String> {
    if !text.starts_with(['/', '*']) {
        return Err("write the URL's path alone, such as \"/repos/acme/**\"".into());
    }
    if text.contains(['?', '#']) {
        return Err("a rule does not see the query; write the path alone".into());
    }
    if text.contains(char::is_whitespace) {
        return Err("a path has no white space; write a space as %20".into());
    }
    let has_misplaced_wildcard = text
        .split('/')
        .any(|part| part.contains("**") && part != "**");
    if has_misplaced_wildcard {
        return Err("`**` stands alone between slashes, as in \"/repos/acme/**\"".into());
    }
    RequestPathPattern::new(text)
}
