//! Finds the config files and puts them in order, each above those that it extends.
//!
//! From the bottom up, the order is: the default preset if it is needed, the user's own config,
//! the config found in the project, and the configs that the user named.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use ravenclaws_protocol::text::{quoted, suggestion, truncate};
use ravenclaws_sys::paths;

use crate::file::ConfigFile;
use crate::{ConfigError, UserDirs, read_text};

/// The name of a project's config file.
pub const FILE_NAME: &str = "ravenclaws.toml";

/// The preset that applies while no file has a `[security]` section.
pub const DEFAULT_PRESET: &str = "read-only";

/// The name and the text of each built-in preset.
pub const PRESETS: [(&str, &str); 3] = [
    (
        DEFAULT_PRESET,
        include_str!("../../../policies/presets/read-only.toml"),
    ),
    (
        "developer",
        include_str!("../../../policies/presets/developer.toml"),
    ),
    (
        "strict",
        include_str!("../../../policies/presets/strict.toml"),
    ),
];

const MAX_EXTENDS_DEPTH: usize = 16;

/// An error gives its cause after the value, and a full stderr drops the end of a long message.
const MAX_QUOTED_VALUE_BYTES: usize = 1024;

/// How far a layer's settings are followed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LayerRole {
    /// The user named the config, or it is their own and no other is in use.
    Trusted,
    /// The config was found in the project, perhaps after a clone. Its risky settings need trust.
    Found,
    /// The user's own config while another is in use. It grants nothing, and only the settings
    /// that protect the user apply.
    ProtectionsOnly,
}

/// One config file or preset.
pub(crate) struct Layer {
    pub file: ConfigFile,
    /// What messages call the layer.
    pub name: String,
    /// `None` for a preset.
    pub path: Option<PathBuf>,
    /// Where relative paths start. `None` means the workdir.
    pub base: Option<PathBuf>,
    pub role: LayerRole,
    /// Whether the layer is the user's own config, or one that their config extends.
    pub is_user_config: bool,
    /// What the file held. It is empty for a preset.
    pub text: String,
}

impl Layer {
    /// The layer's path, if it is a file in our own format.
    pub fn editable_path(&self) -> Option<&Path> {
        if self.file.about.is_some() || self.file.is_foreign {
            return None;
        }
        self.path.as_deref()
    }

    /// Builds the error for a `key` of this layer that has a bad `value`.
    pub fn invalid(&self, key: &str, value: &str, reason: impl Display) -> ConfigError {
        let shown = quoted(truncate(value, MAX_QUOTED_VALUE_BYTES));
        let is_truncated = value.len() > MAX_QUOTED_VALUE_BYTES;
        let ellipsis = if is_truncated { "…" } else { "" };
        ConfigError(format!(
            "{}: {key} has {shown}{ellipsis}: {reason}",
            self.name
        ))
    }

    /// Whether the layer says what is granted, so that no preset has to.
    fn defines_grants(&self) -> bool {
        self.role != LayerRole::ProtectionsOnly
            && (self.file.security.is_some() || self.file.extends.is_some())
    }
}

/// All the layers of a run.
pub(crate) struct Layers {
    /// Lowest first.
    pub layers: Vec<Layer>,
    /// The config that was found and not named, if one is in use.
    pub found: Option<PathBuf>,
    pub has_default_preset: bool,
}

impl Layers {
    /// Loads the `named` configs, the user's own, and the first of `project_configs` that exists.
    ///
    /// Named configs take the place of the project's, unless one of them sets `any_project`.
    pub fn load(
        named: &[PathBuf],
        project_configs: &[PathBuf],
        file_overrides: &[(PathBuf, String)],
        places: &UserDirs,
    ) -> Result<Self, ConfigError> {
        let mut loader = LayerLoader {
            layers: Vec::new(),
            file_overrides,
            places,
        };

        for path in named {
            loader.push_file(path, LayerRole::Trusted, 0)?;
        }
        let mut named_layers = std::mem::take(&mut loader.layers);
        let any_project = named_layers
            .iter()
            .any(|layer| layer.file.runtime.any_project);
        if any_project {
            check_sandbox_stays_on(&named_layers)?;
        }

        let replaces_project_config = !named.is_empty() && !any_project;
        let found = if replaces_project_config {
            None
        } else {
            loader.first_existing(project_configs)
        };

        if replaces_project_config || found.is_some() {
            loader.push_user_config(LayerRole::ProtectionsOnly)?;
        } else {
            loader.push_user_config(LayerRole::Trusted)?;
        }
        if let Some(path) = &found {
            loader.push_file(path, LayerRole::Found, 0)?;
        }

        // The preset of an `any_project` config is only for projects that define no grants.
        if loader.defines_grants() {
            named_layers.retain(|layer| layer.path.is_some());
        }
        loader.layers.append(&mut named_layers);

        let has_default_preset = !loader.defines_grants();
        if has_default_preset {
            loader.push_preset(DEFAULT_PRESET, LayerRole::Trusted)?;
            // The preset belongs at the bottom.
            loader.layers.rotate_right(1);
        }

        Ok(Self {
            layers: loader.layers,
            found,
            has_default_preset,
        })
    }
}

