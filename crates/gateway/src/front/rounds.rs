//! Puts questions to a stateless client, which takes no requests.
//!
//! The call that asks is *parked*: it keeps running, and the client gets `input_required`. The
//! client's retry picks that same call up again, so the server never sees a second one. A parked
//! call can be picked up once, by the same principal with the same method, target and arguments.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use ravenclaws_protocol::compat::rounds::{RESPONSES, STATE, interim};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{
    Call, Check, ClientChannel, Decision, Limits, LogLevel, Peer, Principal, Question, Raw, Reply,
    lock, random, wire,
};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::link::RequestStream;
use super::{messages, outgoing};
use crate::pipeline::Gate;

/// Starts each `requestState` of ours. Any other state is a server's, and is passed on.
const STATE_PREFIX: &str = "ravenclaws/parked/";
const STATE_RANDOM_BYTES: usize = 16;
const BYTES_PER_MIB: u64 = 1 << 20;

/// The stream of the request under which a call is running. It is `None` between two rounds.
type CurrentStream = Arc<Mutex<Option<RequestStream>>>;

/// A question, and the way to whoever asked it.
struct PendingQuestion {
    question: Question,
    asker: oneshot::Sender<Reply>,
}

/// Makes the [`ClientChannel`] for one request of a stateless client, and the front's end of it.
pub(super) fn channel(
    stream: RequestStream,
    log_level: Option<LogLevel>,
) -> (Box<dyn ClientChannel>, RoundReceiver) {
    let stream = Arc::new(Mutex::new(Some(stream)));
    let (sender, receiver) = mpsc::unbounded_channel();
    let channel = RoundChannel {
        stream: Arc::clone(&stream),
        log_level,
        questions: sender,
    };
    let receiver = RoundReceiver {
        stream,
        questions: receiver,
    };
    (Box::new(channel), receiver)
}

struct RoundChannel {
    stream: CurrentStream,
    /// A stateless client that names no level wants no log messages.
    log_level: Option<LogLevel>,
    /// This needs no bound, because a server may have only a limited number of questions open.
    questions: mpsc::UnboundedSender<PendingQuestion>,
}

impl ClientChannel for RoundChannel {
    fn notify(&self, method: &str, params: &Raw) -> bool {
        let is_wanted = method == Peer::PROGRESS
            || (method == messages::LOG_MESSAGE && self.log_level.is_some());
        if !is_wanted {
            return false;
        }

        let stream = lock(&self.stream);
        let Some(stream) = stream.as_ref() else {
            return false;
        };
        let min_level = self.log_level.unwrap_or(LogLevel::Debug);
        let Some(params) = stream.params_for_client(method, params, min_level) else {
            return false;
        };
        outgoing::offer(&stream.outbox, &wire::notification(method, params.as_str()))
    }

    fn ask(&self, questions: Vec<Question>) -> BoxFuture<'_, Vec<Reply>> {
        let mut answers = Vec::new();
        for question in questions {
            let (asker, answer) = oneshot::channel();
            let _ = self.questions.send(PendingQuestion { question, asker });
            answers.push(answer_or_error(answer));
        }
        join_all(answers).boxed()
    }
}

async fn answer_or_error(answer: oneshot::Receiver<Reply>) -> Reply {
    match answer.await {
        Ok(reply) => reply,
        Err(_) => Reply::error(wire::INTERNAL_ERROR, "the client gave no answer"),
    }
}

/// The front's end of a stateless client's [`ClientChannel`]. Once it is dropped, the channel sends
/// no notifications, and its questions fail.
pub(super) struct RoundReceiver {
    stream: CurrentStream,
    questions: mpsc::UnboundedReceiver<PendingQuestion>,
}

impl RoundReceiver {
    fn take_stream(&self) -> Option<RequestStream> {
        lock(&self.stream).take()
    }
}

impl Drop for RoundReceiver {
    fn drop(&mut self) {
        self.take_stream();
    }
}

/// A question that the client has yet to answer.
struct UnansweredQuestion {
    /// The question's key in `inputRequests`.
    key: String,
    pending: PendingQuestion,
}

