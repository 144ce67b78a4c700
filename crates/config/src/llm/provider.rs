//! The model providers that `policies/providers.toml` describes.

use std::sync::LazyLock;

use ravenclaws_policy::hosts::Destination;
use ravenclaws_protocol::text::suggestion;
use serde::Deserialize;
use url::Url;

const OLLAMA_PORT: u16 = 11434;

/// The API that a provider speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ApiFormat {
    #[default]
    Openai,
    Anthropic,
}

/// A service that runs models, with its defaults and its usual environment variables.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Provider {
    pub name: String,
    pub format: ApiFormat,
    pub(super) endpoint: Option<String>,
    endpoint_variables: Vec<String>,
    pub(super) key_variables: Vec<String>,
    pub(super) needs_key: bool,
    pub(super) model: Option<String>,
    /// What the provider calls `max_tokens`, if it has another name for it.
    #[serde(rename = "limit_key")]
    pub max_tokens_key: Option<String>,
}

#[derive(Deserialize)]
struct ProvidersFile {
    provider: Vec<Provider>,
}

static PROVIDERS: LazyLock<Vec<Provider>> = LazyLock::new(|| {
    let text = include_str!("../../../../policies/providers.toml");
    let file: ProvidersFile = toml::from_str(text).expect("policies/providers.toml");
    file.provider
});

#[derive(Debug, thiserror::Error)]
#[error("the providers are {known}{hint}")]
pub(crate) struct UnknownProvider {
    known: String,
    hint: String,
}

impl Provider {
    pub(crate) fn named(name: &str) -> Result<&'static Self, UnknownProvider> {
        if let Some(provider) = PROVIDERS.iter().find(|provider| provider.name == name) {
            return Ok(provider);
        }
        let names: Vec<&str> = PROVIDERS
            .iter()
            .map(|provider| provider.name.as_str())
            .collect();
        Err(UnknownProvider {
            known: names.join(", "),
            hint: suggestion(name, names),
        })
    }

    /// The first provider whose key or endpoint is in the environment.
    pub(super) fn from_env() -> Option<&'static Self> {
        PROVIDERS.iter().find(|provider| {
            provider.key_from_env().is_some() || provider.endpoint_from_env().is_some()
        })
    }

    pub(super) fn key_from_env(&self) -> Option<String> {
        first_set(&self.key_variables)
    }

    pub(super) fn endpoint_from_env(&self) -> Option<String> {
        first_set(&self.endpoint_variables)
    }

    /// Whether the provider needs no key, or has one in the environment.
    pub(crate) fn is_ready(&self) -> bool {
        !self.needs_key || self.key_from_env().is_some()
    }

    /// The URL to which each turn is posted. `endpoint` may give all of it, or only its start.
    pub(super) fn request_url(&self, endpoint: &str) -> Option<Url> {
        let mut url = if self.name == "ollama" && !endpoint.contains("://") {
            ollama_url(endpoint)?
        } else {
            Url::parse(endpoint).ok()?
        };

        let route = match self.format {
            ApiFormat::Anthropic => "/messages",
            ApiFormat::Openai => "/chat/completions",
        };
        let base = url.path().trim_end_matches('/').trim_end_matches(route);
        let lacks_version =
            base.is_empty() || (self.format == ApiFormat::Anthropic && !base.ends_with("/v1"));
        let version = if lacks_version { "/v1" } else { "" };
        let path = format!("{base}{version}{route}");
        url.set_path(&path);

        Destination::from_url(&url).is_some().then_some(url)
    }
}

/// Ollama's own variable holds the host that it listens on, with or without a port.
fn ollama_url(listen_address: &str) -> Option<Url> {
    let host = listen_address.replace("0.0.0.0", "127.0.0.1");
    let url = if host.contains(':') {
        format!("http://{host}")
    } else {
        format!("http://{host}:{OLLAMA_PORT}")
    };
    Url::parse(&url).ok()
}

/// The value of the first of `variables` that is set and not blank.
fn first_set(variables: &[String]) -> Option<String> {
    variables
        .iter()
        .filter_map(|name| std::env::var(name).ok())
        .find(|value| !value.trim().is_empty())
}
