//! Keeps what is in a repository's `.git` from every program but git.
//!
//! Other programs may add files there, and change or remove what they added. They may edit the messages and lists that
//! git leaves to an editor, and the files that people and hooks keep at the top.
//! And they may update a file through its lock file, as git's libraries do.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use ravenclaws_policy::paths::Origin;
use ravenclaws_policy::pattern::wildcard;
use ravenclaws_policy::profiles::GIT;
use ravenclaws_protocol::lock;

use super::super::caller::Caller;
use super::super::resolve::Place;
use super::super::{Broker, shown};
use super::todo::TODO;
use crate::spec::Violation;
use crate::tree::ancestors;

/// Files in repositories that other programs are known to have written. Further ones are kept like git's own.
const MAX_ADDED: usize = 65_536;

/// What an operation does to the file or folder at a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Create,
    Append,
    /// Write over it, or move another file onto it.
    Replace,
    /// Move its own lock file onto it.
    Commit,
    /// Remove it, move it away, or give it another name through which it could be changed.
    Remove,
}

fn is_listed(patterns: &[String], inside: &Path) -> bool {
    let path = format!("/{}/", inside.display());
    patterns.iter().any(|pattern| wildcard(pattern, &path))
}

/// Whether `path` is at the top of a git folder, or of a work tree's or submodule's part of one.
fn is_at_top(path: &Path) -> bool {
    let has = |name: &str| path.with_file_name(name).exists();
    has("HEAD") && (has("objects") || has("commondir"))
}

/// Whether it is a file at the top of a git folder that holds nothing of the repository, such as a message.
fn is_scratch_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    is_at_top(path)
        && !path.is_dir()
        && !GIT.own_files.iter().any(|pattern| wildcard(pattern, &name))
}

impl Broker {
    /// The git folder that `path` is, or lies in, unless this jail made it or the user has granted it by name.
    pub(super) fn kept_repository<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let is_git_folder = |folder: &&Path| {
            folder.ends_with(".git") || self.walls.git_folders.iter().any(|known| known == folder)
        };
        let folder = path.ancestors().filter(is_git_folder).last()?;
        let is_granted = self.walls.paths.grants.iter().any(|grant| {
            let is_users_word = matches!(grant.origin, Origin::Named | Origin::Approved);
            is_users_word
                && grant.write
                && grant.path.starts_with(folder)
                && path.starts_with(&grant.path)
        });
        if is_granted
            || self.walls.paths.is_private(path)
            || self.is_fresh_config(&folder.join("config"))
        {
            return None;
        }
        Some(folder)
    }

    /// Whether the caller is git or one of its helpers, and no file that a jail has given such a name.
    fn is_installed_git(&self, caller: Caller) -> bool {
        let program = caller.program();
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let is_read_only =
            self.walls.paths.reaches(&program, false) && !self.walls.paths.reaches(&program, true);
        let is_on_path = self
            .walls
            .git_programs
            .iter()
            .any(|installed| program.starts_with(installed));
        is_on_path || (is_read_only && (name == "git" || name.starts_with("git-")))
    }

    fn is_started_by_git(&self, caller: Caller) -> bool {
        ancestors(caller.0).any(|process| self.is_installed_git(Caller(process)))
    }

    pub(in crate::broker) fn require_repository_kept(
        &self,
        caller: Caller,
        path: &Path,
        change: Change,
    ) -> nix::Result<()> {
        let Some(folder) = self.kept_repository(path) else {
            return Ok(());
        };
        // `git clean` takes a nested repository, or a `.git` that is given as the work tree, for untracked files.
        if self.is_installed_git(caller) && !caller.runs_git("clean") {
            return Ok(());
        }
        let inside = path.strip_prefix(folder).unwrap_or(path);
        let is_added = lock(&self.git).added.contains(path);
        let is_allowed = if is_listed(&GIT.in_progress, inside) {
            // Git's editor changes the list of steps, in place or by a new file.
            let edits_todo = path.ends_with(TODO) && change != Change::Remove;
            let is_own = !path.ends_with(TODO) && (is_added || change == Change::Create);
            (edits_todo || is_own) && self.is_started_by_git(caller)
        } else if is_added || is_lock(path) {
            true
        } else {
            match change {
                Change::Create | Change::Commit => true,
                Change::Append if is_listed(&GIT.appendable, inside) => true,
                Change::Append | Change::Replace => {
                    is_listed(&GIT.editable, inside) || is_scratch_file(path)
                }
                // A hook removes what it left the last time.
                Change::Remove => {
                    is_scratch_file(path)
                        && !is_listed(&GIT.editable, inside)
                        && self.is_started_by_git(caller)
                }
            }
        };
        if !is_allowed {
            self.report(Violation::Repository {
                path: shown(folder),
            });
            return Err(Errno::EACCES);
        }
        Ok(())
    }

    /// To be called just before `change` is made at `path`, once the policy allows it.
    pub(in crate::broker) fn before_change(
        &self,
        caller: Caller,
        path: &Path,
        change: Change,
    ) -> nix::Result<()> {
        if self.kept_repository(path).is_none() {
            return Ok(());
        }
        self.require_repository_kept(caller, path, change)?;
        self.remember_todo(path);
        let is_git = self.is_installed_git(caller);
        let added = &mut lock(&self.git).added;
        if is_git {
            // Another program may have had a file of that name before.
            if added.contains(path) && !path.exists() {
                added.remove(path);
            }
        } else if matches!(change, Change::Create | Change::Replace) && added.len() < MAX_ADDED {
            added.insert(path.into());
        }
        Ok(())
    }

    /// Like [`Self::before_change`], for moving `from` to `to`.
    pub(in crate::broker) fn before_move(
        &self,
        caller: Caller,
        from: &Place,
        to: &Place,
    ) -> nix::Result<()> {
        let is_index = |place: &Place| {
            place
                .name
                .as_ref()
                .is_some_and(|name| name.as_bytes().starts_with(b"index"))
        };
        if from.path.parent() == to.path.parent() && self.kept_repository(&to.path).is_some() {
            // GitPython moves the index aside, and then back, to read a tree.
            if is_index(from) && is_index(to) && is_at_top(&to.path) {
                return self.before_change(caller, &to.path, Change::Commit);
            }
            // `sed -i.bak` moves a message aside.
            if is_scratch_file(&from.path) && is_scratch_file(&to.path) {
                return self.before_change(caller, &to.path, Change::Replace);
            }
        }
        self.before_change(caller, &from.path, Change::Remove)?;
        let change = if from.path == to.path.with_added_extension("lock") {
            Change::Commit
        } else if to.found.is_some() {
            Change::Replace
        } else {
            Change::Create
        };
        self.before_change(caller, &to.path, change)
    }

    /// Whether a hard link to the file at `from` would give another program a way to change what git keeps.
    pub(in crate::broker) fn is_kept_from(&self, caller: Caller, from: &Path) -> bool {
        self.kept_repository(from).is_some()
            && !lock(&self.git).added.contains(from)
            && !self.is_installed_git(caller)
    }
}

fn is_lock(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "lock")
}
