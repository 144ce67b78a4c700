//! Keeps signals from failing the system calls that wait for the broker.
//!
//! Until the broker has received a call, a signal can interrupt it, and a handler without
//! `SA_RESTART` then makes it fail with `EINTR`. Outside a jail, opening a file or listing a folder
//! never fails that way. So the helper traces a process from the moment that it sets such a handler
//! until it executes another program, and has the kernel restart those calls.
//!
//! A thread can have only one tracer, so the helper releases any thread that a debugger or a
//! sanitizer asks for.

use std::collections::HashSet;
use std::fs;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ravenclaws_sys::trace::{self, SystemCall};

use crate::filter;

// These three are the kernel's internal results for an interrupted call. No program sees them.

/// The call is restarted, unless a handler without `SA_RESTART` runs.
const ERESTARTSYS: i32 = 512;
/// The call is always restarted.
pub const ERESTARTNOINTR: i32 = 513;
/// The call is restarted, unless any handler runs. The broker gives this result to a call that
/// would be interrupted outside a jail too.
pub const ERESTARTNOHAND: i32 = 514;

/// How long to wait for the tracer. It never blocks, so it is this late only while the jail is being
/// ended.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
/// How many times a process's threads are listed, while new ones keep appearing.
const MAX_LISTINGS: usize = 16;

/// A wait status holds its `PTRACE_EVENT_*` above this many bits.
const EVENT_SHIFT: i32 = 16;
/// The event of a thread that has stopped because a signal is about to be delivered to it.
const SIGNAL_DELIVERY: i32 = 0;
const NO_SIGNAL: i32 = 0;

/// What the broker can ask of the tracer.
#[derive(Clone, Copy)]
pub enum TracerRequest {
    /// Trace every thread of this process.
    Trace(Pid),
    /// Have this traced thread pass through the kernel's handling of signals, which restarts an
    /// interrupted call.
    Interrupt(Pid),
    /// Interrupt this traced thread, and then stop tracing it.
    Release(Pid),
}

struct QueuedRequest {
    request: TracerRequest,
    /// Takes whether the request was carried out.
    reply: Sender<bool>,
}

/// How other threads reach the tracer. The kernel takes `ptrace` requests only from the thread that
/// traces.
pub struct TracerHandle(Sender<QueuedRequest>);

impl TracerHandle {
    /// Sends a request and waits for it. Returns whether it was carried out.
    pub fn ask(&self, request: TracerRequest) -> bool {
        let (reply, outcome) = channel();
        if self.0.send(QueuedRequest { request, reply }).is_err() {
            return false;
        }

        // The tracer's thread sleeps until this signal comes.
        let _ = kill(Pid::this(), Signal::SIGCHLD);
        outcome.recv_timeout(REPLY_TIMEOUT).unwrap_or(false)
    }
}

/// The tracer's state. It lives on the helper's main thread, which waits for the jail's processes.
pub struct Tracer {
    /// This queue is bounded, because each of the broker's threads has one request in it at most.
    requests: Receiver<QueuedRequest>,
    /// Threads to detach from at their next stop.
    to_release: HashSet<Pid>,
}

impl Tracer {
    pub fn new() -> (Self, TracerHandle) {
        let (sender, requests) = channel();
        let tracer = Self {
            requests,
            to_release: HashSet::new(),
        };
        (tracer, TracerHandle(sender))
    }

    /// Carries out the requests that are queued. Never blocks.
    pub fn serve_requests(&mut self) {
        while let Ok(QueuedRequest { request, reply }) = self.requests.try_recv() {
            let is_done = match request {
                TracerRequest::Trace(process) => seize_process(process),
                TracerRequest::Interrupt(thread) => trace::interrupt(thread).is_ok(),
                TracerRequest::Release(thread) => self.release(thread),
            };
            let _ = reply.send(is_done);
        }
    }

