//! Keeps a server told of what its clients want to hear: changes of lists, updates of resources,
//! and log messages.
//!
//! A server that starts again, or whose session is replaced, is told all of it again.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Call, ListKind, Method, Reply, lock, wire};
use rmcp::model::SubscriptionFilter;
use serde_json::json;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::pending::OutcomeSender;
use super::{Connection, TransportError, UpstreamRequest, messages};

/// The wait before a stream of notifications that has ended is opened again.
pub(super) const REOPEN_AFTER: Duration = Duration::from_secs(1);
/// How long we wait for a server to take note of a subscription or a log level.
pub(super) const ACKNOWLEDGEMENT_WAIT: Duration = Duration::from_secs(5);

/// The resources that one connection's server has been asked to send updates of.
#[derive(Default)]
pub(super) struct Subscriptions {
    /// In an era with listen streams, each URI has the task that keeps its stream open. Removing
    /// the entry ends that task.
    by_uri: Mutex<HashMap<String, JoinSet<()>>>,
    session_replaced: Notify,
}

impl Subscriptions {
    /// Notes that the server has a new session, and so has forgotten all that it was told.
    pub fn note_session_replaced(&self) {
        self.session_replaced.notify_one();
    }

    pub async fn subscribe(
        &self,
        connection: &Arc<Connection>,
        uri: &str,
        during: Option<(&Call, u64)>,
    ) -> Result<Reply, TransportError> {
        let was_subscribed = lock(&self.by_uri).contains_key(uri);
        let outcome = if !connection.era().has_listen_streams() {
            lock(&self.by_uri).entry(uri.into()).or_default();
            let request = resource_request(Method::Subscribe, uri, during);
            connection.request(request).await
        } else if was_subscribed {
            Ok(empty_result())
        } else {
            self.open_stream(connection, uri).await
        };

        if !was_subscribed && !outcome.as_ref().is_ok_and(Reply::succeeded) {
            lock(&self.by_uri).remove(uri);
        }
        outcome
    }

    /// Opens a listen stream for one resource. Returns what `resources/subscribe` would have.
    async fn open_stream(
        &self,
        connection: &Arc<Connection>,
        uri: &str,
    ) -> Result<Reply, TransportError> {
        let filter = SubscriptionFilter::builder()
            .resource_subscription(uri)
            .build();
        let (opened, opening) = oneshot::channel();
        let connection = connection.clone();
        let stream = async move { keep_listening(&connection, filter, opened).await };
        lock(&self.by_uri)
            .entry(uri.into())
            .or_default()
            .spawn(stream);

        let Ok(outcome) = opening.await else {
            return Err("the subscription ended".into());
        };
        let reply = outcome?;
        if !reply.succeeded() {
            return Ok(reply);
        }
        let agreed = Object::or_empty(Some(reply.body())).items("resourceSubscriptions");
        if agreed.unwrap_or_default().is_empty() {
            let message = "the server sends no updates for this resource";
            return Ok(Reply::error(wire::INVALID_PARAMS, message));
        }
        Ok(empty_result())
    }

    /// Ends the server's subscription, unless a client still has it.
    pub async fn unsubscribe(
        &self,
        connection: &Arc<Connection>,
        uri: &str,
        during: Option<(&Call, u64)>,
    ) -> Result<Reply, TransportError> {
        let settings = &connection.settings;
        if settings.clients.subscribed_uris(settings).contains(uri) {
            return Ok(empty_result());
        }

        lock(&self.by_uri).remove(uri);
        if connection.era().has_listen_streams() {
            return Ok(empty_result());
        }
        let request = resource_request(Method::Unsubscribe, uri, during);
        connection.request(request).await
    }

    /// Subscribes and unsubscribes until the server has what the clients want.
    async fn update_server(&self, connection: &Arc<Connection>) {
        let settings = &connection.settings;
        let wanted = settings.clients.subscribed_uris(settings);
        let held: Vec<String> = lock(&self.by_uri).keys().cloned().collect();
        for uri in &wanted {
            if !held.contains(uri) {
                let _ = timeout(ACKNOWLEDGEMENT_WAIT, self.subscribe(connection, uri, None)).await;
            }
        }
        for uri in &held {
            if !wanted.contains(uri) {
                let ending = self.unsubscribe(connection, uri, None);
                let _ = timeout(ACKNOWLEDGEMENT_WAIT, ending).await;
            }
        }
    }
}

