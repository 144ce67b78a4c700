//! The sessions of clients whose era has them.
//!
//! Only the principal that began a session can use it. No session expires. At the limit, an idle
//! session of the principal that has the most makes room for a new one.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::header::HeaderValue;
use hyper::{HeaderMap, StatusCode};
use ravenclaws_protocol::wire::mirror::SESSION_HEADER;
use ravenclaws_protocol::{Principal, lock, random};
use tokio::sync::watch;
use tokio::time::sleep;

use super::auth::Authenticated;
use super::reply::{self, ErrorResponse, KEEP_ALIVE, KEEP_ALIVE_INTERVAL, Response, refusal};
use crate::front::Front;
use crate::front::session::Session;
use crate::front::shared_session::SharedSession;
use crate::transport::Outbox;

const SESSION_ID_BYTES: usize = 16;

/// Why a request gets no session.
#[derive(Debug, thiserror::Error)]
pub(super) enum SessionError {
    #[error("this session has ended; send `initialize` again")]
    Unknown,
    #[error("every session is in use ([limits] http_clients)")]
    AllInUse,
    #[error("no session id can be made")]
    NoRandomness,
    #[error("the state store cannot be read")]
    StoreUnreadable,
}

impl From<SessionError> for ErrorResponse {
    fn from(error: SessionError) -> Self {
        let status = match error {
            SessionError::Unknown => StatusCode::NOT_FOUND,
            SessionError::AllInUse | SessionError::NoRandomness | SessionError::StoreUnreadable => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        refusal(status, &error.to_string())
    }
}

/// A session that requests name in their `Mcp-Session-Id`.
pub(super) struct HttpSession {
    pub id: HeaderValue,
    pub session: Arc<Session>,
    /// The client that began the session.
    owner: Authenticated,
    last_used: Mutex<Instant>,
    /// Has a receiver while a stream is open, and changes when another stream replaces that one.
    stream_replaced: watch::Sender<()>,
}

impl HttpSession {
    /// Opens the stream for messages that belong to no request, and ends any earlier one.
    pub fn open_stream(&self) -> Response {
        self.stream_replaced.send_replace(());
        let outbox = self.session.link.outbox.clone();
        let replaced = self.stream_replaced.subscribe();

        let events = stream::unfold((outbox, replaced), async |(outbox, mut replaced)| {
            let events = next_events(&outbox, &mut replaced).await?;
            Some((events, (outbox, replaced)))
        });
        reply::event_stream(stream::iter([KEEP_ALIVE]).chain(events))
    }

    pub fn is_revoked(&self) -> bool {
        self.owner.is_revoked()
    }

    fn is_idle(&self) -> bool {
        self.stream_replaced.receiver_count() == 0 && !self.session.is_busy()
    }

    fn end(&self) {
        self.session.cancel_all();
        self.session.link.outbox.close();
    }
}

/// Waits for what a session's stream sends next. Returns `None` once the stream has been replaced,
/// or the session has ended.
async fn next_events(outbox: &Outbox, replaced: &mut watch::Receiver<()>) -> Option<Bytes> {
    let mut lines = Vec::new();
    tokio::select! {
        biased;
        _ = replaced.changed() => None,
        has_lines = outbox.take(&mut lines) => {
            has_lines.then(|| reply::lines_as_events(&lines).into())
        }
        () = sleep(KEEP_ALIVE_INTERVAL) => Some(KEEP_ALIVE),
    }
}

type SessionsById = HashMap<HeaderValue, Arc<HttpSession>>;

/// The sessions that this replica has open.
#[derive(Default)]
pub(super) struct HttpSessions {
    by_id: Mutex<SessionsById>,
    /// Shared while a session is adopted, and exclusive while one is deleted, so that a deleted
    /// session does not come back from a reading of the store that was under way.
    store_order: tokio::sync::RwLock<()>,
}

impl HttpSessions {
    /// Begins a session with a new id.
    pub fn begin(
        &self,
        front: &Arc<Front>,
        client: &Authenticated,
    ) -> Result<Arc<HttpSession>, SessionError> {
        self.insert(front, client, None)
    }

