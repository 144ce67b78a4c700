//! Which witnesses a verifier insists on, and how much of a log or a proof they have seen.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use ravenclaws_config::audit::Vkey;

use crate::chain::{ChainMembers, LineHead};
use crate::files::LogLines;
use crate::note::SignedNote;
use crate::record::RecordKind;

/// The witnesses whose cosignatures a verifier demands.
pub struct WitnessPolicy {
    /// Keys of one name are one witness, which must have cosigned with each of them.
    pub keys: Vec<Vkey>,
    /// How many witnesses are enough; `None` means all.
    pub quorum: Option<usize>,
}

/// The largest checkpoint so far that bears some key's name.
#[derive(Clone)]
struct LargestCheckpoint {
    size: u64,
    note: SignedNote,
}

impl WitnessPolicy {
    /// For each key, the largest checkpoint of the log that bears its name, in a `cosignature`
    /// record or among `others`. A checkpoint vouches for all before it, so only these need
    /// checking.
    pub fn newest_cosigned(
        &self,
        mut lines: LogLines,
        others: &[SignedNote],
    ) -> io::Result<Vec<Option<SignedNote>>> {
        let mut largest = vec![None; self.keys.len()];
        if !self.keys.is_empty()
            && lines.advance()?
            && let Some(origin) = ChainMembers::parse(&lines.line).origin
        {
            for note in others {
                self.keep_if_larger(&mut largest, &origin, note);
            }
            while lines.advance()? {
                if let Some(head) = LineHead::parse(&lines.line)
                    && head.kind == RecordKind::Cosignature
                    && let Some(note) = ChainMembers::parse(&lines.line).signed_note()
                {
                    self.keep_if_larger(&mut largest, &origin, &note);
                }
            }
        }
        Ok(largest.into_iter().map(|found| Some(found?.note)).collect())
    }

    fn keep_if_larger(
        &self,
        largest: &mut [Option<LargestCheckpoint>],
        origin: &str,
        note: &SignedNote,
    ) {
        let Some(checkpoint) = note.checkpoint() else {
            return;
        };
        if checkpoint.origin != origin {
            return;
        }

        for (key, best) in self.keys.iter().zip(largest) {
            let is_larger = best.as_ref().is_none_or(|best| best.size < checkpoint.size);
            if is_larger && note.signature_of(key).is_some() {
                *best = Some(LargestCheckpoint {
                    size: checkpoint.size,
                    note: note.clone(),
                });
            }
        }
    }

    pub fn witness_count(&self) -> usize {
        let names: BTreeSet<_> = self.keys.iter().map(|key| &key.name).collect();
        names.len()
    }

    /// How many lines a quorum has seen, given a note or none for each key. This fails, with the
    /// reason to show the user, if a cosignature is false or too few witnesses have any.
    pub fn witnessed_lines<'a>(
        &self,
        notes: impl IntoIterator<Item = Option<&'a SignedNote>>,
    ) -> Result<u64, String> {
        // A witness has seen as many lines as the least of its keys has signed for.
        let mut seen_by: BTreeMap<&str, u64> = BTreeMap::new();
        for (key, note) in self.keys.iter().zip(notes) {
            let mut size = 0;
            if let Some(note) = note
                && note.signature_of(key).is_some()
            {
                if !note.is_signed_by(key) {
                    return Err(format!("the cosignature of {} is forged", key.name));
                }
                size = note.checkpoint().map_or(0, |checkpoint| checkpoint.size);
            }
            let seen = seen_by.entry(&key.name).or_insert(size);
            *seen = size.min(*seen);
        }

        // The quorum is made of the witnesses that have seen most.
        let mut sizes: Vec<u64> = seen_by.values().copied().collect();
        sizes.sort_unstable();
        let quorum = sizes
            .into_iter()
            .rev()
            .take(self.quorum.unwrap_or(usize::MAX));
        let seen_by_quorum = quorum.min().unwrap_or(u64::MAX);
        if seen_by_quorum > 0 {
            return Ok(seen_by_quorum);
        }

        let absent: Vec<&str> = seen_by
            .into_iter()
            .filter(|&(_, size)| size == 0)
            .map(|(name, _)| name)
            .collect();
        Err(format!("it has no cosignature of {}", absent.join(" or ")))
    }
}
