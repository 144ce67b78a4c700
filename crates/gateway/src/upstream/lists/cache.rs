//! Decides when our copy of a list is read again.
//!
//! Clients and the server only mark a copy as wanted or as changed. One task for each list does the
//! reading, so any number of marks that arrive together cost one read.

use std::time::Duration;

use ravenclaws_protocol::ListKind;
use tokio::sync::watch;
use tokio::time::timeout;

use super::ServerLists;
use crate::upstream::{Connection, START_WAIT};

/// How long a listing waits for a newer copy of a list that we already have.
const REFRESH_WAIT: Duration = Duration::from_secs(1);

/// The caches of one connection.
#[derive(Default)]
pub struct ListCaches([ListCache; ListKind::ALL.len()]);

impl ListCaches {
    pub fn get(&self, list: ListKind) -> &ListCache {
        &self.0[list as usize]
    }
}

/// How fresh our copy of one list is. The copy itself is in [`ServerLists`].
#[derive(Default)]
pub struct ListCache(watch::Sender<Freshness>);

#[derive(Clone, Copy, Default)]
struct Freshness {
    reasons: ReadReasons,
    is_being_read: bool,
    /// Whether a client has had this copy, or has made a call since it was read.
    is_served: bool,
    finished_reads: u64,
}

/// Why a list is due to be read.
#[derive(Clone, Copy, Default)]
pub(super) struct ReadReasons {
    /// A client has asked for the list.
    pub is_wanted: bool,
    /// The server has announced a change, or one may have been missed.
    pub is_invalidated: bool,
}

impl ReadReasons {
    fn is_due(self) -> bool {
        self.is_wanted || self.is_invalidated
    }
}

impl ListCache {
    /// Notes that the copy has been used, so that the next listing reads the list again.
    pub fn mark_served(&self) {
        self.0.send_if_modified(|freshness| {
            let is_new = !freshness.is_served;
            freshness.is_served = true;
            is_new
        });
    }

    /// Notes that the list has changed, or may have.
    pub fn invalidate(&self) {
        self.0
            .send_modify(|freshness| freshness.reasons.is_invalidated = true);
    }

    /// Forgets the changes that were announced before the first read, which will include them.
    pub(super) fn forget_invalidation(&self) {
        self.0
            .send_modify(|freshness| freshness.reasons.is_invalidated = false);
    }

    /// Waits until the list is due to be read, and marks it as being read.
    pub(super) async fn begin_read(&self) -> ReadReasons {
        let is_due = |freshness: &Freshness| freshness.reasons.is_due();
        let _ = self.0.subscribe().wait_for(is_due).await;

        let before = *self.0.borrow();
        self.0.send_replace(Freshness {
            is_being_read: true,
            finished_reads: before.finished_reads,
            ..Freshness::default()
        });
        before.reasons
    }

    pub(super) fn finish_read(&self) {
        self.0.send_modify(|freshness| {
            freshness.is_being_read = false;
            freshness.finished_reads += 1;
        });
    }

    /// Whether a listing is waiting for the read that is under way.
    pub(super) fn has_waiting_listing(&self) -> bool {
        self.0.receiver_count() > 0
    }

    /// Asks for a read, unless there is a copy that nobody has used yet. Returns how many reads
    /// will have finished when the copy is fresh.
    fn request_read(&self, has_copy: bool) -> u64 {
        let mut reads = 0;
        self.0.send_modify(|freshness| {
            if !has_copy || freshness.is_served {
                freshness.reasons.is_wanted = true;
            }
            reads = freshness.finished_reads
                + u64::from(freshness.is_being_read)
                + u64::from(freshness.reasons.is_due());
        });
        reads
    }
}

/// Has a list read again for a client, and waits a limited time for that. `lists` are the server's
/// current ones.
pub async fn refresh(connection: &Connection, lists: &ServerLists, list: ListKind) {
    if !lists.has(list) {
        return;
    }
    let cache = connection.list_caches.get(list);
    let has_copy = lists.list(list).is_some();
    let reads = cache.request_read(has_copy);

    let mut freshness = cache.0.subscribe();
    let is_fresh_or_closed = async {
        tokio::select! {
            _ = freshness.wait_for(|freshness| freshness.finished_reads >= reads) => {}
            _ = connection.closed() => {}
        }
    };
    let limit = if has_copy { REFRESH_WAIT } else { START_WAIT };
    let _ = timeout(limit, is_fresh_or_closed).await;
    cache.mark_served();
}
