//! Opens a FIFO as a blocking `open` would, by waiting for its other end.
//!
//! The broker polls, so that it can give up if the caller dies or gets a signal. Otherwise it would
//! take the data of the next writer.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;
use std::{io, thread};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, tee};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::stat::Mode;
use ravenclaws_protocol::lock;

use super::caller::CallingThread;
use super::resolve::ResolvedPath;
use super::response::SyscallResponse;
use super::{Broker, signals, to_errno};
use crate::status::ThreadStatus;
use crate::tracer::TracerHandle;

const POLL_INTERVAL_MS: u8 = 2;

#[derive(Default)]
pub struct Fifos {
    /// Held while a FIFO is opened or given up, so that no writer meets a reader that is about to
    /// leave.
    open_lock: Mutex<()>,
}

impl Fifos {
    /// Blocks until the other end is open, or until the call `id` no longer waits.
    pub fn open(
        &self,
        broker: &Broker,
        caller: CallingThread,
        id: u64,
        target: &ResolvedPath,
        flags: OFlag,
    ) -> nix::Result<SyscallResponse> {
        // A writer waits here, since its `open` fails with `ENXIO` while there is no reader.
        let file = loop {
            match self.open_nonblocking(target, flags) {
                Ok(file) => break file,
                Err(Errno::ENXIO) => {}
                Err(errno) => return Err(errno),
            }

            thread::sleep(Duration::from_millis(POLL_INTERVAL_MS.into()));
            broker.listener.check_pending(id)?;
            if interrupt_if_signalled(&broker.tracer, caller) {
                return Ok(SyscallResponse::Interrupted);
            }
        };

        // A reader waits here, since its `open` succeeds at once.
        let is_reader = !flags.intersects(OFlag::O_ACCMODE);
        while is_reader && !has_met_writer(&file, POLL_INTERVAL_MS)? {
            broker.listener.check_pending(id)?;
            if interrupt_if_signalled(&broker.tracer, caller) {
                let _guard = lock(&self.open_lock);
                if !has_met_writer(&file, 0)? {
                    // The FIFO must be closed before the lock is released.
                    drop(file);
                    return Ok(SyscallResponse::Interrupted);
                }
            }
        }

        fcntl(&file, FcntlArg::F_SETFL(flags))?;
        Ok(SyscallResponse::exclusive_file(file, flags))
    }

    fn open_nonblocking(&self, target: &ResolvedPath, flags: OFlag) -> nix::Result<OwnedFd> {
        let _guard = lock(&self.open_lock);
        target.open(flags | OFlag::O_NONBLOCK, Mode::empty())
    }
}

/// Returns whether a signal is pending for the caller, and the caller is ready to be interrupted.
fn interrupt_if_signalled(tracer: &TracerHandle, caller: CallingThread) -> bool {
    ThreadStatus::read(caller.thread).has_signal() && signals::interrupt(tracer, caller)
}

/// Whether a FIFO that is open for reading has a writer, or has had one. This waits for up to
/// `timeout_ms` for a writer to write or close.
fn has_met_writer(fifo: &OwnedFd, timeout_ms: u8) -> nix::Result<bool> {
    let (_scratch_reader, scratch_writer) = io::pipe().map_err(to_errno)?;
    // `tee` takes nothing out of the FIFO, and returns 0 only while it has neither writer nor data.
    if tee(fifo, &scratch_writer, 1, SpliceFFlags::SPLICE_F_NONBLOCK) != Ok(0) {
        return Ok(true);
    }

    let mut watched = [PollFd::new(fifo.as_fd(), PollFlags::POLLIN)];
    Ok(poll(&mut watched, timeout_ms)? > 0)
}
