//! Applies the layers in order, lowest first: lists add up, and a later value replaces an
//! earlier one.
//!
//! This module only fixes the order of the steps. That order is also the order of the lines in a
//! trust digest, so it must not change.

use std::path::{Path, PathBuf};

use ravenclaws_sys::paths;

use crate::context::{BuildState, LayerContext};
use crate::layers::{Layer, LayerRole, Layers};
use crate::servers::{self, AllowedLaunchers};
use crate::toolchains::{self, ToolchainFolders};
use crate::trust::TrustGate;
use crate::user_settings::UserSettings;
use crate::{
    Config, ConfigError, Options, UserDirs, audit, data_flow, fleet, hooks, http, limits, llm,
    requests, rules, search, secrets, security, tasks, undo, workdir,
};

/// The result of one pass over the layers.
pub(crate) struct BuiltConfig {
    pub config: Config,
    /// The settings of the found config that need trust, one line each.
    pub needs_trust: Vec<String>,
}

/// What earlier layers have set that affects later ones, but is no part of the [`Config`].
#[derive(Default)]
struct LayerMerger {
    user: UserSettings,
    toolchains: ToolchainFolders,
    launchers: AllowedLaunchers,
}

pub(crate) fn build(
    options: &Options,
    places: &UserDirs,
    loaded: &Layers,
    trust: TrustGate,
) -> Result<BuiltConfig, ConfigError> {
    let layers = &loaded.layers;
    let mut state = BuildState {
        places,
        found_folder: loaded.found.as_deref().and_then(real_folder_of),
        trust,
        config: initial_config(options, places),
    };
    workdir::choose(&mut state, layers, options)?;

    let mut merger = LayerMerger::default();
    for layer in layers {
        merger.apply(&mut state.for_layer(layer))?;
    }
    security::finish_commands(&mut state, layers);

    if options.allow_write {
        security::allow_write(&mut state.config);
    }
    if let Some(origin) = &options.public_url {
        http::apply_public_url_flag(&mut state.config, origin);
    }
    workdir::inherit_write_access(&mut state.config);
    servers::select(&mut state, options)?;
    servers::finish(&mut state.config, options, places, &merger.launchers)?;
    secrets::drop_unusable_commands(&mut state.config);
    search::choose(&mut state, layers)?;
    llm::choose_model(&mut state, layers, options.agent.as_ref())?;
    workdir::fall_back_to_granted_folder(&mut state.config);

    Ok(BuiltConfig {
        config: state.config,
        needs_trust: state.trust.into_requested(),
    })
}

fn real_folder_of(file: &Path) -> Option<PathBuf> {
    paths::real_path(file.parent()?).ok()
}

fn initial_config(options: &Options, places: &UserDirs) -> Config {
    Config {
        sandbox_enabled: true,
        log: places.state.join("audit.jsonl"),
        listing: options.listing,
        excluded_tools: options.excluded_tools.clone(),
        requires_approval: options.require_approval,
        has_builtin_tools: options.wrapped.is_none(),
        limits: limits::defaults(),
        ..Config::default()
    }
}

impl LayerMerger {
    fn apply(&mut self, context: &mut LayerContext<'_>) -> Result<(), ConfigError> {
        let layer = context.layer;
        if let Some(path) = &layer.path {
            context.config.files.push(path.clone());
            context
                .config
                .file_texts
                .insert(path.clone(), layer.text.clone());
            if layer.role != LayerRole::ProtectionsOnly {
                context.config.main_file = Some(path.clone());
            }
        }

        // These sections apply whatever the layer's role is.
        security::apply_denials(context)?;
        rules::apply(context)?;
        audit::apply_witnesses(context)?;
        hooks::apply(context, None, &layer.file.tool_hooks)?;
        data_flow::apply(context, &mut self.user)?;
        undo::apply(context)?;
        requests::apply(context)?;

        if layer.role == LayerRole::ProtectionsOnly {
            self.apply_protections(context)
        } else {
            self.apply_everything_else(context)
        }
    }

    /// Applies the settings of the user's own config that protect them under any other config.
    fn apply_protections(&mut self, context: &mut LayerContext<'_>) -> Result<(), ConfigError> {
        limits::apply_lowered(context);
        self.launchers.apply(context.layer);
        audit::apply(context, &mut self.user)?;
        fleet::apply_store(context, &mut self.user)?;
        fleet::apply_telemetry(context, &mut self.user)?;

        // A file that appears in a project must not switch off authentication on the HTTP front.
        // A config that the user names may describe a different front.
        if context.found_folder.is_some() {
            http::apply(context)?;
        }
        Ok(())
    }

    fn apply_everything_else(&mut self, context: &mut LayerContext<'_>) -> Result<(), ConfigError> {
        let layer = context.layer;
        security::apply_grants(context)?;
        secrets::apply(context)?;
        limits::apply(context);
        toolchains::apply(context, &mut self.toolchains)?;
        audit::apply(context, &mut self.user)?;
        http::apply(context)?;
        fleet::apply_store(context, &mut self.user)?;
        fleet::apply_telemetry(context, &mut self.user)?;
        self.launchers.apply(layer);
        servers::apply(context, &self.toolchains)?;
        tasks::apply(context)?;
        copy_metadata(context.config, layer);
        Ok(())
    }
}

/// Copies the parts of a layer that need neither checks nor trust.
fn copy_metadata(config: &mut Config, layer: &Layer) {
    config.tests.extend(layer.file.tests.iter().cloned());
    config.warnings.extend(layer.file.notes.iter().cloned());
    if let Some(agent_info) = &layer.file.about {
        config.agent_info = Some(agent_info.clone());
    }
    if let Some(path) = layer.editable_path() {
        config.editable_file = Some(path.into());
        config.editable_file_is_shared = layer.base.is_none();
    }
}
