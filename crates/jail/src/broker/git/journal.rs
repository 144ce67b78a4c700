//! Undoing a checkout that meets a guarded file.
//!
//! Git changes the work tree while it holds `index.lock`, and moves the index and `HEAD` only afterwards. So while it
//! holds that lock, what it removes is set aside and what it makes is noted. The undoing goes through the same checks
//! as any change of name. `git apply` takes no lock, so what it removes is copied.
//! `git stash -u` has `git clean` remove files before its checkout begins, so those stay set aside until the stash ends.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ravenclaws_protocol::lock;

use super::super::caller::Caller;
use super::super::decode::{At, NameChange};
use super::super::resolve::Place;
use super::super::{Answer, Broker, errno, shown};
use super::content;
use crate::spec::Violation;
use crate::tree::parent_of;

pub enum Step {
    Made {
        path: PathBuf,
        is_folder: bool,
    },
    RemovedFolder {
        path: PathBuf,
        mode: u32,
    },
    SetAside {
        path: PathBuf,
        held: PathBuf,
    },
    Copied {
        path: PathBuf,
        bytes: Vec<u8>,
        mode: u32,
    },
}

/// Of all the files that `git apply` replaces in one jail at a time.
const COPIED_BYTES: u64 = 256 << 20;

#[derive(PartialEq)]
enum Kind {
    /// It lasts as long as this lock file.
    Checkout(PathBuf),
    Apply,
    /// It lasts as long as its process, and holds what that process's `git clean` removes.
    Stash,
}

pub struct Journal {
    process: Pid,
    kind: Kind,
    work_tree: PathBuf,
    steps: Vec<Step>,
    copied: u64,
}

impl Journal {
    fn new(process: Pid, kind: Kind, work_tree: PathBuf) -> Self {
        Self {
            process,
            kind,
            work_tree,
            steps: Vec::new(),
            copied: 0,
        }
    }

    /// In the work tree, so that it is on the same file system.
    fn holding_folder(&self) -> PathBuf {
        self.work_tree
            .join(format!(".ravenclaws-undo-{}", self.process))
    }

    fn covers(&self, path: &Path) -> bool {
        path.strip_prefix(&self.work_tree)
            .is_ok_and(|inside| inside.iter().all(|name| name != ".git"))
    }
}

impl Broker {
    /// Takes out the caller's journal, if it has one that covers `path`. What is done while it is out is not noted.
    fn take_journal(&self, caller: Caller, path: &Path) -> Option<Journal> {
        let journals = &mut lock(&self.git).journals;
        let index = journals.iter().position(|journal| {
            journal.kind != Kind::Stash
                && journal.covers(path)
                && caller.process() == Ok(journal.process)
        })?;
        Some(journals.swap_remove(index))
    }

    /// Notes that the caller has made or removed something.
    pub(in crate::broker) fn note_step(&self, caller: Caller, step: Step) {
        let (Step::Made { path, .. }
        | Step::RemovedFolder { path, .. }
        | Step::SetAside { path, .. }
        | Step::Copied { path, .. }) = &step;
        if path.ends_with("index.lock") && caller.is_git() {
            self.close_journal(path);
            if let (Ok(process), Ok(work_tree)) = (caller.process(), caller.work_tree()) {
                lock(&self.git).journals.push(Journal::new(
                    process,
                    Kind::Checkout(path.clone()),
                    work_tree,
                ));
            }
        } else if let Some(mut journal) = self.take_journal(caller, path) {
            journal.steps.push(step);
            lock(&self.git).journals.push(journal);
        } else if matches!(step, Step::RemovedFolder { .. })
            && let Some(mut journal) = self.journal_for_clean(caller, path)
        {
            journal.steps.push(step);
            lock(&self.git).journals.push(journal);
        }
    }

    fn journal_for_apply(&self, caller: Caller, path: &Path) -> Option<Journal> {
        if lock(&self.git).is_undoing || !caller.runs_git("apply") {
            return None;
        }
        lock(&self.git)
            .journals
            .retain(|journal| journal.kind != Kind::Apply || Caller(journal.process).is_git());
        let journal = Journal::new(
            caller.process().ok()?,
            Kind::Apply,
            caller.work_tree().ok()?,
        );
        journal.covers(path).then_some(journal)
    }

    /// If the caller is the `git clean` of a `git stash`, takes out that stash's journal, or begins it.
    fn journal_for_clean(&self, caller: Caller, path: &Path) -> Option<Journal> {
        if lock(&self.git).is_undoing || !caller.runs_git("clean") {
            return None;
        }
        let stash = Caller(parent_of(caller.0)?);
        if !stash.runs_git("stash") {
            return None;
        }
        let begun = Journal::new(stash.0, Kind::Stash, caller.work_tree().ok()?);
        if !begun.covers(path) {
            return None;
        }
        Some(self.take_stash_journal(caller).unwrap_or(begun))
    }

