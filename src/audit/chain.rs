//! The lines of the log and the links between them, as `audit/format.md` specifies. Writers and verifiers share this.

use std::io::{self, BufRead, Read, Write};

use serde::Deserialize;

use super::key::Key;
use super::note::{Checkpoint, VerifierKey};
use super::tree::{Frontier, Hash, leaf_hash};
use crate::model::text::quoted;

pub const FORMAT: u64 = 1;
/// No writer makes a longer line, and no reader holds one.
pub const LINE_BYTES: usize = 128 << 20;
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
    #[error("it is signed for other lines than those before it")]
    Root,
    #[error("no holder of the key wrote it")]
    Tag,
}

/// The three members that start every line.
pub struct Head<'a> {
    pub seq: u64,
    pub kind: &'a str,
    pub prev: &'a str,
}

impl<'a> Head<'a> {
    pub fn of(line: &'a [u8]) -> Option<Self> {
        let start = line[..line.len().min(160)].utf8_chunks().next()?.valid();
        let (seq, rest) = start.strip_prefix("{\"seq\":")?.split_once(",\"type\":\"")?;
        let (kind, rest) = rest.split_once("\",\"prev\":\"")?;
        Some(Self { seq: seq.parse().ok()?, kind, prev: rest.get(..64)? })
    }
}

fn hex_of(hash: &Hash) -> [u8; 64] {
    let mut digits = [0; 64];
    let _ = hex::encode_to_slice(hash, &mut digits);
    digits
}

pub fn links_to(head: &Head<'_>, hash: &Hash) -> bool {
    head.prev.as_bytes() == hex_of(hash)
}

/// Reads the next line into `line`, without its newline. Returns whether it had one.
pub fn read_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    reader.take(LINE_BYTES as u64 + 1).read_until(b'\n', line)?;
    Ok(line.pop_if(|last| *last == b'\n').is_some())
}

/// The members that readers look for beyond the head.
#[derive(Default, Deserialize)]
pub struct Fields {
    pub note: Option<String>,
    pub origin: Option<String>,
    pub format: Option<u64>,
}

impl Fields {
    pub fn of(line: &[u8]) -> Self {
        serde_json::from_slice(line).unwrap_or_default()
    }
}

/// All that is needed to add or check the next line.
#[derive(Clone, Debug, Default)]
pub struct Chain {
    pub origin: String,
    pub tree: Frontier,
    pub last: Hash,
    /// How many lines a checkpoint vouches for, its own included.
    pub signed: u64,
}

impl Chain {
    pub fn len(&self) -> u64 {
        self.tree.size()
    }

    pub fn is_sealed(&self) -> bool {
        self.signed == self.len()
    }

    fn advance(&mut self, line: &[u8]) {
        self.last = leaf_hash(line);
        self.tree.push(self.last);
    }

    fn write_head(&self, kind: &str, out: &mut Vec<u8>) {
        let _ = write!(out, "{{\"seq\":{},\"type\":\"{kind}\",\"prev\":\"", self.len());
        out.extend_from_slice(&hex_of(&self.last));
        out.extend_from_slice(b"\",");
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint { origin: self.origin.clone(), size: self.len(), root: self.tree.root() }
    }

    fn checkpoint_line(&self, note: &str) -> Vec<u8> {
        let mut line = Vec::new();
        self.write_head("checkpoint", &mut line);
        let _ = write!(line, "\"note\":{}}}", quoted(note));
        line
    }

    /// Appends a record to `out`. `members` is JSON, without braces.
    pub fn add_record(&mut self, key: &Key, kind: &str, members: &str, out: &mut Vec<u8>) {
        let start = out.len();
        self.write_head(kind, out);
        out.extend_from_slice(members.as_bytes());
        let tag = hex_of(&key.tag(&out[start..]));
        [TAG_START, &tag, b"\"}"].iter().for_each(|piece| out.extend_from_slice(piece));
        self.advance(&out[start..]);
        out.push(b'\n');
    }

    /// Appends a checkpoint to `out`, and returns its note.
    pub fn add_checkpoint(&mut self, key: &Key, out: &mut Vec<u8>) -> String {
        let note = key.sign(&self.checkpoint());
        let line = self.checkpoint_line(&note);
        self.advance(&line);
        self.signed = self.len();
        out.extend(line.into_iter().chain([b'\n']));
        note
    }

    /// Checks that `line` comes next, from public things alone, and adds it. Returns what it signs, if it is a checkpoint.
    pub fn accept(&mut self, line: &[u8], key: &VerifierKey) -> Result<Option<Checkpoint>, Break> {
        let head = Head::of(line).ok_or(Break::Shape)?;
        if head.seq != self.len() {
            return Err(Break::Order(head.seq));
        }
        if !links_to(&head, &self.last) {
            return Err(Break::Link);
        }
        if head.seq == 0 {
            self.origin = Fields::of(line).origin.ok_or(Break::Shape)?;
        }
        if head.kind != "checkpoint" {
            self.advance(line);
            return Ok(None);
        }
        let opened = Fields::of(line).note.and_then(|note| key.open(&note));
        let (signed, _) = opened.filter(|(_, note)| self.checkpoint_line(note) == line).ok_or(Break::Signature)?;
        if signed != self.checkpoint() {
            return Err(Break::Root);
        }
        self.advance(line);
        self.signed = self.len();
        Ok(Some(signed))
    }

    /// Like [`Self::accept`], for a writer, which will sign for the line and so must know that it came from the key.
    pub fn accept_own(&mut self, line: &[u8], key: &Key) -> Result<(), Break> {
        if Head::of(line).ok_or(Break::Shape)?.kind != "checkpoint" {
            let (earlier, tag) = line.split_at(line.len().saturating_sub(TAG_BYTES));
            if tag != [TAG_START, &hex_of(&key.tag(earlier)), b"\"}"].concat() {
                return Err(Break::Tag);
            }
        }
        self.accept(line, &key.verifier).map(drop)
    }
}
