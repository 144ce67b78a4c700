//! Finds out whether a program that was refused something has failed.
//!
//! A command's exit code does not say, since `make | tail` has that of `tail`. The answer only
//! chooses the notes of a result.

use std::collections::VecDeque;
use std::os::unix::process::ExitStatusExt;
use std::sync::Mutex;

use nix::errno::Errno;
use nix::unistd::Pid;
use ravenclaws_protocol::lock;
use ravenclaws_sys::exit_watch::ExitWatch;
use ravenclaws_sys::seccomp::SeccompNotification;

use super::caller::CallingThread;
use super::response::SyscallResponse;
use crate::HelperEvent;
use crate::helper::send_event;

/// How many processes are watched at once. The oldest makes room.
const MAX_WATCHED: usize = 32;
/// A process that one of these ends was stopped by another, or lost its reader.
const STOPPING_SIGNALS: [i32; 4] = [libc::SIGKILL, libc::SIGTERM, libc::SIGINT, libc::SIGPIPE];

/// The processes that may have been refused something, each under the thread that asked.
#[derive(Default)]
pub struct RefusedProcesses(Mutex<VecDeque<(Pid, ExitWatch)>>);

impl RefusedProcesses {
    /// Watches the caller if `result` refuses it. The proxy decides a connection later, so whoever makes
    /// one is watched too.
    pub fn note(&self, call: &SeccompNotification, result: &nix::Result<SyscallResponse>) {
        let may_be_refused = match result {
            Ok(_) => call.number == libc::SYS_connect,
            Err(errno) => *errno == Errno::EACCES,
        };
        if !may_be_refused
            || lock(&self.0)
                .iter()
                .any(|(thread, _)| *thread == call.thread)
        {
            return;
        }

        self.report_ended();
        if let Ok(watch) = CallingThread::new(call.thread)
            .process()
            .and_then(ExitWatch::new)
        {
            let mut watched = lock(&self.0);
            if watched.len() == MAX_WATCHED {
                watched.pop_front();
            }
            watched.push_back((call.thread, watch));
        }
    }

    /// Forgets the processes that have ended, and says so if one of them has failed.
    pub fn report_ended(&self) {
        let mut has_failed = false;
        lock(&self.0).retain(|(_, watch)| {
            let Some(status) = watch.status() else {
                return true;
            };
            let was_stopped = status
                .signal()
                .is_some_and(|it| STOPPING_SIGNALS.contains(&it));
            has_failed |= !status.success() && !was_stopped;
            false
        });
        if has_failed {
            send_event(&HelperEvent::RefusedProgramFailed);
        }
    }
}
