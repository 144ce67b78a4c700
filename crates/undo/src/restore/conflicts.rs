//! Finds what stands in the way of an undo. Nothing here changes a file.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::actions::{Actions, NameAction, Work};
use super::git::{ObjectCheck, later_use_of_ref};
use super::is_granted;
use crate::file::{FileKind, children, state_at};
use crate::fingerprint::Fingerprint;
use crate::kept::KeptVersion;
use crate::net::{Name, NetChanges, Outcome, RemovedName};
use crate::step::{Step, nanoseconds_at};
use crate::store::Entry;

/// A call that was killed has not noted what it left in its files. A file counts as the call's own
/// if it was last written no later than this after the call's last step.
const KILLED_CALL_GRACE: Duration = Duration::from_secs(1);

/// A later kind outweighs an earlier one at the same path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ConflictKind {
    /// The user or a later call has changed the file, or has put another in its place.
    Changed,
    /// There is no copy of what the file held.
    NotKept,
    /// The file would name objects that the repository no longer has.
    ObjectsGone,
    /// The journal names a path that its call could not write.
    OutsideGrants,
}

pub struct Conflict {
    pub path: PathBuf,
    pub kind: ConflictKind,
}

struct Check<'a> {
    net: &'a NetChanges,
    actions: &'a Actions<'a>,
    grants: &'a [PathBuf],
    /// For each entry's folder, the latest time at which its call can have written a file.
    deadlines: HashMap<&'a Path, i64>,
    objects: ObjectCheck,
    found: BTreeMap<PathBuf, ConflictKind>,
}

pub fn find(
    net: &NetChanges,
    entries: &[&Entry],
    others: &[&Entry],
    grants: &[PathBuf],
) -> io::Result<Vec<Conflict>> {
    let actions = Actions::of(net);
    let mut deadlines = HashMap::new();
    for entry in entries {
        let deadline = nanoseconds_at(entry.last_written()? + KILLED_CALL_GRACE);
        deadlines.insert(entry.folder.as_path(), deadline);
    }
    let mut check = Check {
        net,
        actions: &actions,
        grants,
        deadlines,
        objects: ObjectCheck::default(),
        found: BTreeMap::new(),
    };

    for action in &actions.names {
        check.name(action).or_else(pass_if_locked)?;
    }
    for removed in actions.to_restore.values() {
        check.removed_name(removed).or_else(pass_if_locked)?;
    }
    for path in &actions.removed_twice {
        check.add(path, ConflictKind::Changed);
    }
    check.handovers();
    check.calls_that_ran_alongside(entries, others)?;

    let found = check.found.into_iter();
    Ok(found.map(|(path, kind)| Conflict { path, kind }).collect())
}

/// A call may leave a folder that nobody can enter. What lies there has not changed since, unless
/// the folder's mode has.
fn pass_if_locked(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::PermissionDenied {
        return Ok(());
    }
    Err(error)
}

