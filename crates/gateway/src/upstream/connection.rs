//! One connection to a running server: sends requests, and matches replies to them.
//!
//! A request whose caller stops waiting is cancelled at the server. Closing the connection fails
//! every request that is still in flight.

use std::sync::{Arc, OnceLock};

use ravenclaws_protocol::compat::Era;
use ravenclaws_protocol::compat::server::{DefaultClient, MetaContext, closing_stream_cancels};
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Call, Raw, Reply, wire};
use tokio::sync::{oneshot, watch};

use super::attribution::Attributor;
use super::http::{self, Post};
use super::link::ServerLink;
use super::lists::ListCaches;
use super::log_level::SessionLogLevel;
use super::pending::{PendingRequest, PendingRequests};
use super::questions::OpenQuestions;
use super::subscriptions::Subscriptions;
use super::tally::NotificationTally;
use super::{
    Attribution, ClientOffer, QuestionHandler, ServerHandshake, ServerSettings, TransportError,
    UpstreamRequest, messages,
};

/// A server from one start to its end.
pub struct Connection {
    pub(super) settings: Arc<ServerSettings>,
    pub(super) link: ServerLink,
    /// Set as the handshake begins.
    pub(super) offer: OnceLock<ClientOffer>,
    /// Set once the handshake has succeeded.
    pub(super) server_handshake: OnceLock<Arc<ServerHandshake>>,
    pub(super) pending: PendingRequests,
    pub(super) attributor: Attributor,
    pub(super) questions: OpenQuestions,
    pub(super) tally: NotificationTally,
    pub(super) list_caches: ListCaches,
    pub(super) subscriptions: Subscriptions,
    pub(super) log_level: SessionLogLevel,
    /// The first reason for which the connection was closed.
    close_reason: watch::Sender<Option<TransportError>>,
}

impl Connection {
    pub(super) fn new(
        settings: &Arc<ServerSettings>,
        link: ServerLink,
        answerer: QuestionHandler,
    ) -> Arc<Self> {
        Arc::new(Self {
            settings: settings.clone(),
            link,
            offer: OnceLock::new(),
            server_handshake: OnceLock::new(),
            pending: PendingRequests::default(),
            attributor: Attributor::default(),
            questions: OpenQuestions::new(answerer),
            tally: NotificationTally::default(),
            list_caches: ListCaches::default(),
            subscriptions: Subscriptions::default(),
            log_level: SessionLogLevel::default(),
            close_reason: watch::Sender::default(),
        })
    }

    /// The server's era. Until the handshake has succeeded, it is taken to be the one with
    /// sessions.
    pub fn era(&self) -> Era {
        self.handshake()
            .map_or(Era::HANDSHAKE, |handshake| handshake.era)
    }

    /// What the server said about itself, once the handshake has succeeded.
    pub fn handshake(&self) -> Option<&ServerHandshake> {
        self.server_handshake.get().map(Arc::as_ref)
    }

    /// Sends a request, and waits for its reply. It is sent a second time only if its session had
    /// expired, so that the server never ran it.
    pub async fn request(
        self: &Arc<Self>,
        request: UpstreamRequest<'_>,
    ) -> Result<Reply, TransportError> {
        if let Some(call) = request.call()
            && let Some(peer) = &call.peer
            && let Some(level) = peer.log_level
            && self.era().has_sessions()
        {
            Box::pin(self.log_level.lower_for_call(self, level)).await;
        }
        self.send(self.era(), request).await
    }

    /// Has the server send updates of a resource. `during` is as in [`UpstreamRequest::during`].
    pub async fn subscribe(
        self: &Arc<Self>,
        uri: &str,
        during: Option<(&Call, u64)>,
    ) -> Result<Reply, TransportError> {
        self.subscriptions.subscribe(self, uri, during).await
    }

    /// Ends the server's subscription to a resource, unless a client still has it.
    pub async fn unsubscribe(
        self: &Arc<Self>,
        uri: &str,
        during: Option<(&Call, u64)>,
    ) -> Result<Reply, TransportError> {
        self.subscriptions.unsubscribe(self, uri, during).await
    }

