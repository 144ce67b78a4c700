//! The event streams of an HTTP server: a request's own, the one that a session keeps open, and the
//! single stream of HTTP+SSE.
//!
//! A stream that breaks may be resumed, but its request is never sent again.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::{Method, StatusCode};
use mime::Mime;
use ravenclaws_protocol::compat::Era;
use ravenclaws_protocol::wire::Frame;
use ravenclaws_protocol::wire::events::{EventTooLong, SseEvent, SseParser};
use ravenclaws_protocol::wire::mirror::EVENT_STREAM;
use reqwest::Response;
use tokio::time::{sleep, timeout};

use super::link::LinkRequest;
use super::session::may_mean_expired;
use super::{HttpLink, network_error, status_error};
use crate::diagnostics::{self, Party};
use crate::upstream::link::ServerLink;
use crate::upstream::pending::OutcomeSender;
use crate::upstream::subscriptions::REOPEN_AFTER;
use crate::upstream::{Connection, TransportError, incoming};

/// The bounds on the wait that a server may ask for with `retry`.
const MIN_RETRY_WAIT: Duration = Duration::from_millis(50);
const MAX_RETRY_WAIT: Duration = Duration::from_secs(60);
/// How long a stream is read after its reply. One that is read to its end leaves its TCP connection
/// for the next request.
const DRAIN_WAIT: Duration = Duration::from_secs(1);
/// The event by which an HTTP+SSE server says where to send messages.
const ENDPOINT_EVENT: &str = "endpoint";

/// Why a stream gave no more events.
enum StreamError {
    /// The stream has ended or broken, and may be resumed.
    Closed(TransportError),
    /// The stream holds something that cannot be read.
    Unusable(TransportError),
}

impl From<StreamError> for TransportError {
    fn from(error: StreamError) -> Self {
        match error {
            StreamError::Closed(error) | StreamError::Unusable(error) => error,
        }
    }
}

/// A response that is read as server-sent events.
pub struct EventStream {
    response: Response,
    /// What the parser has not yet taken of the last chunk.
    unread: Bytes,
    parser: SseParser,
}

impl EventStream {
    fn new(response: Response, connection: &Connection) -> Self {
        Self {
            response,
            unread: Bytes::new(),
            parser: SseParser::new(connection.settings.limits.message_bytes()),
        }
    }

    async fn next(&mut self, connection: &Connection) -> Result<SseEvent, StreamError> {
        loop {
            let mut rest = &self.unread[..];
            let event = self.parser.read(&mut rest).map_err(|EventTooLong| {
                let why = connection.settings.limits.too_large("its message");
                StreamError::Unusable(why.into())
            })?;
            self.unread = self.unread.slice_ref(rest);
            // A flood must not keep the runtime's one thread from other work.
            tokio::task::consume_budget().await;
            if let Some(event) = event {
                return Ok(event);
            }

            self.unread = match self.response.chunk().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => return Err(StreamError::Closed("it ended its stream".into())),
                Err(error) => return Err(StreamError::Closed(network_error(error))),
            };
        }
    }

    /// Hands each message to `connection`. If this is the stream of the request `origin`, returns
    /// once that request has its reply.
    async fn relay(
        &mut self,
        connection: &Arc<Connection>,
        origin: Option<u64>,
    ) -> Result<(), StreamError> {
        while origin.is_none_or(|id| connection.pending.contains(id)) {
            let event = self.next(connection).await?;
            if event.kind == ENDPOINT_EVENT && origin.is_some() {
                let why = "it speaks HTTP+SSE; set transport = \"sse\"";
                return Err(StreamError::Unusable(why.into()));
            }
            if holds_frame(&event) {
                let frame = parse_frame(event.data, connection)?;
                incoming::receive(connection, frame, origin).await;
            }
        }
        Ok(())
    }

    /// Waits as long as the server has asked, and opens the stream again after its last event.
    async fn resume(
        &mut self,
        link: &HttpLink,
        connection: &Connection,
    ) -> Result<(), TransportError> {
        let wait = self.parser.retry.unwrap_or(REOPEN_AFTER);
        sleep(wait.clamp(MIN_RETRY_WAIT, MAX_RETRY_WAIT)).await;

        self.response = get(link, connection, self.parser.last_id.as_deref()).await?;
        self.unread.clear();
        self.parser.resume();
        Ok(())
    }

    fn double_retry_wait(&mut self) {
        let wait = self.parser.retry.unwrap_or(REOPEN_AFTER);
        self.parser.retry = Some(wait.min(MAX_RETRY_WAIT) * 2);
    }

    async fn drain(mut self) {
        while let Ok(Some(_)) = self.response.chunk().await {}
    }
}

fn holds_frame(event: &SseEvent) -> bool {
    let is_message = matches!(event.kind.as_str(), "" | "message");
    is_message && matches!(event.data.trim_ascii_start().first(), Some(b'{' | b'['))
}

fn parse_frame(mut data: Vec<u8>, connection: &Connection) -> Result<Frame, StreamError> {
    if let ServerLink::Http(link) = &connection.link {
        data = link.tokens.redact(data);
    }
    let settings = &connection.settings;
    diagnostics::received(Party::Server(&settings.name), &data);

    Frame::parse(data, settings.limits.message_depth).map_err(|why| {
        StreamError::Unusable(format!("it sent a message that cannot be read: {why}").into())
    })
}

