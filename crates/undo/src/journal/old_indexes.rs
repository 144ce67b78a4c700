//! Git's indexes as they were before the call, and which deleted files they could bring back.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use ravenclaws_git::{GitIndex, IndexEntry, IndexSearch, ObjectStore, Repository, is_blob_id};
use ravenclaws_sys::paths::normalize;

use crate::file::{FileKind, NANOSECONDS};
use crate::listing::{ChangeKind, FileChange};

/// Each takes one descriptor.
const MAX_REMEMBERED: usize = 64;
/// A larger file counts as held by git only if its size and time are those in the index.
const MAX_COMPARED_BYTES: u64 = 16 << 20;
/// For more files than this, an index is read whole.
const MAX_SEARCHES: usize = 32;
/// With more files than this that no index had, none is looked for among git's objects.
const MAX_OBJECT_SEARCHES: usize = 256;

#[derive(Default)]
pub struct OldIndexes {
    /// The indexes that the call has replaced, by their git folders.
    replaced: HashMap<PathBuf, File>,
    /// The indexes of the linked work trees and submodules whose `.git` file the call has changed.
    of_work_trees: HashMap<PathBuf, File>,
}

/// Deleted files, by their paths.
type DeletedFiles<'a, 'b> = HashMap<&'a OsStr, &'b FileChange<'a>>;

impl OldIndexes {
    /// Call this before the file at `path`, whose name is `index`, is replaced.
    pub fn remember(&mut self, path: &Path) {
        if let Some(git_folder) = path.parent()
            && git_folder.join("HEAD").exists()
            && self.replaced.len() < MAX_REMEMBERED
            && !self.replaced.contains_key(git_folder)
            && let Ok(index) = Repository::open_index_in(git_folder)
        {
            self.replaced.insert(git_folder.into(), index);
        }
    }

    /// Call this before the `.git` at `path` changes. Nothing may lead to its index afterwards.
    pub fn remember_work_tree(&mut self, path: &Path) {
        if let Some(work_tree) = path.parent()
            && path.is_file()
            && self.of_work_trees.len() < MAX_REMEMBERED
            && !self.of_work_trees.contains_key(work_tree)
            && let Some(repository) = Repository::around(work_tree)
            && repository.work_tree == work_tree
            && let Ok(index) = self.open(&repository)
        {
            self.of_work_trees.insert(work_tree.into(), index);
        }
    }

    pub fn open(&self, repository: &Repository) -> io::Result<File> {
        match self.replaced.get(&normalize(&repository.git_folder)) {
            Some(file) => file.try_clone(),
            None => repository.open_index(),
        }
    }

    /// The deleted files whose content git's index did not have for them, and that git has not stored since.
    pub fn not_in_git<'a>(&self, changes: &[FileChange<'a>]) -> Vec<&'a Path> {
        let mut unheld = DeletedFiles::with_capacity(changes.len());
        let mut folders = HashSet::new();
        let mut last_folder = None;
        for change in changes {
            if change.kind == ChangeKind::Deleted
                && matches!(change.file_kind, FileKind::File | FileKind::Link)
                && !change.is_in_git_folder()
            {
                unheld.insert(change.path.as_os_str(), change);
                let folder = change.path.parent().map(Path::as_os_str);
                if folder != last_folder {
                    folders.extend(folder);
                    last_folder = folder;
                }
            }
        }

        for (work_tree, index) in &self.of_work_trees {
            remove_held(index, work_tree, &mut unheld);
        }

        let mut repositories = HashMap::new();
        for folder in folders {
            if let Some(repository) = Repository::around(folder.as_ref()) {
                repositories.insert(repository.work_tree.clone(), repository);
            }
        }
        for repository in repositories.values() {
            match self.open(repository) {
                Ok(index) => remove_held(&index, &repository.work_tree, &mut unheld),
                // The repository lies above the grants, so nothing can be said of its files.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    unheld.retain(|_, change| !change.path.starts_with(&repository.work_tree));
                }
                Err(_) => {}
            }
            // A stash, or a commit before a switch, stores files that the old index did not have.
            let has_new_index = self
                .replaced
                .contains_key(&normalize(&repository.git_folder));
            if has_new_index && unheld.len() <= MAX_OBJECT_SEARCHES {
                let objects = ObjectStore::open(&repository.common_folder());
                unheld.retain(|_, change| {
                    let content = change.read_before(MAX_COMPARED_BYTES);
                    change.before.is_none() || !content.is_ok_and(|it| objects.has_blob_with(&it))
                });
            }
        }

        let mut paths: Vec<&Path> = unheld.values().map(|change| change.path).collect();
        paths.sort_unstable_by_key(|path| path.as_os_str());
        paths
    }
}

fn remove_held(index: &File, work_tree: &Path, unheld: &mut DeletedFiles<'_, '_>) {
    if unheld.len() <= MAX_SEARCHES
        && let Some(search) = IndexSearch::new(index)
    {
        unheld.retain(|_, change| match change.path.strip_prefix(work_tree) {
            Ok(name) => !search.has(name, |entry| is_held(entry, change)),
            Err(_) => true,
        });
        return;
    }

    let Some(index) = GitIndex::read(index) else {
        return;
    };
    let mut path = PathBuf::new();
    index.visit_entries(|entry| {
        work_tree.clone_into(&mut path);
        path.push(entry.name);
        if let Some((key, change)) = unheld.remove_entry(path.as_os_str())
            && !is_held(entry, change)
        {
            unheld.insert(key, change);
        }
    });
}

/// Whether `entry` stands for the content that the deleted file had.
fn is_held(entry: &IndexEntry<'_>, change: &FileChange<'_>) -> bool {
    let Some(before) = change.before else {
        return false;
    };
    let state = &before.version.state;
    let size = state.size as i64;
    let seconds = state.modified.div_euclid(NANOSECONDS);
    let nanoseconds = state.modified.rem_euclid(NANOSECONDS);
    if entry.has_size_and_time(size, seconds, nanoseconds) {
        return true;
    }
    if !entry.may_have_size(size) || state.size > MAX_COMPARED_BYTES {
        return false;
    }
    let content = change.read_before(state.size);
    content.is_ok_and(|content| is_blob_id(entry.object_id, &content))
}
