//! Checks a log from public things alone: a verifier key, and any checkpoints known from elsewhere.

use std::io::{self, BufRead};

use serde::Serialize;

use super::chain::{Break, Chain, FORMAT, Fields, Head, links_to, read_line};
use super::note::{Checkpoint, VerifierKey};
use super::tree::leaf_hash;

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Verdict {
    /// Every line is signed for, and the log reaches every checkpoint known.
    Intact { lines: u64 },
    /// The first `signed` lines are intact; nothing vouches for the rest.
    UnsignedEnd { lines: u64, signed: u64 },
    /// `line` counts from 1.
    Tampered { line: u64, reason: String },
}

/// `known` gives the checkpoints that a log of some origin must hold. It is asked after the first line is
/// read and before the rest, so on a live log they can only lie behind the end.
pub fn verify(
    mut log: impl BufRead,
    key: &VerifierKey,
    known: impl FnOnce(Option<&str>) -> Vec<Checkpoint>,
) -> io::Result<Verdict> {
    let tampered = |line: u64, reason: String| Ok(Verdict::Tampered { line, reason });
    let (mut chain, mut line) = (Chain::default(), Vec::new());
    let mut is_whole = read_line(&mut log, &mut line)?;
    let first = Fields::of(&line);
    let mut known = known(first.origin.as_deref());
    while is_whole {
        let number = chain.len() + 1;
        match chain.accept(&line, key) {
            Ok(signed) => {
                if known.extract_if(.., |known| known.size + 1 == number).any(|known| Some(known) != signed) {
                    return tampered(
                        number,
                        "it is not the checkpoint known for this place, so the log was rewritten".into(),
                    );
                }
            }
            Err(Break::Link) if number > 1 && is_as_written(&line, &mut log, &chain)? => {
                return tampered(number - 1, "it was changed: the next line holds another hash of it".into());
            }
            Err(why) => return tampered(number, why.to_string()),
        }
        is_whole = read_line(&mut log, &mut line)?;
    }
    if let Some(missed) = known.iter().map(|known| known.size + 1).max() {
        return tampered(
            chain.len() + 1,
            format!("the log is cut here, but a checkpoint shows that it had {missed} lines"),
        );
    }
    if let Some(format) = first.format.filter(|format| *format > FORMAT && chain.signed > 0) {
        return Err(io::Error::other(format!("it has format {format}, which needs a later ravenclaws")));
    }
    let lines = chain.len() + u64::from(!line.is_empty());
    Ok(if lines > 0 && chain.signed == lines {
        Verdict::Intact { lines }
    } else {
        Verdict::UnsignedEnd { lines, signed: chain.signed }
    })
}

/// A broken link has two ends. If something else vouches for `line`, the line before it is the one that was changed.
fn is_as_written(line: &[u8], log: &mut impl BufRead, chain: &Chain) -> io::Result<bool> {
    if let Some(checkpoint) = Fields::of(line).note.and_then(|note| Checkpoint::claimed_by(&note)) {
        return Ok(checkpoint.root != chain.tree.root());
    }
    let mut next = Vec::new();
    read_line(log, &mut next)?;
    Ok(Head::of(&next).is_some_and(|head| links_to(&head, &leaf_hash(line))))
}