    /// Arranges to detach from `thread`. Returns false if this tracer does not trace it.
    fn release(&mut self, thread: Pid) -> bool {
        if trace::interrupt(thread).is_err() {
            return false;
        }
        self.to_release.insert(thread);
        true
    }

    /// Forgets a thread that has ended.
    pub fn on_exit(&mut self, thread: Pid) {
        self.to_release.remove(&thread);
    }

    /// Lets a thread go on that has stopped with this wait status.
    pub fn on_stop(&mut self, thread: Pid, status: i32) {
        let event = status >> EVENT_SHIFT;
        let stop_signal = libc::WSTOPSIG(status);

        let mut signal_to_deliver = NO_SIGNAL;
        if event == SIGNAL_DELIVERY {
            signal_to_deliver = stop_signal;
            correct_interrupted_call(thread);
        }

        let is_released = self.to_release.remove(&thread);
        let is_job_control_stop = event == libc::PTRACE_EVENT_STOP && stop_signal != libc::SIGTRAP;
        // These requests fail only if the thread has been killed meanwhile.
        if is_released || event == libc::PTRACE_EVENT_EXEC {
            let _ = trace::detach(thread, signal_to_deliver);
        } else if is_job_control_stop {
            let _ = trace::listen(thread);
        } else {
            let _ = trace::resume(thread, signal_to_deliver);
        }
    }
}

/// Traces every thread of `process`. Returns whether any was seized.
///
/// A thread that is not yet traced may start another, so the threads are listed until none is new.
fn seize_process(process: Pid) -> bool {
    let mut has_seized = false;
    for _ in 0..MAX_LISTINGS {
        if !seize_listed_threads(process) {
            break;
        }
        has_seized = true;
    }
    has_seized
}

/// Lists the threads of `process` once, and tries to seize each. Returns whether any was seized.
fn seize_listed_threads(process: Pid) -> bool {
    let Ok(entries) = fs::read_dir(format!("/proc/{process}/task")) else {
        return false;
    };

    let mut has_seized = false;
    for entry in entries.flatten() {
        let Ok(thread) = entry.file_name().to_string_lossy().parse() else {
            continue;
        };
        if trace::seize(Pid::from_raw(thread)).is_ok() {
            has_seized = true;
        }
    }
    has_seized
}

/// If a signal has interrupted a system call of the stopped `thread`, makes that call behave as it
/// would outside a jail.
fn correct_interrupted_call(thread: Pid) {
    if let Ok(call) = trace::system_call(thread)
        && let Some(error) = corrected_error(&call)
    {
        let _ = trace::set_result(thread, (-error).into());
    }
}

/// Returns the error that an interrupted call should have, or `None` if its result can stand.
fn corrected_error(call: &SystemCall) -> Option<i32> {
    if call.number < 0 {
        return None;
    }

    let is_brokered = filter::is_brokered(call.number, &call.args);
    let error = i32::try_from(call.result.checked_neg()?).ok()?;
    match error {
        // The signal came before the broker had received the call.
        ERESTARTSYS if is_brokered => Some(ERESTARTNOINTR),
        // The broker ended a wait that the signal would have interrupted outside a jail too.
        ERESTARTNOHAND if is_brokered => Some(ERESTARTSYS),
        // A traced thread is woken even by a signal that it ignores.
        libc::EINTR if !has_timeout(call) => Some(ERESTARTNOHAND),
        _ => None,
    }
}

/// Whether `call` is an event loop's wait with a timeout. A restart would begin the timeout anew,
/// and so put it off.
fn has_timeout(call: &SystemCall) -> bool {
    match call.number {
        // These take milliseconds, and a negative number means no timeout.
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => call.args[3] as i32 >= 0,
        libc::SYS_epoll_pwait => call.args[3] as i32 >= 0,
        // These take a pointer, and null means no timeout.
        libc::SYS_epoll_pwait2 => call.args[3] != 0,
        libc::SYS_rt_sigtimedwait => call.args[2] != 0,
        _ => false,
    }
}
