//! The way to a client of the older era, which takes notifications and requests at any time.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{
    ClientChannel, LogLevel, Peer, Question, Raw, Reply, lock, random, wire,
};
use tokio::sync::oneshot;

use super::roaming::Roaming;
use crate::transport::Outbox;

/// Where the notifications about one request go, and the token of its progress.
#[derive(Clone)]
pub(super) struct Outlet {
    pub outbox: Outbox,
    pub progress_token: Option<Raw>,
}

impl Outlet {
    /// A log message passes if it is at `least` so severe.
    pub fn notify(&self, outbox: &Outbox, method: &str, params: &Raw, least: LogLevel) -> bool {
        let given = || Object::or_empty(Some(params));
        let level = || {
            given()
                .get("level")
                .and_then(|level| level.decode::<LogLevel>().ok())
        };
        let params = match (method, &self.progress_token) {
            (Peer::PROGRESS, Some(token)) => given().set("progressToken", token.as_str()).into(),
            (Peer::PROGRESS, None) => return false,
            ("notifications/message", _) if level().is_some_and(|level| level < least) => {
                return false;
            }
            _ => params.clone(),
        };
        outbox.offer(&wire::notification(method, params.as_str()))
    }
}

/// What all the calls of one session share.
pub(super) struct Link {
    /// For what belongs to no request.
    pub outbox: Outbox,
    pub level: Mutex<Option<LogLevel>>,
    /// Our requests that wait for an answer, by the id's JSON text. `None` once none can come.
    asked: Mutex<Option<HashMap<String, oneshot::Sender<Reply>>>>,
    last_id: AtomicU64,
    pub roaming: Option<Roaming>,
}

impl Link {
    pub fn new(outbox: Outbox, roaming: Option<Roaming>) -> Arc<Self> {
        // Replicas must not give two questions one id.
        let first = roaming
            .as_ref()
            .and_then(|_| random().ok())
            .map_or(0, |bytes| u64::from_ne_bytes(bytes) >> 1);
        Arc::new(Self {
            outbox,
            level: Mutex::default(),
            asked: Mutex::new(Some(HashMap::new())),
            last_id: AtomicU64::new(first),
            roaming,
        })
    }

    pub fn answered(&self, id: &Raw, reply: Reply) {
        let id = id
            .decode::<String>()
            .map_or_else(|_| id.as_str().into(), ravenclaws_protocol::text::quoted);
        match lock(&self.asked)
            .as_mut()
            .and_then(|asked| asked.remove(&id))
        {
            Some(asker) => drop(asker.send(reply)),
            None => self
                .roaming
                .iter()
                .for_each(|roaming| roaming.hand_on(&id, &reply)),
        }
    }

    pub fn hang_up(&self) {
        lock(&self.asked).take();
    }
}

pub(super) struct Older {
    pub link: Arc<Link>,
    pub outlet: Outlet,
}

/// Tells the client when nobody waits for its answer any more.
struct Withdrawal<'a>(&'a Older, &'a str);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        if lock(&self.0.link.asked)
            .as_mut()
            .is_some_and(|asked| asked.remove(self.1).is_some())
        {
            self.0.outbox().offer(&wire::notification(
                "notifications/cancelled",
                &format!("{{\"requestId\":{}}}", self.1),
            ));
        }
    }
}

impl Older {
    /// Over HTTP, a request's own stream ends with its reply.
    fn outbox(&self) -> &Outbox {
        if self.outlet.outbox.is_closed() {
            &self.link.outbox
        } else {
            &self.outlet.outbox
        }
    }

    async fn ask_one(&self, Question { method, params }: Question) -> Reply {
        let id = format!(
            "\"ravenclaws/{}\"",
            self.link.last_id.fetch_add(1, Ordering::Relaxed) + 1
        );
        let (asker, answer) = oneshot::channel();
        if !self.outbox().is_closed() && lock(&self.link.asked).is_some() {
            self.outbox()
                .send(&wire::request(&id, &method, params.as_str()))
                .await;
            // The runtime has one thread, so no answer can be read before this entry exists.
            lock(&self.link.asked)
                .as_mut()
                .map(|asked| asked.insert(id.clone(), asker));
        } else {
            drop(asker);
        }
        let _withdrawal = Withdrawal(self, &id);
        let elsewhere = async {
            let reply = self.link.roaming.as_ref()?.answer_to(&id).await;
            lock(&self.link.asked).as_mut()?.remove(&id).map(|_| reply)
        };
        tokio::select! {
            biased;
            answer = answer => answer.unwrap_or_else(|_| Reply::error(wire::INTERNAL_ERROR, "the client has gone")),
            Some(reply) = elsewhere => reply,
        }
    }
}

impl ClientChannel for Older {
    fn notify(&self, method: &str, params: &Raw) -> bool {
        self.outlet.notify(
            self.outbox(),
            method,
            params,
            lock(&self.link.level).unwrap_or(LogLevel::Debug),
        )
    }

    fn ask(&self, questions: Vec<Question>) -> BoxFuture<'_, Vec<Reply>> {
        join_all(questions.into_iter().map(|question| self.ask_one(question))).boxed()
    }
}
