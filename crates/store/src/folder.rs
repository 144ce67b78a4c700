//! The state folder. Each entry is a file that is written whole or not at all.

use std::fmt::Display;
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ravenclaws_protocol::sha256_hex;
use ravenclaws_sys::paths;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::IfExists;

/// A lock is held for a few small writes, so a wait this long means that its holder is stopped.
pub(crate) const LOCK_WAIT: Duration = Duration::from_secs(5);
pub(crate) const LOCK_POLL: Duration = Duration::from_millis(1);
const KEY_DIGITS: usize = 32;
const OWNER_ONLY: u32 = 0o700;

/// This user's state folder. An entry's name is its path below that folder.
#[derive(Clone, Debug)]
pub struct StateFolder {
    folder: PathBuf,
}

/// A lock that orders work between processes. It is held until it is dropped.
pub struct FileLock {
    _file: File,
}

/// Makes `folder` and any missing parents, for this user alone.
pub fn make_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(OWNER_ONLY)
        .create(folder)
}

/// A file name that stands for `path`.
pub fn key_for(path: &Path) -> String {
    sha256_hex(path.as_os_str().as_encoded_bytes())[..KEY_DIGITS].into()
}

/// Parses an entry. `location` tells the user where to find one that is damaged.
pub(crate) fn parse<T: DeserializeOwned>(text: &str, location: impl Display) -> io::Result<T> {
    serde_json::from_str(text).map_err(|error| {
        io::Error::other(format!(
            "{location} is damaged ({error}); mend it or remove it"
        ))
    })
}

/// Moves a finished file to `path`. Returns false if an existing one was kept.
pub(crate) fn persist(file: NamedTempFile, path: &Path, if_exists: IfExists) -> io::Result<bool> {
    let persisted = match if_exists {
        IfExists::Replace => file.persist(path),
        IfExists::Keep => file.persist_noclobber(path),
    };
    let Err(failed) = persisted else {
        return Ok(true);
    };
    if if_exists == IfExists::Keep && failed.error.kind() == io::ErrorKind::AlreadyExists {
        return Ok(false);
    }
    Err(failed.error)
}

impl StateFolder {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Returns `None` if there is no such entry.
    pub fn read(&self, name: &str) -> io::Result<Option<String>> {
        match std::fs::read_to_string(self.path(name)) {
            Ok(text) => Ok(Some(text)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Reads an entry that holds JSON.
    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        match self.read(name)? {
            Some(text) => parse(&text, self.path(name).display()).map(Some),
            None => Ok(None),
        }
    }

    /// Writes `text` to a temporary file beside `path`.
    pub(crate) fn stage(&self, path: &Path, text: &str) -> io::Result<NamedTempFile> {
        let folder = path.parent().unwrap_or(&self.folder);
        make_private_folder(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        Ok(file)
    }

    /// Stores an entry so that it survives a crash.
    pub fn write(&self, name: &str, text: &str, if_exists: IfExists) -> io::Result<()> {
        let path = self.path(name);
        let file = self.stage(&path, text)?;
        file.as_file().sync_data()?;
        persist(file, &path, if_exists)?;
        File::open(path.parent().unwrap_or(&self.folder))?.sync_all()
    }

    /// Removes an entry, if it exists.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        match std::fs::remove_file(self.path(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    /// The names of the entries in `folder`, in order.
    pub fn names(&self, folder: &str) -> io::Result<Vec<String>> {
        let entries = match std::fs::read_dir(self.path(folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut names = Vec::new();
        for entry in entries.flatten() {
            // A name that starts with a dot belongs to a write that is under way.
            if let Some(name) = entry.file_name().to_str()
                && !name.starts_with('.')
            {
                names.push(format!("{folder}/{name}"));
            }
        }
        names.sort();
        Ok(names)
    }

    /// Takes a lock, or returns `None` if another process holds it.
    pub fn try_lock(&self, name: &str) -> io::Result<Option<FileLock>> {
        let path = self.path(name);
        make_private_folder(path.parent().unwrap_or(&self.folder))?;
        let file = File::options().create(true).append(true).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(FileLock { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Takes a lock, and blocks for a few seconds at most while another process holds it.
    pub fn lock(&self, name: &str) -> io::Result<FileLock> {
        let since = Instant::now();
        while since.elapsed() < LOCK_WAIT {
            if let Some(lock) = self.try_lock(name)? {
                return Ok(lock);
            }
            std::thread::sleep(LOCK_POLL);
        }
        Err(self.lock_timed_out(name))
    }

    pub(crate) fn lock_timed_out(&self, name: &str) -> io::Error {
        io::Error::other(format!(
            "another process has held {} for {} s",
            self.path(name).display(),
            LOCK_WAIT.as_secs()
        ))
    }

    /// The name of the entry that records the user's trust in a config.
    pub fn trust_entry(config: &Path) -> String {
        let real = paths::real_path_no_follow(config).unwrap_or_else(|_| config.into());
        format!("trust/{}", key_for(&real))
    }

    /// Whether the user has said yes to exactly these grants of this config.
    pub fn trusts(&self, config: &Path, digest: &str) -> bool {
        match self.read(&Self::trust_entry(config)) {
            Ok(Some(trusted)) => trusted.trim() == digest,
            _ => false,
        }
    }

    /// Records that the user trusts the grants of this config that have this digest.
    pub fn trust(&self, config: &Path, digest: &str) -> io::Result<()> {
        self.write(
            &Self::trust_entry(config),
            &format!("{digest}\n"),
            IfExists::Replace,
        )
    }
}
