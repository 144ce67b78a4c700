//! The agent's model: from `[llm]`, flags, or a provider's usual variables.

use std::num::NonZeroU32;
use std::sync::LazyLock;

use ravenclaws_policy::hosts::Destination;
use ravenclaws_policy::pattern::PathPattern;
use ravenclaws_protocol::text::suggestion;
use serde::{Deserialize, Serialize};
use url::Url;

use super::ConfigError;
use super::builder::{Builder, fault};
use super::layers::{Layer, Standing};
use super::remote::described;

const COMPATIBLE: &str = "openai-compatible";
/// A shorter key, such as `none`, stands for no key, and may be anything's value.
const TELLING_BYTES: usize = 8;
const NO_MODEL: &str = "no model is set. Do one of these:
  set ANTHROPIC_API_KEY, OPENAI_API_KEY or OPENROUTER_API_KEY
  pass --provider ollama --model NAME
  pass --endpoint http://127.0.0.1:8080/v1, for llama.cpp or any other OpenAI-compatible server
  add [llm] to the config, with provider, endpoint, model and api_key";

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(default, deny_unknown_fields)]
pub struct Section {
    pub provider: Option<String>,
    pub endpoint: Option<String>,
    pub model: Option<String>,
    pub api_key: Option<String>,
    pub max_tokens: Option<NonZeroU32>,
    pub temperature: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Openai,
    Anthropic,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Provider {
    pub name: String,
    pub format: Format,
    endpoint: Option<String>,
    endpoint_variables: Vec<String>,
    key_variables: Vec<String>,
    needs_key: bool,
    model: Option<String>,
    /// What it calls `max_tokens`, if something else.
    pub limit_key: Option<String>,
}

static PROVIDERS: LazyLock<Vec<Provider>> = LazyLock::new(|| {
    let file = toml::from_str::<std::collections::HashMap<String, _>>(include_str!(
        "../../../policies/providers.toml"
    ));
    file.ok()
        .and_then(|mut file| file.remove("provider"))
        .expect("policies/providers.toml")
});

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

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(f)
    }
}

fn first_set(variables: &[String]) -> Option<String> {
    variables
        .iter()
        .filter_map(|name| std::env::var(name).ok())
        .find(|value| !value.trim().is_empty())
}

pub(super) fn provider_named(name: &str) -> Result<&'static Provider, String> {
    let names = || PROVIDERS.iter().map(|provider| provider.name.as_str());
    let unknown = || {
        format!(
            "the providers are {}{}",
            names().collect::<Vec<_>>().join(", "),
            suggestion(name, names())
        )
    };
    PROVIDERS
        .iter()
        .find(|provider| provider.name == name)
        .ok_or_else(unknown)
}

impl Provider {
    pub(super) fn is_ready(&self) -> bool {
        !self.needs_key || first_set(&self.key_variables).is_some()
    }

    fn url(&self, endpoint: &str) -> Option<Url> {
        // Ollama's own variable is a host, with or without a port.
        let is_bare = self.name == "ollama" && !endpoint.contains("://");
        let port = if endpoint.contains(':') { "" } else { ":11434" };
        let mut url = Url::parse(&if is_bare {
            format!("http://{}{port}", endpoint.replace("0.0.0.0", "127.0.0.1"))
        } else {
            endpoint.into()
        })
        .ok()?;
        let method = if self.format == Format::Anthropic {
            "/messages"
        } else {
            "/chat/completions"
        };
        let base = url
            .path()
            .trim_end_matches('/')
            .trim_end_matches(method)
            .to_owned();
        let lacks_version =
            base.is_empty() || (self.format == Format::Anthropic && !base.ends_with("/v1"));
        url.set_path(&format!(
            "{base}{}{method}",
            if lacks_version { "/v1" } else { "" }
        ));
        Destination::of(&url).map(|_| url)
    }
}

impl Section {
    /// A key never follows a model to another provider, or to another endpoint than the one that it was given with.
    fn over(self, lower: Self) -> Self {
        let differs = |ours: &Option<String>, theirs: &Option<String>| {
            ours.is_some() && theirs.is_some() && ours != theirs
        };
        let lower = if differs(&self.provider, &lower.provider) {
            Self::default()
        } else {
            lower
        };
        // A key with a provider and no endpoint was given for that provider's own.
        let is_elsewhere = differs(
            &self.endpoint,
            &lower.endpoint.clone().or_else(|| lower.usual_endpoint()),
        );
        Self {
            api_key: self.api_key.or(lower.api_key.filter(|_| !is_elsewhere)),
            provider: self.provider.or(lower.provider),
            endpoint: self.endpoint.or(lower.endpoint),
            model: self.model.or(lower.model),
            max_tokens: self.max_tokens.or(lower.max_tokens),
            temperature: self.temperature.or(lower.temperature),
        }
    }

    fn usual_endpoint(&self) -> Option<String> {
        let provider = provider_named(self.provider.as_ref()?).ok()?;
        first_set(&provider.endpoint_variables).or(provider.endpoint.clone())
    }

