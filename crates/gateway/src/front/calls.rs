//! The methods that a client can use, in both eras. Any other is refused.

use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use ravenclaws_protocol::compat::{self, Era};
use ravenclaws_protocol::text::{quoted, truncate};
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{
    Call, Check, ClientChannel, Decision, ListKind, Method, Peer, Raw, Reply, TraceContext, lock,
    wire,
};
use serde_json::json;

use super::greeting::{client_name, level_in};
use super::link::{Older, Outlet};
use super::rounds::Stage;
use super::session::Session;
use crate::transport::Outbox;
use crate::upstream::Attribution;

pub(super) const LISTEN: &str = "subscriptions/listen";
const LIST_TASKS: &str = "tasks/list";
/// A client's answers and a server's state, which are passed on but not recorded.
const OF_ROUNDS: [&str; 2] = ["inputResponses", "requestState"];

/// A request that may take a while.
pub(super) struct Request {
    pub id: Raw,
    pub method: String,
    pub params: Object,
    pub meta: Option<Object>,
    pub era: Era,
    /// Where its notifications go.
    pub outbox: Outbox,
    pub trace: Option<Arc<TraceContext>>,
}

/// Whether an era has this method, among those that may take a while.
fn takes_time(method: &str, era: Era) -> bool {
    match Method::from_name(method) {
        Some(Method::Subscribe | Method::Unsubscribe | Method::TaskResult) => era == Era::Handshake,
        Some(Method::UpdateTask) => era == Era::Modern,
        Some(_) => true,
        None => {
            ListKind::from_method(method).is_some()
                || method == LISTEN
                || (method == LIST_TASKS && era == Era::Handshake)
        }
    }
}

fn target_in(method: Method, params: &Object) -> Option<String> {
    if method != Method::Complete {
        return params.string(method.target_key()).map(String::from);
    }
    let reference = params
        .object("ref")
        .filter(|it| it.find_lookalike_key(&["type", "name", "uri"]).is_none())?;
    // A server goes by the type, so the other key must not be there to decide in its place.
    let key = if reference.string("type")? == "ref/resource" {
        "uri"
    } else {
        "name"
    };
    reference
        .string(key)
        .filter(|_| (key == "uri") == reference.json("uri").is_some())
        .map(String::from)
}

impl Session {
    /// Answers the requests that wait for no server. `None` for one that may.
    pub(super) async fn at_once(
        self: &Arc<Self>,
        method: &str,
        params: &Object,
        era: Era,
    ) -> Option<Reply> {
        Some(match (method, era) {
            _ if takes_time(method, era) => return None,
            ("initialize", Era::Handshake) => Box::pin(self.initialize(params)).await,
            ("server/discover", _) => Box::pin(self.discover()).await,
            ("ping", Era::Handshake) => Reply::result(json!({})),
            ("logging/setLevel", Era::Handshake) => level_in(params, "level").map_or_else(
                |error| error,
                |level| {
                    *lock(&self.link.level) = Some(level);
                    self.seat.iter().for_each(|seat| seat.set_level(level));
                    Reply::result(json!({}))
                },
            ),
            _ => Reply::error(
                wire::METHOD_NOT_FOUND,
                format!("the method `{}` is not offered", truncate(method, 100)),
            ),
        })
    }

    pub(super) fn peer_with(
        &self,
        client: u64,
        era: Era,
        meta: Option<&Object>,
        way: Box<dyn ClientChannel>,
    ) -> Arc<Peer> {
        let (capabilities, log_level) = match meta.filter(|_| era == Era::Modern) {
            Some(meta) => (
                meta.object_or_empty(compat::CAPABILITIES_KEY).raw(),
                level_in(meta, compat::LOG_LEVEL_KEY).ok(),
            ),
            None => (
                lock(&self.handshake).capabilities.raw(),
                *lock(&self.link.level),
            ),
        };
        let (era, wants_progress) = (
            era,
            meta.is_some_and(|meta| meta.json("progressToken").is_some()),
        );
        Arc::new(Peer {
            client,
            run: self.run,
            era,
            capabilities,
            log_level,
            wants_progress,
            cancellation: OnceLock::new(),
            approval: OnceLock::new(),
            notification_filter: OnceLock::new(),
            channel: way,
        })
    }

    /// The way back to the client for one request, and for a 2026 client our end of it.
    pub(super) fn peer_for(
        &self,
        Request {
            method,
            meta,
            era,
            outbox,
            ..
        }: &Request,
    ) -> (Arc<Peer>, Option<Stage>) {
        let outlet = Outlet {
            outbox: outbox.clone(),
            progress_token: meta.as_ref().and_then(|meta| meta.get("progressToken")),
        };
        // Each stream of notifications has subscriptions of its own.
        let client = if method == LISTEN {
            self.front.new_client()
        } else {
            self.client
        };
        if *era == Era::Handshake {
            return (
                self.peer_with(
                    client,
                    *era,
                    meta.as_ref(),
                    Box::new(Older {
                        link: self.link.clone(),
                        outlet,
                    }),
                ),
                None,
            );
        }
        let (stage, way) = Stage::new(
            outlet,
            meta.as_ref()
                .and_then(|meta| level_in(meta, compat::LOG_LEVEL_KEY).ok()),
        );
        (
            self.peer_with(client, *era, meta.as_ref(), way),
            Some(stage),
        )
    }

