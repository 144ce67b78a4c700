//! The newest checkpoint of each log, kept in the state folder. It shows a log that was cut at a
//! checkpoint, and it lets a writer start without reading the whole log.

use std::io;
use std::path::{Path, PathBuf};

use ravenclaws_store::{State, key_for};
use serde::{Deserialize, Serialize};

use super::chain::Chain;
use super::files::{Place, Source};
use super::note::Checkpoint;
use super::tree::{Frontier, from_hex};

const FOLDER: &str = "checkpoints";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub note: String,
    /// Of the checkpoint's own line.
    #[serde(flatten)]
    pub place: Place,
    /// The tree's right edge, and the hash of the last line, before that line.
    peaks: Vec<String>,
    last: String,
    /// Where the log lies, until it is set aside.
    #[serde(default)]
    pub log: Option<PathBuf>,
}

/// What stands for a log in the names of its entries in the state folder.
pub fn log_key(log: &Path) -> String {
    key_for(&Source::new(log).path)
}

fn entry(log: &Path) -> String {
    format!("{FOLDER}/{}.json", log_key(log))
}

impl Kept {
    pub fn new(note: String, log: &Path, place: Place, before: &Chain) -> Self {
        let log = log.to_str().map(PathBuf::from);
        Self {
            note,
            place,
            peaks: before.tree.hex_peaks(),
            last: hex::encode(before.last),
            log,
        }
    }

    pub fn checkpoint(&self) -> Option<Checkpoint> {
        Checkpoint::claimed_by(&self.note)
    }

    pub fn size(&self) -> u64 {
        self.checkpoint().map_or(0, |checkpoint| checkpoint.size)
    }

    pub fn is_of(&self, origin: &str) -> bool {
        self.note.lines().next() == Some(origin)
    }

    /// The chain as it was before the checkpoint's line.
    pub fn chain(&self) -> Option<Chain> {
        let Checkpoint { origin, size, root } = self.checkpoint()?;
        let tree = Frontier::restore(size, &self.peaks).filter(|tree| tree.root() == root)?;
        Some(Chain {
            origin: origin.into(),
            tree,
            last: from_hex(&self.last)?,
            sealed: 0,
        })
    }

    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text)
            .ok()
            .filter(|kept: &Self| kept.chain().is_some())
    }

    pub fn load(state: &State, log: &Path) -> io::Result<Option<Self>> {
        let name = entry(log);
        let damaged = || {
            io::Error::other(format!(
                "{} is damaged; check the log with --checkpoint, then delete that file",
                state.path(&name).display()
            ))
        };
        state
            .read(&name)?
            .map(|text| Self::parse(&text).ok_or_else(damaged))
            .transpose()
    }

    /// Every kept checkpoint, so that a log is known by its origin wherever it has been copied to.
    pub fn all(state: &State) -> Vec<Self> {
        let files = std::fs::read_dir(state.path(FOLDER))
            .into_iter()
            .flatten()
            .flatten()
            .map(|file| file.path());
        let files = files.filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "json")
        });
        files
            .filter_map(|path| Self::parse(&std::fs::read_to_string(path).ok()?))
            .collect()
    }

    /// Held while an entry changes, and while its log is being set aside.
    pub fn lock(state: &State) -> io::Result<ravenclaws_store::Turn> {
        state.lock("checkpoints.lock")
    }

    /// Stores this one, unless another writer has already stored a later one of the same log, or has begun another log.
    pub fn store(
        &self,
        state: &State,
        log: &Path,
        is_current: impl Fn() -> bool,
    ) -> io::Result<()> {
        let _guard = Self::lock(state)?;
        let is_later = Self::load(state, log)?.is_none_or(|other| other.size() < self.size());
        if is_later && is_current() {
            state.write(&entry(log), &serde_json::to_string(self)?, true)
        } else {
            Ok(())
        }
    }

    /// Frees the entry for `log`, which is being set aside. The checkpoint itself stays, as evidence.
    pub fn retire(state: &State, log: &Path, _guard: &ravenclaws_store::Turn) -> io::Result<()> {
        let Some(kept) = Self::load(state, log)? else {
            return Ok(());
        };
        let retired = format!("{FOLDER}/retired-{}.json", key_for(Path::new(&kept.note)));
        state.write(
            &retired,
            &serde_json::to_string(&Self { log: None, ..kept })?,
            true,
        )?;
        state.remove(&entry(log))
    }
}