    /// Takes out the journal of the `git stash` that started the caller.
    fn take_stash_journal(&self, caller: Caller) -> Option<Journal> {
        let parent = parent_of(caller.0)?;
        let journals = &mut lock(&self.git).journals;
        let index = journals
            .iter()
            .position(|journal| journal.kind == Kind::Stash && journal.process == parent)?;
        Some(journals.swap_remove(index))
    }

    fn undo(&self, caller: Caller, step: &Step) -> nix::Result<()> {
        let change = match step {
            Step::Made { path, is_folder } => NameChange::Remove {
                at: At::named(path),
                is_folder: *is_folder,
            },
            Step::RemovedFolder { path, mode } => NameChange::MakeFolder {
                at: At::named(path),
                mode: *mode,
            },
            Step::SetAside { path, held } => NameChange::Rename {
                from: At::named(held),
                to: At::named(path),
                flags: 0,
            },
            Step::Copied { path, bytes, mode } => {
                let Answer::File { file, .. } = self.open(
                    caller,
                    &At::named(path),
                    OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL,
                    *mode,
                )?
                else {
                    return Err(Errno::EIO);
                };
                return File::from(file).write_all(bytes).map_err(errno);
            }
        };
        self.change_name(caller, change)
    }

    /// Moves a file that git is about to remove out of the way instead. Returns whether it did.
    pub(in crate::broker) fn set_aside(&self, caller: Caller, place: &Place) -> bool {
        let path = &place.path;
        let journal = self.take_journal(caller, path);
        let journal = journal.or_else(|| self.journal_for_apply(caller, path));
        let Some(mut journal) = journal.or_else(|| self.journal_for_clean(caller, path)) else {
            return false;
        };
        if journal.kind == Kind::Apply {
            let mode = place.found.map_or(0, |found| found.st_mode);
            let held: u64 = lock(&self.git)
                .journals
                .iter()
                .chain([&journal])
                .map(|journal| journal.copied)
                .sum();
            if let Ok(bytes) = content(place, COPIED_BYTES.saturating_sub(held)) {
                journal.copied += bytes.len() as u64;
                journal.steps.push(Step::Copied {
                    path: path.clone(),
                    bytes,
                    mode,
                });
            }
            lock(&self.git).journals.push(journal);
            return false;
        }
        let folder = journal.holding_folder();
        let held = folder.join(journal.steps.len().to_string());
        let _ = self.change_name(
            caller,
            NameChange::MakeFolder {
                at: At::named(&folder),
                mode: 0o700,
            },
        );
        let is_moved = self
            .change_name(
                caller,
                NameChange::Rename {
                    from: At::named(path),
                    to: At::named(&held),
                    flags: 0,
                },
            )
            .is_ok();
        journal.steps.extend(is_moved.then(|| Step::SetAside {
            path: path.into(),
            held,
        }));
        lock(&self.git).journals.push(journal);
        is_moved
    }

    /// The lock at `path` is gone, so what was done under it stands.
    pub(in crate::broker) fn close_journal(&self, path: &Path) {
        self.close_journals(
            |journal| matches!(&journal.kind, Kind::Checkout(lock) if lock == path),
        );
    }

    /// Nothing tells the broker when a process ends, so this is done before each call. No program sees what was set aside.
    pub(in crate::broker) fn close_ended_stashes(&self) {
        self.close_journals(|journal| {
            journal.kind == Kind::Stash && !Caller(journal.process).is_git()
        });
    }

    pub(super) fn close_journals(&self, is_over: impl Fn(&Journal) -> bool) {
        let closed: Vec<Journal> = lock(&self.git)
            .journals
            .extract_if(.., |journal| is_over(journal))
            .collect();
        let remove = |path: &Path, is_folder: bool| {
            let _ = self.change_name(
                Caller::helper(),
                NameChange::Remove {
                    at: At::named(path),
                    is_folder,
                },
            );
        };
        for journal in closed {
            for step in &journal.steps {
                if let Step::SetAside { held, .. } = step {
                    remove(held, false);
                }
            }
            remove(&journal.holding_folder(), true);
        }
    }

    /// The caller was refused a write at `path`. If that is git in mid-checkout, undoes its work and ends it.
    pub(in crate::broker) fn undo_checkout(&self, caller: Caller, path: &Path) {
        let journal = self.take_journal(caller, path);
        let Some(journal) = journal.or_else(|| self.journal_for_clean(caller, path)) else {
            return;
        };
        lock(&self.git).is_undoing = true;
        self.undo_journal(caller, &journal);
        if let Some(stash) = self.take_stash_journal(caller) {
            self.undo_journal(caller, &stash);
        }
        lock(&self.git).is_undoing = false;
        // On this signal git removes its own locks. It arrives before git's next instruction.
        if let Ok(process) = caller.process() {
            let _ = kill(process, Signal::SIGTERM);
        }
        self.report(Violation::Checkout { path: shown(path) });
    }

    fn undo_journal(&self, caller: Caller, journal: &Journal) {
        for step in journal.steps.iter().rev() {
            let _ = self.undo(caller, step);
        }
        let _ = self.undo(
            caller,
            &Step::Made {
                path: journal.holding_folder(),
                is_folder: true,
            },
        );
    }
}
