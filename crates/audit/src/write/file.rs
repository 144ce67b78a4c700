//! One open file of the log, and its syncs.
//!
//! A sync covers all that was written before it began, so calls that wait at the same time share
//! one.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use ravenclaws_protocol::lock;
use ravenclaws_store::make_private_folder;
use tokio::sync::Mutex as AsyncMutex;
use tokio::task::spawn_blocking;

const OWNER_READ_WRITE: u32 = 0o600;

/// A file that had the log's name when it was opened. It may have been renamed since.
pub struct OpenLogFile {
    pub handle: File,
    pub inode: u64,
    folder: PathBuf,
    /// Whether the file's entry in its folder is known to be on disk.
    is_name_synced: AtomicBool,
    /// How many syncs have been requested.
    sync_requests: AtomicU64,
    /// How many of those requests the last sync covered.
    requests_covered: AsyncMutex<u64>,
    /// How many syncs have failed. Linux reports a failed write-back once and may drop its pages,
    /// so no later sync vouches for what was written before a failure.
    sync_failures: AtomicU64,
    /// Why the last failed sync failed. The lock is held during a sync, so that no sync ends while
    /// another's failure is still uncounted.
    last_sync_error: Mutex<String>,
}

/// Renames a file, but never over another.
pub fn rename_no_replace(from: &Path, to: &Path) -> io::Result<()> {
    match renameat2(AT_FDCWD, from, AT_FDCWD, to, RenameFlags::RENAME_NOREPLACE) {
        Ok(()) => Ok(()),
        // NFS does not support the flag.
        Err(nix::Error::EINVAL) if !to.exists() => fs::rename(from, to),
        Err(error) => Err(error.into()),
    }
}

impl OpenLogFile {
    /// Opens the file for appending. The file and its folder are made if they are missing.
    pub fn open(path: &Path) -> io::Result<Self> {
        let folder = path.parent().unwrap_or(path);
        make_private_folder(folder)?;

        let handle = File::options()
            .read(true)
            .append(true)
            .create(true)
            .mode(OWNER_READ_WRITE)
            .open(path)?;
        let metadata = handle.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }

        Ok(Self {
            handle,
            inode: metadata.ino(),
            folder: folder.into(),
            is_name_synced: AtomicBool::new(false),
            sync_requests: AtomicU64::new(0),
            requests_covered: AsyncMutex::new(0),
            sync_failures: AtomicU64::new(0),
            last_sync_error: Mutex::default(),
        })
    }

    /// Whether `path` names this file.
    pub fn is_at(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|named| named.ino() == self.inode)
    }

    pub fn sync_failures(&self) -> u64 {
        self.sync_failures.load(SeqCst)
    }

    /// Puts the file's contents and its name on disk. This blocks.
    pub fn sync(&self) -> io::Result<()> {
        let mut last_error = lock(&self.last_sync_error);
        let result = self.sync_contents_and_name();
        if let Err(error) = &result {
            *last_error = error.to_string();
            self.sync_failures.fetch_add(1, SeqCst);
        }
        result
    }

    fn sync_contents_and_name(&self) -> io::Result<()> {
        self.handle.sync_data()?;
        if !self.is_name_synced.load(SeqCst) {
            File::open(&self.folder)?.sync_all()?;
            self.is_name_synced.store(true, SeqCst);
        }
        Ok(())
    }

    /// Returns once all that was written before this call is on disk. `earlier_failures` is the
    /// count of failed syncs before the caller's write.
    pub async fn wait_for_sync(self: &Arc<Self>, earlier_failures: u64) -> io::Result<()> {
        let own_request = self.sync_requests.fetch_add(1, SeqCst) + 1;
        let mut covered = self.requests_covered.lock().await;

        if *covered < own_request {
            let file = self.clone();
            let sync = move || {
                let requests = file.sync_requests.load(SeqCst);
                // A failure is counted, so every waiter that this sync covers sees it below.
                let _ = file.sync();
                requests
            };
            *covered = spawn_blocking(sync).await?;
        }

        if self.sync_failures() != earlier_failures {
            return Err(io::Error::other(lock(&self.last_sync_error).clone()));
        }
        Ok(())
    }
}
