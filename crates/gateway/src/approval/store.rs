//! Questions, answers and standing approvals, in the store.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hmac::{Hmac, KeyInit};
use ravenclaws_protocol::random;
use ravenclaws_store::{IfExists, Store};

use super::signer::{ID_DIGITS, Signer};
use super::{ApprovalAnswer, ApprovalKey, ApprovalRequest, StandingApproval};

const SIGNING_KEY: &str = "approvals/key";
const SIGNING_KEY_BYTES: usize = 32;
/// The questions that wait, by their ids.
const WAITING: &str = "approvals/waiting";
/// The answers that no call has taken yet, by the ids of their questions.
const ANSWERS: &str = "approvals/answers";
/// The id of a call's last question, by the call's id.
const ASKED: &str = "approvals/asked";
/// The id of a question that was answered with a no, by its call's id.
const REFUSED: &str = "approvals/refused";
/// Lasts as long as any entry in [`ASKED`] or [`REFUSED`], so that most calls need not look there.
const RECENT: &str = "approvals/recent";
/// The standing approvals, by the ids of their keys.
const ALWAYS: &str = "approvals/always";
/// The nonces of the tokens that have been opened.
const USED_NONCES: &str = "approvals/used";

const FORMAT: u32 = 1;
/// In a folder with this many entries, the one that would expire first makes room.
const MAX_WAITING: usize = 256;

/// What people have been asked, and what they have answered. It outlasts a change of policy.
pub struct Approvals {
    store: Store,
    signer: OnceLock<Signer>,
    has_terminal: AtomicBool,
}

/// The name of the entry for `id`. An id may come from a person, so other text is never used.
fn entry(folder: &str, id: &str) -> String {
    if id.len() == ID_DIGITS && hex::decode(id).is_ok() {
        format!("{folder}/{id}")
    } else {
        format!("{folder}/none")
    }
}

