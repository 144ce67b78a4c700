//! Decides which threads the helper traces, and lets a signal end a call that waits in the broker.
//!
//! A process is traced once it installs a signal handler without `SA_RESTART`, which could
//! otherwise make its brokered calls fail. A thread is released when a debugger asks for it.

use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::Pid;
use ravenclaws_sys::seccomp::SeccompNotification;

use super::caller::CallingThread;
use super::policy::JailPolicy;
use super::response::SyscallResponse;
use crate::spec::Violation;
use crate::status::ThreadStatus;
use crate::tracer::{TracerHandle, TracerRequest};

/// How long a thread that a debugger asks for may take to reach a point where it can be released.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);
const RELEASE_POLL_INTERVAL: Duration = Duration::from_micros(200);

/// Handles `rt_sigaction`. The program can change its handler after the broker has read it, which
/// harms only the program.
pub fn on_sigaction(
    tracer: &TracerHandle,
    policy: &JailPolicy,
    caller: CallingThread,
    call: &SeccompNotification,
) -> SyscallResponse {
    let [_signal, action, ..] = call.args;
    if is_handler_without_restart(caller, action) && !ensure_traced(tracer, caller) {
        policy.report(Violation::Untraced {});
    }
    SyscallResponse::Continue
}

/// Handles a `ptrace` request that begins tracing, by releasing the thread that the debugger wants.
/// Landlock keeps such requests within the jail.
pub fn on_ptrace(
    tracer: &TracerHandle,
    caller: CallingThread,
    call: &SeccompNotification,
) -> SyscallResponse {
    let [request, pid, ..] = call.args;
    let tracee = if request == libc::PTRACE_TRACEME as u64 {
        caller.thread
    } else {
        Pid::from_raw(pid as i32)
    };

    if !ThreadStatus::read(tracee).is_traced_by_us() || !tracer.ask(TracerRequest::Release(tracee))
    {
        return SyscallResponse::Continue;
    }
    if tracee == caller.thread {
        // The caller cannot stop for the tracer while it waits for this response.
        return SyscallResponse::Restart;
    }
    SyscallResponse::blocking(move |_, _| {
        wait_until_released(tracee)?;
        Ok(SyscallResponse::Continue)
    })
}

/// Prepares the caller for [`SyscallResponse::Interrupted`], and returns whether that worked. It
/// does not work while a debugger traces the caller.
pub fn interrupt(tracer: &TracerHandle, caller: CallingThread) -> bool {
    ensure_traced(tracer, caller) && tracer.ask(TracerRequest::Interrupt(caller.thread))
}

/// Whether the `struct sigaction` at `address` installs a function, without `SA_RESTART`.
fn is_handler_without_restart(caller: CallingThread, address: u64) -> bool {
    // The kernel's `struct sigaction` starts with two words: the handler and the flags.
    let Ok(action) = caller.read_memory(address, 2 * size_of::<usize>()) else {
        return false;
    };
    let (words, _) = action.as_chunks();
    let handler = usize::from_ne_bytes(words[0]);
    let flags = usize::from_ne_bytes(words[1]);

    let is_function = handler != libc::SIG_DFL && handler != libc::SIG_IGN;
    is_function && flags & libc::SA_RESTART as usize == 0
}

/// Returns whether the caller has a tracer afterwards, be it the helper or a debugger. A caller
/// that has been killed needs none, and counts as traced.
fn ensure_traced(tracer: &TracerHandle, caller: CallingThread) -> bool {
    if ThreadStatus::read(caller.thread).is_traced() {
        return true;
    }
    let Ok(process) = caller.process() else {
        return true;
    };
    tracer.ask(TracerRequest::Trace(process)) || caller.process().is_err()
}

fn wait_until_released(tracee: Pid) -> nix::Result<()> {
    let start = Instant::now();
    while ThreadStatus::read(tracee).is_traced_by_us() {
        if start.elapsed() > RELEASE_TIMEOUT {
            return Err(Errno::EPERM);
        }
        thread::sleep(RELEASE_POLL_INTERVAL);
    }
    Ok(())
}
