//! The clients as the servers see them: what they can do, and what they want to hear of.
//!
//! This state outlasts any one server, so a server that starts again is told the same. What is held
//! for each client is bounded.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_config::HandshakeMethod;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{ListKind, LogLevel, Principal, Raw, lock};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::tally::NotificationFate;
use super::tasks::TaskRegistry;
use super::{Attribution, ClientOffer, ServerSettings};

/// How long a server's handshake waits for the first frame of a stdio client.
const OFFER_WAIT: Duration = Duration::from_secs(2);
/// How long a server's question waits for that client to finish its own handshake.
const HANDSHAKE_WAIT: Duration = Duration::from_secs(5);
/// How many subscriptions one client may have.
const MAX_SUBSCRIPTIONS: usize = 1024;
/// No more updates are queued for a client once this much is waiting.
const MAX_QUEUED_UPDATE_BYTES: usize = 1 << 20;
/// What the smallest update counts for against that limit.
const MIN_UPDATE_BYTES: usize = 512;

/// A resource that a client has subscribed to.
#[derive(Clone, PartialEq)]
pub struct SubscribedResource {
    pub server: String,
    /// The server's own URI for the resource.
    pub uri: String,
    /// The principal that has subscribed.
    pub principal: Arc<Principal>,
}

impl SubscribedResource {
    fn is_on(&self, server: &ServerSettings) -> bool {
        server.serves(&self.server, &self.principal)
    }

    /// What `uri` has beyond this resource's URI, if it names this resource or a part of it.
    fn suffix_of<'a>(&self, uri: &'a str) -> Option<&'a str> {
        let suffix = uri.strip_prefix(&self.uri)?;
        if suffix.is_empty() || suffix.starts_with(['/', '?', '#']) || self.uri.ends_with('/') {
            return Some(suffix);
        }
        None
    }
}

/// What is held for one registered client.
#[derive(Default)]
struct RegisteredClient {
    /// The way to the client outside any call. Only a client with a session has one.
    session: Option<Attribution>,
    log_level: Option<LogLevel>,
    /// By the URI that the client used.
    subscriptions: HashMap<String, SubscribedResource>,
    /// The parameters of each `notifications/resources/updated` that is still to be sent.
    updates: VecDeque<Raw>,
    update_queued: Arc<Notify>,
}

impl RegisteredClient {
    /// The client's name for the `uri` of `server`, if one of its subscriptions covers that.
    fn exposed_uri(&self, server: &ServerSettings, uri: &str) -> Option<String> {
        for (exposed, resource) in &self.subscriptions {
            if resource.is_on(server)
                && let Some(suffix) = resource.suffix_of(uri)
            {
                return Some(format!("{exposed}{suffix}"));
            }
        }
        None
    }

    fn queue_update(&mut self, update: Raw) {
        let queued_bytes: usize = self
            .updates
            .iter()
            .map(|queued| queued.as_str().len().max(MIN_UPDATE_BYTES))
            .sum();
        if queued_bytes >= MAX_QUEUED_UPDATE_BYTES {
            return;
        }
        // An update only says that the resource should be read again, so one that is still queued
        // covers the next.
        if self
            .updates
            .iter()
            .any(|queued| queued.as_str() == update.as_str())
        {
            return;
        }
        self.updates.push_back(update);
        self.update_queued.notify_one();
    }
}

/// All clients of one instance.
#[derive(Default)]
pub struct Clients {
    /// Whether several clients may call, as over HTTP.
    pub is_shared: bool,
    pub tasks: TaskRegistry,
    /// Counts the changes to what could be listed.
    pub changes: watch::Sender<u64>,
    /// Changes when a subscription ends, a log level is set, or a client finishes its handshake.
    interests: watch::Sender<()>,
    roots: watch::Sender<()>,
    offer: watch::Sender<Option<ClientOffer>>,
    registered: Mutex<HashMap<u64, RegisteredClient>>,
    /// For each family of lists, how often servers have announced a change.
    announcements: [AtomicU64; ListKind::ANNOUNCED.len()],
}

impl Clients {
    /// With no `offer`, there is only one client, and its first request makes the offer.
    pub fn new(offer: Option<ClientOffer>) -> Arc<Self> {
        Arc::new(Self {
            is_shared: offer.is_some(),
            offer: watch::Sender::new(offer),
            ..Self::default()
        })
    }

    /// Sets what servers are told about their client. Only the first offer counts.
    pub fn make_offer(&self, offer: impl FnOnce() -> ClientOffer) {
        self.offer.send_if_modified(|current| {
            let is_first = current.is_none();
            if is_first {
                *current = Some(offer());
            }
            is_first
        });
    }

    /// Waits briefly for the offer. If none is made, everything is offered.
    pub(super) async fn offer(&self) -> ClientOffer {
        let _ = timeout(OFFER_WAIT, self.offer.subscribe().wait_for(Option::is_some)).await;
        let offer = self.offer.borrow().clone();
        offer.unwrap_or_else(ClientOffer::everything)
    }

    /// Registers a client, so that it can have subscriptions and a log level.
    pub fn register(self: &Arc<Self>, client: u64) -> ClientRegistration {
        let mut registered = lock(&self.registered);
        ClientRegistration {
            clients: self.clone(),
            client,
            update_queued: registered.entry(client).or_default().update_queued.clone(),
        }
    }

