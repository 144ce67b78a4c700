//! One open file of the log, and its syncs. A sync covers all that was written before it began, so calls that
//! wait at the same time share one.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use ravenclaws_protocol::lock;
use ravenclaws_store::make_private_folder;

pub struct Disk {
    pub file: File,
    pub inode: u64,
    folder: PathBuf,
    /// Whether the file's name is known to be on disk.
    is_named: AtomicBool,
    /// Counts those who have asked for a sync.
    asked: AtomicU64,
    /// How many of them the last sync covered.
    answered: tokio::sync::Mutex<u64>,
    /// Linux reports a failed write-back once, and may drop its pages. So no later sync vouches for what came before it.
    failures: AtomicU64,
    /// Why the last of them failed. It is held during a sync, so that none ends while another's error is uncounted.
    cause: Mutex<String>,
}

/// Renames a file, but never over another.
pub fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    match renameat2(AT_FDCWD, from, AT_FDCWD, to, RenameFlags::RENAME_NOREPLACE) {
        // NFS lacks the flag.
        Err(nix::Error::EINVAL) if !to.exists() => std::fs::rename(from, to),
        renamed => Ok(renamed?),
    }
}

impl Disk {
    pub fn open(path: &Path) -> io::Result<Self> {
        let folder = path.parent().unwrap_or(path);
        make_private_folder(folder)?;
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)?;
        let about = file.metadata()?;
        if !about.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let (is_named, asked, answered, failures, cause) = Default::default();
        Ok(Self {
            file,
            inode: about.ino(),
            folder: folder.into(),
            is_named,
            asked,
            answered,
            failures,
            cause,
        })
    }

    pub fn is_at(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|named| named.ino() == self.inode)
    }

    pub fn failures(&self) -> u64 {
        self.failures.load(SeqCst)
    }

    /// Blocks.
    pub fn sync(&self) -> io::Result<()> {
        let mut cause = lock(&self.cause);
        self.sync_file_and_name().inspect_err(|error| {
            *cause = error.to_string();
            self.failures.fetch_add(1, SeqCst);
        })
    }

    fn sync_file_and_name(&self) -> io::Result<()> {
        self.file.sync_data()?;
        if !self.is_named.load(SeqCst) {
            File::open(&self.folder)?.sync_all()?;
            self.is_named.store(true, SeqCst);
        }
        Ok(())
    }

    /// Returns once all that was written before this call is on disk. `failures` is their count before that write.
    pub async fn synced(self: &Arc<Self>, failures: u64) -> io::Result<()> {
        let turn = self.asked.fetch_add(1, SeqCst) + 1;
        let mut answered = self.answered.lock().await;
        if *answered < turn {
            let disk = self.clone();
            let sync = move || (disk.asked.load(SeqCst), disk.sync());
            *answered = tokio::task::spawn_blocking(sync).await?.0;
        }
        if self.failures() == failures {
            Ok(())
        } else {
            Err(io::Error::other(lock(&self.cause).clone()))
        }
    }
}
