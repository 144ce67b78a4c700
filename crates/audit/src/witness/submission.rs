//! Submits the saved checkpoint to each witness, and records what the witness says.
//!
//! The last checkpoint that each witness has cosigned is stored in the state folder, so that all
//! writers of a log share the work, and the next proof starts there.

use std::time::Duration;
use std::{fs, io, slice};

use futures_util::future::join_all;
use ravenclaws_config::audit::Witness;
use ravenclaws_protocol::{lock, sha256_hex};
use ravenclaws_store::IfExists;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::client::{SubmitOutcome, submit};
use crate::chain::Chain;
use crate::files::LogFiles;
use crate::log::Log;
use crate::maintenance::MaintenanceTask;
use crate::note::SignedNote;
use crate::proof::{ProofBuilder, consistency_shape};
use crate::record::{CosignatureRecord, Record, UnwitnessedRecord};
use crate::saved_checkpoint::{SavedCheckpoint, state_key};
use crate::tree::{Hash, leaf_hash};

const FOLDER: &str = "witnessed";
/// How many hex digits of the hash of a witness's URL are in the name of its entry.
const URL_HASH_DIGITS: usize = 16;
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// The second attempt uses the size that the witness named in refusing the first.
const MAX_ATTEMPTS: usize = 2;

/// Which of the witnesses that are behind to contact.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WitnessSelection {
    All,
    NotFailing,
}

fn task_of(witness: &Witness) -> MaintenanceTask {
    MaintenanceTask::Witnessing {
        url: witness.url.to_string(),
    }
}

impl Log {
    /// Contacts the witnesses that have lines to see, all at once. Returns whether there were any.
    pub(crate) async fn submit_to_witnesses(
        &self,
        time_limit: Duration,
        selection: WitnessSelection,
    ) -> bool {
        let mut submissions = Vec::new();
        for witness in &self.context.settings.witnesses {
            if selection == WitnessSelection::NotFailing
                && self.shared.maintenance.is_failing(&task_of(witness))
            {
                continue;
            }
            if self.has_lines_for(witness) {
                submissions.push(self.submit_and_report(witness, time_limit));
            }
        }

        let has_submissions = !submissions.is_empty();
        join_all(submissions).await;
        has_submissions
    }

    /// The least that any witness has seen. Other configs write the same log, so their witnesses
    /// count too.
    pub(crate) fn lines_witnessed_by_all(&self) -> Option<u64> {
        let origin = lock(&self.shared.writer).chain.origin.clone();
        let mut sizes = Vec::new();
        if let Ok(entries) = fs::read_dir(self.shared.state.path(FOLDER)) {
            for entry in entries.flatten() {
                if let Some(cosigned) = SavedCheckpoint::read_file(&entry.path())
                    && cosigned.has_origin(&origin)
                {
                    sizes.push(cosigned.size());
                }
            }
        }
        for witness in &self.context.settings.witnesses {
            sizes.push(self.lines_witnessed_by(witness));
        }
        sizes.into_iter().min()
    }

    fn witness_entry_name(&self, witness: &Witness) -> String {
        let log = state_key(&self.shared.files.path);
        let url_hash = sha256_hex(witness.url.as_str());
        format!("{FOLDER}/{log}-{}", &url_hash[..URL_HASH_DIGITS])
    }

    /// The last checkpoint of this log that the witness is known to have cosigned. An entry that
    /// is lost only costs one more request.
    fn last_cosigned_by(&self, witness: &Witness) -> Option<SavedCheckpoint> {
        let Ok(Some(text)) = self.shared.state.read(&self.witness_entry_name(witness)) else {
            return None;
        };
        SavedCheckpoint::parse(&text)
            .filter(|saved| saved.has_origin(&lock(&self.shared.writer).chain.origin))
    }

    fn lines_witnessed_by(&self, witness: &Witness) -> u64 {
        self.last_cosigned_by(witness)
            .map_or(0, |saved| saved.size())
    }

    fn has_lines_for(&self, witness: &Witness) -> bool {
        let lines_to_witness = lock(&self.shared.writer).lines_to_witness;
        self.lines_witnessed_by(witness) < lines_to_witness
    }

