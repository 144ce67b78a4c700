//! Opens paths that the planner has already resolved.
//!
//! A resolved path has no links in it, so any link that an open meets was put there after the
//! policy's check. Every open here tells the kernel to refuse links.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::{Mode, mkdirat};
use ravenclaws_sys::files::descriptor_path;

use super::keep::FileJournal;

// The umask narrows both modes.
const NEW_FILE_MODE: Mode = Mode::from_bits_truncate(0o666);
const NEW_FOLDER_MODE: Mode = Mode::from_bits_truncate(0o777);

/// Opens `path`, relative to `folder`, unless any part of it is a link.
pub(super) fn open_without_links(
    folder: impl AsFd,
    path: &Path,
    flags: OFlag,
) -> io::Result<OwnedFd> {
    // `openat2` rejects a mode unless it may create a file.
    let creates = flags.contains(OFlag::O_CREAT) || flags.contains(OFlag::O_TMPFILE);
    let mode = if creates {
        NEW_FILE_MODE
    } else {
        Mode::empty()
    };
    let how = OpenHow::new()
        .flags(flags | OFlag::O_CLOEXEC)
        .mode(mode)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);

    openat2(folder, path, how).map_err(|errno| match errno {
        Errno::ELOOP => io::Error::other("a part of the path became a link after it was checked"),
        errno => errno.into(),
    })
}

/// Opens a regular file. Anything else is refused before it is really opened, because opening a
/// FIFO or a device has effects.
pub(super) fn open_regular_file(
    folder: impl AsFd,
    path: &Path,
    options: &OpenOptions,
) -> io::Result<File> {
    let handle = File::from(open_without_links(folder, path, OFlag::O_PATH)?);
    let file_type = handle.metadata()?.file_type();
    if file_type.is_dir() {
        return Err(io::Error::other("it is a folder; use list_directory"));
    }
    if !file_type.is_file() {
        return Err(io::Error::other(
            "it is not a regular file, but a FIFO, a socket or a device",
        ));
    }
    options.open(descriptor_path(&handle))
}

/// Opens a regular file for reading. `path` must have no links in it.
pub fn open_to_read(path: &Path) -> io::Result<File> {
    open_regular_file(AT_FDCWD, path, File::options().read(true))
}

pub(super) fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    open_without_links(AT_FDCWD, path, OFlag::O_PATH | OFlag::O_DIRECTORY)
}

/// Opens the folder that holds `path`, creating it and those above it as needed. Returns that
/// folder and the file's name in it.
pub(super) fn create_parent<'a>(
    path: &'a Path,
    mut journal: Option<&mut FileJournal>,
) -> io::Result<(OwnedFd, &'a Path)> {
    let parent = path.parent().ok_or(Errno::EISDIR)?;
    let file_name = path.file_name().ok_or(Errno::EISDIR)?;

    let (ancestor, mut folder) = open_nearest_ancestor(parent)?;
    let missing_names = parent.iter().skip(ancestor.iter().count());
    let mut folder_path = ancestor.to_owned();
    for name in missing_names {
        folder_path.push(name);
        let create = || Ok(mkdirat(&folder, name, NEW_FOLDER_MODE)?);
        let created = match &mut journal {
            Some(journal) => journal.create_folder(&folder_path, create),
            None => create(),
        };
        if let Err(error) = created
            && error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(error);
        }
        folder = open_without_links(&folder, Path::new(name), OFlag::O_PATH | OFlag::O_DIRECTORY)?;
    }
    Ok((folder, Path::new(file_name)))
}

/// Opens `path` as a folder or, if it is missing, the nearest folder above it that exists.
fn open_nearest_ancestor(path: &Path) -> io::Result<(&Path, OwnedFd)> {
    for ancestor in path.ancestors() {
        match open_folder(ancestor) {
            Ok(folder) => return Ok((ancestor, folder)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Err(Errno::ENOENT.into())
}
