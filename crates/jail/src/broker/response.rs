//! The ways in which the broker can end a system call that it does not fail.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::fcntl::OFlag;

use super::Broker;

/// Work that may block. It is given the id of the call's notification.
pub type BlockingWork = Box<dyn FnOnce(&Arc<Broker>, u64) -> nix::Result<SyscallResponse> + Send>;

pub enum SyscallResponse {
    /// The call returns 0.
    Success,
    /// The call returns this value.
    Value(i64),
    /// The call returns a descriptor for `file`. The caller may run before the broker has closed
    /// its own copy.
    SharedFile { file: OwnedFd, close_on_exec: bool },
    /// The call returns a descriptor for `file`, but only after the broker has closed its own copy.
    /// While that copy is open, a program that was written cannot be executed, and the other end
    /// of a pipe sees no close.
    ExclusiveFile { file: OwnedFd, close_on_exec: bool },
    /// The caller makes the call again. The tracer must have interrupted the caller.
    Restart,
    /// A signal ends the wait, as it would outside a jail. The tracer must have interrupted the
    /// caller.
    Interrupted,
    /// The kernel runs the call itself. That is sound only if the decision to allow the call rests
    /// on its registers alone, because the program can still change its memory.
    Continue,
    /// The response comes from work on another thread, so that other calls need not wait for it.
    Blocking(BlockingWork),
}

impl SyscallResponse {
    /// [`Self::SharedFile`], for an `open` with these flags.
    pub fn shared_file(file: OwnedFd, flags: OFlag) -> Self {
        Self::SharedFile {
            file,
            close_on_exec: flags.contains(OFlag::O_CLOEXEC),
        }
    }

    /// [`Self::ExclusiveFile`], for an `open` with these flags.
    pub fn exclusive_file(file: OwnedFd, flags: OFlag) -> Self {
        Self::ExclusiveFile {
            file,
            close_on_exec: flags.contains(OFlag::O_CLOEXEC),
        }
    }

    pub fn blocking(
        work: impl FnOnce(&Arc<Broker>, u64) -> nix::Result<Self> + Send + 'static,
    ) -> Self {
        Self::Blocking(Box::new(work))
    }
}
