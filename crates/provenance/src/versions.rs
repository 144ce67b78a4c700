//! The versions of a guarded file, and a record of those that git has replaced.
//!
//! What was in place at a guarded path was put there or approved by the user. So git may bring it
//! back, as `git stash pop` does, although no commit of the user's has it.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use ravenclaws_git::{ObjectKind, ObjectStore, entry_in_commit, is_blob_id, read_file};
use ravenclaws_protocol::sha256_hex;
use serde::{Deserialize, Serialize};

use crate::Provenance;
use crate::fixtures::with_crlf;

const REPLACED_RECORD: &str = "replaced";
/// How many replaced versions are remembered, in all projects. The oldest is forgotten first.
const MAX_REPLACED: usize = 2000;
const OWNER_EXECUTES: u32 = 0o100;

/// All that git knows of a file's mode.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum VersionKind {
    File,
    Executable,
    Link,
}

impl VersionKind {
    /// The kind of a regular file with this mode.
    pub fn of_mode(mode: u32) -> Self {
        if mode & OWNER_EXECUTES == 0 {
            Self::File
        } else {
            Self::Executable
        }
    }

    fn git_mode(self) -> u32 {
        match self {
            Self::File => 0o100_644,
            Self::Executable => 0o100_755,
            Self::Link => 0o120_000,
        }
    }
}

/// What a path holds. A link's content is its target.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FileVersion {
    pub kind: VersionKind,
    pub content: Vec<u8>,
}

impl FileVersion {
    /// A larger guarded file cannot be checked out.
    pub const MAX_BYTES: u64 = 8 << 20;

    /// Returns `None` if nothing is at `path`, and an error for a folder.
    pub fn read(path: &Path) -> io::Result<Option<Self>> {
        let metadata = match path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        if metadata.is_symlink() {
            return Ok(Some(Self {
                kind: VersionKind::Link,
                content: path.read_link()?.into_os_string().into_vec(),
            }));
        }
        Ok(Some(Self {
            kind: VersionKind::of_mode(metadata.permissions().mode()),
            content: read_file(path, Self::MAX_BYTES)?,
        }))
    }

    pub fn link_target(&self) -> Option<&Path> {
        (self.kind == VersionKind::Link).then(|| Path::new(OsStr::from_bytes(&self.content)))
    }

    /// Whether `commit` has this `version` at `name`, or for `None`, no file there.
    pub fn is_in_commit(
        version: Option<&Self>,
        objects: &ObjectStore,
        commit: &[u8],
        name: &Path,
    ) -> bool {
        match (version, entry_in_commit(objects, commit, name)) {
            (None, Ok(None)) => true,
            (Some(version), Ok(Some(file))) => {
                file.mode == version.kind.git_mode() && version.is_blob(objects, &file.blob_id)
            }
            _ => false,
        }
    }

    fn is_blob(&self, objects: &ObjectStore, blob_id: &[u8]) -> bool {
        if is_blob_id(blob_id, &self.content) {
            return true;
        }
        self.kind != VersionKind::Link
            && self.content.contains(&b'\r')
            && objects
                .read(ObjectKind::Blob, blob_id)
                .is_some_and(|blob| with_crlf(&blob) == self.content)
    }

    /// Stands for this version at `path`.
    pub fn digest(&self, path: &Path) -> String {
        let mode = self.kind.git_mode().to_be_bytes();
        sha256_hex([path.as_os_str().as_bytes(), b"\0", &mode, &self.content].concat())
    }
}

impl Provenance {
    /// Whether git has ever replaced this version at `path`.
    pub fn was_in_place(&self, path: &Path, version: &FileVersion) -> bool {
        self.replaced_versions().contains(&version.digest(path))
    }

    /// Notes the [digests](FileVersion::digest) of versions that git is about to replace.
    pub fn record_replaced(&self, digests: Vec<String>) -> io::Result<()> {
        let _lock = self.lock()?;
        let mut replaced = self.replaced_versions();
        replaced.retain(|known| !digests.contains(known));
        replaced.extend(digests);
        let newest = &replaced[replaced.len().saturating_sub(MAX_REPLACED)..];
        self.save(REPLACED_RECORD, newest.join("\n").as_bytes())
    }

    fn replaced_versions(&self) -> Vec<String> {
        let text = fs::read_to_string(self.folder.join(REPLACED_RECORD)).unwrap_or_default();
        text.lines().map(String::from).collect()
    }
}
