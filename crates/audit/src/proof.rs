//! RFC 6962 proofs. A proof is the roots of some subtrees, so one pass over the leaves makes any number of
//! them, and no tree is stored.

use std::collections::BTreeMap;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::tree::{Frontier, Hash, full_subtrees, node_hash, root_of};

/// The subtrees whose roots a proof lists, in its order.
pub type Shape = Vec<Range<u64>>;

/// Goes down from the root towards `leaf` until `has_arrived`. Returns where it stopped, and the siblings on the way.
fn descend(size: u64, leaf: u64, has_arrived: impl Fn(&Range<u64>) -> bool) -> (Range<u64>, Shape) {
    let (mut here, mut siblings) = (0..size, Vec::new());
    while !has_arrived(&here) {
        let split = here.start + (1 << (here.end - here.start - 1).ilog2());
        let (left, right) = (here.start..split, split..here.end);
        let sibling;
        (here, sibling) = if leaf < split {
            (left, right)
        } else {
            (right, left)
        };
        siblings.push(sibling);
    }
    siblings.reverse();
    (here, siblings)
}

/// `index` must be below `size`.
pub fn inclusion(index: u64, size: u64) -> Shape {
    descend(size, index, |here| here.end - here.start == 1).1
}

/// `old` must not be above `size`.
pub fn consistency(old: u64, size: u64) -> Shape {
    let Some(last) = old.checked_sub(1) else {
        return Vec::new();
    };
    let (end_of_old, siblings) = descend(size, last, |here| here.end == old);
    Some(end_of_old)
        .filter(|subtree| subtree.start > 0)
        .into_iter()
        .chain(siblings)
        .collect()
}

/// Whether `proof` puts `leaf` at `index` in the tree of this size and root.
pub fn includes((size, root): (u64, &Hash), index: u64, leaf: Hash, proof: &[Hash]) -> bool {
    let Some(shape) = (index < size).then(|| inclusion(index, size)) else {
        return false;
    };
    let climb = |below, (sibling, hash): (&Range<u64>, &Hash)| {
        if sibling.start > index {
            node_hash(&below, hash)
        } else {
            node_hash(hash, &below)
        }
    };
    shape.len() == proof.len() && shape.iter().zip(proof).fold(leaf, climb) == *root
}

/// Whether `proof` shows that the first tree starts with all the leaves of the second.
pub fn extends((size, root): (u64, &Hash), (old, old_root): (u64, &Hash), proof: &[Hash]) -> bool {
    let Some(shape) = (old <= size)
        .then(|| consistency(old, size))
        .filter(|shape| shape.len() == proof.len())
    else {
        return false;
    };
    if old == 0 {
        return size > 0 || *root == root_of(&[]);
    }
    let mut steps = shape.iter().zip(proof).peekable();
    let shared = steps
        .next_if(|(subtree, _)| subtree.end == old)
        .map_or(*old_root, |(_, hash)| *hash);
    let climb = |(in_old, in_new), (sibling, hash): (&Range<u64>, &Hash)| match sibling.start >= old
    {
        true => (in_old, node_hash(&in_new, hash)),
        false => (node_hash(hash, &in_old), node_hash(hash, &in_new)),
    };
    steps.fold((shared, shared), climb) == (*old_root, *root)
}

/// A proof as the C2SP formats write it: a hash on each line.
pub fn to_lines(proof: &[Hash]) -> String {
    proof
        .iter()
        .map(|hash| STANDARD.encode(hash) + "\n")
        .collect()
}

pub fn from_base64(text: &str) -> Option<Hash> {
    STANDARD.decode(text).ok()?.try_into().ok()
}

/// Picks the hashes that some proofs need out of a tree as it grows.
pub struct Gatherer {
    pub tree: Frontier,
    wanted: BTreeMap<(u64, u64), Option<Hash>>,
}

impl Gatherer {
    /// `tree` may start anywhere up to the first leaf in question.
    pub fn new(tree: Frontier, shapes: &[Shape]) -> Self {
        let subtrees = shapes.iter().flatten().cloned().flat_map(full_subtrees);
        let mut wanted: BTreeMap<_, _> = subtrees
            .map(|subtree| ((subtree.start, subtree.end), None))
            .collect();
        let peaks = full_subtrees(0..tree.size()).zip(tree.peaks());
        wanted.extend(peaks.map(|(subtree, peak)| ((subtree.start, subtree.end), Some(*peak))));
        Self { tree, wanted }
    }

    pub fn push(&mut self, leaf: Hash) {
        self.tree.push(leaf, |subtree, hash| {
            self.wanted
                .entry((subtree.start, subtree.end))
                .and_modify(|found| *found = Some(*hash));
        });
    }

    pub fn proof(&self, shape: &Shape) -> Option<Vec<Hash>> {
        let root = |subtree: &Range<u64>| {
            let peaks = full_subtrees(subtree.clone())
                .map(|full| *self.wanted.get(&(full.start, full.end))?);
            Some(root_of(&peaks.collect::<Option<Vec<_>>>()?))
        };
        shape.iter().map(root).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::leaf_hash;

    fn tree(size: u64) -> Frontier {
        let mut tree = Frontier::default();
        (0..size).for_each(|index| tree.push(leaf(index), |_, _| {}));
        tree
    }

    fn leaf(index: u64) -> Hash {
        leaf_hash(&index.to_be_bytes())
    }

    #[test]
    fn every_proof_in_small_trees_holds_from_any_start_and_none_holds_once_changed() {
        for (size, index) in (1..20).flat_map(|size| (0..size).map(move |index| (size, index))) {
            let (root, old, old_root) = (tree(size).root(), index + 1, tree(index + 1).root());
            let shapes = [inclusion(index, size), consistency(old, size)];
            for start in [0, index / 2, index] {
                let mut gatherer = Gatherer::new(tree(start), &shapes);
                (start..size).for_each(|index| gatherer.push(leaf(index)));
                let is_included =
                    |proof: &[Hash]| includes((size, &root), index, leaf(index), proof);
                let is_extended = |proof: &[Hash]| extends((size, &root), (old, &old_root), proof);
                let checks = [&is_included as &dyn Fn(&[Hash]) -> bool, &is_extended];
                for (shape, holds) in shapes.iter().zip(checks) {
                    let proof = gatherer.proof(shape).unwrap();
                    assert!(holds(&proof) && !holds(&[&proof[..], &[root]].concat()));
                    for at in 0..proof.len() {
                        assert!(!holds(
                            &[&proof[..at], &[[0; 32]], &proof[at + 1..]].concat()
                        ));
                    }
                }
                assert!(!extends(
                    (size, &root),
                    (old, &[0; 32]),
                    &gatherer.proof(&shapes[1]).unwrap()
                ));
            }
        }
    }
}