    fn model(self) -> Result<Model, String> {
        let is_set = |provider: &&Provider| {
            first_set(&provider.key_variables)
                .or(first_set(&provider.endpoint_variables))
                .is_some()
        };
        let provider = match (&self.provider, &self.endpoint) {
            (Some(name), _) => provider_named(name)
                .map_err(|why| format!("there is no provider `{name}`: {why}"))?,
            (None, Some(_)) => provider_named(COMPATIBLE)?,
            (None, None) => PROVIDERS.iter().find(is_set).ok_or(NO_MODEL)?,
        };
        let (name, chosen) = (
            &provider.name,
            self.endpoint
                .or_else(|| first_set(&provider.endpoint_variables)),
        );
        let key = self
            .api_key
            .or_else(|| first_set(&provider.key_variables))
            .map(|key| key.trim().to_owned())
            .filter(|key| !key.is_empty());
        if provider.needs_key && key.is_none() && chosen.is_none() {
            return Err(format!(
                "the {name} provider needs a key; set {}, or [llm] api_key",
                provider.key_variables[0]
            ));
        }
        if key
            .as_ref()
            .is_some_and(|key| !key.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(
                "the model's key has a space or an odd character in it; copy it again".into(),
            );
        }
        let lacking = |what| {
            format!("the {name} provider needs its {what}; pass --{what}, or set [llm] {what}")
        };
        let endpoint = chosen
            .or(provider.endpoint.clone())
            .ok_or_else(|| lacking("endpoint"))?;
        let url = provider
            .url(endpoint.trim())
            .ok_or("the model's endpoint must be a URL, such as http://127.0.0.1:8080/v1")?;
        let name = self
            .model
            .or(provider.model.clone())
            .ok_or_else(|| lacking("model"))?;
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

impl Builder<'_> {
    /// Only a run that has an agent needs a model, so for any other a missing variable is no error.
    pub(super) fn model(&mut self, layers: &[Layer]) -> Result<(), ConfigError> {
        let mut permitted = Vec::new();
        for layer in layers {
            let Some(section) = layer.file.llm.clone() else {
                continue;
            };
            let literal = section
                .api_key
                .clone()
                .filter(|key| !key.contains("${") && key.len() >= TELLING_BYTES);
            if let Some(path) = layer
                .path
                .as_ref()
                .filter(|_| literal.is_some())
                .and_then(|path| path.canonicalize().ok())
            {
                self.config
                    .denied_paths
                    .extend(PathPattern::new(&path, "", false).ok());
            }
            self.config.secrets.extend(literal);
            if let Some(name) = &section.provider {
                provider_named(name).map_err(|why| fault(layer, "[llm] provider", name, why))?;
            }
            let shown = Section {
                api_key: section.api_key.as_deref().map(described),
                ..section.clone()
            };
            permitted.extend(
                self.permits_value(layer, "[llm]", shown)
                    .then_some((layer, section)),
            );
        }
        let Some(flags) = self.options.agent.clone() else {
            return Ok(());
        };
        // The user's own model serves for every project that names none, but lends its key to no other.
        if permitted
            .iter()
            .any(|(layer, _)| layer.standing != Standing::DenialsOnly)
        {
            permitted.retain(|(layer, _)| layer.standing != Standing::DenialsOnly);
        }
        let (mut merged, mut lack) = (Section::default(), None);
        for (layer, mut section) in permitted {
            for text in [
                &mut section.endpoint,
                &mut section.model,
                &mut section.api_key,
            ]
            .into_iter()
            .flatten()
            {
                match self.fill(layer, "[llm]", text)? {
                    Ok(filled) => *text = filled,
                    Err(missing) => lack = Some(fault(layer, "[llm]", text, missing).0),
                }
            }
            merged = section.over(merged);
        }
        let model = lack.map_or_else(|| flags.over(merged).model(), Err);
        let key = model
            .as_ref()
            .ok()
            .and_then(|model| model.key.clone())
            .filter(|key| key.len() >= TELLING_BYTES);
        self.config.secrets.extend(key);
        self.config.model = Some(model);
        self.withhold_key();
        Ok(())
    }

    fn withhold_key(&mut self) {
        let Some(key) = self.config.model_key().map(String::from) else {
            return;
        };
        let hooks = self
            .config
            .hooks
            .iter_mut()
            .filter_map(|hook| hook.program_mut());
        for server in self.config.servers.iter_mut().chain(hooks) {
            let in_headers = server.remote.iter().flat_map(|remote| {
                remote
                    .headers
                    .values()
                    .map(String::as_str)
                    .chain([remote.url.as_str()])
            });
            if server
                .args
                .iter()
                .chain(server.env.values())
                .map(String::as_str)
                .chain(in_headers)
                .any(|text| text.contains(&key))
            {
                server.lacks(
                    "it would be given the model's key; give it a key of its own, or that one under `secrets`".into(),
                );
            }
        }
    }
}

impl super::Config {
    pub fn model_key(&self) -> Option<&str> {
        self.model
            .as_ref()?
            .as_ref()
            .ok()?
            .key
            .as_deref()
            .filter(|key| key.len() >= TELLING_BYTES)
    }
}
