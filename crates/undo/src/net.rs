//! Folds the steps of one or more journals into their net effect.
//!
//! A name and the file that it leads to are followed apart. A rename moves a name, and with it all
//! names beneath it. Content and mode belong to the file, which several names may share.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use crate::file::{FileId, FileKind, FileState, rebase};
use crate::fingerprint::Fingerprint;
use crate::kept::{KeptVersion, Source};
use crate::step::{Step, Version};
use crate::store::{Entry, kept_file};

/// A file that was there before the first step.
pub(crate) struct OriginalFile {
    pub before: KeptVersion,
    /// Whether it was opened for writing, by any of its names.
    pub is_written: bool,
}

/// Where a name was before the first step, and what it led to.
pub(crate) struct Origin {
    pub path: PathBuf,
    pub file: FileId,
}

/// What the steps have left at a name.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    /// Nobody has looked since the last step.
    Unsettled,
    Missing,
    Found(FileId),
}

/// A name that a step has touched, and that is still there.
pub(crate) struct Name {
    /// `None` if a step created it.
    pub origin: Option<Origin>,
    /// For a name that counts as created: where in a rebuildable folder it really came from.
    pub left_out_origin: Option<PathBuf>,
    pub kind: FileKind,
    pub was_renamed: bool,
    pub outcome: Outcome,
    /// The entry of the last step on this name.
    pub source: Source,
}

/// A name that was there before the first step, and has been removed.
pub(crate) struct RemovedName {
    pub origin: Origin,
    /// A hard link in the store, which is there if the file had other names.
    pub link: Option<PathBuf>,
}

/// A file as one entry left it, and as the next one found it.
pub(crate) struct Handover {
    pub path: PathBuf,
    pub left: Fingerprint,
    pub found: KeptVersion,
}

/// The net effect of a series of steps.
#[derive(Default)]
pub struct NetChanges {
    /// By their present paths. A folder is directly followed by all that lies in it.
    pub(crate) names: BTreeMap<PathBuf, Name>,
    pub(crate) removed: Vec<RemovedName>,
    pub(crate) handovers: Vec<Handover>,
    /// The rebuildable folders in which something has changed.
    pub left_out: BTreeSet<PathBuf>,
    has_moved_folders: bool,
    originals: HashMap<FileId, OriginalFile>,
    /// The last look at each file, and the entry that took it.
    last_seen: HashMap<FileId, (Fingerprint, Source)>,
}

impl NetChanges {
    /// The effect of these entries together.
    pub fn of(entries: &[&Entry]) -> io::Result<Self> {
        let mut operations = Vec::new();
        for entry in entries {
            let source = Source::from(entry.folder.as_path());
            // The clock may have been set back, but a journal's own order holds.
            let mut time = 0;
            for operation in entry.operations()? {
                time = operation.time.max(time);
                operations.push((time, source.clone(), operation.steps));
            }
        }
        operations.sort_by_key(|(time, ..)| *time);

        let mut net = Self::default();
        for (_, source, steps) in operations {
            for step in steps {
                net.apply(step, &source);
            }
        }
        Ok(net)
    }

    /// The file in the store that holds the earlier content of each path.
    pub fn copies(&self) -> HashMap<PathBuf, PathBuf> {
        let present = self.names.values().filter_map(|name| name.origin.as_ref());
        let mut copies = HashMap::new();
        for origin in present.chain(self.removed.iter().map(|name| &name.origin)) {
            if let Some(copy) = self.original(origin).before.copy_path() {
                copies.insert(origin.path.clone(), copy);
            }
        }
        copies
    }

    pub(crate) fn apply(&mut self, step: Step, source: &Source) {
        match step {
            Step::Created { path, kind, from } => {
                self.remove(&path, None);
                let mut name = Name::new(None, kind, source);
                name.left_out_origin = from.map(|from| self.inherited_origin(&from.0));
                self.names.insert(path, name);
            }
            Step::Written { path, before } => {
                let written = before.as_ref().map(|version| version.state.id);
                if let Some(id) = self.touch(&path, before, source)
                    && let Some(original) = self.originals.get_mut(&id)
                {
                    original.is_written = true;
                }
                if let Some(id) = written {
                    self.last_seen.remove(&id);
                }
            }
            Step::Touched { path, before } => {
                self.touch(&path, before, source);
            }
            Step::Removed {
                path, before, link, ..
            } => {
                self.touch(&path, before, source);
                self.remove(&path, link.map(|number| kept_file(source, number)));
            }
            Step::Renamed {
                from, to, before, ..
            } => {
                self.touch(&from, before, source);
                self.rename(&from, &to);
            }
            Step::LeftOut { path } => {
                self.left_out.insert(path);
            }
            Step::Edited { path, found } => self.start_over(&path, &found, source),
            Step::Settled { path, after } => self.settle(&path, after, source),
        }
    }

