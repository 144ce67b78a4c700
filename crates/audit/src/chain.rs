//! The lines of the log and the links between them, as `audit/format.md` specifies.
//!
//! Writers and verifiers share this code, so they cannot disagree about what comes next.

use std::io::Write;
use std::sync::Arc;

use serde::Deserialize;

use crate::key::{KeyGeneration, SigningKeys};
use crate::note::{Checkpoint, SignedNote, parse_decimal};
use crate::record::{CheckpointRecord, Record, RecordKind, members_of};
use crate::tree::{Frontier, HEX_DIGITS, Hash, from_hex, hex_digits, leaf_hash};

/// The version of the format that this crate writes.
pub const FORMAT: u64 = 1;
/// No writer makes a longer line, and no reader holds one.
pub const MAX_LINE_BYTES: usize = 128 << 20;
/// Enough of a line to hold its head.
pub const MAX_HEAD_BYTES: usize = 160;
/// The longest `seq` or `type` in a head.
const MAX_HEAD_VALUE_BYTES: usize = 32;
const TAG_START: &[u8] = b",\"tag\":\"";
const TAG_END: &[u8] = b"\"}";
const TAG_BYTES: usize = TAG_START.len() + HEX_DIGITS + TAG_END.len();

/// Why a line cannot come next in the chain.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ChainError {
    #[error("it is not a record")]
    NotARecord,
    #[error("it has seq {0}, so lines were removed, added or reordered")]
    WrongSeq(u64),
    #[error("its `prev` is not the hash of the line before it")]
    BrokenLink,
    #[error("it is not a checkpoint signed by the key")]
    BadSignature,
    #[error("it stands for other lines than those before it")]
    WrongRoot,
    #[error("no holder of the key wrote it")]
    BadTag,
}

/// The three members that start every line. They are read without parsing any JSON.
#[derive(Clone, Copy)]
pub struct LineHead<'a> {
    pub seq: u64,
    pub kind: RecordKind,
    /// The `type` as it was written, even if it is unknown.
    pub kind_name: &'a str,
    /// The hash of the line before, in hex.
    prev: &'a [u8],
}

impl<'a> LineHead<'a> {
    /// `None` unless `line` starts exactly as the format demands.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let rest = line.strip_prefix(b"{\"seq\":")?;
        let (seq, rest) = split_head_value(rest, b',')?;
        let rest = rest.strip_prefix(b",\"type\":\"")?;
        let (kind_name, rest) = split_head_value(rest, b'"')?;
        let rest = rest.strip_prefix(b"\",\"prev\":\"")?;
        let (prev, rest) = rest.split_at_checked(HEX_DIGITS)?;

        if !is_valid_kind_name(kind_name) || !rest.starts_with(b"\",") {
            return None;
        }
        Some(Self {
            seq: parse_decimal(seq)?,
            kind: RecordKind::named(kind_name),
            kind_name,
            prev,
        })
    }

    /// Whether this line names the line with this hash as the one before it.
    pub fn links_to(&self, hash: &Hash) -> bool {
        self.prev == hex_digits(hash)
    }
}

/// Splits off the short text before `end`.
fn split_head_value(bytes: &[u8], end: u8) -> Option<(&str, &[u8])> {
    let length = bytes
        .iter()
        .take(MAX_HEAD_VALUE_BYTES + 1)
        .position(|&byte| byte == end)?;
    let (value, rest) = bytes.split_at(length);
    Some((str::from_utf8(value).ok()?, rest))
}

fn is_valid_kind_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
}

/// Whether a holder of `key` wrote this record.
pub fn has_valid_tag(line: &[u8], key: &KeyGeneration) -> bool {
    let (tagged, tag) = line.split_at(line.len().saturating_sub(TAG_BYTES));
    tag == [TAG_START, &hex_digits(&key.tag(tagged)), TAG_END].concat()
}

/// The members beyond the head on which verification depends.
///
/// Verifiers read these in place of a [`Record`], so that a verdict depends on no member that the
/// format's rules of verification leave out.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ChainMembers {
    pub note: Option<String>,
    pub origin: Option<String>,
    pub format: Option<u64>,
    pub peaks: Vec<String>,
    pub handovers: Vec<String>,
    pub before: Option<u64>,
}

impl ChainMembers {
    /// Every member is absent if the line does not parse.
    pub fn parse(line: &[u8]) -> Self {
        serde_json::from_slice(line).unwrap_or_default()
    }

    /// The note of a `checkpoint` or a `cosignature`. Its signatures are not checked.
    pub fn signed_note(&self) -> Option<SignedNote> {
        SignedNote::parse(self.note.as_deref()?)
    }
}

/// All that is needed to add or check the next line.
#[derive(Clone, Debug, Default)]
pub struct Chain {
    pub origin: Arc<str>,
    pub tree: Frontier,
    pub last_hash: Hash,
    /// How many lines the last checkpoint stands for, its own included.
    pub checkpointed_lines: u64,
}

