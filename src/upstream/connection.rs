//! Requests to one running server, matched to its replies. Ids and progress tokens are our own, so no client's can clash.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use tokio::sync::{Notify, oneshot};

use crate::model::text::quoted;
use crate::model::{Call, Peer, Raw, Reply, lock};
use crate::wire::era::Era;
use crate::wire::{self, Message, Object, ObjectWriter, Outbox};

/// Why a request got no reply.
pub type Lost = String;

struct Waiting {
    reply: oneshot::Sender<Result<Reply, Lost>>,
    peer: Option<Peer>,
}

#[derive(Default)]
pub struct Connection {
    pub outbox: Outbox,
    /// Unset until the handshake has found it.
    pub era: OnceLock<Era>,
    pub tools_changed: Notify,
    waiting: Mutex<HashMap<u64, Waiting>>,
    closed: OnceLock<Lost>,
    last_id: AtomicU64,
}

/// Tells the server when nobody waits for a request any more.
struct Cancellation<'a>(&'a Connection, u64);

impl Drop for Cancellation<'_> {
    fn drop(&mut self) {
        if lock(&self.0.waiting).remove(&self.1).is_some() {
            self.0
                .outbox
                .send_now(&wire::notification("notifications/cancelled", &format!("{{\"requestId\":{}}}", self.1)));
        }
    }
}

impl Connection {
    pub async fn request(
        &self,
        era: Era,
        method: &str,
        params: ObjectWriter,
        call: Option<&Call>,
    ) -> Result<Reply, Lost> {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let id_text = id.to_string();
        let peer = call.and_then(|call| call.peer.clone());
        let from_client = call.and_then(|call| Object::new(call.meta.as_ref()?));
        let params = match era.request_meta(from_client.as_ref(), peer.as_ref().map(|_| id_text.as_str())) {
            Some(meta) => params.with("_meta", &meta),
            None => params,
        };
        self.outbox.send(&wire::request(&id_text, method, &params.finish())).await;
        // The runtime has one thread, so no reply can be read before this entry exists.
        let (reply, replied) = oneshot::channel();
        if let Some(why) = self.closed.get() {
            return Err(why.clone());
        }
        lock(&self.waiting).insert(id, Waiting { reply, peer });
        let _cancellation = Cancellation(self, id);
        replied.await.unwrap_or_else(|_| Err("the connection closed".into()))
    }

    pub async fn call(&self, tool: &str, call: &Call) -> Result<Reply, Lost> {
        let others =
            call.params.as_ref().and_then(Object::new).map_or_else(ObjectWriter::new, |params| params.without(&[]));
        let params = others.with("name", &quoted(tool)).with("arguments", call.arguments.as_str());
        self.request(self.era.get().copied().unwrap_or(Era::Handshake), "tools/call", params, Some(call)).await
    }

    /// Takes one message from the server.
    pub async fn receive(&self, message: Message) {
        let number = |id: Option<&Raw>| id?.as_str().trim_matches('"').parse::<u64>().ok();
        let settle = |id: Option<&Raw>, outcome| {
            let waiting = number(id).and_then(|id| lock(&self.waiting).remove(&id));
            waiting.map(|waiting| waiting.reply.send(outcome));
        };
        match message {
            Message::Response { id, reply } => settle(id.as_ref(), Ok(reply)),
            Message::Invalid { id, why } => settle(id.as_ref(), Err(format!("its reply is not JSON-RPC: {why}"))),
            Message::Request { id: Some(id), method, .. } => {
                let refusal = || Reply::error(wire::METHOD_NOT_FOUND, "this client offers no such method");
                let reply = if method == "ping" { Reply::result(serde_json::json!({})) } else { refusal() };
                self.outbox.send(&wire::response(Some(&id), &reply)).await;
            }
            Message::Request { method, params, .. } if method == "notifications/progress" => {
                let peer = number(params.get("progressToken").as_ref())
                    .and_then(|id| lock(&self.waiting).get(&id)?.peer.clone());
                peer.into_iter().for_each(|peer| peer.progress(params.raw()));
            }
            Message::Request { method, .. } if method == "notifications/tools/list_changed" => {
                self.tools_changed.notify_one()
            }
            Message::Request { .. } | Message::Batch(_) => {}
        }
    }

    /// Fails the requests in flight. None is ever sent again, since it may have taken effect.
    pub fn fail_all(&self, why: &str) {
        lock(&self.waiting).drain().for_each(|(_, waiting)| drop(waiting.reply.send(Err(why.into()))));
    }

    pub fn close(&self, why: &str) {
        let _ = self.closed.set(why.into());
        self.outbox.close();
        self.fail_all(why);
    }
}