/// A call that may span several requests. Dropping it cancels the call.
struct MultiRoundCall {
    reply: BoxFuture<'static, Reply>,
    has_own_task: bool,
    receiver: RoundReceiver,
    /// The call as its first request made it.
    first: Arc<Call>,
    open_questions: Vec<UnansweredQuestion>,
    question_count: usize,
}

impl MultiRoundCall {
    fn new(gate: Arc<Gate>, call: Call, receiver: RoundReceiver) -> Self {
        let call = Arc::new(call);
        let first = Arc::clone(&call);
        Self {
            reply: async move { gate.call(&call).await }.boxed(),
            has_own_task: false,
            receiver,
            first,
            open_questions: Vec::new(),
            question_count: 0,
        }
    }

    /// Whether `retry` repeats this call. A client may write the same arguments differently.
    fn is_retried_by(&self, retry: &Call) -> bool {
        let first = &self.first;
        retry.caller.principal == first.caller.principal
            && retry.method == first.method
            && retry.target == first.target
            && is_same_json(&retry.arguments, &first.arguments)
    }

    fn argument_bytes(&self) -> usize {
        self.first.arguments.as_str().len()
    }

    /// Runs the call until it ends, and returns its reply. Returns `None` as soon as it has open
    /// questions, with all that it has asked so far.
    async fn run_round(&mut self) -> Option<Reply> {
        loop {
            self.open_questions
                .retain(|open| !open.pending.asker.is_closed());
            let pending = match self.receiver.questions.try_recv() {
                Ok(pending) => pending,
                Err(_) if !self.open_questions.is_empty() => return None,
                Err(_) => tokio::select! {
                    biased;
                    Some(pending) = self.receiver.questions.recv() => pending,
                    reply = &mut self.reply => return Some(reply),
                },
            };
            self.question_count += 1;
            let key = format!("question-{}", self.question_count);
            self.open_questions
                .push(UnansweredQuestion { key, pending });
        }
    }

    /// Hands each of `responses` to its asker. A question that has no response stays open.
    fn deliver(&mut self, responses: &Object) {
        let answered = self
            .open_questions
            .extract_if(.., |open| responses.object(&open.key).is_some());
        for open in answered {
            let response = responses.object_or_empty(&open.key).raw();
            let _ = open.pending.asker.send(Reply::success(response));
        }
    }

    /// Lets the call run while no request polls it. Otherwise it would miss a pause and its own
    /// deadlines, and keep any lock that it holds.
    fn with_own_task(mut self) -> Self {
        if self.has_own_task {
            return self;
        }
        // Dropping a `JoinSet` aborts its task, so dropping `reply` still cancels the call.
        let mut task = JoinSet::from_iter([self.reply]);
        self.reply = Box::pin(async move {
            match task.join_next().await {
                Some(Ok(reply)) => reply,
                _ => Reply::error(wire::INTERNAL_ERROR, "the call was cancelled"),
            }
        });
        self.has_own_task = true;
        self
    }
}

fn is_same_json(left: &Raw, right: &Raw) -> bool {
    if left.as_str() == right.as_str() {
        return true;
    }
    let Ok(left) = left.decode::<Value>() else {
        return false;
    };
    right.decode::<Value>().is_ok_and(|right| left == right)
}

struct ParkedCall {
    call: MultiRoundCall,
    /// The task that cancels the call when its time is up. Dropping this stops that task.
    _expiry: JoinSet<()>,
}

/// The calls that wait for their clients' next rounds.
///
/// A call is cancelled by being dropped, which is always done after the lock has been released.
pub(super) struct ParkedCalls {
    limits: Limits,
    by_state: Mutex<HashMap<String, ParkedCall>>,
}

