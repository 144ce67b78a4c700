//! Tells how a process has ended that is another's child.

use std::mem;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::unistd::Pid;

use crate::process::open_pidfd;

/// A handle on one process, which outlasts it.
pub struct ExitWatch(OwnedFd);

impl ExitWatch {
    pub fn new(process: Pid) -> nix::Result<Self> {
        open_pidfd(process).map(Self)
    }

    /// `None` until the process's parent has waited for it, and always before Linux 6.15.
    pub fn status(&self) -> Option<ExitStatus> {
        // SAFETY: the structure has only integers, for which zero is valid.
        let mut info: libc::pidfd_info = unsafe { mem::zeroed() };
        let wanted = u64::from(libc::PIDFD_INFO_EXIT);
        info.mask = wanted;
        // SAFETY: the request's number has the size of `info`, and the kernel writes no more than that.
        let result =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info) };
        (result == 0 && info.mask & wanted != 0).then(|| ExitStatus::from_raw(info.exit_code))
    }
}
