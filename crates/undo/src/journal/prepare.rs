//! Turns a change that is about to be made into the steps that record it, and keeps what they need.

use std::fs;
use std::path::{Path, PathBuf};

use ravenclaws_sys::files::descriptor_path;

use super::Change;
use super::coverage::{Coverage, has_listed_name};
use super::keeper::Keeper;
use crate::error::KeepError;
use crate::file::{FileId, FileKind, FileState, Location, Place, children, rebase, state_at};
use crate::fingerprint::Fingerprint;
use crate::net::{NetChanges, Outcome};
use crate::raw_path::RawPath;
use crate::step::Step;

/// A name that no file can have. An exchange is recorded as three renames, by way of this one.
const EXCHANGE_NAME: &str = "\0";

/// One change on its way into the journal.
pub struct Preparation<'a> {
    keeper: &'a mut Keeper,
    coverage: &'a mut Coverage,
    net: &'a NetChanges,
    pub steps: Vec<Step>,
    /// The files that count as new once the change has been made.
    pub new_files: Vec<FileId>,
    /// The files that will have no name left.
    pub ending_files: Vec<FileId>,
}

impl<'a> Preparation<'a> {
    pub fn new(keeper: &'a mut Keeper, coverage: &'a mut Coverage, net: &'a NetChanges) -> Self {
        Self {
            keeper,
            coverage,
            net,
            steps: Vec::new(),
            new_files: Vec::new(),
            ending_files: Vec::new(),
        }
    }

    pub fn add(&mut self, change: Change<'_>) -> Result<(), KeepError> {
        match change {
            Change::Create(place, kind) => {
                self.create(place.path, kind);
                Ok(())
            }
            Change::Write(place) => self.write(place),
            Change::SetMode(place) => self.set_mode(place),
            Change::Remove(place) => self.remove(place),
            Change::RemoveLater(place) => self.reserve(place),
            Change::Link { from, to } => self.link(from, to),
            Change::Rename { from, to } => self.rename(from, to, false),
            Change::Exchange(first, second) => self.rename(first, second, true),
        }
    }

    fn create(&mut self, path: &Path, kind: FileKind) {
        if kind != FileKind::Special && self.coverage.covers(path, kind == FileKind::Folder) {
            self.coverage.remember(path);
            self.steps.push(Step::Created {
                path: path.into(),
                kind,
                from: None,
            });
        }
    }

    fn write(&mut self, place: Place<'_>) -> Result<(), KeepError> {
        let Some(state) = self.state_to_change(place)? else {
            return Ok(());
        };
        let name = self.net.names.get(place.path);
        let is_recorded = name.is_some_and(|name| name.outcome == Outcome::Unsettled)
            && self.keeper.is_free_to_write(state.id);
        if state.kind != FileKind::File || is_recorded {
            return Ok(());
        }

        self.coverage.remember(place.path);
        self.note_outside_edit(place, &state);
        let before = self.keeper.copied_version(place, &state)?;
        self.steps.push(Step::Written {
            path: place.path.into(),
            before,
        });
        Ok(())
    }

    /// In a long call, the user may edit a file between two of the call's changes to it. That
    /// version is then kept too.
    fn note_outside_edit(&mut self, place: Place<'_>, state: &FileState) {
        let name = self.net.names.get(place.path);
        let Some(left) = name.and_then(|name| self.net.after(name)) else {
            return;
        };
        // The call itself may have written a shared file, by another of its names.
        if state.kind != FileKind::File
            || state.is_shared()
            || left.state.is_shared()
            || left.state.has_size_and_time_of(state)
        {
            return;
        }

        let found = Fingerprint::of(place, *state);
        if left.digest.is_some() && !left.has_content_of(&found) {
            self.keeper.forget(state.id);
            let path = place.path.into();
            self.steps.push(Step::Edited { path, found });
        }
    }

    fn set_mode(&mut self, place: Place<'_>) -> Result<(), KeepError> {
        if let Some(state) = self.state_to_change(place)? {
            self.touch(place, &state)?;
        }
        Ok(())
    }

    fn touch(&mut self, place: Place<'_>, state: &FileState) -> Result<(), KeepError> {
        self.note_outside_edit(place, state);
        let before = self.keeper.version(place, state)?;
        self.steps.push(Step::Touched {
            path: place.path.into(),
            before,
        });
        Ok(())
    }

