//! Protects what is in a git directory (a `.git`) from every program but git.
//!
//! Other programs may add files there, and change or remove what they added. They may edit the
//! messages and lists that git leaves to an editor, and the files that people and hooks keep at the
//! top of the directory. And they may update a file through its lock file, as git's libraries do.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::errno::Errno;
use ravenclaws_policy::paths::GrantOrigin;
use ravenclaws_policy::pattern::matches_any;
use ravenclaws_policy::profiles::GIT;
use ravenclaws_protocol::lock;

use super::commit_watch::CommitWatch;
use super::config::require_no_removal_of_users_remote;
use super::config_diff::Owner;
use super::layout::outermost_git_dir;
use super::made::MadeRepositories;
use super::outer_tree::{is_for_checkouts_only, require_checkout_outside_workdir};
use super::pointers::PointerDrafts;
use super::process::{is_installed_git, is_started_by_git, runs_git_command};
use super::removal::RemovedWorkTrees;
use super::todo::{RebaseTodos, TODO_FILE};
use crate::broker::caller::CallingThread;
use crate::broker::policy::{JailPolicy, path_for_report};
use crate::broker::resolve::ResolvedPath;
use crate::spec::{JailRules, Violation};

/// How many files are remembered as added by other programs. Further ones are protected like git's.
const MAX_ADDED_FILES: usize = 65_536;

/// What an operation does to the file or directory at a path.
#[derive(Clone, Copy, PartialEq)]
pub enum PathChange {
    Create,
    Append,
    /// Writes over the file, or moves another file onto it.
    Replace,
    /// Moves the file's own lock file onto it.
    CommitLockFile,
    /// Removes the file, moves it away, or gives it another name through which it could be changed.
    Remove,
}

/// Decides on changes in git directories, and remembers what this jail has done in them.
#[derive(Default)]
pub struct RepositoryGuard {
    pub commits: CommitWatch,
    pub made: MadeRepositories,
    pub pointers: PointerDrafts,
    pub removed: RemovedWorkTrees,
    pub todos: RebaseTodos,
    /// The files that programs other than git have written in git directories.
    added_files: Mutex<HashSet<PathBuf>>,
}

impl RepositoryGuard {
    /// Checks and records `change`. Call this just before the change is made, once the path rules
    /// have allowed it.
    pub fn before_change(
        &self,
        policy: &JailPolicy,
        caller: CallingThread,
        path: &Path,
        change: PathChange,
    ) -> nix::Result<()> {
        let rules = &policy.rules;
        self.require_allowed(policy, caller, path, change)?;
        let Some(git_dir) = outermost_git_dir(rules, path) else {
            return Ok(());
        };
        if !rules.paths.is_private(path) {
            // This also finds out whose the repository is, while it is still unchanged.
            if let Some((repository, Owner::User)) = self.made.repository_of(policy, path)
                && is_lock_file(path)
            {
                require_no_removal_of_users_remote(policy, caller, repository)?;
            }
            self.commits.before_change(rules, git_dir, path)?;
        }
        if protected_git_dir(rules, path).is_none() {
            return Ok(());
        }
        self.todos.remember_original(rules, path);

        let is_git = is_installed_git(rules, caller);
        let mut added_files = lock(&self.added_files);
        if is_git {
            // Git is creating this file. Another program may have had one of that name before.
            if added_files.contains(path) && !path.exists() {
                added_files.remove(path);
            }
        } else if matches!(change, PathChange::Create | PathChange::Replace)
            && added_files.len() < MAX_ADDED_FILES
        {
            added_files.insert(path.to_owned());
        }
        Ok(())
    }

    /// Like [`Self::before_change`], for moving `from` to `to`.
    pub fn before_move(
        &self,
        policy: &JailPolicy,
        caller: CallingThread,
        from: &ResolvedPath,
        to: &ResolvedPath,
    ) -> nix::Result<()> {
        if from.path.parent() == to.path.parent()
            && protected_git_dir(&policy.rules, &to.path).is_some()
        {
            // To read a tree, GitPython moves the index to another name and then back.
            if has_index_name(from) && has_index_name(to) && is_at_top_of_git_dir(&to.path) {
                return self.before_change(policy, caller, &to.path, PathChange::CommitLockFile);
            }
            // `sed -i.bak` moves a message to another name.
            if is_scratch_file(&from.path) && is_scratch_file(&to.path) {
                return self.before_change(policy, caller, &to.path, PathChange::Replace);
            }
        }

        self.before_change(policy, caller, &from.path, PathChange::Remove)?;
        let change = if from.path == to.path.with_added_extension("lock") {
            PathChange::CommitLockFile
        } else if to.exists() {
            PathChange::Replace
        } else {
            PathChange::Create
        };
        self.before_change(policy, caller, &to.path, change)
    }

