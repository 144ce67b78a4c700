//! What a server sends: replies, notifications for clients, and questions. Nothing here waits for a client,
//! and a server that floods slows only itself.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use ravenclaws_audit::Recorder;
use ravenclaws_protocol::wire::{Frame, Message, Object};
use ravenclaws_protocol::{Call, ListKind, Peer, Principal, Raw, compat, lock};
use serde_json::json;
use tokio::sync::Notify;

use super::cause::Ambiguous;
use super::connection::Connection;

const LOG_MESSAGE: &str = "notifications/message";
const UPDATED: &str = "notifications/resources/updated";
/// Passed to the client that they concern. Any other notification is dropped.
const PASSED: [&str; 3] = [
    LOG_MESSAGE,
    "notifications/tasks/status",
    "notifications/elicitation/complete",
];
/// Of each: calls that go on as tasks, calls that were given up, and tasks that a client runs for this server.
const MAX_REMEMBERED: usize = 1024;

#[derive(Default)]
pub(super) struct Incoming {
    /// A task reports progress after its request is answered.
    tasks_in_progress: Mutex<VecDeque<(u64, Weak<Peer>)>>,
    /// By method: those that were passed on, then those that were dropped.
    tally: Mutex<[BTreeMap<&'static str, u64>; 2]>,
    tallied: Notify,
}

pub(super) fn remember<T>(list: &Mutex<VecDeque<T>>, item: T) {
    let mut list = lock(list);
    list.push_front(item);
    list.truncate(MAX_REMEMBERED);
}

fn number(id: Option<Raw>) -> Option<u64> {
    id?.as_str().trim_matches('"').parse().ok()
}

impl Incoming {
    pub fn expect_progress(&self, id: u64, during: Option<(&Call, u64)>) {
        let Some((
            Call {
                peer: Some(peer),
                params: Some(params),
                ..
            },
            _,
        )) = during
        else {
            return;
        };
        if peer.wants_progress && Object::or_empty(Some(params)).json("task").is_some() {
            remember(&self.tasks_in_progress, (id, Arc::downgrade(peer)));
        }
    }

    pub fn record_tally(&self, recorder: &Recorder) {
        let [passed, dropped] = std::mem::take(&mut *lock(&self.tally));
        if !passed.is_empty() || !dropped.is_empty() {
            recorder.note(
                "notifications",
                &json!({"passed": passed, "dropped": dropped}),
            );
        }
    }

    /// Records the counts of notifications, once a second at most.
    pub async fn keep_tally(&self, recorder: &Recorder) -> std::convert::Infallible {
        loop {
            self.tallied.notified().await;
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.record_tally(recorder);
        }
    }
}

impl Connection {
    /// Takes one frame. `origin` is the request on whose stream it came.
    pub(super) async fn receive(self: &Arc<Self>, frame: Frame, origin: Option<u64>) {
        let Message::Batch(members) = frame.message else {
            return self.take(frame, origin).await;
        };
        for member in members {
            if let Ok(frame) = Frame::parse(member.as_str().into(), self.terms.limits.message_depth)
            {
                self.take(frame, origin).await;
            }
        }
    }

    async fn take(self: &Arc<Self>, Frame { message, ambiguity }: Frame, origin: Option<u64>) {
        let settle = |id, outcome| {
            number(id)
                .or(origin)
                .into_iter()
                .zip([outcome])
                .for_each(|(id, it)| self.settle(id, it))
        };
        match message {
            Message::Response { id, reply } => settle(id, Ok(reply)),
            Message::Invalid { id, why } => {
                settle(id, Err(format!("its reply is not JSON-RPC: {why}").into()))
            }
            Message::Request {
                id: Some(id),
                method,
                params,
            } => Box::pin(self.question(id, method, params, ambiguity, self.arrival(origin))).await,
            Message::Request { method, params, .. } => self.notified(&method, &params, origin),
            Message::Batch(_) => {}
        }
        // A flood must not keep the runtime's one thread from other work.
        tokio::task::consume_budget().await;
    }

