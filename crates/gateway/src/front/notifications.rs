//! Notifies a client that a list or a resource has changed.
//!
//! While a client reads slowly, changes are merged into fewer notifications. None is lost.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_protocol::compat::SUBSCRIPTION_KEY;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{ListKind, LogLevel, Peer, Raw, lock, wire};

use super::client_state::ClientState;
use super::{messages, outgoing};
use crate::catalog::Catalog;
use crate::transport::Outbox;
use crate::upstream::{Attribution, ClientRegistration, Clients};

/// Changes that come within this time of each other make one notification.
const DEBOUNCE: Duration = Duration::from_millis(20);
/// A client that has not listed yet is not notified of servers that start within this time of its
/// handshake.
const STARTUP_GRACE: Duration = Duration::from_secs(1);

/// One state of a list. A client is notified when this differs from the last state that it knows.
#[derive(Clone, Copy, Default, PartialEq)]
struct ListVersion {
    /// How often servers have announced a change of the list.
    announcements: u64,
    /// The catalog's stamp for the list. While this is `None`, only announcements count.
    stamp: Option<u64>,
}

/// The version of each list that one client has listed, or has been notified of.
#[derive(Default)]
pub(super) struct NotifiedVersions {
    /// In the order of [`ListKind::ANNOUNCED`].
    versions: Mutex<[ListVersion; ListKind::ANNOUNCED.len()]>,
}

impl NotifiedVersions {
    /// Takes the client to know every list as it is at this moment.
    pub fn current(clients: &Clients, catalog: &Catalog) -> Self {
        let versions = ListKind::ANNOUNCED.map(|list| ListVersion {
            announcements: clients.announcements(list),
            stamp: Some(catalog.fingerprint(list)),
        });
        Self {
            versions: Mutex::new(versions),
        }
    }

    fn get(&self, list: ListKind) -> ListVersion {
        lock(&self.versions)[list.family() as usize]
    }

    fn update(&self, list: ListKind, change: impl FnOnce(&mut ListVersion)) {
        change(&mut lock(&self.versions)[list.family() as usize]);
    }
}

/// Sends the notifications that a session gets without asking for them.
pub(super) struct SessionNotifier {
    /// The client's registration with the servers. A request that has no session has none.
    seat: Option<ClientRegistration>,
    has_started: AtomicBool,
    notified: NotifiedVersions,
}

impl SessionNotifier {
    pub fn new(seat: Option<ClientRegistration>) -> Self {
        Self {
            seat,
            has_started: AtomicBool::new(false),
            notified: NotifiedVersions::default(),
        }
    }

    pub fn has_session(&self) -> bool {
        self.seat.is_some()
    }

    /// Tells the servers which log messages this client wants.
    pub fn set_log_level(&self, level: LogLevel) {
        if let Some(seat) = &self.seat {
            seat.set_log_level(level);
        }
    }

    /// Notes that the client has read `list` from a catalog that has this `stamp`.
    pub fn mark_listed(&self, list: ListKind, stamp: u64) {
        self.notified
            .update(list, |version| version.stamp = Some(stamp));
    }

    /// Returns true once, and only for a session. The caller must then call [`Self::register`] and
    /// [`Self::run`].
    pub fn claim_start(&self) -> bool {
        self.has_session() && !self.has_started.swap(true, Ordering::Relaxed)
    }

    /// Gives the servers `peer` as their way to the client outside any call. The client will not be
    /// notified of what they have announced so far.
    pub fn register(&self, client: &ClientState, peer: Arc<Peer>) {
        let Some(seat) = &self.seat else {
            return;
        };
        seat.attach_session(Attribution {
            caller: client.caller(),
            peer: Some(peer),
            seq: None,
        });
        for list in ListKind::ANNOUNCED {
            let announcements = client.all_clients().announcements(list);
            self.notified
                .update(list, |version| version.announcements = announcements);
        }
    }

    /// Sends notifications until the client hangs up.
    pub async fn run(&self, client: &ClientState, outbox: &Outbox) {
        let Some(seat) = &self.seat else {
            return;
        };
        let feed = ChangeFeed {
            client,
            seat,
            outbox,
            notified: &self.notified,
            lists: &ListKind::ANNOUNCED,
            subscription_id: None,
        };
        let startup = async {
            self.stamp_unlisted_after_startup(client).await;
            std::future::pending().await
        };
        tokio::select! {
            () = feed.run() => {}
            () = startup => {}
        }
    }

    /// Starts to watch the catalog for the lists that the client has not read by then.
    async fn stamp_unlisted_after_startup(&self, client: &ClientState) {
        tokio::time::sleep(STARTUP_GRACE).await;
        let catalog = client.gate().servers.catalog().await;
        for list in ListKind::ANNOUNCED {
            let stamp = catalog.fingerprint(list);
            self.notified.update(list, |version| {
                version.stamp.get_or_insert(stamp);
            });
        }
    }
}

/// The notifications of changes for one session, or for one `subscriptions/listen`.
pub(super) struct ChangeFeed<'a> {
    pub client: &'a ClientState,
    /// Holds the subscriptions to resources.
    pub seat: &'a ClientRegistration,
    pub outbox: &'a Outbox,
    pub notified: &'a NotifiedVersions,
    /// The lists whose changes the client wants.
    pub lists: &'a [ListKind],
    /// The id of the `subscriptions/listen` request, which each notification then carries.
    pub subscription_id: Option<&'a Raw>,
}

impl ChangeFeed<'_> {
    /// Sends notifications until the client hangs up.
    pub async fn run(&self) {
        tokio::select! {
            () = self.notify_of_lists() => {}
            () = self.notify_of_resources() => {}
            () = self.client.wait_for_hang_up() => {}
        }
    }

    async fn notify_of_lists(&self) {
        let mut changes = self.client.all_clients().changes.subscribe();
        loop {
            for &list in self.lists {
                let notified = self.notified.get(list);
                let current = self.current_version(list, notified).await;
                if current != notified {
                    self.notified.update(list, |version| *version = current);
                    self.send(&list.notification(), &Object::empty()).await;
                }
            }
            let _ = changes.changed().await;
            tokio::time::sleep(DEBOUNCE).await;
        }
    }

    /// The version of `list` at this moment. It has a stamp only if `notified` has one to compare.
    async fn current_version(&self, list: ListKind, notified: ListVersion) -> ListVersion {
        let shared = &self.client.front.instance.shared;
        let mut stamp = None;
        // Only a gate that exists is used. Making one would bring back the servers of a principal
        // who has gone.
        if notified.stamp.is_some()
            && let Some(gate) = shared.gates.get(&self.client.principal)
        {
            stamp = Some(gate.servers.catalog().await.fingerprint(list));
        }
        ListVersion {
            announcements: shared.clients.announcements(list),
            stamp,
        }
    }

    async fn notify_of_resources(&self) {
        loop {
            let params = self.seat.next_update().await;
            let params = Object::or_empty(Some(&params));
            self.send(messages::RESOURCE_UPDATED, &params).await;
        }
    }

    async fn send(&self, method: &str, params: &Object) {
        let params = match self.subscription_id {
            Some(id) => with_subscription_id(params, id).into(),
            None => params.raw(),
        };
        outgoing::send(self.outbox, &wire::notification(method, params.as_str())).await;
    }
}

/// Marks `params` as belonging to the `subscriptions/listen` request that has this `id`.
pub(super) fn with_subscription_id(params: &Object, id: &Raw) -> ObjectWriter {
    params.set_in("_meta", SUBSCRIPTION_KEY, id.as_str())
}
