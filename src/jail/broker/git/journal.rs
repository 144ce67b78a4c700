//! Undoing a checkout that meets a guarded file.
//!
//! Git changes the work tree while it holds `index.lock`, and moves the index and `HEAD` only afterwards. So while it
//! holds that lock, what it removes is set aside and what it makes is noted. The undoing goes through the same checks
//! as any change of name.

use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::super::caller::Caller;
use super::super::decode::{At, NameChange};
use super::super::{Broker, shown};
use crate::jail::spec::Stop;
use crate::model::lock;

pub enum Step {
    Made { path: PathBuf, is_folder: bool },
    RemovedFolder(PathBuf),
    SetAside { path: PathBuf, held: PathBuf },
}

pub struct Journal {
    process: Pid,
    lock: PathBuf,
    work_tree: PathBuf,
    steps: Vec<Step>,
}

fn at(path: &Path) -> At {
    At { folder: libc::AT_FDCWD, path: Some(path.into()) }
}

impl Journal {
    /// In the work tree, so that it is on the same file system.
    fn holding_folder(&self) -> PathBuf {
        self.work_tree.join(format!(".ravenclaws-undo-{}", self.process))
    }

    fn covers(&self, path: &Path) -> bool {
        path.strip_prefix(&self.work_tree).is_ok_and(|inside| inside.iter().all(|name| name != ".git"))
    }
}

impl Broker {
    /// Takes out the caller's journal, if it has one that covers `path`. What is done while it is out is not noted.
    fn take_journal(&self, caller: Caller, path: &Path) -> Option<Journal> {
        let journals = &mut lock(&self.git).journals;
        let index =
            journals.iter().position(|journal| journal.covers(path) && caller.process() == Ok(journal.process))?;
        Some(journals.swap_remove(index))
    }

    /// Notes that the caller has made or removed something.
    pub(in crate::jail::broker) fn note_step(&self, caller: Caller, step: Step) {
        let (Step::Made { path, .. } | Step::RemovedFolder(path) | Step::SetAside { path, .. }) = &step;
        if path.ends_with("index.lock") && caller.is_git() {
            self.close_journal(caller, path);
            if let (Ok(process), Ok(work_tree)) = (caller.process(), caller.work_tree()) {
                lock(&self.git).journals.push(Journal { process, lock: path.clone(), work_tree, steps: Vec::new() });
            }
        } else if let Some(mut journal) = self.take_journal(caller, path) {
            journal.steps.push(step);
            lock(&self.git).journals.push(journal);
        }
    }

    /// Moves a file that git is about to remove out of the way instead. Returns whether it did.
    pub(in crate::jail::broker) fn set_aside(&self, caller: Caller, path: &Path) -> bool {
        let Some(mut journal) = self.take_journal(caller, path) else { return false };
        let folder = journal.holding_folder();
        let held = folder.join(journal.steps.len().to_string());
        let _ = self.change_name(caller, NameChange::MakeFolder { at: at(&folder), mode: 0o700 });
        let is_moved = self.change_name(caller, NameChange::Rename { from: at(path), to: at(&held), flags: 0 }).is_ok();
        journal.steps.extend(is_moved.then(|| Step::SetAside { path: path.into(), held }));
        lock(&self.git).journals.push(journal);
        is_moved
    }

    /// The lock at `path` is gone, so what was done under it stands.
    pub(in crate::jail::broker) fn close_journal(&self, caller: Caller, path: &Path) {
        let closed: Vec<Journal> = lock(&self.git).journals.extract_if(.., |journal| journal.lock == path).collect();
        for journal in closed {
            let held = journal.steps.iter().filter_map(|step| {
                if let Step::SetAside { held, .. } = step { Some((held.clone(), false)) } else { None }
            });
            for (path, is_folder) in held.chain([(journal.holding_folder(), true)]) {
                let _ = self.change_name(caller, NameChange::Remove { at: at(&path), is_folder });
            }
        }
    }

    /// The caller was refused a write at `path`. If that is git in mid-checkout, undoes its work and ends it.
    pub(in crate::jail::broker) fn undo_checkout(&self, caller: Caller, path: &Path) {
        let Some(journal) = self.take_journal(caller, path) else { return };
        let emptied = Step::Made { path: journal.holding_folder(), is_folder: true };
        for step in journal.steps.iter().rev().chain([&emptied]) {
            let _ = self.change_name(
                caller,
                match step {
                    Step::Made { path, is_folder } => NameChange::Remove { at: at(path), is_folder: *is_folder },
                    Step::RemovedFolder(path) => NameChange::MakeFolder { at: at(path), mode: 0o777 },
                    Step::SetAside { path, held } => NameChange::Rename { from: at(held), to: at(path), flags: 0 },
                },
            );
        }
        // On this signal git removes its own locks. It arrives before git's next instruction.
        let _ = kill(journal.process, Signal::SIGTERM);
        self.report(Stop::Checkout { path: shown(path) });
    }
}
