//! The session that `initialize` opens over Streamable HTTP, and its renewal when it expires.
//!
//! However many requests find a session expired, it is replaced once.

use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::StatusCode;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use ravenclaws_protocol::lock;
use ravenclaws_protocol::wire::mirror::{SESSION_HEADER, VERSION_HEADER};
use tokio::sync::{RwLock, watch};

use crate::upstream::{Connection, TransportError, handshake};

/// Whether a server may mean by this status that it does not know the session. The specification's
/// sign is a 404, but servers made from the TypeScript SDK's example say 400.
pub(super) fn may_mean_expired(status: StatusCode) -> bool {
    matches!(status, StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST)
}

/// Our session with one server.
#[derive(Default)]
pub struct UpstreamSession {
    /// `None` if the server has given no id.
    id: watch::Sender<Option<HeaderValue>>,
    /// The revision that was agreed on.
    version: Mutex<Option<HeaderValue>>,
    /// Held for writing during a renewal, so that no request goes ahead of the new handshake.
    renewal: RwLock<()>,
}

impl UpstreamSession {
    pub fn set_version(&self, version: &str) {
        *lock(&self.version) = version.parse().ok();
    }

    pub(super) fn id(&self) -> Option<HeaderValue> {
        self.id.borrow().clone()
    }

    pub(super) fn set_id(&self, id: Option<HeaderValue>) {
        self.id.send_replace(id);
    }

    pub(super) fn watch_id(&self) -> watch::Receiver<Option<HeaderValue>> {
        self.id.subscribe()
    }

    /// Adds the session's id and revision, as far as it has them.
    pub(super) fn add_headers(&self, headers: &mut HeaderMap) {
        if let Some(id) = self.id() {
            headers.append(HeaderName::from_static(SESSION_HEADER), id);
        }
        self.add_version_header(headers);
    }

    pub(super) fn add_version_header(&self, headers: &mut HeaderMap) {
        if let Some(version) = lock(&self.version).clone() {
            headers.append(HeaderName::from_static(VERSION_HEADER), version);
        }
    }

    pub(super) async fn wait_for_renewal(&self) {
        drop(self.renewal.read().await);
    }

    /// Opens a new session, unless another request has already replaced `expired`. A failure closes
    /// the connection.
    ///
    /// The future is boxed because it sends a request, and a request may renew the session.
    pub(super) fn renew<'a>(
        &'a self,
        connection: &'a Arc<Connection>,
        expired: &'a HeaderValue,
    ) -> BoxFuture<'a, Result<(), TransportError>> {
        async move {
            let _exclusive = self.renewal.write().await;
            if self.id.borrow().as_ref() != Some(expired) {
                return Ok(());
            }
            if let Err(error) = handshake::initialize(connection).await {
                connection.close(&error.why);
                return Err(error);
            }
            connection.subscriptions.note_session_replaced();
            Ok(())
        }
        .boxed()
    }
}
