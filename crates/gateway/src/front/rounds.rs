//! Questions for a 2026 client, which takes no requests. The call is parked, still running, and the client gets
//! `input_required`. Its retry picks that same call up again, so the server never sees a second one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{
    Call, Check, ClientChannel, Decision, Limits, LogLevel, Peer, Principal, Question, Raw, Reply,
    lock, random, wire,
};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::link::Outlet;
use crate::pipeline::Gate;

/// Starts each `requestState` of ours. Any other is a server's, and is passed on.
const STATE_START: &str = "ravenclaws/parked/";

type Pending = (Question, oneshot::Sender<Reply>);
/// The request that a call is running under at present. `None` between two of them.
type Round = Arc<Mutex<Option<Outlet>>>;

struct Stateless {
    round: Round,
    level: Option<LogLevel>,
    /// A server has only so many questions open, which bounds this.
    questions: mpsc::UnboundedSender<Pending>,
}

impl ClientChannel for Stateless {
    fn notify(&self, method: &str, params: &Raw) -> bool {
        let is_wanted =
            method == Peer::PROGRESS || (method == "notifications/message" && self.level.is_some());
        let least = self.level.unwrap_or(LogLevel::Debug);
        is_wanted
            && lock(&self.round)
                .as_ref()
                .is_some_and(|outlet| outlet.notify(&outlet.outbox, method, params, least))
    }

    fn ask(&self, questions: Vec<Question>) -> BoxFuture<'_, Vec<Reply>> {
        let answers = questions.into_iter().map(|question| {
            let (asker, answer) = oneshot::channel();
            let _ = self.questions.send((question, asker));
            answer.map(|answer| {
                answer.unwrap_or_else(|_| {
                    Reply::error(wire::INTERNAL_ERROR, "the client gave no answer")
                })
            })
        });
        join_all(answers).boxed()
    }
}

/// The front's end of a 2026 client's [`ClientChannel`].
pub(super) struct Stage {
    round: Round,
    questions: mpsc::UnboundedReceiver<Pending>,
}

impl Stage {
    pub fn new(outlet: Outlet, level: Option<LogLevel>) -> (Self, Box<dyn ClientChannel>) {
        let (round, (sender, questions)) = (
            Arc::new(Mutex::new(Some(outlet))),
            mpsc::unbounded_channel(),
        );
        (
            Self {
                round: round.clone(),
                questions,
            },
            Box::new(Stateless {
                round,
                level,
                questions: sender,
            }),
        )
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        lock(&self.round).take();
    }
}

struct Running {
    reply: BoxFuture<'static, Reply>,
    has_own_task: bool,
    stage: Stage,
    first: Arc<Call>,
    /// By their keys in `inputRequests`.
    open: Vec<(String, Pending)>,
    asked: usize,
}

fn is_retry(call: &Call, first: &Call) -> bool {
    let value = |call: &Call| call.arguments.decode::<serde_json::Value>().ok();
    (&call.caller.principal, call.method, &call.target)
        == (&first.caller.principal, first.method, &first.target)
        && (call.arguments.as_str() == first.arguments.as_str()
            || value(call).is_some_and(|given| Some(given) == value(first)))
}

pub(super) struct Parked {
    limits: Limits,
    /// By `requestState`, each with the task that ends it when its time is up.
    calls: Mutex<HashMap<String, (Running, JoinSet<()>)>>,
}