impl Chain {
    /// The chain before `line`, as the first line of a log or of a segment describes it.
    pub fn before(line: &[u8]) -> Result<Self, ChainError> {
        let head = LineHead::parse(line).ok_or(ChainError::NotARecord)?;
        let mut last_hash = Hash::default();
        if head.seq > 0 {
            if head.kind != RecordKind::Segment {
                return Err(ChainError::WrongSeq(head.seq));
            }
            let prev = str::from_utf8(head.prev).unwrap_or_default();
            last_hash = from_hex(prev).unwrap_or_default();
        }

        let members = ChainMembers::parse(line);
        let origin = members.origin.ok_or(ChainError::NotARecord)?;
        let tree = Frontier::restore(head.seq, &members.peaks).ok_or(ChainError::NotARecord)?;
        Ok(Self {
            origin: origin.into(),
            tree,
            last_hash,
            checkpointed_lines: 0,
        })
    }

    /// The number of lines, pruned ones included. This is also the next line's `seq`.
    pub fn len(&self) -> u64 {
        self.tree.size()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether no line follows the last checkpoint.
    pub fn is_checkpointed(&self) -> bool {
        self.checkpointed_lines == self.len()
    }

    /// Adds a record, and appends its line to `out`. `members` is JSON, without braces.
    pub fn add_record(
        &mut self,
        key: &KeyGeneration,
        kind: RecordKind,
        members: &str,
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        self.write_head(kind, out);
        out.extend_from_slice(members.as_bytes());

        let tag = hex_digits(&key.tag(&out[start..]));
        out.extend_from_slice(TAG_START);
        out.extend_from_slice(&tag);
        out.extend_from_slice(TAG_END);

        self.push(kind, &out[start..]);
        out.push(b'\n');
    }

    /// Adds a checkpoint, appends its line to `out`, and returns its note.
    pub fn add_checkpoint(&mut self, keys: &SigningKeys, out: &mut Vec<u8>) -> String {
        let note = keys.sign(self.checkpoint_text()).to_string();
        let line = self.checkpoint_line(&note);
        self.push(RecordKind::Checkpoint, &line);
        out.extend_from_slice(&line);
        out.push(b'\n');
        note
    }

    /// Checks that `line` comes next, and adds it. For a checkpoint this returns the note, whose
    /// signature the caller must check.
    pub fn accept(
        &mut self,
        head: LineHead<'_>,
        line: &[u8],
    ) -> Result<Option<SignedNote>, ChainError> {
        if head.seq != self.len() {
            return Err(ChainError::WrongSeq(head.seq));
        }
        if !head.links_to(&self.last_hash) {
            return Err(ChainError::BrokenLink);
        }

        let mut note = None;
        match head.kind {
            RecordKind::Checkpoint => note = Some(self.check_checkpoint(line)?),
            RecordKind::Segment => self.check_segment(line)?,
            _ => {}
        }
        self.push(head.kind, line);
        Ok(note)
    }

    /// A checkpoint's line must be exactly what a writer would make of its note.
    fn check_checkpoint(&self, line: &[u8]) -> Result<SignedNote, ChainError> {
        let text = ChainMembers::parse(line)
            .note
            .ok_or(ChainError::BadSignature)?;
        if self.checkpoint_line(&text) != line {
            return Err(ChainError::BadSignature);
        }

        let note = SignedNote::parse(&text).ok_or(ChainError::BadSignature)?;
        if note.signatures.len() != 1 {
            return Err(ChainError::BadSignature);
        }
        if note.text != self.checkpoint_text() {
            return Err(ChainError::WrongRoot);
        }
        Ok(note)
    }

    fn check_segment(&self, line: &[u8]) -> Result<(), ChainError> {
        let claimed = Self::before(line)?;
        if claimed.origin != self.origin || claimed.tree.peaks() != self.tree.peaks() {
            return Err(ChainError::WrongRoot);
        }
        Ok(())
    }

    fn push(&mut self, kind: RecordKind, line: &[u8]) {
        self.last_hash = leaf_hash(line);
        self.tree.push(self.last_hash, |_, _| {});
        if kind == RecordKind::Checkpoint {
            self.checkpointed_lines = self.len();
        }
    }

    fn write_head(&self, kind: RecordKind, out: &mut Vec<u8>) {
        let _ = write!(out, r#"{{"seq":{},"type":"{kind}","prev":""#, self.len());
        out.extend_from_slice(&hex_digits(&self.last_hash));
        out.extend_from_slice(b"\",");
    }

    fn checkpoint_text(&self) -> String {
        let checkpoint = Checkpoint {
            origin: self.origin.to_string(),
            size: self.len(),
            root: self.tree.root(),
        };
        checkpoint.text()
    }

    fn checkpoint_line(&self, note: &str) -> Vec<u8> {
        let record = Record::Checkpoint(CheckpointRecord { note: note.into() });
        let mut line = Vec::new();
        self.write_head(record.kind(), &mut line);
        line.extend_from_slice(members_of(&record).as_bytes());
        line.push(b'}');
        line
    }
}
