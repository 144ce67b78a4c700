//! Merges `[llm]` sections, and completes the result with a provider's defaults.
//!
//! A key never follows a model to another provider, or to another endpoint than the one that it
//! was given with.

use std::fmt;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use url::Url;

use super::provider::{Provider, UnknownProvider};

/// The provider that is assumed when only an endpoint is given.
const COMPATIBLE_PROVIDER: &str = "openai-compatible";

/// A shorter key, such as `none`, stands for no key, and could be the value of anything else.
pub(super) const MIN_REAL_KEY_BYTES: usize = 8;

const NO_MODEL: &str = "no model is set. Do one of these:
  set ANTHROPIC_API_KEY, OPENAI_API_KEY or OPENROUTER_API_KEY
  pass --provider ollama --model NAME
  pass --endpoint http://127.0.0.1:8080/v1, for llama.cpp or any other OpenAI-compatible server
  add [llm] to the config, with provider, endpoint, model and api_key";

// An `[llm]` section as it is written, or the flags that stand for one.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(default, deny_unknown_fields)]
#[serde(rename = "Section", expecting = "struct Section")]
pub struct LlmSection {
    pub provider: Option<String>,
    pub endpoint: Option<String>,
    pub model: Option<String>,
    pub api_key: Option<String>,
    pub max_tokens: Option<NonZeroU32>,
    pub temperature: Option<f64>,
}

/// Everything that is needed to call the agent's model.
#[derive(Clone)]
pub struct Model {
    pub provider: &'static Provider,
    /// Where each turn is posted.
    pub url: Url,
    pub name: String,
    pub key: Option<String>,
    pub max_tokens: Option<NonZeroU32>,
    pub temperature: Option<f64>,
}

impl Model {
    /// The key, unless it is too short to be a real one.
    pub(crate) fn real_key(&self) -> Option<&str> {
        self.key
            .as_deref()
            .filter(|key| key.len() >= MIN_REAL_KEY_BYTES)
    }
}

/// Shows only the name, because the key and the URL may be credentials.
impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ModelError {
    #[error("{NO_MODEL}")]
    NotConfigured,
    #[error("there is no provider `{0}`: {1}")]
    UnknownProvider(String, UnknownProvider),
    #[error("the {provider} provider needs a key; set {variable}, or [llm] api_key")]
    MissingKey {
        provider: &'static str,
        variable: &'static str,
    },
    #[error("the model's key has a space or an odd character in it; copy it again")]
    MalformedKey,
    #[error(
        "the {provider} provider needs its {setting}; pass --{setting}, or set [llm] {setting}"
    )]
    MissingSetting {
        provider: &'static str,
        setting: &'static str,
    },
    #[error("the model's endpoint must be a URL, such as http://127.0.0.1:8080/v1")]
    MalformedEndpoint,
}

impl LlmSection {
    /// Fills the keys that `self` leaves unset from `lower`, as far as they still apply.
    pub(super) fn laid_over(self, mut lower: Self) -> Self {
        if conflict(self.provider.as_deref(), lower.provider.as_deref()) {
            return self;
        }
        if conflict(self.endpoint.as_deref(), lower.key_endpoint().as_deref()) {
            lower.api_key = None;
        }
        Self {
            provider: self.provider.or(lower.provider),
            endpoint: self.endpoint.or(lower.endpoint),
            model: self.model.or(lower.model),
            api_key: self.api_key.or(lower.api_key),
            max_tokens: self.max_tokens.or(lower.max_tokens),
            temperature: self.temperature.or(lower.temperature),
        }
    }

    /// The endpoint that the section's key was given for: its own, or else its provider's.
    fn key_endpoint(&self) -> Option<String> {
        if self.endpoint.is_some() {
            return self.endpoint.clone();
        }
        let provider = Provider::named(self.provider.as_ref()?).ok()?;
        provider
            .endpoint_from_env()
            .or_else(|| provider.endpoint.clone())
    }

    fn choose_provider(&self) -> Result<&'static Provider, ModelError> {
        let name = match &self.provider {
            Some(name) => name.as_str(),
            None if self.endpoint.is_some() => COMPATIBLE_PROVIDER,
            None => return Provider::from_env().ok_or(ModelError::NotConfigured),
        };
        Provider::named(name).map_err(|error| ModelError::UnknownProvider(name.into(), error))
    }

    pub(super) fn into_model(self) -> Result<Model, ModelError> {
        let provider = self.choose_provider()?;
        let custom_endpoint = self.endpoint.or_else(|| provider.endpoint_from_env());
        let key = self.api_key.or_else(|| provider.key_from_env());
        let key = key
            .map(|key| key.trim().to_owned())
            .filter(|key| !key.is_empty());

        if provider.needs_key && key.is_none() && custom_endpoint.is_none() {
            return Err(ModelError::MissingKey {
                provider: &provider.name,
                variable: &provider.key_variables[0],
            });
        }
        if let Some(key) = &key
            && !key.bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Err(ModelError::MalformedKey);
        }

        let missing = |setting| ModelError::MissingSetting {
            provider: &provider.name,
            setting,
        };
        let Some(endpoint) = custom_endpoint.or_else(|| provider.endpoint.clone()) else {
            return Err(missing("endpoint"));
        };
        let Some(url) = provider.request_url(endpoint.trim()) else {
            return Err(ModelError::MalformedEndpoint);
        };
        let Some(name) = self.model.or_else(|| provider.model.clone()) else {
            return Err(missing("model"));
        };

        Ok(Model {
            provider,
            url,
            name,
            key,
            max_tokens: self.max_tokens,
            temperature: self.temperature,
        })
    }
}

/// Whether both values are set, and differ.
fn conflict(upper: Option<&str>, lower: Option<&str>) -> bool {
    upper.is_some() && lower.is_some() && upper != lower
}
