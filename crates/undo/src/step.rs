//! The format of a journal: a line of JSON for its [`Header`], and then one for each [`Operation`].
//!
//! An operation is written before it is carried out, and is cut off again if it fails. So only the
//! last line of a journal whose writer was killed may describe something that never happened.
//!
//! Users keep journals across upgrades. A change to these types must still read format 1.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::file::{FileId, FileKind, FileState};
use crate::fingerprint::Fingerprint;
use crate::raw_path::{self, RawPath};

pub const FORMAT: u32 = 1;

/// Whose changes a journal holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    #[serde(with = "raw_path")]
    pub project: PathBuf,
    /// The audit log that has the subject's record.
    #[serde(with = "raw_path")]
    pub log: PathBuf,
    pub run: String,
    /// The number of the subject's record.
    pub seq: u64,
    pub subject: Subject,
    /// Where the subject could write. Undo writes nowhere else.
    pub grants: Vec<PathBuf>,
}

impl Header {
    /// The header for a subject that has no record yet.
    pub fn new(project: &Path, log: &Path, grants: Vec<PathBuf>) -> Self {
        Self {
            format: FORMAT,
            project: project.into(),
            log: log.into(),
            run: String::new(),
            seq: 0,
            subject: Subject::Call,
            grants,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    Call,
    /// A hook, or a server between its calls.
    Launch,
    /// An undo of the entries with these names.
    Undo(Vec<String>),
}

/// The steps that one system call takes.
#[derive(Serialize, Deserialize)]
pub struct Operation {
    /// In nanoseconds since 1970. It orders the operations of calls that ran together.
    pub time: i64,
    pub steps: Vec<Step>,
}

/// A step with no `before` is about a file that the same journal has created.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Created {
        #[serde(with = "raw_path")]
        path: PathBuf,
        kind: FileKind,
        /// The path in a rebuildable folder from which the file or folder was moved here.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        from: Option<RawPath>,
    },
    /// The file is opened for writing, or truncated.
    Written {
        #[serde(with = "raw_path")]
        path: PathBuf,
        before: Option<Version>,
    },
    /// The file's mode changes, or it gets another name.
    Touched {
        #[serde(with = "raw_path")]
        path: PathBuf,
        before: Option<Version>,
    },
    Removed {
        #[serde(with = "raw_path")]
        path: PathBuf,
        file: FileId,
        before: Option<Version>,
        /// The number of a hard link to the file, which is kept if it had other names from the start.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        link: Option<u64>,
    },
    /// Whatever was at `to` has been removed by an earlier step.
    Renamed {
        #[serde(with = "raw_path")]
        from: PathBuf,
        #[serde(with = "raw_path")]
        to: PathBuf,
        file: FileId,
        before: Option<Version>,
    },
    /// Someone else has edited the file since it was settled, and the call is about to change it
    /// again. An undo goes back to their version, and no further.
    Edited {
        #[serde(with = "raw_path")]
        path: PathBuf,
        found: Fingerprint,
    },
    /// Something has changed in this rebuildable folder.
    LeftOut {
        #[serde(with = "raw_path")]
        path: PathBuf,
    },
    /// What the steps so far have left at `path`, once nothing writes to it any more.
    Settled {
        #[serde(with = "raw_path")]
        path: PathBuf,
        after: Option<Fingerprint>,
    },
}

/// A file as it was before the journal's first step on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    pub state: FileState,
    /// A file's content is kept only once it is about to be lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    /// The file of this number, beside the journal, holds it.
    Kept(u64),
    /// The target of a symbolic link.
    Target(#[serde(with = "raw_path")] PathBuf),
    /// It was changed through a descriptor that had been opened before the call.
    Lost,
}

/// The present, in nanoseconds since 1970.
pub fn now() -> i64 {
    nanoseconds_at(SystemTime::now())
}

pub fn nanoseconds_at(time: SystemTime) -> i64 {
    let elapsed = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    elapsed.as_nanos().try_into().unwrap_or(i64::MAX)
}