    /// Notes a step on the name at `path`. Returns the file of which `before` is a version.
    fn touch(&mut self, path: &Path, before: Option<Version>, source: &Source) -> Option<FileId> {
        let found = before.map(|version| KeptVersion {
            version,
            source: source.clone(),
        });

        if let Some(name) = self.names.get_mut(path) {
            if let Outcome::Found(id) = name.outcome
                && let Some((left, seen_by)) = self.last_seen.get(&id)
                && seen_by != source
                && let Some(found) = &found
            {
                self.handovers.push(Handover {
                    path: path.into(),
                    left: left.clone(),
                    found: found.clone(),
                });
            }
            name.outcome = Outcome::Unsettled;
            name.source = source.clone();

            // Between two entries, another inode may have taken the place of the name's first.
            let first_file = name.origin.as_ref().map(|origin| origin.file);
            let found = found?;
            if let Some(first_file) = first_file
                && first_file != found.version.state.id
            {
                self.add_original(first_file, found);
                return Some(first_file);
            }
            return Some(self.add_original(found.version.state.id, found));
        }

        let found = found?;
        let state = found.version.state;
        let origin = Origin {
            path: self.inherited_origin(path),
            file: state.id,
        };
        let name = Name::new(Some(origin), state.kind, source);
        self.names.insert(path.into(), name);
        Some(self.add_original(state.id, found))
    }

    /// The first version of a file counts. A later one adds the content, if the first had none.
    fn add_original(&mut self, id: FileId, mut found: KeptVersion) -> FileId {
        match self.originals.get_mut(&id) {
            Some(original) if original.before.version.content.is_none() => {
                let first = original.before.version.state;
                if found.version.state.kind == first.kind {
                    found.version.state = first;
                    original.before = found;
                }
            }
            Some(_) => {}
            None => {
                let original = OriginalFile {
                    before: found,
                    is_written: false,
                };
                self.originals.insert(id, original);
            }
        }
        id
    }

    fn remove(&mut self, path: &Path, link: Option<PathBuf>) {
        if let Some(name) = self.names.remove(path)
            && let Some(origin) = name.origin
        {
            self.removed.push(RemovedName { origin, link });
        }
    }

    fn rename(&mut self, from: &Path, to: &Path) {
        self.remove(to, None);
        if let Some(name) = self.names.get_mut(from) {
            name.was_renamed = true;
            self.has_moved_folders |= name.kind == FileKind::Folder;
        }
        let moved: Vec<PathBuf> = self.paths_in(from).cloned().collect();
        for path in moved {
            if let Some(name) = self.names.remove(&path) {
                self.names.insert(rebase(&path, from, to), name);
            }
        }
    }

    /// Takes someone else's version of a file as the one to go back to.
    fn start_over(&mut self, path: &Path, found: &Fingerprint, source: &Source) {
        // The change may be that of another of the entries.
        let Some(name) = self.names.get(path) else {
            return;
        };
        if self
            .after(name)
            .is_none_or(|left| left.has_content_of(found))
        {
            return;
        }

        let origin_path = match &name.origin {
            Some(origin) => origin.path.clone(),
            None => self.inherited_origin(path),
        };
        self.removed
            .retain(|removed| removed.origin.path != origin_path);

        let state = found.state;
        let before = KeptVersion {
            version: Version {
                state,
                content: None,
            },
            source: source.clone(),
        };
        let original = OriginalFile {
            before,
            is_written: false,
        };
        self.originals.insert(state.id, original);
        if let Some(name) = self.names.get_mut(path) {
            name.outcome = Outcome::Unsettled;
            name.origin = Some(Origin {
                path: origin_path,
                file: state.id,
            });
        }
    }

