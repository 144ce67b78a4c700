//! Saves a repository's config for git, although the path rules protect that file.
//!
//! A config can name programs that git would later run outside the jail. So a new config is saved
//! only if [`super::config_diff`] finds the change harmless, and only the bytes that were checked
//! are saved.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::unistd::{UnlinkatFlags, unlinkat};
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_protocol::lock;
use ravenclaws_undo::Change;

use super::config_diff::{RepositoryAge, is_harmless_change};
use super::files::{MAX_SMALL_FILE_BYTES, read_file, replace_file};
use crate::broker::caller::CallingThread;
use crate::broker::changes::ChangeTracker;
use crate::broker::policy::JailPolicy;
use crate::broker::resolve::ResolvedPath;
use crate::broker::settings::{refuse_stand_in, restore};

const CONFIG_FILE: &str = "config";
const CONFIG_LOCK_FILE: &str = "config.lock";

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
        let written = read_file(from, MAX_SMALL_FILE_BYTES)?;
        let Some(age) = self.repository_age(to) else {
            return Ok(false);
        };
        let old_text = read_file(to, MAX_SMALL_FILE_BYTES)?;
        let new_text = restore(policy, &to.path, &old_text, &written)
            .map_err(|why| refuse_stand_in(policy, &to.path, why))?;
        if !is_harmless_change(&old_text, &new_text, age) {
            return Ok(false);
        }

        replace_file(policy, changes, caller, to, &new_text, from.mode())?;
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
