//! Finds the config files, and lays each over those that it extends.

use std::path::{Path, PathBuf};

use ravenclaws_protocol::text::suggestion;
use ravenclaws_sys::paths;

use super::file::{File, read_text};
use super::{ConfigError, Places};

pub const FILE_NAME: &str = "ravenclaws.toml";
const DEFAULT_PRESET: &str = "read-only";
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
const MAX_EXTENDS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// Named by the user, or the user's own.
    Trusted,
    /// Found in the project, perhaps after a clone.
    Found,
    /// The user's own config while another is in use. It grants nothing, and only what protects the user applies.
    DenialsOnly,
}

pub struct Layer {
    pub file: File,
    /// For messages.
    pub name: String,
    /// `None` for a preset.
    pub path: Option<PathBuf>,
    /// Where relative paths start; `None` means the workdir.
    pub base: Option<PathBuf>,
    pub standing: Standing,
    /// Whether it is the user's own config, or one that that extends.
    pub is_own: bool,
    /// What the file held. It is empty for a preset.
    pub text: String,
}

pub struct Layers {
    /// Lowest first.
    pub layers: Vec<Layer>,
    /// The config that was found rather than named, if one is in use.
    pub found: Option<PathBuf>,
    pub has_default_preset: bool,
}

/// Layers on their way from files.
struct Stack<'a> {
    layers: Vec<Layer>,
    drafts: &'a [(PathBuf, String)],
    places: &'a Places,
}

impl Layer {
    /// Its file, if that is in our own format.
    pub fn editable(&self) -> Option<PathBuf> {
        self.path
            .clone()
            .filter(|_| self.file.about.is_none() && !self.file.is_foreign)
    }

    fn grants(&self) -> bool {
        self.standing != Standing::DenialsOnly
            && (self.file.security.is_some() || self.file.extends.is_some())
    }
}

impl Layers {
    /// Unless a `named` config takes its place, the first of the `project` configs that exists is used, as a found one.
    pub fn load(
        named: &[PathBuf],
        project: &[PathBuf],
        drafts: &[(PathBuf, String)],
        places: &Places,
    ) -> Result<Self, ConfigError> {
        let mut stack = Stack {
            layers: Vec::new(),
            drafts,
            places,
        };
        named
            .iter()
            .try_for_each(|path| stack.push(path, Standing::Trusted, 0))?;
        let mut upper = std::mem::take(&mut stack.layers);
        let any_project = upper.iter().any(|layer| layer.file.runtime.any_project);
        let is_unjailed = |layer: &&Layer| {
            layer
                .file
                .security
                .as_ref()
                .is_some_and(|it| it.sandbox_enabled == Some(false))
        };
        // A clone's own config may grant commands without trust, because they are jailed.
        if let Some(Layer { name, .. }) = upper.iter().find(is_unjailed).filter(|_| any_project) {
            return Err(ConfigError(format!(
                "{name}: sandbox_enabled = false cannot go with any_project; remove one"
            )));
        }
        let is_replaced = !named.is_empty() && !any_project;
        let found = project
            .iter()
            .find(|path| !is_replaced && (path.is_file() || stack.draft(path).is_some()))
            .cloned();
        if places.user_config.exists() || stack.draft(&places.user_config).is_some() {
            let standing = if is_replaced || found.is_some() {
                Standing::DenialsOnly
            } else {
                Standing::Trusted
            };
            stack.push(&places.user_config, standing, 0)?;
            for layer in &mut stack.layers {
                layer.is_own = true;
            }
        }
        found
            .iter()
            .try_for_each(|path| stack.push(path, Standing::Found, 0))?;
        // A preset that serves any project is only for those that choose none.
        upper.retain(|layer| layer.path.is_some() || !stack.layers.iter().any(Layer::grants));
        stack.layers.append(&mut upper);
        let has_default_preset = !stack.layers.iter().any(Layer::grants);
        if has_default_preset {
            stack.push_preset(DEFAULT_PRESET, Standing::Trusted)?;
            stack.layers.rotate_right(1);
        }
        Ok(Self {
            layers: stack.layers,
            found,
            has_default_preset,
        })
    }
}

impl Stack<'_> {
    fn draft(&self, path: &Path) -> Option<&String> {
        let is_it = |draft: &Path| {
            paths::real(draft).is_ok_and(|draft| paths::real(path).is_ok_and(|real| real == draft))
        };
        self.drafts
            .iter()
            .find(|(draft, _)| is_it(draft))
            .map(|(_, text)| text)
    }

    fn push(&mut self, path: &Path, standing: Standing, depth: usize) -> Result<(), ConfigError> {
        let (name, places) = (path.display().to_string(), self.places);
        if depth > MAX_EXTENDS {
            return Err(ConfigError(format!(
                "{name}: `extends` goes round in a circle, or more than {MAX_EXTENDS} deep"
            )));
        }
        let text = self
            .draft(path)
            .cloned()
            .map_or_else(|| read_text(path).map(|(_, text)| text), Ok)?;
        let file = File::of(path, &text, &places.current)?;
        let folder = paths::real(path.parent().unwrap_or(path))
            .map_err(|error| ConfigError(format!("{name}: {error}")))?;
        match file.extends.as_deref() {
            Some(preset) if !preset.contains(['/', '.']) => {
                self.push_preset(preset, standing)
                    .map_err(|error| ConfigError(format!("{name}: {error}")))?;
            }
            Some(other) => {
                let other = other
                    .strip_prefix("~/")
                    .map_or_else(|| folder.join(other), |rest| places.home.join(rest));
                if other.exists() && !other.is_file() {
                    return Err(ConfigError(format!(
                        "{name}: `extends` names {}, which is not a file",
                        other.display()
                    )));
                }
                // A parse error quotes a line, and a clone must not be able to show any file that it likes.
                let is_foreign = standing == Standing::Found
                    && !paths::real(&other).is_ok_and(|other| other.starts_with(&folder));
                let unquoted = ConfigError(format!(
                    "{name}: `extends` names {0}, which is not a valid config; see `ravenclaws policy check -c {0}`",
                    other.display()
                ));
                self.push(&other, standing, depth + 1)
                    .map_err(|error| if is_foreign { unquoted } else { error })?;
            }
            None => {}
        }
        let is_general = file.runtime.any_project
            || file.is_foreign
            || paths::same_file(path, &places.user_config);
        let base = (!is_general).then_some(folder);
        self.layers.push(Layer {
            file,
            name,
            path: Some(path.into()),
            base,
            standing,
            is_own: false,
            text,
        });
        Ok(())
    }

    fn push_preset(&mut self, preset: &str, standing: Standing) -> Result<(), ConfigError> {
        let names = PRESETS.map(|(name, _)| name);
        let Some((_, text)) = PRESETS.iter().find(|(name, _)| *name == preset) else {
            let hint = suggestion(preset, names);
            return Err(ConfigError(format!(
                "`{preset}` is neither a file's path nor a preset ({}){hint}",
                names.join(", ")
            )));
        };
        let name = format!("the {preset} preset");
        // A preset's tests hold for the preset alone, not for what is laid over it.
        let file = File {
            tests: Vec::new(),
            ..File::parse(text, &name)?
        };
        if let Some(lower) = &file.extends {
            self.push_preset(lower, standing)?;
        }
        self.layers.push(Layer {
            file,
            name,
            path: None,
            base: None,
            standing,
            is_own: false,
            text: String::new(),
        });
        Ok(())
    }
}
