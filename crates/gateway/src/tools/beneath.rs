//! Opens a path that the plan has already resolved. It has no links in it, so a link met now was put
//! there after the check, and the kernel is told to refuse it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::{Mode, mkdirat};
use ravenclaws_sys::files::descriptor_path;

pub fn open(folder: impl AsFd, path: &Path, flags: OFlag) -> io::Result<OwnedFd> {
    let creates = flags.contains(OFlag::O_CREAT) || flags.contains(OFlag::O_TMPFILE);
    let mode = Mode::from_bits_truncate(if creates { 0o666 } else { 0 });
    let how = OpenHow::new()
        .flags(flags | OFlag::O_CLOEXEC)
        .mode(mode)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(folder, path, how).map_err(|errno| match errno {
        Errno::ELOOP => io::Error::other("a part of the path became a link after it was checked"),
        errno => errno.into(),
    })
}

/// Opens a regular file. Anything else is refused unopened, since opening a FIFO or a device has effects.
pub fn open_file(
    folder: impl AsFd,
    path: &Path,
    options: &std::fs::OpenOptions,
) -> io::Result<File> {
    let handle = File::from(open(folder, path, OFlag::O_PATH)?);
    match handle.metadata()?.file_type() {
        kind if kind.is_file() => options.open(descriptor_path(&handle)),
        kind if kind.is_dir() => Err(io::Error::other("it is a folder; use list_directory")),
        _ => Err(io::Error::other(
            "it is not a regular file, but a FIFO, a socket or a device",
        )),
    }
}

pub fn open_to_read(path: &Path) -> io::Result<File> {
    open_file(AT_FDCWD, path, File::options().read(true))
}

pub fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    open(AT_FDCWD, path, OFlag::O_PATH | OFlag::O_DIRECTORY)
}

/// Opens the folder that holds `path`, making it and those above it as needed, and returns the name in it.
pub fn make_parent(path: &Path) -> io::Result<(OwnedFd, &Path)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EISDIR)?;
    let mut ancestors = parent
        .ancestors()
        .map(|ancestor| (ancestor, open_folder(ancestor)));
    let is_missing = |opened: &io::Result<OwnedFd>| {
        opened
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    let (existing, folder) = ancestors
        .find(|(_, opened)| !is_missing(opened))
        .ok_or(Errno::ENOENT)?;
    let folder = parent.iter().skip(existing.iter().count()).try_fold(
        folder?,
        |folder, name| match mkdirat(&folder, name, Mode::from_bits_truncate(0o777)) {
            Ok(()) | Err(Errno::EEXIST) => {
                open(&folder, Path::new(name), OFlag::O_PATH | OFlag::O_DIRECTORY)
            }
            Err(errno) => Err(errno.into()),
        },
    )?;
    Ok((folder, Path::new(name)))
}
