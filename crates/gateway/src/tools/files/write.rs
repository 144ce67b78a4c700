//! `write_file`. A write happens whole or not at all, and is refused if it would overwrite a change
//! of which the agent has not been told.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::fcntl::OFlag;
use ravenclaws_store::{FileVersion, SeenExtent, SeenFiles};

use super::atomic_write::{changed_since_read, lock_folder, save_unless_changed};
use super::keep::FileJournal;
use super::open::{create_parent, open_regular_file, open_to_read, open_without_links};
use super::temp_file::remove_abandoned;

pub(super) fn write_file(
    path: &Path,
    content: &[u8],
    seen: &SeenFiles,
    journal: &mut FileJournal,
) -> io::Result<String> {
    let (folder, name) = create_parent(path, Some(journal))?;
    let _lock = lock_folder(&folder)?;

    let before = current_version_if_seen(path, seen)?;
    if let Some(before) = &before
        && seen.warn_if_changed(path, before)
    {
        return Err(changed_since_read());
    }

    let expected = before.map(|version| version.stamp);
    let saved = journal.write(path, || {
        save_unless_changed(&folder, name, content, expected)
    })?;
    seen.record(path, saved.version, SeenExtent::Whole);
    Ok(format!(
        "Wrote {} bytes to {}.{}",
        content.len(),
        path.display(),
        saved.caveats
    ))
}

/// Appends in place. If that fails partway, the file is truncated to its former length.
pub(super) fn append_to_file(
    path: &Path,
    content: &[u8],
    seen: &SeenFiles,
    journal: &mut FileJournal,
) -> io::Result<String> {
    let (folder, name) = create_parent(path, Some(journal))?;
    let _lock = lock_folder(&folder)?;
    remove_abandoned(&folder);
    let before = current_version_if_seen(path, seen)?;

    let mut file = journal.write(path, || create_or_open_to_append(&folder, name))?;
    let metadata = file.metadata()?;
    if metadata.nlink() > 1 {
        return Err(io::Error::other(
            "it has other names (hard links), which may lie outside the grants; replace it instead",
        ));
    }
    if let Err(error) = file.write_all(content) {
        let _ = file.set_len(metadata.len());
        return Err(error);
    }

    if let Some(before) = before
        && let Ok(Some(after)) = current_version_if_seen(path, seen)
    {
        seen.record_change(path, &before, after);
    }
    Ok(format!(
        "Appended {} bytes to {}.",
        content.len(),
        path.display()
    ))
}

/// A missing file is created empty, not published with its content, so that two programs which both
/// find it missing both add to it.
fn create_or_open_to_append(folder: &OwnedFd, name: &Path) -> io::Result<File> {
    let flags = OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_CREAT | OFlag::O_EXCL;
    match open_without_links(folder, name, flags) {
        Ok(created) => Ok(created.into()),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            open_regular_file(folder, name, File::options().append(true))
        }
        Err(error) => Err(error),
    }
}

/// `None` if the agent has never seen the file, or the file is gone.
fn current_version_if_seen(path: &Path, seen: &SeenFiles) -> io::Result<Option<FileVersion>> {
    if !seen.contains(path) {
        return Ok(None);
    }
    match open_to_read(path) {
        Ok(file) => Ok(Some(FileVersion::read(&file)?)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Ok(Some(FileVersion::from_metadata(&path.metadata()?)))
        }
        Err(error) => Err(error),
    }
}