impl Check<'_> {
    fn add(&mut self, path: &Path, kind: ConflictKind) {
        let found = self.found.entry(path.into()).or_insert(kind);
        *found = kind.max(*found);
    }

    fn require_granted(&mut self, path: &Path) {
        if !is_granted(self.grants, path) {
            self.add(path, ConflictKind::OutsideGrants);
        }
    }

    /// Checks that `version` is at hand, and may be put at `path`.
    fn require_restorable(&mut self, path: &Path, version: &KeptVersion) -> io::Result<()> {
        self.require_granted(path);
        if !version.is_whole() {
            self.add(path, ConflictKind::NotKept);
        } else if self.objects.lacks_objects(self.net, path, version)? {
            self.add(path, ConflictKind::ObjectsGone);
        }
        Ok(())
    }

    fn name(&mut self, action: &NameAction<'_>) -> io::Result<()> {
        let &NameAction { path, name, work } = action;
        self.require_granted(path);

        let mut before = None;
        if let Some(origin) = &name.origin {
            let version = &self.net.original(origin).before;
            if matches!(work, Work::Repair { content: true, .. }) {
                self.require_restorable(path, version)?;
            }
            if work.moves() {
                self.require_granted(&origin.path);
                self.require_free(&origin.path, version)?;
            } else {
                before = Some(version);
            }
        } else if work == Work::Replace {
            let removed = self.actions.to_restore[self.net.inherited_origin(path).as_path()];
            before = Some(&self.net.original(&removed.origin).before);
        } else if let Some(after) = self.net.after(name)
            && let Some(user) = later_use_of_ref(self.net, path, after.state.modified)
        {
            self.add(&user, ConflictKind::Changed);
        }

        let is_unchanged = match Fingerprint::at(path)? {
            Some(present) => {
                self.is_as_left(name, work, &present)
                    || before.is_some_and(|before| present.matches(&before.fingerprint(path)))
            }
            None => !needs_its_file(name, work),
        };
        if !is_unchanged {
            self.add(path, ConflictKind::Changed);
        }
        Ok(())
    }

    fn is_as_left(&self, name: &Name, work: Work, present: &Fingerprint) -> bool {
        if present.state.kind != name.kind || name.outcome == Outcome::Missing {
            return false;
        }
        let sets_mode = matches!(work, Work::Repair { mode: true, .. });
        if name.kind == FileKind::Folder && !sets_mode {
            return true;
        }
        match self.net.after(name) {
            Some(after) => present.matches(after),
            None => {
                let deadline = self.deadlines.get(&*name.source).copied().unwrap_or(0);
                name.kind == FileKind::Folder || present.state.modified <= deadline
            }
        }
    }

    fn removed_name(&mut self, removed: &RemovedName) -> io::Result<()> {
        let origin = removed.origin.path.as_path();
        let original = self.net.original(&removed.origin);
        self.require_restorable(origin, &original.before)?;
        if !self.actions.replaced.contains(origin) {
            self.require_free(origin, &original.before)?;
        }

        // The file's other names are repaired along with this one.
        if original.is_written
            && let Some(link) = &removed.link
            && let Some(present) = Fingerprint::at(link)?
            && let Some(left) = self.net.last_look_at(present.state.id)
            && !present.matches(left)
            && !present.matches(&original.before.fingerprint(origin))
        {
            self.add(origin, ConflictKind::Changed);
        }
        Ok(())
    }

    /// Checks that nothing will be at `origin` once the new and the moved names are gone, unless it
    /// is the same as `version`.
    fn require_free(&mut self, origin: &Path, version: &KeptVersion) -> io::Result<()> {
        let (place, moved_folder) = self.actions.present_place(origin);
        let mut on_the_way: Vec<&Path> = place
            .ancestors()
            .take_while(|path| Some(*path) != moved_folder)
            .collect();
        on_the_way.reverse();

        for path in on_the_way {
            if !is_granted(self.grants, path) {
                continue;
            }
            let name = self.net.names.get(path);
            if name.is_some_and(|name| self.will_vacate(path, name)) {
                return Ok(());
            }
            let Some(state) = state_at(path)? else {
                return Ok(());
            };

            let is_free = if path != place {
                state.is_folder()
            } else if state.is_folder() {
                // A folder that is made again may be the one that is there. One that moves may not.
                let is_made_again = self.actions.to_restore.contains_key(origin);
                (is_made_again && version.version.state.is_folder())
                    || self.will_be_emptied(path)?
            } else {
                let present = Fingerprint::at(path)?;
                self.actions.to_restore.contains_key(origin)
                    && present.is_some_and(|present| present.matches(&version.fingerprint(path)))
            };
            if !is_free {
                self.add(path, ConflictKind::Changed);
                return Ok(());
            }
        }
        Ok(())
    }

    /// Whether a name goes, whatever it holds.
    fn will_vacate(&self, path: &Path, name: &Name) -> bool {
        if name.is_new() {
            return name.kind != FileKind::Folder && name.outcome != Outcome::Missing;
        }
        self.net.has_moved(path, name)
    }

    /// Whether `folder` is new, and holds nothing that stays.
    fn will_be_emptied(&self, folder: &Path) -> io::Result<bool> {
        if !self.net.names.get(folder).is_some_and(Name::is_new) {
            return Ok(false);
        }
        for child in children(folder)? {
            let name = self.net.names.get(&child.path);
            let goes = name.is_some_and(|name| self.will_vacate(&child.path, name))
                || (child.is_folder && self.will_be_emptied(&child.path)?);
            if !goes {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Finds the files that someone else changed between two of the entries.
    fn handovers(&mut self) {
        for handover in &self.net.handovers {
            let found = handover.found.fingerprint(&handover.path);
            if !handover.left.has_content_of(&found) {
                self.add(&handover.path, ConflictKind::Changed);
            }
        }
    }

    /// A call that ran alongside may have changed a file before the entry took its last look at it.
    fn calls_that_ran_alongside(
        &mut self,
        entries: &[&Entry],
        others: &[&Entry],
    ) -> io::Result<()> {
        for entry in entries {
            let ended = entry.last_written()?;
            let mut alongside = Vec::new();
            for other in others {
                if other.started() < ended
                    && other
                        .last_written()
                        .is_ok_and(|time| time > entry.started())
                {
                    alongside.push(other);
                }
            }
            if alongside.is_empty() {
                continue;
            }

            let own_changes = last_changes(entry)?;
            for other in alongside {
                for (path, time) in last_changes(other)? {
                    if own_changes.get(&path).is_some_and(|own| *own < time)
                        && self
                            .net
                            .names
                            .get(&path)
                            .is_some_and(|name| name.kind != FileKind::Folder)
                    {
                        self.add(&path, ConflictKind::Changed);
                    }
                }
            }
        }
        Ok(())
    }
}

/// Whether it is a conflict if nothing is at the name's path any more.
fn needs_its_file(name: &Name, work: Work) -> bool {
    match work {
        Work::Remove => false,
        // A call that was killed may not have got as far as to create the file.
        Work::Replace => name.outcome != Outcome::Unsettled,
        Work::Repair {
            content,
            mode,
            place,
        } => content || mode || place,
    }
}

/// When an entry last wrote, or put something at, each path.
fn last_changes(entry: &Entry) -> io::Result<HashMap<PathBuf, i64>> {
    let mut times = HashMap::new();
    for operation in entry.operations()? {
        for step in operation.steps {
            if let Step::Created { path, .. }
            | Step::Written { path, .. }
            | Step::Renamed { to: path, .. } = step
            {
                times.insert(path, operation.time);
            }
        }
    }
    Ok(times)
}
