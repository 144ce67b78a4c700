//! Works out what an undo has to do, from the journals alone. Both the check and the undo itself
//! go by this, so that nothing is done that was not checked.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::git::is_lasting_object;
use crate::file::{FileKind, rebase};
use crate::net::{Name, NetChanges, Outcome, RemovedName};

/// What is to be done with a name that is still there.
pub struct NameAction<'a> {
    pub path: &'a Path,
    pub name: &'a Name,
    pub work: Work,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    /// The name is new, and goes.
    Remove,
    /// The name is new, and a removed file is put in its place in one move.
    Replace,
    /// The name is an original one. What is not set needs no change.
    Repair {
        content: bool,
        mode: bool,
        place: bool,
    },
}

impl Work {
    pub fn moves(self) -> bool {
        matches!(self, Self::Repair { place: true, .. })
    }
}

pub struct Actions<'a> {
    /// By present path, each folder before what it holds.
    pub names: Vec<NameAction<'a>>,
    /// The removed names, by their origins.
    pub to_restore: BTreeMap<&'a Path, &'a RemovedName>,
    /// The origins whose places are held by names that are to be replaced.
    pub replaced: HashSet<&'a Path>,
    /// Origins from which two files were removed or moved, because someone else had made the second.
    pub removed_twice: Vec<&'a Path>,
    /// New names that stay, because the repository may have come to need them.
    pub lasting: HashSet<&'a Path>,
    /// The present paths of the names that have moved, by their origins.
    moved: HashMap<&'a Path, &'a Path>,
}

impl<'a> Actions<'a> {
    pub fn of(net: &'a NetChanges) -> Self {
        Self::sparing(net, |path| is_lasting_object(net, path))
    }

    /// Like [`Self::of`], but git's objects go like any other new file.
    pub fn all_of(net: &'a NetChanges) -> Self {
        Self::sparing(net, |_| false)
    }

    fn sparing(net: &'a NetChanges, is_lasting: impl Fn(&Path) -> bool) -> Self {
        let mut actions = Self {
            names: Vec::new(),
            to_restore: BTreeMap::new(),
            replaced: HashSet::new(),
            removed_twice: Vec::new(),
            lasting: HashSet::new(),
            moved: HashMap::new(),
        };
        for removed in &net.removed {
            let origin = removed.origin.path.as_path();
            if actions.to_restore.contains_key(origin) {
                actions.removed_twice.push(origin);
            } else {
                actions.to_restore.insert(origin, removed);
            }
        }

        for (path, name) in &net.names {
            if !name.is_new() {
                actions.add_original(net, path, name);
            } else if is_lasting(path) && !actions.to_restore.contains_key(path.as_path()) {
                actions.lasting.insert(path);
            } else if name.outcome != Outcome::Missing {
                actions.add_new(net, path, name);
            }
        }
        actions
    }

    fn add_new(&mut self, net: &'a NetChanges, path: &'a Path, name: &'a Name) {
        let mut work = Work::Remove;
        if name.kind != FileKind::Folder
            && !net.is_in_new_folder(path)
            && let Some(&removed) = self.to_restore.get(net.inherited_origin(path).as_path())
            && !net
                .original(&removed.origin)
                .before
                .version
                .state
                .is_folder()
        {
            self.replaced.insert(&removed.origin.path);
            work = Work::Replace;
        }
        self.names.push(NameAction { path, name, work });
    }

    fn add_original(&mut self, net: &'a NetChanges, path: &'a Path, name: &'a Name) {
        let Some(origin) = &name.origin else {
            return;
        };
        let before = &net.original(origin).before.version.state;
        let content = net.has_new_content(path, name);
        let mode = match net.after(name) {
            Some(after) => after.state.mode != before.mode,
            None => name.outcome == Outcome::Unsettled,
        };
        let mut place = net.has_moved(path, name);
        let origin_path = origin.path.as_path();
        if place
            && (self.to_restore.contains_key(origin_path) || self.moved.contains_key(origin_path))
        {
            self.removed_twice.push(origin_path);
            place = false;
        }
        if place {
            self.moved.insert(&origin.path, path);
        }

        // A folder may have to be made writable for a moment, even if its mode is as it was.
        if content || mode || place || name.kind == FileKind::Folder {
            let work = Work::Repair {
                content,
                mode,
                place,
            };
            self.names.push(NameAction { path, name, work });
        }
    }

    /// Where the place that was once at `origin` is now, and the moved folder that has taken it
    /// there, if any has.
    pub fn present_place(&self, origin: &Path) -> (PathBuf, Option<&'a Path>) {
        for folder in origin.ancestors().skip(1) {
            if let Some(&present) = self.moved.get(folder) {
                return (rebase(origin, folder, present), Some(present));
            }
        }
        (origin.into(), None)
    }
}
