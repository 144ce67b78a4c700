//! A session among replicas. Any of them can take its requests, and hands on an answer to another's question.

use std::io;
use std::time::Duration;

use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Principal, Raw, Reply, sha256_hex};
use ravenclaws_store::{SESSION_LIFE, State};

use super::Front;

const ANSWER_POLL: Duration = Duration::from_millis(100);
const ANSWER_LIFE: Duration = Duration::from_secs(30);
/// A session can make the store hold only so much: one hello, and 256 answers.
const HELLO_BYTES: usize = 64 << 10;
/// A principal's hellos of about one size, in the life of a session.
const HELLOS_BYTES: usize = 64 << 20;
const ANSWER_BYTES: usize = 1 << 20;

pub(super) struct Roaming {
    store: State,
    /// Of its id and its principal.
    digest: String,
    principal: String,
}

impl Roaming {
    /// `None` if there are no replicas.
    pub fn of(front: &Front, id: &[u8], principal: &Principal) -> Option<Self> {
        let store = Some(&front.instance.commons.store)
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
    pub fn keep_hello(&self, params: &Object) {
        let text = params.raw();
        let size = text.as_str().len().max(1024).next_power_of_two();
        let count = || {
            self.store.count(
                &format!("hellos/{}-{size}", self.principal),
                (HELLOS_BYTES / size) as u64,
                SESSION_LIFE,
            )
        };
        if size <= HELLO_BYTES && matches!(count(), Ok(None)) {
            let _ = self
                .store
                .keep(&self.entry(), &text.as_str(), SESSION_LIFE, true);
        }
    }

    pub fn hello(&self) -> io::Result<Option<Object>> {
        Ok(self
            .store
            .peek(&self.entry())?
            .and_then(|text| Object::new(&Raw::new(text))))
    }

    pub fn forget(&self) {
        let _ = self.store.remove(&self.entry());
    }

    fn answer_entry(&self, id: &str) -> String {
        format!("answers/{}-{}", self.digest, &sha256_hex(id)[..2])
    }

    pub fn hand_on(&self, id: &str, reply: &Reply) {
        let answer = Some((id, matches!(reply, Reply::Error(_)), reply.body().as_str()));
        let answer = answer.filter(|(id, _, body)| id.len() + body.len() <= ANSWER_BYTES);
        answer.iter().for_each(|answer| {
            drop(
                self.store
                    .keep(&self.answer_entry(id), answer, ANSWER_LIFE, true),
            )
        });
    }

    pub async fn answer_to(&self, id: &str) -> Reply {
        loop {
            tokio::time::sleep(ANSWER_POLL).await;
            match self
                .store
                .peek::<(String, bool, String)>(&self.answer_entry(id))
            {
                Ok(Some((of, true, body))) if of == id => return Reply::Error(Raw::new(body)),
                Ok(Some((of, false, body))) if of == id => return Reply::of(Raw::new(body)),
                _ => {}
            }
        }
    }
}
