//! Replaces a file atomically: after a failure, the old content is whole.
//!
//! The new content goes into a temporary file, which takes the old file's attributes and then its
//! name.

use std::fs::{File, Metadata, TryLockError};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use ravenclaws_store::{FileStamp, FileVersion};

use super::attributes::copy_attributes;
use super::open::{create_parent, open_regular_file, open_without_links};
use super::temp_file::TempFile;

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// The outcome of replacing a file.
pub(super) struct SavedFile {
    pub(super) version: FileVersion,
    /// Sentences about what could not be preserved, each after a space.
    pub(super) caveats: String,
}

/// Writes a file whole or not at all, creating any missing folders. `path` must have no links in
/// it. This takes no lock, so the caller may hold one.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let (folder, name) = create_parent(path, None)?;
    save_unless_changed(&folder, name, content, None)?;
    Ok(())
}

/// Like [`replace_file`], but under the folder's lock, and only if `check` passes just before the
/// file is replaced.
pub fn replace_file_if(
    path: &Path,
    content: &[u8],
    check: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let (folder, name) = create_parent(path, None)?;
    let _lock = lock_folder(&folder)?;
    save_if(&folder, name, content, check)?;
    Ok(())
}

/// Waits until no other instance writes in `folder`, and keeps them out while the result lives.
///
/// The lock is on the folder, because a write puts another file in the old one's place, and
/// instances may share no other state.
pub(super) fn lock_folder(folder: &OwnedFd) -> io::Result<File> {
    let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY;
    let lock = File::from(open_without_links(folder, Path::new("."), flags)?);

    // Any other error means that the file system has no locks. There, the stamp that
    // `save_unless_changed` compares is the only check.
    let started_at = Instant::now();
    while let Err(TryLockError::WouldBlock) = lock.try_lock() {
        if started_at.elapsed() > LOCK_TIMEOUT {
            let seconds = LOCK_TIMEOUT.as_secs();
            return Err(io::Error::other(format!(
                "another program has kept its folder locked for {seconds} s, so nothing was \
                 written; try again"
            )));
        }
        std::thread::sleep(LOCK_POLL_INTERVAL);
    }
    Ok(lock)
}

/// The error for a write that would overwrite a change that the agent has not seen.
pub(super) fn changed_since_read() -> io::Error {
    io::Error::other(
        "it has changed since you last read or wrote it, so nothing was written; read it again, \
         and keep those changes",
    )
}

/// Puts `content` in the place of `name`. If a stamp is `expected`, the file there must still
/// have it.
pub(super) fn save_unless_changed(
    folder: &OwnedFd,
    name: &Path,
    content: &[u8],
    expected: Option<FileStamp>,
) -> io::Result<SavedFile> {
    save_if(folder, name, content, || match expected {
        Some(expected) => check_stamp(folder, name, expected),
        None => Ok(()),
    })
}

fn check_stamp(folder: &OwnedFd, name: &Path, expected: FileStamp) -> io::Result<()> {
    let current = File::from(open_without_links(folder, name, OFlag::O_PATH)?);
    if FileStamp::from_metadata(&current.metadata()?) != expected {
        return Err(changed_since_read());
    }
    Ok(())
}

/// Puts `content` in the place of `name`. `check` runs at the last moment, and an error from it
/// leaves the old file in place.
fn save_if(
    folder: &OwnedFd,
    name: &Path,
    content: &[u8],
    check: impl FnOnce() -> io::Result<()>,
) -> io::Result<SavedFile> {
    let old = open_if_exists(folder, name)?;
    let mut temp = TempFile::create_in(folder)?;
    let mut caveats = String::new();
    if let Some(old) = &old {
        copy_attributes(old, &temp.file)?;
        caveats = describe_caveats(&old.metadata()?, &temp.file.metadata()?);
    }

    temp.file.write_all(content)?;
    temp.file.sync_data()?;

    // An editor or a command takes no lock, and may have saved the file in the meantime.
    check()?;
    temp.publish(name)?;
    Ok(SavedFile {
        version: FileVersion::read(&temp.file)?,
        caveats,
    })
}

/// Opens the file that is to be replaced. It is opened to append, which changes nothing but fails
/// if the file's mode forbids writing.
fn open_if_exists(folder: &OwnedFd, name: &Path) -> io::Result<Option<File>> {
    match open_regular_file(folder, name, File::options().append(true)) {
        Ok(file) => Ok(Some(file)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn describe_caveats(old: &Metadata, new: &Metadata) -> String {
    let mut caveats = String::new();
    // Writing in place would also change the other names, which may lie outside the grants.
    if old.nlink() > 1 {
        caveats += " Its other names (hard links) keep the old content.";
    }
    if old.uid() != new.uid() || old.gid() != new.gid() {
        caveats += &format!(
            " Its owner was {}:{}, and is {}:{}.",
            old.uid(),
            old.gid(),
            new.uid(),
            new.gid()
        );
    }
    caveats
}
