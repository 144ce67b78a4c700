//! What a run knows of the places to which it may send, as digests.
//!
//! A run that lacks a mark asks. So marks can be dropped to keep within a bound, or fail to reach
//! another instance, and nothing gets out by that.

use std::collections::{HashSet, VecDeque};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A run keeps the newest marks, up to this many.
pub const MAX_MARKS: usize = 4096;
const MARK_BYTES: usize = 16;

/// The digest of one fact, such as "may send to this address".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Mark([u8; MARK_BYTES]);

impl Mark {
    pub fn new(fact: &str, name: &str) -> Self {
        let digest = Sha256::new()
            .chain_update(fact)
            .chain_update([0])
            .chain_update(name)
            .finalize();
        let mut bytes = [0; MARK_BYTES];
        bytes.copy_from_slice(&digest[..MARK_BYTES]);
        Self(bytes)
    }
}

impl From<Mark> for String {
    fn from(mark: Mark) -> Self {
        hex::encode(mark.0)
    }
}

impl TryFrom<String> for Mark {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut bytes = [0; MARK_BYTES];
        hex::decode_to_slice(text, &mut bytes)?;
        Ok(Self(bytes))
    }
}

/// The marks of one run.
#[derive(Default)]
pub struct Marks {
    known: HashSet<Mark>,
    oldest_first: VecDeque<Mark>,
    /// How many marks have been added, with those that were dropped since.
    added: u64,
    /// How many of those the shared store has been given.
    stored: u64,
}

impl Marks {
    pub fn contains(&self, mark: Mark) -> bool {
        self.known.contains(&mark)
    }

    pub fn add(&mut self, mark: Mark) {
        if !self.known.insert(mark) {
            return;
        }
        self.oldest_first.push_back(mark);
        self.added += 1;
        if self.oldest_first.len() > MAX_MARKS
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.known.remove(&oldest);
        }
    }

    /// The last `count` marks that were added, oldest first.
    pub fn newest(&self, count: usize) -> Vec<Mark> {
        let skipped = self.oldest_first.len().saturating_sub(count);
        self.oldest_first.range(skipped..).copied().collect()
    }

    /// The marks that the shared store lacks, and the count for [`Self::note_stored`].
    pub(crate) fn unstored(&self) -> (Vec<Mark>, u64) {
        let count = self.added.saturating_sub(self.stored);
        (self.newest(count as usize), self.added)
    }

    pub(crate) fn note_stored(&mut self, count: u64) {
        self.stored = self.stored.max(count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_marks_are_kept() {
        let mark = |number: usize| Mark::new("to", &number.to_string());
        let mut marks = Marks::default();
        for number in 0..=MAX_MARKS {
            marks.add(mark(number));
            marks.add(mark(number));
        }
        assert!(!marks.contains(mark(0)));
        assert!(marks.contains(mark(1)));

        let (unstored, count) = marks.unstored();
        assert_eq!(unstored.len(), MAX_MARKS);
        marks.add(mark(0));
        marks.note_stored(count);
        assert_eq!(marks.unstored().0, [mark(0)]);
    }
}
