//! Deletes a log's oldest segments.
//!
//! A signed `prune` record is on disk before anything is deleted, so that a verifier can tell
//! pruning from theft.

use std::{fs, io};

use ravenclaws_protocol::lock;
use serde::Serialize;
use tokio::task::spawn_blocking;

use crate::log::Log;
use crate::record::{PruneRecord, Record};
use crate::saved_checkpoint::{SavedCheckpoint, state_key};
use crate::verify::{LogIntegrity, verify};

/// What pruning did.
#[derive(Debug, Default, Serialize)]
pub struct PruneReport {
    /// How many segments were deleted.
    pub segments: usize,
    /// How many segments were due, but stay because a witness needs them for its next proof.
    pub held_for_witnesses: usize,
    /// Another process was in the way, so nothing was deleted.
    #[serde(skip)]
    pub was_busy: bool,
}

impl PruneReport {
    fn busy() -> Self {
        Self {
            was_busy: true,
            ..Self::default()
        }
    }
}

impl Log {
    /// Deletes all but the newest `keep` full segments.
    pub async fn prune(&self, keep: u32) -> io::Result<PruneReport> {
        let state = &self.shared.state;
        let files = &self.shared.files;
        let lock_name = format!("checkpoints/{}.prune", state_key(&files.path));
        let Some(_guard) = state.try_lock(&lock_name)? else {
            return Ok(PruneReport::busy());
        };

        // The active file is kept as well. Each segment ends where the next file starts.
        let starts = files.file_starts()?;
        let due = starts.len().saturating_sub(keep as usize + 1);
        let witnessed = self.lines_witnessed_by_all();
        let segments = starts
            .iter()
            .skip(1)
            .take(due)
            .take_while(|next| witnessed.is_none_or(|lines| next.first_seq <= lines))
            .count();

        if segments > 0 {
            self.verify_before_pruning().await?;
            let before = starts[segments].first_seq;
            let record_seq = self
                .record_pruning(PruneRecord { before, segments })
                .await?;

            // Another writer may have signed for the record and not yet saved its checkpoint, or
            // may have quarantined the log.
            let to_delete = &starts[..segments];
            let saved = SavedCheckpoint::load(state, &files.path)?;
            let is_saved = saved.is_some_and(|saved| saved.size() > record_seq);
            if !is_saved || !files.file_starts()?.starts_with(to_delete) {
                return Ok(PruneReport::busy());
            }

            for segment in to_delete {
                fs::remove_file(&segment.path)?;
            }
        }

        Ok(PruneReport {
            segments,
            held_for_witnesses: due - segments,
            was_busy: false,
        })
    }

    /// Puts the record under a checkpoint that is on disk, and returns the record's `seq`.
    async fn record_pruning(&self, prune: PruneRecord) -> io::Result<u64> {
        let record = self.encode_unredacted(&Record::Prune(prune));
        let written = self.append(record).await.map_err(io::Error::other)?;
        self.flush().await.map_err(io::Error::other)?;
        Ok(written.seq)
    }

    /// Pruning a log that was tampered with would destroy the evidence, and leave a log that
    /// verifies.
    async fn verify_before_pruning(&self) -> io::Result<()> {
        let state = &self.shared.state;
        let files = self.shared.files.clone();
        let first_key = lock(&self.shared.writer).keys.generations[0]
            .verifier
            .clone();
        let saved = SavedCheckpoint::load(state, &files.path)?.and_then(|saved| saved.checkpoint());

        let check = move || verify(files.lines()?, &first_key, |_| Vec::from_iter(saved));
        let mut report = spawn_blocking(check).await??;
        report.check_start(&SavedCheckpoint::all(state));

        if let LogIntegrity::Tampered { line, reason } = report.verdict {
            return Err(io::Error::other(format!(
                "IT WAS TAMPERED WITH at line {line}: {reason}; all of it stays, as evidence"
            )));
        }
        Ok(())
    }
}