    /// A failure is shown and recorded once, for as long as its reason stays the same.
    async fn submit_and_report(&self, witness: &Witness, time_limit: Duration) {
        let maintenance = &self.shared.maintenance;
        let reason = match timeout(time_limit, self.submit_to(witness)).await {
            Ok(Ok(())) => {
                maintenance.report_success(&task_of(witness));
                return;
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer in {} s", time_limit.as_secs()),
        };

        let name = witness.name();
        let reason = self.context.redactor.redact_text(&reason).into_owned();
        let warning = format!("the witness {name} has not cosigned the audit log: {reason}");
        if maintenance.report_failure(task_of(witness), warning) {
            self.note(&Record::Unwitnessed(UnwitnessedRecord {
                witness: name.to_string(),
                reason,
            }));
        }
    }

    async fn submit_to(&self, witness: &Witness) -> io::Result<()> {
        let state = &self.shared.state;
        let entry = self.witness_entry_name(witness);
        let _guard = loop {
            match state.try_lock(&format!("{entry}.lock"))? {
                Some(guard) => break guard,
                None => sleep(LOCK_RETRY_INTERVAL).await,
            }
        };

        let Some(newest) = SavedCheckpoint::load(state, &self.shared.files.path)? else {
            return Ok(());
        };
        // Another writer may have done the work while this one waited for the lock.
        if !self.has_lines_for(witness) {
            return Ok(());
        }

        let note = self.get_cosigned(witness, &newest).await?;
        self.record_cosignature(witness, &note).await?;

        let state = state.clone();
        let text = serde_json::to_string(&newest)?;
        spawn_blocking(move || state.write(&entry, &text, IfExists::Replace)).await?
    }

    async fn get_cosigned(
        &self,
        witness: &Witness,
        newest: &SavedCheckpoint,
    ) -> io::Result<SignedNote> {
        let last_cosigned = self.last_cosigned_by(witness);
        let mut old_size = last_cosigned.as_ref().map_or(0, SavedCheckpoint::size);

        for _ in 0..MAX_ATTEMPTS {
            if old_size > newest.size() {
                return Err(io::Error::other(format!(
                    "THE LOG WAS CUT OR REWRITTEN: \
                     the witness has seen {old_size} lines, more than it has"
                )));
            }

            let files = self.shared.files.clone();
            let shortcut = last_cosigned.clone();
            let target = newest.clone();
            let prove = move || prove_consistency(&files, shortcut.as_ref(), old_size, &target);
            let proof = spawn_blocking(prove).await??;

            let outcome = submit(witness, old_size, &proof, &newest.note).await;
            match outcome.map_err(io::Error::other)? {
                SubmitOutcome::Cosigned(note) => return Ok(note),
                SubmitOutcome::OtherSize(size) => old_size = size,
            }
        }
        Err(io::Error::other(
            "someone else is submitting checkpoints of this log to it",
        ))
    }

    async fn record_cosignature(&self, witness: &Witness, note: &SignedNote) -> io::Result<()> {
        // The record holds only public values, and redaction could break its signatures.
        let mut record = self.encode_unredacted(&Record::Cosignature(CosignatureRecord {
            witness: witness.name().to_string(),
            note: note.to_string(),
        }));
        record.subject_origin = note.checkpoint().map(|checkpoint| checkpoint.origin.into());
        self.append(record).await.map_err(io::Error::other)?;
        Ok(())
    }
}

/// The proof that `newest` extends the tree of `old_size` lines. Reading starts at the `shortcut`
/// checkpoint if that can be used. This blocks.
fn prove_consistency(
    files: &LogFiles,
    shortcut: Option<&SavedCheckpoint>,
    old_size: u64,
    newest: &SavedCheckpoint,
) -> io::Result<Vec<Hash>> {
    let size = newest.size();
    let shape = consistency_shape(old_size, size);
    if shape.is_empty() {
        return Ok(Vec::new());
    }

    let mut chain = None;
    let mut lines = if let Some(shortcut) = shortcut
        && shortcut.size() <= old_size
        && let Some(lines) = files.lines_at(shortcut.position)?
    {
        chain = shortcut.chain();
        lines
    } else {
        files.lines_near(old_size)?
    };
    let mut has_line = lines.advance()?;
    let chain = chain.unwrap_or_else(|| Chain::before(&lines.line).unwrap_or_default());
    if chain.len() > old_size {
        return Err(io::Error::other(format!(
            "it last saw {old_size} lines, and those that follow them are pruned; \
             put the segments back"
        )));
    }

    let mut builder = ProofBuilder::new(chain.tree, slice::from_ref(&shape));
    while has_line && builder.tree.size() < size {
        builder.push(leaf_hash(&lines.line));
        has_line = lines.advance()?;
    }

    let matches_checkpoint = newest
        .checkpoint()
        .is_some_and(|checkpoint| checkpoint.root == builder.tree.root());
    match builder.proof(&shape) {
        Some(proof) if matches_checkpoint => Ok(proof),
        _ => Err(io::Error::other(
            "THE LOG WAS TAMPERED WITH: it does not match its checkpoint; \
             run `ravenclaws audit verify`",
        )),
    }
}
