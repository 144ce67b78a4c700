//! The records of what was changed in files, and of what was undone.

use serde::{Deserialize, Serialize};

use super::{is_default, salted_digest};

/// The payload of a `changes` record. Each list is bounded, and a count says what found no room.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ChangesRecord {
    /// The `seq` of the `undo` record, if these are an undo's changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub created: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub modified: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub deleted: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub renamed: u64,
    pub files: Vec<RecordedChange>,
    #[serde(skip_serializing_if = "is_default")]
    pub more_files: u64,
    /// The programs that started, by the paths that the kernel gives.
    pub programs: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub more_programs: u64,
    /// Rebuildable folders in which something changed. Those changes are not listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub more_left_out: u64,
    /// The server had other calls meanwhile, so a change may be one of theirs.
    #[serde(skip_serializing_if = "is_default")]
    pub overlapped: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedChange {
    pub path: String,
    /// `created`, `modified`, `deleted` or `renamed`.
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The salted digests of the content's SHA-256 in hex.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    /// No copy of what the file held could be made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_kept: bool,
}

impl ChangesRecord {
    /// Replaces each file's plain hashes with their salted digests.
    pub(crate) fn salt_hashes(&mut self, salt: &str) {
        for file in &mut self.files {
            for hash in [&mut file.before, &mut file.after].into_iter().flatten() {
                *hash = salted_digest(salt, hash.as_bytes());
            }
        }
    }

    /// Such as `2 created, 1 deleted`. It is empty if no file was changed.
    pub fn counts_in_words(&self) -> String {
        let mut parts = Vec::new();
        for (count, kind) in [
            (self.created, "created"),
            (self.modified, "modified"),
            (self.deleted, "deleted"),
            (self.renamed, "renamed"),
        ] {
            if count > 0 {
                parts.push(format!("{count} {kind}"));
            }
        }
        parts.join(", ")
    }
}

/// The payload of an `undo` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UndoRecord {
    /// The `seq` of each call, launch or undo that is taken back.
    pub calls: Vec<u64>,
    pub by: String,
    /// How many files had changed since, or had no copy, in an undo that was forced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forced: u64,
    /// Why the undo in the run's record before this one did not happen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<String>,
}
