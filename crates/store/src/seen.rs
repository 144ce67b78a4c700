//! The version of each file that a run's agent last saw, so that the agent cannot overwrite changes
//! which it has not seen.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use ravenclaws_protocol::lock;
use sha2::{Digest, Sha256};

/// With more files than this, the one that was seen longest ago is forgotten.
const MAX_FILES: usize = 4096;
/// A larger file is known by its stamp alone.
const MAX_DIGESTED_BYTES: u64 = 4 * 1024 * 1024;

/// The metadata that differs after any change to a file, even one that keeps its content.
#[derive(Clone, Copy, PartialEq)]
pub struct FileStamp {
    inode: u64,
    size: u64,
    changed_secs: i64,
    changed_nanos: i64,
}

impl FileStamp {
    pub fn from_metadata(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.len(),
            changed_secs: metadata.ctime(),
            changed_nanos: metadata.ctime_nsec(),
        }
    }

    pub fn inode(&self) -> u64 {
        self.inode
    }
}

/// A file as it was at one moment.
#[derive(Clone, Copy)]
pub struct FileVersion {
    pub stamp: FileStamp,
    /// The SHA-256 of the content, if that was read.
    digest: Option<[u8; 32]>,
}

impl FileVersion {
    /// A version that is known by its stamp alone. The file is not read.
    pub fn from_metadata(metadata: &Metadata) -> Self {
        Self {
            stamp: FileStamp::from_metadata(metadata),
            digest: None,
        }
    }

    /// A version that is also known by its content, if that is small and can be read. The position
    /// in `file` does not move.
    pub fn read(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let mut version = Self::from_metadata(&metadata);

        if metadata.len() <= MAX_DIGESTED_BYTES {
            let mut content = vec![0; metadata.len() as usize];
            if file.read_exact_at(&mut content, 0).is_ok() {
                version.digest = Some(Sha256::digest(&content).into());
            }
        }
        Ok(version)
    }

    /// Compares the digests if both versions have one, and otherwise the stamps.
    fn has_same_content(&self, other: &Self) -> bool {
        match (self.digest, other.digest) {
            (Some(digest), Some(other_digest)) => digest == other_digest,
            _ => self.stamp == other.stamp,
        }
    }
}

/// How much of a file the agent was shown.
#[derive(Clone, Copy, PartialEq)]
pub enum SeenExtent {
    Whole,
    Part,
}

struct SeenFile {
    version: FileVersion,
    seen_at: Instant,
    /// Whether the agent has been told that the file has changed since.
    is_warned: bool,
}

impl SeenFile {
    /// Whether showing the agent `version` replaces what is remembered here.
    fn is_superseded_by(&self, version: &FileVersion, extent: SeenExtent) -> bool {
        let adds_nothing = self.version.stamp == version.stamp && version.digest.is_none();
        if adds_nothing {
            return false;
        }
        // A part may leave out what has changed, so it counts only once the agent knows of the
        // change.
        extent == SeenExtent::Whole || self.is_warned
    }
}

/// The files that one run's agent has seen.
#[derive(Default)]
pub struct SeenFiles {
    files: Mutex<HashMap<PathBuf, SeenFile>>,
}

impl SeenFiles {
    /// Notes that the agent was shown all or part of this `version` of a file.
    pub fn record(&self, path: &Path, version: FileVersion, extent: SeenExtent) {
        let mut files = lock(&self.files);
        if let Some(earlier) = files.get(path) {
            if !earlier.is_superseded_by(&version, extent) {
                return;
            }
        } else if files.len() >= MAX_FILES {
            forget_oldest(&mut files);
        }

        let seen = SeenFile {
            version,
            seen_at: Instant::now(),
            is_warned: false,
        };
        files.insert(path.into(), seen);
    }

    /// Notes that the agent has changed a part of a file. The agent knows the result only if it
    /// knew the file as it was `before`.
    pub fn record_change(&self, path: &Path, before: &FileVersion, after: FileVersion) {
        if let Some(seen) = lock(&self.files).get_mut(path)
            && seen.version.has_same_content(before)
        {
            seen.version = after;
        }
    }

    /// The stamp that a file had when the agent last saw it.
    pub fn stamp_of(&self, path: &Path) -> Option<FileStamp> {
        lock(&self.files).get(path).map(|seen| seen.version.stamp)
    }

    pub fn contains(&self, path: &Path) -> bool {
        lock(&self.files).contains_key(path)
    }

    /// Whether the agent saw other content than the `current` version has. If so, the agent counts
    /// as warned from here on, and the caller must tell it of the change.
    pub fn warn_if_changed(&self, path: &Path, current: &FileVersion) -> bool {
        let mut files = lock(&self.files);
        let Some(seen) = files.get_mut(path) else {
            return false;
        };
        seen.is_warned = !seen.version.has_same_content(current);
        seen.is_warned
    }
}

fn forget_oldest(files: &mut HashMap<PathBuf, SeenFile>) {
    let oldest = files
        .iter()
        .min_by_key(|(_path, seen)| seen.seen_at)
        .map(|(path, _seen)| path.clone());
    if let Some(path) = oldest {
        files.remove(&path);
    }
}
