//! Applies the layers in order: lists add up, and a later value replaces an earlier one.
//! What a found config may not do at once is noted and left out until it is trusted.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use ravenclaws_policy::flow::Mode;
use ravenclaws_policy::hosts::Destination;
use ravenclaws_protocol::text::{quoted, truncate};
use ravenclaws_sys::paths;
use serde_json::Value;
use url::Url;

use super::file::{Engine, WebSearch};
use super::layers::{Layer, Standing};
use super::own::Fixed;
use super::{Config, ConfigError, Options, Places, Search};

const DUCKDUCKGO: &str = "https://html.duckduckgo.com/html/";

pub(super) struct Builder<'a> {
    pub options: &'a Options,
    pub places: &'a Places,
    /// The folder of the found config.
    pub found_in: Option<PathBuf>,
    trusted: bool,
    held: Vec<String>,
    pub toolchains: BTreeMap<String, PathBuf>,
    pub launchers: Option<Vec<String>>,
    /// The keys that the user's own config has set, and that other configs cannot change.
    pub fixed: Fixed,
    /// What the user's own config sets while another is in use.
    pub least_flow_mode: Option<Mode>,
    pub config: Config,
}

pub(super) fn fault(layer: &Layer, key: &str, text: &str, why: impl Display) -> ConfigError {
    // The cause comes last, and a full stderr drops the end of a long message.
    const SHOWN_BYTES: usize = 1024;
    let more = if text.len() > SHOWN_BYTES { "…" } else { "" };
    ConfigError(format!(
        "{}: {key} has {}{more}: {why}",
        layer.name,
        quoted(truncate(text, SHOWN_BYTES))
    ))
}

impl<'a> Builder<'a> {
    pub fn new(
        options: &'a Options,
        places: &'a Places,
        found: Option<&Path>,
        trusted: bool,
    ) -> Self {
        let config = Config {
            sandbox_enabled: true,
            log: places.state.join("audit.jsonl"),
            listing: options.listing,
            excluded_tools: options.excluded_tools.clone(),
            requires_approval: options.require_approval,
            has_builtin_tools: options.wrapped.is_none(),
            ..Config::default()
        };
        let found_in = found
            .and_then(Path::parent)
            .and_then(|folder| paths::real(folder).ok());
        Self {
            options,
            places,
            found_in,
            trusted,
            held: Vec::new(),
            toolchains: BTreeMap::new(),
            launchers: None,
            fixed: Fixed::default(),
            least_flow_mode: None,
            config,
        }
    }

    /// Returns the config, and the parts of a found one that need trust.
    pub fn build(
        mut self,
        layers: &[Layer],
        given_workdir: Option<&Path>,
    ) -> Result<(Config, Vec<String>), ConfigError> {
        self.choose_workdir(layers, given_workdir)?;
        for layer in layers {
            if let Some(path) = &layer.path {
                self.config.files.push(path.clone());
                self.config.texts.insert(path.clone(), layer.text.clone());
            }
            self.config.main = layer
                .path
                .clone()
                .filter(|_| layer.standing != Standing::DenialsOnly)
                .or(self.config.main);
            self.denials(layer)?;
            self.rules(layer)?;
            self.witnesses(layer)?;
            self.hooks(layer, None, &layer.file.tool_hooks)?;
            self.data_flow(layer)?;
            if layer.standing == Standing::DenialsOnly {
                self.protections(layer)?;
            } else {
                self.grants(layer)?;
                self.settings(layer)?;
                self.servers(layer)?;
                self.tasks(layer)?;
                self.config.about = layer.file.about.clone().or(self.config.about);
                self.config
                    .warnings
                    .extend(layer.file.notes.iter().cloned());
                if let Some(path) = layer.editable() {
                    (self.config.editable, self.config.is_general) =
                        (Some(path), layer.base.is_none());
                }
            }
        }
        // Only jailed commands need no trust.
        let turns_jail_off = |layer: &&Layer| {
            layer
                .file
                .security
                .as_ref()
                .is_some_and(|security| security.sandbox_enabled == Some(false))
        };
        if let Some(layer) = layers.iter().rfind(turns_jail_off) {
            let listed = layers
                .iter()
                .filter_map(|layer| layer.file.security.as_ref())
                .flat_map(|security| &security.allowed_shell_commands);
            self.permits_value(layer, "unjailed commands", listed.collect::<Vec<_>>());
        }
        self.allow_write();
        self.given_public_url();
        // A read-only path inside a writable one stays read-only, but a preset's read-only workdir is only a floor.
        let (workdir, grants) = (&self.config.workdir, &mut self.config.grants);
        if grants
            .iter()
            .any(|grant| grant.write && workdir.starts_with(&grant.path))
        {
            grants
                .iter_mut()
                .filter(|grant| grant.path == *workdir)
                .for_each(|grant| grant.write = true);
        }
        self.finish_servers()?;
        self.search(layers)?;
        self.model(layers)?;
        // Started in the home folder with a config that names the project: relative paths should mean the project.
        let granted = self.config.grants.iter().find(|grant| grant.path.is_dir());
        if let Some(grant) = granted.filter(|_| self.config.unchosen_workdir.is_some()) {
            self.config.workdir = grant.path.clone();
        }
        Ok((self.config, self.held))
    }

