//! The work that follows a write, off the call's path: signing a checkpoint, syncing and saving
//! it, and then witnessing and pruning.
//!
//! A checkpoint follows every record within 100 ms, and it is saved in the state folder only once
//! it is on disk.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use ravenclaws_protocol::lock;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::sleep;
use tracing::warn;

use crate::files::segment_path;
use crate::log::{Log, LogError, OnWriteFailure, SharedLog};
use crate::witness::WitnessSelection;
use crate::write::{LockAttempt, UnsavedCheckpoint, Writer};

/// Half of the 100 ms within which a checkpoint follows any record.
const CHECKPOINT_DELAY: Duration = Duration::from_millis(50);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const WITNESS_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a witness may take at the end of a run.
const FINAL_WITNESS_TIMEOUT: Duration = Duration::from_secs(3);

/// A piece of maintenance that can fail on its own.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MaintenanceTask {
    Signing,
    Saving,
    Pruning,
    Witnessing { url: String },
}

/// The circumstances of a pruning. Pruning again in the same ones would delete nothing.
#[derive(Clone, Copy, PartialEq)]
struct PruningRound {
    active_segment: u64,
    keep_segments: u32,
}

/// The state of one run's maintenance.
#[derive(Default)]
pub(crate) struct Maintenance {
    checkpoint_requested: Arc<Notify>,
    /// The newest checkpoint that is not yet synced and saved.
    unsaved: Mutex<Option<UnsavedCheckpoint>>,
    /// Held while a checkpoint is synced and saved.
    saving: Mutex<()>,
    checkpoint_saved: Arc<Notify>,
    /// The task that witnesses and prunes, until the run ends.
    follow_up_task: Mutex<Option<JoinHandle<()>>>,
    last_pruning: Mutex<Option<PruningRound>>,
    /// The last warning about each task that is failing.
    warnings: Mutex<BTreeMap<MaintenanceTask, String>>,
}

impl Maintenance {
    /// Asks for the queued records to be written, and for a checkpoint after them.
    pub fn request_checkpoint(&self) {
        self.checkpoint_requested.notify_one();
    }

    pub fn is_failing(&self, task: &MaintenanceTask) -> bool {
        lock(&self.warnings).contains_key(task)
    }

    pub fn report_success(&self, task: &MaintenanceTask) {
        lock(&self.warnings).remove(task);
    }

    /// Warns the user, unless this was also the last warning about `task`. Returns whether it
    /// warned.
    pub fn report_failure(&self, task: MaintenanceTask, warning: String) -> bool {
        let mut warnings = lock(&self.warnings);
        if warnings.get(&task) == Some(&warning) {
            return false;
        }
        warn!("{warning}");
        warnings.insert(task, warning);
        true
    }
}

impl Log {
    /// Writes the run's `start` record and a checkpoint, and spawns the background tasks.
    pub(crate) fn start_maintenance(&self) {
        let maintenance = &self.shared.maintenance;

        // If the `start` record cannot be written now, it goes with the first write that succeeds.
        match lock(&self.shared.writer).checkpoint() {
            Ok(LockAttempt::Done(checkpoint)) => *lock(&maintenance.unsaved) = checkpoint,
            Ok(LockAttempt::Busy) => {}
            Err(cause) => self.report_signing_failure(&self.error(cause)),
        }
        maintenance.request_checkpoint();

        let shared = Arc::downgrade(&self.shared);
        let requested = maintenance.checkpoint_requested.clone();
        let saved = maintenance.checkpoint_saved.clone();
        tokio::spawn(checkpoint_loop(shared.clone(), requested));
        *lock(&maintenance.follow_up_task) = Some(tokio::spawn(follow_up_loop(shared, saved)));
    }

    /// Ends the run with a checkpoint that is on disk, and that the witnesses have seen if they
    /// answer in time.
    pub async fn seal(&self) -> Result<(), LogError> {
        let log = Self::with_newest_context(self.shared.clone());
        let follow_up_task = lock(&self.shared.maintenance.follow_up_task).take();

        if let Some(task) = follow_up_task {
            task.abort();
            let _ = task.await;
            log.flush().await?;
            log.witness_and_prune(FINAL_WITNESS_TIMEOUT).await;

            // Witnessing and pruning write records, which the witnesses that answered should see.
            log.flush().await?;
            log.submit_to_witnesses(FINAL_WITNESS_TIMEOUT, WitnessSelection::NotFailing)
                .await;
        }

        log.flush().await?;
        lock(&self.shared.writer).end_run();
        Ok(())
    }

    /// Puts all that this run has recorded under a checkpoint that is on disk and saved.
    pub(crate) async fn flush(&self) -> Result<(), LogError> {
        self.sign_checkpoint().await?;

        let log = self.clone();
        match spawn_blocking(move || log.save_checkpoint()).await {
            Ok(saved) => saved,
            Err(error) => Err(self.error(error.into())),
        }
    }

