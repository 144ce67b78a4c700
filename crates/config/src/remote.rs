//! A server that is reached by its URL. Any part of that URL or of its headers may be a credential.

use std::collections::BTreeMap;

use http::header::{HeaderName, HeaderValue};
use ravenclaws_policy::hosts::Destination;
use ravenclaws_policy::redact::names_a_secret;
use ravenclaws_protocol::sha256_hex;
use serde::{Serialize, Serializer};
use url::Url;

use super::builder::{Builder, fault};
use super::layers::Layer;
use super::server::names_only;
use super::{ConfigError, OAuth, Server, Transport, file};

/// Headers that the transport itself sets, beside all that start with `mcp-`.
const OURS: [&str; 7] = [
    "accept",
    "connection",
    "content-length",
    "content-type",
    "host",
    "last-event-id",
    "transfer-encoding",
];
/// A path's segment of this length is more likely a key than a word.
const KEY_LENGTH: usize = 20;

#[derive(Clone, Debug, Serialize)]
pub struct Remote {
    #[serde(serialize_with = "origin_only")]
    pub url: Url,
    /// `None` to find it by trying.
    pub transport: Option<Transport>,
    #[serde(serialize_with = "names_only")]
    pub headers: BTreeMap<String, String>,
    #[serde(skip)]
    pub oauth: OAuth,
}

fn origin_only<S: Serializer>(url: &Url, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&url.origin().ascii_serialization())
}

/// A header's value as it may be shown: trust must cover it, but a literal one is probably a token.
pub(super) fn described(value: &str) -> String {
    if value.contains("${") {
        value.into()
    } else {
        format!("(a value whose digest is {})", sha256_hex(value))
    }
}

impl Remote {
    pub(super) fn at(text: &str) -> Result<Self, String> {
        let url = Url::parse(text)
            .map_err(|error| format!("{error}; write it like https://example.com/mcp"))?;
        Destination::of(&url).ok_or("it must start with http:// or https://, and a valid host")?;
        Ok(Self {
            url,
            transport: None,
            headers: BTreeMap::new(),
            oauth: OAuth::default(),
        })
    }

    /// Headers never follow a server to another origin.
    pub(super) fn with_settings_of(self, earlier: Option<&Self>) -> Self {
        match earlier.filter(|earlier| earlier.url.origin() == self.url.origin()) {
            Some(earlier) => Self {
                url: self.url,
                ..earlier.clone()
            },
            None => self,
        }
    }

    /// Credentials of the user's own choosing are never replaced by a login's.
    pub fn may_log_in(&self) -> bool {
        !self.headers.contains_key("authorization") && self.url.username().is_empty()
    }

    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// The values to keep out of records and messages.
    pub fn secrets(&self) -> Vec<String> {
        let is_secret = |name: &str| names_a_secret(name) || name == "cookie";
        let in_headers = self.headers.iter().filter(|(name, _)| is_secret(name));
        let in_query = self
            .url
            .query_pairs()
            .filter(|(name, _)| is_secret(name))
            .map(|(_, value)| value.into_owned());
        let in_path = self
            .url
            .path()
            .split('/')
            .filter(|segment| segment.len() >= KEY_LENGTH);
        // The last word, so that `Bearer` is not needed to find the token.
        let words = in_headers.filter_map(|(_, value)| value.split(' ').next_back());
        words
            .chain(in_path)
            .chain(self.url.password())
            .chain(self.oauth.client_secret.as_deref())
            .map(String::from)
            .chain(in_query)
            .collect()
    }
}

impl Builder<'_> {
    /// Applies an entry's `url`, `transport` and `headers`. `key` names the entry.
    pub(super) fn remote(
        &mut self,
        layer: &Layer,
        key: &str,
        entry: &file::Server,
        server: &mut Server,
    ) -> Result<(), ConfigError> {
        let conflict = |why: &str| Err(ConfigError(format!("{}: {key} {why}", layer.name)));
        match (&entry.url, &entry.command) {
            (Some(_), Some(_)) => return conflict("has both a `command` and a `url`; keep one"),
            (Some(text), None) => {
                // A server that lacks a part of its address is never dialled.
                let filled = self
                    .fill(layer, key, text)?
                    .inspect_err(|missing| server.lacks(missing.clone()));
                let given = Remote::at(
                    filled
                        .as_deref()
                        .unwrap_or("https://missing.invalid")
                        .trim(),
                );
                let given = given.map_err(|why| {
                    ConfigError(format!("{}: {key}'s url is not valid: {why}", layer.name))
                })?;
                server.remote = Some(given.with_settings_of(server.remote.as_ref()));
                (server.command, server.args) = Default::default();
            }
            (None, Some(_)) => server.remote = None,
            (None, None) => {}
        }
        let Some(remote) = &mut server.remote else {
            let needs_url = !entry.headers.is_empty()
                || entry.oauth.is_some()
                || entry.transport.is_some_and(|kind| kind != Transport::Stdio);
            return if needs_url {
                conflict("has `headers`, `oauth` or an HTTP `transport`, but no `url`")
            } else {
                Ok(())
            };
        };
        if entry.transport == Some(Transport::Stdio) {
            return conflict("has a `url`, so its `transport` is \"http\" or \"sse\"");
        }
        let has_env =
            !entry.env.is_empty() || entry.env_file.is_some() || !entry.allowed_env.is_empty();
        if entry.args.is_some() || has_env || !entry.secrets.is_empty() {
            return conflict(
                "has a `url`, so it takes no `args`, `env` or `secrets`; put its token in `headers`",
            );
        }
        remote.transport = entry.transport.or(remote.transport);
        let mut missing = None;
        for (name, text) in &entry.headers {
            let lower = name.to_ascii_lowercase();
            let invalid = |why| fault(layer, &format!("{key}'s headers"), name, why);
            if HeaderName::try_from(name).is_err()
                || OURS.contains(&lower.as_str())
                || lower.starts_with("mcp-")
            {
                return Err(invalid(
                    "that is not a header's name, or is one that the transport sets",
                ));
            }
            let value = match self.fill(layer, key, text)? {
                Ok(value) => value.trim().to_owned(),
                Err(why) => {
                    missing = Some(format!("its header {name} has no value: {why}"));
                    continue;
                }
            };
            HeaderValue::try_from(&value).map_err(|_| {
                invalid("its value has a line break, or a character that is not plain ASCII")
            })?;
            remote.headers.insert(lower, value);
        }
        if let Some(oauth) = &entry.oauth {
            remote.oauth = oauth.clone();
            for text in [&mut remote.oauth.client_id, &mut remote.oauth.client_secret]
                .into_iter()
                .flatten()
            {
                *text = self
                    .fill(layer, key, text)?
                    .unwrap_or_else(|why| missing.insert(why).clone());
            }
            if !remote.may_log_in() {
                return conflict("has both `oauth` and credentials of its own; keep one");
            }
        }
        missing.into_iter().for_each(|why| server.lacks(why));
        Ok(())
    }
}
