//! Watches the files that a server keeps open for writing from one call to the next.
//!
//! A write through such a descriptor passes no broker, so nothing can be kept before it. The file is
//! listed as changed, and as not undoable.

use std::fs::{self, File};
use std::path::Path;

use ravenclaws_sys::files::descriptor_path;
use ravenclaws_sys::lease::has_writer;

use super::Journal;
use crate::file::{FileKind, Place, leads_to, state_at, state_of};
use crate::fingerprint::Fingerprint;

/// Each takes one of the helper's descriptors.
const MAX_HELD_FILES: usize = 256;
/// A write through a mapping may leave the file's time as it was. So a file up to this size is
/// compared by content.
const MAX_COMPARED_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct HeldFiles {
    files: Vec<HeldFile>,
}

struct HeldFile {
    /// Open for reading only.
    file: File,
    last_seen: Fingerprint,
}

impl HeldFiles {
    /// Starts to watch `file`, or takes its present state as the one to compare with.
    pub(super) fn watch(&mut self, file: File) {
        let Some(last_seen) = look_at(&file) else {
            return;
        };
        self.files
            .retain(|held| held.last_seen.state.id != last_seen.state.id);
        if self.files.len() < MAX_HELD_FILES {
            self.files.push(HeldFile { file, last_seen });
        }
    }

    /// Adds the files that have changed to `journal`, and lets go of those that have been closed.
    pub fn add_changes_to(&mut self, journal: &mut Journal) {
        self.files.retain_mut(|held| {
            let is_still_open = has_writer(&held.file) == Some(true);
            held.add_change_to(journal);
            is_still_open
        });
    }

    /// Like [`Self::add_changes_to`], for the file at `path` alone. Call this before it is changed
    /// by name, since a copy that is made then may be of a file that has changed already.
    pub fn add_change_at(&mut self, path: &Path, journal: &mut Journal) {
        if self.files.is_empty() {
            return;
        }
        let Ok(Some(state)) = state_at(path) else {
            return;
        };
        for held in &mut self.files {
            if held.last_seen.state.id == state.id {
                held.add_change_to(journal);
            }
        }
    }
}

impl HeldFile {
    fn add_change_to(&mut self, journal: &mut Journal) {
        let Some(present) = look_at(&self.file) else {
            return;
        };
        if !present.has_content_of(&self.last_seen)
            && let Ok(path) = fs::read_link(descriptor_path(&self.file))
            && leads_to(&path, present.state.id)
        {
            journal.record_unkept_write(path, self.last_seen.state);
        }
        self.last_seen = present;
    }
}

fn look_at(file: &File) -> Option<Fingerprint> {
    let state = state_of(file).ok()?;
    if state.kind == FileKind::File && state.size <= MAX_COMPARED_BYTES {
        return Some(Fingerprint::of(Place::of_file(file), state));
    }
    Some(Fingerprint::without_content(state))
}
