//! Holds back what git would do to guarded files.
//!
//! Git changes a file by removing it and creating another. Both calls seem to succeed, while the
//! file stays as it is. So does the removal of a directory that would then be empty.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::Pid;
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_protocol::lock;
use ravenclaws_provenance::{FileVersion, VersionKind};

use super::placing::AppliedChange;
use super::{Scratchpad, is_in_git_dir, is_own_file};
use crate::broker::caller::CallingThread;
use crate::broker::git::{is_installed_git, runs_git_command};
use crate::broker::policy::path_for_report;
use crate::broker::resolve::ResolvedPath;
use crate::broker::{Broker, to_errno};
use crate::checkout::CheckoutCommand;
use crate::spec::Violation;
use crate::tree::parent_of;

/// The most that is held for one git command.
const MAX_HELD_FILES: usize = 4096;
const MAX_HELD_BYTES: usize = 32 << 20;

/// What one git process has asked for.
pub(super) struct HeldCheckout {
    pub git: Pid,
    pub parent: Option<Pid>,
    /// Whether `parent` is a `git stash`, of which this is one step.
    pub is_stash_step: bool,
    pub command: CheckoutCommand,
    /// What each path is to hold, or `None` if its file is to go.
    pub files: BTreeMap<PathBuf, Option<WrittenFile>>,
    /// The file that git may still be writing. It writes one at a time.
    open_file: Option<(PathBuf, Scratchpad, u32)>,
    held_bytes: usize,
    /// The directories that are to go if they are empty by then, the inner ones first.
    pub directories: Vec<PathBuf>,
    /// What `git clean` takes to be removed, and that stays.
    kept: HashSet<PathBuf>,
    /// What has been decided and done, in case a later change is refused.
    pub applied: Vec<AppliedChange>,
    /// The files whose entries in git's new index need the stat data of what is in place.
    pub written: BTreeMap<PathBuf, WrittenDraft>,
}

/// A memfd that git has written in place of a file.
pub(super) struct WrittenDraft {
    pub metadata: Metadata,
    pub digest: String,
}

pub(super) struct WrittenFile {
    pub version: FileVersion,
    pub mode: u32,
}

fn command_of(git: CallingThread) -> CheckoutCommand {
    if runs_git_command(git, "reset") {
        CheckoutCommand::Reset
    } else if runs_git_command(git, "sparse-checkout") {
        CheckoutCommand::SparseCheckout
    } else {
        CheckoutCommand::Other
    }
}

impl HeldCheckout {
    pub fn new(git: Pid) -> Self {
        let parent = parent_of(git);
        let is_stash = |process| runs_git_command(CallingThread::new(process), "stash");
        Self {
            git,
            parent,
            is_stash_step: parent.is_some_and(is_stash),
            command: command_of(CallingThread::new(git)),
            files: BTreeMap::new(),
            open_file: None,
            held_bytes: 0,
            directories: Vec::new(),
            kept: HashSet::new(),
            applied: Vec::new(),
            written: BTreeMap::new(),
        }
    }

    /// Takes what git has written to its latest file. Later writes to it count for nothing.
    pub fn close_file(&mut self) -> io::Result<()> {
        let Some((path, scratchpad, mode)) = self.open_file.take() else {
            return Ok(());
        };
        let metadata = scratchpad.0.metadata()?;
        let version = FileVersion {
            kind: VersionKind::of_mode(mode),
            content: scratchpad.into_content()?,
        };
        self.held_bytes += version.content.len();
        if self.held_bytes > MAX_HELD_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let digest = version.digest(&path);
        self.written
            .insert(path.clone(), WrittenDraft { metadata, digest });
        self.files.insert(path, Some(WrittenFile { version, mode }));
        Ok(())
    }

    /// Whether git takes `path` to be gone.
    pub fn has_removed(&self, path: &Path) -> bool {
        let is_open = self
            .open_file
            .as_ref()
            .is_some_and(|(open, ..)| open == path);
        let is_removed_file = !is_open && matches!(self.files.get(path), Some(None));
        is_removed_file || self.kept.contains(path) || self.directories.iter().any(|it| it == path)
    }

    fn has_room(&self) -> bool {
        let held = self.files.len() + self.directories.len() + self.kept.len();
        held.max(self.written.len()) < MAX_HELD_FILES
    }
}

impl Broker {
    /// Whether the caller is git, and `path` a file of a work tree that only a guard keeps from it.
    fn is_guarded_from_git(&self, caller: CallingThread, path: &Path) -> bool {
        let rules = &self.policy.rules;
        rules.paths.guard_against(path, Access::Write).is_some()
            && !is_in_git_dir(path)
            && is_installed_git(rules, caller)
    }

