//! A bundle: proofs (c2sp.org/tlog-proof), one after another, each with its record as `extra`. It shows what a log
//! says of one call, and nothing else of that log.

use std::collections::HashMap;
use std::{fmt, io};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ravenclaws_config::audit::Vkey;

use super::chain::{Chain, Fields};
use super::files::Source;
use super::log::Position;
use super::note::{Checkpoint, Note, Trust, decimal};
use super::proof::{self, Gatherer, from_base64, includes, inclusion};
use super::read::{Record, Story};
use super::tree::{Hash, leaf_hash};
use super::witness::Demand;

pub const HEADER: &str = "c2sp.org/tlog-proof@v1\n";
pub const MAX_BYTES: usize = 512 << 20;

pub struct Proof {
    pub record: Record,
    path: Vec<Hash>,
    note: Note,
    pub checkpoint: Checkpoint,
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (extra, path) = (
            STANDARD.encode(&self.record.line),
            proof::to_lines(&self.path),
        );
        write!(
            f,
            "{HEADER}extra {extra}\nindex {}\n{path}\n{}",
            self.record.seq, self.note
        )
    }
}

impl Proof {
    /// From the text after its header.
    fn parse(text: &str) -> Option<Self> {
        let (head, note) = text.split_once("\n\n")?;
        let mut lines = head.split('\n');
        let record = Record::parse(
            &STANDARD
                .decode(lines.next()?.strip_prefix("extra ")?)
                .ok()?,
        )?;
        (decimal(lines.next()?.strip_prefix("index ")?)? == record.seq).then_some(())?;
        let note = Note::parse(&format!("{}\n", note.trim_end_matches('\n')))?;
        Some(Self {
            record,
            path: lines.map(from_base64).collect::<Option<_>>()?,
            checkpoint: note.checkpoint()?,
            note,
        })
    }

    fn holds(&self) -> bool {
        includes(
            self.checkpoint.tree(),
            self.record.seq,
            leaf_hash(self.record.line.as_bytes()),
            &self.path,
        )
    }
}

/// What a pass over the log notes, to choose a checkpoint by.
#[derive(Default)]
struct Sighted {
    last_checkpoint: Vec<u8>,
    /// The last few checkpoints that were cosigned, each with all its cosignatures.
    cosigned: Vec<Note>,
    /// The lines by which a holder of an earlier key comes to trust the last.
    handovers: Vec<Record>,
    has_begun: bool,
}

impl Sighted {
    const MAX_COSIGNED: usize = 64;

    fn see(&mut self, kind: &str, line: &[u8]) {
        if kind == "checkpoint" {
            line.clone_into(&mut self.last_checkpoint);
        } else if kind == "cosignature" {
            Fields::of(line)
                .note
                .and_then(|note| Note::parse(&note))
                .into_iter()
                .for_each(|note| self.cosign(note));
        } else if (kind == "key" || !self.has_begun) && !Fields::of(line).handovers.is_empty() {
            self.handovers.extend(Record::parse(line));
        }
        self.has_begun = true;
    }

    fn cosign(&mut self, mut note: Note) {
        if let Some(same) = self
            .cosigned
            .iter_mut()
            .find(|known| known.text == note.text)
        {
            note.signatures
                .retain(|new| !same.signatures.iter().any(|known| known.has_same_key(new)));
            return same.signatures.append(&mut note.signatures);
        }
        self.cosigned.push(note);
        self.cosigned
            .drain(..self.cosigned.len().saturating_sub(Self::MAX_COSIGNED));
    }
}

