//! Builds HTTP responses. Each forbids caching, and guessing at its content type.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyStream, Full, StreamBody};
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use ravenclaws_protocol::wire::mirror::{EVENT_STREAM, JSON};
use ravenclaws_protocol::{Raw, Reply, wire};
use serde_json::json;

use crate::diagnostics::{self, Party};

/// An empty comment in a stream of events.
pub(super) const KEEP_ALIVE: Bytes = Bytes::from_static(b":\n\n");
/// A stream that has been quiet for this long gets [`KEEP_ALIVE`], so that no proxy closes it.
pub(super) const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

type ResponseBody = UnsyncBoxBody<Bytes, Infallible>;
pub(super) type Response = hyper::Response<ResponseBody>;
/// The response to a request that is not taken. It is boxed to keep each `Result` small.
pub(super) type ErrorResponse = Box<Response>;

fn response(
    status: StatusCode,
    content_type: Option<&'static str>,
    body: ResponseBody,
) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;

    let headers = response.headers_mut();
    if let Some(content_type) = content_type {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    }
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub(super) fn empty(status: StatusCode) -> Response {
    response(status, None, ResponseBody::default())
}

pub(super) fn json(status: StatusCode, body: impl Into<Bytes>) -> Response {
    let body = ResponseBody::new(Full::new(body.into()));
    response(status, Some(JSON), body)
}

/// Converts a response of the kind that `ravenclaws_net::site` builds, and keeps its headers.
pub(super) fn from_site(site_response: hyper::Response<String>) -> Response {
    let (head, body) = site_response.into_parts();
    let body = ResponseBody::new(Full::new(body.into()));
    let mut response = response(head.status, None, body);
    response.headers_mut().extend(head.headers);
    response
}

/// Refuses a request whose JSON-RPC id is not known.
pub(super) fn refusal(status: StatusCode, why: &str) -> ErrorResponse {
    Box::new(json(status, refusal_body(why)))
}

/// The body of a [`refusal`]. The diagnostics show it as sent.
pub(super) fn refusal_body(why: &str) -> String {
    let error = json!({"code": wire::INVALID_REQUEST, "message": why});
    let body = json!({"jsonrpc": "2.0", "id": null, "error": error}).to_string();
    diagnostics::sent(Party::Client, body.as_bytes());
    body
}

/// Refuses a JSON-RPC message with `error`.
pub(super) fn bad_request(id: Option<&Raw>, error: &Reply) -> ErrorResponse {
    let body = wire::response(id, error).concat();
    diagnostics::sent(Party::Client, body.as_bytes());
    Box::new(json(StatusCode::BAD_REQUEST, body))
}

/// Like [`bad_request`], for an error that may quote a header. The diagnostics never show headers,
/// so they do not show this error either.
pub(super) fn bad_header(id: &Raw, error: &Reply) -> ErrorResponse {
    let body = wire::response(Some(id), error).concat();
    Box::new(json(StatusCode::BAD_REQUEST, body))
}

/// A response of server-sent events. Each chunk must hold whole events.
pub(super) fn event_stream(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let body = StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk))));
    let mut response = response(StatusCode::OK, Some(EVENT_STREAM), ResponseBody::new(body));

    // Without this, nginx would hold events back.
    let no = HeaderValue::from_static("no");
    response.headers_mut().insert("x-accel-buffering", no);
    response
}

/// If `response` is a stream of events, makes the stream stop when `end` is ready.
pub(super) fn end_stream_when(
    response: Response,
    end: impl Future<Output = ()> + Send + 'static,
) -> Response {
    let content_type = response.headers().get(CONTENT_TYPE);
    if content_type.is_none_or(|content_type| content_type != EVENT_STREAM) {
        return response;
    }

    response.map(|body| {
        let frames = BodyStream::new(body).take_until(end);
        ResponseBody::new(StreamBody::new(frames))
    })
}

/// Makes an event of each line that is not empty.
pub(super) fn lines_as_events(lines: &[u8]) -> Vec<u8> {
    let mut parts: Vec<&[u8]> = Vec::new();
    for line in lines.split(|byte| *byte == b'\n') {
        if !line.is_empty() {
            parts.extend([b"event: message\ndata: ", line, b"\n\n"]);
        }
    }
    parts.concat()
}
