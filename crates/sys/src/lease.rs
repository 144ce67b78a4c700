//! Asks the kernel whether any process has a file open for writing.
//!
//! The kernel refuses a read lease on such a file, so the test is to take one and release it.

use std::fs::File;
use std::os::fd::AsRawFd;

use libc::c_int;
use nix::errno::Errno;
use nix::sys::statfs::fstatfs;

/// The `libc` crate lacks this command. It has the same number on x86-64 and AArch64.
const F_SETSIG: c_int = 10;

const NFS_MAGIC: u32 = 0x6969;
const CIFS_MAGIC: u32 = 0xFF53_4D42;
const SMB2_MAGIC: u32 = 0xFE53_4D42;
/// These refuse a lease that their server has not granted, whether or not the file has a writer.
const NETWORK_FILE_SYSTEMS: [u32; 3] = [NFS_MAGIC, CIFS_MAGIC, SMB2_MAGIC];

/// Whether a process has the file open for writing. `file` itself must be open only for reading.
///
/// The answer is `None` where the kernel will not tell, as for another user's file.
pub fn has_writer(file: &File) -> Option<bool> {
    if is_on_network(file) {
        return None;
    }

    // If a writer arrives during the lease, the kernel signals this process. The default signal,
    // SIGIO, would end it, whereas SIGURG is ignored.
    set_signal(file, libc::SIGURG).ok()?;

    let lease = set_lease(file, libc::F_RDLCK);
    let _ = set_lease(file, libc::F_UNLCK);
    match lease {
        Ok(_) => Some(false),
        Err(Errno::EAGAIN) => Some(true),
        Err(_) => None,
    }
}

/// Like [`has_writer`], in fewer system calls. It takes `file`, whose closing ends the lease. On a
/// network's file system, the answer may be true with no writer.
pub fn may_have_writer(file: File) -> bool {
    set_signal(&file, libc::SIGURG).is_ok() && set_lease(&file, libc::F_RDLCK) == Err(Errno::EAGAIN)
}

fn is_on_network(file: &File) -> bool {
    let Ok(file_system) = fstatfs(file) else {
        return false;
    };
    NETWORK_FILE_SYSTEMS.contains(&(file_system.filesystem_type().0 as u32))
}

fn set_signal(file: &File, signal: c_int) -> nix::Result<c_int> {
    // SAFETY: `F_SETSIG` takes an integer by value, so the kernel touches none of our memory.
    // `file` keeps the descriptor open.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), F_SETSIG, signal) })
}

fn set_lease(file: &File, kind: c_int) -> nix::Result<c_int> {
    // SAFETY: `F_SETLEASE` takes an integer by value, so the kernel touches none of our memory.
    // `file` keeps the descriptor open.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, kind) })
}
