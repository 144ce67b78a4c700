//! The records by which the log maintains itself. Only this crate writes them.

use serde::{Deserialize, Serialize};

/// The payload of a `checkpoint` line, whose envelope has no `time`, `run` or `tag`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckpointRecord {
    /// The signed note.
    pub note: String,
}

/// The payload of a `segment` record: what a verifier needs in order to start at this line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SegmentRecord {
    /// The version of the log's format.
    pub format: u64,
    pub origin: String,
    /// The roots of the full subtrees over all earlier lines, in hex, largest first.
    pub peaks: Vec<String>,
    /// Every handover of the signing key before this line, oldest first.
    pub handovers: Vec<String>,
}

/// The payload of a `key` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyRecord {
    /// The new verifier key.
    pub key: String,
    /// Every handover of the signing key so far, oldest first.
    pub handovers: Vec<String>,
}

/// The payload of a `prune` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PruneRecord {
    /// Lines with a lower `seq` are given up.
    pub before: u64,
    /// How many files are deleted.
    #[serde(default)]
    pub segments: usize,
}

/// The payload of a `cosignature` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CosignatureRecord {
    pub witness: String,
    /// An earlier checkpoint of this log, with the witness's cosignatures.
    pub note: String,
}

/// The payload of an `unwitnessed` record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnwitnessedRecord {
    pub witness: String,
    pub reason: String,
}

/// The payload of a `recovery` record: what a writer found.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "found")]
pub enum RecoveryRecord {
    /// A writer died in the middle of a line, and the bytes were cut from the log.
    #[serde(rename = "a torn line")]
    TornLine { bytes: usize, text: String },

    /// A run died before its last checkpoint. It has a `cause` if it could not write the log.
    #[serde(rename = "a run that did not end cleanly")]
    UncleanRun {
        of_run: String,
        cause: Option<String>,
    },

    /// Writes failed for a time, in which `refused` calls and connections were refused.
    #[serde(rename = "a log that could not be written")]
    Outage {
        since: String,
        cause: String,
        refused: u64,
    },

    /// Records were lost, because the queue was full or they were too large.
    #[serde(rename = "records that could not wait")]
    DroppedRecords { dropped: u64 },

    /// The previous log was quarantined under the path `set_aside`.
    #[serde(rename = "a log that was tampered with")]
    Tampering {
        reason: String,
        set_aside: String,
        last_checkpoint: Option<String>,
    },
}
