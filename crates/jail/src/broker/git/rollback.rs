//! Fills the [journals](super::journal), and ends each by a commit or a rollback.
//!
//! A commit lets git's changes stand, and removes the backups. A rollback undoes the changes, when
//! git has met a file that it may not write. Both go through the broker's own handlers, so they
//! pass the same checks as any call of the jailed program.

use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ravenclaws_undo::Change;

use super::files::{read_file, write_and_close};
use super::journal::{GitJournal, JournalEntry, JournalKind};
use super::process::{is_git, runs_git_command, work_tree_of};
use crate::broker::Broker;
use crate::broker::caller::CallingThread;
use crate::broker::operation::{NameChange, PathAt};
use crate::broker::policy::path_for_report;
use crate::broker::resolve::ResolvedPath;
use crate::broker::response::SyscallResponse;
use crate::spec::Violation;
use crate::tree::parent_of;

/// The most that one jail holds at a time of the files that `git apply` replaces.
const MAX_COPIED_BYTES: u64 = 256 << 20;
const BACKUP_DIRECTORY_MODE: u32 = 0o700;

impl Broker {
    /// Records a change that the caller has made, if the caller has a journal. When git creates
    /// `index.lock`, this begins one.
    pub(in crate::broker) fn record_in_journal(&self, caller: CallingThread, entry: JournalEntry) {
        let path = entry.path();
        if path.ends_with("index.lock") && is_git(caller) {
            self.begin_checkout(caller, path);
            return;
        }

        let mut journal = self.journals.take_for_caller(caller, path);
        if journal.is_none() && matches!(entry, JournalEntry::RemovedDirectory { .. }) {
            journal = self.journals.take_for_clean(caller, path);
        }
        if let Some(mut journal) = journal {
            journal.entries.push(entry);
            self.journals.put(journal);
        }
    }

    /// Saves a file that git is about to remove. Returns whether that was done by moving the file
    /// away, so that there is nothing left to remove.
    pub(in crate::broker) fn back_up_before_unlink(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
    ) -> nix::Result<bool> {
        let path = &target.path;
        let journal = self
            .journals
            .take_for_caller(caller, path)
            .or_else(|| self.journals.begin_for_apply(caller, path))
            .or_else(|| self.journals.take_for_clean(caller, path));
        let Some(mut journal) = journal else {
            return Ok(false);
        };

        let is_moved = if journal.kind == JournalKind::Apply {
            self.copy_into_journal(&mut journal, target);
            Ok(false)
        } else {
            // Nobody could be told if the backup's removal were refused, so undo is asked now.
            let room = self.keep_and(caller, Change::RemoveLater(target.place()), || Ok(()));
            room.map(|()| self.move_to_backup(caller, &mut journal, path).is_ok())
        };
        self.journals.put(journal);
        is_moved
    }

    /// Call this when the file at `path` is gone. If it was the lock of a checkout, then what was
    /// done under that lock stands.
    pub(in crate::broker) fn commit_checkout(&self, path: &Path) {
        self.commit_journals(|journal| match &journal.kind {
            JournalKind::Checkout { index_lock } => index_lock == path,
            JournalKind::Apply | JournalKind::Stash => false,
        });
    }

    /// Nothing tells the broker when a process ends, so this runs before each call. That way no
    /// program sees the backups of a stash that has ended.
    pub(in crate::broker) fn commit_ended_stashes(&self) {
        self.commit_journals(|journal| {
            journal.kind == JournalKind::Stash && !journal.is_process_running()
        });
    }

    pub(in crate::broker) fn commit_all_journals(&self) {
        self.commit_journals(|_| true);
    }

    /// Call this when the caller was refused a write at `path`. If the caller is git in the middle
    /// of a checkout, this undoes its work and terminates it.
    pub(in crate::broker) fn roll_back_checkout(&self, caller: CallingThread, path: &Path) {
        let journal = self
            .journals
            .take_for_caller(caller, path)
            .or_else(|| self.journals.take_for_clean(caller, path));
        let Some(journal) = journal else {
            return;
        };

        self.journals.put(journal);
        let Ok(process) = caller.process() else {
            return;
        };
        self.roll_back_process(process, parent_of(process));

        // On this signal git removes its own locks. It arrives before git's next instruction.
        let _ = kill(process, Signal::SIGTERM);
        self.policy.report(Violation::Checkout {
            path: path_for_report(path),
        });
    }

