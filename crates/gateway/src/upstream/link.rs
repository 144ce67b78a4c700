//! The transport under a connection, for frames to which no reply is expected.

use std::sync::Arc;

use ravenclaws_protocol::{Raw, Reply, wire};

use super::http::{HttpLink, Post};
use super::messages::OutgoingNotification;
use crate::diagnostics::{self, Party};
use crate::transport::Outbox;

/// How frames reach a server.
pub(super) enum ServerLink {
    Stdio(StdioLink),
    Http(Arc<HttpLink>),
}

/// The standard input of a server's process.
pub(super) struct StdioLink {
    server: String,
    outbox: Outbox,
}

impl StdioLink {
    pub fn new(server: &str, outbox: Outbox) -> Self {
        Self {
            server: server.into(),
            outbox,
        }
    }

    /// Queues the frame that `parts` spell together, once there is room for it.
    pub async fn send(&self, parts: &[&str]) {
        self.show(parts);
        self.outbox.send(parts).await;
    }

    fn send_now(&self, parts: &[&str]) {
        self.show(parts);
        self.outbox.send_now(parts);
    }

    fn show(&self, parts: &[&str]) {
        if diagnostics::shows_frames() {
            diagnostics::sent(Party::Server(&self.server), parts.concat().as_bytes());
        }
    }
}

impl ServerLink {
    /// Whether all that the server says comes on one stream, so that nothing shows which request a
    /// message belongs to.
    pub fn is_single_stream(&self) -> bool {
        match self {
            Self::Stdio(_) => true,
            Self::Http(http) => http.is_single_stream(),
        }
    }

    /// Answers the server's request `id`.
    pub async fn respond(&self, id: &Raw, reply: &Reply) {
        self.send(None, &wire::response(Some(id), reply)).await;
    }

    pub async fn notify(&self, notification: &OutgoingNotification) {
        self.send(Some(notification.method), &notification.parts())
            .await;
    }

    /// Like [`Self::notify`], for a caller that cannot wait.
    pub fn notify_now(&self, notification: &OutgoingNotification) {
        let parts = notification.parts();
        match self {
            Self::Stdio(stdio) => stdio.send_now(&parts),
            Self::Http(http) => {
                let http = http.clone();
                let post = Post::plain(Some(notification.method), &parts);
                tokio::spawn(async move { http.deliver(post).await });
            }
        }
    }

    async fn send(&self, method: Option<&str>, parts: &[&str]) {
        match self {
            Self::Stdio(stdio) => stdio.send(parts).await,
            Self::Http(http) => http.deliver(Post::plain(method, parts)).await,
        }
    }
}
