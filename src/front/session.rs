//! One client's frames: which are requests, how many may run, and where their answers go.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;

use super::roots::Roots;
use crate::instance::Instance;
use crate::model::{Caller, Decision, Limits, Raw, Reply, lock};
use crate::wire::era::{BATCHING_VERSION, HANDSHAKE_VERSIONS};
use crate::wire::{self, Frame, Line, Message, Object, Outbox};

/// What a waiting request costs beyond its own bytes.
const OVERHEAD_KB: usize = 4;

/// What `initialize` told us.
pub(super) struct Handshake {
    pub version: &'static str,
    pub caller: Arc<Caller>,
    pub has_roots: bool,
}

pub(super) struct Session {
    pub instance: Arc<Instance>,
    pub outbox: Outbox,
    pub handshake: Mutex<Handshake>,
    pub roots: Roots,
    /// Whether a client of the older era has had a listing, and so should hear of changes.
    pub has_listed: AtomicBool,
    pub is_closing: watch::Sender<bool>,
    pub running: Semaphore,
    limits: Limits,
    /// In KiB. Every request holds some until it is answered.
    held: Arc<Semaphore>,
    /// By the id's JSON text, so `1` and `"1"` differ.
    in_flight: Mutex<HashMap<String, AbortHandle>>,
}

/// The answers to one batch, sent together when its last member is done.
struct Batch {
    outbox: Outbox,
    answers: Mutex<Vec<String>>,
}

impl Drop for Batch {
    fn drop(&mut self) {
        let answers = lock(&self.answers);
        if !answers.is_empty() {
            self.outbox.send_now(&["[", &answers.join(","), "]"]);
        }
    }
}

impl Session {
    pub fn new(instance: Arc<Instance>, outbox: Outbox) -> Arc<Self> {
        let limits = instance.gate().planner.config.limits;
        Arc::new(Self {
            instance,
            outbox,
            handshake: Mutex::new(Handshake {
                version: HANDSHAKE_VERSIONS[0],
                caller: Caller::local(""),
                has_roots: false,
            }),
            roots: Roots::default(),
            has_listed: AtomicBool::new(false),
            is_closing: watch::Sender::new(false),
            running: Semaphore::new(limits.running_calls as usize),
            held: Arc::new(Semaphore::new((limits.held_mb << 10) as usize)),
            in_flight: Mutex::default(),
            limits,
        })
    }

    async fn answer(&self, id: Option<&Raw>, reply: &Reply, batch: Option<&Arc<Batch>>) {
        let parts = wire::response(id, reply);
        match batch {
            Some(batch) => lock(&batch.answers).push(parts.concat()),
            None => self.outbox.send(&parts).await,
        }
    }

    pub async fn receive(self: &Arc<Self>, line: Line) {
        let Line::Whole(line) = line else {
            let why = format!("the message is larger than {} MiB ([limits] message_mb)", self.limits.message_mb);
            return self.answer(None, &Reply::error(wire::INVALID_REQUEST, why), None).await;
        };
        match Frame::parse(line, self.limits.message_depth) {
            Ok(Frame { message: Message::Batch(members), .. }) => Box::pin(self.batch(members)).await,
            Ok(frame) => self.frame(frame, None).await,
            Err(why) => {
                self.answer(None, &Reply::error(wire::PARSE_ERROR, format!("the message cannot be read: {why}")), None)
                    .await
            }
        }
    }

    async fn batch(self: &Arc<Self>, members: Vec<Raw>) {
        let most = self.limits.running_calls as usize;
        let refusal = if lock(&self.handshake).version != BATCHING_VERSION {
            Some(format!("only MCP {BATCHING_VERSION} has batches"))
        } else {
            (members.is_empty() || members.len() > most)
                .then(|| format!("a batch holds from 1 to {most} messages ([limits] running_calls)"))
        };
        let batch = Arc::new(Batch { outbox: self.outbox.clone(), answers: Mutex::default() });
        for frame in members
            .iter()
            .take(most)
            .filter_map(|member| Frame::parse(member.as_str().into(), self.limits.message_depth).ok())
        {
            match (&refusal, frame) {
                (None, frame) => self.frame(frame, Some(&batch)).await,
                (Some(why), Frame { message: Message::Request { method, params, .. }, .. }) => {
                    drop(self.refuse(&method, &params, why).await)
                }
                _ => {}
            }
        }
        if let Some(why) = refusal {
            self.answer(None, &Reply::error(wire::INVALID_REQUEST, why), None).await;
        }
    }

