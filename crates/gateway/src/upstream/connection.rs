//! Requests to one running server, matched to its replies. Ids and progress tokens are our own, so no client's can clash.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use ravenclaws_protocol::compat::{self, Era};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Call, LogLevel, Method, Raw, Reply, lock, wire};
use serde_json::json;
use tokio::sync::{oneshot, watch};

use super::audience::Offer;
use super::cause::{Attribution, Causes};
use super::handshake::Handshake;
use super::http::{Http, Post};
use super::incoming::Incoming;
use super::lists::ListCache;
use super::questions::Questions;
use super::wishes::Granted;
use super::{Answerer, ServerSettings};
use crate::transport::Outbox;

/// Why a request got no reply.
#[derive(Clone, Debug)]
pub struct Lost {
    pub why: String,
    /// The HTTP status that refused it, if one did.
    pub(super) status: Option<u16>,
}

impl Lost {
    /// A service that is down may come up, but one that turns us away will go on doing so.
    pub(super) fn may_pass(&self) -> bool {
        self.status
            .is_none_or(|status| status >= 500 || status == 429)
    }
}

impl<T: Into<String>> From<T> for Lost {
    fn from(why: T) -> Self {
        Self {
            why: why.into(),
            status: None,
        }
    }
}

pub(super) enum Link {
    Stream(Outbox),
    Http(Arc<Http>),
}

pub(super) struct Waiting {
    reply: oneshot::Sender<Result<Reply, Lost>>,
    pub cause: Option<Attribution>,
    /// Only where questions must be told apart: the tool that is called, or else the method.
    pub tool: String,
    pub open_questions: i32,
    /// Whether a question could reach the client by way of this call.
    pub carries_questions: bool,
    pub acknowledged: Option<oneshot::Sender<Object>>,
}

pub struct Request<'a> {
    pub method: &'a str,
    /// Without `_meta`.
    pub params: ObjectWriter,
    /// A tool's, which are kept apart so that they are copied only once.
    pub arguments: Option<&'a str>,
    /// The server's own name, URI or id for what is asked about.
    pub target: Option<&'a str>,
    /// The `Mcp-Param-*` headers, and their values before encoding.
    pub mirrored: Vec<(&'a str, String)>,
    /// The call that it serves, and that call's record.
    pub during: Option<(&'a Call, u64)>,
    /// Takes the acknowledgement of a subscription.
    pub acknowledged: Option<oneshot::Sender<Object>>,
}

impl<'a> Request<'a> {
    pub fn new(method: &'a str, params: ObjectWriter) -> Self {
        Self {
            method,
            params,
            arguments: None,
            target: None,
            mirrored: Vec::new(),
            during: None,
            acknowledged: None,
        }
    }

    /// `params`, with `target` as the one that `method` is about.
    pub fn about(method: Method, target: &'a str, params: ObjectWriter) -> Self {
        Self {
            target: Some(target),
            ..Self::new(
                method.name(),
                params.with(method.target_key(), &quoted(target)),
            )
        }
    }
}

pub struct Connection {
    pub(super) terms: Arc<ServerSettings>,
    pub(super) link: Link,
    pub(super) offer: OnceLock<Offer>,
    pub(super) greeting: OnceLock<Arc<Handshake>>,
    pub(super) waiting: Mutex<HashMap<u64, Waiting>>,
    pub(super) causes: Causes,
    pub(super) questions: Questions,
    pub(super) incoming: Incoming,
    pub(super) shelves: [ListCache; 4],
    pub(super) granted: Granted,
    pub(super) last_id: AtomicU64,
    closed: watch::Sender<Option<Lost>>,
}

/// Tells the server when nobody waits for a request any more, if it `is_told`.
struct Cancellation<'a> {
    connection: &'a Connection,
    id: u64,
    is_told: bool,
}

impl Drop for Cancellation<'_> {
    fn drop(&mut self) {
        let Some(waiting) = lock(&self.connection.waiting).remove(&self.id) else {
            return;
        };
        self.connection.given_up(self.id, &waiting);
        if self.is_told {
            let peer = waiting.cause.and_then(|cause| cause.peer);
            let given = Object::or_empty(peer.as_ref().and_then(|peer| peer.cancellation.get()));
            let params = ObjectWriter::new()
                .with("requestId", &self.id.to_string())
                .with_optional("reason", given.json("reason"));
            self.connection
                .tell_now("notifications/cancelled", &params.finish());
        }
    }
}

