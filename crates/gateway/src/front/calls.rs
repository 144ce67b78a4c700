//! Answers the requests that may take a while: calls, listings, and the list of a client's tasks.
//!
//! Whatever reaches a tool, a prompt, a resource or a task from here passes the gate as a call.

use std::sync::Arc;

use futures_util::future::join_all;
use ravenclaws_protocol::compat::client::{ConcurrentMethod, log_level_at};
use ravenclaws_protocol::compat::{self, Era};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Call, Check, Decision, ListKind, Method, Peer, Raw, Reply, wire};

use super::client_state::{ClientState, target_of};
use super::link::{ClientLink, RequestStream, SessionChannel};
use super::notifications::SessionNotifier;
use super::outgoing::ReplySink;
use super::roots::WorkdirFromRoots;
use super::rounds::{self, RoundReceiver};
use crate::pipeline::{self, Gate};
use crate::upstream::Attribution;

/// How many tasks `tasks/list` asks about at a time.
const MAX_CONCURRENT_TASK_QUERIES: usize = 32;

/// A request that runs in a task of its own.
pub(super) struct ConcurrentRequest {
    pub id: Raw,
    pub method: ConcurrentMethod,
    pub params: Object,
    pub meta: Option<Object>,
    pub era: Era,
    pub sink: ReplySink,
}

impl ConcurrentRequest {
    /// Opens the way back to the client for this request. If the client takes no requests, this
    /// also returns the receiver of the questions for it.
    pub fn open_channel(
        &self,
        client: &ClientState,
        link: &Arc<ClientLink>,
    ) -> (Arc<Peer>, Option<RoundReceiver>) {
        let meta = self.meta.as_ref();
        let stream = RequestStream {
            outbox: self.sink.outbox.clone(),
            progress_token: meta.and_then(|meta| meta.get("progressToken")),
        };
        // Each listening stream has subscriptions of its own, so it counts as another client.
        let client_id = match self.method {
            ConcurrentMethod::Listen => client.front.new_client_id(),
            _ => client.id,
        };

        if self.era.has_server_requests() {
            let channel = Box::new(SessionChannel::new(link, stream));
            let peer = client.peer(client_id, self.era, meta, link, channel);
            return (peer, None);
        }
        let log_level = meta.and_then(|meta| log_level_at(meta, compat::LOG_LEVEL_KEY));
        let (channel, receiver) = rounds::channel(stream, log_level);
        let peer = client.peer(client_id, self.era, meta, link, channel);
        (peer, Some(receiver))
    }

    /// Makes a call about `target` that we issue ourselves in order to answer this request.
    pub fn derived_call(
        &self,
        client: &ClientState,
        peer: &Arc<Peer>,
        method: Method,
        target: &str,
    ) -> Call {
        let params = ObjectWriter::new().with(method.target_key(), &quoted(target));
        let mut call = client.parse_call(method, &params.into(), self.meta.as_ref());
        call.peer = Some(Arc::clone(peer));
        call
    }
}

/// Takes a client's call through the gate. A malformed call is logged as refused.
pub(super) async fn call(
    client: &ClientState,
    roots: &WorkdirFromRoots,
    method: Method,
    request: &ConcurrentRequest,
    peer: Arc<Peer>,
    mut rounds: Option<RoundReceiver>,
) -> Reply {
    let mut call = client.parse_call(method, &request.params, request.meta.as_ref());
    call.peer = Some(peer);
    call.trace = request.sink.trace.clone();

    if !method.may_require_input() {
        rounds = None;
    }
    if rounds.is_some()
        && let Some(meta) = &request.meta
        && let Some(question) = roots.exchange_in_round(client, meta, &mut call)
    {
        return question;
    }

    let gate = client.gate();
    let lacks_target = call.target.is_empty() && target_of(method, &request.params).is_none();
    if lacks_target || !call.arguments.as_str().starts_with('{') {
        return Box::pin(reject_malformed(&gate, &call)).await;
    }

    match rounds {
        Some(receiver) => Box::pin(client.front.parked.run(gate, call, receiver)).await,
        None => gate.call(&call).await,
    }
}

async fn reject_malformed(gate: &Gate, call: &Call) -> Reply {
    let why = match call.method {
        Method::CallTool => {
            "a call needs a string `name`, and an object as its `arguments`".to_owned()
        }
        Method::Complete => {
            "a completion needs a `ref` with a `type`, and a `name` or a `uri` to suit it"
                .to_owned()
        }
        method => format!("{} needs a string `{}`", method.name(), method.target_key()),
    };
    let denial = Decision::deny(Check::Protocol, why, "correct the request");
    gate.reject(call, &denial, wire::INVALID_PARAMS).await
}

/// Answers a listing. A client that has a session is notified of later changes to that list.
pub(super) async fn list(
    client: &ClientState,
    notifier: &SessionNotifier,
    list: ListKind,
    request: &ConcurrentRequest,
) -> Reply {
    let meta = request.meta.as_ref().map(Object::raw);
    let reply = pipeline::list(&client.gate(), list, request.era, meta.as_ref()).await;
    if request.era.has_sessions() {
        let stamp = client.gate().servers.catalog().await.fingerprint(list);
        notifier.mark_listed(list, stamp);
    }
    reply
}

/// Answers `tasks/list`. A server's own list would show other clients' tasks, so each task of this
/// client is fetched with `tasks/get` instead.
pub(super) async fn list_tasks(
    client: &ClientState,
    request: &ConcurrentRequest,
    peer: &Arc<Peer>,
) -> Reply {
    let owner = Attribution::of(&request.derived_call(client, peer, Method::GetTask, ""), 0);
    let gate = client.gate();
    let tasks = client.all_clients().tasks.owned_by(&owner);
    let calls: Vec<Call> = tasks
        .iter()
        .rev()
        .map(|task| request.derived_call(client, peer, Method::GetTask, &task.exposed_id))
        .collect();

    let mut states = Vec::new();
    for chunk in calls.chunks(MAX_CONCURRENT_TASK_QUERIES) {
        for reply in call_concurrently(&gate, chunk).await {
            if reply.succeeded() {
                states.push(reply.body().as_str().to_owned());
            }
        }
    }

    let states = format!("[{}]", states.join(","));
    Reply::success(ObjectWriter::new().with("tasks", &states).into())
}

/// Takes all of `calls` through the gate at once, and returns their replies in the same order.
pub(super) async fn call_concurrently(gate: &Arc<Gate>, calls: &[Call]) -> Vec<Reply> {
    let replies: Vec<_> = calls.iter().map(|call| gate.call(call)).collect();
    join_all(replies).await
}