impl Parked {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            limits,
            calls: Mutex::default(),
        })
    }

    pub fn clear(&self) {
        let _cancelled = std::mem::take(&mut *lock(&self.calls));
    }

    pub fn dismiss(&self, principal: &Principal) {
        let is_theirs = |running: &Running| running.first.caller.principal.key() == principal.key();
        let _cancelled: Vec<_> = lock(&self.calls)
            .extract_if(|_, (running, _)| is_theirs(running))
            .collect();
    }

    /// Runs a call, or the parked one that it retries, until that ends or asks.
    pub async fn run(self: &Arc<Self>, gate: Arc<Gate>, call: Call, stage: Stage) -> Reply {
        let beside = Object::or_empty(call.params.as_ref());
        let Some(state) = beside
            .string("requestState")
            .filter(|state| state.starts_with(STATE_START))
        else {
            let call = Arc::new(call);
            let (first, reply) = (call.clone(), async move { gate.call(&call).await }.boxed());
            return self
                .play(Running {
                    reply,
                    has_own_task: false,
                    stage,
                    first,
                    open: Vec::new(),
                    asked: 0,
                })
                .await;
        };
        let is_for_it = lock(&self.calls)
            .get(&*state)
            .is_some_and(|(running, _)| is_retry(&call, &running.first));
        let Some((mut running, _)) = is_for_it
            .then(|| lock(&self.calls).remove(&*state))
            .flatten()
        else {
            let why =
                "this `requestState` was used already, has expired, or is for another request";
            let refusal = Decision::deny(Check::Protocol, why, "make the call again without it");
            return gate.reject(&call, &refusal, wire::INVALID_PARAMS).await;
        };
        let responses = beside.object_or_empty("inputResponses");
        let (first, rest) = (running.first.clone(), async move {
            *lock(&running.stage.round) = lock(&stage.round).take();
            for (key, (_, asker)) in running
                .open
                .extract_if(.., |(key, _)| responses.object(key).is_some())
            {
                let _ = asker.send(Reply::success(responses.object_or_empty(&key).raw()));
            }
            self.play(running).await
        });
        gate.resume(&call, &first, rest.boxed()).await
    }

    async fn play(self: &Arc<Self>, mut running: Running) -> Reply {
        loop {
            running.open.retain(|(_, (_, asker))| !asker.is_closed());
            let pending = match running.stage.questions.try_recv() {
                Ok(pending) => pending,
                Err(_) if !running.open.is_empty() => return self.park(running),
                Err(_) => tokio::select! {
                    biased;
                    Some(pending) = running.stage.questions.recv() => pending,
                    reply = &mut running.reply => return reply,
                },
            };
            running.asked += 1;
            running
                .open
                .push((format!("question-{}", running.asked), pending));
        }
    }

    fn park(self: &Arc<Self>, mut running: Running) -> Reply {
        let mut calls = lock(&self.calls);
        let held = calls
            .values()
            .map(|(other, _)| other)
            .chain([&running])
            .map(|it| it.first.arguments.as_str().len())
            .sum::<usize>();
        let state = random::<16>()
            .ok()
            .map(|token| format!("{STATE_START}{}", hex::encode(token)));
        let has_room = (calls.len() as u64) < self.limits.running_calls
            && held as u64 <= self.limits.held_mb << 20;
        let Some(state) = state.filter(|_| has_room) else {
            let why = "the call was cancelled: too many already wait for input ([limits] running_calls, held_mb)";
            return Reply::error(wire::INTERNAL_ERROR, why);
        };
        let requests = running.open.iter().fold(
            ObjectWriter::new(),
            |requests, (key, (Question { method, params }, _))| {
                requests.with(
                    key,
                    &ObjectWriter::new()
                        .with("method", &quoted(method))
                        .with("params", params.as_str())
                        .finish(),
                )
            },
        );
        let result = ObjectWriter::new()
            .with("resultType", "\"input_required\"")
            .with("inputRequests", &requests.finish());
        lock(&running.stage.round).take();
        // Left unpolled, it would miss a pause and its own deadlines, and keep any lock that it holds.
        if !std::mem::replace(&mut running.has_own_task, true) {
            let mut task = JoinSet::from_iter([running.reply]);
            running.reply = Box::pin(async move {
                let ended = task.join_next().await.and_then(Result::ok);
                ended
                    .unwrap_or_else(|| Reply::error(wire::INTERNAL_ERROR, "the call was cancelled"))
            });
        }
        let (mut expiry, parked, key, limit) = (
            JoinSet::new(),
            self.clone(),
            state.clone(),
            self.limits.timeout(),
        );
        expiry.spawn(async move {
            tokio::time::sleep(limit).await;
            let _cancelled = lock(&parked.calls).remove(&key);
        });
        calls.insert(state.clone(), (running, expiry));
        Reply::success(result.with("requestState", &quoted(state)).into())
    }
}
