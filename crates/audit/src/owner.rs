//! Verifies a log where it was written, against the checkpoints that are saved there, and says
//! what was found.

use std::io;

use ravenclaws_config::audit::Vkey;
use ravenclaws_store::StateFolder;

use crate::{
    Checkpoint, LogFiles, LogIntegrity, SavedCheckpoint, SignedNote, SigningKeys, VerifyReport,
    verify,
};

/// Pruning can take a segment from under a reader, who then starts again.
const MAX_ATTEMPTS: usize = 5;

/// Verifies `log` against the checkpoints that this user has saved of it, and against `more`.
pub fn verify_as_owner(
    state: &StateFolder,
    log: &LogFiles,
    key: &Vkey,
    more: &[Checkpoint],
) -> io::Result<VerifyReport> {
    let mut attempts = 1;
    let mut report = loop {
        match verify_once(state, log, key, more) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && attempts < MAX_ATTEMPTS => {
                attempts += 1
            }
            result => break result?,
        }
    };
    report.check_start(&SavedCheckpoint::all(state));
    Ok(report)
}

fn verify_once(
    state: &StateFolder,
    log: &LogFiles,
    key: &Vkey,
    more: &[Checkpoint],
) -> io::Result<VerifyReport> {
    let saved_for_path = SavedCheckpoint::load(state, &log.path)?;
    let all_saved = SavedCheckpoint::all(state);
    let is_our_key = match SigningKeys::load(state) {
        Ok(Some(keys)) => keys.generations.iter().any(|own| own.verifier == *key),
        _ => false,
    };

    verify(log.lines()?, key, |origin| {
        let mut relevant = all_saved;
        relevant.retain(|saved| origin.is_some_and(|origin| saved.has_origin(origin)));

        // Someone else's log may lie where one of ours once did.
        if let Some(saved) = saved_for_path
            && (is_our_key || origin.is_none() || is_signed_by(&saved, key))
        {
            relevant.push(saved);
        }

        let mut known: Vec<_> = relevant
            .iter()
            .filter_map(SavedCheckpoint::checkpoint)
            .collect();
        known.extend_from_slice(more);
        known
    })
}

fn is_signed_by(saved: &SavedCheckpoint, key: &Vkey) -> bool {
    SignedNote::parse(&saved.note).is_some_and(|note| note.is_signed_by(key))
}

impl VerifyReport {
    /// The verdict as a sentence for the user.
    pub fn describe(&self, log: &LogFiles) -> String {
        let pruned = if self.first_seq > 0 {
            format!(" (the first {} are pruned)", self.first_seq)
        } else {
            String::new()
        };

        match &self.verdict {
            LogIntegrity::Intact { lines } => {
                let signer = &self.trust.key.name;
                format!("intact: all {lines} lines are signed for by {signer}{pruned}")
            }
            LogIntegrity::UnsignedEnd { lines: 0, .. } => "it is empty, and proves nothing".into(),
            LogIntegrity::UnsignedEnd { lines, signed } => format!(
                "unsigned end: {signed} of {lines} lines are signed for{pruned}; \
                 a run is still writing, or was killed, or lines were added"
            ),
            LogIntegrity::Tampered { line, reason } => {
                let seq = line - 1;
                let location = locate_in_file(log, *line).unwrap_or_default();
                format!("TAMPERED at line {line} (seq {seq}{location}): {reason}")
            }
        }
    }
}

/// Says which line of which file `line` is, unless the log is a single file.
fn locate_in_file(log: &LogFiles, line: u64) -> Option<String> {
    let starts = log.file_starts().ok()?;
    let file = starts.iter().rfind(|file| file.first_seq < line)?;
    if file.first_seq == 0 && file.path == log.path {
        return None;
    }
    let name = file.path.file_name().unwrap_or_default().display();
    Some(format!(", line {} of {name}", line - file.first_seq))
}
