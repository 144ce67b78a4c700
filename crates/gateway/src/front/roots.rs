//! IDEs often start us in the home folder. Then the client's first root becomes the workdir.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Call, Raw, Reply, compat, lock, wire};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::session::Session;

/// The id of our request, and the key of our question.
const QUESTION: &str = "ravenclaws/roots";
const ANSWER_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Roots {
    is_awaited: watch::Sender<bool>,
    is_answered: AtomicBool,
}

impl Roots {
    /// Waits while the question is out, so that the first call already has its workdir.
    pub async fn settled(&self) {
        if *self.is_awaited.borrow() {
            let _ = tokio::time::timeout(
                ANSWER_WAIT,
                self.is_awaited
                    .subscribe()
                    .wait_for(|is_awaited| !is_awaited),
            )
            .await;
            self.stop_waiting();
        }
    }

    pub fn stop_waiting(&self) {
        self.is_awaited.send_replace(false);
    }
}

impl Session {
    pub(super) async fn ask_for_roots(&self) {
        if self.front.instance.wants_root() && self.has_roots() {
            self.roots.is_awaited.send_replace(true);
            self.link
                .outbox
                .send(&wire::request(
                    &json!(QUESTION).to_string(),
                    "roots/list",
                    "{}",
                ))
                .await;
        }
    }

    /// Takes the client's answer to a request of ours.
    pub(super) fn answered(&self, id: &Raw, reply: Reply) {
        match id.decode::<String>().is_ok_and(|id| id == QUESTION) && self.has_roots() {
            true => self.take_roots(reply.body()),
            false => self.link.answered(id, reply),
        }
    }

    fn has_roots(&self) -> bool {
        lock(&self.handshake).capabilities.object("roots").is_some()
    }

    fn take_roots(&self, result: &Raw) {
        let result: Value = result.decode().unwrap_or_default();
        let root = result["roots"][0]["uri"]
            .as_str()
            .and_then(|uri| url::Url::parse(uri).ok())
            .filter(|url| url.scheme() == "file");
        if let Some(root) = root
            .and_then(|url| url.to_file_path().ok())
            .filter(|_| self.front.instance.wants_root())
        {
            self.front.instance.adopt_root(root);
        }
        self.roots.is_answered.store(true, Ordering::Relaxed);
        self.roots.stop_waiting();
    }

    /// The same exchange for a 2026 client, where it rides on a call. Returns the question if it is still to be asked.
    pub(super) fn roots_by_input(&self, meta: &Object, call: &mut Call) -> Option<Reply> {
        let responses = call
            .params
            .as_ref()
            .and_then(|params| Object::new(params)?.object("inputResponses"));
        if let Some(answer) = responses
            .as_ref()
            .and_then(|responses| responses.get(QUESTION))
        {
            self.take_roots(&answer);
            // The answer is ours, not a server's.
            call.params = None;
        }
        let should_ask = responses.is_none()
            && self.front.instance.wants_root()
            && !self.roots.is_answered.load(Ordering::Relaxed);
        let can_answer = || {
            meta.object(compat::CAPABILITIES_KEY)
                .is_some_and(|offered| offered.object("roots").is_some())
        };
        (should_ask && can_answer()).then(|| {
            Reply::result(
                json!({"resultType": "input_required", "inputRequests": {QUESTION: {"method": "roots/list"}}}),
            )
        })
    }
}
