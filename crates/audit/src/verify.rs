//! Checks a log from public things alone: a verifier key, and any checkpoints known from elsewhere.

use std::io;

use ravenclaws_config::audit::Vkey;
use serde::{Deserialize, Serialize};

use super::chain::{Break, Chain, FORMAT, Fields, Head, LINE_BYTES, is_bookkeeping};
use super::files::Lines;
use super::kept::Kept;
use super::note::{Checkpoint, Note, Trust};
use super::tree::leaf_hash;

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Verdict {
    /// Every line is signed for, and the log reaches every checkpoint known.
    Intact { lines: u64 },
    /// The first `signed` lines are intact; nothing vouches for the rest.
    UnsignedEnd { lines: u64, signed: u64 },
    /// `line` counts from 1, through all segments, pruned ones too.
    Tampered { line: u64, reason: String },
}

pub struct Report {
    pub verdict: Verdict,
    pub origin: String,
    /// The `seq` of the first line that is there.
    pub first: u64,
    /// How many lines lead up to the last one that a witness needs to see, its own included.
    pub news: u64,
    pub trust: Trust,
}

impl Report {
    /// A log is pruned only behind the checkpoint that its owner keeps. Without this check, a retired key could put a
    /// log that starts later in its place. `kept` must have been read after the log.
    pub fn starting_by(mut self, kept: &[Kept]) -> Self {
        let newest = kept
            .iter()
            .filter(|kept| kept.is_of(&self.origin))
            .map(Kept::size)
            .max();
        if newest.is_some_and(|size| size < self.first)
            && !matches!(self.verdict, Verdict::Tampered { .. })
        {
            self.verdict = tampered(
                self.first + 1,
                "it starts after the kept checkpoint, so the log was replaced",
            );
        }
        self
    }
}

struct Verifier {
    chain: Chain,
    trust: Trust,
    /// Those that are still to be met.
    known: Vec<Checkpoint>,
    /// How many lines the trusted key has signed for.
    signed: u64,
    /// The first checkpoint in another key's name, until the trusted key signs for it.
    foreign: Option<Verdict>,
    /// The lines that `prune` records give up, and as many of them as are signed for.
    given_up: u64,
    pruned: u64,
    news: u64,
}

fn tampered(line: u64, reason: impl ToString) -> Verdict {
    Verdict::Tampered {
        line,
        reason: reason.to_string(),
    }
}

/// `known` gives the checkpoints that a log of some origin must hold. On a live log, they must have been read before `lines` was opened.
pub fn verify(
    mut lines: Lines,
    key: &Vkey,
    known: impl FnOnce(Option<&str>) -> Vec<Checkpoint>,
) -> io::Result<Report> {
    let has_line = lines.advance()?;
    let opening = Fields::of(&lines.line);
    let before = if has_line {
        Chain::before(&lines.line)
    } else {
        Ok(Chain::default())
    };
    let chain = before.as_ref().cloned().unwrap_or_default();
    let (first, mut trust, mut known) = (
        chain.len(),
        Trust::new(key),
        known(opening.origin.as_deref()),
    );
    trust.follow(&opening.handovers);
    known.retain(|known| known.size >= first || *known.origin != *chain.origin);
    let mut verifier = Verifier {
        chain,
        trust,
        known,
        signed: 0,
        foreign: None,
        given_up: 0,
        pruned: 0,
        news: 0,
    };
    let broken = match (conversion(&lines.line), before) {
        (Some(how), _) => Some(tampered(
            first + 1,
            format!("{how}, which changes every hash; copy the log byte for byte"),
        )),
        (None, Err(why)) => Some(tampered(1, why)),
        (None, Ok(_)) if has_line => verifier.read(&mut lines)?,
        (None, Ok(_)) => None,
    };
    let verdict = broken.unwrap_or_else(|| verifier.at_end(first, &lines));
    if let Some(format) = opening
        .format
        .filter(|format| *format > FORMAT && verifier.signed > 0)
    {
        return Err(io::Error::other(format!(
            "it has format {format}, which needs a later ravenclaws"
        )));
    }
    Ok(Report {
        verdict,
        origin: verifier.chain.origin.to_string(),
        first,
        news: verifier.news,
        trust: verifier.trust,
    })
}

/// What an editor or git may have done to the whole file.
fn conversion(first_line: &[u8]) -> Option<&'static str> {
    let marked = encoding_rs::Encoding::for_bom(first_line)
        .map(|_| "the file was saved with a byte order mark");
    marked.or_else(|| {
        first_line
            .contains(&b'\r')
            .then_some("its line endings were converted to CRLF or CR")
    })
}

