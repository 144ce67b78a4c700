//! Keeps a repository sound through an undo.
//!
//! Objects that a call added stay, since the user may have built on them. And a ref or an index
//! is put back only if the objects that it names are still there.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ravenclaws_git::{GitIndex, ObjectNames, is_git_folder};

use crate::file::{FileKind, Location};
use crate::kept::KeptVersion;
use crate::net::{Name, NetChanges};

const MAX_REFS_BYTES: u64 = 64 << 20;
/// What a pack consists of. A `.keep` file and a temporary one are no part of it.
const PACK_EXTENSIONS: [&str; 6] = ["pack", "idx", "rev", "bitmap", "mtimes", "promisor"];

/// Whether the new name at `path` is an object, a pack or their folder, in a repository that stays.
pub fn is_lasting_object(net: &NetChanges, path: &Path) -> bool {
    let Some(objects) = path.ancestors().find(|folder| folder.ends_with("objects")) else {
        return false;
    };
    let Some(mut git_folder) = objects.parent() else {
        return false;
    };
    let is_large_file = git_folder.ends_with("lfs");
    if is_large_file {
        git_folder = git_folder.parent().unwrap_or(git_folder);
    }
    if net.names.get(git_folder).is_some_and(Name::is_new) || !is_git_folder(git_folder) {
        return false;
    }

    let relative = path.strip_prefix(objects).unwrap_or(path);
    let is_hex = relative
        .iter()
        .all(|name| name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit));
    let is_pack = relative.starts_with("pack")
        && PACK_EXTENSIONS
            .iter()
            .any(|known| relative.extension() == Some(known.as_ref()));
    is_large_file || is_hex || is_pack
}

/// For the new ref at `path`, which is to be removed: the file that has come to depend on it, or to
/// stand in for it, since it was written at the time `written`.
pub fn later_use_of_ref(net: &NetChanges, path: &Path, written: i64) -> Option<PathBuf> {
    let git_folder = git_folder_of_reference(path)?;
    let name = path.strip_prefix(git_folder).ok()?.to_str()?;
    for file in ["HEAD", "packed-refs"].map(|file| git_folder.join(file)) {
        if !net.names.contains_key(&file)
            && let Ok(location) = Location::open(&file)
            && let Ok(Some(state)) = location.place().state()
            && state.kind == FileKind::File
            && state.modified > written
            && let Ok(opened) = location.place().open_to_read(&state)
            && let Ok(text) = io::read_to_string(opened.take(MAX_REFS_BYTES))
            && text.lines().any(|line| line.ends_with(&format!(" {name}")))
        {
            return Some(file);
        }
    }
    None
}

/// Looks for the objects that restored files name.
#[derive(Default)]
pub struct ObjectCheck {
    /// By their git folders. It is `None` where it cannot be told which objects there are.
    repositories: HashMap<PathBuf, Option<ObjectNames>>,
}

impl ObjectCheck {
    /// Whether `version`, put back at `path`, would name an object that is gone.
    pub fn lacks_objects(
        &mut self,
        net: &NetChanges,
        path: &Path,
        version: &KeptVersion,
    ) -> io::Result<bool> {
        let Some(git_folder) = git_folder_of_reference(path) else {
            return Ok(false);
        };
        let objects = self
            .repositories
            .entry(git_folder.into())
            .or_insert_with(|| {
                // Objects that this same undo brings back cannot be looked up yet.
                let folder = git_folder.join("objects");
                let mut removed = net.removed.iter();
                if removed.any(|removed| removed.origin.path.starts_with(&folder)) {
                    return None;
                }
                ObjectNames::of(git_folder)
            });
        let Some(objects) = objects else {
            return Ok(false);
        };

        for object_id in named_objects(path, version)? {
            if !objects.contains(&object_id)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// If `path` is a ref, a file of refs, a `HEAD` or an index: the git folder that has its objects.
fn git_folder_of_reference(path: &Path) -> Option<&Path> {
    let names_objects = path.iter().any(|name| name == "refs")
        || ["index", "HEAD", "packed-refs"]
            .iter()
            .any(|name| path.ends_with(name));
    if !names_objects {
        return None;
    }
    let git_folder = path
        .ancestors()
        .skip(1)
        .find(|folder| is_git_folder(folder))?;
    // A reflog's first word is where the ref was before, which may be long gone.
    let is_reflog = path
        .strip_prefix(git_folder)
        .ok()?
        .iter()
        .any(|name| name == "logs");
    (!is_reflog).then_some(git_folder)
}

fn named_objects(path: &Path, version: &KeptVersion) -> io::Result<Vec<Vec<u8>>> {
    let mut object_ids = Vec::new();
    let Ok(file) = version.open_copy() else {
        return Ok(object_ids);
    };

    if path.ends_with("index")
        && let Some(index) = GitIndex::read(&file)
    {
        index.visit_entries(|entry| {
            if !entry.is_submodule() {
                object_ids.push(entry.object_id.to_vec());
            }
        });
        return Ok(object_ids);
    }

    let mut bytes = Vec::new();
    file.take(MAX_REFS_BYTES).read_to_end(&mut bytes)?;
    for line in String::from_utf8_lossy(&bytes).lines() {
        let first_word = line.split(' ').next().unwrap_or_default();
        if let Ok(object_id) = hex::decode(first_word)
            && object_id.iter().any(|byte| *byte != 0)
        {
            object_ids.push(object_id);
        }
    }
    Ok(object_ids)
}
