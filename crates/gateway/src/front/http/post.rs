//! One POST to `/mcp`: reads its body within the limits, finds its era, and hands it to a session.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{ACCEPT, CONTENT_TYPE};
use hyper::{HeaderMap, Request, StatusCode};
use mime::Mime;
use ravenclaws_protocol::compat::client::{era_of, missing_meta_key, unsupported_version};
use ravenclaws_protocol::compat::{Era, HANDSHAKE_VERSIONS, STATELESS_VERSION, VERSION_KEY};
use ravenclaws_protocol::wire::mirror::{EVENT_STREAM, JSON, SESSION_HEADER, VERSION_HEADER};
use ravenclaws_protocol::wire::{Frame, Message};
use ravenclaws_protocol::{TraceContext, wire};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::auth::Authenticated;
use super::exchange::{PostExchange, PostedMessage};
use super::reply::{ErrorResponse, Response, bad_header, bad_request, refusal};
use super::sessions::{HttpSession, SessionError};
use super::{HttpService, headers};
use crate::diagnostics::{self, Party};
use crate::front::Front;
use crate::front::outgoing::{ReplySink, parse_error};
use crate::front::session::Session;
use crate::transport::Outbox;

const INITIALIZE: &str = "initialize";
/// The memory that requests hold is counted in units of this size.
const KIB: usize = 1024;

pub(super) async fn respond(
    service: &HttpService,
    request: Request<Incoming>,
    client: &Authenticated,
) -> Result<Response, ErrorResponse> {
    let front = &service.front;
    let (head, body) = request.into_parts();
    let frame = read_frame(front, &head.headers, body).await?;

    let slots = service.sessionless_slots(&client.principal);
    let one_off_session = Session::sessionless(front, &client.principal, slots);
    let era = check_era(&head.headers, &frame, &one_off_session).await?;

    let is_initialize = is_initialize(&frame);
    let http_session = if !era.has_sessions() {
        None
    } else if is_initialize {
        Some(find_or_begin_session(service, &head.headers, client).await?)
    } else {
        service.sessions.find(&head.headers, front, client).await?
    };
    let session = match &http_session {
        Some(http_session) => Arc::clone(&http_session.session),
        None => Arc::clone(&one_off_session),
    };

    let accepts_streams = accepts_streams(&head.headers);
    let outbox = Outbox::default();
    if !accepts_streams {
        outbox.close();
    }
    let (answer_sender, answer_receiver) = mpsc::unbounded_channel();
    let exchange = PostExchange {
        era,
        posted: PostedMessage::of(&frame),
        accepts_streams,
        outbox: outbox.clone(),
        answer_receiver,
        answers: Vec::new(),
        one_off_session: http_session.is_none().then_some(one_off_session),
        unsent: Arc::clone(&service.unsent),
    };

    let reply_sink = ReplySink {
        outbox,
        gathered: Some(answer_sender),
        trace: trace_context(&head.headers).map(Arc::new),
    };
    session.receive(frame, &reply_sink).await;
    // The exchange waits for answers until every sender is gone.
    drop(reply_sink);

    let mut response = exchange.into_response().await;
    if is_initialize && let Some(http_session) = http_session {
        let id = http_session.id.clone();
        response.headers_mut().insert(SESSION_HEADER, id);
    }
    Ok(response)
}