/// A cloned project's config may grant commands without trust, which is safe only in a jail.
fn check_sandbox_stays_on(layers: &[Layer]) -> Result<(), ConfigError> {
    match layers.iter().find(|layer| layer.file.disables_sandbox()) {
        Some(layer) => Err(ConfigError(format!(
            "{}: sandbox_enabled = false cannot go with any_project; remove one",
            layer.name
        ))),
        None => Ok(()),
    }
}

/// Reads files and presets onto a stack of layers.
struct LayerLoader<'a> {
    layers: Vec<Layer>,
    file_overrides: &'a [(PathBuf, String)],
    places: &'a UserDirs,
}

impl LayerLoader<'_> {
    fn defines_grants(&self) -> bool {
        self.layers.iter().any(Layer::defines_grants)
    }

    /// The text that is to be used in place of the content of `path`.
    fn override_for(&self, path: &Path) -> Option<&String> {
        for (overridden, text) in self.file_overrides {
            if let Ok(overridden) = paths::real_path(overridden)
                && paths::real_path(path).is_ok_and(|real| real == overridden)
            {
                return Some(text);
            }
        }
        None
    }

    fn first_existing(&self, candidates: &[PathBuf]) -> Option<PathBuf> {
        candidates
            .iter()
            .find(|path| path.is_file() || self.override_for(path).is_some())
            .cloned()
    }

    /// Pushes the user's own config, if they have one. The stack must be empty.
    fn push_user_config(&mut self, role: LayerRole) -> Result<(), ConfigError> {
        let path = &self.places.user_config;
        if !path.exists() && self.override_for(path).is_none() {
            return Ok(());
        }

        self.push_file(path, role, 0)?;
        for layer in &mut self.layers {
            layer.is_user_config = true;
        }
        Ok(())
    }

    /// Pushes whatever the file extends, and then the file itself.
    fn push_file(&mut self, path: &Path, role: LayerRole, depth: usize) -> Result<(), ConfigError> {
        let name = path.display().to_string();
        if depth > MAX_EXTENDS_DEPTH {
            return Err(ConfigError(format!(
                "{name}: `extends` goes round in a circle, or more than {MAX_EXTENDS_DEPTH} deep"
            )));
        }

        let text = if let Some(text) = self.override_for(path) {
            text.clone()
        } else {
            let (_, text) = read_text(path)?;
            text
        };
        let file = ConfigFile::parse_any_format(path, &text, &self.places.current)?;
        let folder = paths::real_path(path.parent().unwrap_or(path))
            .map_err(|error| ConfigError(format!("{name}: {error}")))?;

        if let Some(extends) = &file.extends {
            let names_a_file = extends.contains(['/', '.']);
            if names_a_file {
                self.push_extended_file(&name, &folder, extends, role, depth + 1)?;
            } else {
                self.push_preset(extends, role)
                    .map_err(|error| ConfigError(format!("{name}: {error}")))?;
            }
        }

        let serves_any_project = file.runtime.any_project
            || file.is_foreign
            || paths::same_file(path, &self.places.user_config);
        let base = if serves_any_project {
            None
        } else {
            Some(folder)
        };
        self.layers.push(Layer {
            file,
            name,
            path: Some(path.into()),
            base,
            role,
            is_user_config: false,
            text,
        });
        Ok(())
    }

    /// Pushes the file that `extends` names in the config called `name`, which lies in `folder`.
    fn push_extended_file(
        &mut self,
        name: &str,
        folder: &Path,
        extends: &str,
        role: LayerRole,
        depth: usize,
    ) -> Result<(), ConfigError> {
        let path = match extends.strip_prefix("~/") {
            Some(in_home) => self.places.home.join(in_home),
            None => folder.join(extends),
        };
        let shown = path.display();
        if path.exists() && !path.is_file() {
            return Err(ConfigError(format!(
                "{name}: `extends` names {shown}, which is not a file"
            )));
        }

        // A parse error quotes a line of the file. A cloned project must not be able to use that
        // to show a file from outside its own folder.
        let must_not_quote = role == LayerRole::Found
            && !paths::real_path(&path).is_ok_and(|real| real.starts_with(folder));
        match self.push_file(&path, role, depth) {
            Err(_) if must_not_quote => Err(ConfigError(format!(
                "{name}: `extends` names {shown}, which is not a valid config; \
                 see `ravenclaws policy check -c {shown}`"
            ))),
            result => result,
        }
    }

    fn push_preset(&mut self, preset: &str, role: LayerRole) -> Result<(), ConfigError> {
        let Some((_, text)) = PRESETS.iter().find(|(name, _)| *name == preset) else {
            let names = PRESETS.map(|(name, _)| name);
            return Err(ConfigError(format!(
                "`{preset}` is neither a file's path nor a preset ({}){}",
                names.join(", "),
                suggestion(preset, names)
            )));
        };

        let name = format!("the {preset} preset");
        let mut file = ConfigFile::parse_toml(text, &name)?;
        // A preset's tests hold for the preset alone, not for what is laid over it.
        file.tests.clear();

        if let Some(extended) = &file.extends {
            self.push_preset(extended, role)?;
        }
        self.layers.push(Layer {
            file,
            name,
            path: None,
            base: None,
            role,
            is_user_config: false,
            text: String::new(),
        });
        Ok(())
    }
}