    /// Calls `change` on what is held for the caller, unless that is full.
    fn with_held<T>(
        &self,
        caller: CallingThread,
        change: impl FnOnce(&mut HeldCheckout) -> nix::Result<T>,
    ) -> nix::Result<T> {
        let git = caller.process()?;
        let mut checkouts = lock(&self.guarded.checkouts);
        let known = checkouts.iter().position(|held| held.git == git);
        let index = known.unwrap_or_else(|| {
            checkouts.push(HeldCheckout::new(git));
            checkouts.len() - 1
        });
        let held = &mut checkouts[index];
        if !held.has_room() {
            return Err(Errno::EFBIG);
        }
        held.close_file().map_err(to_errno)?;
        change(held)
    }

    /// Whether the caller takes `path` to be gone, though it is there.
    pub(in crate::broker) fn seems_removed(&self, caller: CallingThread, path: &Path) -> bool {
        let checkouts = lock(&self.guarded.checkouts);
        let mut removers = checkouts.iter().filter(|held| held.has_removed(path));
        removers.any(|held| caller.process() == Ok(held.git))
    }

    /// Returns whether the removal of the file `target` is held, so that it is to seem done.
    pub(in crate::broker) fn hold_removal(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
    ) -> bool {
        let path = &target.path;
        if !self.is_guarded_from_git(caller, path) {
            return false;
        }
        if runs_git_command(caller, "clean") {
            if is_own_file(&self.policy, path) {
                self.policy.report(Violation::OwnFileKept {
                    path: path_for_report(path),
                });
                return self
                    .with_held(caller, |held| Ok(held.kept.insert(path.clone())))
                    .is_ok();
            }
            // By itself, `git clean` destroys what no commit has, and ends before it could be told no.
            let parent = parent_of(caller.thread).map(CallingThread::new);
            if !parent.is_some_and(|parent| runs_git_command(parent, "stash")) {
                return false;
            }
        }

        self.journals.ensure_for_apply(caller, path);
        self.with_held(caller, |held| Ok(held.files.insert(path.clone(), None)))
            .is_ok()
    }

    /// Returns whether the removal of the directory `target` is held, so that it is to seem done.
    pub(in crate::broker) fn hold_directory_removal(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
    ) -> bool {
        if lock(&self.guarded.checkouts).is_empty() || !target.is_directory() {
            return false;
        }
        let Ok(entries) = target.path.read_dir() else {
            return false;
        };
        let mut entries = entries.peekable();
        let seems_empty = entries.peek().is_some()
            && entries
                .all(|entry| entry.is_ok_and(|entry| self.seems_removed(caller, &entry.path())));
        let hold = |held: &mut HeldCheckout| {
            held.directories.push(target.path.clone());
            Ok(())
        };
        seems_empty && self.with_held(caller, hold).is_ok()
    }

    /// What git is to write in place of the new file `target`, if that is to be held.
    pub(super) fn hold_creation(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
        flags: OFlag,
        mode: u32,
    ) -> Option<OwnedFd> {
        let path = &target.path;
        if !self.is_guarded_from_git(caller, path) {
            return None;
        }
        // To stage a patch, git looks for the new file by its name, which does not pass the broker.
        let applies_patch = runs_git_command(caller, "am") || runs_git_command(caller, "apply");
        if applies_patch && !target.exists() && self.journals.is_staging(caller) {
            return None;
        }

        self.journals.ensure_for_apply(caller, path);
        let held = self.with_held(caller, |held| {
            let mode = mode & 0o777 & !caller.umask()?;
            let (scratchpad, for_git) = Scratchpad::new(b"", mode, flags)?;
            held.open_file = Some((path.clone(), scratchpad, mode));
            Ok(for_git)
        });
        held.ok()
    }

    /// Returns whether git's new link at `target` is held.
    pub(super) fn hold_link(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
        contents: &OsStr,
    ) -> bool {
        let is_free = !target.exists() || self.seems_removed(caller, &target.path);
        if !is_free || !self.is_guarded_from_git(caller, &target.path) {
            return false;
        }
        let version = FileVersion {
            kind: VersionKind::Link,
            content: contents.as_bytes().into(),
        };
        let link = WrittenFile { version, mode: 0 };
        self.with_held(caller, |held| {
            Ok(held.files.insert(target.path.clone(), Some(link)))
        })
        .is_ok()
    }

    /// Whether the caller may make or remove an empty directory at a guarded `path`. Git may, since
    /// each file in it is still guarded, and so may the broker.
    pub(in crate::broker) fn may_change_guarded_directory(
        &self,
        caller: CallingThread,
        path: &Path,
    ) -> bool {
        let rules = &self.policy.rules;
        let Some(guard) = rules.paths.guard_against(path, Access::WriteFolder) else {
            return false;
        };
        // A directory must not take the place of a missing config, or of a file of the log.
        let may_stand_for_file = guard == PathRefusal::Immutable && path.extension().is_some();
        !may_stand_for_file
            && !is_in_git_dir(path)
            && (caller.thread == Pid::this() || is_installed_git(rules, caller))
    }
}
