//! Output of any length in bounded memory: its head and its tail, where errors usually are.

use std::collections::VecDeque;
use std::time::Instant;

pub struct Clip {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    limit: usize,
    total: u64,
    pushed_at: Option<Instant>,
}

impl Clip {
    pub fn new(limit: usize) -> Self {
        Self {
            head: Vec::new(),
            tail: VecDeque::new(),
            limit,
            total: 0,
            pushed_at: None,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let half = self.limit / 2;
        self.pushed_at = Some(Instant::now());
        self.total += bytes.len() as u64;
        let (for_head, rest) = bytes.split_at(bytes.len().min(half - self.head.len()));
        self.head.extend_from_slice(for_head);
        self.tail.extend(&rest[rest.len().saturating_sub(half)..]);
        self.tail.drain(..self.tail.len().saturating_sub(half));
    }

    pub fn pushed_at(&self) -> Option<Instant> {
        self.pushed_at
    }

    pub fn last_line(&self) -> String {
        let mut end: Vec<u8> = self
            .head
            .iter()
            .chain(&self.tail)
            .rev()
            .take(200)
            .copied()
            .collect();
        end.reverse();
        String::from_utf8_lossy(&end)
            .trim_end()
            .rsplit(['\n', '\r'])
            .next()
            .unwrap_or_default()
            .into()
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// At most `limit` bytes of it, and a note of what was left out.
    pub fn text(self, limit: usize) -> String {
        self.text_under(limit, "output_kb")
    }

    /// The same, where another `setting` is the limit.
    pub fn text_under(self, limit: usize, setting: &str) -> String {
        let mut bytes = self.head;
        bytes.extend(self.tail);
        if self.total <= bytes.len().min(limit) as u64 {
            return String::from_utf8_lossy(&bytes).into_owned();
        }
        let half = bytes.len().min(limit) / 2;
        let (head, tail) = (
            String::from_utf8_lossy(&bytes[..half]),
            String::from_utf8_lossy(&bytes[bytes.len() - half..]),
        );
        format!(
            "{head}\n[... {} bytes cut here ([limits] {setting}) ...]\n{tail}",
            self.total - 2 * half as u64
        )
    }

    pub fn into_text(self) -> String {
        let limit = self.limit;
        self.text(limit)
    }
}