    /// Checks `change` without recording it. A refusal is reported, and gives `EACCES`.
    pub fn require_allowed(
        &self,
        policy: &JailPolicy,
        caller: CallingThread,
        path: &Path,
        change: PathChange,
    ) -> nix::Result<()> {
        let rules = &policy.rules;
        require_checkout_outside_workdir(policy, caller, path)?;
        let Some(git_dir) = protected_git_dir(rules, path) else {
            return Ok(());
        };

        // `git clean` is not trusted. It takes a nested repository, or a `.git` that is given as
        // the work tree, for untracked files.
        if is_installed_git(rules, caller) && !runs_git_command(caller, "clean") {
            return Ok(());
        }
        if self.allows_other_program(rules, caller, git_dir, path, change)
            || self.made.owner_of(policy, path) == Owner::Jail
        {
            return Ok(());
        }

        policy.report(Violation::Repository {
            path: path_for_report(git_dir),
        });
        Err(Errno::EACCES)
    }

    /// Whether a hard link to `path` would let a program other than git change a protected file.
    pub fn forbids_link(&self, policy: &JailPolicy, caller: CallingThread, path: &Path) -> bool {
        if is_for_checkouts_only(&policy.rules, path) {
            return true;
        }
        protected_git_dir(&policy.rules, path).is_some()
            && !self.is_added(path)
            && !is_installed_git(&policy.rules, caller)
    }

    /// Whether a program other than git may make `change` at `path`, which is in `git_dir`.
    fn allows_other_program(
        &self,
        rules: &JailRules,
        caller: CallingThread,
        git_dir: &Path,
        path: &Path,
        change: PathChange,
    ) -> bool {
        // A `.git` file holds nothing of a repository, and its removal has been judged already.
        if path == git_dir && change == PathChange::Remove && path.is_file() {
            return true;
        }
        let relative = path.strip_prefix(git_dir).unwrap_or(path);
        let is_added = self.is_added(path);

        // This is the state of an operation in progress, such as a rebase.
        if path_matches(&GIT.in_progress, relative) {
            let is_editors_change = if path.ends_with(TODO_FILE) {
                // Git's editor changes the todo list, in place or by a new file.
                change != PathChange::Remove
            } else {
                is_added || change == PathChange::Create
            };
            return is_editors_change && is_started_by_git(rules, caller);
        }

        if is_added || is_lock_file(path) || path_matches(&GIT.hooks_folders, relative) {
            return true;
        }
        match change {
            PathChange::Create | PathChange::CommitLockFile => true,
            PathChange::Append if path_matches(&GIT.appendable, relative) => true,
            PathChange::Append | PathChange::Replace => {
                path_matches(&GIT.editable, relative) || is_scratch_file(path)
            }
            // A hook removes the file that it left the last time.
            PathChange::Remove => {
                is_scratch_file(path)
                    && !path_matches(&GIT.editable, relative)
                    && is_started_by_git(rules, caller)
            }
        }
    }

    fn is_added(&self, path: &Path) -> bool {
        lock(&self.added_files).contains(path)
    }
}

/// The outermost git directory that `path` is, or lies in. Returns `None` if `path` is private to
/// the jail, or if the user has granted it by name.
fn protected_git_dir<'a>(rules: &JailRules, path: &'a Path) -> Option<&'a Path> {
    let git_dir = outermost_git_dir(rules, path)?;
    if is_granted_by_user(rules, git_dir, path) || rules.paths.is_private(path) {
        return None;
    }
    Some(git_dir)
}

/// Whether the user has named or approved a path within `git_dir` for writing, which covers `path`.
fn is_granted_by_user(rules: &JailRules, git_dir: &Path, path: &Path) -> bool {
    rules.paths.grants.iter().any(|grant| {
        matches!(grant.origin, GrantOrigin::Named | GrantOrigin::Approved)
            && grant.write
            && grant.path.starts_with(git_dir)
            && path.starts_with(&grant.path)
    })
}

/// Matches a path within a git directory. The patterns expect a slash before it and after it.
fn path_matches(patterns: &[String], relative: &Path) -> bool {
    let path = format!("/{}/", relative.display());
    matches_any(patterns, &path)
}

/// Whether `path` is at the top of a git directory, or of a work tree's or submodule's part of one.
fn is_at_top_of_git_dir(path: &Path) -> bool {
    has_sibling(path, "HEAD") && (has_sibling(path, "objects") || has_sibling(path, "commondir"))
}

fn has_sibling(path: &Path, name: &str) -> bool {
    path.with_file_name(name).exists()
}

/// Whether `path` is a file at the top of a git directory that holds nothing of the repository,
/// such as a commit message.
fn is_scratch_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    is_at_top_of_git_dir(path) && !path.is_dir() && !matches_any(&GIT.own_files, &name)
}

fn has_index_name(file: &ResolvedPath) -> bool {
    let name = file.name.as_ref();
    name.is_some_and(|name| name.as_bytes().starts_with(b"index"))
}

fn is_lock_file(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension == "lock")
}
