//! The version of each file that a run's agent last saw, so that it cannot replace changes which it has not seen.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use ravenclaws_protocol::lock;
use sha2::{Digest, Sha256};

/// Past this, the file that was seen longest ago is forgotten.
const MAX_FILES: usize = 4096;
/// A larger file is known by its stamp alone.
const MAX_DIGESTED_BYTES: u64 = 4 << 20;

/// What differs after any change to a file, even one that keeps its content.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    inode: u64,
    size: u64,
    changed_secs: i64,
    changed_nanos: i64,
}

impl Stamp {
    pub fn of(about: &Metadata) -> Self {
        Self {
            inode: about.ino(),
            size: about.len(),
            changed_secs: about.ctime(),
            changed_nanos: about.ctime_nsec(),
        }
    }
}

/// A file as it was at one moment.
#[derive(Clone, Copy)]
pub struct Version {
    pub stamp: Stamp,
    digest: Option<[u8; 32]>,
}

impl Version {
    /// Known by its stamp alone, with nothing read.
    pub fn unread(about: &Metadata) -> Self {
        Self {
            stamp: Stamp::of(about),
            digest: None,
        }
    }

    /// Also known by its content, if that is small and can be read. The position in `file` does not move.
    pub fn of(file: &File) -> io::Result<Self> {
        let about = file.metadata()?;
        let mut version = Self::unread(&about);
        if about.len() <= MAX_DIGESTED_BYTES {
            let mut content = vec![0; about.len() as usize];
            if file.read_exact_at(&mut content, 0).is_ok() {
                version.digest = Some(Sha256::digest(&content).into());
            }
        }
        Ok(version)
    }

    fn has_content_of(&self, other: &Self) -> bool {
        match (self.digest, other.digest) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.stamp == other.stamp,
        }
    }
}

/// How much of a file the agent was shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Whole,
    Part,
}

struct Entry {
    version: Version,
    seen_at: Instant,
    /// Whether the agent has been told that the file changed.
    is_warned: bool,
}

#[derive(Default)]
pub struct SeenFiles(Mutex<HashMap<PathBuf, Entry>>);

impl SeenFiles {
    /// A part may leave out what has changed, so it replaces an earlier sight only once the agent knows of the change.
    pub fn record(&self, path: &Path, version: Version, extent: Extent) {
        let mut files = lock(&self.0);
        if let Some(entry) = files.get(path) {
            let adds_nothing = entry.version.stamp == version.stamp && version.digest.is_none();
            if adds_nothing || (extent == Extent::Part && !entry.is_warned) {
                return;
            }
        } else if files.len() >= MAX_FILES {
            let oldest = files
                .iter()
                .min_by_key(|(_, entry)| entry.seen_at)
                .map(|(path, _)| path.clone());
            if let Some(oldest) = oldest {
                files.remove(&oldest);
            }
        }
        files.insert(
            path.into(),
            Entry {
                version,
                seen_at: Instant::now(),
                is_warned: false,
            },
        );
    }

    /// The agent has changed a part of the file. It knows the result only if it knew the file before.
    pub fn record_change(&self, path: &Path, before: &Version, after: Version) {
        if let Some(entry) = lock(&self.0).get_mut(path)
            && entry.version.has_content_of(before)
        {
            entry.version = after;
        }
    }

    pub fn stamp_of(&self, path: &Path) -> Option<Stamp> {
        lock(&self.0).get(path).map(|entry| entry.version.stamp)
    }

    pub fn contains(&self, path: &Path) -> bool {
        lock(&self.0).contains_key(path)
    }

    /// Whether the agent saw other content than the file has `now`. If so, the caller must tell it.
    pub fn warn_if_changed(&self, path: &Path, now: &Version) -> bool {
        let mut files = lock(&self.0);
        let Some(entry) = files.get_mut(path) else {
            return false;
        };
        entry.is_warned = !entry.version.has_content_of(now);
        entry.is_warned
    }
}
