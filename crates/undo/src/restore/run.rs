//! Carries out the actions of an undo, in an order in which each finds its place free:
//!
//! 1. Folders that have been locked are opened.
//! 2. From the inside out: new names go, contents are repaired, and moved names are set aside.
//! 3. From the outside in: removed names are made again, and moved ones go back.
//! 4. From the inside out: folders get their modes.
//!
//! A restored file has the present as its time, so that build tools see that it has changed.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use ravenclaws_policy::paths::temp_file_name;

use super::actions::{Actions, NameAction, Work};
use super::siblings::Siblings;
use super::tree::{OWNER_ALL, TreeEditor, safe_mode};
use crate::file::{FileId, FileKind, FileState, state_at};
use crate::fingerprint::Fingerprint;
use crate::kept::KeptVersion;
use crate::net::{NetChanges, Origin, RemovedName};

/// What goes back to an origin.
enum Returning<'a> {
    Removed(&'a RemovedName),
    /// A moved name, which waits at this path.
    SetAside(PathBuf),
}

struct Restoration<'a, 'b> {
    net: &'a NetChanges,
    actions: &'a Actions<'a>,
    tree: &'a mut TreeEditor<'b>,
    returning: BTreeMap<&'a Path, Returning<'a>>,
    /// The state that each folder is to have in the end, by its path in the end.
    folder_modes: BTreeMap<PathBuf, FileState>,
    /// For each file that had several names, one that has been made again.
    restored_files: HashMap<FileId, &'a Path>,
    siblings: Siblings<'b>,
    /// The new names that go back whole to where they lay in a rebuildable folder.
    going_back: HashMap<&'a Path, &'a Path>,
    /// The origins of those, and where each waits.
    returning_to_left_out: Vec<(&'a Path, PathBuf)>,
    remaining_folders: Vec<PathBuf>,
}

/// Returns the new folders that stay, because they hold other files.
pub fn take_back(
    net: &NetChanges,
    actions: &Actions<'_>,
    tree: &mut TreeEditor<'_>,
) -> io::Result<Vec<PathBuf>> {
    let removed_files = net.removed.iter().map(|removed| removed.origin.file);
    let mut undo = Restoration {
        siblings: Siblings::new(tree.grants, removed_files),
        going_back: HashMap::new(),
        returning_to_left_out: Vec::new(),
        net,
        actions,
        tree,
        returning: BTreeMap::new(),
        folder_modes: BTreeMap::new(),
        restored_files: HashMap::new(),
        remaining_folders: Vec::new(),
    };

    for action in &actions.names {
        undo.open_folder(action).map_err(at(action.path))?;
        undo.find_way_back(action);
    }
    for action in actions.names.iter().rev() {
        undo.take_back_name(action).map_err(at(action.path))?;
    }

    for (origin, removed) in &actions.to_restore {
        undo.returning
            .entry(origin)
            .or_insert(Returning::Removed(removed));
    }
    for (origin, returning) in std::mem::take(&mut undo.returning) {
        let returned = match returning {
            Returning::Removed(removed) => undo.make_again(removed),
            Returning::SetAside(waiting) => undo.move_back(&waiting, origin),
        };
        returned.map_err(at(origin))?;
    }

    undo.returning_to_left_out.sort();
    for (origin, waiting) in std::mem::take(&mut undo.returning_to_left_out) {
        undo.return_to_left_out(&waiting, origin)
            .map_err(at(origin))?;
    }

    for (path, state) in undo.folder_modes.iter().rev() {
        undo.tree.restore_mode(path, state).map_err(at(path))?;
    }
    undo.remaining_folders
        .retain(|folder| !actions.to_restore.contains_key(folder.as_path()) && folder.is_dir());
    Ok(undo.remaining_folders)
}

/// Adds the path to an error.
fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

impl<'a> Restoration<'a, '_> {
    fn open_folder(&mut self, action: &NameAction<'a>) -> io::Result<()> {
        if action.name.kind != FileKind::Folder {
            return Ok(());
        }
        let Some(state) = state_at(action.path)?.filter(FileState::is_folder) else {
            return Ok(());
        };

        if let Some(origin) = &action.name.origin {
            let final_state = match action.work {
                Work::Repair { mode: true, .. } => self.net.original(origin).before.version.state,
                _ => state,
            };
            self.folder_modes.insert(origin.path.clone(), final_state);
        }

        if state.mode & OWNER_ALL != OWNER_ALL {
            self.tree
                .set_mode(action.path, &state, state.mode | OWNER_ALL)?;
        }
        Ok(())
    }

