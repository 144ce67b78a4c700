//! Lets `lsof` and its kin see which files and sockets the run's other processes have open.
//!
//! The kernel shows a process's links in `/proc` only to those who may trace it, and Landlock keeps
//! tracing within one jail. So the helper of that process reads them. Brokering every `stat` is slow,
//! and is done only for a command that names such a program.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use libc::c_long;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, readlinkat};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use ravenclaws_sys::files::{raw_stat, raw_statx};
use ravenclaws_sys::seccomp::SeccompNotification;

use super::caller::CallingThread;
use super::processes::is_in_jail;
use super::response::SyscallResponse;
use crate::peers::{PeerAnswer, PeerRequest, Peers};

pub const LINK_CALLS: &[c_long] = &[
    libc::SYS_readlinkat,
    libc::SYS_newfstatat,
    libc::SYS_statx,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_readlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_stat,
];
const PATH_ONLY: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// What a call wants to know of a link.
enum Wanted {
    Text { max_bytes: u64 },
    Stat,
    Statx { mask: u32 },
}

/// Handles any of the [`LINK_CALLS`]. The jail does not restrict them, so the kernel can be left
/// with every path but the links of a peer's process.
pub fn handle(
    peers: Peers,
    caller: CallingThread,
    call: &SeccompNotification,
) -> nix::Result<SyscallResponse> {
    let follows = |flags: u64| flags as i32 & libc::AT_SYMLINK_NOFOLLOW == 0;
    let (path, result, wanted) = match (call.number, call.args) {
        (libc::SYS_readlinkat, [_, path, result, max_bytes, ..]) => {
            (path, result, Wanted::Text { max_bytes })
        }
        (libc::SYS_newfstatat, [_, path, result, flags, ..]) if follows(flags) => {
            (path, result, Wanted::Stat)
        }
        (libc::SYS_statx, [_, path, flags, mask, result, _]) if follows(flags) => {
            (path, result, Wanted::Statx { mask: mask as u32 })
        }
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_readlink, [path, result, max_bytes, ..]) => {
            (path, result, Wanted::Text { max_bytes })
        }
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_stat, [path, result, ..]) => (path, result, Wanted::Stat),
        _ => return Ok(SyscallResponse::Continue),
    };

    let path = caller.read_path(path).unwrap_or_default();
    let Some(answer) = request_for(path.as_ref()).and_then(|request| peers.ask(request)) else {
        return Ok(SyscallResponse::Continue);
    };
    answer.result()?;
    let file = answer.file.ok_or(Errno::EIO)?;

    match wanted {
        Wanted::Text { max_bytes } => {
            let length = answer.link_text.len().min(max_bytes as usize);
            caller.write_memory(result, &answer.link_text[..length])?;
            return Ok(SyscallResponse::Value(length as i64));
        }
        Wanted::Stat => caller.write_memory(result, &raw_stat(&file)?)?,
        Wanted::Statx { mask } => caller.write_memory(result, &raw_statx(&file, mask)?)?,
    }
    Ok(SyscallResponse::Success)
}

/// The request for `path`, if that is `/proc/PID/fd/N` or another link of a process.
fn request_for(path: &Path) -> Option<PeerRequest> {
    let mut parts = path.strip_prefix("/proc").ok()?.iter();
    let process = parts.next()?.to_str()?.parse().ok()?;
    let name: PathBuf = parts.collect();

    let text = name.to_str()?;
    let is_link = match text.strip_prefix("fd/") {
        Some(number) => number.parse::<u32>().is_ok(),
        None => matches!(text, "cwd" | "exe" | "root"),
    };
    is_link.then_some(PeerRequest::Link { process, name })
}

/// Reads the link `name` of `process`. Returns `None` unless the process is this jail's.
pub fn read_for_peer(process: Pid, name: &Path) -> Option<PeerAnswer> {
    // The folder is opened first. It keeps to its process, even if the id then passes to another.
    let folder = open(
        format!("/proc/{process}").as_str(),
        PATH_ONLY,
        Mode::empty(),
    )
    .ok()?;
    if !is_in_jail(process) {
        return None;
    }
    Some(read_link(&folder, name).unwrap_or_else(|errno| PeerAnswer::of(Err(errno))))
}

fn read_link(folder: &OwnedFd, name: &Path) -> nix::Result<PeerAnswer> {
    Ok(PeerAnswer {
        link_text: readlinkat(folder, name)?.into_vec(),
        ..PeerAnswer::with_file(openat(folder, name, PATH_ONLY, Mode::empty())?)
    })
}
