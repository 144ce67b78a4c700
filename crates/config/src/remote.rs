//! A service that is reached by its URL.
//!
//! Any part of the URL or of the headers may be a credential, so the serialised form has only the
//! origin and the names of the headers.

use std::collections::BTreeMap;

use ravenclaws_policy::hosts::Destination;
use ravenclaws_policy::redact::is_secret_variable;
use serde::{Serialize, Serializer};
use url::Url;

use crate::server::serialize_keys_only;
use crate::{OAuth, Transport};

/// A path segment of this length is more likely a key than a word.
const MIN_KEY_SEGMENT_BYTES: usize = 20;

/// The address and the credentials of a remote server or a telemetry collector.
#[derive(Clone, Debug, Serialize)]
pub struct RemoteEndpoint {
    #[serde(serialize_with = "serialize_origin_only")]
    pub url: Url,
    /// With `None`, the transport is found by trying.
    pub transport: Option<Transport>,
    /// The names are in lower case.
    #[serde(serialize_with = "serialize_keys_only")]
    pub headers: BTreeMap<String, String>,
    #[serde(skip)]
    pub oauth: OAuth,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum RemoteUrlError {
    #[error("{0}; write it like https://example.com/mcp")]
    Malformed(url::ParseError),
    #[error("it must start with http:// or https://, and a valid host")]
    NotHttp,
}

fn serialize_origin_only<S: Serializer>(url: &Url, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&url.origin().ascii_serialization())
}

impl RemoteEndpoint {
    pub(crate) fn parse(text: &str) -> Result<Self, RemoteUrlError> {
        let url = Url::parse(text).map_err(RemoteUrlError::Malformed)?;
        if Destination::from_url(&url).is_none() {
            return Err(RemoteUrlError::NotHttp);
        }
        Ok(Self {
            url,
            transport: None,
            headers: BTreeMap::new(),
            oauth: OAuth::default(),
        })
    }

    /// Takes everything but the URL from `earlier`, if that has the same origin.
    ///
    /// Headers never follow a server to another origin.
    pub(crate) fn inherit_from(self, earlier: Option<&Self>) -> Self {
        match earlier {
            Some(earlier) if earlier.url.origin() == self.url.origin() => Self {
                url: self.url,
                ..earlier.clone()
            },
            _ => self,
        }
    }

    /// Whether an OAuth login may be used. It never replaces credentials that the user configured.
    pub fn may_log_in(&self) -> bool {
        !self.headers.contains_key("authorization") && self.url.username().is_empty()
    }

    /// The scheme, host and port, which are safe to show.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// The values to keep out of records and messages.
    pub fn secrets(&self) -> Vec<String> {
        let mut secrets = Vec::new();
        for (name, value) in &self.headers {
            // Only the last word is taken, so that the token is also found without its `Bearer`.
            if is_secret_name(name)
                && let Some(token) = value.split(' ').next_back()
            {
                secrets.push(token.to_owned());
            }
        }
        for segment in self.url.path().split('/') {
            if segment.len() >= MIN_KEY_SEGMENT_BYTES {
                secrets.push(segment.to_owned());
            }
        }
        if let Some(password) = self.url.password() {
            secrets.push(password.to_owned());
        }
        if let Some(client_secret) = &self.oauth.client_secret {
            secrets.push(client_secret.clone());
        }
        for (name, value) in self.url.query_pairs() {
            if is_secret_name(&name) {
                secrets.push(value.into_owned());
            }
        }
        secrets
    }
}

fn is_secret_name(name: &str) -> bool {
    is_secret_variable(name) || name == "cookie"
}
