//! Remembers who put a file where it is, for the two cases in which a secret's name hides no secret.
//!
//! | Module | The file |
//! |---|---|
//! | `fixtures` | A key in a test folder, which someone outside a jail has committed there. |
//! | `own_files` | An environment file that holds only what an agent has written. |
//!
//! Both go by a file's content, so it is secret again as soon as the user changes it. The records lie
//! in the state folder, where the gateway and each jail's helper write them and no program can. So do the
//! records of what an agent has made in `/tmp` (`temp_entries`), of whose commits are whose (`history`),
//! and of the guarded files that git has replaced (`versions`).

mod commits;
mod fixtures;
mod harmless;
mod history;
mod own_files;
mod repositories;
mod temp_entries;
mod versions;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub use self::commits::RepositoryChange;
pub use self::fixtures::{becomes_test_file, is_test_file, may_be_fixture};
pub use self::harmless::HarmlessFile;
pub use self::history::UsersHistory;
pub use self::repositories::AddedUrls;
pub use self::temp_entries::TempEntries;
pub use self::versions::{FileVersion, VersionKind};

/// A larger file is neither a fixture nor an agent's own.
pub const MAX_FILE_BYTES: u64 = 1 << 20;

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// The folder of the records.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Provenance {
    folder: PathBuf,
}

impl Provenance {
    pub fn in_state_folder(state: &Path) -> Self {
        Self {
            folder: state.join("provenance"),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Makes the folder if it is missing.
    pub fn prepare(&self) -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)
    }

    /// Opens a file whose only use is to be locked.
    fn open_lock(&self, name: &str) -> io::Result<File> {
        self.prepare()?;
        let path = self.folder.join(name);
        File::options().append(true).create(true).open(path)
    }

    /// Keeps other processes from changing any record while the result lives.
    fn lock(&self) -> io::Result<File> {
        let file = self.open_lock("lock")?;
        let started_at = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) if started_at.elapsed() < LOCK_TIMEOUT => {
                    thread::sleep(LOCK_POLL_INTERVAL);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Replaces a record whole. The caller holds the lock.
    fn save(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let draft = self.folder.join("draft");
        fs::write(&draft, content)?;
        fs::rename(draft, self.folder.join(name))
    }
}
