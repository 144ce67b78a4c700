//! What the calls of one snippet share.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::lock;

#[derive(Default)]
pub struct Within {
    /// The record of the snippet's own call.
    pub parent: Option<u64>,
    pub only_inspects: bool,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    earlier: Duration,
    holders: usize,
    since: Option<Instant>,
}

/// Stops the snippet's clock, since a person may be asked.
pub struct Hold<'a>(&'a Within);

impl Within {
    pub fn new(parent: u64, only_inspects: bool) -> Self {
        Self {
            parent: Some(parent),
            only_inspects,
            ..Self::default()
        }
    }

    pub fn hold(&self) -> Hold<'_> {
        let mut held = lock(&self.held);
        held.holders += 1;
        held.since.get_or_insert_with(Instant::now);
        Hold(self)
    }

    /// How long the clock has been stopped.
    pub fn held(&self) -> Duration {
        let held = lock(&self.held);
        held.earlier + held.since.map(|since| since.elapsed()).unwrap_or_default()
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let (so_far, mut held) = (self.0.held(), lock(&self.0.held));
        held.holders -= 1;
        if held.holders == 0 {
            (held.earlier, held.since) = (so_far, None);
        }
    }
}
