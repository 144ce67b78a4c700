//! Keeps the installations of a launcher's package.
//!
//! Each installation gets a new folder, which is used only once a record says that it is complete.
//! So an installer that is interrupted spoils nothing, and an update never changes a server that
//! is running.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ignore::WalkBuilder;
use ravenclaws_config::saving::has_changed_within;
use ravenclaws_protocol::random;
use ravenclaws_store::make_private_folder;
use ravenclaws_sys::files::{descriptor_path, open_folder_no_follow};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::tools::{read_whole_file, replace_file};

/// How long an installation is used before the registry is asked again.
const FRESH_FOR: Duration = Duration::from_secs(24 * 3600);
/// These keep the versions of a package's dependencies when its installation cannot be copied.
const LOCK_FILES: [&str; 4] = ["package.json", "package-lock.json", "bun.lock", "bun.lockb"];
const MAX_LOCK_FILE_MB: u64 = 64;
/// How many random bytes tell apart the folders of a package's installations.
const FOLDER_ID_BYTES: usize = 4;
const PERMISSION_BITS: u32 = 0o777;

/// The installations of one package.
#[derive(Clone)]
pub struct PackageStore {
    /// The installer's cache, which holds the installations. The record lies beside it, out of the
    /// installer's reach.
    cache: PathBuf,
    /// Stands for the launcher, the package and its options.
    key: String,
}

/// A complete installation. Its folder is not removed while this value lives.
pub struct InstalledPackage {
    pub folder: PathBuf,
    /// Whether it is recent enough that the registry need not be asked for an update.
    pub is_fresh: bool,
    /// The open folder, on which a shared lock is held.
    locked_folder: File,
}

/// Names the newest complete installation.
#[derive(Serialize, Deserialize)]
struct InstallationRecord {
    folder: String,
    size: TreeSize,
}

/// Changes when a cleaner has removed files, or a crash has left them empty.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct TreeSize {
    files: u64,
    bytes: u64,
}

impl TreeSize {
    fn of(folder: &Path) -> Self {
        let mut walk = WalkBuilder::new(folder);
        walk.standard_filters(false);
        // Python adds to `__pycache__` wherever it can.
        walk.filter_entry(|entry| entry.file_name() != "__pycache__");

        let mut size = Self::default();
        for entry in walk.build().flatten() {
            if let Ok(metadata) = entry.metadata()
                && !metadata.is_dir()
            {
                size.files += 1;
                size.bytes += metadata.len();
            }
        }
        size
    }
}

impl PackageStore {
    pub(super) fn new(cache: PathBuf, key: String) -> Self {
        Self { cache, key }
    }

    /// Whoever installs holds a lock on this file.
    pub fn lock_path(&self) -> PathBuf {
        self.cache.with_extension(&self.key)
    }

    fn record_path(&self) -> PathBuf {
        self.lock_path().with_added_extension("json")
    }

    fn read_record(&self) -> Option<InstallationRecord> {
        let bytes = fs::read(self.record_path()).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    fn newest_folder(&self) -> Option<PathBuf> {
        if let Some(record) = self.read_record() {
            return Some(self.cache.join(record.folder));
        }
        // Version 0.1.0 installed in one place, and wrote to the lock file once it had succeeded.
        let has_succeeded = self.lock_path().metadata().ok()?.len() > 0;
        has_succeeded.then(|| self.cache.join(&self.key))
    }

    /// The newest installation, if it is still complete. This visits each of its files.
    pub fn installed(&self) -> Option<InstalledPackage> {
        let record = self.read_record();
        let folder = match &record {
            Some(record) => self.cache.join(&record.folder),
            None => self.newest_folder()?,
        };

        let locked_folder = open_folder_no_follow(&folder).ok()?;
        locked_folder.try_lock_shared().ok()?;
        if record.is_some_and(|record| record.size != TreeSize::of(&folder)) {
            return None;
        }
        Some(InstalledPackage {
            folder,
            is_fresh: has_changed_within(&self.record_path(), FRESH_FOR),
            locked_folder,
        })
    }

    /// Makes the folder for another installation, with what the installer can reuse from the last
    /// one. The caller holds the lock, and later calls [`Self::sweep`].
    pub fn begin(&self) -> io::Result<PathBuf> {
        self.sweep();
        let id = hex::encode(random::<FOLDER_ID_BYTES>()?);
        let folder = self.cache.join(format!("{}-{id}", self.key));
        make_private_folder(&folder)?;

        // With a whole copy, an update that finds nothing new has nothing to unpack. A Python
        // environment names its own folder, so it is never copied.
        if self.read_record().is_some()
            && let Some(earlier) = self.installed()
            && earlier.folder.join("node_modules").is_dir()
        {
            copy_tree(&earlier.locked_folder, &open_folder_no_follow(&folder)?)?;
            return Ok(folder);
        }

        if let Some(earlier) = self.newest_folder() {
            for name in LOCK_FILES {
                if let Ok(content) = read_whole_file(&earlier.join(name), MAX_LOCK_FILE_MB) {
                    replace_file(&folder.join(name), &content)?;
                }
            }
        }
        Ok(folder)
    }

    /// Records that the installer has succeeded in `folder`.
    pub fn commit(&self, folder: &Path) -> io::Result<()> {
        let name = folder.file_name().unwrap_or_default();
        let record = InstallationRecord {
            folder: name.to_string_lossy().into_owned(),
            size: TreeSize::of(folder),
        };

        let mut file = NamedTempFile::new_in(self.cache.parent().unwrap_or(&self.cache))?;
        file.write_all(&serde_json::to_vec(&record)?)?;
        file.persist(self.record_path())?;
        Ok(())
    }

    /// Removes interrupted installations, and the older ones that no server runs from. The caller
    /// holds the lock.
    pub fn sweep(&self) {
        let Ok(entries) = self.cache.read_dir() else {
            return;
        };
        let newest = self.newest_folder();

        for entry in entries.flatten() {
            let folder = entry.path();
            let is_of_this_package = entry.file_name().to_string_lossy().starts_with(&self.key);
            if !is_of_this_package || newest.as_ref() == Some(&folder) {
                continue;
            }
            if let Ok(opened) = open_folder_no_follow(&folder)
                && opened.try_lock().is_ok()
            {
                let _ = fs::remove_dir_all(&folder);
            }
        }
    }
}

/// Copies by descriptor and follows no link, since an installer's jail can write to both folders.
fn copy_tree(from: &File, to: &File) -> io::Result<()> {
    for entry in descriptor_path(from).read_dir()? {
        let entry = entry?;
        let source = entry.path();
        let target = descriptor_path(to).join(entry.file_name());
        let metadata = entry.metadata()?;

        if metadata.is_symlink() {
            symlink(source.read_link()?, target)?;
        } else if metadata.is_dir() {
            fs::create_dir(&target)?;
            copy_tree(
                &open_folder_no_follow(&source)?,
                &open_folder_no_follow(&target)?,
            )?;
        } else if metadata.is_file() {
            let mut original = File::options()
                .read(true)
                .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
                .open(source)?;
            let mut copy = File::options()
                .write(true)
                .create_new(true)
                .mode(metadata.mode() & PERMISSION_BITS)
                .open(target)?;
            io::copy(&mut original, &mut copy)?;
        }
    }
    Ok(())
}
