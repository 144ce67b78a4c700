//! Extended attributes, opening and listing a folder, and the path by which a process names one of
//! its own descriptors.

use std::ffi::CStr;
use std::fs::{DirEntry, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::NixPath;
use nix::errno::Errno;

/// Returns a path that leads to the very file behind `fd`, whatever has happened to its name.
///
/// The path is valid only in this process, and only while `fd` stays open.
pub fn descriptor_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Opens a folder for reading. This fails if the path's last name is a link.
pub fn open_folder_no_follow(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
        .open(path)
}

/// The entries of `folder` that can be read. A folder that cannot be listed has none.
pub fn entries_of(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}

/// Sets an extended attribute, following links. `flags` are those of `setxattr(2)`.
pub fn set_attribute(path: &Path, name: &CStr, value: &[u8], flags: i32) -> nix::Result<()> {
    let result = path.with_nix_path(|path| {
        // SAFETY: `path` and `name` are `CStr`s, so both end in NUL. The kernel reads
        // `value.len()` bytes of `value`. All three are borrowed for the whole call.
        unsafe {
            libc::setxattr(
                path.as_ptr(),
                name.as_ptr(),
                value.as_ptr().cast(),
                value.len(),
                flags,
            )
        }
    })?;
    Errno::result(result)?;
    Ok(())
}

/// Removes an extended attribute, following links.
pub fn remove_attribute(path: &Path, name: &CStr) -> nix::Result<()> {
    let result = path.with_nix_path(|path| {
        // SAFETY: `path` and `name` are `CStr`s, so both end in NUL, and both are borrowed for the
        // whole call. The kernel only reads them.
        unsafe { libc::removexattr(path.as_ptr(), name.as_ptr()) }
    })?;
    Errno::result(result)?;
    Ok(())
}

/// The bytes of the `struct stat` of an open file, as the kernel writes them.
pub fn raw_stat(file: impl AsFd) -> nix::Result<Vec<u8>> {
    let mut bytes = vec![0u8; size_of::<libc::stat>()];
    // SAFETY: the kernel writes one `struct stat`, which is the size of `bytes`, and needs no
    // alignment. `file` keeps the descriptor open.
    let result = unsafe {
        libc::syscall(
            libc::SYS_fstat,
            file.as_fd().as_raw_fd(),
            bytes.as_mut_ptr(),
        )
    };
    Errno::result(result)?;
    Ok(bytes)
}

/// Like [`raw_stat`], for a `struct statx` with the fields in `mask`.
pub fn raw_statx(file: impl AsFd, mask: u32) -> nix::Result<Vec<u8>> {
    const STATX_BYTES: usize = 256;

    let fd = file.as_fd().as_raw_fd();
    let mut bytes = vec![0u8; STATX_BYTES];
    // SAFETY: the path is a C string. The kernel writes one `struct statx`, whose size is fixed and
    // is that of `bytes`, and needs no alignment. `file` keeps the descriptor open.
    let result = unsafe {
        libc::syscall(
            libc::SYS_statx,
            fd,
            c"".as_ptr(),
            libc::AT_EMPTY_PATH,
            mask,
            bytes.as_mut_ptr(),
        )
    };
    Errno::result(result)?;
    Ok(bytes)
}
