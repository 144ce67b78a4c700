//! Remembers which entries of `/tmp` and its like an agent has made.
//!
//! A record is an empty file that is named for the entry's inode and its time of birth. So it follows
//! a rename, and does not fit what another program makes under the same name or with the same inode.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use ravenclaws_policy::paths::{EntryOwner, EntryOwners};
use serde::{Deserialize, Serialize};

use crate::Provenance;

const RECORDS: &str = "tmp";
/// The lock is held for one file operation, so a wait this long means that its holder is stopped.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const LOCK_POLL_INTERVAL: Duration = Duration::from_micros(100);
/// A younger record may be for a file that is about to be moved into place.
const MIN_AGE_TO_SWEEP: Duration = Duration::from_secs(60);

/// The entries of one owner in the shared temporary folders.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TempEntries {
    pub folders: Vec<PathBuf>,
    records: PathBuf,
}

impl TempEntries {
    /// `owner` is a digest. A folder whose file system keeps no time of birth is left out.
    pub fn new(provenance: &Provenance, owner: &str, mut folders: Vec<PathBuf>) -> Self {
        folders.retain(|folder| folder.metadata().and_then(|it| identity(&it)).is_ok());
        Self {
            folders,
            records: provenance.folder().join(RECORDS).join(owner),
        }
    }

    pub fn is_recorded(&self, file: &Metadata) -> bool {
        identity(file).is_ok_and(|name| self.records.join(name).exists())
    }

    /// Calls `make`, which puts a new file or folder at `entry`, and records that.
    pub fn make<T>(&self, entry: &Path, make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.make_folder()?;
        let _lock = self.lock()?;
        let made = make()?;
        match entry.symlink_metadata() {
            Ok(file) => self.record(&file)?,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        Ok(made)
    }

    /// Records a file or folder that is about to become an entry.
    pub fn record(&self, file: &Metadata) -> io::Result<()> {
        self.make_folder()?;
        File::create(self.records.join(identity(file)?))?;
        Ok(())
    }

    /// Call this once the last name of `file` is gone.
    pub fn forget(&self, file: &Metadata) {
        if let Ok(name) = identity(file) {
            let _ = fs::remove_file(self.records.join(name));
        }
    }

    /// Removes the records, of every owner, whose entries are gone.
    pub fn sweep(&self) -> io::Result<()> {
        let all_owners = self.records.parent().unwrap_or(&self.records);
        let owners = fs::read_dir(all_owners)?;
        let limit = SystemTime::now() - MIN_AGE_TO_SWEEP;

        // An entry that is renamed during a listing can be missed, so there are two.
        let mut present = self.present_entries()?;
        present.extend(self.present_entries()?);
        for owner in owners {
            for record in fs::read_dir(owner?.path())? {
                let record = record?;
                if !present.contains(&record.file_name()) && record.metadata()?.modified()? < limit
                {
                    fs::remove_file(record.path())?;
                }
            }
        }
        Ok(())
    }

    fn present_entries(&self) -> io::Result<HashSet<OsString>> {
        let mut present = HashSet::new();
        for folder in &self.folders {
            for entry in fs::read_dir(folder)? {
                if let Ok(name) = entry?.metadata().and_then(|file| identity(&file)) {
                    present.insert(name.into());
                }
            }
        }
        Ok(present)
    }

    fn make_folder(&self) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700).create(&self.records)
    }

    /// Keeps the owner's other jails from making an entry while the result lives.
    fn lock(&self) -> io::Result<File> {
        let folder = File::open(&self.records)?;
        let started_at = Instant::now();
        while folder.try_lock().is_err() && started_at.elapsed() < LOCK_TIMEOUT {
            thread::sleep(LOCK_POLL_INTERVAL);
        }
        Ok(folder)
    }

    fn look_up(&self, entry: &Path) -> EntryOwner {
        match entry.symlink_metadata() {
            Ok(file) if self.is_recorded(&file) => EntryOwner::Agent,
            Err(error) if error.kind() == ErrorKind::NotFound => EntryOwner::Nobody,
            _ => EntryOwner::Other,
        }
    }
}

impl EntryOwners for TempEntries {
    fn owner_of(&self, entry: &Path) -> EntryOwner {
        let owner = self.look_up(entry);
        if owner != EntryOwner::Other {
            return owner;
        }
        // Another jail may have made the entry, and be about to record it.
        match self.lock() {
            Ok(_lock) => self.look_up(entry),
            Err(_) => EntryOwner::Other,
        }
    }
}

/// The device is left out, since its number can change at a restart.
fn identity(file: &Metadata) -> io::Result<String> {
    let born = file.created()?.duration_since(UNIX_EPOCH);
    let born = born.map_err(io::Error::other)?.as_nanos();
    Ok(format!("{}-{born}", file.ino()))
}