async fn read_frame(
    front: &Front,
    headers: &HeaderMap,
    body: Incoming,
) -> Result<Frame, ErrorResponse> {
    // A web page can post other content types without a CORS preflight.
    if content_type(headers).is_none_or(|content_type| content_type.essence_str() != JSON) {
        let why = "the `Content-Type` must be application/json";
        return Err(refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
    }

    let bytes = read_body(front, body).await?;
    diagnostics::received(Party::Client, &bytes);
    Frame::parse(bytes, front.limits.message_depth)
        .map_err(|why| bad_request(None, &parse_error(why)))
}

/// Reads a body that is neither too large nor too slow. While it is being read, it counts against
/// the memory that all requests together may hold.
async fn read_body(front: &Front, mut body: Incoming) -> Result<Vec<u8>, ErrorResponse> {
    let limits = &front.limits;
    let mut bytes = Vec::new();
    let mut permits = Vec::new();
    loop {
        let min_size = body.size_hint().lower().saturating_add(bytes.len() as u64);
        if min_size > limits.message_bytes() as u64 {
            let why = limits.too_large("the message");
            return Err(refusal(StatusCode::PAYLOAD_TOO_LARGE, &why));
        }

        let Ok(next) = timeout(limits.stall_timeout(), body.frame()).await else {
            let why = "the rest of the message did not come ([limits] stall_secs)";
            return Err(refusal(StatusCode::REQUEST_TIMEOUT, why));
        };
        let chunk = match next {
            Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
            Some(Err(error)) => return Err(refusal(StatusCode::BAD_REQUEST, &error.to_string())),
            None => return Ok(bytes),
        };

        let added_kib = (bytes.len() + chunk.len()).div_ceil(KIB) - bytes.len().div_ceil(KIB);
        let Ok(permit) = front.request_memory.try_acquire_many(added_kib as u32) else {
            return Err(refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                &front.memory_limit_message(),
            ));
        };
        if added_kib > 0 {
            permits.push(permit);
        }
        bytes.extend_from_slice(&chunk);
    }
}

/// The era of a message. For a request, this also checks that its headers and its `_meta` are in
/// order, and `session` logs the refusal of a call whose headers are not.
async fn check_era(
    headers: &HeaderMap,
    frame: &Frame,
    session: &Session,
) -> Result<Era, ErrorResponse> {
    let header_version = headers::decoded_value(headers, VERSION_HEADER).unwrap_or_default();
    let Message::Request {
        id: Some(id),
        method,
        params,
    } = &frame.message
    else {
        if header_version.as_deref() == Some(STATELESS_VERSION) {
            return Ok(Era::STATELESS);
        }
        return Ok(Era::HANDSHAKE);
    };

    let meta = params.object_or_empty("_meta");
    let body_version = meta.string(VERSION_KEY);
    // `initialize` settles the version itself.
    if body_version.is_none()
        && method != INITIALIZE
        && let Some(version) = &header_version
    {
        if version == STATELESS_VERSION {
            return Err(bad_request(Some(id), &missing_meta_key(VERSION_KEY)));
        }
        if !is_handshake_version(version) {
            return Err(bad_header(id, &unsupported_version(version)));
        }
    }

    // A version that we do not know is held to the rules for headers of the newest one.
    let claimed_era = match body_version {
        Some(version) if !is_handshake_version(&version) => Era::STATELESS,
        _ => Era::HANDSHAKE,
    };
    let checked = headers::check(headers, method, params, claimed_era, &session.gate()).await;
    if let Err(error) = checked {
        let why = error.to_string();
        let reply = session
            .refuse(method, params, &why, wire::HEADER_MISMATCH)
            .await;
        return Err(bad_header(id, &reply));
    }

    era_of(Some(&meta)).map_err(|error| bad_request(Some(id), &error))
}

fn is_handshake_version(version: &str) -> bool {
    HANDSHAKE_VERSIONS.contains(&version)
}

fn is_initialize(frame: &Frame) -> bool {
    matches!(&frame.message, Message::Request { id: Some(_), method, .. } if method == INITIALIZE)
}

/// The session for an `initialize`, which gets a new one unless it names one that can be used.
async fn find_or_begin_session(
    service: &HttpService,
    headers: &HeaderMap,
    client: &Authenticated,
) -> Result<Arc<HttpSession>, SessionError> {
    match service.sessions.find(headers, &service.front, client).await {
        Ok(Some(session)) => Ok(session),
        Ok(None) | Err(_) => service.sessions.begin(&service.front, client),
    }
}

fn content_type(headers: &HeaderMap) -> Option<Mime> {
    headers.get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()
}

fn trace_context(headers: &HeaderMap) -> Option<TraceContext> {
    TraceContext::parse(headers.get(TraceContext::KEY)?.to_str().ok()?)
}

/// Whether the client can read a stream of events. One that sends no `Accept` can read anything.
fn accepts_streams(headers: &HeaderMap) -> bool {
    if !headers.contains_key(ACCEPT) {
        return true;
    }
    headers.get_all(ACCEPT).iter().any(|value| {
        let types = value.to_str().unwrap_or_default();
        types.contains(EVENT_STREAM) || types.contains("/*")
    })
}
