//! The side that clients talk to. It turns their requests into calls for the gate, and has no other way to a tool.

mod calls;
mod greeting;
mod http;
mod link;
mod news;
mod roaming;
mod roots;
mod rounds;
mod session;
mod stdio;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use http::{Exposure, serve_http};
use ravenclaws_protocol::Limits;
use rounds::Parked;
pub use stdio::serve_stdio;
use tokio::sync::{Semaphore, watch};

use crate::instance::Instance;

/// What all the clients of one transport share.
struct Front {
    instance: Arc<Instance>,
    /// As they were at the start.
    limits: Limits,
    /// In KiB. Every request holds some until it is answered.
    held: Arc<Semaphore>,
    parked: Arc<Parked>,
    last_client: AtomicU64,
    /// Counts the requests that will end by themselves.
    running: watch::Sender<usize>,
}

/// Counts as a running request while it lives.
struct Running(Arc<Front>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.running.send_if_modified(|count| {
            *count -= 1;
            *count == 0
        });
    }
}

impl Front {
    fn count_running(self: &Arc<Self>) -> Running {
        self.running.send_if_modified(|count| {
            *count += 1;
            false
        });
        Running(self.clone())
    }

    fn new(instance: Arc<Instance>) -> Arc<Self> {
        let limits = instance.gate().planner.config.limits;
        let held = Arc::new(Semaphore::new((limits.held_mb << 10) as usize));
        Arc::new(Self {
            instance,
            limits,
            held,
            parked: Parked::new(limits),
            last_client: AtomicU64::new(0),
            running: watch::Sender::new(0),
        })
    }

    fn new_client(&self) -> u64 {
        self.last_client.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// The places for one client's running calls.
    fn new_slots(&self) -> Arc<Semaphore> {
        Arc::new(Semaphore::new(self.limits.running_calls as usize))
    }

    fn why_full(&self) -> String {
        format!(
            "more than {} MiB of requests are waiting ([limits] held_mb)",
            self.limits.held_mb
        )
    }

    /// Waits until every request has ended.
    async fn drained(&self) {
        let _ = self
            .held
            .acquire_many((self.limits.held_mb << 10) as u32)
            .await;
        self.parked.clear();
    }
}
