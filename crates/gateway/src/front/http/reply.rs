//! HTTP responses. A reply that nothing precedes is plain JSON; otherwise it ends a stream of events.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyStream, Full, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use ravenclaws_protocol::compat::Era;
use ravenclaws_protocol::wire;
use ravenclaws_protocol::wire::mirror::{EVENT_STREAM, JSON};
use serde_json::json;
use tokio::sync::mpsc;

use super::paced::Unsent;
use crate::front::session::{Answer, Session, message_of};
use crate::transport::Outbox;

/// A stream that has been quiet for this long gets a comment, so that nothing on the way closes it.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(15);
pub(super) const COMMENT: &[u8] = b":\n\n";

pub(super) type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

fn response(
    status: StatusCode,
    kind: Option<&'static str>,
    body: UnsyncBoxBody<Bytes, Infallible>,
) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = [
        (CONTENT_TYPE, kind),
        (CACHE_CONTROL, Some("no-store")),
        (X_CONTENT_TYPE_OPTIONS, Some("nosniff")),
    ];
    response.headers_mut().extend(
        headers
            .into_iter()
            .filter_map(|(name, value)| Some((name, HeaderValue::from_static(value?)))),
    );
    response
}

pub(super) fn empty(status: StatusCode) -> Response {
    response(status, None, UnsyncBoxBody::default())
}

pub(super) fn json(status: StatusCode, body: impl Into<Bytes>) -> Response {
    response(
        status,
        Some(JSON),
        UnsyncBoxBody::new(Full::new(body.into())),
    )
}

pub(super) fn from_site(given: hyper::Response<String>) -> Response {
    let (head, body) = given.into_parts();
    let mut response = response(
        head.status,
        None,
        UnsyncBoxBody::new(Full::new(body.into())),
    );
    response.headers_mut().extend(head.headers);
    response
}

/// A stream is cut when `end` is ready.
pub(super) fn until(
    response: Response,
    end: impl Future<Output = ()> + Send + 'static,
) -> Response {
    match response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind == EVENT_STREAM)
    {
        true => response
            .map(|body| UnsyncBoxBody::new(StreamBody::new(BodyStream::new(body).take_until(end)))),
        false => response,
    }
}

pub(super) fn refusal_text(why: &str) -> String {
    json!({"jsonrpc": "2.0", "id": null, "error": {"code": wire::INVALID_REQUEST, "message": why}})
        .to_string()
}

pub(super) fn refusal(status: StatusCode, why: &str) -> Response {
    json(status, refusal_text(why))
}

pub(super) fn events(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let body = StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk))));
    let mut response = response(StatusCode::OK, Some(EVENT_STREAM), UnsyncBoxBody::new(body));
    response
        .headers_mut()
        .insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

/// An event for each line.
pub(super) fn as_events(lines: &[u8]) -> Vec<u8> {
    let lines = lines
        .split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty());
    lines
        .flat_map(|line| [b"event: message\ndata: ", line, b"\n\n"])
        .collect::<Vec<_>>()
        .concat()
}

/// What one POST has set going.
pub(super) struct Exchange {
    pub outbox: Outbox,
    pub answers: mpsc::UnboundedReceiver<Answer>,
    pub gathered: Vec<Answer>,
    pub is_batch: bool,
    pub passing: Option<Arc<Session>>,
    pub unsent: Arc<Unsent>,
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.outbox.close();
        self.passing.iter().for_each(|session| session.cancel_all());
    }
}

fn status_of(answers: &[Answer], era: Era) -> StatusCode {
    let [(_, reply)] = answers else {
        return StatusCode::OK;
    };
    match (wire::error_code(reply), era) {
        (Some(wire::METHOD_NOT_FOUND), Era::Modern) => StatusCode::NOT_FOUND,
        (
            Some(
                wire::HEADER_MISMATCH
                | wire::MISSING_CAPABILITY
                | wire::UNSUPPORTED_VERSION
                | wire::INVALID_REQUEST,
            ),
            Era::Modern,
        ) => StatusCode::BAD_REQUEST,
        _ if answers[0].0.is_none() => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

impl Exchange {
    /// The next events before the reply. `None` once all answers are in.
    async fn next(&mut self, takes_streams: bool) -> Option<Bytes> {
        let mut lines = Vec::new();
        loop {
            tokio::select! {
                biased;
                true = self.outbox.take(&mut lines) => return Some(self.unsent.count(as_events(&lines))),
                answer = self.answers.recv() => self.gathered.push(answer?),
                () = tokio::time::sleep(KEEP_ALIVE), if takes_streams => return Some(Bytes::from_static(COMMENT)),
            }
        }
    }

    fn message(&mut self) -> Option<String> {
        // What comes after the reply goes on the session's own stream.
        self.outbox.close();
        message_of(&std::mem::take(&mut self.gathered), self.is_batch)
    }

    /// A request that was cancelled gets a stream with nothing in it.
    pub async fn respond(mut self, era: Era, is_request: bool, takes_streams: bool) -> Response {
        let Some(first) = self.next(takes_streams).await else {
            let status = status_of(&self.gathered, era);
            return match self.message() {
                Some(message) => json(status, self.unsent.count(message.into())),
                None if is_request => events(stream::empty()),
                None => empty(StatusCode::ACCEPTED),
            };
        };
        let rest = stream::unfold(Some(self), async |exchange| {
            let mut exchange = exchange?;
            if let Some(chunk) = exchange.next(true).await {
                return Some((chunk, Some(exchange)));
            }
            let message = exchange.message()?;
            Some((exchange.unsent.count(as_events(message.as_bytes())), None))
        });
        events(stream::iter([first]).chain(rest))
    }
}
