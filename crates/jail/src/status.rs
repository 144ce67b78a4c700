//! What `/proc` says of a thread's tracer and signals.

use nix::unistd::Pid;

/// Signals that do nothing unless a handler is set.
const IGNORED_BY_DEFAULT: [i32; 4] = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH];

pub struct Status(String);

impl Status {
    /// The status of a thread that has ended has no tracer and no signals.
    pub fn of(thread: Pid) -> Self {
        let bytes = std::fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
        Self(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn number(&self, field: &str, radix: u32) -> u64 {
        let value = self.0.lines().find_map(|line| line.strip_prefix(field));
        u64::from_str_radix(value.unwrap_or_default().trim(), radix).unwrap_or(0)
    }

    pub fn is_traced(&self) -> bool {
        self.number("TracerPid:", 10) != 0
    }

    pub fn is_traced_by_us(&self) -> bool {
        self.number("TracerPid:", 10) == u64::from(std::process::id())
    }

    /// The same text as if we were not tracing the thread.
    pub fn without_our_tracer(&self) -> String {
        self.0.replace(
            &format!("\nTracerPid:\t{}\n", std::process::id()),
            "\nTracerPid:\t0\n",
        )
    }

    /// One bit for each signal that waits and is not blocked.
    fn deliverable(&self) -> u64 {
        (self.number("SigPnd:", 16) | self.number("ShdPnd:", 16)) & !self.number("SigBlk:", 16)
    }

    pub fn has_signal(&self) -> bool {
        self.deliverable() != 0
    }

    /// Whether a signal waits that ends or stops the process.
    pub fn has_fatal_signal(&self) -> bool {
        let mut survived = self.number("SigCgt:", 16) | self.number("SigIgn:", 16);
        for signal in IGNORED_BY_DEFAULT {
            survived |= 1 << (signal - 1);
        }
        self.deliverable() & !survived != 0
    }
}
