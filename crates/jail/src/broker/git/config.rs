//! Saves a repository's config for git, although the path rules protect that file.
//!
//! A config can name programs that git would later run outside the jail. So a new config is saved
//! only if [`super::config_diff`] finds the change harmless, and only the bytes that were checked
//! are saved.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};
use ravenclaws_policy::paths::{Access, PathRefusal, temp_file_name};
use ravenclaws_protocol::lock;
use ravenclaws_undo::{Change, FileKind};

use super::config_diff::{RepositoryAge, is_harmless_change};
use super::files::{MAX_SMALL_FILE_BYTES, read_file, write_and_close};
use crate::broker::caller::CallingThread;
use crate::broker::changes::ChangeTracker;
use crate::broker::policy::JailPolicy;
use crate::broker::resolve::ResolvedPath;
use crate::broker::to_errno;

const CONFIG_FILE: &str = "config";
const CONFIG_LOCK_FILE: &str = "config.lock";
const DEFAULT_MODE: u32 = 0o644;

#[derive(Default)]
pub struct RepositoryConfigs {
    /// The paths of the configs of the repositories that this jail has created.
    created: Mutex<Vec<PathBuf>>,
}

impl RepositoryConfigs {
    /// Whether this jail created the repository whose config is at `path`.
    pub fn is_created_by_jail(&self, path: &Path) -> bool {
        lock(&self.created).iter().any(|created| created == path)
    }

    /// Carries out the rename of `from` to `to`, if that moves `config.lock` over a protected
    /// `config` and the change is harmless. Returns whether it did.
    pub fn try_save(
        &self,
        policy: &JailPolicy,
        changes: &ChangeTracker,
        caller: CallingThread,
        from: &ResolvedPath,
        to: &ResolvedPath,
    ) -> nix::Result<bool> {
        let commits_config = from.is_named(CONFIG_LOCK_FILE)
            && to.is_named(CONFIG_FILE)
            && from.path.parent() == to.path.parent();
        if !commits_config || !is_write_protected(policy, &to.path) {
            return Ok(false);
        }

        policy.require(&from.path, Access::Write)?;
        let new_text = read_file(from, MAX_SMALL_FILE_BYTES)?;
        let Some(age) = self.repository_age(to) else {
            return Ok(false);
        };
        let old_text = read_file(to, MAX_SMALL_FILE_BYTES)?;
        if !is_harmless_change(&old_text, &new_text, age) {
            return Ok(false);
        }

        let change = if to.exists() {
            Change::Write(to.place())
        } else {
            Change::Create(to.place(), FileKind::File)
        };
        changes.record(policy, caller, change, || {
            replace_config(to, &new_text, from.mode().unwrap_or(DEFAULT_MODE))
        })?;
        if !to.exists() {
            lock(&self.created).push(to.path.clone());
        }
        changes.record(policy, caller, Change::Remove(from.place()), || {
            unlinkat(&from.anchor, CONFIG_LOCK_FILE, UnlinkatFlags::NoRemoveDir)
        })?;
        Ok(true)
    }

    /// Returns `None` if `config` does not belong to a repository.
    fn repository_age(&self, config: &ResolvedPath) -> Option<RepositoryAge> {
        let is_being_created = !config.exists() && config.path.ends_with(".git/config");
        if is_being_created || self.is_created_by_jail(&config.path) {
            Some(RepositoryAge::New)
        } else if config.path.with_file_name("HEAD").exists() {
            Some(RepositoryAge::Existing)
        } else {
            None
        }
    }
}

fn is_write_protected(policy: &JailPolicy, path: &Path) -> bool {
    matches!(
        policy.rules.paths.check(path, Access::Write),
        Err(PathRefusal::Protected(_) | PathRefusal::Immutable)
    )
}

/// The program may still have its `config.lock` open. So the text that was checked goes into a new
/// file that no jail can open, and that file takes the place of the config.
fn replace_config(config: &ResolvedPath, text: &[u8], mode: u32) -> nix::Result<()> {
    let directory = &config.anchor;
    let temporary_name = temp_file_name().map_err(to_errno)?;
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let mode = Mode::from_bits_truncate(mode);

    let file = openat(directory, temporary_name.as_str(), flags, mode)?;
    write_and_close(file, text)?;
    renameat(directory, temporary_name.as_str(), directory, CONFIG_FILE)
}
