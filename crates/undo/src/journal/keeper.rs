//! Keeps the versions of files, each once, and in the cheapest way that is safe.
//!
//! A file that is about to lose its only name is kept by a hard link. Any other is copied, because
//! a kept inode would go on changing through its other names and its open descriptors.

use std::collections::HashMap;
use std::path::Path;

use ravenclaws_sys::lease::may_have_writer;

use super::JournalSpec;
use crate::error::KeepError;
use crate::file::{FileId, FileKind, FileState, Place, state_at};
use crate::step::{Content, Step, Version, now};
use crate::store::EntryWriter;

/// What a journal knows of a file that still has a name.
enum KnownFile {
    /// The journal's own call has created it, so there is nothing to keep.
    New,
    Original {
        version: Version,
        is_written: bool,
    },
}

pub struct Keeper {
    pub spec: JournalSpec,
    /// It is made at the first change.
    pub entry: Option<EntryWriter>,
    files: HashMap<FileId, KnownFile>,
    /// In nanoseconds since 1970.
    started: i64,
    /// The hard links that were made for the operation in progress.
    pending_links: Vec<u64>,
}

impl Keeper {
    pub fn new(spec: JournalSpec) -> Self {
        Self {
            spec,
            entry: None,
            files: HashMap::new(),
            started: now(),
            pending_links: Vec::new(),
        }
    }

    pub fn writer(&mut self) -> Result<&mut EntryWriter, KeepError> {
        let spec = &self.spec;
        let writer = match self.entry.take() {
            Some(writer) => writer,
            None => EntryWriter::create(&spec.store, spec.limits, &spec.header)?,
        };
        Ok(self.entry.insert(writer))
    }

    pub fn note_new(&mut self, file: FileId) {
        self.files.entry(file).or_insert(KnownFile::New);
    }

    /// Whether the file may be written without anything more being kept.
    pub fn is_free_to_write(&self, file: FileId) -> bool {
        match self.files.get(&file) {
            Some(KnownFile::New) => true,
            Some(KnownFile::Original { is_written, .. }) => *is_written,
            None => false,
        }
    }

    /// Whether the file, to which `link` leads, has been written or given another mode.
    pub fn is_changed_in_place(&self, file: FileId, link: &Path) -> bool {
        let Some(KnownFile::Original {
            version,
            is_written,
        }) = self.files.get(&file)
        else {
            return false;
        };
        *is_written || matches!(state_at(link), Ok(Some(state)) if state.mode != version.state.mode)
    }

    /// Whether the file has been kept, or was made after the journal began.
    pub fn has_met(&self, file: FileId) -> bool {
        self.files.contains_key(&file) || file.is_born_after(self.started)
    }

    /// Makes sure that the file's content will find room.
    pub fn reserve(&mut self, state: &FileState) -> Result<(), KeepError> {
        let needs_room = match self.files.get(&state.id) {
            Some(KnownFile::New) => false,
            Some(KnownFile::Original { version, .. }) => version.content.is_none(),
            None => true,
        };
        if needs_room && state.kind == FileKind::File {
            self.writer()?.reserve(state)?;
        }
        Ok(())
    }

    /// Makes the file count as one that the journal has not met.
    pub fn forget(&mut self, file: FileId) {
        self.files.remove(&file);
    }

    /// The file's first version, with whatever content is kept so far. It is `None` for a new file.
    pub fn version(
        &mut self,
        place: Place<'_>,
        state: &FileState,
    ) -> Result<Option<Version>, KeepError> {
        let version = self.known_version(place, state)?;
        if let Some(version) = &version {
            self.remember(version, false);
        }
        Ok(version)
    }

    fn known_version(
        &self,
        place: Place<'_>,
        state: &FileState,
    ) -> Result<Option<Version>, KeepError> {
        match self.files.get(&state.id) {
            Some(KnownFile::New) => Ok(None),
            Some(KnownFile::Original { version, .. }) => Ok(Some(version.clone())),
            None => {
                let mut version = Version {
                    state: *state,
                    content: None,
                };
                if state.kind == FileKind::Link {
                    version.content = Some(Content::Target(place.link_target()?));
                }
                Ok(Some(version))
            }
        }
    }

    /// Like [`Self::version`], but a regular file's content is copied if it is not kept yet.
    pub fn copied_version(
        &mut self,
        place: Place<'_>,
        state: &FileState,
    ) -> Result<Option<Version>, KeepError> {
        let Some(mut version) = self.known_version(place, state)? else {
            return Ok(None);
        };
        if state.kind == FileKind::File && version.content.is_none() {
            version.content = Some(Content::Kept(self.writer()?.copy(place, state)?));
        }
        self.remember(&version, false);
        Ok(Some(version))
    }

    /// Notes that the file of this version is written.
    pub fn note_written(&mut self, version: &Version) {
        self.remember(version, true);
    }

    fn remember(&mut self, version: &Version, is_written: bool) {
        let id = version.state.id;
        let known = KnownFile::Original {
            version: version.clone(),
            is_written: is_written || self.is_free_to_write(id),
        };
        self.files.insert(id, known);
    }

    /// The step for a name that is about to be removed. If `lives_on`, the file is only moving to a
    /// name that the journal does not follow.
    pub fn removal(
        &mut self,
        place: Place<'_>,
        state: &FileState,
        lives_on: bool,
    ) -> Result<Step, KeepError> {
        let mut before = self.known_version(place, state)?;
        if let Some(version) = &mut before
            && state.kind == FileKind::File
        {
            if lives_on || state.is_shared() || version.content.is_some() || is_open(place, state) {
                before = self.copied_version(place, state)?;
            } else {
                let number = self.writer()?.take_over(place, state)?;
                self.pending_links.push(number);
                version.content = Some(Content::Kept(number));
            }
        }

        // The file may have names that the journal does not know. This link keeps it one file with
        // them, whatever becomes of them. It is made only then, since it counts among the file's
        // names, and programs such as gzip refuse a file that has several.
        let mut link = None;
        if let Some(version) = &before
            && version.state.is_shared()
            && state.is_shared()
        {
            link = self.writer()?.link(place);
            self.pending_links.extend(link);
        }

        Ok(Step::Removed {
            path: place.path.into(),
            file: state.id,
            before,
            link,
        })
    }

    /// Call this once a file has lost its last name, so that memory does not grow with the number
    /// of temporary files.
    pub fn forget_if_new(&mut self, file: FileId) {
        if matches!(self.files.get(&file), Some(KnownFile::New)) {
            self.files.remove(&file);
        }
    }

    /// Ends an operation. If it has failed, its files must not be left with names in the store.
    pub fn end_operation(&mut self, has_succeeded: bool) {
        for number in self.pending_links.drain(..) {
            if !has_succeeded && let Some(entry) = &self.entry {
                entry.discard_file(number);
            }
        }
    }
}

/// Whether a process may have the regular file open for writing, or mapped so.
fn is_open(place: Place<'_>, state: &FileState) -> bool {
    place.open_to_read(state).is_ok_and(may_have_writer)
}
