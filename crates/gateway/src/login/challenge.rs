//! What a server asks for in `WWW-Authenticate` when it refuses a request.
//!
//! The login usually happens later and in another process, so a challenge is stored until then.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

/// The most scopes that are read from one challenge, and the most that are stored.
const MAX_SCOPES: usize = 100;

/// Matches `name="value"` or `name=value`.
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?<name>[A-Za-z_]+) *= *(?:"(?<quoted>(?:[^"\\]|\\.)*)"|(?<bare>[^ ,]*))"#)
        .expect("a fixed pattern")
});

/// The parameters that we use of one `WWW-Authenticate` header.
pub(super) struct Challenge<'a> {
    /// The URL of the server's protected resource metadata.
    resource_metadata: Option<&'a str>,
    pub scopes: BTreeSet<String>,
    pub is_insufficient_scope: bool,
}

impl<'a> Challenge<'a> {
    /// Accepts any text. The scheme is ignored, and the first parameter of each name counts.
    pub fn parse(header: &'a str) -> Self {
        let scopes = parameter(header, "scope")
            .unwrap_or_default()
            .split_whitespace()
            .take(MAX_SCOPES)
            .map(String::from)
            .collect();

        Self {
            resource_metadata: parameter(header, "resource_metadata"),
            scopes,
            is_insufficient_scope: parameter(header, "error") == Some("insufficient_scope"),
        }
    }
}

/// What a server has asked for since the last login.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct StoredChallenge {
    /// The URL of the server's protected resource metadata, if its latest challenge named one.
    pub resource_metadata: Option<String>,
    pub scopes: BTreeSet<String>,
}

impl StoredChallenge {
    /// Adds a newer challenge. If there are too many scopes, the newer ones stay.
    pub fn updated_by(self, newer: Challenge<'_>) -> Self {
        let scopes = newer.scopes.into_iter().chain(self.scopes);
        Self {
            resource_metadata: newer.resource_metadata.map(String::from),
            scopes: scopes.take(MAX_SCOPES).collect(),
        }
    }
}

/// Writes scopes as OAuth does, separated by spaces.
pub(super) fn join_scopes(scopes: &BTreeSet<String>) -> String {
    let scopes: Vec<&str> = scopes.iter().map(String::as_str).collect();
    scopes.join(" ")
}

fn parameter<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    let found = PARAMETER
        .captures_iter(header)
        .find(|parameter| parameter["name"].eq_ignore_ascii_case(name))?;
    let value = found.name("quoted").or(found.name("bare"))?;
    Some(value.as_str())
}
