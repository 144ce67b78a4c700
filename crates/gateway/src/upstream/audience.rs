//! The clients as the servers see them: what they can do, and what they want to hear of. It outlasts any
//! one server, so one that starts again is told the same.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_config::HandshakeMethod;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{ListKind, LogLevel, Principal, Raw, compat, lock};
use serde_json::json;
use tokio::sync::{Notify, watch};

use super::ServerSettings;
use super::cause::Attribution;
use super::tasks::Tasks;

/// How long a server's greeting waits for the first frame of a stdio client.
const OFFER_WAIT: Duration = Duration::from_secs(2);
/// How long a server's question waits for that client to finish its handshake.
const HANDSHAKE_WAIT: Duration = Duration::from_secs(5);
/// Subscriptions of one client.
const MAX_SUBSCRIPTIONS: usize = 1024;
/// Of the updates that wait for one client. Each counts for 512 bytes at least.
const UPDATE_BYTES: usize = 1 << 20;

/// What we tell a server of ourselves when we greet it.
#[derive(Clone)]
pub struct Offer {
    /// The era of the client, if there is one to follow.
    pub opening: Option<HandshakeMethod>,
    pub version: &'static str,
    pub capabilities: Object,
    pub identity: Raw,
}

impl Offer {
    /// For a client that can answer nothing.
    pub fn nothing() -> Self {
        let (version, identity) = (compat::HANDSHAKE_VERSIONS[0], compat::identity().into());
        Self {
            opening: None,
            version,
            capabilities: Object::empty(),
            identity,
        }
    }

    /// For clients that are not known yet.
    pub fn everything() -> Self {
        let all =
            json!({"roots": {}, "sampling": {"tools": {}}, "elicitation": {"form": {}, "url": {}}});
        Self {
            capabilities: Object::or_empty(Some(&all.into())),
            ..Self::nothing()
        }
    }
}

/// A resource, by its server and that server's own URI.
#[derive(Clone, PartialEq)]
pub struct Resource {
    pub server: String,
    pub uri: String,
    /// Who has subscribed to it.
    pub principal: Arc<Principal>,
}

#[derive(Default)]
struct Member {
    /// The way to a client of the older era outside any call.
    resident: Option<Attribution>,
    level: Option<LogLevel>,
    /// By the URI that the client used.
    subscriptions: HashMap<String, Resource>,
    updates: VecDeque<Raw>,
    updated: Arc<Notify>,
}

#[derive(Default)]
pub struct Clients {
    /// Whether several clients may call, as over HTTP.
    pub is_shared: bool,
    pub tasks: Tasks,
    /// Counts the changes to what could be listed.
    pub changes: watch::Sender<u64>,
    /// Changes when a subscription ends, a log level is set, or a client has finished its handshake.
    pub(super) wishes: watch::Sender<()>,
    pub(super) roots: watch::Sender<()>,
    offer: watch::Sender<Option<Offer>>,
    members: Mutex<HashMap<u64, Member>>,
    announcements: [AtomicU64; 3],
}

/// A client's place in the audience. Dropping it ends its subscriptions.
pub struct Seat {
    audience: Arc<Clients>,
    client: u64,
    updated: Arc<Notify>,
}

impl Clients {
    /// With no `offer`, there is one client, whose first request makes it.
    pub fn new(offer: Option<Offer>) -> Arc<Self> {
        Arc::new(Self {
            is_shared: offer.is_some(),
            offer: watch::Sender::new(offer),
            ..Self::default()
        })
    }

    pub fn changed(&self) {
        self.changes.send_modify(|count| *count += 1);
    }

    /// Only the first offer counts.
    pub fn make_offer(&self, offer: impl FnOnce() -> Offer) {
        self.offer
            .send_if_modified(|made| made.is_none() && made.replace(offer()).is_none());
    }

    pub(super) async fn offer(&self) -> Offer {
        let _ = tokio::time::timeout(OFFER_WAIT, self.offer.subscribe().wait_for(Option::is_some))
            .await;
        self.offer
            .borrow()
            .clone()
            .unwrap_or_else(Offer::everything)
    }

    pub fn seat(self: &Arc<Self>, client: u64) -> Seat {
        let updated = lock(&self.members)
            .entry(client)
            .or_default()
            .updated
            .clone();
        Seat {
            audience: self.clone(),
            client,
            updated,
        }
    }

    pub fn residents(&self) -> Vec<Attribution> {
        lock(&self.members)
            .values()
            .filter_map(|member| member.resident.clone())
            .collect()
    }

