//! Lists a net effect as people think of it: files created, modified, deleted and renamed.
//!
//! A file that was removed and made again in the same place is modified. One that was created and
//! removed again is not listed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use ravenclaws_protocol::sha256_hex;
use serde::{Deserialize, Serialize};

use crate::file::{FileKind, Location};
use crate::fingerprint::Fingerprint;
use crate::kept::KeptVersion;
use crate::net::{Name, NetChanges, Outcome};
use crate::step::Content;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Created,
    Modified,
    Deleted,
    Renamed,
}

impl ChangeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Modified => "modified",
            Self::Deleted => "deleted",
            Self::Renamed => "renamed",
        }
    }
}

/// One line of a listing.
pub struct FileChange<'a> {
    pub kind: ChangeKind,
    /// For a deleted file, where it was before the first step. For any other, where it is now.
    pub path: &'a Path,
    /// Where a renamed file was.
    pub from: Option<&'a Path>,
    /// Where a file that is still there was at first.
    pub origin: Option<&'a Path>,
    pub file_kind: FileKind,
    pub(crate) before: Option<&'a KeptVersion>,
    pub(crate) after: Option<&'a Fingerprint>,
    /// Whether taking the change back needs the content of `before`.
    needs_content: bool,
}

impl FileChange<'_> {
    pub fn is_undoable(&self) -> bool {
        !self.needs_content || self.before.is_some_and(KeptVersion::is_whole)
    }

    pub fn is_in_git_folder(&self) -> bool {
        let bytes = self.path.as_os_str().as_bytes();
        bytes
            .split(|byte| *byte == b'/')
            .any(|name| name == b".git")
    }

    /// Whether the file is in a `.git`, and is not one of the refs by which people know its state.
    pub fn is_git_detail(&self) -> bool {
        let has = |wanted: &str| self.path.iter().any(|name| name == wanted);
        let is_ref =
            has("refs") || self.path.ends_with("HEAD") || self.path.ends_with("packed-refs");
        self.is_in_git_folder() && !(is_ref && !has("logs") && self.file_kind == FileKind::File)
    }

    /// The mode before and after, if it has changed.
    pub fn mode_change(&self) -> Option<(u32, u32)> {
        let before = self.before?.version.state;
        let after = self.after?.state;
        (before.kind == after.kind && before.mode != after.mode)
            .then_some((before.mode, after.mode))
    }

    /// Whether a diff could show anything.
    pub fn changes_content(&self) -> bool {
        let has_content = matches!(self.file_kind, FileKind::File | FileKind::Link);
        has_content && (self.needs_content || self.kind == ChangeKind::Created)
    }

    /// The first bytes of what the file held before, or the target that a link had.
    pub fn read_before(&self, max_bytes: u64) -> io::Result<Vec<u8>> {
        let Some(before) = self.before else {
            return Ok(Vec::new());
        };
        match &before.version.content {
            Some(Content::Target(target)) => Ok(target.clone().into_os_string().into_vec()),
            _ if before.version.state.kind != FileKind::File => Ok(Vec::new()),
            _ => read_start(before.open_copy()?, max_bytes),
        }
    }

    /// Like [`Self::read_before`], for what is at the path now.
    pub fn read_present(&self, max_bytes: u64) -> io::Result<Vec<u8>> {
        let location = Location::open(self.path)?;
        let place = location.place();
        let state = place.state()?.ok_or(io::ErrorKind::NotFound)?;
        match state.kind {
            FileKind::File => read_start(place.open_to_read(&state)?, max_bytes),
            FileKind::Link => Ok(place.link_target()?.into_os_string().into_vec()),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    /// Whether `content` is what the change left in the file, as far as that is known.
    pub fn has_left(&self, content: &[u8]) -> bool {
        let digest = self.after.and_then(|after| after.digest.as_ref());
        digest.is_none_or(|digest| *digest == sha256_hex(content))
    }
}

fn read_start(file: impl Read, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Every change of `net`, in the order of the paths.
pub fn list_changes(net: &NetChanges) -> Vec<FileChange<'_>> {
    let mut removed: HashMap<&OsStr, &KeptVersion> = HashMap::with_capacity(net.removed.len());
    for name in &net.removed {
        let before = &net.original(&name.origin).before;
        removed
            .entry(name.origin.path.as_os_str())
            .or_insert(before);
    }

    let mut changes = Vec::new();
    for (path, name) in &net.names {
        if name.is_new() {
            if name.outcome != Outcome::Missing {
                let replaced = removed.remove(net.inherited_origin(path).as_os_str());
                changes.extend(change_of_new_name(net, path, name, replaced));
            }
        } else {
            add_changes_of_original(net, path, name, &mut changes);
        }
    }
    for (path, before) in removed {
        changes.push(FileChange {
            kind: ChangeKind::Deleted,
            path: Path::new(path),
            from: None,
            origin: None,
            file_kind: before.version.state.kind,
            before: Some(before),
            after: None,
            needs_content: true,
        });
    }

    changes.sort_unstable_by_key(|change| (change.path.as_os_str(), change.kind));
    changes
}

/// `replaced` is what was in the new name's place before.
fn change_of_new_name<'a>(
    net: &'a NetChanges,
    path: &'a Path,
    name: &'a Name,
    replaced: Option<&'a KeptVersion>,
) -> Option<FileChange<'a>> {
    let after = net.after(name);
    // A folder that is made again, or an index that git has only refreshed, is as it was.
    if let Some(before) = replaced
        && let Some(after) = after
        && (name.kind == FileKind::Folder || after.staged.is_some())
        && after.matches(&before.fingerprint(path))
    {
        return None;
    }

    let from = if replaced.is_some() {
        None
    } else {
        name.left_out_origin.as_deref()
    };
    let kind = if replaced.is_some() {
        ChangeKind::Modified
    } else if from.is_some() {
        ChangeKind::Renamed
    } else if net.is_from_left_out(path) {
        return None;
    } else {
        ChangeKind::Created
    };
    Some(FileChange {
        kind,
        path,
        from,
        origin: None,
        file_kind: name.kind,
        before: replaced,
        after,
        needs_content: replaced.is_some(),
    })
}

fn add_changes_of_original<'a>(
    net: &'a NetChanges,
    path: &'a Path,
    name: &'a Name,
    changes: &mut Vec<FileChange<'a>>,
) {
    let Some(origin) = &name.origin else {
        return;
    };
    let before = &net.original(origin).before;
    let after = net.after(name);
    let change = |kind, from, needs_content| FileChange {
        kind,
        path,
        from,
        origin: Some(origin.path.as_path()),
        file_kind: name.kind,
        before: Some(before),
        after,
        needs_content,
    };

    let is_renamed = net.has_moved(path, name) && origin.path != path;
    if is_renamed {
        changes.push(change(
            ChangeKind::Renamed,
            Some(origin.path.as_path()),
            false,
        ));
    }

    let has_new_content = net.has_new_content(path, name);
    let has_new_mode = match after {
        Some(after) => after.state.mode != before.version.state.mode,
        // Nobody saw the outcome, and the step was made for some change.
        None => !name.was_renamed && name.outcome == Outcome::Unsettled,
    };
    if has_new_content || has_new_mode {
        changes.push(change(ChangeKind::Modified, None, has_new_content));
    }
}