impl Approvals {
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            signer: OnceLock::new(),
            has_terminal: AtomicBool::new(false),
        }
    }

    /// Says whether a person can be asked at this process's own terminal.
    pub fn set_has_terminal(&self, has_terminal: bool) {
        self.has_terminal.store(has_terminal, Ordering::Relaxed);
    }

    pub(super) fn has_terminal(&self) -> bool {
        self.has_terminal.load(Ordering::Relaxed)
    }

    /// The key, which is made on first use.
    pub(super) async fn signer(&self) -> io::Result<Signer> {
        if let Some(signer) = self.signer.get() {
            return Ok(signer.clone());
        }
        let mut stored = self.store.read(SIGNING_KEY).await?;
        if stored.is_none() {
            let fresh = hex::encode(random::<SIGNING_KEY_BYTES>()?);
            // If another process makes one at the same moment, both use whichever was stored.
            self.store
                .write(SIGNING_KEY, &fresh, IfExists::Keep)
                .await?;
            stored = self.store.read(SIGNING_KEY).await?;
        }
        let key = hex::decode(stored.unwrap_or_default().trim()).unwrap_or_default();
        if key.len() != SIGNING_KEY_BYTES {
            let path = self.store.path(SIGNING_KEY);
            return Err(io::Error::other(format!(
                "{} is damaged; remove it",
                path.display()
            )));
        }

        let signer = Signer(Hmac::new_from_slice(&key).map_err(io::Error::other)?);
        // A shared store that was emptied gets a new key, which every replica must then use.
        if !self.store.is_shared() {
            let _ = self.signer.set(signer.clone());
        }
        Ok(signer)
    }

    async fn make_room(&self, folder: &str) -> io::Result<()> {
        let names = self.store.sweep(folder).await?;
        if names.len() < MAX_WAITING {
            return Ok(());
        }
        let lookups = names.iter().map(|name| self.store.time_left(name));
        let times_left = futures_util::future::join_all(lookups).await;
        if let Some((_, first_to_expire)) = times_left.iter().zip(&names).min() {
            self.store.remove(first_to_expire).await?;
        }
        Ok(())
    }

    /// Lets a call find its question again, even under a policy that would not ask.
    async fn index(&self, folder: &str, request: &ApprovalRequest) -> io::Result<()> {
        let life = Duration::from_secs(request.life_secs);
        self.make_room(folder).await?;
        let name = entry(folder, &request.call);
        self.store
            .put(&name, &request.id, life, IfExists::Replace)
            .await?;

        let longest = life.max(self.store.time_left(RECENT).await.unwrap_or_default());
        self.store
            .put(RECENT, &(), longest, IfExists::Replace)
            .await?;
        Ok(())
    }

    /// Offers a question to `ravenclaws approvals` and the console.
    pub(super) async fn post(&self, request: &ApprovalRequest) -> io::Result<()> {
        self.index(ASKED, request).await?;
        self.make_room(WAITING).await?;
        let life = Duration::from_secs(request.life_secs);
        self.store
            .put(
                &entry(WAITING, &request.id),
                request,
                life,
                IfExists::Replace,
            )
            .await?;
        Ok(())
    }

    /// If this is false, no call has a question that waits or was refused.
    pub(super) async fn has_recent_questions(&self) -> bool {
        self.store.time_left(RECENT).await.is_some()
    }

    /// The id of the question about this call that was answered with a no. Only one call gets it.
    pub(super) async fn take_refused(&self, call: &str) -> io::Result<Option<String>> {
        self.store.take(&entry(REFUSED, call)).await
    }

    /// The id of the last question about this call.
    pub(super) async fn take_asked(&self, call: &str) -> io::Result<Option<String>> {
        self.store.take(&entry(ASKED, call)).await
    }

    /// Stops offering a question.
    pub(super) async fn withdraw(&self, id: &str) -> io::Result<()> {
        self.store.remove(&entry(WAITING, id)).await
    }

    /// The question with this id, if it waits.
    pub async fn request(&self, id: &str) -> io::Result<Option<ApprovalRequest>> {
        self.store.get(&entry(WAITING, id)).await
    }

    /// The questions that wait, oldest first.
    pub async fn waiting(&self) -> io::Result<Vec<ApprovalRequest>> {
        let mut requests: Vec<ApprovalRequest> = Vec::new();
        for name in self.store.sweep(WAITING).await? {
            if let Some(request) = self.store.get(&name).await? {
                requests.push(request);
            }
        }
        requests.sort_by(|a, b| a.time.cmp(&b.time));
        Ok(requests)
    }

    /// Leaves an answer for a call, which may still wait or may come again. A no replaces a yes,
    /// but a yes never replaces another answer.
    pub async fn answer(
        &self,
        request: &ApprovalRequest,
        answer: &ApprovalAnswer,
    ) -> io::Result<()> {
        self.store.sweep(ANSWERS).await?;
        self.withdraw(&request.id).await?;

        let life = Duration::from_secs(request.life_secs);
        let if_exists = if answer.is_no() {
            IfExists::Replace
        } else {
            IfExists::Keep
        };
        if !self
            .store
            .put(&entry(ANSWERS, &request.id), answer, life, if_exists)
            .await?
        {
            return Err(io::Error::other(
                "someone else has just answered this call, and that answer stands",
            ));
        }
        if answer.is_no() {
            self.index(REFUSED, request).await?;
        }
        Ok(())
    }

    pub(super) async fn is_answered(&self, id: &str) -> bool {
        self.store.time_left(&entry(ANSWERS, id)).await.is_some()
    }

    /// The answer that was left for a question. Only one call gets it.
    pub(super) async fn take_answer(&self, id: &str) -> io::Result<Option<ApprovalAnswer>> {
        self.store.take(&entry(ANSWERS, id)).await
    }

    /// The no that was left for a question. A yes stays where it is.
    pub(super) async fn take_no(&self, id: &str) -> io::Result<Option<ApprovalAnswer>> {
        match self
            .store
            .get::<ApprovalAnswer>(&entry(ANSWERS, id))
            .await?
        {
            Some(answer) if answer.is_no() => self.take_answer(id).await,
            _ => Ok(None),
        }
    }

    /// Approves a tool for always.
    pub async fn grant(&self, key: &ApprovalKey, by: &str, time: String) -> io::Result<()> {
        let standing = StandingApproval {
            format: FORMAT,
            key: key.clone(),
            by: by.into(),
            time,
        };
        let text = serde_json::to_string(&standing)?;
        self.store
            .write(&entry(ALWAYS, &key.id), &text, IfExists::Replace)
            .await
    }

    /// The standing approval of a tool. One that was given before the tool changed is removed.
    pub(super) async fn standing(&self, key: &ApprovalKey) -> io::Result<Option<StandingApproval>> {
        let Some(standing) = self
            .store
            .read_json::<StandingApproval>(&entry(ALWAYS, &key.id))
            .await?
        else {
            return Ok(None);
        };
        if standing.key.pin != key.pin {
            self.revoke(&key.id).await?;
            return Ok(None);
        }
        if standing.format != FORMAT {
            return Ok(None);
        }
        Ok(Some(standing))
    }

    pub async fn all_standing(&self) -> io::Result<Vec<StandingApproval>> {
        let mut all = Vec::new();
        for name in self.store.names(ALWAYS).await? {
            if let Some(standing) = self.store.read_json(&name).await? {
                all.push(standing);
            }
        }
        Ok(all)
    }

    /// Removes a standing approval.
    pub async fn revoke(&self, id: &str) -> io::Result<()> {
        self.store.remove(&entry(ALWAYS, id)).await
    }

    /// Removes a principal's questions and standing approvals.
    pub async fn forget(&self, principal: &str) -> io::Result<()> {
        for standing in self.all_standing().await? {
            if standing.key.principal == principal {
                self.revoke(&standing.key.id).await?;
            }
        }
        for request in self.waiting().await? {
            if request.key.principal == principal {
                self.withdraw(&request.id).await?;
            }
        }
        Ok(())
    }

    /// Marks a token's nonce as used for `life`. Returns false if it was used before.
    pub(super) async fn use_nonce(&self, nonce: &str, life: Duration) -> io::Result<bool> {
        // Sweeping for one nonce in sixteen is enough to keep the folder small.
        if nonce.starts_with('0') {
            self.store.sweep(USED_NONCES).await?;
        }
        self.store
            .put(&format!("{USED_NONCES}/{nonce}"), &(), life, IfExists::Keep)
            .await
    }
}

