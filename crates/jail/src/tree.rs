//! The processes of one jail: finding them, waiting for them and ending them.
//!
//! The helper is their subreaper, so even one that calls `setsid` or loses its parent stays the
//! helper's descendant.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use std::{fs, io, iter};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use ravenclaws_sys::channel;
use ravenclaws_sys::process::reap_any;

use crate::spec::ProgramExit;
use crate::stat::ProcessStat;
use crate::tracer::Tracer;

/// How long a chained instance may take to seal its log, or a container to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// How long processes may take to clean up after `SIGTERM`.
const TERM_GRACE: Duration = Duration::from_secs(1);
/// A process may start another just before it is killed, so killing is repeated at this interval.
const KILL_INTERVAL: Duration = Duration::from_millis(2);
/// Bounds the walk up from a process. No real tree is this deep.
const MAX_ANCESTORS: usize = 4096;

/// Returns the parent of a process, or `None` if `/proc` does not show the process.
pub fn parent_of(process: Pid) -> Option<Pid> {
    Some(ProcessStat::read(process)?.parent)
}

/// Returns the parent of `process`, then that one's parent, and so on.
pub fn ancestors(process: Pid) -> impl Iterator<Item = Pid> {
    iter::successors(parent_of(process), |ancestor| parent_of(*ancestor)).take(MAX_ANCESTORS)
}

/// Returns every descendant of this process, with parents before their children.
pub fn descendants() -> Vec<Pid> {
    let mut children = children_by_parent();

    let mut found = vec![Pid::this()];
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }

    // The first entry is this process itself.
    found.split_off(1)
}

/// Groups all the processes that `/proc` shows by their parent.
fn children_by_parent() -> HashMap<Pid, Vec<Pid>> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    let Ok(entries) = fs::read_dir("/proc") else {
        return children;
    };

    for entry in entries.flatten() {
        let Ok(number) = entry.file_name().to_string_lossy().parse() else {
            continue;
        };
        let process = Pid::from_raw(number);
        if let Some(parent) = parent_of(process) {
            children.entry(parent).or_default().push(process);
        }
    }
    children
}

/// Supervises the helper's descendants. While it waits for them, it also drives the tracer.
pub struct ProcessTree {
    signals: SignalFd,
    tracer: Tracer,
}

/// Why [`ProcessTree::wait`] has returned.
pub enum Wakeup {
    /// The program has ended.
    Exited(ProgramExit),
    /// No process is left.
    Empty,
    /// The gateway has passed on a request of another jail, with these descriptors.
    Request(Vec<u8>, Vec<OwnedFd>),
    /// The control socket has closed, or a signal tells the helper to stop.
    Stop,
    Deadline,
}

enum TreeEvent {
    /// A process or a traced thread has ended.
    Exited(Pid, ExitStatus),
    /// A traced thread stopped and was dealt with, or the wait failed. More events may be ready.
    Other,
    /// No event is ready.
    Idle,
    /// No process is left.
    Empty,
}

impl ProcessTree {
    /// Makes this process a subreaper, and blocks the signals that the tree reads for itself.
    pub fn new(tracer: Tracer) -> nix::Result<Self> {
        prctl::set_child_subreaper(true)?;

        let watched = SigSet::from_iter([
            Signal::SIGCHLD,
            Signal::SIGTERM,
            Signal::SIGINT,
            Signal::SIGHUP,
        ]);
        // SIGXFSZ would kill the helper if the broker grew a file past the limit on its size.
        let blocked = watched | Signal::SIGXFSZ;
        blocked.thread_block()?;

        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let signals = SignalFd::with_flags(&watched, flags)?;
        Ok(Self { signals, tracer })
    }