    async fn sign_checkpoint(&self) -> Result<(), LogError> {
        let checkpoint = self
            .retry_while_busy(OnWriteFailure::CountNothing, Writer::checkpoint)
            .await?;
        if checkpoint.is_some() {
            *lock(&self.shared.maintenance.unsaved) = checkpoint;
        }
        Ok(())
    }

    fn report_signing_failure(&self, error: &LogError) {
        let warning = format!("{error}; calls are denied until it can");
        self.shared
            .maintenance
            .report_failure(MaintenanceTask::Signing, warning);
    }

    /// Syncs the newest checkpoint, and only then saves it in the state folder. This blocks.
    fn save_checkpoint(&self) -> Result<(), LogError> {
        let maintenance = &self.shared.maintenance;
        let _saving = lock(&maintenance.saving);
        let Some(UnsavedCheckpoint { file, checkpoint }) = lock(&maintenance.unsaved).take() else {
            return Ok(());
        };
        file.sync().map_err(|cause| self.error(cause))?;

        let path = &self.shared.files.path;
        let is_current =
            || file.is_at(path) || file.is_at(&segment_path(path, checkpoint.position.segment));
        checkpoint
            .store(&self.shared.state, path, is_current)
            .map_err(|cause| self.error(cause))
    }

    /// Saves the newest checkpoint, and then wakes the follow-up task. This blocks.
    fn save_checkpoint_and_report(&self) {
        let maintenance = &self.shared.maintenance;
        match self.save_checkpoint() {
            Ok(()) => maintenance.report_success(&MaintenanceTask::Saving),
            Err(error) => {
                maintenance.report_failure(MaintenanceTask::Saving, error.to_string());
            }
        }
        maintenance.checkpoint_saved.notify_one();
    }

    /// Returns whether any witness was contacted.
    async fn witness_and_prune(&self, witness_timeout: Duration) -> bool {
        let has_contacted_witness = self
            .submit_to_witnesses(witness_timeout, WitnessSelection::All)
            .await;
        self.prune_if_due().await;
        has_contacted_witness
    }

    async fn prune_if_due(&self) {
        let maintenance = &self.shared.maintenance;
        let Some(keep_segments) = self.context.settings.keep_segments else {
            return;
        };
        let active_segment = lock(&self.shared.writer).end.segment;
        let round = PruningRound {
            active_segment,
            keep_segments,
        };
        if *lock(&maintenance.last_pruning) == Some(round) {
            return;
        }

        match self.prune(keep_segments).await {
            Ok(report) => {
                let must_retry = report.was_busy || report.held_for_witnesses > 0;
                *lock(&maintenance.last_pruning) = if must_retry { None } else { Some(round) };
                maintenance.report_success(&MaintenanceTask::Pruning);
            }
            Err(error) => {
                *lock(&maintenance.last_pruning) = Some(round);
                let warning = format!("the audit log is not pruned: {error}");
                maintenance.report_failure(MaintenanceTask::Pruning, warning);
            }
        }
    }
}

/// Follows each burst of records with a checkpoint. A slow disk delays that checkpoint's sync, but
/// never the next checkpoint.
async fn checkpoint_loop(shared: Weak<SharedLog>, requested: Arc<Notify>) {
    let mut save_task: Option<JoinHandle<()>> = None;
    let mut delay = CHECKPOINT_DELAY;
    loop {
        requested.notified().await;
        sleep(delay).await;
        let Some(log) = shared.upgrade().map(Log::with_newest_context) else {
            return;
        };

        if let Err(error) = log.sign_checkpoint().await {
            log.report_signing_failure(&error);
            delay = RETRY_DELAY;
            requested.notify_one();
            continue;
        }
        log.shared
            .maintenance
            .report_success(&MaintenanceTask::Signing);
        delay = CHECKPOINT_DELAY;

        let is_still_saving = save_task.as_ref().is_some_and(|task| !task.is_finished());
        if is_still_saving {
            requested.notify_one();
        } else {
            save_task = Some(spawn_blocking(move || log.save_checkpoint_and_report()));
        }
    }
}

/// Witnesses and prunes after each saved checkpoint, with a pause after contacting any witness.
async fn follow_up_loop(shared: Weak<SharedLog>, saved: Arc<Notify>) {
    loop {
        saved.notified().await;
        let Some(log) = shared.upgrade().map(Log::with_newest_context) else {
            return;
        };

        let has_contacted_witness = log.witness_and_prune(WITNESS_TIMEOUT).await;
        let pause = Duration::from_secs(log.context.settings.witness_secs.into());
        drop(log);

        if has_contacted_witness {
            sleep(pause).await;
            // A witness that has failed is tried again, even if nothing more is written.
            saved.notify_one();
        }
    }
}
