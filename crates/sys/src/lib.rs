//! Thin wrappers over the system calls that no safe library offers, and helpers for paths.
//!
//! All of the workspace's `unsafe` code is in this crate.

pub mod channel;
pub mod exit_watch;
pub mod files;
pub mod lease;
pub mod paths;
pub mod process;
pub mod seccomp;
pub mod segments;
pub mod trace;

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;

/// Takes ownership of the descriptor that a system call has just returned, or returns its error.
///
/// # Safety
///
/// Unless `result` is -1, it must be an open descriptor that nothing else owns.
unsafe fn own_descriptor(result: libc::c_long) -> nix::Result<OwnedFd> {
    let fd = Errno::result(result)? as RawFd;
    // SAFETY: -1 was ruled out above, and the caller promises that any other value is an open
    // descriptor with no other owner. So this `OwnedFd` is the only one that will close it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}
