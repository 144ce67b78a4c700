//! Verifying a log where it was written, with the checkpoints that are kept there, and saying what was found.

use std::io;

use ravenclaws_config::audit::Vkey;
use ravenclaws_store::State;

use super::{Checkpoint, Kept, Keys, Note, Report, Source, Verdict, verify};

/// Pruning can take a segment from under a reader, who then starts again.
const MAX_TRIES: usize = 5;

/// Verifies `log` against the checkpoints that this user keeps of it, and `more`.
pub fn verify_as_owner(
    state: &State,
    log: &Source,
    key: &Vkey,
    more: &[Checkpoint],
) -> io::Result<Report> {
    let attempt = || {
        let (at_path, all) = (Kept::load(state, &log.path)?, Kept::all(state));
        // Someone else's log may lie where one of ours once did.
        let is_ours = Keys::load(state)
            .ok()
            .flatten()
            .is_some_and(|keys| keys.generations.iter().any(|own| own.verifier == *key));
        let is_of_key =
            |kept: &Kept| Note::parse(&kept.note).is_some_and(|note| note.is_signed_by(key));
        verify(log.lines()?, key, |origin| {
            let of_origin = all
                .into_iter()
                .filter(|kept| origin.is_some_and(|origin| kept.is_of(origin)));
            let kept = of_origin
                .chain(at_path.filter(|kept| is_ours || origin.is_none() || is_of_key(kept)));
            kept.filter_map(|kept| kept.checkpoint())
                .chain(more.iter().cloned())
                .collect()
        })
    };
    let is_pruned = |report: &io::Result<Report>| {
        report
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    let report = (1..MAX_TRIES)
        .map(|_| attempt())
        .find(|report| !is_pruned(report))
        .unwrap_or_else(attempt);
    Ok(report?.starting_by(&Kept::all(state)))
}

impl Report {
    pub fn describe(&self, log: &Source) -> String {
        let Self {
            verdict,
            first,
            trust,
            ..
        } = self;
        let pruned = if *first > 0 {
            format!(" (the first {first} are pruned)")
        } else {
            String::new()
        };
        match verdict {
            Verdict::Intact { lines } => {
                format!(
                    "intact: all {lines} lines are signed for by {}{pruned}",
                    trust.key.name
                )
            }
            Verdict::UnsignedEnd { lines: 0, .. } => "it is empty, and proves nothing".into(),
            Verdict::UnsignedEnd { lines, signed } => format!(
                "unsigned end: {signed} of {lines} lines are signed for{pruned}; a run is still writing, or was killed, or lines were added"
            ),
            Verdict::Tampered { line, reason } => {
                let file = log
                    .starts()
                    .unwrap_or_default()
                    .into_iter()
                    .rfind(|(start, _)| start < line);
                let file = file.filter(|(start, path)| *start > 0 || *path != log.path);
                let place = file.map(|(start, path)| {
                    format!(
                        ", line {} of {}",
                        line - start,
                        path.file_name().unwrap_or_default().display()
                    )
                });
                format!(
                    "TAMPERED at line {line} (seq {}{}): {reason}",
                    line - 1,
                    place.unwrap_or_default()
                )
            }
        }
    }
}
