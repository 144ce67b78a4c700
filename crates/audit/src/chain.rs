//! The lines of the log and the links between them, as `audit/format.md` specifies. Writers and verifiers share this.

use std::io::Write;
use std::sync::Arc;

use ravenclaws_protocol::text::quoted;
use serde::Deserialize;

use super::key::{Generation, Keys};
use super::note::{Checkpoint, Note, decimal};
use super::tree::{Frontier, Hash, from_hex, hex_of, leaf_hash};

pub const FORMAT: u64 = 1;
/// No writer makes a longer line, and no reader holds one.
pub const LINE_BYTES: usize = 128 << 20;
/// Enough of a line to hold its head.
pub const HEAD_BYTES: usize = 160;
const TAG_START: &[u8] = b",\"tag\":\"";
const TAG_BYTES: usize = TAG_START.len() + 64 + 2;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Break {
    #[error("it is not a record")]
    Shape,
    #[error("it has seq {0}, so lines were removed, added or reordered")]
    Order(u64),
    #[error("its `prev` is not the hash of the line before it")]
    Link,
    #[error("it is not a checkpoint signed by the key")]
    Signature,
    #[error("it stands for other lines than those before it")]
    Root,
    #[error("no holder of the key wrote it")]
    Tag,
}

/// The three members that start every line.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub seq: u64,
    pub kind: &'a str,
    prev: &'a [u8],
}

impl<'a> Head<'a> {
    pub fn of(line: &'a [u8]) -> Option<Self> {
        let text_before = |bytes: &'a [u8], end: u8| {
            let (text, rest) = bytes.split_at(bytes.iter().take(33).position(|byte| *byte == end)?);
            Some((str::from_utf8(text).ok()?, rest))
        };
        let (seq, rest) = text_before(line.strip_prefix(b"{\"seq\":")?, b',')?;
        let (kind, rest) = text_before(rest.strip_prefix(b",\"type\":\"")?, b'"')?;
        let (prev, rest) = rest.strip_prefix(b"\",\"prev\":\"")?.split_at_checked(64)?;
        let is_plain = !kind.is_empty()
            && kind
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        (is_plain && rest.starts_with(b"\",")).then_some(Self {
            seq: decimal(seq)?,
            kind,
            prev,
        })
    }

    pub fn links_to(&self, hash: &Hash) -> bool {
        self.prev == hex_of(hash)
    }
}

/// Whether lines of this type say nothing that a witness needs to see. Witnessing them would never end.
pub fn is_bookkeeping(kind: &str) -> bool {
    matches!(kind, "checkpoint" | "cosignature" | "segment")
}

/// Whether a holder of `key` wrote this record.
pub fn has_tag(line: &[u8], key: &Generation) -> bool {
    let (earlier, tag) = line.split_at(line.len().saturating_sub(TAG_BYTES));
    tag == [TAG_START, &hex_of(&key.tag(earlier)), b"\"}"].concat()
}

/// The members that verifiers look for beyond the head.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    pub note: Option<String>,
    pub origin: Option<String>,
    pub format: Option<u64>,
    pub peaks: Vec<String>,
    pub handovers: Vec<String>,
    pub before: Option<u64>,
}

impl Fields {
    pub fn of(line: &[u8]) -> Self {
        serde_json::from_slice(line).unwrap_or_default()
    }
}

/// All that is needed to add or check the next line.
#[derive(Clone, Debug, Default)]
pub struct Chain {
    pub origin: Arc<str>,
    pub tree: Frontier,
    pub last: Hash,
    /// How many lines the last checkpoint stands for, its own included.
    pub sealed: u64,
}

impl Chain {
    /// The chain before `line`, as the first line of a log or of a segment describes it.
    pub fn before(line: &[u8]) -> Result<Self, Break> {
        let (head, fields) = (Head::of(line).ok_or(Break::Shape)?, Fields::of(line));
        if head.seq > 0 && head.kind != "segment" {
            return Err(Break::Order(head.seq));
        }
        let prev = str::from_utf8(head.prev)
            .ok()
            .and_then(from_hex)
            .filter(|_| head.seq > 0);
        let (origin, tree) = fields
            .origin
            .zip(Frontier::restore(head.seq, &fields.peaks))
            .ok_or(Break::Shape)?;
        Ok(Self {
            origin: origin.into(),
            tree,
            last: prev.unwrap_or_default(),
            sealed: 0,
        })
    }

    pub fn len(&self) -> u64 {
        self.tree.size()
    }

    pub fn is_sealed(&self) -> bool {
        self.sealed == self.len()
    }

    fn advance(&mut self, kind: &str, line: &[u8]) {
        self.last = leaf_hash(line);
        self.tree.push(self.last, |_, _| {});
        if kind == "checkpoint" {
            self.sealed = self.len();
        }
    }

    fn write_head(&self, kind: &str, out: &mut Vec<u8>) {
        let _ = write!(
            out,
            "{{\"seq\":{},\"type\":\"{kind}\",\"prev\":\"",
            self.len()
        );
        out.extend_from_slice(&hex_of(&self.last));
        out.extend_from_slice(b"\",");
    }

    fn checkpoint_text(&self) -> String {
        Checkpoint {
            origin: self.origin.to_string(),
            size: self.len(),
            root: self.tree.root(),
        }
        .text()
    }

    fn checkpoint_line(&self, note: &str) -> Vec<u8> {
        let mut line = Vec::new();
        self.write_head("checkpoint", &mut line);
        let _ = write!(line, "\"note\":{}}}", quoted(note));
        line
    }

    /// Appends a record to `out`. `members` is JSON, without braces.
    pub fn add_record(&mut self, key: &Generation, kind: &str, members: &str, out: &mut Vec<u8>) {
        let start = out.len();
        self.write_head(kind, out);
        out.extend_from_slice(members.as_bytes());
        let tag = hex_of(&key.tag(&out[start..]));
        [TAG_START, &tag, b"\"}"]
            .iter()
            .for_each(|piece| out.extend_from_slice(piece));
        self.advance(kind, &out[start..]);
        out.push(b'\n');
    }

    /// Appends a checkpoint to `out`, and returns its note.
    pub fn add_checkpoint(&mut self, keys: &Keys, out: &mut Vec<u8>) -> String {
        let note = keys.sign(self.checkpoint_text()).to_string();
        let line = self.checkpoint_line(&note);
        self.advance("checkpoint", &line);
        out.extend(line.into_iter().chain([b'\n']));
        note
    }

    /// Checks that `line` comes next, and adds it. If it is a checkpoint, whose signature the caller must check, returns its note.
    pub fn accept(&mut self, head: Head<'_>, line: &[u8]) -> Result<Option<Note>, Break> {
        if head.seq != self.len() {
            return Err(Break::Order(head.seq));
        }
        if !head.links_to(&self.last) {
            return Err(Break::Link);
        }
        let note = match head.kind {
            "checkpoint" => {
                let text = Fields::of(line)
                    .note
                    .filter(|note| self.checkpoint_line(note) == line);
                let note = text
                    .and_then(|text| Note::parse(&text))
                    .filter(|note| note.signatures.len() == 1);
                let note = note.ok_or(Break::Signature)?;
                Some(
                    Some(note)
                        .filter(|note| note.text == self.checkpoint_text())
                        .ok_or(Break::Root)?,
                )
            }
            "segment" => match Self::before(line)? {
                Self { origin, tree, .. }
                    if origin == self.origin && tree.peaks() == self.tree.peaks() =>
                {
                    None
                }
                _ => return Err(Break::Root),
            },
            _ => None,
        };
        self.advance(head.kind, line);
        Ok(note)
    }
}
