//! The temporary folders that all programs share, such as `/tmp`.
//!
//! An *entry* is a name directly in such a folder. The agent may use the entries that it has made,
//! with all that they hold, and may make new ones unless their names are reserved. No guard applies
//! in its entries, as none does in its `TMPDIR`.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde::Deserialize;

use super::{Access, Grant, GrantOrigin, PathRefusal, differ_in_a_letter};
use crate::pattern::matches_any;
use crate::profiles::parse_embedded;

pub static TMP: LazyLock<TmpProfile> =
    LazyLock::new(|| parse_embedded(include_str!("../../../../policies/tmp.toml")));

/// The contents of `policies/tmp.toml`. The names are patterns, in lower case.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TmpProfile {
    pub folders: Vec<String>,
    /// The names that no agent may make directly in those folders.
    reserved: Vec<String>,
    /// The names that it may make though they start with a dot.
    hidden_allowed: Vec<String>,
}

/// `mkstemp` and its kin put at least this many random characters in a name.
const MIN_RANDOM_LENGTH: usize = 6;

/// Whose an entry is.
#[derive(Clone, Copy, PartialEq)]
pub enum EntryOwner {
    /// Nothing has that name.
    Nobody,
    Agent,
    Other,
}

/// Looks an entry up. That takes I/O, so the caller supplies it.
pub trait EntryOwners: Debug + Send + Sync {
    fn owner_of(&self, entry: &Path) -> EntryOwner;
}

/// When a path is checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CheckTime {
    /// Before the call, which may yet make the folders on the way, or write into the shared folder
    /// as `cp a /tmp` does.
    Planning,
    /// At the operation itself.
    Operation,
}

#[derive(Clone, Debug)]
pub struct SharedTemp {
    folders: Vec<Grant>,
    owners: Arc<dyn EntryOwners>,
    time: CheckTime,
}

impl SharedTemp {
    pub fn new(folders: &[PathBuf], owners: Arc<dyn EntryOwners>, time: CheckTime) -> Self {
        let grant_for = |folder: &PathBuf| Grant {
            path: folder.clone(),
            write: true,
            origin: GrantOrigin::Private,
        };
        Self {
            folders: folders.iter().map(grant_for).collect(),
            owners,
            time,
        }
    }

    fn folder_of(&self, path: &Path) -> Option<&Grant> {
        self.folders.iter().find(|folder| folder.covers(path))
    }

    /// Whether `path` is one of the shared folders, or lies in one.
    pub fn holds(&self, path: &Path) -> bool {
        self.folder_of(path).is_some()
    }

    pub fn is_folder(&self, path: &Path) -> bool {
        let mut folders = self.folders.iter().map(|folder| &folder.path);
        folders.any(|folder| !differ_in_a_letter(folder, path) && folder == path)
    }

    /// The entry that `path` is, or lies in.
    pub fn entry_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let folder = &self.folder_of(path)?.path;
        path.ancestors()
            .find(|above| above.parent() == Some(folder))
    }

    pub fn check(&self, path: &Path, access: Access) -> Result<&Grant, PathRefusal> {
        let folder = self.folder_of(path).ok_or(PathRefusal::Outside)?;
        let is_planning = self.time == CheckTime::Planning;
        let Some(entry) = self.entry_of(path) else {
            if access.writes() && !is_planning {
                return Err(PathRefusal::Outside);
            }
            return Ok(folder);
        };

        let name = entry.file_name().unwrap_or_default().to_string_lossy();
        let refusal = if is_reserved(&name) {
            PathRefusal::Reserved
        } else {
            match self.owners.owner_of(entry) {
                EntryOwner::Agent => return Ok(folder),
                EntryOwner::Nobody if is_planning || entry == path => return Ok(folder),
                EntryOwner::Nobody => return Err(PathRefusal::Outside),
                EntryOwner::Other => PathRefusal::Taken,
            }
        };
        if !access.writes() {
            return Err(PathRefusal::Outside);
        }
        Err(refusal(entry.to_string_lossy().into()))
    }
}

/// Whether programs outside the jail would find an entry of this name, and use it.
fn is_reserved(name: &str) -> bool {
    let name = name.to_lowercase();
    if matches_any(&TMP.reserved, &name) {
        return true;
    }
    name.starts_with('.') && !matches_any(&TMP.hidden_allowed, &name) && !has_random_end(&name)
}

/// Whether a hidden name has the form `.NAME.XXXXXX`, which a file has while it is being written.
fn has_random_end(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(stem, end)| {
        !stem.is_empty()
            && end.len() >= MIN_RANDOM_LENGTH
            && end.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}
