//! Installs a seccomp filter, and answers the system calls that it hands to a supervisor.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

use libc::{c_long, c_ulong, sock_filter};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

use crate::own_descriptor;

fn set_filter(program: &[sock_filter], flags: c_ulong) -> nix::Result<c_long> {
    let descriptor = libc::sock_fprog {
        len: u16::try_from(program.len()).map_err(|_| Errno::E2BIG)?,
        filter: program.as_ptr().cast_mut(),
    };
    // SAFETY: the kernel copies `descriptor` and the `len` instructions that it points to, which are
    // exactly those of `program`. Both outlive the call, and neither is written, despite the `*mut`.
    let result = unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const descriptor,
        )
    };
    Errno::result(result)
}

/// Puts this thread under one more filter, which has no supervisor.
pub fn install_unsupervised(program: &[sock_filter]) -> nix::Result<()> {
    set_filter(program, 0)?;
    Ok(())
}

/// Puts this thread under a filter, and returns the descriptor on which its notifications arrive.
pub fn install_supervised(program: &[sock_filter]) -> nix::Result<OwnedFd> {
    // Once the supervisor has received a call, no signal handler may interrupt it. Otherwise the
    // call would be restarted, and its work done twice.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let listener = set_filter(program, flags)?;
    // SAFETY: with `NEW_LISTENER`, success returns a new descriptor, which no other code has seen.
    unsafe { own_descriptor(listener) }
}

/// A system call that waits for the supervisor's answer.
#[derive(Clone, Copy)]
pub struct SeccompNotification {
    /// Identifies the call when it is answered.
    pub id: u64,
    /// The thread that made the call.
    pub thread: Pid,
    /// The system call's number.
    pub number: c_long,
    pub args: [u64; 6],
}

/// The supervisor's end of a filter. It receives system calls, and answers each by its id.
pub struct SeccompListener(OwnedFd);

impl SeccompListener {
    /// Wraps a descriptor that [`install_supervised`] returned.
    pub fn new(fd: OwnedFd) -> Self {
        // With this flag, each side hands the processor straight to the other. Kernels before 6.6
        // refuse it, and are only slower.
        const SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP: u64 = 1;

        // SAFETY: this request takes its flags by value, so the kernel touches none of our memory.
        // `fd` is owned, and so open.
        unsafe {
            libc::ioctl(
                fd.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
                SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP,
            )
        };
        Self(fd)
    }

    /// # Safety
    ///
    /// `T` must be the type that the kernel reads or writes for `request`.
    unsafe fn ioctl<T>(&self, request: libc::Ioctl, argument: &mut T) -> nix::Result<i32> {
        // SAFETY: the pointer comes from an exclusive reference, so one `T` may be read and written
        // through it. The caller promises that the kernel accesses just that. `self` owns the
        // descriptor.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), request, ptr::from_mut(argument)) };
        Errno::result(result)
    }

    /// Waits for the next system call.
    pub fn receive(&self) -> nix::Result<SeccompNotification> {
        // The kernel refuses a buffer that is not zeroed.
        let mut received = libc::seccomp_notif {
            id: 0,
            pid: 0,
            flags: 0,
            data: libc::seccomp_data {
                nr: 0,
                arch: 0,
                instruction_pointer: 0,
                args: [0; 6],
            },
        };
        // SAFETY: `NOTIF_RECV` fills one `seccomp_notif`. All of its fields are integers, so any
        // bytes make a valid value.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut received) }?;

        Ok(SeccompNotification {
            id: received.id,
            thread: Pid::from_raw(received.pid as i32),
            number: received.data.nr.into(),
            args: received.data.args,
        })
    }

    /// Whether every process under the filter has ended.
    pub fn has_hung_up(&self) -> bool {
        let mut watched = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        if poll(&mut watched, PollTimeout::ZERO).is_err() {
            return false;
        }
        watched[0]
            .revents()
            .is_some_and(|events| events.contains(PollFlags::POLLHUP))
    }

    /// Fails if the call no longer waits for an answer, because its thread has died.
    pub fn check_pending(&self, mut id: u64) -> nix::Result<()> {
        // SAFETY: `NOTIF_ID_VALID` reads one `u64`, which is the type of `id`.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }?;
        Ok(())
    }

    /// Ends the call with this result. The kernel does not run it.
    pub fn finish(&self, id: u64, value: i64) -> nix::Result<()> {
        self.respond(libc::seccomp_notif_resp {
            id,
            val: value,
            error: 0,
            flags: 0,
        })
    }

    /// Ends the call with this error number. The kernel does not run it.
    pub fn fail(&self, id: u64, error: i32) -> nix::Result<()> {
        self.respond(libc::seccomp_notif_resp {
            id,
            val: 0,
            error: -error,
            flags: 0,
        })
    }

    /// Lets the kernel run the call.
    ///
    /// This is sound only if the decision read none of the caller's memory, which the caller could
    /// still change.
    pub fn resume(&self, id: u64) -> nix::Result<()> {
        self.respond(libc::seccomp_notif_resp {
            id,
            val: 0,
            error: 0,
            flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        })
    }

    fn respond(&self, mut response: libc::seccomp_notif_resp) -> nix::Result<()> {
        // SAFETY: `NOTIF_SEND` reads one `seccomp_notif_resp`, which is the type of `response`.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) }?;
        Ok(())
    }

    /// Ends the call by giving the caller a copy of `file` as its result.
    ///
    /// The caller may run before `file` is closed here.
    pub fn finish_with_shared_file(
        &self,
        id: u64,
        file: BorrowedFd<'_>,
        close_on_exec: bool,
    ) -> nix::Result<()> {
        let flags = libc::SECCOMP_ADDFD_FLAG_SEND as u32;
        self.add_descriptor(id, file, close_on_exec, flags)?;
        Ok(())
    }

    /// Like [`Self::finish_with_shared_file`], but the caller has the only copy by the time that it
    /// runs. That costs a second wake-up.
    pub fn finish_with_moved_file(
        &self,
        id: u64,
        file: OwnedFd,
        close_on_exec: bool,
    ) -> nix::Result<()> {
        let number = self.add_descriptor(id, file.as_fd(), close_on_exec, 0)?;
        drop(file);
        self.finish(id, number.into())
    }

    /// Copies `file` into the caller, and returns the number that it has there.
    fn add_descriptor(
        &self,
        id: u64,
        file: BorrowedFd<'_>,
        close_on_exec: bool,
        flags: u32,
    ) -> nix::Result<i32> {
        let descriptor_flags = if close_on_exec { libc::O_CLOEXEC } else { 0 };
        let mut request = libc::seccomp_notif_addfd {
            id,
            flags,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: descriptor_flags as u32,
        };
        // SAFETY: `NOTIF_ADDFD` reads one `seccomp_notif_addfd`, which is the type of `request`.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
    }
}
