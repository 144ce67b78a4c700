//! What `/proc/<pid>/status` says about a thread's tracer and signals.

use std::{fs, process};

use nix::unistd::Pid;

/// Signals that do nothing unless a handler is set.
const IGNORED_BY_DEFAULT: [i32; 4] = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH];

/// The text of a thread's status file at one moment.
pub struct ThreadStatus(String);

impl ThreadStatus {
    /// Reads the status of `thread`. One that has ended appears to have no tracer and no signals.
    pub fn read(thread: Pid) -> Self {
        let bytes = fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
        Self(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn is_traced(&self) -> bool {
        self.tracer_pid() != 0
    }

    /// Whether this helper is the thread's tracer.
    pub fn is_traced_by_us(&self) -> bool {
        self.tracer_pid() == u64::from(process::id())
    }

    /// Returns the text as it would be if this helper were not tracing the thread.
    pub fn without_our_tracer(&self) -> String {
        let our_line = format!("\nTracerPid:\t{}\n", process::id());
        self.0.replace(&our_line, "\nTracerPid:\t0\n")
    }

    /// Whether a signal is pending and not blocked.
    pub fn has_signal(&self) -> bool {
        self.deliverable_signals() != 0
    }

    /// Whether a signal is pending that will end or stop the process.
    pub fn has_fatal_signal(&self) -> bool {
        let caught = self.signal_mask("SigCgt:");
        let ignored = self.signal_mask("SigIgn:");
        let mut survivable = caught | ignored;
        for signal in IGNORED_BY_DEFAULT {
            survivable |= 1 << (signal - 1);
        }
        self.deliverable_signals() & !survivable != 0
    }

    /// Returns the mask of signals that are pending and not blocked.
    fn deliverable_signals(&self) -> u64 {
        let for_thread = self.signal_mask("SigPnd:");
        let for_process = self.signal_mask("ShdPnd:");
        let blocked = self.signal_mask("SigBlk:");
        (for_thread | for_process) & !blocked
    }

    /// Returns zero if the thread has no tracer.
    fn tracer_pid(&self) -> u64 {
        self.field("TracerPid:").parse().unwrap_or(0)
    }

    /// Reads a hexadecimal mask, in which bit `n - 1` stands for signal `n`.
    fn signal_mask(&self, label: &str) -> u64 {
        u64::from_str_radix(self.field(label), 16).unwrap_or(0)
    }

    /// Returns the rest of the line that starts with `label`, or nothing if there is none.
    fn field(&self, label: &str) -> &str {
        let value = self.0.lines().find_map(|line| line.strip_prefix(label));
        value.unwrap_or_default().trim()
    }
}
