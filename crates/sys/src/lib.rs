//! Thin wrappers over the system calls that no safe library offers. All `unsafe` code is here.

pub mod channel;
pub mod files;
pub mod lease;
pub mod paths;
pub mod process;
pub mod seccomp;
pub mod trace;

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;

/// Takes ownership of the descriptor that a system call has just returned.
///
/// # Safety
///
/// A `result` that is not negative must be a new descriptor that nothing else owns.
unsafe fn owned(result: libc::c_long) -> nix::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    Errno::result(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}
