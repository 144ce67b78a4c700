//! Moves a log that was tampered with out of the way, with all its segments.
//!
//! The finding is stored in the state folder first, and removed only once the new log holds it. A
//! crash on the way can therefore neither split the old log nor silence the finding.

use std::io;
use std::path::{Path, PathBuf};

use ravenclaws_store::{IfExists, StateFolder};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::file::rename_no_replace;
use crate::files::{LogFiles, if_present, segment_path};
use crate::record::{RecoveryRecord, now};
use crate::saved_checkpoint::{SavedCheckpoint, state_key};

/// A finding of tampering that no `recovery` record holds yet.
#[derive(Serialize, Deserialize)]
pub struct Quarantine {
    /// The file name that the log gets.
    name: String,
    reason: String,
    last_checkpoint: Option<String>,
}

fn entry_name(log: &Path) -> String {
    format!("checkpoints/{}.aside", state_key(log))
}

impl Quarantine {
    /// Stores a new finding, or takes up one whose move a crash left half done.
    pub fn begin(state: &StateFolder, log: &Path, reason: String) -> io::Result<Self> {
        if let Some(pending) = Self::load(state, log)?
            && !pending.is_moved(log)
        {
            return Ok(pending);
        }

        let quarantine = Self {
            name: format!("tampered-{}.jsonl", now().replace(':', "-")),
            reason,
            last_checkpoint: SavedCheckpoint::load(state, log)?.map(|saved| saved.note),
        };
        let stored = state.write(
            &entry_name(log),
            &serde_json::to_string(&quarantine)?,
            IfExists::Replace,
        );
        if let Err(error) = stored {
            return Err(io::Error::other(format!(
                "it was tampered with ({}), and cannot be set aside: {error}",
                quarantine.reason
            )));
        }
        Ok(quarantine)
    }

    /// The finding that is stored for this log, if there is one.
    pub fn load(state: &StateFolder, log: &Path) -> io::Result<Option<Self>> {
        match state.read(&entry_name(log))? {
            Some(text) => Ok(Some(serde_json::from_str(&text)?)),
            None => Ok(None),
        }
    }

    fn destination(&self, log: &Path) -> PathBuf {
        log.with_file_name(&self.name)
    }

    pub fn is_moved(&self, log: &Path) -> bool {
        self.destination(log).exists()
    }

    /// Renames the log's files. The caller holds the log's lock, which is on the newest file, so
    /// that file goes last.
    pub fn move_files(&self, state: &StateFolder, files: &LogFiles) -> io::Result<()> {
        let log = &files.path;
        let destination = self.destination(log);
        warn!(
            "THE AUDIT LOG WAS TAMPERED WITH: {}: {}; \
             what was there is kept whole as {}, and a new log begins",
            log.display(),
            self.reason,
            destination.display()
        );

        let guard = SavedCheckpoint::lock(state)?;
        for first_seq in files.segments(0)? {
            let from = segment_path(log, first_seq);
            let to = segment_path(&destination, first_seq);
            if_present(rename_no_replace(&from, &to))?;
        }
        SavedCheckpoint::retire(state, log, &guard)?;
        rename_no_replace(log, &destination)
    }

    /// What the new log says of the old one.
    pub fn recovery_record(&self, log: &Path) -> RecoveryRecord {
        RecoveryRecord::Tampering {
            reason: self.reason.clone(),
            set_aside: self.destination(log).to_string_lossy().into_owned(),
            last_checkpoint: self.last_checkpoint.clone(),
        }
    }

    /// Removes the stored finding. A failure only causes one more `recovery` record.
    pub fn forget(state: &StateFolder, log: &Path) {
        let _ = state.remove(&entry_name(log));
    }
}