    /// The clients that can be reached outside any call.
    pub fn sessions(&self) -> Vec<Attribution> {
        lock(&self.registered)
            .values()
            .filter_map(|client| client.session.clone())
            .collect()
    }

    /// The one client, if there can be only one and it can be asked outside a call.
    pub(super) async fn sole_client(&self) -> Option<Attribution> {
        if self.is_shared {
            return None;
        }
        let handshake_method = self.offer.borrow().as_ref()?.handshake_method;
        if handshake_method != Some(HandshakeMethod::Initialize) {
            return None;
        }

        let mut interests = self.watch_interests();
        let has_session = interests.wait_for(|()| !self.sessions().is_empty());
        let _ = timeout(HANDSHAKE_WAIT, has_session).await;
        self.sessions().pop()
    }

    /// Notes that what could be listed may have changed.
    pub fn note_change(&self) {
        self.changes.send_modify(|count| *count += 1);
    }

    /// How often servers have said that this list changed.
    pub fn announcements(&self, list: ListKind) -> u64 {
        self.announcements[list.family() as usize].load(Ordering::Relaxed)
    }

    pub(super) fn announce(&self, list: ListKind) {
        self.announcements[list.family() as usize].fetch_add(1, Ordering::Relaxed);
        self.note_change();
    }

    /// Has the servers told that the client's roots have changed.
    pub fn roots_changed(&self) {
        self.roots.send_replace(());
    }

    pub(super) fn watch_roots(&self) -> watch::Receiver<()> {
        self.roots.subscribe()
    }

    pub(super) fn watch_interests(&self) -> watch::Receiver<()> {
        self.interests.subscribe()
    }

    pub(super) fn lowest_log_level(&self) -> Option<LogLevel> {
        lock(&self.registered)
            .values()
            .filter_map(|client| client.log_level)
            .min()
    }

    /// Notes that a client wants updates of `resource`, which it knows as `uri`. The error is a
    /// message for that client.
    pub fn subscribe(
        &self,
        client: u64,
        uri: &str,
        resource: SubscribedResource,
    ) -> Result<(), String> {
        let mut registered = lock(&self.registered);
        let Some(client) = registered.get_mut(&client) else {
            return Err(
                "only a client with a session can subscribe; send `initialize` first".into(),
            );
        };
        let subscriptions = &mut client.subscriptions;
        if subscriptions.len() >= MAX_SUBSCRIPTIONS && !subscriptions.contains_key(uri) {
            return Err(format!(
                "a client may have {MAX_SUBSCRIPTIONS} subscriptions"
            ));
        }
        subscriptions.insert(uri.into(), resource);
        Ok(())
    }

    pub fn unsubscribe(&self, client: u64, uri: &str) {
        if let Some(client) = lock(&self.registered).get_mut(&client) {
            client.subscriptions.remove(uri);
        }
    }

    /// Ends every subscription that is not `allowed`.
    pub fn retain_subscriptions(&self, allowed: impl Fn(&SubscribedResource) -> bool) {
        for client in lock(&self.registered).values_mut() {
            client.subscriptions.retain(|_, resource| allowed(resource));
        }
        self.interests.send_replace(());
    }

    /// The URIs of `server` that any client is subscribed to.
    pub(super) fn subscribed_uris(&self, server: &ServerSettings) -> BTreeSet<String> {
        lock(&self.registered)
            .values()
            .flat_map(|client| client.subscriptions.values())
            .filter(|resource| resource.is_on(server))
            .map(|resource| resource.uri.clone())
            .collect()
    }

    /// Queues a server's update for each subscriber of that resource, or of one that it lies in.
    /// The update counts as passed if there is any such subscriber.
    pub(super) fn queue_update(
        &self,
        server: &ServerSettings,
        params: &Object,
    ) -> NotificationFate {
        let uri = params.string("uri").unwrap_or_default();
        let mut fate = NotificationFate::Dropped;
        for client in lock(&self.registered).values_mut() {
            if let Some(exposed) = client.exposed_uri(server, &uri) {
                client.queue_update(params.set("uri", &quoted(exposed)).into());
                fate = NotificationFate::Passed;
            }
        }
        fate
    }
}

/// A client's place among the [`Clients`]. Dropping it ends the client's subscriptions.
pub struct ClientRegistration {
    clients: Arc<Clients>,
    client: u64,
    update_queued: Arc<Notify>,
}

impl ClientRegistration {
    /// Makes the client reachable outside any call.
    pub fn attach_session(&self, session: Attribution) {
        self.modify(|client| client.session = Some(session));
    }

    pub fn set_log_level(&self, level: LogLevel) {
        self.modify(|client| client.log_level = Some(level));
    }

    /// Waits for the parameters of the next `notifications/resources/updated`. Cancelling the wait
    /// loses no update.
    pub async fn next_update(&self) -> Raw {
        loop {
            if let Some(update) = self.take_update() {
                return update;
            }
            self.update_queued.notified().await;
        }
    }

    fn take_update(&self) -> Option<Raw> {
        let mut registered = lock(&self.clients.registered);
        registered.get_mut(&self.client)?.updates.pop_front()
    }

    fn modify(&self, change: impl FnOnce(&mut RegisteredClient)) {
        if let Some(client) = lock(&self.clients.registered).get_mut(&self.client) {
            change(client);
        }
        self.clients.interests.send_replace(());
    }
}

impl Drop for ClientRegistration {
    fn drop(&mut self) {
        lock(&self.clients.registered).remove(&self.client);
        self.clients.interests.send_replace(());
    }
}