    /// Whether `layer` may have something that needs trust.
    pub fn permits(&mut self, layer: &Layer, describe: impl FnOnce() -> String) -> bool {
        if layer.standing == Standing::Found {
            self.held.push(describe());
        }
        layer.standing != Standing::Found || self.trusted
    }

    pub fn permits_value(
        &mut self,
        layer: &Layer,
        key: &str,
        value: impl serde::Serialize,
    ) -> bool {
        self.permits(layer, || format!("{key}: {}", as_set(value)))
    }

    pub fn base<'l>(&'l self, layer: &'l Layer) -> &'l Path {
        layer.base.as_deref().unwrap_or(&self.config.workdir)
    }

    /// The absolute path that a setting names, once `layer` is known to be allowed it.
    pub fn place(&mut self, layer: &Layer, key: &str, text: &str) -> Result<PathBuf, ConfigError> {
        let expanded = self.substitute(layer, key, text)?;
        Ok(self.places.absolute(&expanded, self.base(layer)))
    }

    fn choose_workdir(
        &mut self,
        layers: &[Layer],
        given: Option<&Path>,
    ) -> Result<(), ConfigError> {
        self.config.workdir = self
            .options
            .root
            .clone()
            .unwrap_or_else(|| self.places.current.clone());
        let mut chosen = given.map(Path::to_path_buf);
        for layer in layers
            .iter()
            .filter(|layer| layer.standing != Standing::DenialsOnly)
        {
            let Some(text) = &layer.file.runtime.workdir else {
                continue;
            };
            let Some(expanded) = self.expand(layer, "[runtime] workdir", text)? else {
                continue;
            };
            let path = self.places.absolute(&expanded, self.base(layer));
            let path = paths::real(&path).unwrap_or(path);
            if (self.is_ordinary(&path) || self.permits_value(layer, "[runtime] workdir", &path))
                && given.is_none()
            {
                chosen = Some(path);
            }
        }
        let folder = chosen.as_ref().unwrap_or(&self.config.workdir);
        let real = folder.canonicalize().ok().filter(|real| real.is_dir());
        self.config.workdir = real.ok_or_else(|| {
            ConfigError(format!("the workdir {} is not a folder", folder.display()))
        })?;
        if chosen.is_none() && self.places.is_too_wide(&self.config.workdir) {
            self.config.unchosen_workdir = Some(self.config.workdir.clone());
        }
        Ok(())
    }

    fn settings(&mut self, layer: &Layer) -> Result<(), ConfigError> {
        let file = &layer.file;
        for (key, value) in &file.limits {
            let is_lower = self
                .config
                .limits
                .by_key(key.get_ref())
                .is_some_and(|(limit, _)| value <= limit);
            if is_lower || self.permits_value(layer, &format!("[limits] {key}"), value) {
                self.config
                    .limits
                    .by_key(key.get_ref())
                    .into_iter()
                    .for_each(|(limit, _)| *limit = *value);
            }
        }
        for (name, folder) in &file.toolchains {
            if self.permits_value(layer, &format!("[toolchains] {name}"), folder) {
                let folder = self.place(layer, "[toolchains]", folder)?;
                self.toolchains.insert(name.clone(), folder);
            }
        }
        self.audit(layer)?;
        self.http(layer)?;
        self.store(layer)?;
        self.telemetry(layer)?;
        self.config.tests.extend(file.tests.iter().cloned());
        Ok(())
    }

    fn search(&mut self, layers: &[Layer]) -> Result<(), ConfigError> {
        const KEY: &str = "[web_search] endpoint";
        let default = Url::parse(DUCKDUCKGO).ok();
        self.config.search = default.clone().map(|endpoint| Search {
            engine: Engine::Duckduckgo,
            endpoint,
            is_granted: false,
        });
        for layer in layers
            .iter()
            .filter(|layer| layer.standing != Standing::DenialsOnly)
        {
            let Some(section @ WebSearch { engine, endpoint }) = &layer.file.web_search else {
                continue;
            };
            if !self.permits_value(layer, "[web_search]", section) {
                continue;
            }
            let engine = engine.unwrap_or(if endpoint.is_some() {
                Engine::Searxng
            } else {
                Engine::Duckduckgo
            });
            let url = match endpoint {
                Some(text) => Url::parse(&self.substitute(layer, KEY, text)?)
                    .ok()
                    .filter(|url| Destination::of(url).is_some()),
                None => default.clone().filter(|_| engine == Engine::Duckduckgo),
            };
            let why = "give the search service's address, starting with http:// or https://";
            let url =
                url.ok_or_else(|| fault(layer, KEY, endpoint.as_deref().unwrap_or_default(), why))?;
            self.config.search = Some(Search {
                engine,
                endpoint: url,
                is_granted: endpoint.is_some(),
            });
        }
        Ok(())
    }
}

/// A setting without the keys that were left out. Trust is a digest of these, so a key that a later release adds must not
/// show in it.
pub fn as_set(setting: impl serde::Serialize) -> Value {
    fn prune(value: &mut Value) {
        if let Value::Object(keys) = value {
            keys.retain(|_, value| !value.is_null());
            keys.values_mut().for_each(prune);
        }
        value.as_array_mut().into_iter().flatten().for_each(prune);
    }
    let mut value = serde_json::json!(setting);
    prune(&mut value);
    value
}