impl ParkedCalls {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            limits,
            by_state: Mutex::default(),
        })
    }

    pub fn cancel_all(&self) {
        let _cancelled = std::mem::take(&mut *lock(&self.by_state));
    }

    /// Cancels the parked calls of one principal.
    pub fn cancel_calls_of(&self, principal: &Principal) {
        let _cancelled: Vec<_> = lock(&self.by_state)
            .extract_if(|_, parked| parked.call.first.caller.principal.key() == principal.key())
            .collect();
    }

    /// Runs a call, or the parked call that it retries, until that ends or has questions.
    pub async fn run(
        self: &Arc<Self>,
        gate: Arc<Gate>,
        call: Call,
        receiver: RoundReceiver,
    ) -> Reply {
        let params = Object::or_empty(call.params.as_ref());
        let state = params.string(STATE);
        let Some(state) = state.filter(|state| state.starts_with(STATE_PREFIX)) else {
            let call = MultiRoundCall::new(gate, call, receiver);
            return self.run_or_park(call).await;
        };

        let Some(parked) = self.take_retried(&state, &call) else {
            let why =
                "this `requestState` was used already, has expired, or is for another request";
            let denial = Decision::deny(Check::Protocol, why, "make the call again without it");
            return gate.reject(&call, &denial, wire::INVALID_PARAMS).await;
        };

        // The retry passes the gate too. The answers are delivered only if it is allowed.
        let first = Arc::clone(&parked.first);
        let responses = params.object_or_empty(RESPONSES);
        let continuation = self.resume(parked, receiver, responses).boxed();
        gate.continue_call(&call, &first, continuation).await
    }

    /// Removes the call that is parked under `state`, but only if `retry` repeats it.
    fn take_retried(&self, state: &str, retry: &Call) -> Option<MultiRoundCall> {
        let mut by_state = lock(&self.by_state);
        if !by_state.get(state)?.call.is_retried_by(retry) {
            return None;
        }
        let parked = by_state.remove(state)?;
        Some(parked.call)
    }

    /// Continues a parked call under the request that retries it.
    async fn resume(
        self: &Arc<Self>,
        mut call: MultiRoundCall,
        retry: RoundReceiver,
        responses: Object,
    ) -> Reply {
        *lock(&call.receiver.stream) = retry.take_stream();
        call.deliver(&responses);
        self.run_or_park(call).await
    }

    async fn run_or_park(self: &Arc<Self>, mut call: MultiRoundCall) -> Reply {
        match call.run_round().await {
            Some(reply) => reply,
            None => self.park(call),
        }
    }

    /// Parks a call, and returns the interim result that asks its open questions. If there is no
    /// room, the call is cancelled.
    fn park(self: &Arc<Self>, call: MultiRoundCall) -> Reply {
        let mut by_state = lock(&self.by_state);
        let state = match random::<STATE_RANDOM_BYTES>() {
            Ok(token) if self.has_room(&by_state, &call) => {
                format!("{STATE_PREFIX}{}", hex::encode(token))
            }
            _ => {
                let why = "the call was cancelled: too many already wait for input \
                           ([limits] running_calls, held_mb)";
                return Reply::error(wire::INTERNAL_ERROR, why);
            }
        };

        let questions = call
            .open_questions
            .iter()
            .map(|open| (open.key.as_str(), &open.pending.question));
        let result = interim(questions).with(STATE, &quoted(&state));

        // This round's request ends here, so its stream takes no more notifications.
        call.receiver.take_stream();
        let parked = ParkedCall {
            call: call.with_own_task(),
            _expiry: self.spawn_expiry(state.clone()),
        };
        by_state.insert(state, parked);
        Reply::success(result.into())
    }

    fn has_room(&self, by_state: &HashMap<String, ParkedCall>, call: &MultiRoundCall) -> bool {
        let mut bytes = call.argument_bytes();
        for parked in by_state.values() {
            bytes += parked.call.argument_bytes();
        }
        (by_state.len() as u64) < self.limits.running_calls
            && bytes as u64 <= self.limits.held_mb * BYTES_PER_MIB
    }

    fn spawn_expiry(self: &Arc<Self>, state: String) -> JoinSet<()> {
        let calls = Arc::clone(self);
        let timeout = self.limits.timeout();
        let mut expiry = JoinSet::new();
        expiry.spawn(async move {
            tokio::time::sleep(timeout).await;
            let _cancelled = lock(&calls.by_state).remove(&state);
        });
        expiry
    }
}