/// Whether a response is a success whose body is a stream of events.
pub(super) fn is_event_stream(response: &Response) -> bool {
    let content_type = response.headers().get(header::CONTENT_TYPE);
    let mime = content_type.and_then(|value| value.to_str().ok()?.parse::<Mime>().ok());
    response.status().is_success() && mime.is_some_and(|mime| mime.essence_str() == EVENT_STREAM)
}

/// Opens a stream with a GET, which resumes after the event `last_id` if there is one.
async fn get(
    link: &HttpLink,
    connection: &Connection,
    last_id: Option<&[u8]>,
) -> Result<Response, TransportError> {
    let mut request = LinkRequest::without_body(Method::GET);
    let headers = &mut request.headers;
    headers.insert(header::ACCEPT, HeaderValue::from_static(EVENT_STREAM));
    if let Some(last_id) = last_id
        && let Ok(last_id) = HeaderValue::from_bytes(last_id)
    {
        headers.insert("last-event-id", last_id);
    }

    let response = link.send_or_close(connection, request).await?;
    if !is_event_stream(&response) {
        return Err(status_error(response.status(), b""));
    }
    Ok(response)
}

/// Reads the stream of request `id` until its reply has come. In a session, a stream that breaks is
/// resumed if its events have ids.
pub(super) async fn relay_reply(
    link: &HttpLink,
    connection: &Arc<Connection>,
    id: u64,
    response: Response,
    era: Era,
) -> Result<(), TransportError> {
    let mut stream = EventStream::new(response, connection);
    while let Err(error) = stream.relay(connection, Some(id)).await {
        let can_resume = matches!(error, StreamError::Closed(_))
            && era.has_sessions()
            && stream.parser.last_id.is_some();
        if !can_resume {
            return Err(error.into());
        }
        stream.resume(link, connection).await?;
    }
    tokio::spawn(timeout(DRAIN_WAIT, stream.drain()));
    Ok(())
}

/// Why the stream of a session is not opened again.
enum SessionStreamEnd {
    SessionExpired,
    /// The server has no such stream.
    Refused,
}

/// Keeps open, in each session, the stream on which the server speaks outside any request. `opened`
/// is dropped after the first attempt to open it.
pub async fn listen_in_sessions(
    link: &HttpLink,
    connection: &Arc<Connection>,
    opened: OutcomeSender,
) {
    let mut session_ids = link.session.watch_id();
    let mut opened = Some(opened);
    loop {
        let session_id = session_ids.borrow_and_update().clone();
        let end = tokio::select! {
            end = listen_in_session(link, connection, &mut opened) => end,
            _ = session_ids.changed() => continue,
        };
        if matches!(end, SessionStreamEnd::SessionExpired)
            && let Some(expired) = session_id
        {
            let _ = link.session.renew(connection, &expired).await;
        }
        let _ = session_ids.changed().await;
    }
}

async fn listen_in_session(
    link: &HttpLink,
    connection: &Arc<Connection>,
    opened: &mut Option<OutcomeSender>,
) -> SessionStreamEnd {
    let mut attempt = get(link, connection, None).await;
    *opened = None;
    let mut wait = REOPEN_AFTER;
    while attempt
        .as_ref()
        .is_err_and(TransportError::may_be_temporary)
    {
        sleep(wait).await;
        attempt = get(link, connection, None).await;
        wait = MAX_RETRY_WAIT.min(wait * 2);
    }
    let Ok(response) = attempt else {
        return SessionStreamEnd::Refused;
    };

    let mut stream = EventStream::new(response, connection);
    loop {
        if let Err(StreamError::Unusable(_)) = stream.relay(connection, None).await {
            // Resuming could bring the same unreadable event again.
            stream.parser.last_id = None;
        }
        while let Err(error) = stream.resume(link, connection).await {
            match error.status() {
                Some(status) if may_mean_expired(status) => {
                    return SessionStreamEnd::SessionExpired;
                }
                Some(StatusCode::METHOD_NOT_ALLOWED) => return SessionStreamEnd::Refused,
                _ => stream.double_retry_wait(),
            }
        }
    }
}

/// Opens the single stream of an HTTP+SSE server, and reads it until it says where to send
/// messages.
pub async fn open_single_stream(
    link: &HttpLink,
    connection: &Connection,
) -> Result<EventStream, TransportError> {
    let response = get(link, connection, None).await?;
    let mut stream = EventStream::new(response, connection);
    let mut event = stream.next(connection).await?;
    while event.kind != ENDPOINT_EVENT {
        event = stream.next(connection).await?;
    }

    let location = String::from_utf8_lossy(&event.data);
    let endpoint = stream
        .response
        .url()
        .join(location.trim())
        .map_err(|error| format!("its endpoint is no URL: {error}"))?;
    link.set_sse_endpoint(endpoint)?;
    Ok(stream)
}

/// Reads the single stream of an HTTP+SSE server. The server is lost when that ends.
pub async fn relay_single_stream(
    mut stream: EventStream,
    connection: &Arc<Connection>,
) -> TransportError {
    loop {
        if let Err(error) = stream.relay(connection, None).await {
            return error.into();
        }
    }
}
