//! One client's frames: which are requests, how many may run, and where their answers go.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use ravenclaws_protocol::compat::{BATCHING_VERSION, Era};
use ravenclaws_protocol::wire::{Frame, Message, Object};
use ravenclaws_protocol::{
    Check, Decision, Method, NO_SESSION, Peer, Principal, Raw, Reply, TraceContext, lock, wire,
};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::AbortHandle;

use super::Front;
use super::calls::{LISTEN, Request};
use super::greeting::{Handshake, era_of};
use super::link::Link;
use super::news::Told;
use super::roaming::Roaming;
use super::roots::Roots;
use crate::pipeline::Gate;
use crate::transport::Outbox;
use crate::upstream::Seat;

/// What a waiting request costs beyond its own bytes.
const OVERHEAD_KB: usize = 4;
/// The parameters that decide a call.
const CHECKED: [&str; 9] = [
    "name",
    "arguments",
    "_meta",
    "uri",
    "ref",
    "taskId",
    "task",
    "inputResponses",
    "requestState",
];

pub(super) type Answer = (Option<Raw>, Reply);

/// Where the answers to one received message go.
#[derive(Clone)]
pub(super) struct Back {
    /// Takes what comes before an answer, and the answer too unless it is `gathered`.
    pub outbox: Outbox,
    /// It is closed when all are in, and a batch has only so many members.
    pub gathered: Option<mpsc::UnboundedSender<Answer>>,
    /// From the headers that it came with.
    pub trace: Option<Arc<TraceContext>>,
}

impl Back {
    async fn answer(&self, id: Option<&Raw>, reply: Reply) {
        match &self.gathered {
            Some(gathered) => drop(gathered.send((id.cloned(), reply))),
            None => self.outbox.send(&wire::response(id, &reply)).await,
        }
    }
}

/// The one message that carries these answers, if there are any. An error about a batch as a whole has no id.
pub(super) fn message_of(answers: &[Answer], is_batch: bool) -> Option<String> {
    let mut texts = answers
        .iter()
        .map(|(id, reply)| wire::response(id.as_ref(), reply).concat());
    match answers {
        [] => None,
        [(id, _)] if !is_batch || id.is_none() => texts.next(),
        _ => Some(format!("[{}]", texts.collect::<Vec<_>>().join(","))),
    }
}

pub(super) fn unreadable(why: impl std::fmt::Display) -> Reply {
    Reply::error(
        wire::PARSE_ERROR,
        format!("the message cannot be read: {why}"),
    )
}

pub(super) struct Session {
    pub front: Arc<Front>,
    pub principal: Arc<Principal>,
    pub client: u64,
    /// What is remembered of its calls goes by this.
    pub run: u64,
    pub link: Arc<Link>,
    pub handshake: Mutex<Handshake>,
    pub roots: Roots,
    /// `None` for a session that lasts for one request.
    pub seat: Option<Seat>,
    pub has_moved_in: AtomicBool,
    pub told: Told,
    pub is_closing: watch::Sender<bool>,
    pub slots: Arc<Semaphore>,
    /// By the id's JSON text, so `1` and `"1"` differ.
    in_flight: Mutex<HashMap<String, (AbortHandle, Arc<Peer>)>>,
}

impl Session {
    /// `outbox` takes what belongs to no request.
    pub fn new(
        front: &Arc<Front>,
        principal: &Arc<Principal>,
        outbox: Outbox,
        roaming: Option<Roaming>,
    ) -> Arc<Self> {
        Self::with(
            front,
            principal,
            Link::new(outbox, roaming),
            front.new_slots(),
            true,
        )
    }

    /// For one request that comes with no session. All such share `slots`.
    pub fn passing(
        front: &Arc<Front>,
        principal: &Arc<Principal>,
        slots: Arc<Semaphore>,
    ) -> Arc<Self> {
        let nowhere = Outbox::default();
        nowhere.close();
        Self::with(front, principal, Link::new(nowhere, None), slots, false)
    }

    fn with(
        front: &Arc<Front>,
        principal: &Arc<Principal>,
        link: Arc<Link>,
        slots: Arc<Semaphore>,
        is_lasting: bool,
    ) -> Arc<Self> {
        let (roots, has_moved_in, told, is_closing, in_flight) = Default::default();
        let (client, handshake) = (front.new_client(), Mutex::new(Handshake::none(principal)));
        let run = link
            .roaming
            .as_ref()
            .map_or(if is_lasting { client } else { NO_SESSION }, Roaming::run);
        let seat = is_lasting.then(|| front.instance.shared.clients.seat(client));
        Arc::new(Self {
            front: front.clone(),
            principal: principal.clone(),
            run,
            client,
            link,
            handshake,
            roots,
            seat,
            has_moved_in,
            told,
            is_closing,
            slots,
            in_flight,
        })
    }

    pub fn gate(&self) -> Arc<Gate> {
        self.front.instance.gate().for_principal(&self.principal)
    }

    pub async fn receive(self: &Arc<Self>, frame: Frame, back: &Back) {
        match frame.message {
            Message::Batch(members) => Box::pin(self.batch(members, back)).await,
            _ => self.frame(frame, back).await,
        }
    }

    async fn batch(self: &Arc<Self>, members: Vec<Raw>, back: &Back) {
        let limits = &self.front.limits;
        let most = limits.running_calls as usize;
        let refusal = if lock(&self.handshake).version != BATCHING_VERSION {
            Some(format!("only MCP {BATCHING_VERSION} has batches"))
        } else {
            (members.is_empty() || members.len() > most).then(|| {
                format!("a batch holds from 1 to {most} messages ([limits] running_calls)")
            })
        };
        for frame in members
            .iter()
            .take(most)
            .filter_map(|member| Frame::parse(member.as_str().into(), limits.message_depth).ok())
        {
            match (&refusal, frame) {
                (None, frame) => self.frame(frame, back).await,
                (
                    Some(why),
                    Frame {
                        message: Message::Request { method, params, .. },
                        ..
                    },
                ) => drop(
                    self.refuse(&method, &params, why, wire::INVALID_REQUEST)
                        .await,
                ),
                _ => {}
            }
        }
        if let Some(why) = refusal {
            back.answer(None, Reply::error(wire::INVALID_REQUEST, why))
                .await;
        }
    }

