//! Which runs of a log have not ended cleanly. Each run holds the lock on a file in the state folder, and removes the
//! file when it has sealed the log. A file that nobody holds is therefore that of a run that died.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ravenclaws_store::{State, make_private_folder};
use serde_json::{Value, json};

use crate::kept::log_key;

/// Any more are left for the next start.
const MAX_FOUND: usize = 256;
const CAUSE_BYTES: u64 = 1024;

pub struct Run {
    file: File,
    path: PathBuf,
}

impl Run {
    /// Marks this run as begun, and returns it with the runs that died.
    pub fn begin(state: &State, log: &Path, id: &str) -> io::Result<(Self, Vec<Self>)> {
        let folder = state.path(&format!("runs/{}", log_key(log)));
        make_private_folder(&folder)?;
        let others = std::fs::read_dir(&folder)?
            .flatten()
            .filter(|entry| entry.file_name().len() == id.len());
        let dead = others
            .filter_map(|entry| Self::if_dead(entry.path()))
            .take(MAX_FOUND)
            .collect();
        // It gets its name only once it is locked.
        let (draft, path) = (tempfile::NamedTempFile::new_in(&folder)?, folder.join(id));
        draft.as_file().lock()?;
        Ok((
            Self {
                file: draft.persist(&path)?,
                path,
            },
            dead,
        ))
    }

    fn if_dead(path: PathBuf) -> Option<Self> {
        let file = File::open(&path).ok()?;
        (file.try_lock().is_ok() && file.metadata().ok()?.nlink() > 0)
            .then_some(Self { file, path })
    }

    /// Leaves word of why the log cannot be written, if there is room for that.
    pub fn leave_word(&self, cause: &str) {
        let _ = self
            .file
            .set_len(0)
            .and_then(|()| io::Seek::rewind(&mut &self.file));
        let _ = (&self.file).write_all(cause.as_bytes());
    }

    /// What a `recovery` record says of a run that died.
    pub fn obituary(&self) -> Value {
        let mut cause = String::new();
        let _ = (&self.file).take(CAUSE_BYTES).read_to_string(&mut cause);
        let id = self.path.file_name().unwrap_or_default().to_string_lossy();
        json!({"found": "a run that did not end cleanly", "of_run": id, "cause": Some(cause).filter(|cause| !cause.is_empty())})
    }

    /// A file that stays only causes one more `recovery` record.
    pub fn forget(self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
