//! Knows which repositories jails have made. Any program may change or remove those.
//!
//! A repository stays a jail's until someone commits in it, or changes its config, outside a jail.
//! The workdir's own repository is a jail's only during the call that made it.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use ravenclaws_protocol::lock;

use super::config_diff::Owner;
use super::layout::{ControlFile, holds_workdir, is_git_dir, is_in_submodules, is_inner_git_dir};
use super::process::git_arguments;
use crate::broker::caller::CallingThread;
use crate::broker::policy::JailPolicy;
use crate::spec::JailRules;

/// How many repositories, and how many new folders, are remembered. Further ones are the user's.
const MAX_REMEMBERED: usize = 16_384;

/// A folder's inode and time of birth, since another folder may come to have its path.
type FolderIdentity = (u64, Option<SystemTime>);

fn identity_of(folder: &Path) -> Option<FolderIdentity> {
    let metadata = folder.symlink_metadata().ok()?;
    let identity = (metadata.ino(), metadata.created().ok());
    metadata.is_dir().then_some(identity)
}

#[derive(Default)]
pub struct MadeRepositories {
    /// The git directories that this jail has met, each with its latest path.
    known: Mutex<HashMap<FolderIdentity, (PathBuf, Owner)>>,
    /// The git directories of submodules and linked work trees that this jail has made.
    new_folders: Mutex<HashSet<PathBuf>>,
}

impl MadeRepositories {
    /// Call this when the caller has made the folder `path`.
    pub fn note_new_folder(&self, rules: &JailRules, caller: CallingThread, path: &Path) {
        if !is_inner_git_dir(rules, path) {
            return;
        }
        let arguments = git_arguments(caller);
        let subcommand = arguments.first().map(String::as_str);
        let mut folders = lock(&self.new_folders);
        if matches!(subcommand, Some("clone" | "worktree")) && folders.len() < MAX_REMEMBERED {
            folders.insert(path.into());
        }
    }

    pub fn is_new_folder(&self, path: &Path) -> bool {
        lock(&self.new_folders).contains(path)
    }

    /// Call this when `git_dir` is about to get a config, and has none.
    pub fn note_first_config(&self, git_dir: &Path) {
        if (git_dir.ends_with(".git") || self.is_new_folder(git_dir))
            && let Some(identity) = identity_of(git_dir)
        {
            self.remember(identity, git_dir, Owner::Jail);
        }
    }

    fn remember(&self, identity: FolderIdentity, git_dir: &Path, owner: Owner) {
        let mut known = lock(&self.known);
        if known.len() < MAX_REMEMBERED || known.contains_key(&identity) {
            known.insert(identity, (git_dir.into(), owner));
        }
    }

    /// The innermost git directory of a repository that `path` is or lies in, and its owner.
    pub fn repository_of<'a>(
        &self,
        policy: &JailPolicy,
        path: &'a Path,
    ) -> Option<(&'a Path, Owner)> {
        let rules = &policy.rules;
        for folder in path.ancestors() {
            let is_certain = is_git_dir(rules, folder);
            if !is_certain && !is_in_submodules(rules, folder) {
                continue;
            }
            let Some(identity) = identity_of(folder) else {
                continue;
            };

            let known = lock(&self.known).get(&identity).map(|(_, owner)| *owner);
            let owner = match known {
                Some(owner) => owner,
                None if !is_certain && !folder.join("config").is_file() => continue,
                None if rules.provenance.is_jails_repository(folder) => Owner::Jail,
                None => Owner::User,
            };
            self.remember(identity, folder, owner);
            return Some((folder, owner));
        }
        None
    }

    pub fn owner_of(&self, policy: &JailPolicy, path: &Path) -> Owner {
        let repository = self.repository_of(policy, path);
        repository.map_or(Owner::User, |(_, owner)| owner)
    }

    pub fn is_config_of_jails(&self, policy: &JailPolicy, path: &Path) -> bool {
        ControlFile::at(policy, path) == Some(ControlFile::Config)
            && self.owner_of(policy, path) == Owner::Jail
    }

    /// Whether a jail's repository is at `git_dir`, or was there earlier in this call.
    pub fn is_or_was_at(&self, policy: &JailPolicy, git_dir: &Path) -> bool {
        if git_dir.exists() {
            return self.owner_of(policy, git_dir) == Owner::Jail;
        }
        let known = lock(&self.known);
        let mut repositories = known.values();
        repositories.any(|(path, owner)| path == git_dir && *owner == Owner::Jail)
    }

    /// Call this when the call ends, and when the last process that it left does.
    pub fn record_all(&self, rules: &JailRules) {
        for (identity, (git_dir, owner)) in lock(&self.known).iter() {
            let is_workdirs = git_dir.parent().is_some_and(|it| holds_workdir(rules, it));
            if *owner == Owner::Jail && !is_workdirs && identity_of(git_dir) == Some(*identity) {
                // Without a record, the repository is protected like the user's.
                let _ = rules.provenance.record_jails_repository(git_dir);
            }
        }
    }
}
