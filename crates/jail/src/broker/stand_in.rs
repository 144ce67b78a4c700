//! Stand-ins: files that a program is given to read in place of the file that it asked for.
//!
//! A stand-in is a memfd that is open only for reading. It is a regular file, in no directory.

use std::fs::{File, FileTimes};
use std::io::Write;
use std::os::fd::OwnedFd;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{Mode, fchmod};
use ravenclaws_sys::files::descriptor_path;

use super::resolve::ResolvedPath;
use super::to_errno;

const DEFAULT_NAME: &str = "stand-in";
const DEFAULT_MODE: Mode = Mode::from_bits_truncate(0o644);

/// A stand-in that imitates no real file.
pub fn with_content(content: &[u8]) -> nix::Result<OwnedFd> {
    create(DEFAULT_NAME, content, None)
}

/// A stand-in with the mode and the time of modification of `original`.
pub fn imitating(original: &ResolvedPath, content: &[u8]) -> nix::Result<OwnedFd> {
    create(DEFAULT_NAME, content, Some(original))
}

/// A stand-in that `/proc/PID/fd` shows as `/memfd:NAME (deleted)`.
pub fn create(name: &str, content: &[u8], original: Option<&ResolvedPath>) -> nix::Result<OwnedFd> {
    let mut writable = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC)?);
    writable.write_all(content).map_err(to_errno)?;

    // The program asked only to read, and some programs, such as Chromium, check that it got that.
    let file = File::open(descriptor_path(&writable)).map_err(to_errno)?;
    match original {
        Some(original) => copy_mode_and_mtime(original, &file)?,
        None => fchmod(&file, DEFAULT_MODE)?,
    }
    Ok(file.into())
}

fn copy_mode_and_mtime(original: &ResolvedPath, file: &File) -> nix::Result<()> {
    let metadata = File::from(original.open_path_only()?)
        .metadata()
        .map_err(to_errno)?;
    file.set_permissions(metadata.permissions())
        .map_err(to_errno)?;

    let modified = metadata.modified().map_err(to_errno)?;
    file.set_times(FileTimes::new().set_modified(modified))
        .map_err(to_errno)
}
