//! The event streams of an HTTP server: a request's own, the one that an older server keeps open, and that of HTTP+SSE.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, StatusCode};
use ravenclaws_protocol::compat::Era;
use ravenclaws_protocol::lock;
use ravenclaws_protocol::wire::Frame;
use ravenclaws_protocol::wire::events::{EventTooLong, SseEvent, SseParser};
use ravenclaws_protocol::wire::mirror::EVENT_STREAM;
use reqwest::Response;
use tokio::time::timeout;

use super::connection::{Connection, Link, Lost};
use super::http::{Http, broken, is_event_stream, refused};
use super::wishes::REOPEN_AFTER;

/// The bounds on the wait that a server may ask for with `retry`.
const SHORTEST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// A stream that is read to its end leaves its connection for the next request.
const END_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Stream {
    response: Response,
    unread: Bytes,
    events: SseParser,
}

/// Why a stream gave no more.
enum End {
    /// It may be resumed.
    Closed(Lost),
    Unusable(Lost),
}

impl Stream {
    fn new(response: Response, connection: &Connection) -> Self {
        Self {
            response,
            unread: Bytes::new(),
            events: SseParser::new(connection.terms.limits.message_bytes()),
        }
    }

    async fn next(&mut self, connection: &Connection) -> Result<SseEvent, End> {
        loop {
            let mut rest = &self.unread[..];
            let too_large = |EventTooLong| {
                End::Unusable(connection.terms.limits.too_large("its message").into())
            };
            let event = self.events.read(&mut rest).map_err(too_large)?;
            self.unread = self.unread.slice_ref(rest);
            tokio::task::consume_budget().await;
            if let Some(event) = event {
                return Ok(event);
            }
            let chunk = self
                .response
                .chunk()
                .await
                .map_err(|error| End::Closed(broken(error)))?;
            self.unread = chunk.ok_or(End::Closed("it ended its stream".into()))?;
        }
    }

    /// Hands each message to `connection`, until the request that the stream is the `origin` of has its reply.
    async fn relay(
        &mut self,
        connection: &Arc<Connection>,
        origin: Option<u64>,
    ) -> Result<(), End> {
        while origin.is_none_or(|id| lock(&connection.waiting).contains_key(&id)) {
            let SseEvent { kind, data } = self.next(connection).await?;
            if kind == "endpoint" && origin.is_some() {
                return Err(End::Unusable(
                    "it speaks HTTP+SSE; set transport = \"sse\"".into(),
                ));
            }
            if matches!(kind.as_str(), "" | "message")
                && data.trim_ascii_start().starts_with(b"{") | data.starts_with(b"[")
            {
                let unreadable = |why| {
                    End::Unusable(format!("it sent a message that cannot be read: {why}").into())
                };
                let data = match &connection.link {
                    Link::Http(http) => http.without_tokens(data),
                    Link::Stream(_) => data,
                };
                let frame = Frame::parse(data, connection.terms.limits.message_depth)
                    .map_err(unreadable)?;
                connection.receive(frame, origin).await;
            }
        }
        Ok(())
    }

    async fn pause(&self) {
        tokio::time::sleep(
            self.events
                .retry
                .unwrap_or(REOPEN_AFTER)
                .clamp(SHORTEST_RETRY, LONGEST_RETRY),
        )
        .await;
    }
}