impl Connection {
    pub(super) fn new(terms: &Arc<ServerSettings>, link: Link, answerer: Answerer) -> Arc<Self> {
        let (offer, greeting, waiting, causes, incoming, shelves, granted, last_id, closed) =
            Default::default();
        let (terms, questions) = (terms.clone(), Questions::new(answerer));
        Arc::new(Self {
            terms,
            link,
            offer,
            greeting,
            waiting,
            causes,
            questions,
            incoming,
            shelves,
            granted,
            last_id,
            closed,
        })
    }

    pub fn era(&self) -> Era {
        self.greeting
            .get()
            .map_or(Era::Handshake, |greeting| greeting.era)
    }

    pub fn greeting(&self) -> Option<&Handshake> {
        self.greeting.get().map(Arc::as_ref)
    }

    /// A request is sent a second time only if its session had expired, so that the server never ran it.
    pub async fn request(self: &Arc<Self>, request: Request<'_>) -> Result<Reply, Lost> {
        let peer = request.during.and_then(|(call, _)| call.peer.as_ref());
        if let Some(level) = peer
            .and_then(|peer| peer.log_level)
            .filter(|_| self.era() == Era::Handshake)
        {
            Box::pin(self.lower_level(level)).await;
        }
        self.send(self.era(), request).await
    }

    pub(super) async fn send(
        self: &Arc<Self>,
        era: Era,
        request: Request<'_>,
    ) -> Result<Reply, Lost> {
        let Request {
            method,
            params,
            arguments,
            target,
            mirrored,
            during,
            acknowledged,
        } = request;
        let cause = during.map(|(call, seq)| Attribution::of(call, seq));
        let shares_stream = !matches!(&self.link, Link::Http(http) if !http.is_one_stream());
        let mut tool = String::new();
        if let Some(cause) = cause
            .as_ref()
            .filter(|_| self.terms.audience.is_shared && era == Era::Handshake && shares_stream)
        {
            tool = target
                .filter(|_| method == Method::CallTool.name())
                .unwrap_or(method)
                .into();
            Box::pin(self.await_turn(&tool, cause)).await;
        }
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let (id_text, (reply, mut replied)) = (id.to_string(), oneshot::channel());
        let meta = self.meta(era, during.map(|(call, _)| call), &id_text);
        let params = params
            .with_optional("_meta", meta.as_deref())
            .with_optional("arguments", arguments.map(|_| ""))
            .finish();
        // The arguments go in before the closing brace.
        let [a, b, c, d, e, opening, _] =
            wire::request(&id_text, method, &params[..params.len() - 1]);
        let parts = [a, b, c, d, e, opening, arguments.unwrap_or_default(), "}}"];
        if let (Link::Stream(outbox), None) = (&self.link, self.why_closed()) {
            // The runtime has one thread, so no reply can be read before its entry exists.
            outbox.send(&parts).await;
        }
        self.why_closed().map_or(Ok(()), Err)?;
        self.incoming.expect_progress(id, during);
        let carries_questions = during.is_some_and(|(call, _)| {
            !(call.era() == Era::Modern) || call.method.may_require_input()
        });
        lock(&self.waiting).insert(
            id,
            Waiting {
                reply,
                cause,
                tool,
                open_questions: 0,
                carries_questions,
                acknowledged,
            },
        );
        // A greeting cannot be cancelled, and in 2026 over HTTP the end of the stream does it.
        let is_told = self.greeting.get().is_some() && (era == Era::Handshake || shares_stream);
        let _cancellation = Cancellation {
            connection: self,
            id,
            is_told,
        };
        if let Link::Http(http) = &self.link {
            let post = Post {
                era,
                method: Some(method),
                target,
                mirrored,
                body: parts.concat().into(),
            };
            drop(params);
            tokio::select! {
                biased;
                Err(lost) = Box::pin(http.exchange(self, id, post)) => return Err(lost),
                outcome = &mut replied => return outcome.unwrap_or_else(|_| Err("the connection closed".into())),
            }
        }
        drop(params);
        replied
            .await
            .unwrap_or_else(|_| Err("the connection closed".into()))
    }

