//! Sets a log that was tampered with aside, with all its segments. The finding is stored first and dropped only once
//! the new log holds it, so that a crash on the way can neither split the old log nor silence the finding.

use std::io;
use std::path::{Path, PathBuf};

use ravenclaws_protocol::text::say;
use ravenclaws_store::State;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::disk::rename_new;
use crate::files::{Source, if_present, segment_path};
use crate::kept::{Kept, log_key};
use crate::record::now;

#[derive(Serialize, Deserialize)]
pub struct Aside {
    /// The name that the log gets.
    name: String,
    reason: String,
    last_checkpoint: Option<String>,
}

fn entry(log: &Path) -> String {
    format!("checkpoints/{}.aside", log_key(log))
}

impl Aside {
    /// Takes up one that a crash left half done, if there is one.
    pub fn begin(state: &State, log: &Path, reason: String) -> io::Result<Self> {
        if let Some(pending) = Self::pending(state, log)?.filter(|pending| !pending.is_moved(log)) {
            return Ok(pending);
        }
        let name = format!("tampered-{}.jsonl", now().replace(':', "-"));
        let aside = Self {
            name,
            reason,
            last_checkpoint: Kept::load(state, log)?.map(|kept| kept.note),
        };
        let stored = state.write(&entry(log), &serde_json::to_string(&aside)?, true);
        let unstored = |error| {
            format!(
                "it was tampered with ({}), and cannot be set aside: {error}",
                aside.reason
            )
        };
        stored.map_err(unstored).map_err(io::Error::other)?;
        Ok(aside)
    }

    pub fn pending(state: &State, log: &Path) -> io::Result<Option<Self>> {
        Ok(state
            .read(&entry(log))?
            .map(|text| serde_json::from_str(&text))
            .transpose()?)
    }

    fn path(&self, log: &Path) -> PathBuf {
        log.with_file_name(&self.name)
    }

    pub fn is_moved(&self, log: &Path) -> bool {
        self.path(log).exists()
    }

    /// The caller holds the log's lock, which lies on its newest file, so that file goes last.
    pub fn move_files(&self, state: &State, source: &Source) -> io::Result<()> {
        let (log, aside) = (&source.path, self.path(&source.path));
        say(format!(
            "THE AUDIT LOG WAS TAMPERED WITH: {}: {}; what was there is kept whole as {}, and a new log begins",
            log.display(),
            self.reason,
            aside.display()
        ));
        let guard = Kept::lock(state)?;
        for first in source.segments(0)? {
            if_present(rename_new(
                &segment_path(log, first),
                &segment_path(&aside, first),
            ))?;
        }
        Kept::retire(state, log, &guard)?;
        rename_new(log, &aside)
    }

    /// What the new log's `recovery` record says.
    pub fn finding(&self, log: &Path) -> Value {
        json!({
            "found": "a log that was tampered with",
            "reason": self.reason,
            "set_aside": self.path(log).to_string_lossy(),
            "last_checkpoint": self.last_checkpoint,
        })
    }

    /// An entry that stays only causes one more `recovery` record.
    pub fn forget(state: &State, log: &Path) {
        let _ = state.remove(&entry(log));
    }
}
