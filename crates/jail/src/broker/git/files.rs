//! Reads and writes whole files that the jailed program controls.
//!
//! The program chose the type and the size of each file, so a read never blocks and has a limit.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::{UnlinkatFlags, unlinkat};
use ravenclaws_policy::paths::temp_file_name;
use ravenclaws_undo::{Change, FileKind};

use crate::broker::caller::CallingThread;
use crate::broker::changes::ChangeTracker;
use crate::broker::policy::JailPolicy;
use crate::broker::resolve::ResolvedPath;
use crate::broker::to_errno;

/// The most that is read of a config, or of a tracked secret file.
pub const MAX_SMALL_FILE_BYTES: u64 = 1 << 20;
const DEFAULT_MODE: u32 = 0o644;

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

/// Puts `content` at `target`. The program may still have open the file that it wrote, so the
/// content goes into a new file that no jail can open, and that file takes the target's place.
pub fn replace_file(
    policy: &JailPolicy,
    changes: &ChangeTracker,
    caller: CallingThread,
    target: &ResolvedPath,
    content: &[u8],
    mode: Option<u32>,
) -> nix::Result<()> {
    let change = if target.exists() {
        Change::Write(target.place())
    } else {
        Change::Create(target.place(), FileKind::File)
    };
    let directory = &target.anchor;
    let name = target.entry_name()?;
    let temporary_name = temp_file_name().map_err(to_errno)?;
    let temporary_name = temporary_name.as_str();
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let mode = Mode::from_bits_truncate(mode.unwrap_or(DEFAULT_MODE));

    let replaced = changes.record(policy, caller, change, || {
        let file = openat(directory, temporary_name, flags, mode)?;
        fchmod(&file, mode)?;
        write_and_close(file, content)?;
        renameat(directory, temporary_name, directory, name)
    });
    if replaced.is_err() {
        let _ = unlinkat(directory, temporary_name, UnlinkatFlags::NoRemoveDir);
    }
    replaced
}