    /// The client's own keys, with those that describe a connection made anew for this one.
    fn meta(&self, era: Era, call: Option<&Call>, id: &str) -> Option<String> {
        let (given, peer) = (
            call.and_then(|call| Object::new(call.meta.as_ref()?)),
            call.and_then(|call| call.peer.as_ref()),
        );
        let is_instance = self
            .greeting()
            .is_some_and(|greeting| greeting.instance.is_some());
        let wants_progress = peer.is_some_and(|peer| peer.wants_progress);
        if era == Era::Handshake && given.is_none() && !is_instance && !wants_progress {
            return None;
        }
        let mut meta = given.as_ref().map_or_else(ObjectWriter::new, |given| {
            given.without(&compat::CONNECTION_KEYS)
        });
        meta = meta.with_optional("progressToken", wants_progress.then_some(id));
        meta = meta.with_optional(compat::CHAINED_KEY, is_instance.then_some("true"));
        if let Some(offer) = self.offer.get().filter(|_| era == Era::Modern) {
            let declared = call.map_or(offer.capabilities.clone(), |_| {
                Object::or_empty(peer.map(|peer| &peer.capabilities))
            });
            let is_modern = call.is_none_or(|call| call.era() == Era::Modern);
            // In the older era, a server logs without being asked to.
            let level =
                peer.and_then(|peer| peer.log_level.or((!is_modern).then_some(LogLevel::Info)));
            let identity = given
                .and_then(|given| given.get(compat::CLIENT_KEY))
                .unwrap_or(offer.identity.clone());
            meta = meta
                .with(compat::VERSION_KEY, &quoted(compat::STATELESS_VERSION))
                .with(compat::CLIENT_KEY, identity.as_str())
                .with(
                    compat::CAPABILITIES_KEY,
                    self.modern_capabilities(declared, is_modern).as_str(),
                )
                .with_optional(
                    compat::LOG_LEVEL_KEY,
                    level.map(|level| json!(level).to_string()).as_deref(),
                );
        }
        (!meta.is_empty()).then(|| meta.finish())
    }

    /// What the client declared, and what we do in its place: give roots, and see a task through.
    fn modern_capabilities(&self, mut declared: Object, is_modern: bool) -> Raw {
        if self.terms.needs_roots && declared.json("roots").is_none() {
            declared = declared.set("roots", "{}").into();
        }
        if !is_modern && self.greeting().is_some_and(Handshake::has_tasks) {
            declared = declared
                .set_in("extensions", compat::TASKS_EXTENSION, "{}")
                .into();
        }
        declared.without(&["tasks"]).into()
    }

    /// Sends a notification, or with no `method` a response.
    pub(super) async fn tell(&self, method: Option<&str>, parts: &[&str]) {
        match &self.link {
            Link::Stream(outbox) => outbox.send(parts).await,
            Link::Http(http) => http.deliver(Post::plain(method, parts)).await,
        }
    }

    fn tell_now(&self, method: &'static str, params: &str) {
        let parts = wire::notification(method, params);
        match &self.link {
            Link::Stream(outbox) => outbox.send_now(&parts),
            Link::Http(http) => {
                let (http, post) = (http.clone(), Post::plain(Some(method), &parts));
                tokio::spawn(async move { http.deliver(post).await });
            }
        }
    }

    pub(super) fn settle(&self, id: u64, outcome: Result<Reply, Lost>) {
        let waiting = lock(&self.waiting).remove(&id);
        self.causes.ended(id, waiting.as_ref());
        waiting.map(|waiting| waiting.reply.send(outcome));
    }

    /// Fails the requests in flight. None is ever sent again, since it may have taken effect.
    pub(super) fn fail_all(&self, why: &str) {
        lock(&self.waiting)
            .drain()
            .for_each(|(_, waiting)| drop(waiting.reply.send(Err(why.into()))));
    }

    pub(super) fn close(&self, why: &str) {
        self.closed
            .send_if_modified(|closed| closed.is_none() && closed.replace(why.into()).is_none());
        self.questions.withdraw_all();
        self.fail_all(why);
    }

    pub(super) fn why_closed(&self) -> Option<Lost> {
        self.closed.borrow().clone()
    }

    pub(super) async fn closed(&self) -> Lost {
        let _ = self.closed.subscribe().wait_for(Option::is_some).await;
        self.why_closed().unwrap_or("the connection closed".into())
    }
}
