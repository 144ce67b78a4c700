//! Chooses the workdir, the folder at which relative paths in calls start.
//!
//! A folder that nobody chose is never granted if it is the home folder or lies above it.

use std::path::PathBuf;

use ravenclaws_sys::paths;

use crate::context::{BuildState, LayerContext};
use crate::grants::permits_path;
use crate::layers::{Layer, LayerRole};
use crate::variables::expand_if_trusted;
use crate::{Config, ConfigError, Options};

const KEY: &str = "[runtime] workdir";

/// Takes the first of: `--workdir`, the uppermost `[runtime] workdir`, the client's root and the
/// current folder.
pub(crate) fn choose(
    state: &mut BuildState<'_>,
    layers: &[Layer],
    options: &Options,
) -> Result<(), ConfigError> {
    let default = options.root.as_ref().unwrap_or(&state.places.current);
    state.config.workdir = default.clone();

    // The layers are read even if the flag wins, so that the trust digest does not depend on it.
    let mut from_layers = None;
    for layer in layers {
        if layer.role != LayerRole::ProtectionsOnly
            && let Some(path) = permitted_workdir(&mut state.for_layer(layer))?
        {
            from_layers = Some(path);
        }
    }
    let chosen = options.explicit_workdir(state.places).or(from_layers);

    let folder = chosen.as_ref().unwrap_or(default);
    state.config.workdir = match folder.canonicalize() {
        Ok(real) if real.is_dir() => real,
        _ => {
            let folder = folder.display();
            return Err(ConfigError(format!("the workdir {folder} is not a folder")));
        }
    };

    if chosen.is_none() && state.places.is_too_wide(&state.config.workdir) {
        state.config.unchosen_workdir = Some(state.config.workdir.clone());
    }
    Ok(())
}

/// The workdir that the layer sets, unless it sets none or that setting waits for trust.
fn permitted_workdir(context: &mut LayerContext<'_>) -> Result<Option<PathBuf>, ConfigError> {
    let Some(text) = &context.layer.file.runtime.workdir else {
        return Ok(None);
    };
    let Some(expanded) = expand_if_trusted(context, KEY, text)? else {
        return Ok(None);
    };

    let path = context.absolute(&expanded);
    let path = paths::real_path(&path).unwrap_or(path);
    Ok(permits_path(context, KEY, &path).then_some(path))
}

/// Makes a read-only grant of the workdir writable, if the workdir lies in a writable grant.
///
/// Any other read-only path inside a writable one stays read-only. The workdir is the exception
/// because presets grant it read-only as a minimum, not as a restriction.
pub(crate) fn inherit_write_access(config: &mut Config) {
    let is_writable = config
        .grants
        .iter()
        .any(|grant| grant.write && config.workdir.starts_with(&grant.path));
    if !is_writable {
        return;
    }

    for grant in &mut config.grants {
        if grant.path == config.workdir {
            grant.write = true;
        }
    }
}

/// Replaces a workdir that nobody chose with the first granted folder.
///
/// When we are started in the home folder with a config that names the project, relative paths
/// should mean the project.
pub(crate) fn fall_back_to_granted_folder(config: &mut Config) {
    if let Some(grant) = config.grants.iter().find(|grant| grant.path.is_dir())
        && config.unchosen_workdir.is_some()
    {
        config.workdir = grant.path.clone();
    }
}