    /// The error for a request that is not taken. If it is a call, the refusal is logged.
    pub async fn refuse(&self, method: &str, params: &Object, why: &str, code: i32) -> Reply {
        let Some(method) = Method::from_name(method) else {
            return Reply::error(code, why);
        };
        let refusal = Decision::deny(
            Check::Protocol,
            why,
            "correct the request, and send it again",
        );
        let call = self.call_in(method, params, params.object("_meta").as_ref());
        Box::pin(self.gate().reject(&call, &refusal, code)).await
    }

    async fn frame(self: &Arc<Self>, Frame { message, ambiguity }: Frame, back: &Back) {
        let (id, method, params) = match message {
            Message::Request { id, method, params } => (id, method, params),
            Message::Response { id, reply } => {
                return id.iter().for_each(|id| self.answered(id, reply.clone()));
            }
            Message::Invalid { id, why } => {
                return back
                    .answer(id.as_ref(), Reply::error(wire::INVALID_REQUEST, why))
                    .await;
            }
            Message::Batch(_) => {
                return back
                    .answer(
                        None,
                        Reply::error(wire::INVALID_REQUEST, "a batch cannot hold a batch"),
                    )
                    .await;
            }
        };
        let ambiguity = ambiguity.or_else(|| {
            params
                .find_lookalike_key(&CHECKED)
                .map(|key| Frame::describe_lookalike_key(&key))
        });
        let Some(id) = id else {
            return match ambiguity {
                _ if Method::from_name(&method).is_some() => drop(
                    self.refuse(
                        &method,
                        &params,
                        "a call needs an id",
                        wire::INVALID_REQUEST,
                    )
                    .await,
                ),
                None => self.notified(&method, &params).await,
                Some(_) => {}
            };
        };
        let size =
            u32::try_from(params.raw().as_str().len() / 1024 + OVERHEAD_KB).unwrap_or(u32::MAX);
        let held = match (ambiguity, lock(&self.in_flight).contains_key(id.as_str())) {
            (Some(why), _) => Err(why),
            (_, true) => Err("a request with this id is still running".into()),
            _ => self
                .front
                .held
                .clone()
                .try_acquire_many_owned(size)
                .map_err(|_| self.front.why_full()),
        };
        let meta = params.object("_meta");
        let (held, era) = match (held, era_of(meta.as_ref())) {
            (Err(why), _) => {
                return back
                    .answer(
                        Some(&id),
                        self.refuse(&method, &params, &why, wire::INVALID_REQUEST)
                            .await,
                    )
                    .await;
            }
            (_, Err(error)) => return back.answer(Some(&id), error).await,
            (Ok(held), Ok(era)) => (held, era),
        };
        if method != "ping" {
            self.make_offer(&method, &params);
        }
        if let Some(reply) = self.at_once(&method, &params, era).await {
            return back.answer(Some(&id), reply).await;
        }
        if era == Era::Handshake {
            self.move_in();
        }
        let (session, back, key) = (self.clone(), back.clone(), id.as_str().to_owned());
        let request = Request {
            id,
            method,
            params,
            meta,
            era,
            outbox: back.outbox.clone(),
            trace: back.trace.clone(),
        };
        let running = (request.method != LISTEN).then(|| self.front.count_running());
        let (peer, stage) = self.peer_for(&request);
        let kept = peer.clone();
        let task = tokio::spawn(async move {
            // The slot is kept until the answer is queued, which bounds the answers that a slow client leaves.
            let (reply, _slot) = session.in_time(&request, peer, stage).await;
            back.answer(Some(&request.id), reply).await;
            lock(&session.in_flight).remove(request.id.as_str());
            drop((back, held, running));
        });
        // The runtime has one thread, so the task cannot end before this.
        lock(&self.in_flight).insert(key, (task.abort_handle(), kept));
    }

    async fn notified(self: &Arc<Self>, method: &str, params: &Object) {
        match method {
            "notifications/cancelled" => {
                // A call that came just before its cancellation is still decided and logged.
                tokio::task::yield_now().await;
                if let Some((task, peer)) = params
                    .json("requestId")
                    .and_then(|id| lock(&self.in_flight).remove(id))
                {
                    let _ = peer.cancellation.set(params.raw());
                    task.abort();
                }
            }
            "notifications/initialized" => {
                self.move_in();
                self.ask_for_roots().await;
            }
            // A server that clients share has no one client's roots.
            "notifications/roots/list_changed" if !self.front.instance.shared.clients.is_shared => {
                self.front.instance.shared.clients.roots_changed();
                self.ask_for_roots().await;
            }
            _ => {}
        }
    }

    pub fn is_busy(&self) -> bool {
        !lock(&self.in_flight).is_empty()
    }

    /// The client will send no more. What is in flight goes on.
    pub fn hang_up(&self) {
        self.is_closing.send_replace(true);
        self.roots.stop_waiting();
        self.link.hang_up();
    }

    pub fn cancel_all(&self) {
        self.hang_up();
        lock(&self.in_flight)
            .drain()
            .for_each(|(_, (task, _))| task.abort());
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.seat
            .iter()
            .for_each(|_| self.front.instance.shared.runs.end(self.run));
    }
}
