//! Has the gateway decide on what is [held](super::held) for a git command, and acts on the answer.
//!
//! That happens when git is about to save its index, and so before it moves `HEAD`; or for a git
//! that takes no lock, before any other program's call. The whole jail waits meanwhile, so nothing
//! in it sees the work tree half changed.

use std::io;
use std::mem;
use std::os::fd::AsFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_protocol::lock;
use ravenclaws_provenance::FileVersion;
use ravenclaws_sys::channel;

use super::held::HeldCheckout;
use crate::broker::Broker;
use crate::broker::caller::CallingThread;
use crate::broker::git::is_git;
use crate::broker::operation::{FileOperation, FinalLink, NameChange, PathAt};
use crate::broker::resolve::resolve;
use crate::checkout::{
    CheckoutPermit, GuardedChange, GuardedCheckout, from_attachment, to_attachment,
};
use crate::spec::{HelperEvent, Violation};
use crate::tree::{ancestors, descendants};

impl Broker {
    /// Call this before each operation. Returns whether the operation has been carried out.
    pub(in crate::broker) fn settle_before(
        &self,
        caller: CallingThread,
        operation: &FileOperation,
    ) -> nix::Result<bool> {
        let resolved = |at| resolve(&self.policy.rules, caller, at, FinalLink::NoFollow);
        // Git looks for a new link by its name, so that cannot wait.
        if let FileOperation::Name(NameChange::Symlink { contents, at }) = operation
            && is_git(caller)
            && self.hold_link(caller, &resolved(at)?, contents)
        {
            self.settle_so_far(caller)?;
            return Ok(true);
        }
        if lock(&self.guarded.checkouts).is_empty() {
            return Ok(false);
        }

        // A name that git takes to be free must be so before it goes to another type of file.
        let is_name_taken = match operation {
            FileOperation::Name(NameChange::Mkdir { at, .. } | NameChange::Symlink { at, .. }) => {
                resolved(at).is_ok_and(|target| self.seems_removed(caller, &target.path))
            }
            FileOperation::Open { at, flags, .. } if flags.contains(OFlag::O_EXCL) => resolved(at)
                .is_ok_and(|target| {
                    target.is_directory() && self.seems_removed(caller, &target.path)
                }),
            _ => false,
        };
        if is_name_taken {
            self.settle_so_far(caller)?;
        }

        if let FileOperation::Name(NameChange::Rename { from: at, .. } | NameChange::Unlink(at)) =
            operation
            && is_index_lock(at)
            && let Some(mut held) = self.take_held(caller.process()?)
        {
            self.settle(&mut held)?;
            if let Ok(new_index) = resolved(at)
                && self.policy.allows(&new_index.path, Access::Write)
            {
                // If this fails, git reads the files again to find that they are unchanged.
                let _ = self.mend_stat_data(caller, &new_index, &held.written);
            }
            // A rebase saves its index again from memory, with the same wrong stat data.
            let mut next_step = HeldCheckout::new(held.git);
            next_step.written = mem::take(&mut held.written);
            self.hand_to_stash(held);
            lock(&self.guarded.checkouts).push(next_step);
        }
        Ok(false)
    }

    /// Nothing tells the broker when a process ends, so this runs before each call, and once the
    /// jail has ended.
    pub(in crate::broker) fn settle_ended_checkouts(&self) {
        let ended: Vec<HeldCheckout> = lock(&self.guarded.checkouts)
            .extract_if(.., |held| !is_git(CallingThread::new(held.git)))
            .collect();
        for mut held in ended {
            if self.settle(&mut held).is_ok() {
                self.hand_to_stash(held);
            }
        }
    }

    /// Forgets what is held for `git`, and undoes what has been done for it.
    pub(in crate::broker) fn abandon_checkout(&self, git: Pid) {
        if let Some(held) = self.take_held(git) {
            self.take_back(held.applied);
        }
    }

    fn take_held(&self, git: Pid) -> Option<HeldCheckout> {
        let mut checkouts = lock(&self.guarded.checkouts);
        let index = checkouts.iter().position(|held| held.git == git)?;
        Some(checkouts.swap_remove(index))
    }