fn resource_request<'a>(
    method: Method,
    uri: &'a str,
    during: Option<(&'a Call, u64)>,
) -> UpstreamRequest<'a> {
    UpstreamRequest {
        during,
        ..UpstreamRequest::about(method, uri, ObjectWriter::new())
    }
}

fn empty_result() -> Reply {
    Reply::result(json!({}))
}

/// Passes each change in what the clients want, and in their roots, on to the server.
pub(super) async fn follow_clients(connection: &Arc<Connection>) -> Infallible {
    let subscriptions = &connection.subscriptions;
    let mut interests = connection.settings.clients.watch_interests();
    let mut roots = connection.settings.clients.watch_roots();
    loop {
        connection.log_level.update_server(connection).await;
        subscriptions.update_server(connection).await;

        let announces_roots = connection.era().has_sessions() && connection.offers_roots();
        tokio::select! {
            _ = interests.changed() => {}
            _ = roots.changed(), if announces_roots => {
                connection.link.notify(&messages::roots_changed()).await;
            }
            () = subscriptions.session_replaced.notified() => {
                lock(&subscriptions.by_uri).clear();
                connection.log_level.forget_sent();
                for list in ListKind::ALL {
                    connection.list_caches.get(list).invalidate();
                }
            }
        }
    }
}

/// Listens for changes of the lists that the server says it announces. `opened` is used or dropped
/// once changes will be heard.
pub(super) async fn listen_for_list_changes(connection: &Arc<Connection>, opened: OutcomeSender) {
    let Some(handshake) = connection.handshake() else {
        return;
    };
    let mut filter = SubscriptionFilter::new();
    for list in ListKind::ANNOUNCED {
        let capability = handshake.capabilities.object_or_empty(list.key());
        if capability.is_true("listChanged") {
            *list_flag(&mut filter, list) = Some(true);
        }
    }
    if filter != SubscriptionFilter::new() {
        keep_listening(connection, filter, opened).await;
    }
}

/// The member of a filter that asks for changes of `list`.
fn list_flag(filter: &mut SubscriptionFilter, list: ListKind) -> &mut Option<bool> {
    match list {
        ListKind::Tools => &mut filter.tools_list_changed,
        ListKind::Prompts => &mut filter.prompts_list_changed,
        ListKind::Resources | ListKind::Templates => &mut filter.resources_list_changed,
    }
}

/// Keeps a `subscriptions/listen` open until the server refuses it. `opened` is sent the filter
/// that the server agrees to, or else the way in which the first request ended.
async fn keep_listening(
    connection: &Arc<Connection>,
    mut filter: SubscriptionFilter,
    opened: OutcomeSender,
) {
    let mut opened = Some(opened);
    while connection.close_reason().is_none() {
        let (acknowledged, acknowledgement) = oneshot::channel::<Object>();
        let request = UpstreamRequest {
            acknowledged: Some(acknowledged),
            ..messages::listen(filter.clone())
        };
        let mut stream = pin!(connection.request(request));
        let outcome = tokio::select! {
            biased;
            Ok(agreed) = acknowledgement => {
                if let Some(opened) = opened.take() {
                    let _ = opened.send(Ok(Reply::success(agreed.raw())));
                }
                stream.await
            }
            outcome = &mut stream => outcome,
        };
        if let Some(opened) = opened.take() {
            let _ = opened.send(outcome);
            return;
        }
        if matches!(outcome, Ok(Reply::Error(_))) {
            return;
        }

        sleep(REOPEN_AFTER).await;
        // Whatever changed while no stream was open has not been announced.
        for list in ListKind::ALL {
            if list_flag(&mut filter, list).is_some() {
                connection.list_caches.get(list).invalidate();
            }
        }
    }
}