    /// The error for a request that is not taken. If it is a call, the refusal is logged.
    async fn refuse(&self, method: &str, params: &Object, why: &str) -> Reply {
        if method != "tools/call" {
            return Reply::error(wire::INVALID_REQUEST, why);
        }
        let refusal = Decision::deny("protocol", why, "correct the request, and send it again");
        Box::pin(self.instance.gate().reject(&self.call_in(params, None), &refusal, wire::INVALID_REQUEST)).await
    }

    async fn frame(self: &Arc<Self>, Frame { message, ambiguity }: Frame, batch: Option<&Arc<Batch>>) {
        let (id, method, params) = match message {
            Message::Request { id, method, params } => (id, method, params),
            Message::Response { id, reply } => return self.answered(id.as_ref(), &reply),
            Message::Invalid { id, why } => {
                return self.answer(id.as_ref(), &Reply::error(wire::INVALID_REQUEST, why), batch).await;
            }
            Message::Batch(_) => {
                return self
                    .answer(None, &Reply::error(wire::INVALID_REQUEST, "a batch cannot hold a batch"), batch)
                    .await;
            }
        };
        let ambiguity =
            ambiguity.or_else(|| params.lookalike(&["name", "arguments", "_meta"]).map(|key| Frame::lookalike(&key)));
        let Some(id) = id else {
            return match (method.as_str(), ambiguity) {
                ("tools/call", _) => drop(self.refuse(&method, &params, "a call needs an id").await),
                (_, None) => self.notified(&method, &params).await,
                (_, Some(_)) => {}
            };
        };
        let is_repeated = lock(&self.in_flight).contains_key(id.as_str());
        let size = u32::try_from(params.raw().as_str().len() / 1024 + OVERHEAD_KB).unwrap_or(u32::MAX);
        let reply = match (ambiguity, self.held.clone().try_acquire_many_owned(size)) {
            (Some(why), _) => self.refuse(&method, &params, &why).await,
            _ if is_repeated => self.refuse(&method, &params, "a request with this id is still running").await,
            (_, Err(_)) => {
                let why = format!("more than {} MiB of requests are waiting ([limits] held_mb)", self.limits.held_mb);
                self.refuse(&method, &params, &why).await
            }
            (None, Ok(held)) => match self.at_once(&method, &params) {
                Some(reply) => reply,
                None => {
                    let (session, batch, key) = (self.clone(), batch.cloned(), id.as_str().to_owned());
                    let task = tokio::spawn(async move {
                        // The slot is kept until the answer is queued, which bounds the answers that a slow client leaves.
                        let (reply, _slot) = session.in_time(&id, &method, &params).await;
                        session.answer(Some(&id), &reply, batch.as_ref()).await;
                        lock(&session.in_flight).remove(id.as_str());
                        drop((batch, held));
                    });
                    // The runtime has one thread, so the task cannot end before this.
                    return drop(lock(&self.in_flight).insert(key, task.abort_handle()));
                }
            },
        };
        self.answer(Some(&id), &reply, batch).await;
    }

    async fn notified(self: &Arc<Self>, method: &str, params: &Object) {
        match method {
            "notifications/cancelled" => {
                // A call that came just before its cancellation is still decided and logged.
                tokio::task::yield_now().await;
                params
                    .text("requestId")
                    .and_then(|id| lock(&self.in_flight).remove(id))
                    .iter()
                    .for_each(AbortHandle::abort);
            }
            "notifications/initialized" | "notifications/roots/list_changed" => self.ask_for_roots().await,
            _ => {}
        }
    }

    /// Waits until every request has been answered.
    pub async fn finish(&self) {
        self.is_closing.send_replace(true);
        self.roots.stop_waiting();
        let _ = self.held.acquire_many((self.limits.held_mb << 10) as u32).await;
    }

    pub async fn cancel_all(&self) {
        lock(&self.in_flight).drain().for_each(|(_, task)| task.abort());
        self.finish().await;
    }
}