    fn notified(&self, method: &str, params: &Object, origin: Option<u64>) {
        let subscription =
            || number(params.object("_meta")?.get(compat::SUBSCRIPTION_KEY)).or(origin);
        let (counted_as, is_passed) = match method {
            Peer::PROGRESS => (Peer::PROGRESS, self.progress(params).unwrap_or(false)),
            UPDATED => (
                UPDATED,
                self.terms
                    .audience
                    .updated(&self.terms, &without_subscription(params)),
            ),
            "notifications/subscriptions/acknowledged" => {
                let waiter = subscription()
                    .and_then(|id| lock(&self.waiting).get_mut(&id)?.acknowledged.take());
                return waiter
                    .into_iter()
                    .for_each(|waiter| drop(waiter.send(params.object_or_empty("notifications"))));
            }
            "notifications/cancelled" if self.era() == compat::Era::Modern => {
                let ended = number(params.get("requestId"));
                return ended
                    .into_iter()
                    .for_each(|id| self.settle(id, Err("it ended the request".into())));
            }
            "notifications/cancelled" => {
                return self
                    .questions
                    .withdraw(params.json("requestId").unwrap_or_default());
            }
            _ => match PASSED.into_iter().find(|known| *known == method) {
                Some(known) => (known, self.pass(known, params, origin)),
                None if ListKind::ANNOUNCED
                    .iter()
                    .any(|list| list.notification() == method) =>
                {
                    let changed = ListKind::ALL
                        .into_iter()
                        .filter(|list| list.notification() == method);
                    return changed.for_each(|list| self.shelves[list as usize].announce());
                }
                None => ("other", false),
            },
        };
        *lock(&self.incoming.tally)[usize::from(!is_passed)]
            .entry(counted_as)
            .or_default() += 1;
        self.incoming.tallied.notify_one();
    }

    fn progress(&self, params: &Object) -> Option<bool> {
        let id = number(params.get("progressToken"))?;
        let of_call = lock(&self.waiting)
            .get(&id)
            .and_then(|waiting| waiting.cause.as_ref()?.peer.clone());
        let of_task = || {
            lock(&self.incoming.tasks_in_progress)
                .iter()
                .find(|(token, _)| *token == id)?
                .1
                .upgrade()
        };
        Some(of_call.or_else(of_task)?.notify_progress(&params.raw()))
    }

    fn pass(&self, method: &str, params: &Object, origin: Option<u64>) -> bool {
        let audience = &self.terms.audience;
        let hearers = match self.suspect(self.arrival(origin), params, false) {
            Ok(Some((_, cause))) => vec![cause],
            // A log message outside any call is about the server itself, but may be about anyone who has used it.
            Ok(None) if method == LOG_MESSAGE || !audience.is_shared => {
                let owner = self.terms.principal.as_ref().unwrap_or(Principal::local());
                audience
                    .residents()
                    .into_iter()
                    .filter(|resident| resident.caller.principal == *owner)
                    .collect()
            }
            Ok(None) | Err(Ambiguous) => Vec::new(),
        };
        let params = self.as_exposed(params);
        hearers
            .iter()
            .flat_map(|cause| &cause.peer)
            .filter(|peer| peer.notify(method, &params))
            .count()
            > 0
    }

    pub(super) fn as_exposed(&self, params: &Object) -> Raw {
        let task = self.terms.audience.tasks.named_in(&self.terms, params);
        task.map_or(params.raw(), |task| task.retag(params.raw()))
    }
}

/// That id is of our own subscription, and means nothing to a client.
fn without_subscription(params: &Object) -> Object {
    let Some(meta) = params.object("_meta") else {
        return params.clone();
    };
    let rest = Some(meta.without(&[compat::SUBSCRIPTION_KEY]))
        .filter(|rest| !rest.is_empty())
        .map(|rest| rest.finish());
    params
        .without(&["_meta"])
        .with_optional("_meta", rest.as_deref())
        .into()
}
