//! Finds the commits that a repository's work trees and branches are at.
//!
//! A ref that cannot be understood is an error, since git might still understand it. So is one that
//! is reached by a link, or has another name, since it could be changed from outside the git folder.
//! The folders given here must therefore be real paths. A repository that keeps its refs in a reftable seems to have none.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::Repository;
use crate::repository::read_file;

const MAX_REF_BYTES: u64 = 8192;
const MAX_PACKED_REFS_BYTES: u64 = 64 << 20;
/// How many loose branches, or work trees, are read.
const MAX_REFS: usize = 10_000;
/// Git follows as many symbolic refs.
const MAX_SYMBOLIC_REFS: usize = 5;
const SYMBOLIC_PREFIX: &str = "ref:";

impl Repository {
    /// The commit that the work tree is at. Returns `None` before the first commit.
    pub fn head(&self) -> io::Result<Option<Vec<u8>>> {
        let head = self.git_folder.canonicalize()?.join("HEAD");
        resolve(&self.common_folder().canonicalize()?, &head)
    }
}

/// The commits that all of a repository's work trees are at.
pub fn work_tree_heads(common_folder: &Path) -> io::Result<BTreeSet<Vec<u8>>> {
    let mut heads = BTreeSet::new();
    heads.extend(resolve(common_folder, &common_folder.join("HEAD"))?);
    if let Some(entries) = if_exists(common_folder.join("worktrees").read_dir())? {
        for (count, entry) in entries.enumerate() {
            if count == MAX_REFS {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            heads.extend(resolve(common_folder, &entry?.path().join("HEAD"))?);
        }
    }
    Ok(heads)
}

/// The commits that the local branches are at, or were at when they were last packed.
pub fn branch_tips(common_folder: &Path) -> io::Result<BTreeSet<Vec<u8>>> {
    let listed = listed_branches(common_folder)?;
    Ok(listed.into_iter().map(|(_, tip)| tip).collect())
}

/// The commit of each local branch, by the name of its ref.
pub fn branches(common_folder: &Path) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let mut branches = BTreeMap::new();
    for (name, tip) in listed_branches(common_folder)? {
        branches.insert(name, tip);
    }
    Ok(branches)
}

/// The packed branches, and then the loose ones, which take their place.
fn listed_branches(common_folder: &Path) -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut tips = Vec::new();
    for (id, name) in packed_refs(common_folder)?
        .lines()
        .filter_map(|line| line.split_once(' '))
    {
        if name.starts_with("refs/heads/") {
            tips.push((name.into(), parse_id(id)?));
        }
    }

    let mut folders = vec![common_folder.join("refs/heads")];
    let mut count = 0;
    while let Some(folder) = folders.pop() {
        for entry in if_exists(folder.read_dir())?.into_iter().flatten() {
            count += 1;
            if count > MAX_REFS {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            let entry = entry?;
            let path = entry.path();
            if entry.file_type()?.is_dir() {
                folders.push(path);
            } else if path.extension().is_none_or(|extension| extension != "lock")
                && let Some(tip) = resolve(common_folder, &path)?
            {
                let name = path.strip_prefix(common_folder).unwrap_or(&path);
                tips.push((name.to_string_lossy().into_owned(), tip));
            }
        }
    }
    Ok(tips)
}

/// Follows the ref in `file`. Returns `None` if it, or a ref that it names, does not exist.
fn resolve(common_folder: &Path, file: &Path) -> io::Result<Option<Vec<u8>>> {
    let Some(mut text) = read_text(file, MAX_REF_BYTES)? else {
        return Ok(None);
    };
    for _ in 0..MAX_SYMBOLIC_REFS {
        let Some(name) = text.strip_prefix(SYMBOLIC_PREFIX).map(str::trim) else {
            return parse_id(text.trim()).map(Some);
        };
        if !name.starts_with("refs/") || name.contains("..") {
            break;
        }
        match read_text(&common_folder.join(name), MAX_REF_BYTES)? {
            Some(next) => text = next,
            None => return find_packed(common_folder, name),
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}

fn find_packed(common_folder: &Path, wanted: &str) -> io::Result<Option<Vec<u8>>> {
    for (id, name) in packed_refs(common_folder)?
        .lines()
        .filter_map(|line| line.split_once(' '))
    {
        if name == wanted {
            return parse_id(id).map(Some);
        }
    }
    Ok(None)
}

fn packed_refs(common_folder: &Path) -> io::Result<String> {
    let text = read_text(&common_folder.join("packed-refs"), MAX_PACKED_REFS_BYTES)?;
    Ok(text.unwrap_or_default())
}

/// Parses the name of an object under SHA-1 or SHA-256.
pub(crate) fn parse_id(text: impl AsRef<[u8]>) -> io::Result<Vec<u8>> {
    match hex::decode(text) {
        Ok(id) if matches!(id.len(), 20 | 32) => Ok(id),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

fn read_text(path: &Path, max_bytes: u64) -> io::Result<Option<String>> {
    let Some(metadata) = if_exists(path.symlink_metadata())? else {
        return Ok(None);
    };
    if metadata.nlink() > 1 || path.canonicalize()? != path {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let bytes = if_exists(read_file(path, max_bytes))?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

fn if_exists<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        Err(error) => Err(error),
    }
}
