//! A copy of the lines that this run writes, for whoever sends them on. It never holds the log up.

use std::sync::{Arc, Mutex};

use ravenclaws_protocol::lock;

/// Past this, new lines are only counted.
const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Default)]
pub struct Tap(Arc<Mutex<(Vec<u8>, u64)>>);

impl Tap {
    pub(super) fn add(&self, lines: &[u8]) {
        let (held, dropped) = &mut *lock(&self.0);
        match held.len() + lines.len() <= MAX_BYTES {
            true => held.extend_from_slice(lines),
            false => *dropped += memchr::memchr_iter(b'\n', lines).count() as u64,
        }
    }

    /// The oldest whole lines, up to the one that passes `bytes`.
    pub fn take(&self, bytes: usize) -> Vec<u8> {
        let held = &mut lock(&self.0).0;
        let end = held
            .get(bytes..)
            .and_then(|rest| memchr::memchr(b'\n', rest))
            .map_or(held.len(), |at| bytes + at + 1);
        held.drain(..end).collect()
    }

    pub fn dropped(&self) -> u64 {
        lock(&self.0).1
    }
}
