//! Making, removing, linking and moving names for the caller.
//!
//! Guards go by path, so no change of name may carry a file out from under one, or into a guarded place.

use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, RenameFlags, renameat2};
use nix::sys::stat::{Mode, SFlag, mkdirat, mknodat};
use nix::unistd::{UnlinkatFlags, linkat, symlinkat, unlinkat};
use ravenclaws_policy::paths::Access;
use ravenclaws_sys::files::by_descriptor;

use super::caller::Caller;
use super::decode::{At, NameChange};
use super::git::{Change, Step};
use super::resolve::Place;
use super::{Broker, shown};
use crate::spec::Violation;

/// A turn lasts for one system call, so a wait this long means that its holder is stopped.
const TURN_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Turn<'a>(&'a std::fs::File);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl Broker {
    pub(super) fn change_name(&self, caller: Caller, change: NameChange) -> nix::Result<()> {
        // Another jail must not swap a file for a folder between our look at it and our move of it.
        let _turn = (!matches!(change, NameChange::Remove { .. }))
            .then(|| self.take_turn())
            .transpose()?;
        let vacant = |at: &At, access: Access| {
            let place = self
                .resolve(caller, at, false)
                .map_err(|errno| match errno {
                    // `mkdir link/`, where the link exists.
                    Errno::ENOTDIR if self.resolve(caller, at, true).is_ok() => Errno::EEXIST,
                    errno => errno,
                })?;
            if place.found.is_some() {
                return Err(Errno::EEXIST);
            }
            self.require_write(caller, &place.path, access)?;
            self.before_change(caller, &place.path, Change::Create)?;
            Ok(place)
        };
        let existing = |at: &At, follow: bool| {
            self.resolve(caller, at, follow)
                .and_then(|place| place.found.map(|_| place).ok_or(Errno::ENOENT))
        };
        match change {
            NameChange::MakeFolder { at, mode } => {
                let place = vacant(&at, Access::WriteFolder)?;
                mkdirat(&place.anchor, place.entry()?, caller.creation_mode(mode)?)?;
                self.report_if_in_shared_memory(&place);
                self.note_step(
                    caller,
                    Step::Made {
                        path: place.path,
                        is_folder: true,
                    },
                );
                Ok(())
            }
            NameChange::MakeNode { at, mode } => {
                let place = vacant(&at, Access::Write)?;
                mknodat(
                    &place.anchor,
                    place.entry()?,
                    SFlag::from_bits_truncate(mode),
                    caller.creation_mode(mode)?,
                    0,
                )
            }
            NameChange::Symlink { target, at } => {
                let place = vacant(&at, Access::Write)?;
                self.require_free(&place)?;
                symlinkat(target.as_os_str(), &place.anchor, place.entry()?)?;
                self.note_step(
                    caller,
                    Step::Made {
                        path: place.path,
                        is_folder: false,
                    },
                );
                Ok(())
            }
            NameChange::Link { from, to, follow } => {
                let (from, to) = (existing(&from, follow)?, vacant(&to, Access::Write)?);
                // The new name would be a way to write the file. Programs copy instead when told this.
                self.walls
                    .paths
                    .check(&from.path, Access::Write)
                    .map_err(|_| Errno::EXDEV)?;
                if self.is_kept_from(caller, &from.path) {
                    return Err(Errno::EXDEV);
                }
                self.require_same_store(&from, &to)?;
                let file = from.open(OFlag::O_PATH, Mode::empty())?;
                if nix::sys::stat::fstat(&file)?.st_mode & SFlag::S_IFMT.bits()
                    != SFlag::S_IFREG.bits()
                {
                    self.require_free(&to)?;
                }
                linkat(
                    AT_FDCWD,
                    &by_descriptor(&file),
                    &to.anchor,
                    to.entry()?,
                    AtFlags::AT_SYMLINK_FOLLOW,
                )
            }
            NameChange::Remove { at, is_folder } => {
                self.remove(caller, &existing(&at, false)?, is_folder)
            }
            NameChange::Rename { from, to, flags } => {
                let from = existing(&from, false)?;
                self.rename(caller, &from, &self.resolve(caller, &to, false)?, flags)
                    .map(|()| self.close_journal(&from.path))
            }
        }
    }

    /// Like `require`, for a write that may be part of a checkout.
    pub(super) fn require_write(
        &self,
        caller: Caller,
        path: &Path,
        access: Access,
    ) -> nix::Result<()> {
        self.require(path, access)
            .inspect_err(|_| self.undo_checkout(caller, path))
    }

    fn remove(&self, caller: Caller, place: &Place, is_folder: bool) -> nix::Result<()> {
        if place.is(SFlag::S_IFDIR) && !is_folder {
            return Err(Errno::EISDIR);
        }
        if !self.is_fresh_config(&place.path) {
            self.require_write(caller, &place.path, Access::of(true, is_folder))?;
        }
        self.before_change(caller, &place.path, Change::Remove)?;
        if is_folder {
            unlinkat(&place.anchor, place.entry()?, UnlinkatFlags::RemoveDir)?;
            let mode = place.found.map_or(0, |found| found.st_mode);
            self.note_step(
                caller,
                Step::RemovedFolder {
                    path: place.path.clone(),
                    mode,
                },
            );
        } else if !self.set_aside(caller, place) {
            unlinkat(&place.anchor, place.entry()?, UnlinkatFlags::NoRemoveDir)?;
            self.close_journal(&place.path);
        }
        Ok(())
    }

    pub(super) fn take_turn(&self) -> nix::Result<Turn<'_>> {
        let since = Instant::now();
        while self.turns.try_lock().is_err() {
            if since.elapsed() > TURN_WAIT {
                return Err(Errno::EBUSY);
            }
            std::thread::sleep(Duration::from_micros(50));
        }
        Ok(Turn(&self.turns))
    }

    fn rename(&self, caller: Caller, from: &Place, to: &Place, flags: u32) -> nix::Result<()> {
        let flags = RenameFlags::from_bits(flags).ok_or(Errno::EINVAL)?;
        if to.found.is_some() && flags.contains(RenameFlags::RENAME_NOREPLACE) {
            return Err(Errno::EEXIST);
        }
        if to.wants_folder && !from.is(SFlag::S_IFDIR) {
            return Err(Errno::ENOTDIR);
        }
        if flags.is_empty() && self.save_git_config(from, to)? {
            return Ok(());
        }
        self.require_move(from, to)?;
        if flags.contains(RenameFlags::RENAME_EXCHANGE) {
            self.require_move(to, from)?;
            self.before_change(caller, &to.path, Change::Remove)?;
        }
        self.before_move(caller, from, to)?;
        self.restore_index(caller, from, to)?;
        renameat2(
            from.anchor.as_fd(),
            from.entry()?,
            to.anchor.as_fd(),
            to.entry()?,
            flags,
        )
    }

    fn require_move(&self, from: &Place, to: &Place) -> nix::Result<()> {
        [from, to]
            .iter()
            .try_for_each(|place| self.require(&place.path, Access::Write))?;
        if !from.is(SFlag::S_IFREG) {
            [from, to]
                .iter()
                .try_for_each(|place| self.require_free(place))?;
        }
        if from.is(SFlag::S_IFDIR) && !self.walls.paths.guards_alike(&from.path, &to.path) {
            // As between two file systems: `mv` copies file by file, and each file is checked.
            return Err(Errno::EXDEV);
        }
        self.require_same_store(from, to)
    }

    /// Outside its package, a shared file could be changed in place.
    fn require_same_store(&self, from: &Place, to: &Place) -> nix::Result<()> {
        if self.is_in_shared_store(from) && !self.walls.paths.is_third_party(&to.path) {
            Err(Errno::EXDEV)
        } else {
            Ok(())
        }
    }

    fn require_free(&self, place: &Place) -> nix::Result<()> {
        if self.walls.paths.leads_to_guarded(&place.path) {
            self.report(Violation::Move {
                path: shown(&place.path),
            });
            return Err(Errno::EACCES);
        }
        Ok(())
    }
}
