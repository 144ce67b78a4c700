//! Journals of what git has changed in a work tree, from which [`super::rollback`] can undo it.
//!
//! - A checkout changes the work tree while git holds `index.lock`, and moves the index and `HEAD`
//!   only afterwards. So while git holds that lock, the files that it removes are moved to a backup
//!   directory, and the files that it creates are recorded.
//! - `git apply` takes no lock, so the files that it removes are copied into memory.
//! - `git stash -u` has `git clean` remove files before its checkout begins, so the backups of
//!   those files stay until the stash ends.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::unistd::Pid;
use ravenclaws_protocol::lock;

use super::process::{is_git, runs_git_command, work_tree_of};
use crate::broker::caller::CallingThread;
use crate::tree::parent_of;

/// One change that git made at `path`.
pub enum JournalEntry {
    /// Git created a regular file or a symbolic link.
    CreatedFile {
        path: PathBuf,
    },
    CreatedDirectory {
        path: PathBuf,
    },
    RemovedDirectory {
        path: PathBuf,
        mode: u32,
    },
    /// Git asked to remove a file, which was moved to `backup` instead.
    MovedToBackup {
        path: PathBuf,
        backup: PathBuf,
    },
    /// Git removed a file, which was copied first.
    RemovedFile {
        path: PathBuf,
        content: Vec<u8>,
        mode: u32,
    },
}

impl JournalEntry {
    pub fn path(&self) -> &Path {
        match self {
            Self::CreatedFile { path }
            | Self::CreatedDirectory { path }
            | Self::RemovedDirectory { path, .. }
            | Self::MovedToBackup { path, .. }
            | Self::RemovedFile { path, .. } => path,
        }
    }
}

#[derive(PartialEq)]
pub enum JournalKind {
    /// The journal lasts as long as this lock file.
    Checkout {
        index_lock: PathBuf,
    },
    Apply,
    /// The journal lasts as long as its process, and holds what that process's `git clean` removes.
    Stash,
}

/// The changes of one git process, in the order in which it made them.
pub struct GitJournal {
    pub process: Pid,
    pub kind: JournalKind,
    work_tree: PathBuf,
    pub entries: Vec<JournalEntry>,
    /// The size of all the content in `entries`.
    pub copied_bytes: u64,
}

impl GitJournal {
    pub fn new(process: Pid, kind: JournalKind, work_tree: PathBuf) -> Self {
        Self {
            process,
            kind,
            work_tree,
            entries: Vec::new(),
            copied_bytes: 0,
        }
    }

    /// The directory is in the work tree, so that it is on the same file system as the files.
    pub fn backup_directory(&self) -> PathBuf {
        let name = format!(".ravenclaws-undo-{}", self.process);
        self.work_tree.join(name)
    }

    pub fn is_process_running(&self) -> bool {
        is_git(CallingThread::new(self.process))
    }

    /// Whether `path` is in the work tree, and outside every `.git`.
    fn covers(&self, path: &Path) -> bool {
        let Ok(relative) = path.strip_prefix(&self.work_tree) else {
            return false;
        };
        relative.iter().all(|name| name != ".git")
    }
}

/// The open journals of one jail.
///
/// A journal is taken out to be used, and is then put back. The changes that the broker itself
/// makes in between find no journal, and so are not recorded.
#[derive(Default)]
pub struct Journals {
    open: Mutex<Vec<GitJournal>>,
    /// No journal for `git apply` or `git clean` is begun during a rollback.
    is_rolling_back: AtomicBool,
}

impl Journals {
    pub fn put(&self, journal: GitJournal) {
        lock(&self.open).push(journal);
    }

    /// Whether the caller is a git that holds the lock on its index.
    pub fn is_staging(&self, caller: CallingThread) -> bool {
        lock(&self.open).iter().any(|journal| {
            journal.process == caller.thread && matches!(journal.kind, JournalKind::Checkout { .. })
        })
    }

    /// Takes out the caller's journal, if it has one that covers `path`.
    pub fn take_for_caller(&self, caller: CallingThread, path: &Path) -> Option<GitJournal> {
        self.take_first(|journal| {
            journal.kind != JournalKind::Stash
                && journal.covers(path)
                && caller.process() == Ok(journal.process)
        })
    }

    /// Takes out the journal of the `git stash` that started the caller.
    fn take_for_parent_stash(&self, caller: CallingThread) -> Option<GitJournal> {
        let parent = parent_of(caller.thread)?;
        self.take_first(|journal| journal.kind == JournalKind::Stash && journal.process == parent)
    }

    /// If the caller is the `git clean` of a `git stash`, takes out that stash's journal, or begins
    /// one.
    pub fn take_for_clean(&self, caller: CallingThread, path: &Path) -> Option<GitJournal> {
        if self.is_rolling_back() || !runs_git_command(caller, "clean") {
            return None;
        }
        let parent = parent_of(caller.thread)?;
        if !runs_git_command(CallingThread::new(parent), "stash") {
            return None;
        }

        let work_tree = work_tree_of(caller).ok()?;
        let new_journal = GitJournal::new(parent, JournalKind::Stash, work_tree);
        if !new_journal.covers(path) {
            return None;
        }
        Some(self.take_for_parent_stash(caller).unwrap_or(new_journal))
    }

    /// If the caller is `git apply`, begins a journal for it, and drops those of earlier runs.
    pub fn begin_for_apply(&self, caller: CallingThread, path: &Path) -> Option<GitJournal> {
        if self.is_rolling_back() || !runs_git_command(caller, "apply") {
            return None;
        }
        lock(&self.open)
            .retain(|journal| journal.kind != JournalKind::Apply || journal.is_process_running());

        let process = caller.process().ok()?;
        let work_tree = work_tree_of(caller).ok()?;
        let journal = GitJournal::new(process, JournalKind::Apply, work_tree);
        journal.covers(path).then_some(journal)
    }

    /// Like [`Self::begin_for_apply`], for a change that is itself not recorded.
    pub fn ensure_for_apply(&self, caller: CallingThread, path: &Path) {
        let journal = self
            .take_for_caller(caller, path)
            .or_else(|| self.begin_for_apply(caller, path));
        if let Some(journal) = journal {
            self.put(journal);
        }
    }

    pub fn take_all(&self, is_wanted: impl Fn(&GitJournal) -> bool) -> Vec<GitJournal> {
        lock(&self.open)
            .extract_if(.., |journal| is_wanted(journal))
            .collect()
    }

    /// The size of the content in all journals that are not taken out.
    pub fn copied_bytes(&self) -> u64 {
        let open = lock(&self.open);
        open.iter().map(|journal| journal.copied_bytes).sum()
    }

    pub fn begin_rollback(&self) {
        self.is_rolling_back.store(true, Ordering::SeqCst);
    }

    pub fn end_rollback(&self) {
        self.is_rolling_back.store(false, Ordering::SeqCst);
    }

    fn is_rolling_back(&self) -> bool {
        self.is_rolling_back.load(Ordering::SeqCst)
    }

    fn take_first(&self, is_wanted: impl Fn(&GitJournal) -> bool) -> Option<GitJournal> {
        let mut open = lock(&self.open);
        let index = open.iter().position(is_wanted)?;
        Some(open.swap_remove(index))
    }
}
