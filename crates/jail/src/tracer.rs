//! Keeps signals from failing the calls that wait for the broker.
//!
//! Until the broker has received a call, a signal can interrupt it, and a handler without `SA_RESTART` then makes it
//! fail with `EINTR`. Unjailed, opening a file or listing a folder never does. So the helper traces a process from the
//! moment that it sets such a handler until it executes another program, and has the kernel restart those calls.
//! A thread can have one tracer only, so the helper lets go of any that a debugger or a sanitizer asks for.

use std::collections::HashSet;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ravenclaws_sys::trace::{self, SystemCall};

use super::filter;

/// The kernel's own results for an interrupted call, which no program sees. This one is restarted unless a handler
/// without `SA_RESTART` runs.
const ERESTARTSYS: i32 = 512;
/// Always restarted.
pub const ERESTARTNOINTR: i32 = 513;
/// Restarted unless any handler runs. The broker ends a call with it that would be interrupted unjailed too.
pub const ERESTARTNOHAND: i32 = 514;

/// The tracer never blocks, so it is this late only while the jail is being ended.
const ANSWER_WAIT: Duration = Duration::from_secs(5);
/// How often a process's threads are listed, while new ones keep turning up.
const MAX_LISTINGS: usize = 16;

#[derive(Clone, Copy)]
pub enum Request {
    /// Trace every thread of this process.
    Trace(Pid),
    /// Have this traced thread pass through the kernel's handling of signals, which restarts an interrupted call.
    Interrupt(Pid),
    /// Interrupt this traced thread, and then trace it no more.
    Release(Pid),
}

/// How other threads reach the tracer, since the kernel takes requests only from the thread that traces.
pub struct TracerHandle(Sender<(Request, Sender<bool>)>);

impl TracerHandle {
    /// Returns whether it was done.
    pub fn ask(&self, request: Request) -> bool {
        let (reply, answer) = channel();
        if self.0.send((request, reply)).is_err() {
            return false;
        }
        // The tracer's thread sleeps until this signal comes.
        let _ = kill(Pid::this(), Signal::SIGCHLD);
        answer.recv_timeout(ANSWER_WAIT).unwrap_or(false)
    }
}

pub struct Tracer {
    /// Each of the broker's threads has one request here at most.
    requests: Receiver<(Request, Sender<bool>)>,
    /// Threads to let go of at their next stop.
    released: HashSet<Pid>,
}

impl Tracer {
    pub fn new() -> (Self, TracerHandle) {
        let (sender, requests) = channel();
        (
            Self {
                requests,
                released: HashSet::new(),
            },
            TracerHandle(sender),
        )
    }

    pub fn serve_requests(&mut self) {
        while let Ok((request, reply)) = self.requests.try_recv() {
            let is_done = match request {
                Request::Trace(process) => seize_threads(process),
                Request::Interrupt(thread) => trace::interrupt(thread).is_ok(),
                Request::Release(thread) => {
                    let is_ours = trace::interrupt(thread).is_ok();
                    if is_ours {
                        self.released.insert(thread);
                    }
                    is_ours
                }
            };
            let _ = reply.send(is_done);
        }
    }

    pub fn on_exit(&mut self, thread: Pid) {
        self.released.remove(&thread);
    }

    /// Lets a thread go on that has stopped with this wait status.
    pub fn on_stop(&mut self, thread: Pid, status: i32) {
        let event = status >> 16;
        let signal = libc::WSTOPSIG(status);
        let mut delivered = 0;
        if event == 0 {
            delivered = signal;
            if let Ok(call) = trace::system_call(thread)
                && let Some(code) = corrected_error(&call)
            {
                let _ = trace::set_result(thread, (-code).into());
            }
        }
        // A request fails only if the thread has been killed meanwhile.
        let _ = if self.released.remove(&thread) || event == libc::PTRACE_EVENT_EXEC {
            trace::detach(thread, delivered)
        } else if event == libc::PTRACE_EVENT_STOP && signal != libc::SIGTRAP {
            trace::listen(thread)
        } else {
            trace::resume(thread, delivered)
        };
    }
}

/// Returns whether any thread was seized.
fn seize_threads(process: Pid) -> bool {
    let mut is_any_seized = false;
    for _ in 0..MAX_LISTINGS {
        let mut has_new = false;
        for entry in std::fs::read_dir(format!("/proc/{process}/task"))
            .into_iter()
            .flatten()
            .flatten()
        {
            if let Ok(thread) = entry.file_name().to_string_lossy().parse() {
                has_new |= trace::seize(Pid::from_raw(thread)).is_ok();
            }
        }
        if !has_new {
            break;
        }
        is_any_seized = true;
    }
    is_any_seized
}

/// The error with which an interrupted call behaves as it would unjailed, if it has another.
fn corrected_error(call: &SystemCall) -> Option<i32> {
    if call.number < 0 {
        return None;
    }
    let is_brokered = filter::is_brokered(call.number, &call.args);
    match i32::try_from(call.result.checked_neg()?).ok()? {
        ERESTARTSYS if is_brokered => Some(ERESTARTNOINTR),
        ERESTARTNOHAND if is_brokered => Some(ERESTARTSYS),
        // A traced thread is woken even by a signal that it ignores.
        libc::EINTR if !has_timeout(call) => Some(ERESTARTNOHAND),
        _ => None,
    }
}

/// Whether it is an event loop's wait for a time, which a restart would begin anew and so put off.
fn has_timeout(call: &SystemCall) -> bool {
    match call.number {
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => call.args[3] as i32 >= 0,
        libc::SYS_epoll_pwait => call.args[3] as i32 >= 0,
        libc::SYS_epoll_pwait2 => call.args[3] != 0,
        libc::SYS_rt_sigtimedwait => call.args[2] != 0,
        _ => false,
    }
}
