//! The RFC 6962 tree over the log's lines, kept as its right edge alone.

use std::ops::Range;

use aws_lc_rs::digest::{Context, SHA256};

pub type Hash = [u8; 32];

/// On a processor without SHA instructions, this library is twice as fast as the `sha2` crate.
pub fn sha256(parts: &[&[u8]]) -> Hash {
    let mut context = Context::new(&SHA256);
    parts.iter().for_each(|part| context.update(part));
    context
        .finish()
        .as_ref()
        .try_into()
        .expect("SHA-256 has 32 bytes")
}

pub fn leaf_hash(line: &[u8]) -> Hash {
    sha256(&[&[0], line])
}

pub fn node_hash(left: &Hash, right: &Hash) -> Hash {
    sha256(&[&[1], left, right])
}

/// Several times as fast as `hex::encode`, and each call needs six.
pub fn hex_of(hash: &Hash) -> [u8; 64] {
    let mut digits = [0; 64];
    for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(hash) {
        *pair = [byte >> 4, byte & 15].map(|half| {
            if half < 10 {
                b'0' + half
            } else {
                b'a' - 10 + half
            }
        });
    }
    digits
}

pub fn hex_text(hash: &Hash) -> String {
    str::from_utf8(&hex_of(hash)).unwrap_or_default().into()
}

pub fn from_hex(text: &str) -> Option<Hash> {
    hex::decode(text).ok()?.try_into().ok()
}

/// The root over full subtrees that stand side by side, largest first.
pub fn root_of(peaks: &[Hash]) -> Hash {
    let root = peaks
        .iter()
        .rev()
        .copied()
        .reduce(|right, left| node_hash(&left, &right));
    root.unwrap_or_else(|| sha256(&[]))
}

/// The full subtrees that make up a subtree, largest first: one for each bit that is set in its size.
pub fn full_subtrees(mut leaves: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || {
        let start = leaves.start;
        leaves.start += 1 << (leaves.end - start).checked_ilog2()?;
        Some(start..leaves.start)
    })
}

#[derive(Clone, Debug, Default)]
pub struct Frontier {
    size: u64,
    /// The roots of the tree's full subtrees.
    peaks: Vec<Hash>,
}

impl Frontier {
    /// No log is near 2^63 lines, and the bound keeps sums from overflowing.
    pub fn restore(size: u64, peaks: &[String]) -> Option<Self> {
        let peaks: Vec<Hash> = peaks
            .iter()
            .map(|peak| from_hex(peak))
            .collect::<Option<_>>()?;
        (size < 1 << 63 && peaks.len() == size.count_ones() as usize)
            .then_some(Self { size, peaks })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn peaks(&self) -> &[Hash] {
        &self.peaks
    }

    pub fn hex_peaks(&self) -> Vec<String> {
        self.peaks.iter().map(hex::encode).collect()
    }

    /// Adds a leaf, and shows `formed` each full subtree that it completes.
    pub fn push(&mut self, leaf: Hash, mut formed: impl FnMut(Range<u64>, &Hash)) {
        let (end, mut peak) = (self.size + 1, leaf);
        formed(self.size..end, &peak);
        let merged = self.peaks.len() - self.size.trailing_ones() as usize;
        for (level, left) in self.peaks.drain(merged..).rev().enumerate() {
            peak = node_hash(&left, &peak);
            formed(end - (2 << level)..end, &peak);
        }
        self.peaks.push(peak);
        self.size = end;
    }

    pub fn root(&self) -> Hash {
        root_of(&self.peaks)
    }
}
