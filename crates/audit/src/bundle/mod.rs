//! Bundles: proofs (c2sp.org/tlog-proof), one after another, each with its record as `extra`.
//!
//! A bundle shows what a log says of one call, and nothing else of that log.

mod check;
mod prove;

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

pub use self::check::check;
pub use self::prove::prove;
use crate::note::{Checkpoint, SignedNote, parse_decimal};
use crate::proof::{from_base64, to_lines, verify_inclusion};
use crate::read::LogLine;
use crate::tree::{Hash, leaf_hash};

/// The first line of each proof.
pub const HEADER: &str = "c2sp.org/tlog-proof@v1\n";
/// No larger bundle is made or read.
pub const MAX_BYTES: usize = 512 << 20;

/// A claim that a record is in the log that a checkpoint stands for. It prints as a tlog-proof.
pub struct RecordProof {
    pub record: LogLine,
    /// The hashes that lead from the record's leaf to the checkpoint's root.
    path: Vec<Hash>,
    note: SignedNote,
    /// What `note` says.
    pub checkpoint: Checkpoint,
}

impl fmt::Display for RecordProof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HEADER)?;
        writeln!(f, "extra {}", STANDARD.encode(&self.record.line))?;
        writeln!(f, "index {}", self.record.seq)?;
        writeln!(f, "{}", to_lines(&self.path))?;
        write!(f, "{}", self.note)
    }
}

impl RecordProof {
    /// Parses the text after a proof's header.
    fn parse(text: &str) -> Option<Self> {
        let (head, note) = text.split_once("\n\n")?;
        let mut lines = head.split('\n');

        let extra = lines.next()?.strip_prefix("extra ")?;
        let record = LogLine::parse(&STANDARD.decode(extra).ok()?)?;
        let index = parse_decimal(lines.next()?.strip_prefix("index ")?)?;
        if index != record.seq {
            return None;
        }

        let note = SignedNote::parse(&format!("{}\n", note.trim_end_matches('\n')))?;
        Some(Self {
            record,
            path: lines.map(from_base64).collect::<Option<_>>()?,
            checkpoint: note.checkpoint()?,
            note,
        })
    }

    /// Whether the path leads from the record to the root. The note's signatures are not checked.
    fn reaches_root(&self) -> bool {
        let leaf = leaf_hash(self.record.line.as_bytes());
        verify_inclusion(self.checkpoint.tree(), self.record.seq, leaf, &self.path)
    }
}
