//! The store, in the state folder, which no jail can reach.
//!
//! ```text
//! undo/swept                       its time says when expired entries were last removed
//! undo/PROJECT/usage               the bytes that the project's entries take, at most
//! undo/PROJECT/TIME-RUN-SEQ/       an entry: the changes of one call
//!     journal                      locked while it is written
//!     0/0, 0/1, ..., 1/64, ...     the files that were kept
//!     reserved                     the bytes that it may grow to, while it is open
//!     size                         written last, so an entry without it is open or was cut short
//! ```

mod entry;
mod room;
mod writer;

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ravenclaws_protocol::sha256_hex;
use ravenclaws_sys::files::entries_of;
use serde::{Deserialize, Serialize};

pub use self::entry::Entry;
use self::room::Usage;
pub(crate) use self::writer::{EntryWriter, kept_file};
use crate::step::Subject;

const DAY: Duration = Duration::from_secs(24 * 3600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
const PROJECT_KEY_DIGITS: usize = 32;
const PRIVATE_FOLDER_MODE: u32 = 0o700;
const BYTES_PER_BLOCK: u64 = 512;

/// The bounds on one project's entries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoreLimits {
    pub keep_days: u32,
    pub max_mb: u64,
}

/// The entries of all projects.
#[derive(Clone)]
pub struct UndoStore {
    folder: PathBuf,
}

impl UndoStore {
    /// `state_folder` must have no links in it.
    pub fn new(state_folder: &Path) -> Self {
        Self {
            folder: state_folder.join("undo"),
        }
    }

    pub fn of_project(&self, project: &Path) -> ProjectStore {
        let key = sha256_hex(project.as_os_str().as_encoded_bytes());
        ProjectStore {
            folder: self.folder.join(&key[..PROJECT_KEY_DIGITS]),
        }
    }

    pub fn projects(&self) -> io::Result<Vec<ProjectStore>> {
        let folders = subfolders(&self.folder)?;
        Ok(folders
            .into_iter()
            .map(|folder| ProjectStore { folder })
            .collect())
    }

    /// Whether there is a store, and it has not been swept lately.
    pub fn needs_sweep(&self) -> bool {
        let Ok(metadata) = self.folder.join("swept").metadata() else {
            return self.folder.exists();
        };
        let age = metadata
            .modified()
            .ok()
            .and_then(|time| time.elapsed().ok());
        age.is_none_or(|age| age > SWEEP_INTERVAL)
    }

    /// Removes the entries that are older than their project's `keep_days`.
    pub fn sweep(&self) -> io::Result<()> {
        let projects = self.projects()?;
        if !projects.is_empty() {
            // On a full disk this fails, and a sweep is all the more welcome.
            let _ = fs::write(self.folder.join("swept"), "\n");
        }
        for project in projects {
            if let Some(days) = project.keep_days() {
                project.remove_older_than(DAY * days)?;
            }
        }
        Ok(())
    }
}

/// The entries of one project.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProjectStore {
    #[serde(with = "crate::raw_path")]
    folder: PathBuf,
}

impl ProjectStore {
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// As the project's config had it when the store was last written.
    pub fn keep_days(&self) -> Option<u32> {
        Usage::read(self).map(|usage| usage.keep_days)
    }

    pub fn make_folder(&self) -> io::Result<()> {
        if self.folder.is_dir() {
            return Ok(());
        }
        DirBuilder::new()
            .recursive(true)
            .mode(PRIVATE_FOLDER_MODE)
            .create(&self.folder)
    }

    /// The entries that can be read, oldest first.
    pub fn entries(&self) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for folder in subfolders(&self.folder)? {
            entries.extend(Entry::open(folder)?);
        }
        Ok(entries)
    }

    /// The names of those among `entries` that an undo has taken back, unless that undo was taken
    /// back in its turn. `entries` is in the order of [`Self::entries`].
    pub fn undone(entries: &[Entry]) -> HashSet<String> {
        let mut undone = HashSet::new();
        for entry in entries.iter().rev() {
            if let Subject::Undo(names) = &entry.header.subject
                && entry.is_complete()
                && !undone.contains(entry.name())
            {
                undone.extend(names.iter().cloned());
            }
        }
        undone
    }

    /// Keeps other undos out of this project while the result lives. It is `None` if one is running.
    pub fn try_lock_for_undo(&self) -> io::Result<Option<File>> {
        let lock = File::open(&self.folder)?;
        Ok(lock.try_lock().is_ok().then_some(lock))
    }

    /// Removes the entries that are not in use, and were last written more than `age` ago.
    ///
    /// The project's folder stays, because running jails hold their right to that very folder.
    pub fn remove_older_than(&self, age: Duration) -> io::Result<()> {
        for folder in subfolders(&self.folder)? {
            entry::remove_if_older(&folder, age)?;
        }
        Ok(())
    }
}

/// In the order of their names. A folder that is missing has none.
fn subfolders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut folders = Vec::new();
    for entry in entries.flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            folders.push(entry.path());
        }
    }
    folders.sort();
    Ok(folders)
}

/// The bytes on disk of all that `folder` holds and that can be read. No link is followed.
pub fn disk_usage(folder: &Path) -> u64 {
    let mut bytes = 0;
    let mut unread = vec![folder.to_owned()];
    while let Some(next) = unread.pop() {
        for entry in entries_of(&next) {
            let Ok(metadata) = entry.metadata() else {
                continue;
            };
            bytes += metadata.blocks() * BYTES_PER_BLOCK;
            if metadata.is_dir() {
                unread.push(entry.path());
            }
        }
    }
    bytes
}
