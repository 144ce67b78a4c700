//! The requests of one connection that wait for their replies.
//!
//! Ids are our own, and serve as progress tokens too, so those of two clients cannot clash.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Call, Peer, Reply, lock};
use tokio::sync::oneshot;

use super::recent::RecentItems;
use super::{Attribution, TransportError};

/// Takes the outcome of a request.
pub(super) type OutcomeSender = oneshot::Sender<Result<Reply, TransportError>>;

/// A request that has been sent and not yet answered.
pub(super) struct PendingRequest {
    pub reply: OutcomeSender,
    /// The call that the request serves. Our own requests have none.
    pub attribution: Option<Attribution>,
    /// The name of the tool that is called, or else the method. It is empty unless the questions of
    /// several clients must be told apart.
    pub operation: String,
    /// How many of the server's unanswered questions are attributed to this request.
    pub open_questions: i32,
    /// Whether a question could reach the client by way of this call.
    pub carries_questions: bool,
    /// Takes the server's acknowledgement of a `subscriptions/listen`.
    pub acknowledged: Option<oneshot::Sender<Object>>,
}

#[derive(Default)]
pub(super) struct PendingRequests {
    last_id: AtomicU64,
    by_id: Mutex<HashMap<u64, PendingRequest>>,
    /// The requests that go on as tasks, which report progress after the request is answered.
    task_progress: RecentItems<(u64, Weak<Peer>)>,
}

impl PendingRequests {
    /// Returns a new id. The first is 1.
    pub fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn last_id(&self) -> u64 {
        self.last_id.load(Ordering::Relaxed)
    }

    /// Locks the requests, for a caller that has to look at all of them.
    pub fn lock(&self) -> MutexGuard<'_, HashMap<u64, PendingRequest>> {
        lock(&self.by_id)
    }

    pub fn insert(&self, id: u64, request: PendingRequest) {
        self.lock().insert(id, request);
    }

    pub fn remove(&self, id: u64) -> Option<PendingRequest> {
        self.lock().remove(&id)
    }

    pub fn contains(&self, id: u64) -> bool {
        self.lock().contains_key(&id)
    }

    /// Fails every request. None is ever sent again, since it may have taken effect.
    pub fn fail_all(&self, why: &str) {
        for (_, request) in self.lock().drain() {
            let _ = request.reply.send(Err(why.into()));
        }
    }

    /// Takes the sender that waits for the acknowledgement of request `id`.
    pub fn take_acknowledgement(&self, id: u64) -> Option<oneshot::Sender<Object>> {
        self.lock().get_mut(&id)?.acknowledged.take()
    }

    /// If `call` asks for a task and for progress, remembers its client beyond the reply to `id`.
    pub fn expect_task_progress(&self, id: u64, call: &Call) {
        if let Some(peer) = &call.peer
            && let Some(params) = &call.params
            && peer.wants_progress
            && Object::or_empty(Some(params)).json("task").is_some()
        {
            self.task_progress.push((id, Arc::downgrade(peer)));
        }
    }

    /// The client that progress with this token is for.
    pub fn progress_recipient(&self, token: u64) -> Option<Arc<Peer>> {
        if let Some(request) = self.lock().get(&token)
            && let Some(attribution) = &request.attribution
            && let Some(peer) = &attribution.peer
        {
            return Some(peer.clone());
        }
        let (_, peer) = self.task_progress.find(|(id, _)| *id == token)?;
        peer.upgrade()
    }
}