    fn settle_so_far(&self, caller: CallingThread) -> nix::Result<()> {
        if let Some(mut held) = self.take_held(caller.process()?) {
            self.settle(&mut held)?;
            lock(&self.guarded.checkouts).push(held);
        }
        Ok(())
    }

    /// A later step of a stash may still be refused, and this one is then undone with it.
    fn hand_to_stash(&self, step: HeldCheckout) {
        if step.is_stash_step
            && let Some(stash) = step.parent
        {
            let mut held = self
                .take_held(stash)
                .unwrap_or_else(|| HeldCheckout::new(stash));
            held.applied.extend(step.applied);
            lock(&self.guarded.checkouts).push(held);
        }
    }

    /// Carries out what is held, or else undoes all of git's work and ends it.
    fn settle(&self, held: &mut HeldCheckout) -> nix::Result<()> {
        let Err(error) = self.decide_and_apply(held) else {
            return Ok(());
        };

        self.take_back(mem::take(&mut held.applied));
        self.roll_back_process(held.git, held.parent);
        if is_git(CallingThread::new(held.git)) {
            let _ = kill(held.git, Signal::SIGTERM);
        } else if let Some(parent) = held.parent {
            // A git that has ended has told its parent that all went well, and the next step has begun.
            end_with_descendants(parent);
        }

        let is_refusal = error.kind() == io::ErrorKind::ConnectionRefused;
        self.policy.report(Violation::CheckoutUndone {
            error: (!is_refusal).then(|| error.to_string()),
        });
        Err(Errno::EACCES)
    }

    fn decide_and_apply(&self, held: &mut HeldCheckout) -> io::Result<()> {
        held.close_file()?;
        let files = mem::take(&mut held.files);
        let paths = &self.policy.rules.paths;

        let mut changes = Vec::new();
        for (path, file) in &files {
            let before = FileVersion::read(path)?;
            let after = file.as_ref().map(|file| file.version.clone());
            if before == after {
                continue;
            }
            let guard = match paths.check(path, Access::Read) {
                Err(secret @ PathRefusal::Secret(_)) => Some(secret),
                _ => paths.guard_against(path, Access::Write),
            };
            changes.push(GuardedChange {
                path: path.clone(),
                guard: guard.ok_or(Errno::EACCES)?,
                before,
                after,
            });
        }

        let checkout = GuardedCheckout {
            changes,
            command: held.command,
        };
        if !checkout.changes.is_empty() {
            let permit = ask_gateway(&checkout)?;
            paths.protected_paths.later_scripts.add(permit.scripts);
        }
        for change in checkout.changes {
            let file = files[&change.path].as_ref();
            held.applied
                .push(self.apply_change(&change.path, change.before, file)?);
        }
        for directory in mem::take(&mut held.directories) {
            held.applied.extend(self.remove_directory(directory));
        }
        Ok(())
    }
}

/// It goes through the jail's own processes, since the id of one that has ended may have gone to another.
fn end_with_descendants(top: Pid) {
    let mut ending = descendants();
    ending.retain(|process| *process == top || ancestors(*process).any(|it| it == top));
    for process in ending {
        let _ = kill(process, Signal::SIGTERM);
    }
}

fn is_index_lock(at: &PathAt) -> bool {
    let path = at.path.as_deref().map(Path::new);
    path.is_some_and(|path| path.ends_with("index.lock"))
}

/// Waits for the answer, as long as a person may take. A no is `ConnectionRefused`.
fn ask_gateway(checkout: &GuardedCheckout) -> io::Result<CheckoutPermit> {
    let (our_end, gateway_end) = channel::pair()?;
    let attachment = to_attachment(checkout)?;
    let event = serde_json::to_vec(&HelperEvent::Checkout)?;
    // The helper's standard input is its control socket.
    channel::send(
        io::stdin(),
        &event,
        &[attachment.as_fd(), gateway_end.as_fd()],
    )?;
    drop(gateway_end);

    let (_, mut attached) = channel::receive(&our_end)?;
    from_attachment(attached.pop().ok_or(io::ErrorKind::ConnectionRefused)?)
}
