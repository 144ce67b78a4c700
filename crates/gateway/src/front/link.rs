//! The way to a client of the handshake era, which takes notifications and requests at any time.
//!
//! Each request of ours ends with the client's answer, or with an error once the client has gone.
//! If we stop waiting first, the client is sent a cancellation.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use ravenclaws_protocol::compat::client::log_level_at;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{
    ClientChannel, LogLevel, Peer, Question, Raw, Reply, lock, random, wire,
};
use tokio::sync::oneshot;

use super::shared_session::SharedSession;
use super::{messages, outgoing};
use crate::transport::Outbox;

/// Where the notifications about one request go.
pub(super) struct RequestStream {
    pub outbox: Outbox,
    /// The token under which the client has asked for the request's progress.
    pub progress_token: Option<Raw>,
}

impl RequestStream {
    /// Returns the parameters with which a notification goes to the client, or `None` if the client
    /// does not want it. A log message is wanted unless it is less severe than `min_level`.
    pub fn params_for_client(
        &self,
        method: &str,
        params: &Raw,
        min_level: LogLevel,
    ) -> Option<Raw> {
        if method == Peer::PROGRESS {
            let token = self.progress_token.as_ref()?;
            let params = Object::or_empty(Some(params)).set("progressToken", token.as_str());
            return Some(params.into());
        }
        if method == messages::LOG_MESSAGE
            && let Some(level) = log_level_at(&Object::or_empty(Some(params)), "level")
            && level < min_level
        {
            return None;
        }
        Some(params.clone())
    }
}

/// What all the calls of one session share.
pub(super) struct ClientLink {
    /// Takes the frames that belong to no request.
    pub outbox: Outbox,
    /// The level that the client has set with `logging/setLevel`.
    log_level: Mutex<Option<LogLevel>>,
    /// Our requests that wait for an answer, by the JSON text of their ids. This is `None` once the
    /// client has hung up.
    unanswered: Mutex<Option<HashMap<String, oneshot::Sender<Reply>>>>,
    last_request_number: AtomicU64,
    /// Present if other replicas may serve this session too.
    pub shared_session: Option<SharedSession>,
}

impl ClientLink {
    pub fn new(outbox: Outbox, shared: Option<SharedSession>) -> Arc<Self> {
        // Two replicas must not give two requests the same id, so each starts at a random number.
        // The top bit stays clear, which leaves room to count.
        let mut last_request_number = 0;
        if shared.is_some()
            && let Ok(bytes) = random()
        {
            last_request_number = u64::from_ne_bytes(bytes) >> 1;
        }

        Arc::new(Self {
            outbox,
            log_level: Mutex::default(),
            unanswered: Mutex::new(Some(HashMap::new())),
            last_request_number: AtomicU64::new(last_request_number),
            shared_session: shared,
        })
    }

    pub fn log_level(&self) -> Option<LogLevel> {
        *lock(&self.log_level)
    }

    pub fn set_log_level(&self, level: LogLevel) {
        *lock(&self.log_level) = Some(level);
    }

    /// Hands the client's answer to whoever waits for it, here or on another replica.
    pub fn take_answer(&self, id: &Raw, reply: Reply) {
        // A client may escape a string differently than we did.
        let id = match id.decode::<String>() {
            Ok(text) => quoted(text),
            Err(_) => id.as_str().to_owned(),
        };
        if let Some(waiter) = self.remove_waiter(&id) {
            let _ = waiter.send(reply);
        } else if let Some(shared) = &self.shared_session {
            shared.publish_answer(&id, &reply);
        }
    }

    /// Fails every request of ours that waits for an answer, and every later one.
    pub fn hang_up(&self) {
        *lock(&self.unanswered) = None;
    }

    fn has_hung_up(&self) -> bool {
        lock(&self.unanswered).is_none()
    }

