//! The requests of one client that have not been answered yet, and can still be cancelled.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Peer, lock};
use tokio::task::AbortHandle;

struct InFlightRequest {
    task: AbortHandle,
    peer: Arc<Peer>,
}

#[derive(Default)]
pub(super) struct InFlightRequests {
    /// The key is the JSON text of a request's id, so `1` and `"1"` differ.
    by_id: Mutex<HashMap<String, InFlightRequest>>,
}

impl InFlightRequests {
    pub fn is_empty(&self) -> bool {
        lock(&self.by_id).is_empty()
    }

    pub fn contains(&self, id: &str) -> bool {
        lock(&self.by_id).contains_key(id)
    }

    pub fn insert(&self, id: String, task: AbortHandle, peer: Arc<Peer>) {
        lock(&self.by_id).insert(id, InFlightRequest { task, peer });
    }

    /// Forgets a request that has been answered.
    pub fn remove(&self, id: &str) {
        lock(&self.by_id).remove(id);
    }

    /// Cancels the request that the `params` of a `notifications/cancelled` name, if it is running.
    pub fn cancel(&self, params: &Object) {
        let Some(id) = params.json("requestId") else {
            return;
        };
        let Some(request) = lock(&self.by_id).remove(id) else {
            return;
        };
        let _ = request.peer.cancellation.set(params.raw());
        request.task.abort();
    }

    pub fn cancel_all(&self) {
        for (_, request) in lock(&self.by_id).drain() {
            request.task.abort();
        }
    }
}
