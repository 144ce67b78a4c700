//! What follows a write, off the call's path: a checkpoint, its sync, and then the chores of witnessing and pruning.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use ravenclaws_protocol::lock;
use ravenclaws_protocol::text::say;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::files::segment_path;
use super::log::{Log, LogError, Shared};
use super::write::{Locked, Sealed, Writer};

/// Half of the 100 ms within which a checkpoint follows any record.
const SEAL_AFTER: Duration = Duration::from_millis(50);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How long a witness may take, and how long at the end of a run.
const WITNESS_WAIT: Duration = Duration::from_secs(30);
const LAST_WITNESS_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Upkeep {
    pub unsealed: Arc<Notify>,
    /// The newest checkpoint that is not yet synced and kept.
    unkept: Mutex<Option<Sealed>>,
    keeping: Mutex<()>,
    kept: Arc<Notify>,
    /// Until the run ends.
    chores: Mutex<Option<JoinHandle<()>>>,
    /// The segment and the setting for which pruning was last done.
    pruned_for: Mutex<Option<(u64, u32)>>,
    /// What was last said of each chore that is failing.
    troubles: Mutex<BTreeMap<String, String>>,
}

impl Upkeep {
    pub fn is_failing(&self, chore: &str) -> bool {
        lock(&self.troubles).contains_key(chore)
    }

    /// Tells the user how `chore` fails, unless they know. Returns whether that was news.
    pub fn tell(&self, chore: &str, trouble: Option<String>) -> bool {
        let mut troubles = lock(&self.troubles);
        let known = troubles.remove(chore);
        let Some(trouble) = trouble else { return false };
        let is_news = known.as_ref() != Some(&trouble);
        if is_news {
            say(&trouble);
        }
        troubles.insert(chore.into(), trouble);
        is_news
    }
}

impl Log {
    pub(super) fn begin_upkeep(&self) {
        let (upkeep, shared) = (&self.shared.upkeep, Arc::downgrade(&self.shared));
        // If this cannot be written now, the `start` record goes with the first write that can.
        match lock(&self.shared.writer).seal() {
            Ok(Locked::Done(sealed)) => *lock(&upkeep.unkept) = sealed,
            Ok(Locked::Busy) => {}
            Err(cause) => self.tell_of_signing(Some(&self.fault(cause))),
        }
        upkeep.unsealed.notify_one();
        tokio::spawn(keep_sealed(shared.clone(), upkeep.unsealed.clone()));
        *lock(&upkeep.chores) = Some(tokio::spawn(keep_tidy(shared, upkeep.kept.clone())));
    }

    fn tell_of_signing(&self, error: Option<&LogError>) {
        self.shared.upkeep.tell(
            "signing",
            error.map(|error| format!("{error}; calls are denied until it can")),
        );
    }

    async fn sign(&self) -> Result<(), LogError> {
        if let Some(sealed) = self.locked(0, Writer::seal).await? {
            *lock(&self.shared.upkeep.unkept) = Some(sealed);
        }
        Ok(())
    }

    /// Syncs the newest checkpoint, and only then keeps it. Blocks.
    fn keep(&self) -> Result<(), LogError> {
        let (Shared { upkeep, state, .. }, log) = (&*self.shared, &self.shared.source.path);
        let _one_at_a_time = lock(&upkeep.keeping);
        let Some(Sealed { disk, kept }) = lock(&upkeep.unkept).take() else {
            return Ok(());
        };
        let is_current = || disk.is_at(log) || disk.is_at(&segment_path(log, kept.place.segment));
        disk.sync()
            .and_then(|()| kept.store(state, log, is_current))
            .map_err(|cause| self.fault(cause))
    }

    /// Puts all that this run has recorded under a checkpoint that is on disk, and kept.
    pub(super) async fn settle(&self) -> Result<(), LogError> {
        self.sign().await?;
        let log = self.clone();
        tokio::task::spawn_blocking(move || log.keep())
            .await
            .map_err(|error| self.fault(error.into()))?
    }

    /// Returns whether any witness was asked.
    async fn do_chores(&self, witness_wait: Duration) -> bool {
        let upkeep = &self.shared.upkeep;
        let has_asked = self.visit_witnesses(witness_wait, true).await;
        let due = self
            .context
            .keeping
            .keep_segments
            .map(|keep| (lock(&self.shared.writer).place.segment, keep));
        if let Some((_, keep)) = due.filter(|_| due != *lock(&upkeep.pruned_for)) {
            let pruned = self.prune(keep).await;
            *lock(&upkeep.pruned_for) = due.filter(|_| {
                !pruned
                    .as_ref()
                    .is_ok_and(|pruned| pruned.was_busy || pruned.held_for_witnesses > 0)
            });
            upkeep.tell(
                "pruning",
                pruned
                    .err()
                    .map(|why| format!("the audit log is not pruned: {why}")),
            );
        }
        has_asked
    }

    /// Ends the run with a checkpoint that is on disk, and that the witnesses have seen if they answer in time.
    pub async fn seal(&self) -> Result<(), LogError> {
        let (log, chores) = (
            Self::newest(self.shared.clone()),
            lock(&self.shared.upkeep.chores).take(),
        );
        if let Some(chores) = chores {
            chores.abort();
            let _ = chores.await;
            log.settle().await?;
            log.do_chores(LAST_WITNESS_WAIT).await;
            // The chores' own records are news to the witnesses that did answer.
            log.settle().await?;
            log.visit_witnesses(LAST_WITNESS_WAIT, false).await;
        }
        log.settle().await?;
        lock(&self.shared.writer).end();
        Ok(())
    }
}

/// Follows each burst of records with a checkpoint. A slow disk delays its sync, never the next checkpoint.
async fn keep_sealed(shared: Weak<Shared>, unsealed: Arc<Notify>) {
    let mut keeper: Option<JoinHandle<()>> = None;
    let mut is_failing = false;
    loop {
        unsealed.notified().await;
        tokio::time::sleep(if is_failing { RETRY_AFTER } else { SEAL_AFTER }).await;
        let Some(log) = shared.upgrade().map(Log::newest) else {
            return;
        };
        let signed = log.sign().await;
        log.tell_of_signing(signed.as_ref().err());
        is_failing = signed.is_err();
        if is_failing || keeper.as_ref().is_some_and(|keeper| !keeper.is_finished()) {
            unsealed.notify_one();
        } else {
            keeper = Some(tokio::task::spawn_blocking(move || {
                log.shared
                    .upkeep
                    .tell("keeping", log.keep().err().map(|error| error.to_string()));
                log.shared.upkeep.kept.notify_one();
            }));
        }
    }
}

/// Does the chores after each checkpoint that is kept, but leaves the witnesses in peace between two visits.
async fn keep_tidy(shared: Weak<Shared>, kept: Arc<Notify>) {
    loop {
        kept.notified().await;
        let Some(log) = shared.upgrade().map(Log::newest) else {
            return;
        };
        let (has_asked, pause) = (
            log.do_chores(WITNESS_WAIT).await,
            log.context.keeping.witness_secs,
        );
        drop(log);
        if has_asked {
            tokio::time::sleep(Duration::from_secs(pause.into())).await;
            // One that has failed is tried again, even if nothing more is written.
            kept.notify_one();
        }
    }
}
