//! Dispatches what a server sends: replies, notifications for clients, and questions.
//!
//! Nothing here waits for a client, and a server that floods slows only itself.

use std::sync::Arc;

use ravenclaws_protocol::compat::server::{subscription_id, without_subscription_id};
use ravenclaws_protocol::wire::{Frame, Message, Object};
use ravenclaws_protocol::{ListKind, Peer, Principal, Raw, Reply};
use rmcp::model::{
    ConstString, LoggingMessageNotificationMethod, ResourceUpdatedNotificationMethod,
    SubscriptionsAcknowledgedNotificationMethod,
};

use super::attribution::{AmbiguousCause, Arrival, ServerMessageKind, find_cause};
use super::messages::CANCELLED;
use super::questions::{self, ReceivedRequest};
use super::tally::NotificationFate;
use super::{Attribution, Connection, TransportError};

const LOG_MESSAGE: &str = LoggingMessageNotificationMethod::VALUE;
const RESOURCE_UPDATED: &str = ResourceUpdatedNotificationMethod::VALUE;
const ACKNOWLEDGED: &str = SubscriptionsAcknowledgedNotificationMethod::VALUE;
/// The notifications that are passed to the client whose call caused them.
const ATTRIBUTED_NOTIFICATIONS: [&str; 3] = [
    LOG_MESSAGE,
    "notifications/tasks/status",
    "notifications/elicitation/complete",
];
/// The name under which unknown notifications are counted. They are all dropped.
const UNKNOWN_METHOD: &str = "other";

/// Takes one frame. `origin` is the request on whose stream it came.
pub(super) async fn receive(connection: &Arc<Connection>, frame: Frame, origin: Option<u64>) {
    let Message::Batch(members) = frame.message else {
        return receive_one(connection, frame, origin).await;
    };
    let max_depth = connection.settings.limits.message_depth;
    for member in members {
        if let Ok(frame) = Frame::parse(member.as_str().into(), max_depth) {
            receive_one(connection, frame, origin).await;
        }
    }
}

async fn receive_one(connection: &Arc<Connection>, frame: Frame, origin: Option<u64>) {
    match frame.message {
        Message::Response { id, reply } => settle(connection, id, origin, Ok(reply)),
        Message::Invalid { id, why } => {
            let error = format!("its reply is not JSON-RPC: {why}").into();
            settle(connection, id, origin, Err(error));
        }
        Message::Request {
            id: Some(id),
            method,
            params,
        } => {
            let request = ReceivedRequest {
                id,
                method,
                params,
                ambiguity: frame.ambiguity,
                arrival: Arrival::now(&connection.pending, origin),
            };
            Box::pin(questions::receive(connection, request)).await;
        }
        Message::Request {
            id: None,
            method,
            params,
        } => receive_notification(connection, &method, &params, origin),
        // A batch inside a batch is not JSON-RPC.
        Message::Batch(_) => {}
    }
    // A flood must not keep the runtime's one thread from other work.
    tokio::task::consume_budget().await;
}

/// Reads one of our own ids, which a server may have turned into a string.
fn parse_id(id: Option<Raw>) -> Option<u64> {
    id?.as_str().trim_matches('"').parse().ok()
}

/// A reply with no usable id answers the request on whose stream it came.
fn settle(
    connection: &Connection,
    id: Option<Raw>,
    origin: Option<u64>,
    outcome: Result<Reply, TransportError>,
) {
    if let Some(id) = parse_id(id).or(origin) {
        connection.settle(id, outcome);
    }
}

fn receive_notification(
    connection: &Connection,
    method: &str,
    params: &Object,
    origin: Option<u64>,
) {
    let tally = &connection.tally;
    match method {
        Peer::PROGRESS => tally.count(Peer::PROGRESS, pass_progress(connection, params)),
        RESOURCE_UPDATED => {
            let settings = &connection.settings;
            let params = without_subscription_id(params);
            let fate = settings.clients.queue_update(settings, &params);
            tally.count(RESOURCE_UPDATED, fate);
        }
        ACKNOWLEDGED => acknowledge(connection, params, origin),
        CANCELLED => cancel(connection, params),
        _ => {
            let known = ATTRIBUTED_NOTIFICATIONS
                .iter()
                .find(|known| **known == method);
            if let Some(method) = known {
                tally.count(method, pass_to_clients(connection, method, params, origin));
            } else if !invalidate_lists(connection, method) {
                tally.count(UNKNOWN_METHOD, NotificationFate::Dropped);
            }
        }
    }
}

fn pass_progress(connection: &Connection, params: &Object) -> NotificationFate {
    if let Some(token) = parse_id(params.get("progressToken"))
        && let Some(peer) = connection.pending.progress_recipient(token)
        && peer.notify_progress(&params.raw())
    {
        return NotificationFate::Passed;
    }
    NotificationFate::Dropped
}

/// Tells whoever opened a `subscriptions/listen` which notifications the server has agreed to.
fn acknowledge(connection: &Connection, params: &Object, origin: Option<u64>) {
    if let Some(id) = parse_id(subscription_id(params)).or(origin)
        && let Some(waiter) = connection.pending.take_acknowledgement(id)
    {
        let _ = waiter.send(params.object_or_empty("notifications"));
    }
}

/// A server that can send requests cancels one of its own. Any other server ends one of ours.
fn cancel(connection: &Connection, params: &Object) {
    if connection.era().has_server_requests() {
        let id = params.json("requestId").unwrap_or_default();
        connection.questions.withdraw(id);
    } else if let Some(id) = parse_id(params.get("requestId")) {
        connection.settle(id, Err("it ended the request".into()));
    }
}

/// Marks the lists whose change `method` announces. Returns whether there are any.
fn invalidate_lists(connection: &Connection, method: &str) -> bool {
    let mut is_list_change = false;
    for list in ListKind::ALL {
        if list.notification() == method {
            connection.list_caches.get(list).invalidate();
            is_list_change = true;
        }
    }
    is_list_change
}

fn pass_to_clients(
    connection: &Connection,
    method: &str,
    params: &Object,
    origin: Option<u64>,
) -> NotificationFate {
    let recipients = recipients(connection, method, params, origin);
    let params = connection.params_for_client(params);

    let mut fate = NotificationFate::Dropped;
    for recipient in &recipients {
        if let Some(peer) = &recipient.peer
            && peer.notify(method, &params)
        {
            fate = NotificationFate::Passed;
        }
    }
    fate
}

/// The clients that a notification concerns.
fn recipients(
    connection: &Connection,
    method: &str,
    params: &Object,
    origin: Option<u64>,
) -> Vec<Attribution> {
    let settings = &connection.settings;
    let arrival = Arrival::now(&connection.pending, origin);
    match find_cause(connection, arrival, params, ServerMessageKind::Notification) {
        Ok(Some(cause)) => vec![cause.attribution],
        // A log message outside any call is about the server itself, but it may mention anyone who
        // has used the server. So only the clients of the server's owner get it.
        Ok(None) if method == LOG_MESSAGE || !settings.clients.is_shared => {
            let owner = settings.principal.as_ref().unwrap_or(Principal::local());
            let mut clients = settings.clients.sessions();
            clients.retain(|client| client.caller.principal == *owner);
            clients
        }
        Ok(None) | Err(AmbiguousCause) => Vec::new(),
    }
}