    /// The one client, if there is only one and it can be asked outside a call.
    pub(super) async fn sole(&self) -> Option<Attribution> {
        if self.is_shared
            || self.offer.borrow().as_ref()?.opening != Some(HandshakeMethod::Initialize)
        {
            return None;
        }
        let mut wishes = self.wishes.subscribe();
        let _ = tokio::time::timeout(
            HANDSHAKE_WAIT,
            wishes.wait_for(|()| !self.residents().is_empty()),
        )
        .await;
        self.residents().pop()
    }

    pub fn roots_changed(&self) {
        self.roots.send_replace(());
    }

    /// How often servers have said that this list changed.
    pub fn announcements(&self, list: ListKind) -> u64 {
        self.announcements[list.family() as usize].load(Ordering::Relaxed)
    }

    pub(super) fn announce(&self, list: ListKind) {
        self.announcements[list.family() as usize].fetch_add(1, Ordering::Relaxed);
        self.changed();
    }

    pub(super) fn least_level(&self) -> Option<LogLevel> {
        lock(&self.members)
            .values()
            .filter_map(|member| member.level)
            .min()
    }

    pub fn subscribe(&self, client: u64, uri: &str, resource: Resource) -> Result<(), String> {
        match lock(&self.members)
            .get_mut(&client)
            .map(|member| &mut member.subscriptions)
        {
            None => {
                Err("only a client with a session can subscribe; send `initialize` first".into())
            }
            Some(held) if held.len() >= MAX_SUBSCRIPTIONS && !held.contains_key(uri) => Err(
                format!("a client may have {MAX_SUBSCRIPTIONS} subscriptions"),
            ),
            Some(held) => {
                held.insert(uri.into(), resource);
                Ok(())
            }
        }
    }

    pub fn unsubscribe(&self, client: u64, uri: &str) {
        lock(&self.members)
            .get_mut(&client)
            .map(|member| member.subscriptions.remove(uri));
    }

    /// Ends the subscriptions to every server that is not `allowed`.
    pub fn keep_subscriptions(&self, allowed: impl Fn(&Resource) -> bool) {
        for member in lock(&self.members).values_mut() {
            member.subscriptions.retain(|_, resource| allowed(resource));
        }
        self.wishes.send_replace(());
    }

    /// The URIs of `server` that any client is subscribed to.
    pub(super) fn subscriptions(&self, server: &ServerSettings) -> BTreeSet<String> {
        let members = lock(&self.members);
        let all = members
            .values()
            .flat_map(|member| member.subscriptions.values());
        all.filter(|it| server.is(&it.server, &it.principal))
            .map(|resource| resource.uri.clone())
            .collect()
    }

    /// Queues an update for each subscriber of that resource, or of one that it lies in. Returns whether there was any.
    pub(super) fn updated(&self, server: &ServerSettings, params: &Object) -> bool {
        let (uri, mut is_wanted) = (params.string("uri").unwrap_or_default(), false);
        for member in lock(&self.members).values_mut() {
            let of_server = member
                .subscriptions
                .iter()
                .filter(|(_, it)| server.is(&it.server, &it.principal));
            let Some(exposed) = { of_server }.find_map(|(exposed, resource)| {
                let rest = uri.strip_prefix(&resource.uri)?;
                let is_part = rest.is_empty()
                    || rest.starts_with(['/', '?', '#'])
                    || resource.uri.ends_with('/');
                is_part.then(|| format!("{exposed}{rest}"))
            }) else {
                continue;
            };
            let update = Raw::from(params.set("uri", &quoted(exposed)));
            // An update only says that the resource should be read again, so one that still waits covers the next.
            if member
                .updates
                .iter()
                .map(|waiting| waiting.as_str().len().max(512))
                .sum::<usize>()
                < UPDATE_BYTES
                && member
                    .updates
                    .iter()
                    .all(|waiting| waiting.as_str() != update.as_str())
            {
                member.updates.push_back(update);
                member.updated.notify_one();
            }
            is_wanted = true;
        }
        is_wanted
    }
}

impl Seat {
    fn change(&self, change: impl FnOnce(&mut Member)) {
        lock(&self.audience.members)
            .get_mut(&self.client)
            .map(change);
        self.audience.wishes.send_replace(());
    }

    pub fn move_in(&self, resident: Attribution) {
        self.change(|member| member.resident = Some(resident));
    }

    pub fn set_level(&self, level: LogLevel) {
        self.change(|member| member.level = Some(level));
    }

    /// The parameters of the next `notifications/resources/updated`. Cancelling loses nothing.
    pub async fn next_update(&self) -> Raw {
        loop {
            let next = lock(&self.audience.members)
                .get_mut(&self.client)
                .and_then(|member| member.updates.pop_front());
            match next {
                Some(update) => return update,
                None => self.updated.notified().await,
            }
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        lock(&self.audience.members).remove(&self.client);
        self.audience.wishes.send_replace(());
    }
}
