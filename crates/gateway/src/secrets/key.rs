//! The key of the stand-ins, which all of a user's processes share through the state folder.

use std::io;
use std::sync::OnceLock;

use ravenclaws_secrets::StandInKey;
use ravenclaws_store::{IfExists, StateFolder};

const ENTRY: &str = "stand-ins/key";

/// The key, which is read or stored at its first use.
pub struct StoredKey {
    folder: StateFolder,
    /// The key to store, if there is none yet.
    fresh: StandInKey,
    key: OnceLock<StandInKey>,
}

impl StoredKey {
    pub fn new(folder: StateFolder) -> io::Result<Self> {
        Ok(Self {
            folder,
            fresh: StandInKey::random()?,
            key: OnceLock::new(),
        })
    }

    /// If the state folder cannot keep a key, this process has one of its own. That hides as much,
    /// but no other process knows its stand-ins.
    pub fn get(&self) -> &StandInKey {
        self.key.get_or_init(|| {
            self.read_or_store().unwrap_or_else(|error| {
                let path = self.folder.path(ENTRY);
                tracing::warn!(
                    "warning: stand-ins will last only for this run, since {} is unusable: {error}",
                    path.display()
                );
                self.fresh.clone()
            })
        })
    }

    fn read_or_store(&self) -> io::Result<StandInKey> {
        let mut text = self.folder.read(ENTRY)?;
        if text.is_none() {
            // Of two processes that start at once, the first to store its key wins.
            let fresh = String::from(self.fresh.clone());
            self.folder.write(ENTRY, &fresh, IfExists::Keep)?;
            text = self.folder.read(ENTRY)?;
        }
        StandInKey::try_from(text.unwrap_or_default()).map_err(io::Error::other)
    }
}