    /// The state of a file that is to be changed in place, unless the journal does not follow it.
    fn state_to_change(&mut self, place: Place<'_>) -> Result<Option<FileState>, KeepError> {
        let Some(state) = self.granted_state(place)? else {
            return Ok(None);
        };
        if !self.has_its_name(place, &state)? {
            return Ok(None);
        }
        // A file in a rebuildable folder may have another name outside it.
        let is_followed = self.coverage.covers(place.path, state.is_folder()) || state.is_shared();
        Ok(is_followed.then_some(state))
    }

    fn granted_state(&self, place: Place<'_>) -> Result<Option<FileState>, KeepError> {
        if !self.coverage.is_granted(place.path) {
            return Ok(None);
        }
        Ok(place
            .state()?
            .filter(|state| state.kind != FileKind::Special))
    }

    /// Whether a file that was reached through a descriptor still has the path of that descriptor.
    /// One that has not may be a file in the store, which must never change.
    fn has_its_name(&self, place: Place<'_>, state: &FileState) -> Result<bool, KeepError> {
        if place.name.is_some() {
            return Ok(true);
        }
        if fs::read_link(descriptor_path(place.folder))? == place.path {
            return Ok(true);
        }
        if state.kind == FileKind::File
            && state.links > 0
            && !self.keeper.is_free_to_write(state.id)
        {
            return Err(KeepError::Nameless);
        }
        Ok(false)
    }

    fn remove(&mut self, place: Place<'_>) -> Result<(), KeepError> {
        let Some(state) = self.granted_state(place)? else {
            return Ok(());
        };
        if !self.coverage.covers(place.path, state.is_folder())
            && !self.net.names.contains_key(place.path)
        {
            return Ok(());
        }

        self.coverage.remember(place.path);
        self.note_outside_edit(place, &state);
        self.steps.push(self.keeper.removal(place, &state, false)?);
        if !state.is_shared() {
            self.ending_files.push(state.id);
        }
        Ok(())
    }

    fn link(&mut self, from: Place<'_>, to: Place<'_>) -> Result<(), KeepError> {
        let Some(state) = from.state()? else {
            return Ok(());
        };
        if state.links == 0 {
            // This is a file from `O_TMPFILE`, which gets its first name.
            self.new_files.push(state.id);
        } else if self.coverage.is_granted(from.path)
            && self.has_its_name(from, &state)?
            && self.coverage.covers(from.path, false)
        {
            self.touch(from, &state)?;
        }
        self.create(to.path, state.kind);
        Ok(())
    }

    fn rename(&mut self, from: Place<'_>, to: Place<'_>, swaps: bool) -> Result<(), KeepError> {
        if !self.coverage.is_granted(from.path) && !self.coverage.is_granted(to.path) {
            return Ok(());
        }
        let Some(moved) = from.state()? else {
            return Ok(());
        };
        let target = to.state()?;
        if target.is_some_and(|target| target.id == moved.id) {
            return Ok(());
        }
        self.coverage.remember(from.path);
        self.coverage.remember(to.path);

        let moved_back = if swaps { target } else { None };
        let is_plain = self.is_plain_move(from.path, to.path, &moved)
            && moved_back.is_none_or(|target| self.is_plain_move(to.path, from.path, &target));
        if !swaps {
            self.remove(to)?;
        }

        if !is_plain {
            // Whatever leaves the journal's sight is removed, and whatever enters it is created.
            self.leave(from.path, moved.is_folder())?;
            if let Some(target) = moved_back {
                self.leave(to.path, target.is_folder())?;
                self.enter(to.path, from.path)?;
            }
            let first_created = self.steps.len();
            let goes_back = !swaps && self.is_older_and_left_out(from.path, &moved);
            self.enter(from.path, to.path)?;
            if goes_back
                && let Some(Step::Created { from: origin, .. }) = self.steps.get_mut(first_created)
            {
                *origin = Some(RawPath(from.path.into()));
            }
        } else if let Some(target) = moved_back {
            let aside = from.path.with_file_name(EXCHANGE_NAME);
            self.add_rename(from, &moved, from.path, &aside)?;
            self.add_rename(to, &target, to.path, from.path)?;
            self.add_rename(from, &moved, &aside, to.path)?;
        } else {
            self.add_rename(from, &moved, from.path, to.path)?;
        }

        if moved.is_folder() || swaps {
            self.coverage.forget_verdicts_in(from.path);
            self.coverage.forget_verdicts_in(to.path);
        }
        Ok(())
    }

