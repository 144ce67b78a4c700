//! A session that replicas share through the store.
//!
//! Any replica can take the session's requests, because the parameters of its `initialize` are
//! stored. A replica that gets the answer to another's question leaves it in the store. One session
//! can make the store hold only one set of parameters and 256 answers, each of a bounded size.

use std::io;
use std::time::Duration;

use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Principal, Raw, Reply, sha256_hex};
use ravenclaws_store::{Count, IfExists, SESSION_LIFE, Store};
use serde_json::json;

use super::Front;

/// The parameters of `initialize` are counted in classes of size, which are powers of two.
const MIN_SIZE_CLASS_BYTES: usize = 1 << 10;
const MAX_INITIALIZE_PARAMS_BYTES: usize = 64 << 10;
/// How much one principal may store in each class of size, during the life of a session.
const MAX_BYTES_PER_SIZE_CLASS: usize = 64 << 20;

const ANSWER_POLL_INTERVAL: Duration = Duration::from_millis(100);
const ANSWER_LIFE: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// An answer's key has this many hexadecimal digits of its id's digest, which makes 256 keys.
const ANSWER_KEY_DIGITS: usize = 2;

/// The hexadecimal digits of a `u64`.
const RUN_ID_DIGITS: usize = 16;
/// Sets the id of a shared run apart from every id that a replica reaches by counting.
const SHARED_RUN_BIT: u64 = 1 << 63;

/// An answer as the store holds it, in a JSON array: the id of the request, whether the answer is an
/// error, and its body.
type StoredAnswer = (String, bool, String);

pub(super) struct SharedSession {
    store: Store,
    /// The digest of the session's id and its principal. So another principal cannot reach the
    /// session's entries, even with its id.
    session_digest: String,
    principal_digest: String,
}

impl SharedSession {
    /// Returns `None` if there are no replicas.
    pub fn of(front: &Front, id: &[u8], principal: &Principal) -> Option<Self> {
        let store = &front.instance.shared.store;
        if !store.is_shared() {
            return None;
        }
        Some(Self {
            store: store.clone(),
            session_digest: sha256_hex(json!([id, principal]).to_string()),
            principal_digest: sha256_hex(principal.key()),
        })
    }

    /// The id of the session's run, which is the same on every replica.
    pub fn run_id(&self) -> u64 {
        let digits = &self.session_digest[..RUN_ID_DIGITS];
        u64::from_str_radix(digits, 16).unwrap_or_default() | SHARED_RUN_BIT
    }

    fn session_key(&self) -> String {
        format!("sessions/{}", self.session_digest)
    }

    fn answer_key(&self, id: &str) -> String {
        let id_digest = sha256_hex(id);
        let suffix = &id_digest[..ANSWER_KEY_DIGITS];
        format!("answers/{}-{suffix}", self.session_digest)
    }

    /// If the parameters are over a limit or the store fails, only this replica has the session.
    pub async fn save_initialize_params(&self, params: &Object) {
        let params = params.raw();
        let text = params.as_str();
        let size_class = text.len().max(MIN_SIZE_CLASS_BYTES).next_power_of_two();
        if size_class > MAX_INITIALIZE_PARAMS_BYTES {
            return;
        }

        let counter = format!("hellos/{}-{size_class}", self.principal_digest);
        let limit = (MAX_BYTES_PER_SIZE_CLASS / size_class) as u64;
        let Ok(Count::WithinLimit) = self.store.count(&counter, limit, SESSION_LIFE).await else {
            return;
        };

        let key = self.session_key();
        let _ = self
            .store
            .put(&key, &text, SESSION_LIFE, IfExists::Replace)
            .await;
    }

    /// Returns `None` if no replica has saved this session, or if it has ended.
    pub async fn load_initialize_params(&self) -> io::Result<Option<Object>> {
        let text = self.store.get(&self.session_key()).await?;
        Ok(text.and_then(|text| Object::new(&Raw::new(text))))
    }

    /// Removes the session from the store, so that no further replica can take it up.
    pub async fn forget(&self) {
        let _ = self.store.remove(&self.session_key()).await;
    }

    /// Leaves the client's answer for the replica that asked. This does not wait for the store, and
    /// an answer that is too large is dropped.
    pub fn publish_answer(&self, id: &str, reply: &Reply) {
        let body = reply.body().as_str();
        if id.len() + body.len() > MAX_ANSWER_BYTES {
            return;
        }

        let is_error = matches!(reply, Reply::Error(_));
        let answer: StoredAnswer = (id.to_owned(), is_error, body.to_owned());
        let store = self.store.clone();
        let key = self.answer_key(id);
        tokio::spawn(async move {
            store
                .put(&key, &answer, ANSWER_LIFE, IfExists::Replace)
                .await
        });
    }

    /// Polls the store until another replica has published the answer to our request `id`.
    pub async fn wait_for_answer(&self, id: &str) -> Reply {
        let key = self.answer_key(id);
        loop {
            tokio::time::sleep(ANSWER_POLL_INTERVAL).await;
            let stored = self.store.get::<StoredAnswer>(&key).await;
            // Several ids share a key, so the entry may answer another request.
            if let Ok(Some((answered_id, is_error, body))) = stored
                && answered_id == id
            {
                let body = Raw::new(body);
                return if is_error {
                    Reply::Error(body)
                } else {
                    Reply::success(body)
                };
            }
        }
    }
}
