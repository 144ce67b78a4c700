//! Which witnesses a verifier insists on, and how much of a log or a proof they have seen.

use std::collections::BTreeMap;
use std::io;

use ravenclaws_config::audit::Vkey;

use crate::chain::{Fields, Head};
use crate::files::Lines;
use crate::note::{Checkpoint, Note};

/// Keys of one name are one witness, which must have cosigned with each of them.
pub struct Demand {
    pub keys: Vec<Vkey>,
    /// How many witnesses are enough; `None` means all.
    pub quorum: Option<usize>,
}

impl Demand {
    /// For each key, the largest checkpoint of the log that bears its name: in a `cosignature` record, or among `others`.
    /// A checkpoint vouches for all before it, so only these need checking.
    pub fn newest(&self, mut lines: Lines, others: &[Note]) -> io::Result<Vec<Option<Note>>> {
        let mut newest: Vec<Option<(u64, Note)>> = vec![None; self.keys.len()];
        let origin = if !self.keys.is_empty() && lines.advance()? {
            Fields::of(&lines.line).origin
        } else {
            None
        };
        let mut consider = |note: &Note| {
            let Some(Checkpoint { size, .. }) = note
                .checkpoint()
                .filter(|claimed| Some(&claimed.origin) == origin.as_ref())
            else {
                return;
            };
            for (_, best) in self
                .keys
                .iter()
                .zip(&mut newest)
                .filter(|(key, _)| note.signature_of(key).is_some())
            {
                if best.as_ref().is_none_or(|(largest, _)| *largest < size) {
                    *best = Some((size, note.clone()));
                }
            }
        };
        others.iter().for_each(&mut consider);
        while origin.is_some() && lines.advance()? {
            if Head::of(&lines.line).is_some_and(|head| head.kind == "cosignature") {
                Fields::of(&lines.line)
                    .note
                    .and_then(|note| Note::parse(&note))
                    .iter()
                    .for_each(&mut consider);
            }
        }
        Ok(newest
            .into_iter()
            .map(|best| best.map(|(_, note)| note))
            .collect())
    }

    pub fn witnesses(&self) -> usize {
        self.keys
            .iter()
            .map(|key| &key.name)
            .collect::<std::collections::BTreeSet<_>>()
            .len()
    }

    /// How many lines a quorum has seen, given a note or none for each key. Fails if a cosignature is false, or too few have any.
    pub fn witnessed<'a>(
        &self,
        notes: impl IntoIterator<Item = Option<&'a Note>>,
    ) -> Result<u64, String> {
        let mut seen: BTreeMap<&str, u64> = BTreeMap::new();
        for (key, note) in self.keys.iter().zip(notes) {
            let note = note.filter(|note| note.signature_of(key).is_some());
            if note.is_some_and(|note| !note.is_signed_by(key)) {
                return Err(format!("the cosignature of {} is forged", key.name));
            }
            let size = note
                .and_then(Note::checkpoint)
                .map_or(0, |checkpoint| checkpoint.size);
            seen.entry(&key.name)
                .and_modify(|least| *least = size.min(*least))
                .or_insert(size);
        }
        let mut sizes: Vec<u64> = seen.values().copied().collect();
        sizes.sort_unstable();
        let enough = sizes
            .iter()
            .rev()
            .take(self.quorum.unwrap_or(usize::MAX))
            .min()
            .copied()
            .unwrap_or(u64::MAX);
        let absent: Vec<&str> = seen
            .iter()
            .filter(|(_, size)| **size == 0)
            .map(|(name, _)| *name)
            .collect();
        if enough == 0 {
            Err(format!("it has no cosignature of {}", absent.join(" or ")))
        } else {
            Ok(enough)
        }
    }
}