    fn new_request_id(&self) -> String {
        let number = self.last_request_number.fetch_add(1, Ordering::Relaxed) + 1;
        format!("ravenclaws/{number}")
    }

    /// If the client has hung up, `waiter` is dropped, which fails its receiver.
    fn add_waiter(&self, id_json: &str, waiter: oneshot::Sender<Reply>) {
        if let Some(unanswered) = lock(&self.unanswered).as_mut() {
            unanswered.insert(id_json.to_owned(), waiter);
        }
    }

    fn remove_waiter(&self, id_json: &str) -> Option<oneshot::Sender<Reply>> {
        lock(&self.unanswered).as_mut()?.remove(id_json)
    }

    /// Waits for an answer that the client has sent to another replica. Returns `None` if there are
    /// no replicas, or if the request no longer waits.
    async fn answer_from_replica(&self, id_json: &str) -> Option<Reply> {
        let reply = self.shared_session.as_ref()?.wait_for_answer(id_json).await;
        self.remove_waiter(id_json)?;
        Some(reply)
    }
}

/// The [`ClientChannel`] of a client that takes requests.
pub(super) struct SessionChannel {
    link: Arc<ClientLink>,
    stream: RequestStream,
}

impl SessionChannel {
    /// Makes the channel for one request.
    pub fn new(link: &Arc<ClientLink>, stream: RequestStream) -> Self {
        Self {
            link: Arc::clone(link),
            stream,
        }
    }

    /// Makes the channel for what belongs to no request.
    pub fn outside_requests(link: &Arc<ClientLink>) -> Self {
        let stream = RequestStream {
            outbox: link.outbox.clone(),
            progress_token: None,
        };
        Self::new(link, stream)
    }

    /// Over HTTP, a request's own stream ends with its reply. Later frames use the session's.
    fn outbox(&self) -> &Outbox {
        if self.stream.outbox.is_closed() {
            &self.link.outbox
        } else {
            &self.stream.outbox
        }
    }

    async fn ask_one(&self, question: Question) -> Reply {
        let id = self.link.new_request_id();
        let id_json = quoted(&id);
        let (waiter, answer) = oneshot::channel();

        if self.outbox().is_closed() || self.link.has_hung_up() {
            drop(waiter);
        } else {
            let request = wire::request(&id_json, &question.method, question.params.as_str());
            outgoing::send(self.outbox(), &request).await;
            // The runtime has one thread, so no answer can be read before this entry exists.
            self.link.add_waiter(&id_json, waiter);
        }

        let _cancel_on_drop = CancelOnDrop {
            channel: self,
            id: &id,
            id_json: &id_json,
        };
        tokio::select! {
            biased;
            answer = answer => match answer {
                Ok(reply) => reply,
                Err(_) => Reply::error(wire::INTERNAL_ERROR, "the client has gone"),
            },
            Some(reply) = self.link.answer_from_replica(&id_json) => reply,
        }
    }
}

impl ClientChannel for SessionChannel {
    fn notify(&self, method: &str, params: &Raw) -> bool {
        let min_level = self.link.log_level().unwrap_or(LogLevel::Debug);
        let Some(params) = self.stream.params_for_client(method, params, min_level) else {
            return false;
        };
        outgoing::offer(self.outbox(), &wire::notification(method, params.as_str()))
    }

    fn ask(&self, questions: Vec<Question>) -> BoxFuture<'_, Vec<Reply>> {
        join_all(questions.into_iter().map(|question| self.ask_one(question))).boxed()
    }
}

/// Cancels a request of ours that is still unanswered when we stop waiting for it.
struct CancelOnDrop<'a> {
    channel: &'a SessionChannel,
    id: &'a str,
    id_json: &'a str,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if self.channel.link.remove_waiter(self.id_json).is_some() {
            let params = messages::cancellation_params(self.id);
            let notification = wire::notification(messages::CANCELLED, params.as_str());
            outgoing::offer(self.channel.outbox(), &notification);
        }
    }
}