    /// The session that a request names, or `None` if it names none. Another principal's session
    /// is reported as unknown.
    pub async fn find(
        &self,
        headers: &HeaderMap,
        front: &Arc<Front>,
        client: &Authenticated,
    ) -> Result<Option<Arc<HttpSession>>, SessionError> {
        let Some(id) = headers.get(SESSION_HEADER) else {
            return Ok(None);
        };
        let session = match self.get(id) {
            Some(session) => session,
            None => self.adopt(id, front, client).await?,
        };
        if session.owner.principal != client.principal {
            return Err(SessionError::Unknown);
        }

        *lock(&session.last_used) = Instant::now();
        Ok(Some(session))
    }

    /// Ends a session at its client's request, and removes it from the shared store.
    pub async fn delete(&self, session: &HttpSession) {
        let _deleting = self.store_order.write().await;
        lock(&self.by_id).remove(&session.id);
        session.end();
        if let Some(shared) = &session.session.link.shared_session {
            shared.forget().await;
        }
    }

    /// Ends sessions on this replica only.
    pub fn end_where(&self, should_end: impl Fn(&HttpSession) -> bool) {
        let mut sessions = lock(&self.by_id);
        for (_, session) in sessions.extract_if(|_, session| should_end(session)) {
            session.end();
        }
    }

    /// Ends every session on this replica only.
    pub fn end_all(&self) {
        self.end_where(|_| true);
    }

    pub fn count(&self) -> usize {
        lock(&self.by_id).len()
    }

    fn get(&self, id: &HeaderValue) -> Option<Arc<HttpSession>> {
        lock(&self.by_id).get(id).cloned()
    }

    /// Continues a session that another replica began, from its handshake in the shared store.
    async fn adopt(
        &self,
        id: &HeaderValue,
        front: &Arc<Front>,
        client: &Authenticated,
    ) -> Result<Arc<HttpSession>, SessionError> {
        let Some(shared) = SharedSession::of(front, id.as_bytes(), &client.principal) else {
            return Err(SessionError::Unknown);
        };
        let _adopting = self.store_order.read().await;
        let handshake = match shared.load_initialize_params().await {
            Ok(Some(handshake)) => handshake,
            Ok(None) => return Err(SessionError::Unknown),
            Err(_) => return Err(SessionError::StoreUnreadable),
        };

        // Another request may have adopted the session during the wait.
        if let Some(session) = self.get(id) {
            return Ok(session);
        }
        let adopted = self.insert(front, client, Some(id))?;
        adopted.session.restore_initialize_params(&handshake);
        Ok(adopted)
    }

    /// Opens a session under `id`, or else under a new id.
    fn insert(
        &self,
        front: &Arc<Front>,
        client: &Authenticated,
        id: Option<&HeaderValue>,
    ) -> Result<Arc<HttpSession>, SessionError> {
        let mut sessions = lock(&self.by_id);
        if sessions.len() as u64 >= front.limits.http_clients {
            let evicted =
                session_to_evict(&sessions, &client.principal).ok_or(SessionError::AllInUse)?;
            sessions.remove(&evicted.id);
            evicted.end();
        }

        let id = match id {
            Some(id) => id.clone(),
            None => new_session_id().ok_or(SessionError::NoRandomness)?,
        };
        let shared = SharedSession::of(front, id.as_bytes(), &client.principal);
        let session = Arc::new(HttpSession {
            id,
            session: Session::new(front, &client.principal, Outbox::default(), shared),
            owner: client.clone(),
            last_used: Mutex::new(Instant::now()),
            stream_replaced: watch::Sender::new(()),
        });
        sessions.insert(session.id.clone(), Arc::clone(&session));
        Ok(session)
    }
}

/// Of the idle sessions of the principals that have the most, the one that was used longest ago. A
/// principal that has fewer sessions than `newcomer` loses none.
fn session_to_evict(sessions: &SessionsById, newcomer: &Principal) -> Option<Arc<HttpSession>> {
    let mut counts: HashMap<&Principal, usize> = HashMap::from([(newcomer, 0)]);
    for session in sessions.values() {
        *counts.entry(&session.owner.principal).or_default() += 1;
    }
    let owner_count = |session: &HttpSession| counts[&*session.owner.principal];

    sessions
        .values()
        .filter(|session| session.is_idle() && owner_count(session) >= counts[newcomer])
        .min_by_key(|session| (Reverse(owner_count(session)), *lock(&session.last_used)))
        .cloned()
}

fn new_session_id() -> Option<HeaderValue> {
    let bytes = random::<SESSION_ID_BYTES>().ok()?;
    HeaderValue::try_from(hex::encode(bytes)).ok()
}