    /// The call in a request's parameters, as far as they make one.
    pub(super) fn call_in(&self, method: Method, params: &Object, meta: Option<&Object>) -> Call {
        let (arguments, beside) = if method == Method::CallTool {
            let arguments = params
                .get("arguments")
                .filter(|given| given.as_str() != "null");
            (
                arguments.unwrap_or_else(|| Object::empty().raw()),
                params.without(&["name", "arguments", "_meta"]),
            )
        } else {
            let beside = OF_ROUNDS.iter().fold(ObjectWriter::new(), |beside, key| {
                beside.with_optional(key, params.json(key))
            });
            (
                params
                    .without(&[OF_ROUNDS[0], OF_ROUNDS[1], "_meta", "task"])
                    .into(),
                beside,
            )
        };
        let named = meta.and_then(|meta| client_name(&self.principal, meta, compat::CLIENT_KEY));
        Call {
            caller: named.unwrap_or_else(|| lock(&self.handshake).caller.clone()),
            method,
            target: target_in(method, params).unwrap_or_default(),
            arguments,
            params: (!beside.is_empty()).then(|| beside.into()),
            meta: meta.map(Object::raw),
            peer: None,
            nested: None,
            trace: None,
        }
    }

    /// A call of our own making about `target`, for the client of `request`.
    pub(super) fn call_about(
        &self,
        method: Method,
        target: &str,
        request: &Request,
        peer: &Arc<Peer>,
    ) -> Call {
        let params = ObjectWriter::new()
            .with(method.target_key(), &quoted(target))
            .into();
        Call {
            peer: Some(peer.clone()),
            ..self.call_in(method, &params, request.meta.as_ref())
        }
    }

    /// Answers a request that may take a while, and returns its place among those that run.
    pub(super) async fn in_time(
        self: &Arc<Self>,
        request: &Request,
        peer: Arc<Peer>,
        stage: Option<Stage>,
    ) -> (Reply, Option<tokio::sync::SemaphorePermit<'_>>) {
        if request.method == LISTEN {
            return (
                request
                    .era
                    .adapt_reply(Box::pin(self.listen(request, &peer)).await),
                None,
            );
        }
        self.roots.settled().await;
        let slot = self.slots.acquire().await.ok();
        let reply = match (
            Method::from_name(&request.method),
            ListKind::from_method(&request.method),
        ) {
            (Some(method), _) => self.call(method, request, peer, stage).await,
            (_, Some(list)) => Box::pin(self.list(list, request)).await,
            _ => Box::pin(self.list_tasks(request, &peer)).await,
        };
        (request.era.adapt_reply(reply), slot)
    }

    async fn call(
        &self,
        method: Method,
        request: &Request,
        peer: Arc<Peer>,
        stage: Option<Stage>,
    ) -> Reply {
        let Request { params, meta, .. } = request;
        let mut call = Call {
            peer: Some(peer),
            trace: request.trace.clone(),
            ..self.call_in(method, params, meta.as_ref())
        };
        let stage = stage.filter(|_| method.may_require_input());
        if let Some(question) = meta
            .as_ref()
            .filter(|_| stage.is_some())
            .and_then(|meta| self.roots_by_input(meta, &mut call))
        {
            return question;
        }
        let gate = self.gate();
        if (call.target.is_empty() && target_in(method, params).is_none())
            || !call.arguments.as_str().starts_with('{')
        {
            let why = match method {
                Method::CallTool => {
                    "a call needs a string `name`, and an object as its `arguments`".into()
                }
                Method::Complete => {
                    "a completion needs a `ref` with a `type`, and a `name` or a `uri` to suit it"
                        .into()
                }
                _ => format!("{} needs a string `{}`", method.name(), method.target_key()),
            };
            return Box::pin(gate.reject(
                &call,
                &Decision::deny(Check::Protocol, why, "correct the request"),
                wire::INVALID_PARAMS,
            ))
            .await;
        }
        match stage {
            Some(stage) => Box::pin(self.front.parked.run(gate, call, stage)).await,
            None => gate.call(&call).await,
        }
    }

    /// A server's own list would show other clients' tasks, so each of this one's is asked after.
    async fn list_tasks(&self, request: &Request, peer: &Arc<Peer>) -> Reply {
        let asker = Attribution::of(&self.call_about(Method::GetTask, "", request, peer), 0);
        let (gate, tasks) = (
            self.gate(),
            self.front.instance.shared.clients.tasks.of(&asker),
        );
        let calls: Vec<Call> = tasks
            .iter()
            .rev()
            .map(|task| self.call_about(Method::GetTask, &task.exposed, request, peer))
            .collect();
        let mut states = Vec::new();
        for some in calls.chunks(32) {
            let replies =
                join_all(some.iter().map(|call| gate.call(call)).collect::<Vec<_>>()).await;
            states.extend(
                replies
                    .into_iter()
                    .filter(Reply::succeeded)
                    .map(|reply| reply.body().as_str().to_owned()),
            );
        }
        Reply::success(
            ObjectWriter::new()
                .with("tasks", &format!("[{}]", states.join(",")))
                .into(),
        )
    }
}
