//! Deletes a log's oldest segments. A signed `prune` record comes first, by which a verifier tells this from a theft.

use std::io;

use ravenclaws_protocol::lock;
use serde_json::json;

use super::kept::{Kept, log_key};
use super::log::Log;
use super::record::{members, now};
use super::verify::{Verdict, verify};

/// What pruning did.
#[derive(Debug, Default, serde::Serialize)]
pub struct Pruned {
    pub segments: usize,
    /// Segments that were due, and stay since a witness needs them for its next proof.
    pub held_for_witnesses: usize,
    /// Another process was in the way, so nothing was deleted.
    #[serde(skip)]
    pub was_busy: bool,
}

impl Log {
    /// Leaves `keep` full segments.
    pub async fn prune(&self, keep: u32) -> io::Result<Pruned> {
        let (state, source) = (&self.shared.state, &self.shared.source);
        let busy = Pruned {
            was_busy: true,
            ..Pruned::default()
        };
        let Some(_guard) =
            state.try_lock(&format!("checkpoints/{}.prune", log_key(&source.path)))?
        else {
            return Ok(busy);
        };
        let starts = source.starts()?;
        let due = starts.len().saturating_sub(keep as usize + 1);
        let witnessed = self.witnessed_by_all();
        let segments = starts
            .iter()
            .skip(1)
            .take(due)
            .take_while(|(end, _)| witnessed.is_none_or(|size| *end <= size))
            .count();
        if segments > 0 {
            self.check_whole().await?;
            let details = members(&json!({"before": starts[segments].0, "segments": segments}));
            let record = self
                .append(self.draft("prune", &now(), &details))
                .await
                .map_err(io::Error::other)?;
            self.settle().await.map_err(io::Error::other)?;
            // Another writer may have signed for the record, and not yet kept its checkpoint; or set the log aside.
            let is_kept =
                Kept::load(state, &source.path)?.is_some_and(|kept| kept.size() > record.seq);
            if !is_kept || !source.starts()?.starts_with(&starts[..segments]) {
                return Ok(busy);
            }
            starts[..segments]
                .iter()
                .try_for_each(|(_, path)| std::fs::remove_file(path))?;
        }
        Ok(Pruned {
            segments,
            held_for_witnesses: due - segments,
            was_busy: false,
        })
    }

    /// Pruning a log that was tampered with would destroy the evidence, and leave one that verifies.
    async fn check_whole(&self) -> io::Result<()> {
        let (source, key) = (
            self.shared.source.clone(),
            lock(&self.shared.writer).keys.generations[0]
                .verifier
                .clone(),
        );
        let kept = Kept::load(&self.shared.state, &source.path)?.and_then(|kept| kept.checkpoint());
        let check = move || verify(source.lines()?, &key, |_| kept.into_iter().collect());
        match tokio::task::spawn_blocking(check)
            .await??
            .starting_by(&Kept::all(&self.shared.state))
            .verdict
        {
            Verdict::Tampered { line, reason } => Err(io::Error::other(format!(
                "IT WAS TAMPERED WITH at line {line}: {reason}; all of it stays, as evidence"
            ))),
            _ => Ok(()),
        }
    }
}
