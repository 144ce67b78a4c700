//! A session among replicas. Any of them can take its requests, and hands on an answer to another's question.

use std::io;
use std::time::Duration;

use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Principal, Raw, Reply, sha256_hex};
use ravenclaws_store::{Count, IfExists, SESSION_LIFE, Store};

use super::Front;

const ANSWER_POLL: Duration = Duration::from_millis(100);
const ANSWER_LIFE: Duration = Duration::from_secs(30);
/// A session can make the store hold only so much: one hello, and 256 answers.
const HELLO_BYTES: usize = 64 << 10;
/// A principal's hellos of about one size, in the life of a session.
const HELLOS_BYTES: usize = 64 << 20;
const ANSWER_BYTES: usize = 1 << 20;

pub(super) struct Roaming {
    store: Store,
    /// Of its id and its principal.
    digest: String,
    principal: String,
}

impl Roaming {
    /// `None` if there are no replicas.
    pub fn of(front: &Front, id: &[u8], principal: &Principal) -> Option<Self> {
        let store = Some(&front.instance.shared.store)
            .filter(|store| store.is_shared())?
            .clone();
        Some(Self {
            store,
            digest: sha256_hex(serde_json::json!([id, principal]).to_string()),
            principal: sha256_hex(principal.key()),
        })
    }

    /// The same on every replica, and unlike any that one counts out.
    pub fn run(&self) -> u64 {
        u64::from_str_radix(&self.digest[..16], 16).unwrap_or_default() | 1 << 63
    }

    fn entry(&self) -> String {
        format!("sessions/{}", self.digest)
    }

    /// If this fails, the session is only this replica's.
    pub async fn keep_hello(&self, params: &Object) {
        let text = params.raw();
        let size = text.as_str().len().max(1024).next_power_of_two();
        if size > HELLO_BYTES {
            return;
        }
        let counter = format!("hellos/{}-{size}", self.principal);
        let limit = (HELLOS_BYTES / size) as u64;
        if let Ok(Count::WithinLimit) = self.store.count(&counter, limit, SESSION_LIFE).await {
            let _ = self
                .store
                .put(
                    &self.entry(),
                    &text.as_str(),
                    SESSION_LIFE,
                    IfExists::Replace,
                )
                .await;
        }
    }

    pub async fn hello(&self) -> io::Result<Option<Object>> {
        Ok(self
            .store
            .get(&self.entry())
            .await?
            .and_then(|text| Object::new(&Raw::new(text))))
    }

    pub async fn forget(&self) {
        let _ = self.store.remove(&self.entry()).await;
    }

    fn answer_entry(&self, id: &str) -> String {
        format!("answers/{}-{}", self.digest, &sha256_hex(id)[..2])
    }

    pub fn hand_on(&self, id: &str, reply: &Reply) {
        let body = reply.body().as_str();
        if id.len() + body.len() > ANSWER_BYTES {
            return;
        }
        let answer = (
            id.to_owned(),
            matches!(reply, Reply::Error(_)),
            body.to_owned(),
        );
        let store = self.store.clone();
        let entry = self.answer_entry(id);
        tokio::spawn(async move {
            store
                .put(&entry, &answer, ANSWER_LIFE, IfExists::Replace)
                .await
        });
    }

    pub async fn answer_to(&self, id: &str) -> Reply {
        loop {
            tokio::time::sleep(ANSWER_POLL).await;
            match self
                .store
                .get::<(String, bool, String)>(&self.answer_entry(id))
                .await
            {
                Ok(Some((of, true, body))) if of == id => return Reply::Error(Raw::new(body)),
                Ok(Some((of, false, body))) if of == id => return Reply::success(Raw::new(body)),
                _ => {}
            }
        }
    }
}
