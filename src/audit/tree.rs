//! The RFC 6962 tree over the log's lines, kept as its right edge alone.

use sha2::{Digest, Sha256};

pub type Hash = [u8; 32];

pub fn leaf_hash(line: &[u8]) -> Hash {
    Sha256::new().chain_update([0]).chain_update(line).finalize().into()
}

fn node_hash(left: &Hash, right: &Hash) -> Hash {
    Sha256::new().chain_update([1]).chain_update(left).chain_update(right).finalize().into()
}

#[derive(Clone, Debug, Default)]
pub struct Frontier {
    size: u64,
    /// The roots of the full subtrees, largest first: one for each bit that is set in `size`.
    peaks: Vec<Hash>,
}

impl Frontier {
    pub fn restore(size: u64, peaks: Vec<Hash>) -> Option<Self> {
        (peaks.len() == size.count_ones() as usize).then_some(Self { size, peaks })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn peaks(&self) -> &[Hash] {
        &self.peaks
    }

    pub fn push(&mut self, leaf: Hash) {
        let merged = self.peaks.len() - self.size.trailing_ones() as usize;
        let peak = self.peaks.drain(merged..).rev().fold(leaf, |right, left| node_hash(&left, &right));
        self.peaks.push(peak);
        self.size += 1;
    }

    pub fn root(&self) -> Hash {
        let root = self.peaks.iter().rev().copied().reduce(|right, left| node_hash(&left, &right));
        root.unwrap_or_else(|| Sha256::digest([]).into())
    }
}
