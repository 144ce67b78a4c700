//! What the calls share that are made from inside: by one snippet in code mode, or for one task.
//!
//! A snippet has a time limit, against which waiting for a person does not count. So its calls can
//! pause its clock, which stays paused until the last of them lets go.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::lock;

/// The state that the nested calls of one snippet or task share.
#[derive(Default)]
pub struct NestedCallContext {
    /// The sequence number of the audit record of the snippet's own call.
    pub parent: Option<u64>,
    /// Whether the snippet may call only tools that change nothing.
    pub is_read_only: bool,
    pauses: Mutex<ClockPauses>,
}

#[derive(Default)]
struct ClockPauses {
    /// The total length of the pauses that have ended.
    completed: Duration,
    /// How many [`ClockPauseGuard`]s exist.
    guards: usize,
    /// When the current pause began, if there is one.
    paused_since: Option<Instant>,
}

/// Keeps a snippet's clock paused until it is dropped.
pub struct ClockPauseGuard<'a>(&'a NestedCallContext);

impl NestedCallContext {
    pub fn new(parent: u64, is_read_only: bool) -> Self {
        Self {
            parent: Some(parent),
            is_read_only,
            pauses: Mutex::default(),
        }
    }

    /// Pauses the snippet's clock, because a person may be asked something.
    pub fn pause_clock(&self) -> ClockPauseGuard<'_> {
        let mut pauses = lock(&self.pauses);
        pauses.guards += 1;
        if pauses.paused_since.is_none() {
            pauses.paused_since = Some(Instant::now());
        }
        ClockPauseGuard(self)
    }

    /// Returns how long the clock has been paused in all, including any current pause.
    pub fn time_paused(&self) -> Duration {
        let pauses = lock(&self.pauses);
        match pauses.paused_since {
            Some(since) => pauses.completed + since.elapsed(),
            None => pauses.completed,
        }
    }
}

impl Drop for ClockPauseGuard<'_> {
    fn drop(&mut self) {
        // This takes the lock too, so it must come first.
        let total = self.0.time_paused();

        let mut pauses = lock(&self.0.pauses);
        pauses.guards -= 1;
        if pauses.guards == 0 {
            pauses.completed = total;
            pauses.paused_since = None;
        }
    }
}
