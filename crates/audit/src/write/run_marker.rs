//! Finds the runs of a log that did not end cleanly.
//!
//! Each run holds the lock on a marker file in the state folder, and removes the file after its
//! last checkpoint. A marker that nobody holds therefore belongs to a run that died.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ravenclaws_store::{StateFolder, make_private_folder};
use tempfile::NamedTempFile;

use crate::record::RecoveryRecord;
use crate::saved_checkpoint::state_key;

/// Any further dead runs are left for the next start.
const MAX_DEAD_RUNS: usize = 256;
const MAX_CAUSE_BYTES: u64 = 1024;

/// A marker file whose lock this process holds. Its name is the run's id.
pub struct RunMarker {
    file: File,
    path: PathBuf,
}

/// The markers that a run holds when it begins.
pub struct HeldMarkers {
    pub own: RunMarker,
    pub dead: Vec<RunMarker>,
}

impl RunMarker {
    /// Claims the markers of the runs that died, and marks the run `id` as begun.
    pub fn begin(state: &StateFolder, log: &Path, id: &str) -> io::Result<HeldMarkers> {
        let folder = state.path(&format!("runs/{}", state_key(log)));
        make_private_folder(&folder)?;

        // A temporary file's name has another length than a run's id.
        let dead = fs::read_dir(&folder)?
            .flatten()
            .filter(|entry| entry.file_name().len() == id.len())
            .filter_map(|entry| Self::claim_if_dead(entry.path()))
            .take(MAX_DEAD_RUNS)
            .collect();

        // The marker gets its name only once it is locked, so that nobody takes this run for dead.
        let temporary = NamedTempFile::new_in(&folder)?;
        temporary.as_file().lock()?;
        let path = folder.join(id);
        let file = temporary.persist(&path)?;

        let own = Self { file, path };
        Ok(HeldMarkers { own, dead })
    }

    fn claim_if_dead(path: PathBuf) -> Option<Self> {
        let file = File::open(&path).ok()?;
        file.try_lock().ok()?;

        // The marker's holder may have removed it since it was opened here.
        if file.metadata().ok()?.nlink() == 0 {
            return None;
        }
        Some(Self { file, path })
    }

    /// Stores why the log cannot be written, if the disk has room for that. An empty `cause`
    /// clears it.
    pub fn set_failure_cause(&self, cause: &str) {
        let mut file = &self.file;
        if file.set_len(0).is_ok() {
            let _ = file.rewind();
        }
        let _ = file.write_all(cause.as_bytes());
    }

    /// What the log says of this run, which died.
    pub fn recovery_record(&self) -> RecoveryRecord {
        let mut cause = String::new();
        let _ = (&self.file)
            .take(MAX_CAUSE_BYTES)
            .read_to_string(&mut cause);

        let id = self.path.file_name().unwrap_or_default();
        RecoveryRecord::UncleanRun {
            of_run: id.to_string_lossy().into_owned(),
            cause: if cause.is_empty() { None } else { Some(cause) },
        }
    }

    /// Removes the marker. A failure only causes one more `recovery` record.
    pub fn remove(self) {
        let _ = fs::remove_file(&self.path);
    }
}