#[cfg(test)]
mod tests {
    use ravenclaws_store::StateFolder;

    use super::*;
    use crate::approval::{ApprovalScope, Via};

    const ID: &str = "0123456789ab";

    fn key(pin: &str) -> ApprovalKey {
        ApprovalKey {
            id: ID.into(),
            tool: "echo".into(),
            principal: "local".into(),
            project: "/project".into(),
            pin: pin.into(),
        }
    }

    fn answer(scope: Option<ApprovalScope>) -> ApprovalAnswer {
        ApprovalAnswer {
            scope,
            by: "user".into(),
            via: Via::Command,
        }
    }

    #[tokio::test]
    async fn a_no_replaces_a_yes_but_no_yes_replaces_a_no() {
        let folder = tempfile::tempdir().unwrap();
        let approvals = Approvals::new(&Store::local(&StateFolder::new(folder.path())));
        let request = ApprovalRequest {
            id: ID.into(),
            call: ID.into(),
            time: String::new(),
            key: key(""),
            missing: Vec::new(),
            client: String::new(),
            reasons: Vec::new(),
            recurs: false,
            is_underway: false,
            covers: Vec::new(),
            preview: String::new(),
            life_secs: 3600,
        };
        approvals
            .answer(&request, &answer(Some(ApprovalScope::Once)))
            .await
            .unwrap();
        approvals.answer(&request, &answer(None)).await.unwrap();
        assert!(
            approvals
                .answer(&request, &answer(Some(ApprovalScope::Once)))
                .await
                .is_err()
        );

        assert!(approvals.take_answer(ID).await.unwrap().unwrap().is_no());
        assert!(approvals.take_answer(ID).await.unwrap().is_none());
    }

    #[tokio::test]
    async fn a_standing_approval_lapses_for_good_when_its_tool_changes() {
        let folder = tempfile::tempdir().unwrap();
        let approvals = Approvals::new(&Store::local(&StateFolder::new(folder.path())));
        approvals
            .grant(&key("old"), "user", String::new())
            .await
            .unwrap();
        assert!(approvals.standing(&key("old")).await.unwrap().is_some());
        assert!(approvals.standing(&key("new")).await.unwrap().is_none());
        assert!(approvals.standing(&key("old")).await.unwrap().is_none());
    }
}