impl Http {
    async fn get(&self, connection: &Connection, last_id: Option<&[u8]>) -> Result<Response, Lost> {
        let mut headers =
            HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(EVENT_STREAM))]);
        if let Some(id) = last_id.and_then(|id| HeaderValue::from_bytes(id).ok()) {
            headers.insert("last-event-id", id);
        }
        let response = self
            .reach(connection, Method::GET, headers, Bytes::new(), true)
            .await?;
        if is_event_stream(&response) {
            Ok(response)
        } else {
            Err(refused(response.status(), b""))
        }
    }

    async fn resume(&self, connection: &Connection, stream: &mut Stream) -> Result<(), Lost> {
        stream.pause().await;
        stream.response = self
            .get(connection, stream.events.last_id.as_deref())
            .await?;
        stream.unread.clear();
        stream.events.resume();
        Ok(())
    }

    /// A stream that breaks is resumed if its events have ids. Its request is never sent again.
    pub(super) async fn follow_reply(
        &self,
        connection: &Arc<Connection>,
        id: u64,
        response: Response,
        era: Era,
    ) -> Result<(), Lost> {
        let mut stream = Stream::new(response, connection);
        loop {
            match stream.relay(connection, Some(id)).await {
                Ok(()) => break,
                Err(End::Closed(_)) if era == Era::Handshake && stream.events.last_id.is_some() => {
                    self.resume(connection, &mut stream).await?
                }
                Err(End::Closed(lost) | End::Unusable(lost)) => return Err(lost),
            }
        }
        tokio::spawn(timeout(END_WAIT, async move {
            while let Ok(Some(_)) = stream.response.chunk().await {}
        }));
        Ok(())
    }

    /// Keeps open the stream on which an older server speaks outside any request, if it has one.
    pub(super) async fn listen(&self, connection: &Arc<Connection>, opened: impl FnOnce()) {
        let (mut sessions, mut opened) = (self.session.subscribe(), Some(opened));
        loop {
            let session = sessions.borrow_and_update().clone();
            let in_this_session = async {
                let (mut response, mut wait) = (self.get(connection, None).await, REOPEN_AFTER);
                opened.take().into_iter().for_each(|opened| opened());
                while response.as_ref().is_err_and(Lost::may_pass) {
                    tokio::time::sleep(wait).await;
                    (response, wait) = (
                        self.get(connection, None).await,
                        LONGEST_RETRY.min(wait * 2),
                    );
                }
                let mut stream = Stream::new(response.ok()?, connection);
                loop {
                    if let Err(End::Unusable(_)) = stream.relay(connection, None).await {
                        stream.events.last_id = None;
                    }
                    while let Err(lost) = self.resume(connection, &mut stream).await {
                        match lost
                            .status
                            .and_then(|status| StatusCode::from_u16(status).ok())
                        {
                            Some(StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST) => {
                                return session.clone();
                            }
                            Some(StatusCode::METHOD_NOT_ALLOWED) => return None,
                            _ => {
                                stream.events.retry = stream
                                    .events
                                    .retry
                                    .or(Some(REOPEN_AFTER))
                                    .map(|wait| wait.min(LONGEST_RETRY) * 2)
                            }
                        }
                    }
                }
            };
            let expired = tokio::select! {
                expired = in_this_session => expired,
                _ = sessions.changed() => continue,
            };
            if let Some(expired) = expired {
                let _ = self.renew(connection, &expired).await;
            }
            let _ = sessions.changed().await;
        }
    }

    /// Opens an HTTP+SSE server's one stream, whose first event says where to send messages.
    pub(super) async fn open_events(&self, connection: &Connection) -> Result<Stream, Lost> {
        let mut stream = Stream::new(self.get(connection, None).await?, connection);
        let named = loop {
            match stream.next(connection).await {
                Ok(SseEvent { kind, data }) if kind == "endpoint" => {
                    break String::from_utf8_lossy(&data).into_owned();
                }
                Ok(_) => {}
                Err(End::Closed(lost) | End::Unusable(lost)) => return Err(lost),
            }
        };
        let endpoint = stream
            .response
            .url()
            .join(named.trim())
            .map_err(|error| format!("its endpoint is no URL: {error}"))?;
        if endpoint.origin() != self.url.origin() {
            let origin = endpoint.origin().ascii_serialization();
            return Err(format!(
                "it wants messages sent to {origin}, which is not the origin of its `url`"
            )
            .into());
        }
        let _ = self.endpoint.set(endpoint);
        Ok(stream)
    }
}

/// Reads an HTTP+SSE server's stream. The server is lost when that ends.
pub(super) async fn relay_events(mut stream: Stream, connection: &Arc<Connection>) -> Lost {
    loop {
        if let Err(End::Closed(lost) | End::Unusable(lost)) = stream.relay(connection, None).await {
            return lost;
        }
    }
}