/// The story of record `seq` and its proofs, or none if no checkpoint covers it yet.
pub fn prove(source: &Source, seq: u64) -> io::Result<(Story, Vec<Proof>)> {
    let mut sighted = Sighted::default();
    let story = Story::read(source, seq, |head, line| sighted.see(head.kind, line))?;
    let newest = Fields::of(&sighted.last_checkpoint)
        .note
        .and_then(|note| Note::parse(&note));
    let Some((signed, newest)) = newest
        .and_then(|note| Some((note.checkpoint()?, note)))
        .filter(|(signed, _)| signed.size > story.subject.seq)
    else {
        return Ok((story, Vec::new()));
    };
    let handovers = sighted
        .handovers
        .iter()
        .filter(|line| story.records().all(|record| record.seq != line.seq));
    let records: Vec<&Record> = story
        .records()
        .chain(handovers)
        .filter(|record| record.seq < signed.size)
        .collect();
    let (first, last) = records.iter().fold((u64::MAX, 0), |(first, last), record| {
        (first.min(record.seq), last.max(record.seq))
    });
    let covering = |note: Note| {
        Some((
            note.checkpoint()
                .filter(|seen| seen.size > last && seen.origin == signed.origin)?,
            note,
        ))
    };
    let best = sighted
        .cosigned
        .into_iter()
        .filter_map(covering)
        .max_by_key(|(_, note)| note.signatures.len());
    let (checkpoint, note) = best.unwrap_or((signed, newest));

    let damaged =
        || io::Error::other("it does not match its own checkpoint; run `ravenclaws audit verify`");
    let shapes: Vec<_> = records
        .iter()
        .map(|record| inclusion(record.seq, checkpoint.size))
        .collect();
    let mut lines = source.lines_near(first)?;
    lines.advance()?;
    let mut gatherer = Gatherer::new(
        Chain::before(&lines.line).map_err(|_| damaged())?.tree,
        &shapes,
    );
    gatherer.push(leaf_hash(&lines.line));
    while gatherer.tree.size() < checkpoint.size && lines.advance()? {
        gatherer.push(leaf_hash(&lines.line));
    }
    let size = records
        .iter()
        .map(|record| record.line.len() * 4 / 3 + 4096)
        .sum::<usize>()
        + records.len() * note.to_string().len();
    if size > MAX_BYTES {
        return Err(io::Error::other(format!(
            "the bundle would pass {} MiB",
            MAX_BYTES >> 20
        )));
    }
    let proof = |(record, shape): (&Record, _)| {
        let (record, note, checkpoint) = (record.clone(), note.clone(), checkpoint.clone());
        Some(Proof {
            record,
            path: gatherer.proof(shape)?,
            note,
            checkpoint,
        })
        .filter(Proof::holds)
    };
    let proofs = records
        .into_iter()
        .zip(&shapes)
        .map(proof)
        .collect::<Option<_>>()
        .ok_or_else(damaged)?;
    Ok((story, proofs))
}

/// The proofs of a bundle, once all hold. `key` is trusted for the first proof's log, and `inner_key` for any other.
pub fn check(
    text: &str,
    key: &Vkey,
    inner_key: &Vkey,
    demand: &Demand,
) -> Result<Vec<Proof>, String> {
    let text = format!("\n{text}");
    let pieces = text
        .strip_prefix(&format!("\n{HEADER}"))
        .ok_or("it is not a bundle of proofs")?;
    let parse =
        |(index, text)| Proof::parse(text).ok_or_else(|| format!("proof {} is damaged", index + 1));
    let proofs: Vec<Proof> = pieces
        .split(&format!("\n{HEADER}"))
        .enumerate()
        .map(parse)
        .collect::<Result<_, _>>()?;
    let mut trusted: HashMap<&str, Trust> = HashMap::new();
    for Proof {
        record,
        checkpoint: Checkpoint { origin, .. },
        ..
    } in &proofs
    {
        let first_key = if *origin == proofs[0].checkpoint.origin {
            key
        } else {
            inner_key
        };
        let trust = trusted
            .entry(origin)
            .or_insert_with(|| Trust::new(first_key));
        if matches!(&*record.kind, "start" | "segment" | "key") {
            trust.follow(&record.get::<Vec<String>>("handovers").unwrap_or_default());
        }
    }
    let mut checked = None;
    for (index, proof) in proofs.iter().enumerate() {
        let (origin, wrong) = (&proof.checkpoint.origin, |why: &str| {
            format!("proof {} (seq {}): {why}", index + 1, proof.record.seq)
        });
        if checked.replace(&proof.note) != Some(&proof.note) {
            let trust = &trusted[origin.as_str()];
            if !proof.note.is_signed_by(&trust.key) {
                return Err(wrong(&format!(
                    "its checkpoint is not signed by {}",
                    trust.key.name
                )));
            }
            demand
                .witnessed(std::iter::repeat(Some(&proof.note)))
                .map_err(|why| wrong(&why))?;
        }
        if !proof.holds() {
            return Err(wrong(
                "its record is not in the log that the checkpoint stands for",
            ));
        }
    }
    let by_place: HashMap<_, _> = proofs
        .iter()
        .map(|proof| ((proof.checkpoint.origin.clone(), proof.record.seq), proof))
        .collect();
    let find = |origin: &str, seq| by_place.get(&(origin.to_owned(), seq));
    let link = |result: &Proof| {
        let Position { origin, seq } = result
            .record
            .get("inner")
            .filter(|_| result.record.kind == "result")?;
        super::chained::difference(
            &find(&result.checkpoint.origin, result.record.subject()?)?.record,
            &find(&origin, seq)?.record,
        )
    };
    proofs.iter().find_map(link).map_or(Ok(()), Err)?;
    Ok(proofs)
}