    /// Sends a request as `era` has it, which during the handshake need not be the server's era.
    pub(super) async fn send(
        self: &Arc<Self>,
        era: Era,
        request: UpstreamRequest<'_>,
    ) -> Result<Reply, TransportError> {
        let call = request.call();
        let attribution = request.during.map(|(call, seq)| Attribution::of(call, seq));
        let is_single_stream = self.link.is_single_stream();
        let mixes_questions =
            self.settings.clients.is_shared && era.has_server_requests() && is_single_stream;
        let mut operation = String::new();
        if mixes_questions && let Some(attribution) = &attribution {
            operation = request.operation().into();
            let attributor = &self.attributor;
            Box::pin(attributor.wait_for_others(&self.pending, &operation, attribution)).await;
        }

        let id = self.pending.next_id();
        let id_text = id.to_string();
        let params = self.finish_params(era, call, &id_text, request.params, request.arguments);
        let parts = request_parts(&id_text, request.method, &params, request.arguments);
        if let ServerLink::Stdio(stdio) = &self.link
            && self.close_reason().is_none()
        {
            // The runtime has one thread, so no reply can be read before the request is pending.
            stdio.send(&parts).await;
        }
        if let Some(error) = self.close_reason() {
            return Err(error);
        }

        if let Some(call) = call {
            self.pending.expect_task_progress(id, call);
        }
        let (reply, mut replied) = oneshot::channel();
        let pending = PendingRequest {
            reply,
            attribution,
            operation,
            open_questions: 0,
            carries_questions: call.is_some_and(|call| call.era().can_ask_during(call.method)),
            acknowledged: request.acknowledged,
        };
        self.pending.insert(id, pending);
        // A handshake cannot be cancelled.
        let is_cancellable = self.handshake().is_some();
        let _cancellation = AbandonRequestOnDrop {
            connection: self,
            id,
            notifies_server: is_cancellable && (is_single_stream || !closing_stream_cancels(era)),
        };

        let outcome = if let ServerLink::Http(link) = &self.link {
            let post = Post {
                era,
                method: Some(request.method),
                target: request.target,
                mirrored: request.mirrored,
                body: parts.concat().into(),
            };
            drop(params);
            tokio::select! {
                biased;
                Err(error) = Box::pin(http::exchange(link, self, id, post)) => return Err(error),
                outcome = &mut replied => outcome,
            }
        } else {
            drop(params);
            replied.await
        };
        outcome.unwrap_or_else(|_| Err(TransportError::connection_closed()))
    }

    /// Adds `_meta` to a request's parameters. If there are `arguments`, their key comes last and
    /// is left without a value, which [`request_parts`] supplies.
    fn finish_params(
        &self,
        era: Era,
        call: Option<&Call>,
        id: &str,
        params: ObjectWriter,
        arguments: Option<&str>,
    ) -> String {
        let context = MetaContext {
            era,
            handshake: self.handshake(),
            default_client: self.offer.get().map(|offer| DefaultClient {
                capabilities: &offer.capabilities,
                identity: &offer.identity,
            }),
            needs_roots: self.settings.needs_roots,
        };
        let meta = context.request_meta(call, id);

        let mut params = params.with_optional("_meta", meta.as_deref());
        if arguments.is_some() {
            params = params.with("arguments", "");
        }
        params.finish()
    }

    /// Whether we declare the `roots` capability in a session.
    pub(super) fn offers_roots(&self) -> bool {
        if self.settings.needs_roots {
            return true;
        }
        let offer = self.offer.get();
        offer.is_some_and(|offer| offer.capabilities.object("roots").is_some())
    }

    /// The parameters of a server's message, with any task's id as the client knows it.
    pub(super) fn params_for_client(&self, params: &Object) -> Raw {
        let tasks = &self.settings.clients.tasks;
        match tasks.named_in(&self.settings, params) {
            Some(task) => task.with_exposed_id(params.raw()),
            None => params.raw(),
        }
    }

    /// Ends request `id` with this outcome.
    pub(super) fn settle(&self, id: u64, outcome: Result<Reply, TransportError>) {
        let request = self.pending.remove(id);
        self.attributor.note_answered(id, request.as_ref());
        if let Some(request) = request {
            let _ = request.reply.send(outcome);
        }
    }

    /// Withdraws the server's questions, and fails the requests in flight and all later ones.
    pub(super) fn close(&self, why: &str) {
        self.close_reason.send_if_modified(|reason| {
            let is_first = reason.is_none();
            if is_first {
                *reason = Some(why.into());
            }
            is_first
        });
        self.questions.withdraw_all();
        self.pending.fail_all(why);
    }

    /// Why the connection was closed, if it was.
    pub(super) fn close_reason(&self) -> Option<TransportError> {
        self.close_reason.borrow().clone()
    }

    /// Waits until the connection is closed, and returns why.
    pub(super) async fn closed(&self) -> TransportError {
        let _ = self
            .close_reason
            .subscribe()
            .wait_for(Option::is_some)
            .await;
        self.close_reason()
            .unwrap_or_else(TransportError::connection_closed)
    }
}

/// The pieces of a request's frame. The `arguments` go in before the closing brace of `params`.
fn request_parts<'a>(
    id: &'a str,
    method: &'a str,
    params: &'a str,
    arguments: Option<&'a str>,
) -> [&'a str; 8] {
    let open_params = &params[..params.len() - "}".len()];
    let [start, id, method_key, method, params_key, open_params, _end] =
        wire::request(id, method, open_params);
    let arguments = arguments.unwrap_or_default();
    [
        start,
        id,
        method_key,
        method,
        params_key,
        open_params,
        arguments,
        "}}",
    ]
}

/// Abandons a request that is still pending when its caller stops waiting.
struct AbandonRequestOnDrop<'a> {
    connection: &'a Connection,
    id: u64,
    /// Whether the server is sent `notifications/cancelled`.
    notifies_server: bool,
}

impl Drop for AbandonRequestOnDrop<'_> {
    fn drop(&mut self) {
        let Some(request) = self.connection.pending.remove(self.id) else {
            return;
        };
        self.connection.attributor.note_abandoned(self.id, &request);
        if !self.notifies_server {
            return;
        }

        let peer = request.attribution.and_then(|attribution| attribution.peer);
        let from_client = Object::or_empty(peer.as_ref().and_then(|peer| peer.cancellation.get()));
        let notification = messages::cancelled(self.id, from_client.json("reason"));
        self.connection.link.notify_now(&notification);
    }
}
