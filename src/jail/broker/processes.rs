//! Calls that act on another process by its id. They may reach only processes of the same jail.

use libc::c_long;
use nix::errno::Errno;
use nix::unistd::{Pid, getpgid};

use super::Answer;
use crate::jail::tree::parent_of;
use crate::sys::seccomp::Notification;

/// Brokered only where Landlock cannot scope signals.
pub const SIGNAL_CALLS: &[c_long] =
    &[libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];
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

/// No real tree is this deep.
const MOST_ANCESTORS: usize = 4096;

fn is_inside(process: Pid) -> bool {
    std::iter::successors(parent_of(process), |ancestor| parent_of(*ancestor))
        .take(MOST_ANCESTORS)
        .any(|ancestor| ancestor == Pid::this())
}

/// A group belongs to the session that made it, and the program has a session of its own.
fn is_group_inside(group: Pid) -> bool {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut processes = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw));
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
