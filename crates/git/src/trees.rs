//! Finds the files of a commit.
//!
//! A commit starts with a line that names its tree. A tree is a list of entries, each an octal mode, a
//! space, a name, a NUL and the name of an object.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memchr::memchr;

use crate::refs::parse_id;
use crate::{ObjectKind, ObjectStore};

/// How many entries of trees one comparison reads. A few objects can stand for endless paths.
const MAX_ENTRIES: usize = 1_000_000;
const MAX_PATH_BYTES: usize = 4096;

const TYPE_MASK: u32 = 0o170_000;
const FOLDER: u32 = 0o040_000;
const REGULAR_FILE: u32 = 0o100_000;

#[derive(PartialEq)]
struct TreeEntry<'a> {
    mode: u32,
    name: &'a OsStr,
    object_id: &'a [u8],
}

impl TreeEntry<'_> {
    fn file_type(&self) -> u32 {
        self.mode & TYPE_MASK
    }
}

fn parse_tree(mut tree: &[u8], id_bytes: usize) -> Option<Vec<TreeEntry<'_>>> {
    let mut entries = Vec::new();
    while !tree.is_empty() {
        let mode = tree.split_off(..=memchr(b' ', tree)?)?.trim_ascii_end();
        let name = tree.split_off(..=memchr(0, tree)?)?.strip_suffix(b"\0")?;
        entries.push(TreeEntry {
            mode: u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?,
            name: OsStr::from_bytes(name),
            object_id: tree.split_off(..id_bytes)?,
        });
    }
    Some(entries)
}

fn root_of(objects: &ObjectStore, commit_id: &[u8]) -> Option<Vec<u8>> {
    let commit = objects.read(ObjectKind::Commit, commit_id)?;
    let id = commit.strip_prefix(b"tree ")?.get(..commit_id.len() * 2)?;
    parse_id(id).ok()
}

/// The blob that a commit has for the regular file at `path`.
pub fn file_in_commit(objects: &ObjectStore, commit_id: &[u8], path: &Path) -> Option<Vec<u8>> {
    let file = entry_in_commit(objects, commit_id, path).ok()??;
    (file.mode & TYPE_MASK == REGULAR_FILE).then_some(file.blob_id)
}

/// What a commit has at a path, other than a folder.
#[derive(Clone)]
pub struct CommittedFile {
    /// Git's mode: `0o100644`, `0o100755`, or `0o120000` for a link.
    pub mode: u32,
    pub blob_id: Vec<u8>,
}

/// Returns `None` if the commit has no file at `path`, and an error if that cannot be told.
pub fn entry_in_commit(
    objects: &ObjectStore,
    commit_id: &[u8],
    path: &Path,
) -> io::Result<Option<CommittedFile>> {
    let mut object_id = root_of(objects, commit_id).ok_or_else(unreadable)?;
    let mut mode = FOLDER;
    for name in path {
        if mode & TYPE_MASK != FOLDER {
            return Ok(None);
        }
        let tree = objects.read(ObjectKind::Tree, &object_id);
        let tree = tree.ok_or_else(unreadable)?;
        let entries = parse_tree(&tree, commit_id.len()).ok_or_else(unreadable)?;
        let Some(entry) = entries.iter().find(|entry| entry.name == name) else {
            return Ok(None);
        };
        object_id = entry.object_id.into();
        mode = entry.mode;
    }
    if mode & TYPE_MASK == FOLDER {
        return Ok(None);
    }
    Ok(Some(CommittedFile {
        mode,
        blob_id: object_id,
    }))
}

fn unreadable() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

/// Calls `visit` with the path and the blob of each regular file that `commit_id` has, and that
/// `earlier` lacks or has otherwise. Whatever cannot be read of `earlier` counts as missing.
///
/// The error is `FileTooLarge` if the comparison passes its bounds.
pub fn changed_files(
    objects: &ObjectStore,
    earlier: Option<&[u8]>,
    commit_id: &[u8],
    visit: &mut dyn FnMut(&Path, &[u8]),
) -> io::Result<()> {
    if earlier == Some(commit_id) {
        return Ok(());
    }
    let id_bytes = commit_id.len();
    let root = root_of(objects, commit_id).ok_or_else(unreadable)?;
    let earlier_root = earlier.and_then(|id| root_of(objects, id));

    let mut pending = vec![(PathBuf::new(), earlier_root, root)];
    let mut count = 0;
    while let Some((folder, earlier_id, tree_id)) = pending.pop() {
        let earlier_tree = earlier_id.and_then(|id| objects.read(ObjectKind::Tree, &id));
        let earlier_tree = earlier_tree.unwrap_or_default();
        let earlier_entries: HashMap<&OsStr, TreeEntry<'_>> = parse_tree(&earlier_tree, id_bytes)
            .unwrap_or_default()
            .into_iter()
            .map(|entry| (entry.name, entry))
            .collect();
        let tree = objects
            .read(ObjectKind::Tree, &tree_id)
            .ok_or_else(unreadable)?;

        for entry in parse_tree(&tree, id_bytes).ok_or_else(unreadable)? {
            count += 1;
            let before = earlier_entries.get(entry.name);
            if before == Some(&entry) {
                continue;
            }
            let path = folder.join(entry.name);
            if count > MAX_ENTRIES || path.as_os_str().len() > MAX_PATH_BYTES {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            if entry.file_type() == FOLDER {
                let earlier_id = before.map(|before| before.object_id.to_vec());
                pending.push((path, earlier_id, entry.object_id.into()));
            } else if entry.file_type() == REGULAR_FILE {
                visit(&path, entry.object_id);
            }
        }
    }
    Ok(())
}
