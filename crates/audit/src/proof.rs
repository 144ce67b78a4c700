//! RFC 6962 proofs.
//!
//! A proof is the roots of some subtrees, so one pass over the leaves makes any number of proofs,
//! and no tree is stored.

use std::collections::BTreeMap;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::tree::{Frontier, Hash, TreeHead, full_subtrees, node_hash, root_of};

/// The subtrees whose roots a proof lists, in the proof's order, each as a range of leaves.
pub type ProofShape = Vec<Range<u64>>;

/// A walk down from a tree's root.
struct Descent {
    /// The subtree at which the walk stopped.
    reached: Range<u64>,
    /// The siblings of the subtrees on the way, lowest first.
    siblings: ProofShape,
}

/// Walks down from the root of a tree of `size` leaves towards `leaf`, until `has_arrived`.
fn descend(size: u64, leaf: u64, has_arrived: impl Fn(&Range<u64>) -> bool) -> Descent {
    let mut reached = 0..size;
    let mut siblings = Vec::new();
    while !has_arrived(&reached) {
        // The left subtree's size is the largest power of two below the number of leaves.
        let split = reached.start + (1 << (reached.end - reached.start - 1).ilog2());
        if leaf < split {
            siblings.push(split..reached.end);
            reached.end = split;
        } else {
            siblings.push(reached.start..split);
            reached.start = split;
        }
    }
    siblings.reverse();
    Descent { reached, siblings }
}

/// The shape of the proof that leaf `index` is in a tree. `index` must be below `size`.
pub fn inclusion_shape(index: u64, size: u64) -> ProofShape {
    descend(size, index, |subtree| subtree.end - subtree.start == 1).siblings
}

/// The shape of the proof that a tree extends an older one. `old_size` must not be above `size`.
pub fn consistency_shape(old_size: u64, size: u64) -> ProofShape {
    let Some(last_old_leaf) = old_size.checked_sub(1) else {
        return Vec::new();
    };
    let descent = descend(size, last_old_leaf, |subtree| subtree.end == old_size);

    // If the subtree that was reached is the whole old tree, the verifier knows its root.
    let mut shape = descent.siblings;
    if descent.reached.start > 0 {
        shape.insert(0, descent.reached);
    }
    shape
}

/// Whether `proof` puts `leaf` at `index` in `tree`.
pub fn verify_inclusion(tree: TreeHead, index: u64, leaf: Hash, proof: &[Hash]) -> bool {
    if index >= tree.size {
        return false;
    }
    let shape = inclusion_shape(index, tree.size);
    if shape.len() != proof.len() {
        return false;
    }

    let mut root = leaf;
    for (sibling, hash) in shape.iter().zip(proof) {
        root = if sibling.start > index {
            node_hash(&root, hash)
        } else {
            node_hash(hash, &root)
        };
    }
    root == tree.root
}

/// Whether `proof` shows that `new` starts with all the leaves of `old`.
pub fn verify_consistency(new: TreeHead, old: TreeHead, proof: &[Hash]) -> bool {
    if old.size > new.size {
        return false;
    }
    let shape = consistency_shape(old.size, new.size);
    if shape.len() != proof.len() {
        return false;
    }
    if old.size == 0 {
        return new.size > 0 || new.root == root_of(&[]);
    }

    // Both roots are rebuilt from the last subtree that the trees share.
    let mut steps = shape.iter().zip(proof).peekable();
    let shared = match steps.next_if(|(subtree, _)| subtree.end == old.size) {
        Some((_, hash)) => *hash,
        None => old.root,
    };
    let mut old_root = shared;
    let mut new_root = shared;
    for (sibling, hash) in steps {
        if sibling.start >= old.size {
            new_root = node_hash(&new_root, hash);
        } else {
            old_root = node_hash(hash, &old_root);
            new_root = node_hash(hash, &new_root);
        }
    }
    old_root == old.root && new_root == new.root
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
pub struct ProofBuilder {
    pub tree: Frontier,
    /// The root of each full subtree that is needed, by its start and end, once it is known.
    roots: BTreeMap<(u64, u64), Option<Hash>>,
}

impl ProofBuilder {
    /// `tree` may start anywhere up to the first leaf in question.
    pub fn new(tree: Frontier, shapes: &[ProofShape]) -> Self {
        let mut roots = BTreeMap::new();
        for subtree in shapes.iter().flatten() {
            for full in full_subtrees(subtree.clone()) {
                roots.insert((full.start, full.end), None);
            }
        }
        for (full, peak) in full_subtrees(0..tree.size()).zip(tree.peaks()) {
            roots.insert((full.start, full.end), Some(*peak));
        }
        Self { tree, roots }
    }

    pub fn push(&mut self, leaf: Hash) {
        self.tree.push(leaf, |subtree, hash| {
            if let Some(root) = self.roots.get_mut(&(subtree.start, subtree.end)) {
                *root = Some(*hash);
            }
        });
    }

    /// `None` if the tree has not grown over all that `shape` needs.
    pub fn proof(&self, shape: &ProofShape) -> Option<Vec<Hash>> {
        shape.iter().map(|subtree| self.root(subtree)).collect()
    }

    fn root(&self, subtree: &Range<u64>) -> Option<Hash> {
        let mut peaks = Vec::new();
        for full in full_subtrees(subtree.clone()) {
            let root = self.roots.get(&(full.start, full.end))?;
            peaks.push((*root)?);
        }
        Some(root_of(&peaks))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::leaf_hash;

    fn tree(size: u64) -> Frontier {
        let mut tree = Frontier::default();
        for index in 0..size {
            tree.push(leaf(index), |_, _| {});
        }
        tree
    }

    fn head(size: u64) -> TreeHead {
        let root = tree(size).root();
        TreeHead { size, root }
    }

    fn leaf(index: u64) -> Hash {
        leaf_hash(&index.to_be_bytes())
    }

    fn assert_holds_only_unchanged(proof: &[Hash], extra: Hash, holds: impl Fn(&[Hash]) -> bool) {
        assert!(holds(proof));
        assert!(!holds(&[proof, &[extra]].concat()));
        for at in 0..proof.len() {
            let mut changed = proof.to_vec();
            changed[at] = [0; 32];
            assert!(!holds(&changed));
        }
    }

    #[test]
    fn every_proof_in_small_trees_holds_from_any_start_and_none_holds_once_changed() {
        for (size, index) in (1..20).flat_map(|size| (0..size).map(move |index| (size, index))) {
            let new = head(size);
            let old = head(index + 1);
            let shapes = [
                inclusion_shape(index, size),
                consistency_shape(old.size, size),
            ];

            for start in [0, index / 2, index] {
                let mut builder = ProofBuilder::new(tree(start), &shapes);
                for index in start..size {
                    builder.push(leaf(index));
                }

                let inclusion = builder.proof(&shapes[0]).unwrap();
                assert_holds_only_unchanged(&inclusion, new.root, |proof| {
                    verify_inclusion(new, index, leaf(index), proof)
                });

                let consistency = builder.proof(&shapes[1]).unwrap();
                assert_holds_only_unchanged(&consistency, new.root, |proof| {
                    verify_consistency(new, old, proof)
                });
                let forged = TreeHead {
                    root: [0; 32],
                    ..old
                };
                assert!(!verify_consistency(new, forged, &consistency));
            }
        }
    }
}
