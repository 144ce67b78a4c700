//! Processes: their capabilities and descriptors, forking and reaping them, and the step between
//! fork and exec.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;

use nix::errno::Errno;
use nix::sys::sysinfo::sysinfo;
use nix::unistd::{self, Pid, User};

use crate::own_descriptor;

/// Returns the Landlock ABI version, as the kernel reports it.
pub fn landlock_abi() -> nix::Result<u32> {
    const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;

    // SAFETY: the attributes are null and have size zero, so the kernel reads no memory. With this
    // flag it returns a version number, and makes no descriptor that would need an owner.
    let result = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            0usize,
            0usize,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
    };
    Ok(Errno::result(result)? as u32)
}

/// The kernel's `__user_cap_header_struct`.
#[repr(C)]
struct CapabilityHeader {
    version: u32,
    /// Zero stands for the calling thread.
    pid: libc::c_int,
}

/// The kernel's `__user_cap_data_struct`, which covers 32 capabilities.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct CapabilitySets {
    effective: u32,
    permitted: u32,
    inheritable: u32,
}

/// Empties this thread's effective, permitted and inheritable capability sets.
///
/// Under `no_new_privs` no exec can refill them, even for root.
pub fn drop_capabilities() -> nix::Result<()> {
    const LINUX_CAPABILITY_VERSION_3: u32 = 0x2008_0522;

    let mut header = CapabilityHeader {
        version: LINUX_CAPABILITY_VERSION_3,
        pid: 0,
    };
    let empty_sets = [CapabilitySets::default(); 2];
    // SAFETY: for version 3 the kernel reads one header and two records, which is what it is given,
    // in its own layout. It may write its preferred version to the header, which is mutable.
    let result = unsafe { libc::syscall(libc::SYS_capset, &raw mut header, empty_sets.as_ptr()) };
    Errno::result(result)?;
    Ok(())
}

/// Marks every descriptor above stderr to be closed by the next exec.
pub fn close_inherited_on_exec() -> nix::Result<()> {
    // SAFETY: the call takes no pointer. With `CLOSE_RANGE_CLOEXEC` it only sets a flag on each
    // descriptor, so none is closed behind its owner's back.
    let result = unsafe {
        libc::syscall(
            libc::SYS_close_range,
            libc::STDERR_FILENO + 1,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    };
    Errno::result(result)?;
    Ok(())
}

/// Returns a descriptor that keeps to `process`, even if its id passes to another.
pub fn open_pidfd(process: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: the arguments are integers, so the kernel touches none of our memory.
    let result = unsafe { libc::syscall(libc::SYS_pidfd_open, process.as_raw(), 0) };
    // SAFETY: `pidfd_open` returns -1 or a new descriptor, which no other code has seen.
    unsafe { own_descriptor(result) }
}

/// Sends `signal` to the process of `pidfd`. Zero sends nothing, and only checks.
pub fn signal_process(pidfd: &OwnedFd, signal: i32) -> nix::Result<()> {
    // SAFETY: the pointer is null, so the kernel touches none of our memory.
    let result = unsafe {
        libc::syscall(
            libc::SYS_pidfd_send_signal,
            pidfd.as_raw_fd(),
            signal,
            0usize,
            0,
        )
    };
    Errno::result(result)?;
    Ok(())
}

/// Duplicates a descriptor of another process into this one.
pub fn copy_descriptor(process: Pid, fd: RawFd) -> nix::Result<OwnedFd> {
    let pidfd = open_pidfd(process)?;
    // SAFETY: the arguments are integers, so the kernel touches none of our memory. `pidfd` stays
    // open until this function returns.
    let result = unsafe { libc::syscall(libc::SYS_pidfd_getfd, pidfd.as_raw_fd(), fd, 0) };
    // SAFETY: `pidfd_getfd` returns -1 or a new descriptor, which no other code has seen.
    unsafe { own_descriptor(result) }
}

/// Whether two processes have one address space, as after `vfork`. False if that cannot be told.
pub fn share_memory(first: Pid, second: Pid) -> bool {
    const KCMP_VM: libc::c_int = 1;

    // SAFETY: the arguments are integers, so the kernel touches none of our memory.
    let order = unsafe {
        libc::syscall(
            libc::SYS_kcmp,
            first.as_raw(),
            second.as_raw(),
            KCMP_VM,
            0,
            0,
        )
    };
    order == 0
}

fn system_setting(name: libc::c_int) -> u64 {
    // SAFETY: the call takes no pointer.
    let value = unsafe { libc::sysconf(name) };
    value.max(1) as u64
}

pub fn page_bytes() -> u64 {
    system_setting(libc::_SC_PAGESIZE)
}

/// How many processors the machine had online when this was first asked.
pub fn processor_count() -> u64 {
    static COUNT: LazyLock<u64> = LazyLock::new(|| system_setting(libc::_SC_NPROCESSORS_ONLN));
    *COUNT
}

/// The size of the machine's memory, or zero if it is not known.
pub fn memory_bytes() -> u64 {
    sysinfo().map_or(0, |system| system.ram_total())
}

/// Fails if the kernel says that this process has more than one thread.
///
/// Where `unshare` itself is forbidden, as under some containers' filters, the check passes.
fn require_one_thread() -> io::Result<()> {
    // SAFETY: the call takes no pointer, and leaves the address space as it is. For `CLONE_VM` the
    // kernel does nothing in a process with one thread, and fails with `EINVAL` in any other.
    let result = unsafe { libc::unshare(libc::CLONE_VM) };
    if Errno::result(result) == Err(Errno::EINVAL) {
        return Err(io::Error::other(
            "the jail's helper has more than one thread",
        ));
    }
    Ok(())
}

/// Forks, and returns true in the child. Refuses unless this process has one thread.
pub fn fork() -> io::Result<bool> {
    require_one_thread()?;
    // SAFETY: a fork is dangerous because the child inherits locks that other threads hold. This is
    // the only thread, and it has started none since the check, so the child may run any code.
    let side = unsafe { unistd::fork() }?;
    Ok(side.is_child())
}

/// Has the child of `command` run `step` before it executes its program.
///
/// Refuses unless this process has one thread. The caller must spawn `command` before it starts
/// another thread.
pub fn before_exec(
    command: &mut Command,
    step: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> io::Result<()> {
    require_one_thread()?;
    // SAFETY: `pre_exec` is dangerous because the child inherits locks that other threads hold, such
    // as the allocator's. There is no other thread, and the caller starts none before the fork, so
    // `step` may allocate and take locks.
    unsafe { command.pre_exec(step) };
    Ok(())
}

/// Reaps one child that has ended, or finds one traced thread that has stopped. Never blocks.
///
/// Unlike nix's wrapper, this can report a real-time signal.
pub fn reap_any() -> nix::Result<Option<(Pid, ExitStatus)>> {
    const ANY_CHILD: libc::pid_t = -1;

    let mut status: libc::c_int = 0;
    // SAFETY: the kernel writes one `int` through the pointer, and `status` is one that outlives
    // the call.
    let result = unsafe { libc::waitpid(ANY_CHILD, &raw mut status, libc::WNOHANG | libc::__WALL) };
    let pid = Errno::result(result)?;
    if pid == 0 {
        return Ok(None);
    }
    Ok(Some((Pid::from_raw(pid), ExitStatus::from_raw(status))))
}

/// Returns the name of the user that this process runs as, or else their number.
pub fn user_name() -> String {
    let uid = unistd::getuid();
    match User::from_uid(uid) {
        Ok(Some(user)) => user.name,
        Ok(None) | Err(_) => uid.to_string(),
    }
}
