//! A copy of the lines that this run writes, for telemetry to send on. A reader that falls behind
//! loses lines, and never delays the log.

use std::sync::{Arc, Mutex};

use memchr::{memchr, memchr_iter};
use ravenclaws_protocol::lock;

/// Lines that would take the buffer past this size are only counted.
const MAX_BUFFERED_BYTES: usize = 16 << 20;

/// A handle to the buffer of copied lines. Clones share the buffer.
#[derive(Clone, Default)]
pub struct LogTap(Arc<Mutex<TapBuffer>>);

#[derive(Default)]
struct TapBuffer {
    lines: Vec<u8>,
    dropped_lines: u64,
}

impl LogTap {
    pub(crate) fn add(&self, lines: &[u8]) {
        let mut buffer = lock(&self.0);
        if buffer.lines.len() + lines.len() <= MAX_BUFFERED_BYTES {
            buffer.lines.extend_from_slice(lines);
        } else {
            buffer.dropped_lines += memchr_iter(b'\n', lines).count() as u64;
        }
    }

    /// Removes and returns the oldest whole lines, up to and including the one that passes `bytes`.
    pub fn take(&self, bytes: usize) -> Vec<u8> {
        let mut buffer = lock(&self.0);
        let rest = buffer.lines.get(bytes..).unwrap_or_default();
        let end = match memchr(b'\n', rest) {
            Some(newline) => bytes + newline + 1,
            None => buffer.lines.len(),
        };
        buffer.lines.drain(..end).collect()
    }

    /// How many lines have been lost because the buffer was full.
    pub fn dropped(&self) -> u64 {
        lock(&self.0).dropped_lines
    }
}
