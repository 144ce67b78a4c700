//! Checks a log from public things alone: a verifier key, and any checkpoints that are known from
//! elsewhere. This follows "Verifying a log" in `audit/format.md`.

use std::io;

use encoding_rs::Encoding;
use ravenclaws_config::audit::Vkey;
use serde::{Deserialize, Serialize};

use crate::chain::{Chain, ChainError, ChainMembers, FORMAT, LineHead, MAX_LINE_BYTES};
use crate::files::LogLines;
use crate::note::{Checkpoint, SignedNote, TrustedKey};
use crate::record::RecordKind;
use crate::saved_checkpoint::SavedCheckpoint;
use crate::tree::leaf_hash;

/// What verification found.
#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum LogIntegrity {
    /// Every line is signed for, and the log reaches every known checkpoint.
    Intact { lines: u64 },
    /// The first `signed` lines are intact; nothing vouches for the rest.
    UnsignedEnd { lines: u64, signed: u64 },
    /// `line` counts from 1, through all segments, pruned ones too.
    Tampered { line: u64, reason: String },
}

/// A verdict, and what else was learnt of the log on the way.
pub struct VerifyReport {
    pub verdict: LogIntegrity,
    pub origin: String,
    /// The `seq` of the first line that is not pruned.
    pub first_seq: u64,
    /// The length of the log up to and including the last line that a witness must see.
    pub lines_to_witness: u64,
    pub trust: TrustedKey,
}

impl VerifyReport {
    /// Marks the log as tampered with if it starts after its owner's saved checkpoint.
    ///
    /// A log is only pruned behind that checkpoint. Without this check, a retired key could put a
    /// log that starts later in its place. `saved` must have been read after the log.
    pub fn check_start(&mut self, saved: &[SavedCheckpoint]) {
        if matches!(self.verdict, LogIntegrity::Tampered { .. }) {
            return;
        }
        let newest = saved
            .iter()
            .filter(|saved| saved.has_origin(&self.origin))
            .map(SavedCheckpoint::size)
            .max();
        if newest.is_some_and(|size| size < self.first_seq) {
            let reason = "it starts after the kept checkpoint, so the log was replaced";
            self.verdict = tampered(self.first_seq + 1, reason);
        }
    }
}

fn tampered(line: u64, reason: impl ToString) -> LogIntegrity {
    LogIntegrity::Tampered {
        line,
        reason: reason.to_string(),
    }
}

/// Verifies `lines`, starting from trust in `key`.
///
/// `known_checkpoints` gives the checkpoints that a log of some origin must hold. For a live log,
/// they must have been read before `lines` was opened.
pub fn verify(
    mut lines: LogLines,
    key: &Vkey,
    known_checkpoints: impl FnOnce(Option<&str>) -> Vec<Checkpoint>,
) -> io::Result<VerifyReport> {
    let has_line = lines.advance()?;
    let opening = ChainMembers::parse(&lines.line);
    let start = if has_line {
        Chain::before(&lines.line)
    } else {
        Ok(Chain::default())
    };
    let chain = start.as_ref().cloned().unwrap_or_default();
    let first_seq = chain.len();

    // A checkpoint whose line is pruned cannot be met.
    let mut unmet = known_checkpoints(opening.origin.as_deref());
    unmet.retain(|known| known.size >= first_seq || *known.origin != *chain.origin);
    let mut trust = TrustedKey::new(key);
    trust.follow(&opening.handovers);
    let mut verifier = LogVerifier::new(chain, trust, unmet);

    let verdict = if let Some(conversion) = detect_conversion(&lines.line) {
        let reason = format!("{conversion}, which changes every hash; copy the log byte for byte");
        tampered(first_seq + 1, reason)
    } else if let Err(error) = start {
        tampered(1, error)
    } else if has_line && let Some(verdict) = verifier.find_bad_line(&mut lines)? {
        verdict
    } else {
        verifier.verdict_at_end(first_seq, &lines)
    };

    // The format that a log claims counts only if the key has signed for the claim.
    if let Some(format) = opening.format
        && format > FORMAT
        && verifier.signed_lines > 0
    {
        return Err(io::Error::other(format!(
            "it has format {format}, which needs a later ravenclaws"
        )));
    }
    Ok(VerifyReport {
        verdict,
        origin: verifier.chain.origin.to_string(),
        first_seq,
        lines_to_witness: verifier.lines_to_witness,
        trust: verifier.trust,
    })
}

/// Says what an editor or git has done to the whole file, if anything.
fn detect_conversion(first_line: &[u8]) -> Option<&'static str> {
    if Encoding::for_bom(first_line).is_some() {
        return Some("the file was saved with a byte order mark");
    }
    if first_line.contains(&b'\r') {
        return Some("its line endings were converted to CRLF or CR");
    }
    None
}

struct LogVerifier {
    chain: Chain,
    trust: TrustedKey,
    /// The known checkpoints whose lines are still to come.
    unmet: Vec<Checkpoint>,
    /// How many lines the trusted key has signed for.
    signed_lines: u64,
    /// The verdict on the first checkpoint in another key's name, until the trusted key signs for
    /// that checkpoint.
    foreign_checkpoint: Option<LogIntegrity>,
    /// How many lines the `prune` records so far give up.
    claimed_pruned: u64,
    /// The same, counting only the records that are signed for.
    signed_pruned: u64,
    lines_to_witness: u64,
}

impl LogVerifier {
    fn new(chain: Chain, trust: TrustedKey, unmet: Vec<Checkpoint>) -> Self {
        Self {
            chain,
            trust,
            unmet,
            signed_lines: 0,
            foreign_checkpoint: None,
            claimed_pruned: 0,
            signed_pruned: 0,
            lines_to_witness: 0,
        }
    }