    /// What was moved out of a rebuildable folder goes back, unless its place has been taken.
    fn find_way_back(&mut self, action: &NameAction<'a>) {
        if let Some(origin) = action.name.left_out_origin.as_deref()
            && matches!(state_at(origin), Ok(None))
            && matches!(state_at(action.path), Ok(Some(_)))
        {
            self.going_back.insert(action.path, origin);
        }
    }

    /// Ends the way back of what was moved out of a rebuildable folder.
    fn return_to_left_out(&mut self, waiting: &Path, origin: &Path) -> io::Result<()> {
        let mut is_free = state_at(origin)?.is_none();
        for folder in origin
            .ancestors()
            .skip(1)
            .filter(|folder| folder.parent().is_some())
        {
            is_free &= state_at(folder)?.is_none_or(|state| state.is_folder());
        }
        if is_free {
            self.move_back(waiting, origin)
        } else {
            self.tree.remove_all(waiting)
        }
    }

    /// Moves `path` out of the way of the undo, and returns where it waits.
    fn set_aside(&mut self, path: &'a Path) -> io::Result<PathBuf> {
        let waiting = self.steady_folder_above(path).join(temp_file_name()?);
        self.tree.rename(path, &waiting)?;
        Ok(waiting)
    }

    fn is_carried_back(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|folder| self.going_back.contains_key(folder))
    }

    fn take_back_name(&mut self, action: &NameAction<'a>) -> io::Result<()> {
        let &NameAction { path, name, work } = action;
        let Work::Repair {
            content,
            mode,
            place,
        } = work
        else {
            return self.take_back_new_name(action);
        };
        let Some(origin) = &name.origin else {
            return self.take_back_new_name(action);
        };

        if content {
            self.repair_content(path, origin)?;
        }
        if mode && name.kind != FileKind::Folder {
            let before = &self.net.original(origin).before.version.state;
            // A file that the steps never saw may have names outside the grants.
            if let Some(state) = state_at(path)?
                && (!state.is_shared() || self.net.has_seen(state.id))
            {
                self.tree.restore_mode(path, before)?;
            }
        }
        if place && state_at(path)?.is_some() {
            let waiting = self.set_aside(path)?;
            self.returning
                .insert(&origin.path, Returning::SetAside(waiting));
        }
        Ok(())
    }

    /// Deals with a name that does not lead to an original file.
    fn take_back_new_name(&mut self, action: &NameAction<'a>) -> io::Result<()> {
        let &NameAction { path, name, work } = action;
        self.repair_through_new_name(path)?;
        if let Some(&origin) = self.going_back.get(path) {
            let waiting = self.set_aside(path)?;
            self.returning_to_left_out.push((origin, waiting));
        } else if work == Work::Remove && !self.is_carried_back(path) {
            self.remove_new(path, name.kind)?;
        }
        Ok(())
    }

    /// A new name may be the only way to a file that was changed by it, and that lives on.
    fn repair_through_new_name(&mut self, path: &Path) -> io::Result<()> {
        if let Some(state) = state_at(path)?
            && state.is_shared()
            && let Some(before) = self.net.original_of_file(state.id)
        {
            self.repair_linked_file(path, before)?;
        }
        Ok(())
    }

    fn remove_new(&mut self, path: &Path, kind: FileKind) -> io::Result<()> {
        let Some(state) = state_at(path)? else {
            return Ok(());
        };
        if state.is_folder() && kind != FileKind::Folder {
            return self.tree.clear(path);
        }
        match self.tree.remove(path, state.is_folder()) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
                self.remaining_folders
                    .retain(|inner| !inner.starts_with(path));
                self.remaining_folders.push(path.into());
                Ok(())
            }
            result => result,
        }
    }

    fn repair_content(&mut self, path: &Path, origin: &Origin) -> io::Result<()> {
        let before = &self.net.original(origin).before;
        // Only a forced undo gets here without a copy, and leaves that file as it is.
        if !before.is_whole() {
            return Ok(());
        }

        match state_at(path)? {
            // A file that the call did not write may have names outside the grants.
            Some(state) if state.id == origin.file => {
                match self.tree.overwrite(path, &state, before) {
                    Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {}
                    result => return result,
                }
            }
            Some(state) if state.is_folder() => self.tree.clear(path)?,
            Some(_) => {}
            None => self.tree.make_parent(path)?,
        }
        self.tree.put(path, before, None)
    }

    /// The nearest folder above `path` that the undo neither moves nor removes.
    fn steady_folder_above(&self, path: &'a Path) -> &'a Path {
        let mut outermost_unsteady = path;
        for folder in path.ancestors() {
            if let Some(name) = self.net.names.get(folder)
                && (name.is_new() || self.net.has_moved(folder, name))
            {
                outermost_unsteady = folder;
            }
        }
        outermost_unsteady.parent().unwrap_or(outermost_unsteady)
    }

    fn move_back(&mut self, waiting: &Path, origin: &Path) -> io::Result<()> {
        self.tree.make_parent(origin)?;
        self.tree.clear(origin)?;
        self.tree.rename(waiting, origin)
    }

    fn make_again(&mut self, removed: &'a RemovedName) -> io::Result<()> {
        let path = removed.origin.path.as_path();
        let before = &self.net.original(&removed.origin).before;
        let state = before.version.state;
        if state.is_folder() {
            // A folder that the user has made there since keeps its mode.
            let is_users = state_at(path)?.is_some_and(|present| present.is_folder())
                && !self.net.names.contains_key(path);
            if !is_users {
                self.folder_modes.insert(path.into(), state);
            }
            return self.tree.make_folder(path);
        }
        if !before.is_whole() {
            return Ok(());
        }

        let same_file = self.same_file_as(removed)?;
        if let Some(present) = Fingerprint::at(path)? {
            let is_replaceable = self.actions.replaced.contains(path) && !present.state.is_folder();
            let is_as_before = present.matches(&before.fingerprint(path));
            let must_be_linked = is_replaceable && same_file.is_some();
            if is_as_before && !must_be_linked {
                return Ok(());
            }
            if !is_replaceable {
                self.tree.clear(path)?;
            } else if must_be_linked {
                // A rename between two names of one file would do nothing.
                self.tree.remove(path, false)?;
            }
        }

        self.tree.make_parent(path)?;
        self.tree.put(path, before, same_file.as_deref())?;
        if same_file.is_some() {
            self.repair_linked_file(path, before)?;
        }
        if same_file.is_some() || state.is_shared() {
            self.restored_files.insert(state.id, path);
        }
        Ok(())
    }

    /// A name of the file that `removed` led to, if the file lives on and may be linked to again.
    fn same_file_as(&mut self, removed: &RemovedName) -> io::Result<Option<PathBuf>> {
        let before = &self.net.original(&removed.origin).before;
        let state = &before.version.state;
        if let Some(&restored) = self.restored_files.get(&state.id) {
            return Ok(Some(restored.into()));
        }
        let mut link = removed
            .link
            .clone()
            .filter(|link| link.symlink_metadata().is_ok());
        if link.is_none() && state.is_shared() {
            link = self.siblings.name_of(state.id);
        }
        let Some(link) = link else {
            return Ok(None);
        };
        let Some(present) = Fingerprint::at(&link)? else {
            return Ok(None);
        };

        // What someone else has made of the file since is theirs, so this name gets a copy.
        let last_look = self.net.last_look_at(present.state.id);
        let is_ours_to_repair = match last_look {
            Some(left) => present.matches(left),
            None => self.net.original(&removed.origin).is_written,
        };
        let is_safe = present.state.mode == safe_mode(&present.state);
        let is_intact = present.matches(&before.fingerprint(&removed.origin.path));
        Ok((is_safe && (is_intact || is_ours_to_repair)).then_some(link))
    }

    /// Repairs the very file at `path`, and so repairs its other names too.
    fn repair_linked_file(&mut self, path: &Path, before: &KeptVersion) -> io::Result<()> {
        let Some(present) = Fingerprint::at(path)? else {
            return Ok(());
        };
        if before.is_whole() && !present.has_content_of(&before.fingerprint(path)) {
            self.tree.overwrite(path, &present.state, before)?;
        }
        self.tree.restore_mode(path, &before.version.state)
    }
}
