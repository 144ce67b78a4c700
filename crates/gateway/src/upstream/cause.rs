//! Finds the call that made a server speak. Over HTTP the stream tells. On one shared stream nothing does,
//! so with several clients a question goes only to the one that is left when the others are ruled out.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Call, Caller, Peer, lock};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::connection::{Connection, Waiting};
use super::incoming::remember;

/// How long a call waits for another client's call, which may be about to ask, to do so or end.
const TURN_WAIT: Duration = Duration::from_secs(1);
/// How long a call that was given up may still be the one that speaks, unless its reply comes.
const LINGER: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Attribution {
    pub caller: Arc<Caller>,
    pub peer: Option<Arc<Peer>>,
    /// The call's record, unless this is a client outside any call.
    pub seq: Option<u64>,
}

impl Attribution {
    pub fn of(call: &Call, seq: u64) -> Self {
        Self {
            caller: call.caller.clone(),
            peer: call.peer.clone(),
            seq: Some(seq),
        }
    }

    fn client(&self) -> Option<u64> {
        self.peer.as_ref().map(|peer| peer.client)
    }
}

/// A call that was cancelled or timed out. The server may go on with it.
struct GivenUp {
    id: u64,
    client: Option<u64>,
    at: Instant,
    may_ask: bool,
}

/// What is known of a connection's calls, beyond those in flight.
#[derive(Default)]
pub(super) struct Causes {
    /// For each tool that has been called, whether it has ever asked a question.
    asks: Mutex<HashMap<String, bool>>,
    given_up: Mutex<VecDeque<GivenUp>>,
    /// Told when a call ends or asks.
    moved: Notify,
}

impl Causes {
    /// The server has answered request `id`.
    pub fn ended(&self, id: u64, waiting: Option<&Waiting>) {
        match waiting.map(|waiting| &waiting.tool) {
            None => lock(&self.given_up).retain(|call| call.id != id),
            Some(tool) if !tool.is_empty() => {
                _ = lock(&self.asks).entry(tool.clone()).or_insert(false)
            }
            Some(_) => {}
        }
        self.moved.notify_waiters();
    }
}

/// When and where a server's message came.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    /// The request on whose stream it came.
    origin: Option<u64>,
    /// Any later request came too late to cause it.
    newest: u64,
    at: Instant,
}

/// The calls of several clients could have caused it.
pub struct Ambiguous;

/// A call in flight, by its request's id, or else a client outside any.
type Suspect = (Option<u64>, Attribution);

/// Counts as a call's open question while it lives.
pub struct Asking(Arc<Connection>, Option<u64>);

impl Asking {
    /// Ready once its call has been given up, and that client has no other that the question could be for.
    pub async fn orphaned(&self) -> Option<()> {
        let Self(connection, Some(id)) = self else {
            return None;
        };
        let is_orphaned = || {
            let client = lock(&connection.causes.given_up)
                .iter()
                .find(|call| call.id == *id)?
                .client;
            lock(&connection.waiting)
                .values()
                .flat_map(|other| &other.cause)
                .all(|other| other.client() != client)
                .then_some(())
        };
        while is_orphaned().is_none() {
            connection.causes.moved.notified().await;
        }
        Some(())
    }

    fn count(&self, change: i32) {
        if let Some(waiting) = lock(&self.0.waiting).get_mut(&self.1.unwrap_or_default()) {
            waiting.open_questions += change;
            lock(&self.0.causes.asks).insert(waiting.tool.clone(), true);
        }
        self.0.causes.moved.notify_waiters();
    }
}

impl Drop for Asking {
    fn drop(&mut self) {
        self.count(-1);
    }
}

impl Connection {
    /// Whether a call has no question open, and its tool has not been seen to do without.
    fn may_ask(&self, waiting: &Waiting) -> bool {
        waiting.open_questions == 0 && lock(&self.causes.asks).get(&waiting.tool) != Some(&false)
    }

