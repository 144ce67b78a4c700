//! Reads what a file was, from the entry that has kept it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::file::{FileKind, Location};
use crate::fingerprint::Fingerprint;
use crate::step::{Content, Version};
use crate::store::kept_file;

/// The folder of the entry that a step comes from.
pub(crate) type Source = Arc<Path>;

/// A version, and the entry that holds its content.
#[derive(Clone)]
pub(crate) struct KeptVersion {
    pub version: Version,
    pub source: Source,
}

impl KeptVersion {
    pub fn copy_path(&self) -> Option<PathBuf> {
        match self.version.content {
            Some(Content::Kept(number)) => Some(kept_file(&self.source, number)),
            _ => None,
        }
    }

    pub fn open_copy(&self) -> io::Result<File> {
        let path = self.copy_path().ok_or(io::ErrorKind::NotFound)?;
        if let Ok(file) = File::open(&path) {
            return Ok(file);
        }
        // A file that was kept by a link has its own mode, which may forbid reading.
        let location = Location::open(&path)?;
        let state = location.place().state()?.ok_or(io::ErrorKind::NotFound)?;
        location.place().open_to_read(&state)
    }

    /// Whether all is at hand to make the file again.
    pub fn is_whole(&self) -> bool {
        self.version.state.kind != FileKind::File
            || self.copy_path().is_some_and(|copy| copy.exists())
    }

    /// `path` is where the file belongs.
    pub fn fingerprint(&self, path: &Path) -> Fingerprint {
        let state = self.version.state;
        if let Some(Content::Target(target)) = &self.version.content {
            return Fingerprint::of_link(target, state);
        }
        match self.open_copy() {
            Ok(copy) => Fingerprint::of_file(&copy, state, path),
            Err(_) => Fingerprint::without_content(state),
        }
    }
}
