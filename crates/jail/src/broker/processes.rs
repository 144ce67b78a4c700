//! Calls that act on another process by its id, and its files in `/proc`. They may reach only processes of the same jail.

use std::os::fd::OwnedFd;
use std::path::Path;

use libc::c_long;
use nix::errno::Errno;
use nix::unistd::{Pid, getpgid};
use ravenclaws_sys::seccomp::Notification;

use super::hidden::stand_in;
use super::resolve::Place;
use super::{Answer, Broker};
use crate::spec::Violation;
use crate::status::Status;
use crate::tree::{ancestors, parent_of};

/// Brokered only where Landlock cannot scope signals.
pub const SIGNAL_CALLS: &[c_long] = &[
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];
/// Their first argument is the process, and 0 is the caller.
pub const TUNING_CALLS: &[c_long] = &[
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setscheduler,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setattr,
];
/// Their first argument says whether the second is a process, a group or a user.
pub const PRIORITY_CALLS: &[c_long] = &[libc::SYS_setpriority, libc::SYS_ioprio_set];

fn is_inside(process: Pid) -> bool {
    ancestors(process).any(|ancestor| ancestor == Pid::this())
}

/// The process or thread whose file `name` in `/proc` is at `path`.
fn owner_of(path: &Path, name: &str) -> Option<Pid> {
    if !path.starts_with("/proc") || !path.ends_with(name) {
        return None;
    }
    path.parent()?
        .file_name()?
        .to_str()?
        .parse()
        .ok()
        .map(Pid::from_raw)
}

impl Broker {
    /// Any user may read any command line, and servers are often given their keys there.
    pub(super) fn require_own_command_line(&self, path: &Path) -> nix::Result<()> {
        match owner_of(path, "cmdline") {
            // It has ended since its file was found.
            Some(process) if parent_of(process).is_none() => Err(Errno::ENOENT),
            Some(process) if !is_inside(process) => {
                self.report(Violation::CommandLine {});
                Err(Errno::EACCES)
            }
            _ => Ok(()),
        }
    }

    /// The status of a thread that the helper traces, without that. Test frameworks that find a tracer there take it
    /// for a debugger, and raise `SIGTRAP` in place of reporting a failure.
    pub(super) fn stand_in_for_status(&self, place: &Place) -> nix::Result<Option<OwnedFd>> {
        let Some(thread) = owner_of(&place.path, "status") else {
            return Ok(None);
        };
        let status = Status::of(thread);
        if !status.is_traced_by_us() {
            return Ok(None);
        }
        stand_in(status.without_our_tracer().as_bytes(), Some(place)).map(Some)
    }
}

/// A group belongs to the session that made it, and the program has a session of its own.
fn is_group_inside(group: Pid) -> bool {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut processes =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw));
    processes.any(|process| getpgid(Some(process)) == Ok(group) && is_inside(process))
}

pub fn check(call: &Notification) -> nix::Result<Answer> {
    let [first, second] = [call.args[0] as i32, call.args[1] as i32];
    let target = match call.number {
        libc::SYS_setpriority if first == 0 => second,
        libc::SYS_ioprio_set if first == 1 => second,
        number if PRIORITY_CALLS.contains(&number) => return Err(Errno::EPERM),
        _ => first,
    };
    match target {
        0 => Ok(Answer::Resume),
        1.. if is_inside(Pid::from_raw(target)) => Ok(Answer::Resume),
        1.. if parent_of(Pid::from_raw(target)).is_some() => Err(Errno::EPERM),
        ..=-2 if is_group_inside(Pid::from_raw(target.saturating_neg())) => Ok(Answer::Resume),
        _ => Err(Errno::ESRCH),
    }
}
