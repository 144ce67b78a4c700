//! What a call has changed, within a bound: for the audit log, and for the call's result.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::listing::{ChangeKind, FileChange};

const MAX_LISTED: usize = 200;
const MAX_LISTED_BYTES: usize = 48 * 1024;
/// The bounds on each list of bare paths.
const MAX_PATHS: usize = 20;
const MAX_PATHS_BYTES: usize = 4 * 1024;

#[derive(Default, Serialize, Deserialize)]
pub struct ChangeSummary {
    /// How many changes there are of each kind.
    pub counts: BTreeMap<ChangeKind, u64>,
    /// The first changes. Those in git's folders come last.
    pub listed: Vec<ListedChange>,
    /// The first of the folders in which changes were not followed, and the number of them all.
    pub left_out: Vec<String>,
    pub left_out_count: u64,
    /// The first of the deleted files that git does not hold, and the number of them all.
    pub not_in_git: Vec<String>,
    pub not_in_git_count: u64,
}

#[derive(Serialize, Deserialize)]
pub struct ListedChange {
    pub path: String,
    pub kind: ChangeKind,
    pub from: Option<String>,
    /// The SHA-256 of the content before and after, in hex.
    pub before: Option<String>,
    pub after: Option<String>,
    pub is_undoable: bool,
}

impl ChangeSummary {
    pub(crate) fn new(
        changes: &[FileChange<'_>],
        left_out: &[&Path],
        not_in_git: &[&Path],
    ) -> Self {
        let mut counts = BTreeMap::new();
        for change in changes {
            *counts.entry(change.kind).or_default() += 1;
        }

        let outside = changes.iter().filter(|change| !change.is_in_git_folder());
        let inside = changes.iter().filter(|change| change.is_in_git_folder());
        let listed = outside.chain(inside).map(ListedChange::new);
        Self {
            counts,
            listed: bounded(listed, MAX_LISTED, MAX_LISTED_BYTES),
            left_out: first_paths(left_out),
            left_out_count: left_out.len() as u64,
            not_in_git: first_paths(not_in_git),
            not_in_git_count: not_in_git.len() as u64,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty() && self.left_out_count == 0
    }
}

impl ListedChange {
    fn new(change: &FileChange<'_>) -> Self {
        Self {
            path: text_of(change.path),
            kind: change.kind,
            from: change.from.map(text_of),
            before: change
                .before
                .and_then(|before| before.fingerprint(change.path).digest),
            after: change.after.and_then(|after| after.digest.clone()),
            is_undoable: change.is_undoable(),
        }
    }
}

fn text_of(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn first_paths(paths: &[&Path]) -> Vec<String> {
    let texts = paths.iter().map(|path| text_of(path));
    bounded(texts, MAX_PATHS, MAX_PATHS_BYTES)
}

/// The first of `items`: at most `max_count`, and at most `max_bytes` of JSON.
pub fn bounded<T: Serialize>(
    items: impl Iterator<Item = T>,
    max_count: usize,
    max_bytes: usize,
) -> Vec<T> {
    let mut first = Vec::new();
    let mut bytes = 0;
    for item in items.take(max_count) {
        bytes += serde_json::to_vec(&item).map_or(max_bytes, |json| json.len()) + 1;
        if bytes > max_bytes {
            break;
        }
        first.push(item);
    }
    first
}
