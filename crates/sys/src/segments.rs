//! System V shared memory segments.

use std::mem::MaybeUninit;
use std::ptr;

use nix::errno::Errno;
use nix::unistd::Pid;

/// Makes a segment that has no key and that only this user can attach. Returns its id.
pub fn create(bytes: usize) -> nix::Result<i32> {
    // SAFETY: the arguments are integers, so the kernel touches none of our memory.
    Errno::result(unsafe { libc::shmget(libc::IPC_PRIVATE, bytes, libc::IPC_CREAT | 0o600) })
}

/// The process that made the segment `id`.
pub fn creator(id: i32) -> nix::Result<Pid> {
    let mut status = MaybeUninit::<libc::shmid_ds>::zeroed();
    // SAFETY: `IPC_STAT` writes one `shmid_ds`, which is what the pointer leads to.
    Errno::result(unsafe { libc::shmctl(id, libc::IPC_STAT, status.as_mut_ptr()) })?;
    // SAFETY: all of its fields are integers, so any bytes make a valid value.
    let status = unsafe { status.assume_init() };
    Ok(Pid::from_raw(status.shm_cpid))
}

/// Has the kernel destroy the segment once no process has it attached.
pub fn remove(id: i32) -> nix::Result<()> {
    // SAFETY: `IPC_RMID` does not use the pointer.
    Errno::result(unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) })?;
    Ok(())
}
