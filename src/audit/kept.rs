//! The newest checkpoint of each log, kept in the state folder. It shows a log that was cut at a
//! checkpoint, and it lets a writer start without reading the whole log.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::chain::Chain;
use super::note::Checkpoint;
use super::tree::{Frontier, Hash};
use crate::state::{State, key_for};
use crate::sys::paths;

const FOLDER: &str = "checkpoints";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kept {
    pub note: String,
    /// Where the checkpoint's own line starts in the file.
    pub offset: u64,
    /// The tree's right edge, and the hash of the last line, before that line.
    peaks: Vec<String>,
    last: String,
}

fn entry(log: &Path) -> String {
    format!("{FOLDER}/{}.json", key_for(&paths::real(log).unwrap_or_else(|_| log.into())))
}

impl Kept {
    pub fn new(note: String, offset: u64, before: &Chain) -> Self {
        Self {
            note,
            offset,
            peaks: before.tree.peaks().iter().map(hex::encode).collect(),
            last: hex::encode(before.last),
        }
    }

    pub fn checkpoint(&self) -> Option<Checkpoint> {
        Checkpoint::claimed_by(&self.note)
    }

    /// The chain as it was before the checkpoint's line.
    pub fn chain(&self) -> Option<Chain> {
        let hash = |text: &String| Hash::try_from(hex::decode(text).ok()?).ok();
        let Checkpoint { origin, size, root } = self.checkpoint()?;
        let tree = Frontier::restore(size, self.peaks.iter().map(hash).collect::<Option<_>>()?)?;
        (tree.root() == root).then_some(Chain { origin, tree, last: hash(&self.last)?, signed: 0 })
    }

    pub fn load(state: &State, log: &Path) -> io::Result<Option<Self>> {
        let name = entry(log);
        let damaged = || {
            io::Error::other(format!(
                "{} is damaged; check the log with --checkpoint, then delete that file",
                state.path(&name).display()
            ))
        };
        let parse = |text: String| {
            serde_json::from_str(&text).ok().filter(|kept: &Self| kept.chain().is_some()).ok_or_else(damaged)
        };
        state.read(&name)?.map(parse).transpose()
    }

    /// Every kept checkpoint, so that a log is known by its origin wherever it has been copied to.
    pub fn all(state: &State) -> Vec<Self> {
        let files = std::fs::read_dir(state.path(FOLDER)).into_iter().flatten().flatten();
        files.filter_map(|file| serde_json::from_slice(&std::fs::read(file.path()).ok()?).ok()).collect()
    }

    /// Stores this one, unless another writer has already stored a later one of the same log, or has begun another log.
    pub fn store(&self, state: &State, log: &Path, is_current: impl Fn() -> bool) -> io::Result<()> {
        let _guard = lock(state)?;
        let is_later = Self::load(state, log)?.is_none_or(|other| other.offset < self.offset);
        if is_later && is_current() { state.write(&entry(log), &serde_json::to_string(self)?, true) } else { Ok(()) }
    }

    /// Frees the entry for `log`, whose file is being replaced. The checkpoint itself stays, as evidence.
    pub fn retire(state: &State, log: &Path) -> io::Result<()> {
        let _guard = lock(state)?;
        let Some(kept) = Self::load(state, log)? else { return Ok(()) };
        std::fs::rename(
            state.path(&entry(log)),
            state.path(&format!("{FOLDER}/retired-{}.json", key_for(Path::new(&kept.note)))),
        )
    }
}

/// Held for one small write and sync, so five seconds means that its holder is stopped.
fn lock(state: &State) -> io::Result<std::fs::File> {
    let file = state.lock_file("checkpoints.lock")?;
    for _ in 0..5000 {
        match file.try_lock() {
            Err(std::fs::TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(1)),
            locked => return Ok(locked.map(|()| file)?),
        }
    }
    Err(io::Error::other("another process has held the lock on the kept checkpoints for 5 s"))
}
