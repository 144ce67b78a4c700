//! The RFC 6962 tree over the log's lines, kept as its right edge alone.

use std::ops::Range;

use aws_lc_rs::digest::{Context, SHA256};

/// A SHA-256 hash.
pub type Hash = [u8; 32];

/// The length of a hash in hex.
pub const HEX_DIGITS: usize = 64;
/// Every tree is smaller than this. No log comes near it, and it keeps sums from overflowing.
pub const SIZE_LIMIT: u64 = 1 << 63;
const LEAF_PREFIX: u8 = 0;
const NODE_PREFIX: u8 = 1;

/// What identifies a tree: its number of leaves and its root.
#[derive(Clone, Copy)]
pub struct TreeHead {
    pub size: u64,
    pub root: Hash,
}

/// Hashes the concatenation of `parts`. On a processor without SHA instructions, aws-lc is twice
/// as fast as the `sha2` crate.
pub fn sha256(parts: &[&[u8]]) -> Hash {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(part);
    }
    context
        .finish()
        .as_ref()
        .try_into()
        .expect("SHA-256 has 32 bytes")
}

pub fn leaf_hash(line: &[u8]) -> Hash {
    sha256(&[&[LEAF_PREFIX], line])
}

pub fn node_hash(left: &Hash, right: &Hash) -> Hash {
    sha256(&[&[NODE_PREFIX], left, right])
}

/// This is several times as fast as `hex::encode`, and each call needs six hashes in hex.
pub fn hex_digits(hash: &Hash) -> [u8; HEX_DIGITS] {
    let mut digits = [0; HEX_DIGITS];
    let (pairs, _) = digits.as_chunks_mut();
    for (pair, byte) in pairs.iter_mut().zip(hash) {
        *pair = [hex_digit(byte >> 4), hex_digit(byte & 0x0f)];
    }
    digits
}

#[inline]
fn hex_digit(nibble: u8) -> u8 {
    if nibble < 10 {
        b'0' + nibble
    } else {
        b'a' - 10 + nibble
    }
}

pub fn hex_text(hash: &Hash) -> String {
    str::from_utf8(&hex_digits(hash)).unwrap_or_default().into()
}

pub fn from_hex(text: &str) -> Option<Hash> {
    hex::decode(text).ok()?.try_into().ok()
}

/// The root over full subtrees that stand side by side, largest first.
pub fn root_of(peaks: &[Hash]) -> Hash {
    let Some((smallest, larger)) = peaks.split_last() else {
        return sha256(&[]);
    };
    let mut root = *smallest;
    for left in larger.iter().rev() {
        root = node_hash(left, &root);
    }
    root
}

/// The full subtrees that make up a subtree, largest first: one for each bit that is set in its
/// size.
pub fn full_subtrees(mut leaves: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || {
        let start = leaves.start;
        leaves.start += 1 << (leaves.end - start).checked_ilog2()?;
        Some(start..leaves.start)
    })
}

/// The right edge of a tree, which is enough to add leaves and to compute the root.
#[derive(Clone, Debug, Default)]
pub struct Frontier {
    size: u64,
    /// The roots of the tree's full subtrees.
    peaks: Vec<Hash>,
}

impl Frontier {
    /// `None` unless `peaks`, in hex, can be those of a tree of this size.
    pub fn restore(size: u64, peaks: &[String]) -> Option<Self> {
        let peaks: Vec<Hash> = peaks
            .iter()
            .map(|peak| from_hex(peak))
            .collect::<Option<_>>()?;
        if size >= SIZE_LIMIT || peaks.len() != size.count_ones() as usize {
            return None;
        }
        Some(Self { size, peaks })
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

    /// Adds a leaf, and calls `on_subtree` with each full subtree that it completes.
    pub fn push(&mut self, leaf: Hash, mut on_subtree: impl FnMut(Range<u64>, &Hash)) {
        let end = self.size + 1;
        let mut peak = leaf;
        on_subtree(self.size..end, &peak);

        // As in adding one to a binary number, the new leaf merges with a peak for each carry.
        let first_merged = self.peaks.len() - self.size.trailing_ones() as usize;
        for (level, left) in self.peaks.drain(first_merged..).rev().enumerate() {
            peak = node_hash(&left, &peak);
            on_subtree(end - (2 << level)..end, &peak);
        }
        self.peaks.push(peak);
        self.size = end;
    }

    pub fn root(&self) -> Hash {
        root_of(&self.peaks)
    }
}
