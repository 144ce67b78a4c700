//! The calls that decide which threads the helper traces, and signals that come while the broker waits for a caller.

use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::Pid;
use ravenclaws_sys::seccomp::Notification;

use super::caller::Caller;
use super::{Answer, Broker};
use crate::spec::Violation;
use crate::status::Status;
use crate::tracer::Request;

/// How long a thread that a debugger asks for may take to reach a point where we can let go of it.
const RELEASE_WAIT: Duration = Duration::from_secs(5);
const RELEASE_POLL: Duration = Duration::from_micros(200);

impl Broker {
    /// `rt_sigaction`. The program can change its handler after this look, which harms only itself.
    pub(super) fn set_handler(&self, caller: Caller, call: &Notification) -> Answer {
        // The kernel's `sigaction` starts with the handler and the flags.
        let Ok(action) = caller.bytes(call.args[1], 2 * size_of::<usize>()) else {
            return Answer::Resume;
        };
        let (words, _) = action.as_chunks();
        let handler = usize::from_ne_bytes(words[0]);
        let flags = usize::from_ne_bytes(words[1]);
        let is_function = handler != libc::SIG_DFL && handler != libc::SIG_IGN;
        if is_function && flags & libc::SA_RESTART as usize == 0 && !self.trace(caller) {
            self.report(Violation::Untraced {});
        }
        Answer::Resume
    }

    /// Returns whether the caller has a tracer now, be it the helper or a debugger.
    fn trace(&self, caller: Caller) -> bool {
        if Status::of(caller.0).is_traced() {
            return true;
        }
        match caller.process() {
            Ok(process) => self.tracer.ask(Request::Trace(process)) || caller.process().is_err(),
            // It has been killed, and needs none.
            Err(_) => true,
        }
    }

    /// A `ptrace` that begins tracing. Landlock keeps that within the jail.
    pub(super) fn make_way_for_debugger(&self, caller: Caller, call: &Notification) -> Answer {
        let is_for_itself = call.args[0] == libc::PTRACE_TRACEME as u64;
        let thread = if is_for_itself {
            caller.0
        } else {
            Pid::from_raw(call.args[1] as i32)
        };
        if !Status::of(thread).is_traced_by_us() || !self.tracer.ask(Request::Release(thread)) {
            return Answer::Resume;
        }
        if thread == caller.0 {
            // It cannot stop for us while it waits for this answer.
            return Answer::Restart;
        }
        Answer::Later(Box::new(move |_, _| {
            let asked = Instant::now();
            while Status::of(thread).is_traced_by_us() {
                if asked.elapsed() > RELEASE_WAIT {
                    return Err(Errno::EPERM);
                }
                std::thread::sleep(RELEASE_POLL);
            }
            Ok(Answer::Resume)
        }))
    }

    /// Readies the caller for [`Answer::Interrupted`]. That fails while a debugger traces it.
    pub(super) fn interrupt(&self, caller: Caller) -> bool {
        self.trace(caller) && self.tracer.ask(Request::Interrupt(caller.0))
    }
}
