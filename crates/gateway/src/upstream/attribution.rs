//! Finds the call that made a server ask a question or send a notification.
//!
//! Over Streamable HTTP, the stream on which the message came shows the call. On a single stream
//! nothing does. With several clients, a message then goes only to the one client that is left when
//! all others are ruled out.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Call, Caller, Peer, lock};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::pending::{PendingRequest, PendingRequests};
use super::recent::RecentItems;
use super::{Connection, ServerTask};

/// How long a call waits for another client's call, which may be about to ask, to do so or to end.
const CONTENTION_WAIT: Duration = Duration::from_secs(1);
/// How long an abandoned call may still be the cause of a message, unless its reply comes.
const ABANDONED_CALL_LIFETIME: Duration = Duration::from_secs(10);

/// The client, and the call, on whose behalf a server does something.
#[derive(Clone)]
pub struct Attribution {
    pub caller: Arc<Caller>,
    pub peer: Option<Arc<Peer>>,
    /// The `seq` of the call's record. `None` for a client outside any call.
    pub seq: Option<u64>,
}

impl Attribution {
    /// The attribution to `call`, whose record is `seq`.
    pub fn of(call: &Call, seq: u64) -> Self {
        Self {
            caller: call.caller.clone(),
            peer: call.peer.clone(),
            seq: Some(seq),
        }
    }

    pub(super) fn client(&self) -> Option<u64> {
        self.peer.as_ref().map(|peer| peer.client)
    }
}

/// When and where a server's message came.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    /// The request on whose stream the message came.
    origin: Option<u64>,
    /// The id of our newest request at that time. Any later one came too late to be the cause.
    newest_request: u64,
    at: Instant,
}

impl Arrival {
    pub fn now(pending: &PendingRequests, origin: Option<u64>) -> Self {
        Self {
            origin,
            newest_request: pending.last_id(),
            at: Instant::now(),
        }
    }

    fn could_be_caused_by(self, request_id: u64) -> bool {
        match self.origin {
            Some(origin) => request_id == origin,
            None => request_id <= self.newest_request,
        }
    }
}

/// What a server has sent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ServerMessageKind {
    Question,
    Notification,
}

/// The calls of several clients could have caused a message.
pub(super) struct AmbiguousCause;

/// What a message is attributed to.
pub(super) struct MessageCause {
    /// The request in flight. `None` for a client outside any.
    request_id: Option<u64>,
    pub attribution: Attribution,
}

/// A call that was cancelled or timed out. The server may go on with it.
#[derive(Clone)]
struct AbandonedCall {
    request_id: u64,
    client: Option<u64>,
    at: Instant,
    may_ask: bool,
}

/// A call in flight that could have caused a message.
struct CandidateCall<'a> {
    request_id: u64,
    request: &'a PendingRequest,
    attribution: &'a Attribution,
    /// Whether the message is a question, and this call may be about to ask one.
    is_likely: bool,
}

/// What is known of a connection's calls, beyond those in flight.
#[derive(Default)]
pub(super) struct Attributor {
    /// For each operation that has been seen, whether it has ever asked a question.
    has_asked: Mutex<HashMap<String, bool>>,
    abandoned: RecentItems<AbandonedCall>,
    /// Notified when a call ends or asks.
    calls_changed: Notify,
}

impl Attributor {
    /// Notes that the server has answered request `id`. There is no `request` if it was abandoned.
    pub fn note_answered(&self, id: u64, request: Option<&PendingRequest>) {
        match request {
            None => self.abandoned.retain(|call| call.request_id != id),
            Some(request) if !request.operation.is_empty() => {
                let operation = request.operation.clone();
                lock(&self.has_asked).entry(operation).or_insert(false);
            }
            Some(_) => {}
        }
        self.calls_changed.notify_waiters();
    }

    /// Notes that nobody waits for request `id` any more.
    pub fn note_abandoned(&self, id: u64, request: &PendingRequest) {
        if let Some(attribution) = &request.attribution {
            self.abandoned.push(AbandonedCall {
                request_id: id,
                client: attribution.client(),
                at: Instant::now(),
                may_ask: self.may_ask(request),
            });
        }
        self.calls_changed.notify_waiters();
    }

    /// Holds a call back briefly, to keep two clients' questions from arriving together where that
    /// can be foreseen.
    pub async fn wait_for_others(
        &self,
        pending: &PendingRequests,
        operation: &str,
        attribution: &Attribution,
    ) {
        let deadline = Instant::now() + CONTENTION_WAIT;
        while !self.is_known_not_to_ask(operation) && self.may_others_ask(pending, attribution) {
            if !self.wait_for_change(deadline).await {
                return;
            }
        }
    }

    /// Returns false if the deadline passes first.
    async fn wait_for_change(&self, deadline: Instant) -> bool {
        let change = self.calls_changed.notified();
        timeout_at(deadline, change).await.is_ok()
    }

    /// Whether this operation has ended without a question, and has never asked one.
    fn is_known_not_to_ask(&self, operation: &str) -> bool {
        lock(&self.has_asked).get(operation) == Some(&false)
    }

    /// A call that waits for an answer is taken not to ask again meanwhile.
    fn may_ask(&self, request: &PendingRequest) -> bool {
        request.open_questions == 0 && !self.is_known_not_to_ask(&request.operation)
    }

    fn may_others_ask(&self, pending: &PendingRequests, attribution: &Attribution) -> bool {
        for request in pending.lock().values() {
            if let Some(other) = &request.attribution
                && other.client() != attribution.client()
                && self.may_ask(request)
            {
                return true;
            }
        }
        false
    }

