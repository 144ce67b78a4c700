//! Changes to the config that is in use.
//!
//! A change is tried before it is saved, and it never earns trust for the rest of its file.

use std::path::PathBuf;

use ravenclaws_config::{Config, ConfigError, DEFAULT_PRESET, FILE_NAME, Options};
use ravenclaws_sys::paths::same_file;

use super::{Environment, StartError};
use crate::config_edit::{ConfigDraft, FileRevision};

const EDITS_LOCK: &str = "edits.lock";

impl Environment {
    /// An environment for a trial, which reads the config as if `revisions` had been saved.
    pub fn with_revisions<'a>(
        &self,
        revisions: impl IntoIterator<Item = &'a FileRevision>,
    ) -> Self {
        let file_overrides = revisions
            .into_iter()
            .map(|revision| (revision.path.clone(), revision.text.clone()))
            .collect();
        self.with_options(Options {
            file_overrides,
            is_trial: true,
            ..self.options.clone()
        })
    }

    /// Makes `change` to the file that takes edits to `config`, or to its `server`, and checks that
    /// the config would still load. Nothing is saved.
    pub fn revise_config(
        &self,
        config: &Config,
        server: Option<&str>,
        change: impl FnOnce(&mut ConfigDraft) -> Result<(), ConfigError>,
    ) -> Result<FileRevision, ConfigError> {
        let path = self.path_to_edit(config, server)?;
        if path.exists() && !path.is_file() {
            let path = path.display();
            return Err(ConfigError(format!(
                "{path} is not a file, so it cannot be changed"
            )));
        }

        let mut revision = FileRevision::open(&path)?;
        let mut draft = ConfigDraft::parse(&revision)?;
        change(&mut draft)?;
        revision.text = draft.text();

        // A first `[security]` section would end the default preset, so the file has to name it.
        if config.has_default_preset && !self.load_revised(&revision)?.has_default_preset {
            draft.set_extends(DEFAULT_PRESET, None);
            revision.text = draft.text();
        }

        self.load_revised(&revision)?;
        Ok(revision)
    }

    /// Where no file takes edits yet, this is the project's config, or the user's if there is no
    /// project.
    fn path_to_edit(&self, config: &Config, server: Option<&str>) -> Result<PathBuf, ConfigError> {
        if let Some(path) = config.file_to_edit(server) {
            return Ok(path.clone());
        }
        if let Some(main_file) = &config.main_file {
            let path = main_file.display();
            let fix = "`ravenclaws import` it, or add a second --config with a TOML file";
            return Err(ConfigError(format!("{path} cannot hold grants; {fix}")));
        }
        if config.unchosen_workdir.is_some() {
            return Ok(self.dirs.user_config.clone());
        }
        Ok(config.workdir.join(FILE_NAME))
    }

    fn load_revised(&self, revision: &FileRevision) -> Result<Config, ConfigError> {
        self.with_revisions([revision]).load_config_as_if_trusted()
    }

    /// Saves `revision`. A found config that was trusted before stays trusted.
    ///
    /// Returns false if the file is a found config that still waits for the user's trust.
    pub fn save_revision(&self, revision: &FileRevision) -> Result<bool, StartError> {
        // Between the save and the renewal of its trust, another editor would take the file for
        // one that waits for trust.
        let _edits_lock = self.state_folder.lock(EDITS_LOCK)?;
        let was_trusted = self.found_config()?.is_none_or(|found| found.is_trusted);

        // Trust goes to the revision's text, and not to whatever the file holds a moment later.
        let found = self.with_revisions([revision]).found_config()?;
        revision.save()?;

        let Some(found) = found else {
            return Ok(true);
        };
        if !same_file(&found.path, &revision.path) {
            return Ok(true);
        }
        if was_trusted {
            self.state_folder.trust(&found.path, &found.digest)?;
        }
        Ok(was_trusted)
    }
}
