//! The state that the sections of a config share while the layers are applied.

use std::path::{Path, PathBuf};

use ravenclaws_policy::pattern::PathPattern;
use serde::Serialize;

use crate::layers::Layer;
use crate::trust::{TrustGate, without_unset_keys};
use crate::{Config, UserDirs};

/// The config under construction, and what is needed to apply any layer to it.
pub(crate) struct BuildState<'a> {
    pub places: &'a UserDirs,
    /// The real folder of the config that was found in the project, if one is in use.
    pub found_folder: Option<PathBuf>,
    pub trust: TrustGate,
    pub config: Config,
}

impl BuildState<'_> {
    pub fn for_layer<'a>(&'a mut self, layer: &'a Layer) -> LayerContext<'a> {
        LayerContext {
            layer,
            places: self.places,
            found_folder: self.found_folder.as_deref(),
            config: &mut self.config,
            trust: &mut self.trust,
        }
    }
}

/// A [`BuildState`] while one layer is being applied.
pub(crate) struct LayerContext<'a> {
    pub layer: &'a Layer,
    pub places: &'a UserDirs,
    pub found_folder: Option<&'a Path>,
    pub config: &'a mut Config,
    trust: &'a mut TrustGate,
}

impl LayerContext<'_> {
    /// Whether the layer may set `key` to `value`, which needs trust.
    ///
    /// For a found config, this also adds the setting to those that the user is asked to trust.
    pub fn permits(&mut self, key: &str, value: impl Serialize) -> bool {
        self.permits_described(|| format!("{key}: {}", without_unset_keys(value)))
    }

    /// Like [`Self::permits`], for a setting that writes its own description.
    pub fn permits_described(&mut self, describe: impl FnOnce() -> String) -> bool {
        self.trust.permits(self.layer, describe)
    }

    /// The folder at which the layer's relative paths start.
    pub fn base(&self) -> &Path {
        self.layer.base.as_deref().unwrap_or(&self.config.workdir)
    }

    /// Makes one of the layer's paths absolute. Links are not followed.
    pub fn absolute(&self, path: &str) -> PathBuf {
        self.places.absolute(path, self.base())
    }

    /// Keeps every tool from reading or writing the file at `real_path`, which holds a secret.
    pub fn deny_file(&mut self, real_path: &Path) {
        if let Ok(pattern) = PathPattern::new(real_path, "", false) {
            self.config.denied_paths.push(pattern);
        }
    }

    pub fn warn(&mut self, warning: String) {
        self.config.warnings.push(warning);
    }
}