    pub(super) fn given_up(&self, id: u64, waiting: &Waiting) {
        if let Some(cause) = &waiting.cause {
            let call = GivenUp {
                id,
                client: cause.client(),
                at: Instant::now(),
                may_ask: self.may_ask(waiting),
            };
            remember(&self.causes.given_up, call);
        }
        self.causes.moved.notify_waiters();
    }

    pub(super) fn arrival(&self, origin: Option<u64>) -> Arrival {
        Arrival {
            origin,
            newest: self.last_id.load(Ordering::Relaxed),
            at: Instant::now(),
        }
    }

    /// Keeps two clients' questions from arriving together, where that can be foreseen.
    pub(super) async fn await_turn(&self, tool: &str, cause: &Attribution) {
        let is_contested = || {
            let others = |waiting: &Waiting| {
                waiting
                    .cause
                    .as_ref()
                    .is_some_and(|other| other.client() != cause.client())
            };
            lock(&self.waiting)
                .values()
                .any(|waiting| others(waiting) && self.may_ask(waiting))
        };
        let deadline = Instant::now() + TURN_WAIT;
        while lock(&self.causes.asks).get(tool) != Some(&false)
            && is_contested()
            && timeout_at(deadline, self.causes.moved.notified())
                .await
                .is_ok()
        {}
    }

    pub(super) fn suspect(
        &self,
        Arrival { origin, newest, at }: Arrival,
        params: &Object,
        is_question: bool,
    ) -> Result<Option<Suspect>, Ambiguous> {
        let task = self.terms.audience.tasks.named_in(&self.terms, params);
        let waiting = lock(&self.waiting);
        let calls = waiting
            .iter()
            .filter_map(|(id, waiting)| Some((*id, waiting, waiting.cause.as_ref()?)));
        let mut calls: Vec<_> = calls
            .filter(|(id, _, cause)| match &task {
                Some(task) => task.cause.client() == cause.client(),
                None => origin.map_or(*id <= newest, |origin| origin == *id),
            })
            .collect();
        // A call that waits for an answer is taken not to ask again meanwhile.
        let is_likely = |waiting| is_question && self.may_ask(waiting);
        if calls.iter().any(|(_, waiting, _)| is_likely(waiting)) {
            calls.retain(|(_, waiting, _)| waiting.open_questions == 0);
        }
        let rank = |(id, waiting, _): &&(u64, &Waiting, _)| {
            (
                origin == Some(*id),
                waiting.carries_questions,
                is_question && self.may_ask(waiting),
                *id,
            )
        };
        let Some((id, _, cause)) = calls.iter().max_by_key(rank) else {
            return Ok(task.map(|task| (None, task.cause.clone())));
        };
        let lingers = |call: &GivenUp| {
            (call.may_ask || !is_question) && at < call.at + LINGER && call.client != cause.client()
        };
        let is_doubtful =
            origin.is_none() && task.is_none() && lock(&self.causes.given_up).iter().any(lingers);
        if is_doubtful
            || calls
                .iter()
                .any(|(_, _, other)| other.client() != cause.client())
        {
            return Err(Ambiguous);
        }
        Ok(Some((Some(*id), (*cause).clone())))
    }

    /// The cause of a question. The call that asked cannot end before its answer, so within `patience` the others may.
    pub(super) async fn asker(
        self: &Arc<Self>,
        arrival: Arrival,
        params: &Object,
        patience: Duration,
    ) -> Result<Option<(Attribution, Asking)>, Ambiguous> {
        let deadline = Instant::now() + patience;
        let suspect = loop {
            match self.suspect(arrival, params, true) {
                Err(Ambiguous)
                    if timeout_at(deadline, self.causes.moved.notified())
                        .await
                        .is_ok() => {}
                found => break found?,
            }
        };
        let suspect = match suspect {
            None => self
                .terms
                .audience
                .sole()
                .await
                .map(|resident| (None, resident)),
            found => found,
        };
        Ok(suspect.map(|(id, cause)| {
            let asking = Asking(self.clone(), id);
            asking.count(1);
            (cause, asking)
        }))
    }
}
