//! Reads and writes whole files that the jailed program controls.
//!
//! The program chose the type and the size of each file, so a read never blocks and has a limit.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;

use crate::broker::resolve::ResolvedPath;
use crate::broker::to_errno;

/// The most that is read of a config, or of a tracked secret file.
pub const MAX_SMALL_FILE_BYTES: u64 = 1 << 20;

/// The content of a regular file. A file that is missing reads as empty.
///
/// Fails with `EACCES` for any other type of file, and with `EFBIG` past `max_bytes`.
pub fn read_file(target: &ResolvedPath, max_bytes: u64) -> nix::Result<Vec<u8>> {
    if !target.exists() {
        return Ok(Vec::new());
    }
    if !target.is_regular_file() {
        return Err(Errno::EACCES);
    }

    let file = File::from(target.open(OFlag::O_NONBLOCK, Mode::empty())?);
    let mut content = Vec::new();
    file.take(max_bytes + 1)
        .read_to_end(&mut content)
        .map_err(to_errno)?;

    if content.len() as u64 > max_bytes {
        return Err(Errno::EFBIG);
    }
    Ok(content)
}

pub fn write_and_close(file: OwnedFd, content: &[u8]) -> nix::Result<()> {
    File::from(file).write_all(content).map_err(to_errno)
}
