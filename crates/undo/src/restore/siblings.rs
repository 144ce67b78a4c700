//! Finds the other names of a file that has lost one, so that the name can be joined to them again.
//!
//! This is for a file that the store holds no link to, as when it lies on another file system.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use crate::file::{FileId, children, leads_to, state_at};

/// How many files and folders one search looks at.
const MAX_SEARCHED: usize = 2_000_000;

pub struct Siblings<'a> {
    grants: &'a [PathBuf],
    /// The inode numbers of all the files that may be asked for.
    wanted: HashSet<u64>,
    /// It is `None` until the first search.
    found: Option<HashMap<FileId, PathBuf>>,
}

impl<'a> Siblings<'a> {
    pub fn new(grants: &'a [PathBuf], wanted: impl Iterator<Item = FileId>) -> Self {
        Self {
            grants,
            wanted: wanted.map(FileId::inode).collect(),
            found: None,
        }
    }

    /// A name that `file` has within the grants.
    pub fn name_of(&mut self, file: FileId) -> Option<PathBuf> {
        if let Some(found) = &self.found {
            let path = found.get(&file)?;
            if leads_to(path, file) {
                return Some(path.clone());
            }
        }
        // Either this is the first search, or the undo has moved the name since the last.
        let found = self.search();
        self.found.insert(found).get(&file).cloned()
    }

    fn search(&self) -> HashMap<FileId, PathBuf> {
        let mut found = HashMap::new();
        let mut unread = self.grants.to_vec();
        let mut searched = 0;
        while searched < MAX_SEARCHED
            && let Some(folder) = unread.pop()
        {
            for child in children(&folder).unwrap_or_default() {
                searched += 1;
                if child.is_folder {
                    unread.push(child.path);
                } else if self.wanted.contains(&child.inode)
                    && let Ok(Some(state)) = state_at(&child.path)
                {
                    found.insert(state.id, child.path);
                }
            }
        }
        found
    }
}
