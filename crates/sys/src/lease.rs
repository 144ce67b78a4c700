//! Asks the kernel whether a process has a file open for writing.

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::statfs::fstatfs;

/// The `libc` crate lacks this command. It has the same number on x86-64 and AArch64.
const F_SETSIG: libc::c_int = 10;
/// NFS, CIFS and SMB2 refuse a lease that their server has not granted, whether or not the file has a writer.
const NETWORK_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xFF53_4D42, 0xFE53_4D42];

/// `file` must be open only for reading. The answer is false where the kernel will not tell, as for another user's file.
pub fn has_writer(file: &File) -> bool {
    if fstatfs(file)
        .is_ok_and(|about| NETWORK_FILE_SYSTEMS.contains(&(about.filesystem_type().0 as u32)))
    {
        return false;
    }
    // SAFETY: the descriptor is open, and each of these commands takes a plain integer.
    let control = |command, value: libc::c_int| {
        Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, value) })
    };
    // A writer that arrives during the lease has us signalled. SIGIO would end this process, and SIGURG is ignored.
    if control(F_SETSIG, libc::SIGURG).is_err() {
        return false;
    }
    let lease = control(libc::F_SETLEASE, libc::F_RDLCK);
    let _ = control(libc::F_SETLEASE, libc::F_UNLCK);
    lease == Err(Errno::EAGAIN)
}
