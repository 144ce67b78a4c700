//! Takes the workdir from the client's roots.
//!
//! IDEs often start us in the home folder. Then we ask the client for its roots, and the first of
//! them becomes the workdir. A root is adopted only while the instance wants one.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ravenclaws_protocol::compat::rounds::RESPONSES;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Call, Raw, Reply, compat, wire};
use serde_json::Value;
use tokio::sync::watch;
use url::Url;

use super::client_state::ClientState;
use super::{messages, outgoing};
use crate::transport::Outbox;

/// The id of our `roots/list` request, and its key in an interim result.
const REQUEST_ID: &str = "ravenclaws/roots";
/// How long calls wait for the client's answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// The state of our request for one client's roots.
#[derive(Default)]
pub(super) struct WorkdirFromRoots {
    is_awaited: watch::Sender<bool>,
    is_answered: AtomicBool,
}

impl WorkdirFromRoots {
    /// Whether a response that has this `id` answers [`Self::ask`].
    pub fn is_request_id(id: &Raw) -> bool {
        id.decode::<String>().is_ok_and(|id| id == REQUEST_ID)
    }

    /// Sends `roots/list`, if a root is wanted and the client has roots.
    pub async fn ask(&self, client: &ClientState, outbox: &Outbox) {
        if client.front.instance.wants_root() && client.has_roots() {
            self.is_awaited.send_replace(true);
            let id = quoted(REQUEST_ID);
            outgoing::send(outbox, &wire::request(&id, messages::LIST_ROOTS, "{}")).await;
        }
    }

    /// Waits while our request is unanswered, so that even the first call has its workdir.
    pub async fn wait_for_answer(&self) {
        if !*self.is_awaited.borrow() {
            return;
        }
        let mut is_awaited = self.is_awaited.subscribe();
        let answered = is_awaited.wait_for(|is_awaited| !is_awaited);
        let _ = tokio::time::timeout(ANSWER_TIMEOUT, answered).await;
        self.stop_waiting();
    }

    pub fn stop_waiting(&self) {
        self.is_awaited.send_replace(false);
    }

    /// Takes the client's result for `roots/list`.
    pub fn take_answer(&self, client: &ClientState, result: &Raw) {
        let instance = &client.front.instance;
        if let Some(root) = first_root(result)
            && instance.wants_root()
        {
            instance.adopt_root(root);
        }
        self.is_answered.store(true, Ordering::Relaxed);
        self.stop_waiting();
    }

    /// Makes the same exchange with a client that takes no requests, as a round of one of its
    /// calls. Returns the interim result that asks for the roots, if they are still to be asked for.
    pub fn exchange_in_round(
        &self,
        client: &ClientState,
        meta: &Object,
        call: &mut Call,
    ) -> Option<Reply> {
        if let Some(responses) = input_responses(call) {
            if let Some(answer) = responses.get(REQUEST_ID) {
                self.take_answer(client, &answer);
                // The answer is for us, so it is not passed on to a server.
                call.params = None;
            }
            return None;
        }

        if !client.front.instance.wants_root() || self.is_answered.load(Ordering::Relaxed) {
            return None;
        }
        let capabilities = meta.object(compat::CAPABILITIES_KEY)?;
        capabilities.object("roots")?;
        Some(messages::roots_required(REQUEST_ID))
    }
}

fn input_responses(call: &Call) -> Option<Object> {
    Object::new(call.params.as_ref()?)?.object(RESPONSES)
}

/// Returns the first root in a result of `roots/list`, if that root is a local path.
fn first_root(result: &Raw) -> Option<PathBuf> {
    let result: Value = result.decode().ok()?;
    let url = Url::parse(result["roots"][0]["uri"].as_str()?).ok()?;
    if url.scheme() != "file" {
        return None;
    }
    url.to_file_path().ok()
}