    /// The calls that could have caused a message. If it names a `task`, they are the calls of that
    /// task's client.
    fn candidates<'a>(
        &self,
        requests: &'a HashMap<u64, PendingRequest>,
        arrival: Arrival,
        task: Option<&ServerTask>,
        kind: ServerMessageKind,
    ) -> Vec<CandidateCall<'a>> {
        let mut candidates = Vec::new();
        for (&request_id, request) in requests {
            let Some(attribution) = &request.attribution else {
                continue;
            };
            let is_possible = match task {
                Some(task) => task.attribution.client() == attribution.client(),
                None => arrival.could_be_caused_by(request_id),
            };
            if is_possible {
                candidates.push(CandidateCall {
                    request_id,
                    request,
                    attribution,
                    is_likely: kind == ServerMessageKind::Question && self.may_ask(request),
                });
            }
        }

        if candidates.iter().any(|candidate| candidate.is_likely) {
            candidates.retain(|candidate| candidate.request.open_questions == 0);
        }
        candidates
    }

    /// Whether a call that was abandoned by someone other than `client` could have caused a
    /// message.
    fn has_abandoned_rival(
        &self,
        client: Option<u64>,
        arrival: Arrival,
        kind: ServerMessageKind,
    ) -> bool {
        self.abandoned.any(|call| {
            let could_send = call.may_ask || kind == ServerMessageKind::Notification;
            let is_recent = arrival.at < call.at + ABANDONED_CALL_LIFETIME;
            could_send && is_recent && call.client != client
        })
    }
}

/// Finds the call or the task that caused a message. Returns `None` if there is none that could
/// have.
pub(super) fn find_cause(
    connection: &Connection,
    arrival: Arrival,
    params: &Object,
    kind: ServerMessageKind,
) -> Result<Option<MessageCause>, AmbiguousCause> {
    let settings = &connection.settings;
    let attributor = &connection.attributor;
    let task = settings.clients.tasks.named_in(settings, params);
    let requests = connection.pending.lock();
    let candidates = attributor.candidates(&requests, arrival, task.as_deref(), kind);

    let best = candidates.iter().max_by_key(|candidate| {
        (
            arrival.origin == Some(candidate.request_id),
            candidate.request.carries_questions,
            candidate.is_likely,
            candidate.request_id,
        )
    });
    let Some(best) = best else {
        return Ok(task.map(|task| MessageCause {
            request_id: None,
            attribution: task.attribution.clone(),
        }));
    };

    let client = best.attribution.client();
    let is_inferred = arrival.origin.is_none() && task.is_none();
    if is_inferred && attributor.has_abandoned_rival(client, arrival, kind) {
        return Err(AmbiguousCause);
    }
    if candidates
        .iter()
        .any(|other| other.attribution.client() != client)
    {
        return Err(AmbiguousCause);
    }
    Ok(Some(MessageCause {
        request_id: Some(best.request_id),
        attribution: best.attribution.clone(),
    }))
}

/// Finds whom a question is for. The call that asked cannot end before its answer, so an ambiguous
/// question waits up to `patience` for the other calls to end.
pub(super) async fn attribute_question<'a>(
    connection: &'a Connection,
    arrival: Arrival,
    params: &Object,
    patience: Duration,
) -> Result<Option<AttributedQuestion<'a>>, AmbiguousCause> {
    let deadline = Instant::now() + patience;
    let cause = loop {
        if let Ok(cause) = find_cause(connection, arrival, params, ServerMessageKind::Question) {
            break cause;
        }
        if !connection.attributor.wait_for_change(deadline).await {
            return Err(AmbiguousCause);
        }
    };
    if let Some(cause) = cause {
        return Ok(Some(AttributedQuestion::open(connection, cause)));
    }

    let Some(attribution) = connection.settings.clients.sole_client().await else {
        return Ok(None);
    };
    let cause = MessageCause {
        request_id: None,
        attribution,
    };
    Ok(Some(AttributedQuestion::open(connection, cause)))
}

/// Counts as an open question of its call for as long as it lives.
pub(super) struct AttributedQuestion<'a> {
    connection: &'a Connection,
    cause: MessageCause,
}

impl<'a> AttributedQuestion<'a> {
    fn open(connection: &'a Connection, cause: MessageCause) -> Self {
        let question = Self { connection, cause };
        question.add_to_open_questions(1);
        question
    }

    pub fn attribution(&self) -> &Attribution {
        &self.cause.attribution
    }

    /// Waits until the question's call has been abandoned, and its client has no other call that
    /// the question could be for. That never happens to a question outside any call.
    pub async fn orphaned(&self) {
        let Some(request_id) = self.cause.request_id else {
            return std::future::pending().await;
        };
        while !self.is_orphaned(request_id) {
            self.connection.attributor.calls_changed.notified().await;
        }
    }

    fn is_orphaned(&self, request_id: u64) -> bool {
        let abandoned = &self.connection.attributor.abandoned;
        let Some(call) = abandoned.find(|call| call.request_id == request_id) else {
            return false;
        };
        self.connection
            .pending
            .lock()
            .values()
            .filter_map(|request| request.attribution.as_ref())
            .all(|other| other.client() != call.client)
    }

    fn add_to_open_questions(&self, change: i32) {
        let attributor = &self.connection.attributor;
        if let Some(request_id) = self.cause.request_id
            && let Some(request) = self.connection.pending.lock().get_mut(&request_id)
        {
            request.open_questions += change;
            lock(&attributor.has_asked).insert(request.operation.clone(), true);
        }
        attributor.calls_changed.notify_waiters();
    }
}

impl Drop for AttributedQuestion<'_> {
    fn drop(&mut self) {
        self.add_to_open_questions(-1);
    }
}
