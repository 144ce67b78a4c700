//! Where a launcher's package is kept. Each installation gets a new folder, which is used only once a record says that it
//! is whole. So an installer that is cut short spoils nothing, and an update never changes a server that is running.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ravenclaws_store::make_private_folder;
use ravenclaws_sys::files::by_descriptor;
use serde::{Deserialize, Serialize};

use crate::tools::{content_of, replace};

/// How long an installation is used before the registry is asked again.
const FRESH_FOR: Duration = Duration::from_secs(24 * 3600);
/// These keep the versions of a package's dependencies when its installation cannot be copied.
const LOCK_FILES: [&str; 4] = ["package.json", "package-lock.json", "bun.lock", "bun.lockb"];
const LOCK_FILE_MB: u64 = 64;

#[derive(Clone)]
pub struct PackageStore {
    /// The installer's cache, which holds the installations. The record lies beside it, out of the installer's reach.
    pub(super) cache: PathBuf,
    /// Stands for the launcher, the package and its options.
    pub(super) key: String,
}

/// A whole installation. It is not removed while this value lasts.
pub struct Installed {
    pub folder: PathBuf,
    pub is_fresh: bool,
    in_use: File,
}

#[derive(Serialize, Deserialize)]
struct Record {
    folder: String,
    size: Size,
}

/// Differs once a cleaner has taken files away, or a crash has left them empty.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Size {
    files: u64,
    bytes: u64,
}

impl Size {
    fn of(folder: &Path) -> Self {
        let mut size = Self::default();
        let mut walk = ignore::WalkBuilder::new(folder);
        // Python adds to `__pycache__` where it can.
        walk.standard_filters(false)
            .filter_entry(|entry| entry.file_name() != "__pycache__");
        for entry in walk.build().flatten() {
            if let Ok(about) = entry.metadata()
                && !about.is_dir()
            {
                size.files += 1;
                size.bytes += about.len();
            }
        }
        size
    }
}

impl PackageStore {
    /// Whoever installs holds a lock on this file.
    pub fn lock_path(&self) -> PathBuf {
        self.cache.with_extension(&self.key)
    }

    fn record_path(&self) -> PathBuf {
        self.lock_path().with_added_extension("json")
    }

    fn record(&self) -> Option<Record> {
        serde_json::from_slice(&std::fs::read(self.record_path()).ok()?).ok()
    }

    fn recorded_folder(&self) -> Option<PathBuf> {
        if let Some(record) = self.record() {
            return Some(self.cache.join(record.folder));
        }
        // Version 0.1.0 installed in one place, and wrote to the lock file when its installer had succeeded.
        let has_succeeded = self
            .lock_path()
            .metadata()
            .is_ok_and(|about| about.len() > 0);
        has_succeeded.then(|| self.cache.join(&self.key))
    }

    /// The newest installation, if it is still whole. This visits each of its files.
    pub fn installed(&self) -> Option<Installed> {
        let record = self.record();
        let folder = match &record {
            Some(record) => self.cache.join(&record.folder),
            None => self.recorded_folder()?,
        };
        let in_use = open_folder(&folder).ok()?;
        in_use.try_lock_shared().ok()?;
        if record.is_some_and(|record| record.size != Size::of(&folder)) {
            return None;
        }
        let is_fresh =
            ravenclaws_config::saving::has_changed_within(&self.record_path(), FRESH_FOR);
        Some(Installed {
            folder,
            is_fresh,
            in_use,
        })
    }

    /// Makes the folder for another installation, with what the installer can use of the last one. The caller holds the
    /// lock, and later calls [`Self::sweep`].
    pub fn begin(&self) -> io::Result<PathBuf> {
        self.sweep();
        let folder = self.cache.join(format!(
            "{}-{}",
            self.key,
            hex::encode(ravenclaws_protocol::random::<4>()?)
        ));
        make_private_folder(&folder)?;
        // With a whole copy, an update that finds nothing new has nothing to unpack. A Python environment names its own
        // folder, so it is always made anew.
        if self.record().is_some()
            && let Some(earlier) = self.installed()
            && earlier.folder.join("node_modules").is_dir()
        {
            copy_tree(&earlier.in_use, &open_folder(&folder)?)?;
            return Ok(folder);
        }
        let Some(earlier) = self.recorded_folder() else {
            return Ok(folder);
        };
        for name in LOCK_FILES {
            if let Ok(content) = content_of(&earlier.join(name), LOCK_FILE_MB) {
                replace(&folder.join(name), &content)?;
            }
        }
        Ok(folder)
    }

    /// Records that the installer has succeeded in `folder`.
    pub fn commit(&self, folder: &Path) -> io::Result<()> {
        let name = folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let record = Record {
            folder: name,
            size: Size::of(folder),
        };
        let mut draft =
            tempfile::NamedTempFile::new_in(self.cache.parent().unwrap_or(&self.cache))?;
        draft.write_all(&serde_json::to_vec(&record)?)?;
        draft.persist(self.record_path())?;
        Ok(())
    }

    /// Removes what was cut short, and the older installations that no server runs from. The caller holds the lock.
    pub fn sweep(&self) {
        let Ok(entries) = self.cache.read_dir() else {
            return;
        };
        let newest = self.recorded_folder();
        for entry in entries.flatten() {
            let folder = entry.path();
            if !entry.file_name().to_string_lossy().starts_with(&self.key)
                || newest.as_ref() == Some(&folder)
            {
                continue;
            }
            if let Ok(unused) = open_folder(&folder)
                && unused.try_lock().is_ok()
            {
                let _ = std::fs::remove_dir_all(&folder);
            }
        }
    }
}

/// An installer could have put a link or a FIFO in its place.
fn open_folder(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
        .open(path)
}

/// Copies by descriptor and follows no link, since an installer's jail can write to both folders.
fn copy_tree(from: &File, to: &File) -> io::Result<()> {
    for entry in by_descriptor(from).read_dir()? {
        let entry = entry?;
        let source = entry.path();
        let target = by_descriptor(to).join(entry.file_name());
        let about = entry.metadata()?;
        if about.is_symlink() {
            std::os::unix::fs::symlink(source.read_link()?, target)?;
        } else if about.is_dir() {
            std::fs::create_dir(&target)?;
            copy_tree(&open_folder(&source)?, &open_folder(&target)?)?;
        } else if about.is_file() {
            let mut original = File::options()
                .read(true)
                .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
                .open(source)?;
            let mut copy = File::options()
                .write(true)
                .create_new(true)
                .mode(about.mode() & 0o777)
                .open(target)?;
            io::copy(&mut original, &mut copy)?;
        }
    }
    Ok(())
}