    /// Reads from the current line to the end, or to the first line that is wrong.
    fn find_bad_line(&mut self, lines: &mut LogLines) -> io::Result<Option<LogIntegrity>> {
        loop {
            let number = self.chain.len() + 1;
            let note = match self.accept(&lines.line) {
                Ok(note) => note,
                Err(ChainError::BrokenLink) if number > 1 && self.is_corroborated(lines)? => {
                    let reason = "it was changed: the next line holds another hash of it";
                    return Ok(Some(tampered(number - 1, reason)));
                }
                Err(error) => return Ok(Some(tampered(number, error))),
            };

            for known in self.unmet.extract_if(.., |known| known.size + 1 == number) {
                if note.as_ref().and_then(SignedNote::checkpoint) != Some(known) {
                    let reason =
                        "it is not the checkpoint known for this place, so the log was rewritten";
                    return Ok(Some(tampered(number, reason)));
                }
            }

            if !lines.advance()? {
                return Ok(None);
            }
        }
    }

    /// Adds a line to the chain, and returns its note if it is a checkpoint.
    fn accept(&mut self, line: &[u8]) -> Result<Option<SignedNote>, ChainError> {
        let head = LineHead::parse(line).ok_or(ChainError::NotARecord)?;
        if let Some(note) = self.chain.accept(head, line)? {
            self.check_signature(head.seq, &note)?;
            return Ok(Some(note));
        }

        match head.kind {
            RecordKind::Key => self.trust.follow(&ChainMembers::parse(line).handovers),
            RecordKind::Prune => {
                let before = ChainMembers::parse(line).before.unwrap_or(0);
                self.claimed_pruned = self.claimed_pruned.max(before);
            }
            _ => {}
        }

        let is_bookkeeping = head.kind.is_bookkeeping() && has_one_type(line);
        if !is_bookkeeping {
            self.lines_to_witness = self.chain.len();
        }
        Ok(None)
    }

    fn check_signature(&mut self, seq: u64, note: &SignedNote) -> Result<(), ChainError> {
        if note.is_signed_by(&self.trust.key) {
            self.signed_lines = self.chain.len();
            self.signed_pruned = self.claimed_pruned;
            self.foreign_checkpoint = None;
            return Ok(());
        }

        // Another key's checkpoint may only come before the trusted key's first. That is how a
        // later key verifies a log.
        if self.signed_lines > 0 || note.signature_of(&self.trust.key).is_some() {
            return Err(ChainError::BadSignature);
        }
        if self.foreign_checkpoint.is_none() {
            let signer = &note.signatures[0].name;
            let reason =
                format!("it is signed by {signer}, and the key signs for no part of this log");
            self.foreign_checkpoint = Some(tampered(seq + 1, reason));
        }
        Ok(())
    }

    /// Whether something else vouches for the current line. A broken link has two ends, and if
    /// this line is as it was written, then the one before it was changed.
    fn is_corroborated(&self, lines: &mut LogLines) -> io::Result<bool> {
        if let Some(head) = LineHead::parse(&lines.line)
            && head.kind == RecordKind::Checkpoint
            && let Some(note) = ChainMembers::parse(&lines.line).note
            && let Some(claimed) = Checkpoint::claimed_by(&note)
        {
            return Ok(claimed.root != self.chain.tree.root());
        }

        let hash = leaf_hash(&lines.line);
        lines.advance()?;
        Ok(LineHead::parse(&lines.line).is_some_and(|next| next.links_to(&hash)))
    }

    /// The verdict once every whole line has been accepted.
    fn verdict_at_end(&mut self, first_seq: u64, lines: &LogLines) -> LogIntegrity {
        let whole_lines = self.chain.len();
        if let Some(verdict) = self.foreign_checkpoint.take() {
            return verdict;
        }
        if first_seq > self.signed_pruned {
            let reason = format!(
                "all from here to line {first_seq} is missing, and no `prune` record gives it up; \
                 the log's segments must lie beside it"
            );
            return tampered(self.signed_pruned + 1, reason);
        }
        if lines.line.len() > MAX_LINE_BYTES {
            let limit = MAX_LINE_BYTES >> 20;
            let reason = format!("it is longer than {limit} MiB, which no record is");
            return tampered(whole_lines + 1, reason);
        }
        if lines.is_broken_off() {
            return tampered(whole_lines + 1, "it is not a whole line");
        }

        if let Some(missed) = self.unmet.iter().max_by_key(|known| known.size) {
            if whole_lines > 0 && *missed.origin != *self.chain.origin {
                let reason = format!(
                    "it begins another log than {}, of which a checkpoint is known",
                    missed.origin
                );
                return tampered(first_seq + 1, reason);
            }
            let reason = format!(
                "the log is cut here, but a checkpoint shows that it had {} lines",
                missed.size + 1
            );
            return tampered(whole_lines + 1, reason);
        }

        let has_partial_line = !lines.line.is_empty();
        if self.signed_lines == whole_lines && whole_lines > 0 && !has_partial_line {
            return LogIntegrity::Intact { lines: whole_lines };
        }
        LogIntegrity::UnsignedEnd {
            lines: whole_lines + u64::from(has_partial_line),
            signed: self.signed_lines,
        }
    }
}

/// A second `type` would make a line pass for bookkeeping here, and for a call in other JSON
/// readers. Serde rejects the repeated member.
fn has_one_type(line: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct OneType {
        #[serde(rename = "type")]
        _kind: String,
    }
    serde_json::from_slice::<OneType>(line).is_ok()
}
