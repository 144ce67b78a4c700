//! Keeps a config that is only partly saved out of force. What is missing from it may be the user's denials.

use std::path::PathBuf;

use ravenclaws_config::saving::{self, ReadAttempt, SAVE_PAUSE, is_being_saved, is_blank};
use ravenclaws_config::{Config, ConfigError, read_text};
use ravenclaws_store::StateFolder;

use super::Setting;
use super::watch::Stamps;

/// Whether `new`, which was read after `new_stamps` were taken, should be read again in a moment.
pub(super) fn is_unfinished(
    old: &Config,
    old_stamps: &Stamps,
    new: &Config,
    new_stamps: &Stamps,
) -> bool {
    // This is refused at once, with its reason.
    if emptied(old, new).is_some() {
        return false;
    }
    for (path, text) in &new.file_texts {
        let is_cut_short = old
            .file_texts
            .get(path)
            .is_some_and(|was| was.len() > text.len() && was.starts_with(text));
        let may_grow = old_stamps.has_same_inode(new_stamps, path)
            && saving::has_changed_within(path, SAVE_PAUSE);
        if is_being_saved(path) || (is_cut_short && may_grow) {
            return true;
        }
    }
    new_stamps.again() != *new_stamps
}

/// A file that had settings in `old`, and has none in `new`.
fn emptied<'a>(old: &Config, new: &'a Config) -> Option<&'a PathBuf> {
    let had_settings = |path| old.file_texts.get(path).is_some_and(|text| !is_blank(text));
    let (path, _) = new
        .file_texts
        .iter()
        .find(|(path, text)| is_blank(text) && had_settings(*path))?;
    Some(path)
}

impl Setting {
    /// The config, once none of its files is being saved, and their stamps from before it was read.
    pub(super) fn config_once_saved(&self) -> Result<(Config, Stamps), ConfigError> {
        let (config, stamps) = saving::retry_until_saved(|| {
            let before = Stamps::of(self.watched(&[]));
            let config = self.config();
            // A pipe can be read only once.
            let has_pipe = self
                .named_configs()
                .iter()
                .any(|path| path.exists() && !path.is_file());
            let files = config
                .as_ref()
                .map(|config| config.files.as_slice())
                .unwrap_or_default();
            let stamps = before.over(self.watched(files));
            let met_a_save = !has_pipe
                && (self.has_save_in_progress(config.as_ref().ok()) || before.again() != before);
            ReadAttempt {
                result: (config, stamps),
                save_in_progress: met_a_save,
            }
        });
        let config = config?;
        for (path, text) in &config.file_texts {
            if is_blank(text) && saving::is_open_for_writing(path) {
                let path = path.display();
                return Err(ConfigError(format!(
                    "{path} is empty, and open for writing; start again once it is saved"
                )));
            }
        }
        Ok((config, stamps))
    }

    fn has_save_in_progress(&self, config: Option<&Config>) -> bool {
        let read = config.map(|config| &config.file_texts);
        for (path, text) in read.into_iter().flatten() {
            if self
                .options
                .file_overrides
                .iter()
                .any(|(_, draft)| draft == text)
            {
                continue;
            }
            // A save may also have ended just after the file was read.
            if is_being_saved(path) || !read_text(path).is_ok_and(|(_, now)| now == *text) {
                return true;
            }
        }
        // A config that the user has trusted was there before.
        let was_trusted = |path| self.state.path(&StateFolder::trust_entry(path)).exists();
        let project = self.options.project_configs(&self.places);
        if project
            .iter()
            .any(|path| saving::may_have_just_gone(path) && was_trusted(path))
        {
            return true;
        }
        saving::may_have_just_been_removed(&self.places.user_config)
            || self.top_configs().iter().any(|path| is_being_saved(path))
    }

    /// The files that are read if they exist, and not because another names them.
    fn top_configs(&self) -> Vec<PathBuf> {
        let mut paths = self.options.project_configs(&self.places);
        paths.extend(self.named_configs());
        paths.push(self.places.user_config.clone());
        paths
    }

    /// Without its config, or with one that came through a pipe, a project would lose its denials.
    pub(super) fn check_nothing_is_gone(&self, old: &Config) -> Result<(), ConfigError> {
        for path in self.top_configs() {
            if old.files.contains(&path) && !path.is_file() {
                let path = path.display();
                return Err(ConfigError(format!(
                    "{path} is gone, or is no file; put it back, or start ravenclaws again"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn check_nothing_is_lost(
        &self,
        old: &Config,
        new: &Config,
    ) -> Result<(), ConfigError> {
        if let Some(path) = emptied(old, new) {
            let path = path.display();
            return Err(ConfigError(format!(
                "{path} is empty; save it with a setting, or start ravenclaws again"
            )));
        }
        // The user's own config applies under every other, so nothing but its absence can take it out.
        let own = &self.places.user_config;
        if old.files.contains(own) && !new.files.contains(own) {
            return Err(ConfigError(format!(
                "{} is gone; put it back, or start ravenclaws again",
                own.display()
            )));
        }
        Ok(())
    }
}
