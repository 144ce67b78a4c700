//! All that is remembered from one call to another. What outlasts a run is in the state folder, or in a store that
//! replicas share. No tool can reach either.

mod answers;
mod passing;
mod runs;
mod seen;
mod shared;

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use answers::Answers;
use ravenclaws_config::fleet::Store;
use ravenclaws_protocol::sha256_hex;
pub use runs::{MAX_STOPPED, Run, Runs, SESSION_LIFE, Source};
pub use seen::{Extent, SeenFiles, Stamp, Version};
use serde::de::DeserializeOwned;
use shared::Shared;

/// A lock is held for a few small writes, so this long means that its holder is stopped.
const LOCK_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct State {
    folder: PathBuf,
    /// If there is one, every entry is there.
    shared: Option<Arc<Shared>>,
}

/// A lock that orders work between processes. It lasts until it is dropped.
pub type Turn = Box<dyn Send + Sync>;

const NEWS: &str = "news";

/// Changes when an instance should look again at pins and logins.
#[derive(Clone, Default, PartialEq)]
pub struct News {
    announced: Option<String>,
    /// What was held during a loss is freed, even if the store was back before the next look.
    losses: u64,
}

/// Makes `folder` and any missing parents, for this user alone.
pub fn make_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// A file name that stands for `path`.
pub fn key_for(path: &Path) -> String {
    sha256_hex(path.as_os_str().as_encoded_bytes())[..32].into()
}

impl State {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            shared: None,
        }
    }

    /// Where what replicas must agree on is kept.
    pub fn or_store(&self, store: Option<&Store>) -> Self {
        Self {
            folder: self.folder.clone(),
            shared: store.map(Shared::open),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    pub fn announce(&self) -> io::Result<()> {
        self.shared.as_ref().map_or(Ok(()), |_| {
            self.write(
                NEWS,
                &hex::encode(ravenclaws_protocol::random::<8>()?),
                true,
            )
        })
    }

    pub fn news(&self) -> io::Result<News> {
        let losses = self.shared.as_ref().map_or(0, |shared| shared.losses());
        Ok(News {
            announced: self.read(NEWS)?,
            losses,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// `None` if there is no such entry.
    pub fn read(&self, name: &str) -> io::Result<Option<String>> {
        if let Some(shared) = &self.shared {
            return shared.get("GET", name);
        }
        match std::fs::read_to_string(self.path(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    /// An entry's path, and a file beside it that holds `text`.
    fn draft(&self, name: &str, text: &str) -> io::Result<(PathBuf, tempfile::NamedTempFile)> {
        let path = self.path(name);
        let folder = path.parent().unwrap_or(&self.folder);
        make_private_folder(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        Ok((path, file))
    }

    /// Stores an entry on disk, whole or not at all. With `replace` off, an entry that exists is kept.
    pub fn write(&self, name: &str, text: &str, replace: bool) -> io::Result<()> {
        if let Some(shared) = &self.shared {
            return shared.set(name, text, None, replace).map(drop);
        }
        let (path, file) = self.draft(name, text)?;
        file.as_file().sync_data()?;
        match if replace {
            file.persist(&path)
        } else {
            file.persist_noclobber(&path)
        } {
            Err(failed) if replace || failed.error.kind() != io::ErrorKind::AlreadyExists => {
                Err(failed.error)
            }
            _ => File::open(path.parent().unwrap_or(&self.folder))?.sync_all(),
        }
    }

    /// An entry that is not there is no error.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        if let Some(shared) = &self.shared {
            return shared.remove(name);
        }
        match std::fs::remove_file(self.path(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    /// The names of the entries in `folder`, in order.
    pub fn names(&self, folder: &str) -> io::Result<Vec<String>> {
        if let Some(shared) = &self.shared {
            return shared.names(folder);
        }
        let entries = match std::fs::read_dir(self.path(folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let names = entries
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<_> = names
            .filter(|name| !name.starts_with('.'))
            .map(|name| format!("{folder}/{name}"))
            .collect();
        names.sort();
        Ok(names)
    }

    /// An entry that holds JSON.
    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        self.read(name)?
            .map(|text| self.parse(name, &text))
            .transpose()
    }

    fn parse<T: DeserializeOwned>(&self, name: &str, text: &str) -> io::Result<T> {
        let place = || {
            self.shared
                .as_ref()
                .map_or_else(|| self.path(name).display().to_string(), |it| it.key(name))
        };
        let damaged = |error| format!("{} is damaged ({error}); mend it or remove it", place());
        serde_json::from_str(text).map_err(|error| io::Error::other(damaged(error)))
    }

    /// `None` if another has it.
    pub fn try_lock(&self, name: &str) -> io::Result<Option<Turn>> {
        if let Some(shared) = &self.shared {
            return Ok(shared.try_lock(name)?.map(|lock| Box::new(lock) as Turn));
        }
        let path = self.path(name);
        make_private_folder(path.parent().unwrap_or(&self.folder))?;
        let file = File::options().create(true).append(true).open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => Ok(locked.map(|()| Some(Box::new(file) as Turn))?),
        }
    }

    /// Like [`Self::try_lock`], but waits.
    pub fn lock(&self, name: &str) -> io::Result<Turn> {
        let since = Instant::now();
        while since.elapsed() < LOCK_WAIT {
            if let Some(file) = self.try_lock(name)? {
                return Ok(file);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let (path, seconds) = (self.path(name), LOCK_WAIT.as_secs());
        Err(io::Error::other(format!(
            "another process has held {} for {seconds} s",
            path.display()
        )))
    }

    pub fn trust_entry(config: &Path) -> String {
        format!(
            "trust/{}",
            key_for(&ravenclaws_sys::paths::real_parent(config).unwrap_or_else(|_| config.into()))
        )
    }

    /// Whether the user has said yes to exactly these grants of this config.
    pub fn trusts(&self, config: &Path, digest: &str) -> bool {
        self.read(&Self::trust_entry(config))
            .ok()
            .flatten()
            .is_some_and(|kept| kept.trim() == digest)
    }

    pub fn trust(&self, config: &Path, digest: &str) -> io::Result<()> {
        self.write(&Self::trust_entry(config), &format!("{digest}\n"), true)
    }
}
