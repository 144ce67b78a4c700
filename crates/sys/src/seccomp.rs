//! Installing a system-call filter, and answering the calls that it hands to a supervisor.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::unistd::Pid;

use super::owned;

fn set_filter(program: &[libc::sock_filter], flags: libc::c_ulong) -> nix::Result<libc::c_long> {
    let length = u16::try_from(program.len()).map_err(|_| Errno::E2BIG)?;
    let program = libc::sock_fprog {
        len: length,
        filter: program.as_ptr().cast_mut(),
    };
    // SAFETY: the kernel only reads `program`, which outlives the call.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program,
        )
    })
}

/// Puts this thread under one more `program`, which has no supervisor.
pub fn add(program: &[libc::sock_filter]) -> nix::Result<()> {
    set_filter(program, 0).map(drop)
}

/// Puts this thread under `program` and returns the descriptor on which its notifications arrive.
pub fn install(program: &[libc::sock_filter]) -> nix::Result<OwnedFd> {
    // Once a call is with the supervisor no handler may interrupt it, or a restart would do its work twice.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let listener = set_filter(program, flags)?;
    // SAFETY: with these flags, the kernel has returned a new descriptor.
    unsafe { owned(listener) }
}

/// A system call that waits for an answer.
#[derive(Clone, Copy)]
pub struct Notification {
    pub id: u64,
    pub thread: Pid,
    pub number: libc::c_long,
    pub args: [u64; 6],
}

pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        const SYNC_WAKE_UP: u64 = 1;
        // Hands the processor straight to the other side. Kernels before 6.6 refuse, and are only slower.
        // SAFETY: this request takes its argument by value.
        unsafe {
            libc::ioctl(
                fd.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
                SYNC_WAKE_UP,
            )
        };
        Self(fd)
    }

    /// # Safety
    ///
    /// `T` must be the type that the kernel expects for `request`.
    unsafe fn ask<T>(&self, request: libc::Ioctl, argument: &mut T) -> nix::Result<i32> {
        // SAFETY: the caller's promise.
        Errno::result(unsafe {
            libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument))
        })
    }

    pub fn next(&self) -> nix::Result<Notification> {
        let data = libc::seccomp_data {
            nr: 0,
            arch: 0,
            instruction_pointer: 0,
            args: [0; 6],
        };
        let mut got = libc::seccomp_notif {
            id: 0,
            pid: 0,
            flags: 0,
            data,
        };
        // SAFETY: the request fills a zeroed `seccomp_notif`.
        unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut got) }?;
        let thread = Pid::from_raw(got.pid as i32);
        Ok(Notification {
            id: got.id,
            thread,
            number: got.data.nr.into(),
            args: got.data.args,
        })
    }

    /// Whether every process under the filter has ended.
    pub fn is_deserted(&self) -> bool {
        let mut watched = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        poll(&mut watched, 0_u8).is_ok()
            && watched[0]
                .revents()
                .is_some_and(|events| events.contains(PollFlags::POLLHUP))
    }

    /// Fails if the caller has died, and so waits no more.
    pub fn confirm(&self, mut id: u64) -> nix::Result<()> {
        // SAFETY: the request reads a `u64`.
        unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.map(drop)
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

    /// Ends the call with this error number.
    pub fn fail(&self, id: u64, error: i32) -> nix::Result<()> {
        self.respond(libc::seccomp_notif_resp {
            id,
            val: 0,
            error: -error,
            flags: 0,
        })
    }

    /// Lets the kernel run the call. Sound only where the decision read none of the caller's memory.
    pub fn resume(&self, id: u64) -> nix::Result<()> {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.respond(libc::seccomp_notif_resp {
            id,
            val: 0,
            error: 0,
            flags,
        })
    }

    fn respond(&self, mut response: libc::seccomp_notif_resp) -> nix::Result<()> {
        // SAFETY: the request reads a `seccomp_notif_resp`.
        unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) }.map(drop)
    }

    /// Ends the call by giving the caller a copy of `file` as its result. The caller may run before `file` is closed.
    pub fn share(&self, id: u64, file: BorrowedFd<'_>, close_on_exec: bool) -> nix::Result<()> {
        self.add_descriptor(
            id,
            file,
            close_on_exec,
            libc::SECCOMP_ADDFD_FLAG_SEND as u32,
        )
        .map(drop)
    }

    /// Like [`Self::share`], but by the time that the caller runs, it has the only copy. That takes a second wake-up.
    pub fn give(&self, id: u64, file: OwnedFd, close_on_exec: bool) -> nix::Result<()> {
        let number = self.add_descriptor(id, file.as_fd(), close_on_exec, 0)?;
        drop(file);
        self.finish(id, number.into())
    }

    fn add_descriptor(
        &self,
        id: u64,
        file: BorrowedFd<'_>,
        close_on_exec: bool,
        flags: u32,
    ) -> nix::Result<i32> {
        let mut request = libc::seccomp_notif_addfd {
            id,
            flags,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if close_on_exec {
                libc::O_CLOEXEC as u32
            } else {
                0
            },
        };
        // SAFETY: the request reads a `seccomp_notif_addfd`.
        unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
    }
}
