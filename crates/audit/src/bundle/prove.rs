//! Makes the bundle for one call. Each proof is checked before it is given out.

use std::io;

use super::{MAX_BYTES, RecordProof};
use crate::chain::{Chain, ChainMembers};
use crate::files::LogFiles;
use crate::note::{Checkpoint, SignedNote};
use crate::proof::{ProofBuilder, ProofShape, inclusion_shape};
use crate::read::{CallHistory, LogLine};
use crate::record::RecordKind;
use crate::tree::leaf_hash;

/// How many of the latest cosigned checkpoints there are to choose from.
const MAX_COSIGNED: usize = 64;
/// Room for a proof's header and path.
const PROOF_OVERHEAD_BYTES: usize = 4096;

/// What a pass over the log collects besides the call's history.
#[derive(Default)]
struct LogSurvey {
    last_checkpoint_line: Vec<u8>,
    /// The last few checkpoints that were cosigned, each with all its cosignatures.
    cosigned: Vec<SignedNote>,
    /// The lines by which a holder of an earlier key comes to trust the last key.
    handovers: Vec<LogLine>,
    has_seen_line: bool,
}

impl LogSurvey {
    fn add_line(&mut self, kind: RecordKind, line: &[u8]) {
        if kind == RecordKind::Checkpoint {
            line.clone_into(&mut self.last_checkpoint_line);
        } else if kind == RecordKind::Cosignature {
            if let Some(note) = ChainMembers::parse(line).signed_note() {
                self.add_cosigned(note);
            }
        } else if (kind == RecordKind::Key || !self.has_seen_line)
            && !ChainMembers::parse(line).handovers.is_empty()
            && let Some(record) = LogLine::parse(line)
        {
            self.handovers.push(record);
        }
        self.has_seen_line = true;
    }

    fn add_cosigned(&mut self, mut note: SignedNote) {
        if let Some(same) = self
            .cosigned
            .iter_mut()
            .find(|known| known.text == note.text)
        {
            note.signatures
                .retain(|new| !same.signatures.iter().any(|known| known.has_same_key(new)));
            same.signatures.append(&mut note.signatures);
            return;
        }

        self.cosigned.push(note);
        if self.cosigned.len() > MAX_COSIGNED {
            self.cosigned.remove(0);
        }
    }

    /// Of the cosigned checkpoints that cover line `seq`, the latest with the most signatures.
    fn best_cosigned(&self, origin: &str, seq: u64) -> Option<SignedCheckpoint> {
        self.cosigned
            .iter()
            .cloned()
            .filter_map(SignedCheckpoint::new)
            .filter(|signed| signed.checkpoint.size > seq && signed.checkpoint.origin == origin)
            .max_by_key(|signed| signed.note.signatures.len())
    }
}

/// A note, and the checkpoint that it holds.
struct SignedCheckpoint {
    checkpoint: Checkpoint,
    note: SignedNote,
}

impl SignedCheckpoint {
    fn new(note: SignedNote) -> Option<Self> {
        let checkpoint = note.checkpoint()?;
        Some(Self { checkpoint, note })
    }
}

/// The history of record `seq`, and its proofs. There are none if no checkpoint covers it yet.
pub fn prove(files: &LogFiles, seq: u64) -> io::Result<(CallHistory, Vec<RecordProof>)> {
    let mut survey = LogSurvey::default();
    let history = CallHistory::read(files, seq, |head, line| survey.add_line(head.kind, line))?;

    let newest = ChainMembers::parse(&survey.last_checkpoint_line)
        .signed_note()
        .and_then(SignedCheckpoint::new)
        .filter(|newest| newest.checkpoint.size > history.subject.seq);
    let Some(newest) = newest else {
        return Ok((history, Vec::new()));
    };

    let mut records: Vec<&LogLine> = history.records().collect();
    for handover in &survey.handovers {
        if history.records().all(|record| record.seq != handover.seq) {
            records.push(handover);
        }
    }
    records.retain(|record| record.seq < newest.checkpoint.size);

    let last_seq = records.iter().map(|record| record.seq).max().unwrap_or(0);
    let cosigned = survey.best_cosigned(&newest.checkpoint.origin, last_seq);
    let proofs = prove_records(files, &records, &cosigned.unwrap_or(newest))?;
    Ok((history, proofs))
}

fn prove_records(
    files: &LogFiles,
    records: &[&LogLine],
    signed: &SignedCheckpoint,
) -> io::Result<Vec<RecordProof>> {
    let size = signed.checkpoint.size;
    let shapes: Vec<_> = records
        .iter()
        .map(|record| inclusion_shape(record.seq, size))
        .collect();
    let first_seq = records.iter().map(|record| record.seq).min();
    let builder = hash_lines(files, first_seq.unwrap_or(u64::MAX), size, &shapes)?;

    if estimate_bundle_bytes(records, &signed.note) > MAX_BYTES {
        return Err(io::Error::other(format!(
            "the bundle would pass {} MiB",
            MAX_BYTES >> 20
        )));
    }

    let mut proofs = Vec::new();
    for (&record, shape) in records.iter().zip(&shapes) {
        let proof = RecordProof {
            record: record.clone(),
            path: builder.proof(shape).ok_or_else(damaged_log)?,
            note: signed.note.clone(),
            checkpoint: signed.checkpoint.clone(),
        };
        if !proof.reaches_root() {
            return Err(damaged_log());
        }
        proofs.push(proof);
    }
    Ok(proofs)
}

/// Grows the tree from the file that holds line `first_seq`, until the tree has `size` leaves.
fn hash_lines(
    files: &LogFiles,
    first_seq: u64,
    size: u64,
    shapes: &[ProofShape],
) -> io::Result<ProofBuilder> {
    let mut lines = files.lines_near(first_seq)?;
    lines.advance()?;
    let chain = Chain::before(&lines.line).map_err(|_| damaged_log())?;

    let mut builder = ProofBuilder::new(chain.tree, shapes);
    builder.push(leaf_hash(&lines.line));
    while builder.tree.size() < size && lines.advance()? {
        builder.push(leaf_hash(&lines.line));
    }
    Ok(builder)
}

fn estimate_bundle_bytes(records: &[&LogLine], note: &SignedNote) -> usize {
    let bytes_per_proof = PROOF_OVERHEAD_BYTES + note.to_string().len();
    // Base64 makes four bytes of every three.
    records
        .iter()
        .map(|record| record.line.len() * 4 / 3 + bytes_per_proof)
        .sum()
}

fn damaged_log() -> io::Error {
    io::Error::other("it does not match its own checkpoint; run `ravenclaws audit verify`")
}
