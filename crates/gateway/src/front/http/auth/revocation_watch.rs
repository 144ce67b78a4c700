//! Notices when a grant or a user that this replica has admitted is revoked.
//!
//! A new request is checked against the store anyway. This is for what is already open, such as a
//! stream, a session or a running call.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::{Arc, Mutex};

use ravenclaws_protocol::{Principal, lock};
use ravenclaws_store::{Store, StoreVersion};
use tokio::sync::watch;

use crate::access::{AccessGrant, Grants, Revocation, Revocations};

/// A grant or a user that has been admitted.
pub(super) struct WatchedPrincipal {
    pub principal: Arc<Principal>,
    /// Setting this ends the principal's requests and streams.
    pub is_revoked: watch::Sender<bool>,
}

impl WatchedPrincipal {
    fn new(principal: Arc<Principal>) -> Self {
        Self {
            principal,
            is_revoked: watch::Sender::new(false),
        }
    }
}

/// How many listings of the store had begun at some moment.
///
/// A request takes this before it checks its credentials in the store. If it has changed by the
/// time that the request is admitted, a listing may have seen a revocation that the request missed,
/// without knowing of the request. The store is then listed once more.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct ListingCount(u64);

#[derive(Default)]
struct WatchState {
    /// By the grant's id. Only the owner makes grants, which bounds this.
    grants: HashMap<String, WatchedPrincipal>,
    /// By the principal's key. Only the identity provider makes users, which bounds this.
    users: HashMap<String, WatchedPrincipal>,
    /// The store's version at the last complete listing, or `None` if another listing is needed
    /// whatever the version.
    listed_version: Option<StoreVersion>,
    listings: ListingCount,
    /// Whether a listing began while a newcomer's credentials were being checked.
    has_missed_newcomer: bool,
}

/// The grants and the users that were being watched when a listing began. Only those are judged by
/// the listing, because a later grant or tenure is rightly missing from it.
struct ListingScope {
    grant_ids: HashSet<String>,
    user_keys: HashSet<String>,
}

pub(super) struct RevocationWatch {
    state: Mutex<WatchState>,
}

impl RevocationWatch {
    pub fn new() -> Self {
        let state = WatchState {
            listed_version: Some(StoreVersion::default()),
            ..WatchState::default()
        };
        Self {
            state: Mutex::new(state),
        }
    }

    pub fn listing_count(&self) -> ListingCount {
        lock(&self.state).listings
    }

    /// Watches a grant. Returns its principal, and a flag that is set when the grant is revoked.
    pub fn watch_grant(
        &self,
        grant: AccessGrant,
        checked_at: ListingCount,
    ) -> (Arc<Principal>, watch::Receiver<bool>) {
        let state = &mut *lock(&self.state);
        let watched = match state.grants.entry(grant.id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                state.has_missed_newcomer |= checked_at != state.listings;
                entry.insert(WatchedPrincipal::new(Arc::new(grant.principal)))
            }
        };
        let principal = Arc::clone(&watched.principal);
        (principal, watched.is_revoked.subscribe())
    }

    pub fn watches_user(&self, user: &Principal) -> bool {
        lock(&self.state).users.contains_key(&user.key())
    }

    /// Watches a user. Returns a flag that is set when the user is revoked.
    pub fn watch_user(
        &self,
        user: &Arc<Principal>,
        checked_at: ListingCount,
    ) -> watch::Receiver<bool> {
        let state = &mut *lock(&self.state);
        let watched = match state.users.entry(user.key()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                state.has_missed_newcomer |= checked_at != state.listings;
                entry.insert(WatchedPrincipal::new(Arc::clone(user)))
            }
        };
        watched.is_revoked.subscribe()
    }

    /// Stops watching the grants and the users that have been revoked, and returns them. What
    /// cannot be read from the store is left for the next time.
    pub async fn take_revoked(&self, store: &Store) -> Vec<WatchedPrincipal> {
        if self.is_empty() {
            return Vec::new();
        }
        let Ok(version) = store.version().await else {
            return Vec::new();
        };
        let Some(scope) = self.begin_listing(store, &version) else {
            return Vec::new();
        };

        let Ok(stored_ids) = Grants(store).ids().await else {
            return Vec::new();
        };
        let revocations = Revocations(store).all().await;

        // Nothing is awaited from here on, so the caller revokes each one before a request can miss it.
        let mut revoked = self.take_removed_grants(&scope, &stored_ids);
        if let Ok(revocations) = revocations {
            lock(&self.state).listed_version = Some(version);
            revoked.extend(self.take_revoked_users(&scope, &revocations));
        }
        revoked
    }

    fn is_empty(&self) -> bool {
        let state = lock(&self.state);
        state.grants.is_empty() && state.users.is_empty()
    }

    /// Returns `None` if no listing is needed. A listing reads every key of a shared store, so
    /// that is done only when something may have changed.
    fn begin_listing(&self, store: &Store, version: &StoreVersion) -> Option<ListingScope> {
        let mut state = lock(&self.state);
        if mem::take(&mut state.has_missed_newcomer) {
            state.listed_version = None;
        }
        if store.is_shared() && state.listed_version.as_ref() == Some(version) {
            return None;
        }

        state.listings.0 += 1;
        Some(ListingScope {
            grant_ids: state.grants.keys().cloned().collect(),
            user_keys: state.users.keys().cloned().collect(),
        })
    }

    fn take_removed_grants(
        &self,
        scope: &ListingScope,
        sorted_ids: &[String],
    ) -> Vec<WatchedPrincipal> {
        let mut state = lock(&self.state);
        let removed = state.grants.extract_if(|id, _| {
            scope.grant_ids.contains(id) && sorted_ids.binary_search(id).is_err()
        });
        removed.map(|(_, watched)| watched).collect()
    }

    /// Each revocation starts a new tenure, so a user with any other tenure has been revoked.
    fn take_revoked_users(
        &self,
        scope: &ListingScope,
        revocations: &[Revocation],
    ) -> Vec<WatchedPrincipal> {
        let tenures: HashMap<&String, &String> = revocations
            .iter()
            .map(|revocation| (&revocation.principal, &revocation.tenure))
            .collect();
        let is_revoked = |user: &Principal| match tenures.get(&user.name) {
            Some(&tenure) => user.tenure.as_ref() != Some(tenure),
            None => false,
        };

        let mut state = lock(&self.state);
        let revoked = state.users.extract_if(|key, watched| {
            scope.user_keys.contains(key) && is_revoked(&watched.principal)
        });
        revoked.map(|(_, watched)| watched).collect()
    }
}
