//! Lists and empties the jails' caches.
//!
//! A cache is `CACHE/PROJECT/OWNER`, where both names are digests. A label beside it, out of its
//! jail's reach, says whose it is.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ravenclaws_policy::profiles::is_data_file_name;
use ravenclaws_store::key_for;
use ravenclaws_sys::files::entries_of;
use ravenclaws_sys::files::{descriptor_path, open_folder_no_follow};
use serde::{Deserialize, Serialize};

const SHELL_OWNER: &str = "shell";
const LABEL_EXTENSION: &str = "label";
const OWNER_ONLY: u32 = 0o700;
/// Bounds the descriptors that are open while read-only folders are unlocked.
const MAX_DEPTH: usize = 256;

/// Whose cache a folder is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CacheLabel {
    pub project: String,
    /// Such as `shell` or `server github`.
    pub name: String,
}

impl CacheLabel {
    /// Writes the label of `cache`, unless it has one. A cache works without.
    pub(super) fn write_beside(&self, cache: &Path) {
        let path = cache.with_extension(LABEL_EXTENSION);
        if !path.exists()
            && let Ok(text) = serde_json::to_vec(self)
        {
            let _ = fs::write(path, text);
        }
    }
}

/// The cache of one jail's owner in one project.
pub struct JailCache {
    pub folder: PathBuf,
    /// It is `None` for a cache that has not been used since labels were brought in.
    pub label: Option<CacheLabel>,
}

/// The cache of `owner` in `project`. The shell's has no owner's name.
pub fn cache_folder(caches: &Path, project: &Path, owner: Option<&str>) -> PathBuf {
    let owner = match owner {
        Some(owner) => key_for(Path::new(owner)),
        None => SHELL_OWNER.to_owned(),
    };
    caches.join(key_for(project)).join(owner)
}

impl JailCache {
    /// Every cache under `caches`, which is our cache folder.
    pub fn all(caches: &Path) -> Vec<Self> {
        let mut all = Vec::new();
        for project in subfolders(caches) {
            if !is_digest(project.file_name().unwrap_or_default()) {
                continue;
            }
            for folder in subfolders(&project) {
                let text = fs::read(folder.with_extension(LABEL_EXTENSION)).unwrap_or_default();
                let label = serde_json::from_slice(&text).ok();
                all.push(Self { folder, label });
            }
        }
        all
    }

    /// Whether a server runs from a package in the cache, or one is being installed there.
    pub fn is_in_use(&self) -> bool {
        let mut locks = subfolders(&self.folder);
        for entry in entries_of(self.folder.parent().unwrap_or(&self.folder)) {
            let path = entry.path();
            if path.file_stem() == self.folder.file_name() && path.is_file() {
                locks.push(path);
            }
        }
        locks.iter().any(|path| is_locked(path))
    }

    /// Removes what the cache holds. The folder stays, since running jails hold their right to that
    /// very folder. So does a server's data file, which version 0.1.0 kept here.
    pub fn empty(&self) -> io::Result<()> {
        let folder = open_folder_no_follow(&self.folder)?;
        for entry in fs::read_dir(descriptor_path(&folder))? {
            let entry = entry?;
            let path = entry.path();
            if !entry.file_type()?.is_dir() {
                if !is_data_file_name(&entry.file_name().to_string_lossy()) {
                    fs::remove_file(path)?;
                }
            } else {
                remove_folder(&path)?;
            }
        }
        Ok(())
    }
}

/// Removes a jail's folder with all that it holds. Go makes the folders of its modules read-only.
pub(super) fn remove_folder(folder: &Path) -> io::Result<()> {
    if fs::remove_dir_all(folder).is_err() {
        make_writable(folder, MAX_DEPTH)?;
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}

fn is_digest(name: &OsStr) -> bool {
    name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit)
}

fn is_locked(path: &Path) -> bool {
    let opened = File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path);
    opened.is_ok_and(|file| matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)))
}

/// A jail may be writing here, so each folder is held open and no link is followed.
fn make_writable(folder: &Path, depth_left: usize) -> io::Result<()> {
    let handle = File::options()
        .read(true)
        .custom_flags(libc::O_PATH | libc::O_DIRECTORY | libc::O_NOFOLLOW)
        .open(folder)?;
    let held = descriptor_path(&handle);
    fs::set_permissions(&held, Permissions::from_mode(OWNER_ONLY))?;

    if depth_left > 0 {
        for child in subfolders(&held) {
            make_writable(&child, depth_left - 1)?;
        }
    }
    Ok(())
}

/// A link to a folder is not among them.
fn subfolders(folder: &Path) -> Vec<PathBuf> {
    entries_of(folder)
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}