    /// Waits until `program` ends, something else needs the helper, or it is `deadline`.
    pub fn wait(&mut self, program: Option<Pid>, deadline: Option<Instant>) -> io::Result<Wakeup> {
        let control = io::stdin();
        loop {
            let remaining = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            if remaining == Some(Duration::ZERO) {
                return Ok(Wakeup::Deadline);
            }
            let timeout = match self.next_event() {
                TreeEvent::Exited(process, status) if Some(process) == program => {
                    return Ok(exit_from_status(status).map_or(Wakeup::Stop, Wakeup::Exited));
                }
                TreeEvent::Empty => return Ok(Wakeup::Empty),
                // One SIGCHLD can stand for many events, so do not sleep while any may be left.
                TreeEvent::Exited(..) | TreeEvent::Other => PollTimeout::ZERO,
                TreeEvent::Idle => remaining.map_or(PollTimeout::NONE, rounded_up),
            };

            let mut watched = [
                PollFd::new(control.as_fd(), PollFlags::POLLIN),
                PollFd::new(self.signals.as_fd(), PollFlags::POLLIN),
            ];
            match poll(&mut watched, timeout) {
                Ok(_) => {}
                Err(Errno::EINTR) => continue,
                Err(errno) => return Err(errno.into()),
            }

            let [control_poll, _] = &watched;
            let has_message = control_poll.any().unwrap_or(true);
            let signal = self.signals.read_signal()?;
            let is_told_to_stop =
                signal.is_some_and(|signal| signal.ssi_signo != libc::SIGCHLD as u32);
            if is_told_to_stop {
                return Ok(Wakeup::Stop);
            }
            if has_message {
                return Ok(match channel::receive(&control) {
                    Ok((message, attached)) if !message.is_empty() => {
                        Wakeup::Request(message, attached)
                    }
                    _ => Wakeup::Stop,
                });
            }
        }
    }

    /// Sends `SIGTERM` to `program` alone, and waits a while for it to end.
    ///
    /// That gives a chained instance time to seal its log, or Docker's client to stop its container,
    /// while the program's own children still run.
    pub fn request_shutdown(&mut self, program: Pid) {
        if kill(program, Signal::SIGTERM).is_ok() {
            self.wait_at_most(SHUTDOWN_GRACE, Some(program));
        }
    }

    /// Ends every descendant, and returns once none is left.
    ///
    /// `SIGTERM` comes first, so that traps run and git removes its locks. `SIGKILL` follows.
    pub fn terminate(&mut self) {
        if self.wait_at_most(Duration::ZERO, None) {
            return;
        }

        for process in descendants() {
            let _ = kill(process, Signal::SIGTERM);
            // A stopped process would not act on SIGTERM.
            let _ = kill(process, Signal::SIGCONT);
        }

        let mut grace = TERM_GRACE;
        while !self.wait_at_most(grace, None) {
            for process in descendants() {
                let _ = kill(process, Signal::SIGKILL);
            }
            grace = KILL_INTERVAL;
        }
    }

    /// Handles events until `timeout` has passed, and then returns false.
    ///
    /// Returns true as soon as `program` has ended or no process is left.
    fn wait_at_most(&mut self, timeout: Duration, program: Option<Pid>) -> bool {
        let deadline = Instant::now() + timeout;
        loop {
            let event = self.next_event();
            let remaining = deadline.saturating_duration_since(Instant::now());
            match event {
                TreeEvent::Empty => return true,
                TreeEvent::Exited(process, _) if Some(process) == program => return true,
                _ if remaining.is_zero() => return false,
                TreeEvent::Exited(..) | TreeEvent::Other => {}
                TreeEvent::Idle => self.sleep_until_signal(remaining),
            }
        }
    }

    /// Sleeps until a watched signal comes or `timeout` has passed, and discards the signal.
    fn sleep_until_signal(&self, timeout: Duration) {
        let timeout = PollTimeout::try_from(timeout).unwrap_or(PollTimeout::ZERO);
        let mut watched = [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)];
        let _ = poll(&mut watched, timeout);
        let _ = self.signals.read_signal();
    }

    /// Serves the tracer's requests, and handles the next thing that has happened. Never blocks.
    fn next_event(&mut self) -> TreeEvent {
        self.tracer.serve_requests();

        let (thread, status) = match reap_any() {
            Ok(Some(reaped)) => reaped,
            Ok(None) => return TreeEvent::Idle,
            Err(Errno::ECHILD) => return TreeEvent::Empty,
            Err(_) => return TreeEvent::Other,
        };

        if status.stopped_signal().is_some() {
            self.tracer.on_stop(thread, status.into_raw());
            return TreeEvent::Other;
        }
        self.tracer.on_exit(thread);
        TreeEvent::Exited(thread, status)
    }
}

/// `poll` takes whole milliseconds, and would return too early for the rest.
fn rounded_up(time: Duration) -> PollTimeout {
    PollTimeout::try_from(time + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX)
}

fn exit_from_status(status: ExitStatus) -> Option<ProgramExit> {
    if let Some(code) = status.code() {
        return Some(ProgramExit::Code(code));
    }
    status.signal().map(ProgramExit::Signal)
}
