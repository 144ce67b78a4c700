//! Keeps a config that is only partly saved out of force, because the part that is missing may
//! hold the user's denials.

use std::path::{Path, PathBuf};

use ravenclaws_config::saving::{self, ReadAttempt, SAVE_PAUSE, is_being_saved, is_blank};
use ravenclaws_config::{Config, ConfigError, read_text};
use ravenclaws_store::StateFolder;

use super::Environment;
use super::stamps::ConfigStamps;

impl Environment {
    /// Reads the config once none of its files is being saved. Also returns the stamps that the
    /// files had before they were read.
    pub(super) fn config_once_saved(&self) -> Result<(Config, ConfigStamps), ConfigError> {
        let (config, stamps) = saving::retry_until_saved(|| attempt_read(self));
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
}

fn attempt_read(
    environment: &Environment,
) -> ReadAttempt<(Result<Config, ConfigError>, ConfigStamps)> {
    let before = ConfigStamps::take(environment.watched_files(&[]));
    let config = environment.load_config();

    // A pipe can be read only once, so a config that came through one is never read again.
    let has_pipe = environment
        .named_configs()
        .iter()
        .any(|path| path.exists() && !path.is_file());

    let files_read = match &config {
        Ok(config) => config.files.as_slice(),
        Err(_) => &[],
    };
    let stamps = before.for_paths(environment.watched_files(files_read));

    let save_in_progress = !has_pipe
        && (has_save_in_progress(environment, config.as_ref().ok()) || before.retake() != before);
    ReadAttempt {
        result: (config, stamps),
        save_in_progress,
    }
}

/// Whether one of the files that were read, or one that should have been, is being saved.
/// `config` is `None` if the files could not be read.
fn has_save_in_progress(environment: &Environment, config: Option<&Config>) -> bool {
    if let Some(config) = config
        && was_read_during_save(environment, config)
    {
        return true;
    }

    let dirs = &environment.dirs;
    for path in environment.options.project_configs(dirs) {
        // A record of trust shows that a config which is missing was there before.
        if saving::may_have_just_gone(&path) && was_ever_trusted(&environment.state_folder, &path) {
            return true;
        }
    }

    if saving::may_have_just_been_removed(&dirs.user_config) {
        return true;
    }
    let top_level_configs = environment.top_level_configs();
    top_level_configs.iter().any(|path| is_being_saved(path))
}

fn was_read_during_save(environment: &Environment, config: &Config) -> bool {
    let overrides = &environment.options.file_overrides;
    for (path, text) in &config.file_texts {
        // The text of a draft comes from memory, and not from its file.
        if overrides.iter().any(|(_path, draft)| draft == text) {
            continue;
        }
        // A save may also have ended just after the file was read.
        if is_being_saved(path) || !still_has_text(path, text) {
            return true;
        }
    }
    false
}

fn still_has_text(path: &Path, text: &str) -> bool {
    read_text(path).is_ok_and(|(_, current)| current == text)
}

fn was_ever_trusted(state_folder: &StateFolder, config: &Path) -> bool {
    let trust_record = state_folder.path(&StateFolder::trust_entry(config));
    trust_record.exists()
}

/// Whether `new`, which was read after `new_stamps` were taken, should be read again in a moment.
pub(super) fn may_be_partly_saved(
    old: &Config,
    old_stamps: &ConfigStamps,
    new: &Config,
    new_stamps: &ConfigStamps,
) -> bool {
    // An emptied file is not waited for. It is refused at once, with its reason.
    if emptied_file(old, new).is_some() {
        return false;
    }

    for (path, text) in &new.file_texts {
        let is_cut_short = old
            .file_texts
            .get(path)
            .is_some_and(|old_text| old_text.len() > text.len() && old_text.starts_with(text));
        let may_grow = old_stamps.has_same_inode(new_stamps, path)
            && saving::has_changed_within(path, SAVE_PAUSE);
        if is_being_saved(path) || (is_cut_short && may_grow) {
            return true;
        }
    }

    // A file may have changed while the config was being read.
    new_stamps.retake() != *new_stamps
}

/// Refuses to read the config again if a top-level file of `old` has gone, or came through a pipe.
/// Without that file, the project would lose its denials.
pub(super) fn check_no_file_is_gone(
    environment: &Environment,
    old: &Config,
) -> Result<(), ConfigError> {
    for path in environment.top_level_configs() {
        if old.files.contains(&path) && !path.is_file() {
            let path = path.display();
            return Err(ConfigError(format!(
                "{path} is gone, or is no file; put it back, or start ravenclaws again"
            )));
        }
    }
    Ok(())
}

/// Refuses `new` if one of its files has been emptied, or if it lacks the user's own config.
pub(super) fn check_no_settings_are_lost(
    environment: &Environment,
    old: &Config,
    new: &Config,
) -> Result<(), ConfigError> {
    if let Some(path) = emptied_file(old, new) {
        let path = path.display();
        return Err(ConfigError(format!(
            "{path} is empty; save it with a setting, or start ravenclaws again"
        )));
    }

    // The user's own config applies under every other, so only its absence can take it out.
    let user_config = &environment.dirs.user_config;
    if old.files.contains(user_config) && !new.files.contains(user_config) {
        let path = user_config.display();
        return Err(ConfigError(format!(
            "{path} is gone; put it back, or start ravenclaws again"
        )));
    }
    Ok(())
}

/// A file that had settings in `old`, and has none in `new`.
fn emptied_file<'a>(old: &Config, new: &'a Config) -> Option<&'a PathBuf> {
    for (path, new_text) in &new.file_texts {
        if is_blank(new_text)
            && let Some(old_text) = old.file_texts.get(path)
            && !is_blank(old_text)
        {
            return Some(path);
        }
    }
    None
}
