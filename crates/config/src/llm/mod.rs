//! Chooses the agent's model from `[llm]`, the flags, or a provider's usual variables.
//!
//! The model's key is kept out of records, and no server or hook is started with it.

mod model;
mod provider;

use self::model::MIN_REAL_KEY_BYTES;
pub use self::model::{LlmSection, Model};
pub use self::provider::{ApiFormat, Provider};
use crate::context::{BuildState, LayerContext};
use crate::hooks::Hook;
use crate::layers::{Layer, LayerRole};
use crate::trust::mask_literal;
use crate::variables::{Expansion, try_expand};
use crate::{Config, ConfigError, Server};

const KEY: &str = "[llm]";

/// Checks every `[llm]` section, and sets the model if this run has an agent, which has `flags`.
///
/// Only a run with an agent needs a model, so for any other run a missing variable is no error.
pub(crate) fn choose_model(
    state: &mut BuildState<'_>,
    layers: &[Layer],
    flags: Option<&LlmSection>,
) -> Result<(), ConfigError> {
    let mut permitted = Vec::new();
    for layer in layers {
        if let Some(section) = &layer.file.llm
            && check_section(&mut state.for_layer(layer), section)?
        {
            permitted.push((layer, section));
        }
    }
    let Some(flags) = flags else {
        return Ok(());
    };

    // The user's own model serves every project that names none, but lends its key to no other
    // model.
    if permitted
        .iter()
        .any(|(layer, _)| layer.role != LayerRole::ProtectionsOnly)
    {
        permitted.retain(|(layer, _)| layer.role != LayerRole::ProtectionsOnly);
    }

    let mut merged = LlmSection::default();
    let mut last_missing = None;
    for (layer, section) in permitted {
        let mut section = section.clone();
        if let Some(missing) = expand_section(&mut state.for_layer(layer), &mut section)? {
            last_missing = Some(missing);
        }
        merged = section.laid_over(merged);
    }

    let model = if let Some(missing) = last_missing {
        Err(missing)
    } else {
        let section = flags.clone().laid_over(merged);
        section.into_model().map_err(|error| error.to_string())
    };
    state.config.model = Some(model);
    protect_model_key(&mut state.config);
    Ok(())
}

/// Checks the provider's name, and returns whether the layer may have this section.
fn check_section(
    context: &mut LayerContext<'_>,
    section: &LlmSection,
) -> Result<bool, ConfigError> {
    let layer = context.layer;

    // A key that is written out makes the config itself a secret file.
    if let Some(key) = &section.api_key
        && !key.contains("${")
        && key.len() >= MIN_REAL_KEY_BYTES
    {
        if let Some(path) = &layer.path
            && let Ok(real) = path.canonicalize()
        {
            context.deny_file(&real);
        }
        context.config.secrets.push(key.clone());
    }

    if let Some(name) = &section.provider {
        Provider::named(name).map_err(|error| layer.invalid("[llm] provider", name, error))?;
    }

    let shown = LlmSection {
        api_key: section.api_key.as_deref().map(mask_literal),
        ..section.clone()
    };
    Ok(context.permits(KEY, shown))
}

/// Expands the section's strings in place, and returns the message for the last missing value.
fn expand_section(
    context: &mut LayerContext<'_>,
    section: &mut LlmSection,
) -> Result<Option<String>, ConfigError> {
    let mut last_missing = None;
    for setting in [
        &mut section.endpoint,
        &mut section.model,
        &mut section.api_key,
    ] {
        let Some(text) = setting else {
            continue;
        };
        match try_expand(context, KEY, text)? {
            Expansion::Complete(value) => *text = value,
            Expansion::Missing(missing) => {
                last_missing = Some(context.layer.invalid(KEY, text, missing).to_string());
            }
        }
    }
    Ok(last_missing)
}

/// Keeps the model's key out of records, and disables every server and hook that would be given it.
fn protect_model_key(config: &mut Config) {
    let Some(key) = config.model_key().map(String::from) else {
        return;
    };

    let hook_programs = config.hooks.iter_mut().filter_map(Hook::program_mut);
    for server in config.servers.iter_mut().chain(hook_programs) {
        if would_receive(server, &key) {
            let reason = "it would be given the model's key; \
                          give it a key of its own, or that one under `secrets`";
            server.mark_unavailable(reason.into());
        }
    }
    config.secrets.push(key);
}

fn would_receive(server: &Server, key: &str) -> bool {
    let has_key = |text: &String| text.contains(key);
    if server.args.iter().any(has_key) || server.env.values().any(has_key) {
        return true;
    }
    let Some(remote) = &server.remote else {
        return false;
    };
    remote.headers.values().any(has_key) || remote.url.as_str().contains(key)
}
