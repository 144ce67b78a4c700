//! Tells whether one commit is in the history of another.

use std::collections::{HashSet, VecDeque};

use crate::refs::parse_id;
use crate::{ObjectKind, ObjectStore};

/// How many commits are read in one search.
const MAX_COMMITS: usize = 2000;

/// Whether `ancestor` is found in the history of `descendant`. A history that is too long, or that the
/// repository lacks, shows nothing.
pub fn is_known_ancestor(objects: &ObjectStore, ancestor: &[u8], descendant: &[u8]) -> bool {
    let mut seen = HashSet::new();
    let mut waiting = VecDeque::from([descendant.to_vec()]);
    while let Some(id) = waiting.pop_front() {
        if id == ancestor {
            return true;
        }
        if seen.len() >= MAX_COMMITS || !seen.insert(id.clone()) {
            continue;
        }
        waiting.extend(parents_of(objects, &id));
    }
    false
}

/// The parents that a commit itself names, whatever grafts and replacements say. A commit that
/// cannot be read has none.
pub fn parents_of(objects: &ObjectStore, commit_id: &[u8]) -> Vec<Vec<u8>> {
    let commit = objects
        .read(ObjectKind::Commit, commit_id)
        .unwrap_or_default();
    let mut parents = Vec::new();
    // The parents follow the tree's line, and such a line anywhere else is only text.
    let lines = commit.split(|byte| *byte == b'\n').skip(1);
    for parent in lines.map_while(|line| line.strip_prefix(b"parent ")) {
        parents.extend(parse_id(parent));
    }
    parents
}
