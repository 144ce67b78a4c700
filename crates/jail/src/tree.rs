//! The processes of one jail. The helper is their subreaper, so even one that calls `setsid` stays its descendant.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use ravenclaws_sys::process::reap_any;

use super::spec::Ending;
use super::tracer::Tracer;

/// How long a chained instance may take to seal its log, or a container to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// How long processes may take to clean up after `SIGTERM`.
const TERM_GRACE: Duration = Duration::from_secs(1);
/// A process may start another just before it is killed, so killing is repeated.
const KILL_INTERVAL: Duration = Duration::from_millis(2);
/// No real tree is this deep.
const MAX_ANCESTORS: usize = 4096;

pub struct Tree {
    signals: SignalFd,
    tracer: Tracer,
}

enum TreeEvent {
    Exit(Pid, ExitStatus),
    Other,
    /// Nothing has happened.
    Quiet,
    /// No process is left.
    Empty,
}

pub fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name, in parentheses, may hold anything.
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    after_name
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()
        .map(Pid::from_raw)
}

/// The parent of `process`, and so on up.
pub fn ancestors(process: Pid) -> impl Iterator<Item = Pid> {
    std::iter::successors(parent_of(process), |ancestor| parent_of(*ancestor)).take(MAX_ANCESTORS)
}

pub fn descendants() -> Vec<Pid> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse().ok())
            .map(Pid::from_raw)
        else {
            continue;
        };
        parent_of(pid)
            .into_iter()
            .for_each(|parent| children.entry(parent).or_default().push(pid));
    }
    let (mut found, mut next) = (vec![Pid::this()], 0);
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found.split_off(1)
}

impl Tree {
    pub fn new(tracer: Tracer) -> nix::Result<Self> {
        nix::sys::prctl::set_child_subreaper(true)?;
        let watched = SigSet::from_iter([
            Signal::SIGCHLD,
            Signal::SIGTERM,
            Signal::SIGINT,
            Signal::SIGHUP,
        ]);
        (watched | Signal::SIGXFSZ).thread_block()?;
        let signals =
            SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { signals, tracer })
    }

    /// Deals with the next thing that has happened in the tree.
    fn next_event(&mut self) -> TreeEvent {
        self.tracer.serve_requests();
        match reap_any() {
            Ok(Some((thread, status))) if status.stopped_signal().is_some() => {
                self.tracer.on_stop(thread, status.into_raw());
                TreeEvent::Other
            }
            Ok(Some((thread, status))) => {
                self.tracer.on_exit(thread);
                TreeEvent::Exit(thread, status)
            }
            Ok(None) => TreeEvent::Quiet,
            Err(Errno::ECHILD) => TreeEvent::Empty,
            Err(_) => TreeEvent::Other,
        }
    }

    /// Waits until `program` ends, the control socket closes, or the helper is told to stop. Returns how it ended.
    pub fn wait(&mut self, program: Pid) -> io::Result<Option<Ending>> {
        let control = io::stdin();
        loop {
            let timeout = match self.next_event() {
                TreeEvent::Exit(process, status) if process == program => {
                    return Ok(status
                        .code()
                        .map(Ending::Code)
                        .or(status.signal().map(Ending::Signal)));
                }
                TreeEvent::Empty => return Ok(None),
                // One signal can stand for many events, so there is no sleep while any may be left.
                TreeEvent::Exit(..) | TreeEvent::Other => PollTimeout::ZERO,
                TreeEvent::Quiet => PollTimeout::NONE,
            };
            let mut watched = [control.as_fd(), self.signals.as_fd()]
                .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            match poll(&mut watched, timeout) {
                Err(Errno::EINTR) => continue,
                other => other?,
            };
            let is_abandoned = watched[0].any() != Some(false);
            let signal = self.signals.read_signal()?;
            if is_abandoned || signal.is_some_and(|signal| signal.ssi_signo != libc::SIGCHLD as u32)
            {
                return Ok(None);
            }
        }
    }

    /// Gives a chained instance time to seal its log, or a container to stop, while its own children still run.
    pub fn ask_to_end(&mut self, program: Pid) {
        if kill(program, Signal::SIGTERM).is_ok() {
            self.serve_for(SHUTDOWN_GRACE, Some(program));
        }
    }

    /// Ends every descendant: by `SIGTERM`, so that traps run and git removes its locks, and then by `SIGKILL`.
    pub fn end(&mut self) {
        if self.serve_for(Duration::ZERO, None) {
            return;
        }
        for process in descendants() {
            let _ = kill(process, Signal::SIGTERM);
            // A stopped process would not act on it.
            let _ = kill(process, Signal::SIGCONT);
        }
        let mut grace = TERM_GRACE;
        while !self.serve_for(grace, None) {
            for process in descendants() {
                let _ = kill(process, Signal::SIGKILL);
            }
            grace = KILL_INTERVAL;
        }
    }

    /// Serves the tree for so long. Returns true as soon as `program` has ended, or no process is left.
    fn serve_for(&mut self, time: Duration, program: Option<Pid>) -> bool {
        let deadline = Instant::now() + time;
        loop {
            let event = self.next_event();
            let left = deadline.saturating_duration_since(Instant::now());
            match event {
                TreeEvent::Empty => return true,
                TreeEvent::Exit(process, _) if Some(process) == program => return true,
                _ if left.is_zero() => return false,
                TreeEvent::Exit(..) | TreeEvent::Other => {}
                TreeEvent::Quiet => {
                    let timeout = PollTimeout::try_from(left).unwrap_or(PollTimeout::ZERO);
                    let _ = poll(
                        &mut [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)],
                        timeout,
                    );
                    let _ = self.signals.read_signal();
                }
            }
        }
    }
}
