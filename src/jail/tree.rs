//! The processes of one jail. The helper is their subreaper, so even one that calls `setsid` stays its descendant.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::spec::Ending;
use crate::sys::process::reap_any;

/// How long a chained instance may take to seal its log, or a container to stop.
const GRACE: Duration = Duration::from_secs(2);

pub struct Tree {
    signals: SignalFd,
}

pub fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name, in parentheses, may hold anything.
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    after_name.split_whitespace().nth(1)?.parse().ok().map(Pid::from_raw)
}

pub fn descendants() -> Vec<Pid> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()).map(Pid::from_raw) else {
            continue;
        };
        parent_of(pid).into_iter().for_each(|parent| children.entry(parent).or_default().push(pid));
    }
    let (mut found, mut next) = (vec![Pid::this()], 0);
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found.split_off(1)
}

impl Tree {
    pub fn new() -> nix::Result<Self> {
        nix::sys::prctl::set_child_subreaper(true)?;
        let watched = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
        (watched | Signal::SIGXFSZ).thread_block()?;
        Ok(Self { signals: SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)? })
    }

    /// Reaps what has ended. Returns how `program` did, if it is among them.
    fn reap(program: Pid) -> Option<Ending> {
        loop {
            match reap_any() {
                Ok(Some((pid, status))) if pid == program => {
                    return status.code().map(Ending::Code).or(status.signal().map(Ending::Signal));
                }
                Ok(None) => return None,
                Err(Errno::ECHILD) => return Some(Ending::Signal(libc::SIGKILL)),
                _ => {}
            }
        }
    }

    /// Waits until `program` ends, the control socket closes, or the helper is told to stop.
    pub fn wait(&self, program: Pid, gently: bool) -> io::Result<Ending> {
        let control = io::stdin();
        let mut is_wanted = true;
        while is_wanted {
            if let Some(ending) = Self::reap(program) {
                return Ok(ending);
            }
            let mut watched = [control.as_fd(), self.signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            match poll(&mut watched, PollTimeout::NONE) {
                Err(Errno::EINTR) => continue,
                other => other?,
            };
            let signal = self.signals.read_signal()?;
            is_wanted =
                watched[0].any() == Some(false) && signal.is_none_or(|signal| signal.ssi_signo == libc::SIGCHLD as u32);
        }
        let asked = Instant::now();
        if gently && kill(program, Signal::SIGTERM).is_ok() {
            while Self::reap(program).is_none() && asked.elapsed() < GRACE {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        Ok(Ending::Signal(libc::SIGKILL))
    }

    /// Kills and reaps until no descendant is left.
    pub fn end(&self) {
        loop {
            match reap_any() {
                Err(Errno::ECHILD) => return,
                Ok(None) => {
                    descendants().into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
                    std::thread::sleep(Duration::from_millis(1));
                }
                _ => {}
            }
        }
    }
}
