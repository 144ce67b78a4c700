//! Tells whether a file is still what it was.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ravenclaws_git::GitIndex;
use ravenclaws_protocol::sha256_hex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::file::{FileKind, FileState, Location, PERMISSION_BITS, Place, leads_nowhere};

/// A larger file is known by its size and time alone.
const MAX_HASHED_BYTES: u64 = 64 << 20;
const READ_BUFFER_BYTES: usize = 32 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fingerprint {
    pub state: FileState,
    /// The SHA-256 of a file's content or of a link's target, in hex.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// For git's index, the digest of what is staged. Editors refresh the rest of it all the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staged: Option<String>,
}

impl Fingerprint {
    /// `None` if nothing is at `path`.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        let location = match Location::open(path) {
            Ok(location) => location,
            Err(error) if leads_nowhere(&error) => return Ok(None),
            Err(error) => return Err(error),
        };
        let place = location.place();
        Ok(place.state()?.map(|state| Self::of(place, state)))
    }

    pub fn of(place: Place<'_>, state: FileState) -> Self {
        if state.kind == FileKind::File
            && let Ok(file) = place.open_to_read(&state)
        {
            return Self::of_file(&file, state, place.path);
        }
        if state.kind == FileKind::Link
            && let Ok(target) = place.link_target()
        {
            return Self::of_link(&target, state);
        }
        Self::without_content(state)
    }

    /// `file` has just been opened, and holds the content that belongs at `path`.
    pub fn of_file(file: &File, state: FileState, path: &Path) -> Self {
        let mut fingerprint = Self::without_content(state);
        if state.size <= MAX_HASHED_BYTES {
            fingerprint.digest = digest_of(file).ok();
        }
        if path.ends_with("index") && path.with_file_name("HEAD").is_file() {
            fingerprint.staged = GitIndex::read(file).map(|index| index.staged_digest());
        }
        fingerprint
    }

    pub fn of_link(target: &Path, state: FileState) -> Self {
        Self {
            digest: Some(sha256_hex(target.as_os_str().as_bytes())),
            ..Self::without_content(state)
        }
    }

    pub fn without_content(state: FileState) -> Self {
        Self {
            state,
            digest: None,
            staged: None,
        }
    }

    /// Whether both have the same kind, permissions and content.
    pub fn matches(&self, other: &Self) -> bool {
        (self.state.mode ^ other.state.mode) & PERMISSION_BITS == 0 && self.has_content_of(other)
    }

    pub fn has_content_of(&self, other: &Self) -> bool {
        if self.state.kind != other.state.kind {
            return false;
        }
        if !matches!(self.state.kind, FileKind::File | FileKind::Link) {
            return true;
        }
        if self.staged.is_some() && other.staged.is_some() {
            return self.staged == other.staged;
        }
        if self.digest.is_some() && other.digest.is_some() {
            return self.digest == other.digest;
        }
        self.state.has_size_and_time_of(&other.state)
    }
}

fn digest_of(file: &File) -> io::Result<String> {
    // The file may be growing.
    let mut reader = file.take(MAX_HASHED_BYTES + 1);
    let mut hasher = Sha256::new();
    let mut buffer = [0; READ_BUFFER_BYTES];
    loop {
        let length = reader.read(&mut buffer)?;
        if length == 0 {
            return Ok(hex::encode(hasher.finalize()));
        }
        hasher.update(&buffer[..length]);
    }
}