    fn settle(&mut self, path: &Path, after: Option<Fingerprint>, source: &Source) {
        if let Some(name) = self.names.get_mut(path) {
            name.outcome = match &after {
                Some(after) => Outcome::Found(after.state.id),
                None => Outcome::Missing,
            };
        }
        if let Some(after) = after {
            self.last_seen
                .insert(after.state.id, (after, source.clone()));
        }
    }

    /// The touched names that are `folder`, or lie in it.
    pub(crate) fn paths_in<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        self.names
            .range::<Path, _>((Bound::Included(folder), Bound::Unbounded))
            .map(|(path, _)| path)
            .take_while(move |path| path.starts_with(folder))
    }

    /// Where `path` was before the folders above it were moved.
    pub(crate) fn inherited_origin(&self, path: &Path) -> PathBuf {
        if !self.has_moved_folders {
            return path.into();
        }
        for folder in path.ancestors().skip(1) {
            if let Some(name) = self.names.get(folder)
                && let Some(origin) = &name.origin
            {
                return rebase(path, folder, &origin.path);
            }
        }
        path.into()
    }

    /// Whether a step has created one of the folders above `path`.
    pub(crate) fn is_in_new_folder(&self, path: &Path) -> bool {
        let mut folders = path.ancestors().skip(1);
        folders.any(|folder| self.names.get(folder).is_some_and(Name::is_new))
    }

    /// Whether `path` is, or lies in, something that was moved out of a rebuildable folder.
    pub(crate) fn is_from_left_out(&self, path: &Path) -> bool {
        let mut names = path.ancestors().filter_map(|path| self.names.get(path));
        names.any(|name| name.left_out_origin.is_some())
    }

    /// Whether the name at `path` has to be moved to get back to its origin.
    pub(crate) fn has_moved(&self, path: &Path, name: &Name) -> bool {
        let Some(origin) = &name.origin else {
            return false;
        };
        name.was_renamed
            && (origin.path != self.inherited_origin(path) || self.is_in_new_folder(path))
    }

    pub(crate) fn original(&self, origin: &Origin) -> &OriginalFile {
        &self.originals[&origin.file]
    }

    /// What the file was before the steps, if they have changed it or any of its names.
    pub(crate) fn original_of_file(&self, file: FileId) -> Option<&KeptVersion> {
        self.originals.get(&file).map(|original| &original.before)
    }

    pub(crate) fn originals(&self) -> impl Iterator<Item = &KeptVersion> {
        self.originals.values().map(|original| &original.before)
    }

    /// What the steps have left at a name, if that is known.
    pub(crate) fn after(&self, name: &Name) -> Option<&Fingerprint> {
        match name.outcome {
            Outcome::Found(id) => self.last_look_at(id),
            Outcome::Unsettled | Outcome::Missing => None,
        }
    }

    /// Whether any step was about this very file.
    pub(crate) fn has_seen(&self, file: FileId) -> bool {
        self.originals.contains_key(&file) || self.last_seen.contains_key(&file)
    }

    pub(crate) fn last_look_at(&self, file: FileId) -> Option<&Fingerprint> {
        self.last_seen
            .get(&file)
            .map(|(fingerprint, _)| fingerprint)
    }

    /// Whether the steps have changed the content of the original name at `path`, or may have.
    pub(crate) fn has_new_content(&self, path: &Path, name: &Name) -> bool {
        let Some(origin) = &name.origin else {
            return false;
        };
        let original = self.original(origin);
        if !original.is_written {
            return false;
        }
        match self.after(name) {
            Some(after) if after.state.size == original.before.version.state.size => {
                !after.has_content_of(&original.before.fingerprint(path))
            }
            _ => true,
        }
    }

    /// The files whose content the steps have made, as they left them.
    pub(crate) fn written_files(&self) -> Vec<FileState> {
        let mut written = Vec::new();
        for (path, name) in &self.names {
            if let Some(after) = self.after(name)
                && !after.state.is_shared()
                && !self.is_from_left_out(path)
                && (name.is_new() || self.has_new_content(path, name))
            {
                written.push(after.state);
            }
        }
        written
    }
}

impl Name {
    fn new(origin: Option<Origin>, kind: FileKind, source: &Source) -> Self {
        Self {
            origin,
            left_out_origin: None,
            kind,
            was_renamed: false,
            outcome: Outcome::Unsettled,
            source: source.clone(),
        }
    }

    pub fn is_new(&self) -> bool {
        self.origin.is_none()
    }
}