    /// Whether a file lay in a rebuildable folder before the call, so that this may be its only copy.
    fn is_older_and_left_out(&mut self, path: &Path, state: &FileState) -> bool {
        self.coverage.is_granted(path)
            && !self.coverage.covers(path, state.is_folder())
            && !self.keeper.has_met(state.id)
    }

    /// Sets aside room for the file at `place`, which is about to be moved away and removed later.
    fn reserve(&mut self, place: Place<'_>) -> Result<(), KeepError> {
        match self.granted_state(place)? {
            Some(state) if self.coverage.covers(place.path, false) => self.keeper.reserve(&state),
            _ => Ok(()),
        }
    }

    fn add_rename(
        &mut self,
        place: Place<'_>,
        state: &FileState,
        from: &Path,
        to: &Path,
    ) -> Result<(), KeepError> {
        let is_followed = self.coverage.covers(place.path, state.is_folder())
            || self.net.paths_in(place.path).next().is_some();
        if is_followed {
            if from == place.path {
                self.note_outside_edit(place, state);
            }
            self.steps.push(Step::Renamed {
                from: from.into(),
                to: to.into(),
                file: state.id,
                before: self.keeper.version(place, state)?,
            });
        }
        Ok(())
    }

    /// Whether all that moves is followed at its new path just as it is at its old one.
    fn is_plain_move(&mut self, from: &Path, to: &Path, state: &FileState) -> bool {
        let is_covered = self.coverage.covers(from, state.is_folder());
        if is_covered != self.coverage.covers(to, state.is_folder()) {
            return false;
        }
        if !is_covered || !state.is_folder() {
            return true;
        }

        // A folder such as `build` may hold the user's work here, and be ignored there.
        let mut unread = vec![from.to_owned()];
        while let Some(folder) = unread.pop() {
            for child in children(&folder).unwrap_or_default() {
                let name = child.path.file_name().unwrap_or_default();
                if !child.is_folder || name == ".git" {
                    continue;
                }
                if has_listed_name(name) {
                    if self.coverage.is_rebuildable(&child.path) {
                        continue;
                    }
                    if self
                        .coverage
                        .may_become_rebuildable(&rebase(&child.path, from, to))
                    {
                        return false;
                    }
                }
                unread.push(child.path);
            }
        }
        true
    }

    /// Keeps `top` and all that it holds, as if it were removed.
    fn leave(&mut self, top: &Path, is_folder: bool) -> Result<(), KeepError> {
        let paths = self.covered_paths(top, is_folder, top)?;
        for path in paths.iter().rev() {
            let location = Location::open(path)?;
            if let Some(state) = self.granted_state(location.place())? {
                self.coverage.remember(path);
                self.steps
                    .push(self.keeper.removal(location.place(), &state, true)?);
            }
        }
        Ok(())
    }

    /// Records `top` and all that it holds as created at `to`.
    fn enter(&mut self, top: &Path, to: &Path) -> Result<(), KeepError> {
        let is_folder = state_at(top)?.is_some_and(|state| state.is_folder());
        for path in self.covered_paths(top, is_folder, to)? {
            if let Some(state) = state_at(&path)? {
                self.create(&rebase(&path, top, to), state.kind);
                if !state.is_shared() {
                    self.new_files.push(state.id);
                }
            }
        }
        Ok(())
    }

    /// The paths in `top` that would be covered if `top` were at `judged_at`, each folder before
    /// what it holds.
    fn covered_paths(
        &mut self,
        top: &Path,
        is_folder: bool,
        judged_at: &Path,
    ) -> Result<Vec<PathBuf>, KeepError> {
        let mut covered = Vec::new();
        let mut unread = vec![(top.to_owned(), is_folder)];
        while let Some((path, is_folder)) = unread.pop() {
            if !self
                .coverage
                .covers(&rebase(&path, top, judged_at), is_folder)
            {
                continue;
            }
            if is_folder {
                for child in children(&path)? {
                    unread.push((child.path, child.is_folder));
                }
            }
            covered.push(path);
        }
        Ok(covered)
    }
}
