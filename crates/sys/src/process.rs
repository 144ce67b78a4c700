//! Capabilities, inherited descriptors, other processes' descriptors, and the step between fork and exec.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use nix::errno::Errno;
use nix::unistd::Pid;

use super::owned;

/// The Landlock ABI version, as the system call reports it.
pub fn landlock_abi() -> nix::Result<u32> {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no memory and makes no descriptor.
    let result =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) };
    Errno::result(result).map(|abi| abi as u32)
}

/// Empties the effective, permitted and inheritable sets. Under `no_new_privs` no exec can refill them, even for root.
pub fn drop_capabilities() -> nix::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let mut header = [VERSION_3, 0];
    let sets = [0u32; 6];
    // SAFETY: version 3 takes a header of two words and two records of three words.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) })
        .map(drop)
}

/// Marks every descriptor above stderr to be closed by the next exec.
pub fn close_inherited_on_exec() -> nix::Result<()> {
    // SAFETY: this changes flags only; no descriptor is closed now.
    let result = unsafe {
        libc::syscall(
            libc::SYS_close_range,
            3,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    };
    Errno::result(result).map(drop)
}

fn open_pidfd(pid: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: takes no pointer, and returns a new descriptor.
    unsafe { owned(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0)) }
}

/// Duplicates a descriptor of another process into this one.
pub fn copy_descriptor(process: Pid, fd: RawFd) -> nix::Result<OwnedFd> {
    let pidfd = open_pidfd(process)?;
    // SAFETY: takes no pointer, and returns a new descriptor.
    unsafe {
        owned(libc::syscall(
            libc::SYS_pidfd_getfd,
            pidfd.as_raw_fd(),
            fd,
            0,
        ))
    }
}

fn require_one_thread() -> io::Result<()> {
    // The kernel lets only a process with one thread "unshare" its address space, and changes nothing.
    // SAFETY: takes no pointer.
    if unsafe { libc::unshare(libc::CLONE_VM) } != 0 && Errno::last() == Errno::EINVAL {
        return Err(io::Error::other(
            "the jail's helper has more than one thread",
        ));
    }
    Ok(())
}

/// Returns true in the child. Refuses unless this process has one thread.
pub fn fork() -> io::Result<bool> {
    require_one_thread()?;
    // SAFETY: with one thread no lock is held at the fork, so the child may do anything.
    Ok(unsafe { nix::unistd::fork() }?.is_child())
}

/// Has the child of `command` run `step` before it executes its program.
///
/// Refuses unless this process has one thread, and the caller must spawn before it starts another.
pub fn before_exec(
    command: &mut Command,
    step: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> io::Result<()> {
    require_one_thread()?;
    // SAFETY: with one thread no lock is held at the fork, so the child may allocate.
    unsafe { command.pre_exec(step) };
    Ok(())
}

/// Reaps one child that has ended, or finds one traced thread that has stopped. Unlike nix's wrapper, it can report a real-time signal.
pub fn reap_any() -> nix::Result<Option<(Pid, ExitStatus)>> {
    let mut status = 0;
    // SAFETY: the kernel writes one `int`.
    let pid =
        Errno::result(unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::__WALL) })?;
    Ok((pid != 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status))))
}

/// The name of the user that we run as, or else their number.
pub fn user_name() -> String {
    let uid = nix::unistd::getuid();
    nix::unistd::User::from_uid(uid)
        .ok()
        .flatten()
        .map_or_else(|| uid.to_string(), |user| user.name)
}
