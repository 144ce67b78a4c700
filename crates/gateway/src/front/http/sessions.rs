//! The sessions of older clients. None expires; at the limit, an idle one of the principal with the most makes room.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::header::HeaderValue;
use hyper::{HeaderMap, StatusCode};
use ravenclaws_protocol::wire::mirror::SESSION_HEADER;
use ravenclaws_protocol::{lock, random};
use tokio::sync::watch;

use super::entrance::Pass;
use super::reply::{self, COMMENT, KEEP_ALIVE, Response, refusal};
use crate::front::Front;
use crate::front::roaming::Roaming;
use crate::front::session::Session;
use crate::transport::Outbox;

pub(super) struct Open {
    pub id: HeaderValue,
    pub session: Arc<Session>,
    pass: Pass,
    used: Mutex<Instant>,
    /// Has a receiver while a stream is open, and changes when another replaces that.
    streams: watch::Sender<()>,
}

impl Open {
    /// The stream for what belongs to no request.
    pub fn stream(&self) -> Response {
        self.streams.send_replace(());
        let chunks = stream::unfold(
            (self.session.link.outbox.clone(), self.streams.subscribe()),
            async |(outbox, mut replaced)| {
                let mut lines = Vec::new();
                let chunk = tokio::select! {
                    biased;
                    _ = replaced.changed() => return None,
                    has_lines = outbox.take(&mut lines) => has_lines.then(|| reply::as_events(&lines).into())?,
                    () = tokio::time::sleep(KEEP_ALIVE) => Bytes::from_static(COMMENT),
                };
                Some((chunk, (outbox, replaced)))
            },
        );
        reply::events(stream::iter([Bytes::from_static(COMMENT)]).chain(chunks))
    }

    pub fn is_revoked(&self) -> bool {
        self.pass.is_revoked()
    }

    fn end(&self) {
        self.session.cancel_all();
        self.session.link.outbox.close();
    }
}

#[derive(Default)]
pub(super) struct Sessions(Mutex<HashMap<HeaderValue, Arc<Open>>>);

impl Sessions {
    /// With an `id`, the session was begun on another replica.
    pub fn begin(
        &self,
        front: &Arc<Front>,
        pass: &Pass,
        id: Option<&HeaderValue>,
    ) -> Result<Arc<Open>, Box<Response>> {
        let unavailable = |why: &str| Box::new(refusal(StatusCode::SERVICE_UNAVAILABLE, why));
        let mut sessions = lock(&self.0);
        if sessions.len() as u64 >= front.limits.http_clients {
            let idle = sessions
                .values()
                .filter(|open| open.streams.receiver_count() == 0 && !open.session.is_busy());
            let mut counts = HashMap::from([(&pass.principal, 0)]);
            sessions
                .values()
                .for_each(|open| *counts.entry(&open.pass.principal).or_default() += 1);
            let idle = idle.filter(|open| counts[&open.pass.principal] >= counts[&pass.principal]);
            let oldest = idle
                .min_by_key(|open| (Reverse(counts[&open.pass.principal]), *lock(&open.used)))
                .cloned();
            let oldest = oldest
                .ok_or_else(|| unavailable("every session is in use ([limits] http_clients)"))?;
            sessions.remove(&oldest.id);
            oldest.end();
        }
        let id = id
            .cloned()
            .or_else(|| HeaderValue::try_from(hex::encode(random::<16>().ok()?)).ok());
        let id = id.ok_or_else(|| unavailable("no session id can be made"))?;
        let session = Session::new(
            front,
            &pass.principal,
            Outbox::default(),
            Roaming::of(front, id.as_bytes(), &pass.principal),
        );
        let (pass, used) = (pass.clone(), Mutex::new(Instant::now()));
        let open = Arc::new(Open {
            id,
            session,
            pass,
            used,
            streams: watch::Sender::new(()),
        });
        sessions.insert(open.id.clone(), open.clone());
        Ok(open)
    }

    /// `None` if the request names no session. Another principal's is as good as none.
    pub async fn named_in(
        &self,
        headers: &HeaderMap,
        front: &Arc<Front>,
        pass: &Pass,
    ) -> Result<Option<Arc<Open>>, Box<Response>> {
        let Some(id) = headers.get(SESSION_HEADER) else {
            return Ok(None);
        };
        let unknown = || {
            Box::new(refusal(
                StatusCode::NOT_FOUND,
                "this session has ended; send `initialize` again",
            ))
        };
        let mut known = lock(&self.0).get(id).cloned();
        if known.is_none() {
            let unreadable = |_| {
                refusal(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the state store cannot be read",
                )
            };
            let shared = Roaming::of(front, id.as_bytes(), &pass.principal).ok_or_else(unknown)?;
            let hello = shared
                .hello()
                .await
                .map_err(unreadable)?
                .ok_or_else(unknown)?;
            // Another request may have taken the session up during the wait.
            known = lock(&self.0).get(id).cloned();
            if known.is_none() {
                let open = self.begin(front, pass, Some(id))?;
                open.session.take_hello(&hello);
                known = Some(open);
            }
        }
        let open = known
            .filter(|open| open.pass.principal == pass.principal)
            .ok_or_else(unknown)?;
        *lock(&open.used) = Instant::now();
        Ok(Some(open))
    }

    pub async fn end(&self, open: &Open) -> Response {
        lock(&self.0).remove(&open.id);
        open.end();
        if let Some(roaming) = &open.session.link.roaming {
            roaming.forget().await;
        }
        reply::empty(StatusCode::OK)
    }

    pub fn end_those(&self, is_over: impl Fn(&Open) -> bool) {
        lock(&self.0)
            .extract_if(|_, open| is_over(open))
            .for_each(|(_, open)| open.end());
    }

    pub fn count(&self) -> usize {
        lock(&self.0).len()
    }
}
