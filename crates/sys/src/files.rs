//! Extended attributes, and the path by which a process names one of its own descriptors.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use nix::NixPath;
use nix::errno::Errno;

/// A path that leads to the very file behind `fd`, whatever has happened to its name.
pub fn by_descriptor(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

pub fn set_attribute(path: &Path, name: &CStr, value: &[u8], flags: i32) -> nix::Result<()> {
    // SAFETY: both strings end in NUL, and the length is that of `value`.
    let result = path.with_nix_path(|path| unsafe {
        libc::setxattr(
            path.as_ptr(),
            name.as_ptr(),
            value.as_ptr().cast(),
            value.len(),
            flags,
        )
    })?;
    Errno::result(result).map(drop)
}

pub fn remove_attribute(path: &Path, name: &CStr) -> nix::Result<()> {
    // SAFETY: both strings end in NUL.
    let result =
        path.with_nix_path(|path| unsafe { libc::removexattr(path.as_ptr(), name.as_ptr()) })?;
    Errno::result(result).map(drop)
}
