//! Changes to the config in use. One is tried before it is saved, and it earns no trust for the rest of its file.

use ravenclaws_config::{Config, ConfigError, FILE_NAME, Options};

use super::{Setting, StartError};
use crate::config_edit::{ConfigDraft, FileRevision};
use crate::plan::Planner;

const EDITS_LOCK: &str = "edits.lock";

impl Setting {
    /// As it would be with these files saved.
    pub fn with_drafts<'a>(&self, revisions: impl IntoIterator<Item = &'a FileRevision>) -> Self {
        let drafts = revisions
            .into_iter()
            .map(|revision| (revision.path.clone(), revision.text.clone()))
            .collect();
        Self {
            options: Options {
                file_overrides: drafts,
                is_trial: true,
                ..self.options.clone()
            },
            ..self.clone()
        }
    }

    /// The file that takes edits to `config` or its `server`, with `change` made. Where there is none, it is the project's.
    pub fn revise(
        &self,
        config: &Config,
        server: Option<&str>,
        change: impl FnOnce(&mut ConfigDraft) -> Result<(), ConfigError>,
    ) -> Result<FileRevision, ConfigError> {
        let path = match (config.file_to_edit(server), &config.main_file) {
            (Some(path), _) => path.clone(),
            (None, Some(other)) => {
                let fix = "`ravenclaws import` it, or add a second --config with a TOML file";
                return Err(ConfigError(format!(
                    "{} cannot hold grants; {fix}",
                    other.display()
                )));
            }
            (None, None) if config.unchosen_workdir.is_some() => self.places.user_config.clone(),
            (None, None) => config.workdir.join(FILE_NAME),
        };
        if path.exists() && !path.is_file() {
            return Err(ConfigError(format!(
                "{} is not a file, so it cannot be changed",
                path.display()
            )));
        }
        let mut revision = FileRevision::open(&path)?;
        let mut draft = ConfigDraft::parse(&revision)?;
        change(&mut draft)?;
        revision.text = draft.text();
        // A first `[security]` would end the default preset.
        if config.has_default_preset
            && !self
                .with_drafts([&revision])
                .as_if_trusted()?
                .has_default_preset
        {
            draft.set_extends("read-only", None);
            revision.text = draft.text();
        }
        self.with_drafts([&revision])
            .as_if_trusted()
            .map(|_| revision)
    }

    pub fn as_if_trusted(&self) -> Result<Config, ConfigError> {
        Config::load(&self.options, &self.places, |_, _| true)
    }

    pub fn planner_for(&self, config: Config) -> Planner {
        Planner::new(config, &self.places, self.scratch.clone())
    }

    /// Returns false if the file is a found one that still waits for trust.
    pub fn save(&self, revision: &FileRevision) -> Result<bool, StartError> {
        // Between the save and its trust, another editor would take the file for one that waits for trust.
        let _turn = self.state.lock(EDITS_LOCK)?;
        let was_trusted = self.found_config()?.is_none_or(|found| found.is_trusted);
        // Of the text that was seen, and not of whatever is there a moment later.
        let found = self.with_drafts([revision]).found_config()?;
        revision.save()?;
        let found =
            found.filter(|found| ravenclaws_sys::paths::same_file(&found.path, &revision.path));
        found
            .iter()
            .filter(|_| was_trusted)
            .try_for_each(|found| self.state.trust(&found.path, &found.digest))?;
        Ok(was_trusted || found.is_none())
    }
}
