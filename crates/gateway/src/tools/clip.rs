//! Holds output of any length in bounded memory, by keeping only its head and its tail. Errors are
//! usually in one of the two.

use std::collections::VecDeque;
use std::time::Instant;

/// The key in `[limits]` that bounds the output of a built-in tool.
pub(super) const OUTPUT_SETTING: &str = "output_kb";
/// How far back from the end the start of the last line is looked for.
const MAX_LAST_LINE_BYTES: usize = 200;

/// The first and the last bytes of a stream. Each end gets half of the capacity.
pub struct ClippedOutput {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    capacity: usize,
    total_bytes: u64,
    last_push: Option<Instant>,
}

impl ClippedOutput {
    /// Makes an empty buffer that keeps at most `capacity` bytes.
    pub fn new(capacity: usize) -> Self {
        Self {
            head: Vec::new(),
            tail: VecDeque::new(),
            capacity,
            total_bytes: 0,
            last_push: None,
        }
    }

    /// Appends `bytes`, and drops from the middle whatever no longer fits.
    pub fn push(&mut self, bytes: &[u8]) {
        let half = self.capacity / 2;
        self.last_push = Some(Instant::now());
        self.total_bytes += bytes.len() as u64;

        let room_in_head = half - self.head.len();
        let (for_head, rest) = bytes.split_at(bytes.len().min(room_in_head));
        self.head.extend_from_slice(for_head);

        let for_tail = &rest[rest.len().saturating_sub(half)..];
        self.tail.extend(for_tail);
        let excess = self.tail.len().saturating_sub(half);
        self.tail.drain(..excess);
    }

    pub(super) fn last_push(&self) -> Option<Instant> {
        self.last_push
    }

    /// How many bytes were pushed, including those that were dropped.
    pub(super) fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// The last line that is not blank. A carriage return ends a line too, as in a progress bar.
    pub(super) fn last_line(&self) -> String {
        let backwards = self.head.iter().chain(&self.tail).rev();
        let mut end: Vec<u8> = backwards.take(MAX_LAST_LINE_BYTES).copied().collect();
        end.reverse();

        let end = String::from_utf8_lossy(&end);
        let line = end.trim_end().rsplit(['\n', '\r']).next();
        line.unwrap_or_default().into()
    }

    /// All that the buffer holds, with a note of what was left out.
    pub(super) fn into_text(self) -> String {
        let capacity = self.capacity;
        self.into_text_within(capacity, OUTPUT_SETTING)
    }

    /// At most `max_bytes` of the output. If some is left out, a note in its place names `setting`
    /// as the key in `[limits]` to raise.
    pub fn into_text_within(self, max_bytes: usize, setting: &str) -> String {
        let mut bytes = self.head;
        bytes.extend(self.tail);
        let shown_bytes = bytes.len().min(max_bytes);
        if self.total_bytes <= shown_bytes as u64 {
            return String::from_utf8_lossy(&bytes).into_owned();
        }

        let half = shown_bytes / 2;
        let head = String::from_utf8_lossy(&bytes[..half]);
        let tail = String::from_utf8_lossy(&bytes[bytes.len() - half..]);
        let cut_bytes = self.total_bytes - 2 * half as u64;
        format!("{head}\n[... {cut_bytes} bytes cut here ([limits] {setting}) ...]\n{tail}")
    }
}