    /// Undoes what `git` has done to its work tree, and if `parent` is a `git stash`, the earlier
    /// steps of that.
    pub(in crate::broker) fn roll_back_process(&self, git: Pid, parent: Option<Pid>) {
        let stash = parent.filter(|parent| runs_git_command(CallingThread::new(*parent), "stash"));
        self.journals.begin_rollback();
        for process in [git].into_iter().chain(stash) {
            self.abandon_checkout(process);
            // A git that has ended can no longer be the caller.
            let mut caller = CallingThread::new(git);
            if !is_git(caller) {
                caller = CallingThread::helper();
            }
            for journal in self.journals.take_all(|journal| journal.process == process) {
                self.roll_back(caller, &journal);
            }
        }
        self.journals.end_rollback();
    }

    fn begin_checkout(&self, caller: CallingThread, index_lock: &Path) {
        self.commit_checkout(index_lock);

        let process = caller.process();
        let work_tree = work_tree_of(caller);
        if let Ok(process) = process
            && let Ok(work_tree) = work_tree
        {
            let kind = JournalKind::Checkout {
                index_lock: index_lock.to_owned(),
            };
            self.journals.put(GitJournal::new(process, kind, work_tree));
        }
    }

    /// A file that cannot be read, or that would go over [`MAX_COPIED_BYTES`], is not saved.
    fn copy_into_journal(&self, journal: &mut GitJournal, target: &ResolvedPath) {
        let used = self.journals.copied_bytes() + journal.copied_bytes;
        let Ok(content) = read_file(target, MAX_COPIED_BYTES.saturating_sub(used)) else {
            return;
        };

        journal.copied_bytes += content.len() as u64;
        journal.entries.push(JournalEntry::RemovedFile {
            path: target.path.clone(),
            content,
            mode: target.mode().unwrap_or(0),
        });
    }

    fn move_to_backup(
        &self,
        caller: CallingThread,
        journal: &mut GitJournal,
        path: &Path,
    ) -> nix::Result<()> {
        let directory = journal.backup_directory();
        let backup = directory.join(journal.entries.len().to_string());

        // The directory exists already for every file but the first.
        let _ = self.change_name(caller, mkdir(&directory, BACKUP_DIRECTORY_MODE));
        self.change_name(caller, rename(path, &backup))?;

        journal.entries.push(JournalEntry::MovedToBackup {
            path: path.to_owned(),
            backup,
        });
        Ok(())
    }

    fn commit_journals(&self, is_finished: impl Fn(&GitJournal) -> bool) {
        for journal in self.journals.take_all(is_finished) {
            for entry in &journal.entries {
                if let JournalEntry::MovedToBackup { backup, .. } = entry {
                    let _ = self.change_name(CallingThread::helper(), unlink(backup));
                }
            }
            let _ = self.change_name(CallingThread::helper(), rmdir(&journal.backup_directory()));
        }
    }

    /// Undoes as many entries as possible, the latest first.
    fn roll_back(&self, caller: CallingThread, journal: &GitJournal) {
        for entry in journal.entries.iter().rev() {
            let _ = self.undo(caller, entry);
        }
        let _ = self.change_name(caller, rmdir(&journal.backup_directory()));
    }

    fn undo(&self, caller: CallingThread, entry: &JournalEntry) -> nix::Result<()> {
        match entry {
            JournalEntry::CreatedFile { path } => self.change_name(caller, unlink(path)),
            JournalEntry::CreatedDirectory { path } => self.change_name(caller, rmdir(path)),
            JournalEntry::RemovedDirectory { path, mode } => {
                self.change_name(caller, mkdir(path, *mode))
            }
            JournalEntry::MovedToBackup { path, backup } => {
                self.change_name(caller, rename(backup, path))
            }
            JournalEntry::RemovedFile {
                path,
                content,
                mode,
            } => self.recreate_file(caller, path, content, *mode),
        }
    }

    fn recreate_file(
        &self,
        caller: CallingThread,
        path: &Path,
        content: &[u8],
        mode: u32,
    ) -> nix::Result<()> {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
        match self.open(caller, &PathAt::cwd(path), flags, mode)? {
            SyscallResponse::SharedFile { file, .. }
            | SyscallResponse::ExclusiveFile { file, .. } => write_and_close(file, content),
            _ => Err(Errno::EIO),
        }
    }
}

fn mkdir(path: &Path, mode: u32) -> NameChange {
    let at = PathAt::cwd(path);
    NameChange::Mkdir { at, mode }
}

fn rmdir(path: &Path) -> NameChange {
    NameChange::Rmdir(PathAt::cwd(path))
}

fn unlink(path: &Path) -> NameChange {
    NameChange::Unlink(PathAt::cwd(path))
}

fn rename(from: &Path, to: &Path) -> NameChange {
    NameChange::MoveBackup {
        from: PathAt::cwd(from),
        to: PathAt::cwd(to),
    }
}
