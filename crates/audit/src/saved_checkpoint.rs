//! The newest checkpoint of each log, saved in the state folder.
//!
//! It exposes a log that was cut off at an earlier checkpoint, and it lets a writer start without
//! reading the whole log.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ravenclaws_store::{FileLock, IfExists, StateFolder, key_for};
use serde::{Deserialize, Serialize};

use crate::chain::Chain;
use crate::files::{FilePosition, LogFiles};
use crate::note::Checkpoint;
use crate::tree::{Frontier, from_hex};

const FOLDER: &str = "checkpoints";

/// A checkpoint, with all that is needed to continue the chain from its line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedCheckpoint {
    /// The signed note.
    pub note: String,
    /// Where the checkpoint's own line starts.
    #[serde(flatten)]
    pub position: FilePosition,
    /// The tree's right edge before the checkpoint's line, in hex.
    peaks: Vec<String>,
    /// The hash of the line before the checkpoint's, in hex.
    #[serde(rename = "last")]
    last_hash: String,
    /// The log's path, until the log is quarantined.
    #[serde(default)]
    pub log: Option<PathBuf>,
}

/// What stands for a log in the names of its entries in the state folder.
pub fn state_key(log: &Path) -> String {
    key_for(&LogFiles::new(log).path)
}

fn entry_name(log: &Path) -> String {
    format!("{FOLDER}/{}.json", state_key(log))
}

impl SavedCheckpoint {
    /// `before` is the chain without the checkpoint's own line.
    pub fn new(note: String, log: &Path, position: FilePosition, before: &Chain) -> Self {
        Self {
            note,
            position,
            peaks: before.tree.hex_peaks(),
            last_hash: hex::encode(before.last_hash),
            // JSON cannot hold a path that is not UTF-8.
            log: log.to_str().map(PathBuf::from),
        }
    }

    /// What the note claims. Its signature is not checked.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        Checkpoint::claimed_by(&self.note)
    }

    /// How many lines the checkpoint signs for.
    pub fn size(&self) -> u64 {
        self.checkpoint().map_or(0, |checkpoint| checkpoint.size)
    }

    pub fn has_origin(&self, origin: &str) -> bool {
        self.note.lines().next() == Some(origin)
    }

    /// The chain as it was before the checkpoint's line, or `None` if the saved tree does not
    /// match the note.
    pub fn chain(&self) -> Option<Chain> {
        let Checkpoint { origin, size, root } = self.checkpoint()?;
        let tree = Frontier::restore(size, &self.peaks)?;
        if tree.root() != root {
            return None;
        }
        Some(Chain {
            origin: origin.into(),
            tree,
            last_hash: from_hex(&self.last_hash)?,
            checkpointed_lines: 0,
        })
    }

    /// `None` if `text` is not a saved checkpoint from which a chain can continue.
    pub fn parse(text: &str) -> Option<Self> {
        let saved: Self = serde_json::from_str(text).ok()?;
        saved.chain()?;
        Some(saved)
    }

    /// The checkpoint that is saved for the log at this path. A damaged entry is an error.
    pub fn load(state: &StateFolder, log: &Path) -> io::Result<Option<Self>> {
        let name = entry_name(log);
        let Some(text) = state.read(&name)? else {
            return Ok(None);
        };
        let Some(saved) = Self::parse(&text) else {
            return Err(io::Error::other(format!(
                "{} is damaged; check the log with --checkpoint, then delete that file",
                state.path(&name).display()
            )));
        };
        Ok(Some(saved))
    }

    /// Every saved checkpoint that can be read. By these, a log is recognised by its origin
    /// wherever it has been copied to.
    pub fn all(state: &StateFolder) -> Vec<Self> {
        let Ok(entries) = fs::read_dir(state.path(FOLDER)) else {
            return Vec::new();
        };
        entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|suffix| suffix == "json"))
            .filter_map(|path| Self::read_file(&path))
            .collect()
    }

    pub(crate) fn read_file(path: &Path) -> Option<Self> {
        Self::parse(&fs::read_to_string(path).ok()?)
    }

    /// Takes the lock that is held while an entry changes, and while a log is being quarantined.
    pub fn lock(state: &StateFolder) -> io::Result<FileLock> {
        state.lock("checkpoints.lock")
    }

    /// Saves this checkpoint, unless another writer has saved a later one. `is_current` is asked
    /// under the lock, and says that no other log has been begun at this path.
    pub fn store(
        &self,
        state: &StateFolder,
        log: &Path,
        is_current: impl Fn() -> bool,
    ) -> io::Result<()> {
        let _guard = Self::lock(state)?;
        let is_later = Self::load(state, log)?.is_none_or(|other| other.size() < self.size());
        if is_later && is_current() {
            state.write(
                &entry_name(log),
                &serde_json::to_string(self)?,
                IfExists::Replace,
            )?;
        }
        Ok(())
    }

    /// Frees the entry of a log that is being quarantined. The checkpoint itself stays under
    /// another name, as evidence.
    pub fn retire(state: &StateFolder, log: &Path, _guard: &FileLock) -> io::Result<()> {
        let Some(mut saved) = Self::load(state, log)? else {
            return Ok(());
        };
        saved.log = None;

        let retired_name = format!("{FOLDER}/retired-{}.json", key_for(Path::new(&saved.note)));
        state.write(
            &retired_name,
            &serde_json::to_string(&saved)?,
            IfExists::Replace,
        )?;
        state.remove(&entry_name(log))
    }
}