impl Verifier {
    /// Reads from the line in hand to the end, or to the first that is wrong.
    fn read(&mut self, lines: &mut Lines) -> io::Result<Option<Verdict>> {
        loop {
            let number = self.chain.len() + 1;
            let signed = match self.accept(&lines.line) {
                Ok(signed) => signed,
                Err(Break::Link) if number > 1 && self.is_as_written(lines)? => {
                    return Ok(Some(tampered(
                        number - 1,
                        "it was changed: the next line holds another hash of it",
                    )));
                }
                Err(why) => return Ok(Some(tampered(number, why))),
            };
            let mut due = self.known.extract_if(.., |known| known.size + 1 == number);
            if due.any(|known| Some(known) != signed.as_ref().and_then(Note::checkpoint)) {
                return Ok(Some(tampered(
                    number,
                    "it is not the checkpoint known for this place, so the log was rewritten",
                )));
            }
            drop(due);
            if !lines.advance()? {
                return Ok(None);
            }
        }
    }

    fn accept(&mut self, line: &[u8]) -> Result<Option<Note>, Break> {
        let head = Head::of(line).ok_or(Break::Shape)?;
        let note = self.chain.accept(head, line)?;
        match (head.kind, &note) {
            (_, Some(note)) if note.is_signed_by(&self.trust.key) => {
                (self.signed, self.pruned, self.foreign) = (self.chain.len(), self.given_up, None);
            }
            (_, Some(note)) if self.signed > 0 || note.signature_of(&self.trust.key).is_some() => {
                return Err(Break::Signature);
            }
            (_, Some(note)) => {
                let why = || {
                    format!(
                        "it is signed by {}, and the key signs for no part of this log",
                        note.signatures[0].name
                    )
                };
                self.foreign
                    .get_or_insert_with(|| tampered(head.seq + 1, why()));
            }
            ("key", _) => self.trust.follow(&Fields::of(line).handovers),
            ("prune", _) => self.given_up = self.given_up.max(Fields::of(line).before.unwrap_or(0)),
            _ => {}
        }
        if note.is_none() && !(is_bookkeeping(head.kind) && has_one_type(line)) {
            self.news = self.chain.len();
        }
        Ok(note)
    }

    /// A broken link has two ends. If something else vouches for the line in hand, the one before it was changed.
    fn is_as_written(&self, lines: &mut Lines) -> io::Result<bool> {
        let is_checkpoint = Head::of(&lines.line).is_some_and(|head| head.kind == "checkpoint");
        if let Some(claimed) = Fields::of(&lines.line)
            .note
            .filter(|_| is_checkpoint)
            .and_then(|note| Checkpoint::claimed_by(&note))
        {
            return Ok(claimed.root != self.chain.tree.root());
        }
        let hash = leaf_hash(&lines.line);
        lines.advance()?;
        Ok(Head::of(&lines.line).is_some_and(|head| head.links_to(&hash)))
    }

    fn at_end(&mut self, first: u64, lines: &Lines) -> Verdict {
        let whole = self.chain.len();
        if let Some(foreign) = self.foreign.take() {
            foreign
        } else if first > self.pruned {
            let why = format!(
                "all from here to line {first} is missing, and no `prune` record gives it up; the log's segments must lie beside it"
            );
            tampered(self.pruned + 1, why)
        } else if lines.line.len() > LINE_BYTES {
            tampered(
                whole + 1,
                format!(
                    "it is longer than {} MiB, which no record is",
                    LINE_BYTES >> 20
                ),
            )
        } else if lines.is_broken_off() {
            tampered(whole + 1, "it is not a whole line")
        } else if let Some(missed) = self.known.iter().max_by_key(|known| known.size) {
            match whole > 0 && *missed.origin != *self.chain.origin {
                true => tampered(
                    first + 1,
                    format!(
                        "it begins another log than {}, of which a checkpoint is known",
                        missed.origin
                    ),
                ),
                false => tampered(
                    whole + 1,
                    format!(
                        "the log is cut here, but a checkpoint shows that it had {} lines",
                        missed.size + 1
                    ),
                ),
            }
        } else if self.signed == whole && whole > 0 && lines.line.is_empty() {
            Verdict::Intact { lines: whole }
        } else {
            Verdict::UnsignedEnd {
                lines: whole + u64::from(!lines.line.is_empty()),
                signed: self.signed,
            }
        }
    }
}

/// A second `type` would make a line pass for bookkeeping here, and for a call in other JSON readers.
fn has_one_type(line: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Typed {
        #[serde(rename = "type")]
        _kind: String,
    }
    serde_json::from_slice::<Typed>(line).is_ok()
}
