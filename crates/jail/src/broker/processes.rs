//! System calls that act on another process by its id, and the files of processes in `/proc`.
//!
//! Signals, and reads of a command line, reach only the processes of the same run. The other calls
//! reach only those of the same jail.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;

use libc::c_long;
use nix::errno::Errno;
use nix::unistd::{Pid, getpgid};
use ravenclaws_sys::process::{open_pidfd, signal_process};
use ravenclaws_sys::seccomp::SeccompNotification;

use super::caller::CallingThread;
use super::resolve::ResolvedPath;
use super::response::SyscallResponse;
use super::{Broker, stand_in};
use crate::filter::SIGNAL_SCOPING_ABI;
use crate::peers::PeerRequest;
use crate::spec::Violation;
use crate::status::ThreadStatus;
use crate::tree::{ancestors, descendants, parent_of};

/// Calls that send a signal. Where Landlock can scope signals, only a command's `kill` is brokered.
pub const SIGNAL_CALLS: &[c_long] = &[
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];
/// Calls that set limits or scheduling. Their first argument is the process, and 0 is the caller.
pub const TUNING_CALLS: &[c_long] = &[
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setscheduler,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setattr,
];
/// Calls that set a priority. Their first argument says whether the second is a process, a process
/// group or a user.
pub const PRIORITY_CALLS: &[c_long] = &[libc::SYS_setpriority, libc::SYS_ioprio_set];

/// The first arguments with which `setpriority` and `ioprio_set` act on a single process.
const PRIO_PROCESS: i32 = 0;
const IOPRIO_WHO_PROCESS: i32 = 1;

/// Lets one of the calls listed above continue if its target is inside the jail.
pub fn check_target(call: &SeccompNotification) -> nix::Result<SyscallResponse> {
    let first = call.args[0] as i32;
    let second = call.args[1] as i32;
    let target = match call.number {
        libc::SYS_setpriority if first == PRIO_PROCESS => second,
        libc::SYS_ioprio_set if first == IOPRIO_WHO_PROCESS => second,
        number if PRIORITY_CALLS.contains(&number) => return Err(Errno::EPERM),
        _ => first,
    };

    match target {
        // The caller itself, or for `kill` the caller's own process group.
        0 => {}
        // For `kill`, every process that the user may signal.
        -1 => return Err(Errno::ESRCH),
        1.. => require_process_in_jail(Pid::from_raw(target))?,
        // For `kill`, a process group.
        ..=-2 => require_group_in_jail(Pid::from_raw(target.saturating_neg()))?,
    }
    Ok(SyscallResponse::Continue)
}

/// Handles `kill` and `pidfd_send_signal`. The helper of another jail signals that jail's processes.
pub fn send_signal(
    broker: &Broker,
    caller: CallingThread,
    call: &SeccompNotification,
) -> nix::Result<SyscallResponse> {
    let mut target = call.args[0] as i32;
    let signal = call.args[1] as i32;
    if call.number == libc::SYS_pidfd_send_signal {
        target = process_of_pidfd(caller, target).unwrap_or(0);
    }

    let may_be_peers = target < -1 || (target > 0 && !is_in_jail(Pid::from_raw(target)));
    if may_be_peers && let Some(answer) = broker.peers.ask(PeerRequest::Signal { target, signal }) {
        answer.result()?;
        return Ok(SyscallResponse::Success);
    }
    if broker.policy.rules.landlock_abi >= SIGNAL_SCOPING_ABI {
        return Ok(SyscallResponse::Continue);
    }
    check_target(call)
}

fn process_of_pidfd(caller: CallingThread, fd: RawFd) -> Option<i32> {
    let details = fs::read_to_string(format!("/proc/{}/fdinfo/{fd}", caller.thread)).ok()?;
    let id = details.lines().find_map(|line| line.strip_prefix("Pid:"))?;
    id.trim().parse().ok()
}

/// Signals a process or a group for another jail. Returns `None` unless it is this jail's.
pub fn signal_for_peer(target: i32, signal: i32) -> Option<nix::Result<()>> {
    if target > 0 {
        return signal_own_process(Pid::from_raw(target), signal);
    }
    let group = Pid::from_raw(target.saturating_neg());
    let mut outcome = None;
    for process in descendants() {
        if getpgid(Some(process)) == Ok(group) {
            let result = signal_own_process(process, signal);
            // As with `kill`, one member that got the signal is a success.
            if outcome != Some(Ok(())) {
                outcome = result.or(outcome);
            }
        }
    }
    outcome
}

fn signal_own_process(process: Pid, signal: i32) -> Option<nix::Result<()>> {
    // The descriptor comes first. If the id then passes to another process, the signal goes nowhere.
    let pidfd = open_pidfd(process).ok()?;
    is_in_jail(process).then(|| signal_process(&pidfd, signal))
}

/// Refuses `path` if it is the `cmdline` of a process outside the run. The kernel lets any user
/// read any command line, and servers are often given their keys there.
pub fn require_no_outside_command_line(broker: &Broker, path: &Path) -> nix::Result<()> {
    let Some(process) = owner_of_proc_file(path, "cmdline") else {
        return Ok(());
    };
    if !exists(process) {
        // The process has ended since its file was found.
        return Err(Errno::ENOENT);
    }
    if !is_in_jail(process)
        && broker
            .peers
            .ask(PeerRequest::Process(process.as_raw()))
            .is_none()
    {
        broker.policy.report(Violation::CommandLine {});
        return Err(Errno::EACCES);
    }
    Ok(())
}

/// If `target` is the `status` of a thread that the helper traces, a copy that shows no tracer.
/// Test frameworks that find a tracer there take it for a debugger, and raise `SIGTRAP` in place of
/// reporting a failure.
pub fn stand_in_for_status(target: &ResolvedPath) -> nix::Result<Option<OwnedFd>> {
    let Some(thread) = owner_of_proc_file(&target.path, "status") else {
        return Ok(None);
    };
    let status = ThreadStatus::read(thread);
    if !status.is_traced_by_us() {
        return Ok(None);
    }

    let file = stand_in::imitating(target, status.without_our_tracer().as_bytes())?;
    Ok(Some(file))
}

fn require_process_in_jail(process: Pid) -> nix::Result<()> {
    if is_in_jail(process) {
        Ok(())
    } else if exists(process) {
        Err(Errno::EPERM)
    } else {
        Err(Errno::ESRCH)
    }
}

/// One member in the jail is enough: a process group belongs to the session that made it, and the
/// jailed program has a session of its own.
fn require_group_in_jail(group: Pid) -> nix::Result<()> {
    let entries = fs::read_dir("/proc").map_err(|_| Errno::ESRCH)?;
    for entry in entries.flatten() {
        if let Some(process) = parse_pid(&entry.file_name())
            && getpgid(Some(process)) == Ok(group)
            && is_in_jail(process)
        {
            return Ok(());
        }
    }
    Err(Errno::ESRCH)
}

fn exists(process: Pid) -> bool {
    parent_of(process).is_some()
}

pub fn is_in_jail(process: Pid) -> bool {
    ancestors(process).any(|ancestor| ancestor == Pid::this())
}

/// If `path` is the file `name` of a process or thread in `/proc`, the id of its owner.
fn owner_of_proc_file(path: &Path, name: &str) -> Option<Pid> {
    if !path.starts_with("/proc") || !path.ends_with(name) {
        return None;
    }
    parse_pid(path.parent()?.file_name()?)
}

fn parse_pid(name: &OsStr) -> Option<Pid> {
    let id = name.to_str()?.parse().ok()?;
    Some(Pid::from_raw(id))
}
