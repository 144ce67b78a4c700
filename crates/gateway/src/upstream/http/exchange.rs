//! One JSON-RPC request over HTTP, from its POST to its reply.
//!
//! The request is sent a second time only if its session had expired, so that the server never ran
//! it.

use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::HeaderValue;
use ravenclaws_protocol::wire::mirror::SESSION_HEADER;
use ravenclaws_protocol::wire::{Frame, Message};
use ravenclaws_protocol::{Limits, Reply};
use reqwest::Response;
use serde_json::Value;

use super::link::LinkRequest;
use super::session::may_mean_expired;
use super::streams::{is_event_stream, relay_reply};
use super::{HttpLink, Post, is_auth_refusal, network_error, status_error};
use crate::diagnostics::{self, Party};
use crate::upstream::{Connection, TransportError, incoming, messages};

/// How much of a body is kept for an error message while the body is parsed.
const BODY_START_BYTES: usize = 4096;

/// Sends request `id`, and hands all that comes back to `connection`. `Ok` means that the reply has
/// come, or will come on another stream.
pub async fn exchange(
    link: &HttpLink,
    connection: &Arc<Connection>,
    id: u64,
    post: Post<'_>,
) -> Result<(), TransportError> {
    let opens_session = post.method == Some(messages::INITIALIZE);
    let in_session = post.era.has_sessions() && !opens_session;
    let mut may_renew = true;
    loop {
        let mut session_id = None;
        if in_session {
            link.session.wait_for_renewal().await;
            session_id = link.session.id();
        }
        let request = LinkRequest {
            in_session,
            ..LinkRequest::post(&post)
        };
        let response = link.send_or_close(connection, request).await?;

        let status = response.status();
        if opens_session && status.is_success() {
            let new_id = response.headers().get(SESSION_HEADER).cloned();
            link.session.set_id(new_id);
        }
        if status.is_success() && link.is_single_stream() {
            return Ok(());
        }
        if is_event_stream(&response) {
            return relay_reply(link, connection, id, response, post.era).await;
        }

        let body = read_body(response, &connection.settings.limits).await?;
        let body = link.tokens.redact(body);
        // The body of a refusal for credentials is not read as a frame, and may quote them.
        if !body.is_empty() && !is_auth_refusal(status) {
            diagnostics::received(Party::Server(&connection.settings.name), &body);
        }
        if may_renew
            && let Some(session_id) = session_id
            && has_expired(link, &session_id, id, status, &body).await
        {
            may_renew = false;
            link.session.renew(connection, &session_id).await?;
            continue;
        }
        return receive_body(connection, id, status, body).await;
    }
}

async fn read_body(mut response: Response, limits: &Limits) -> Result<Vec<u8>, TransportError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(network_error)? {
        if body.len() + chunk.len() > limits.message_bytes() {
            return Err(limits.too_large("its reply").into());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Whether request `id` was turned away for its session, and so never ran. A tool's own failure may
/// have the same status, so in doubt a ping shows whether the session is still known.
async fn has_expired(
    link: &HttpLink,
    session_id: &HeaderValue,
    id: u64,
    status: StatusCode,
    body: &[u8],
) -> bool {
    if !may_mean_expired(status) {
        return false;
    }
    let answers_request =
        serde_json::from_slice::<Value>(body).is_ok_and(|reply| reply["id"] == id);
    if status == StatusCode::NOT_FOUND && !answers_request {
        return true;
    }

    // The ping names the session in question, which may no longer be the current one.
    let mut ping = LinkRequest {
        in_session: false,
        ..LinkRequest::post(&Post::plain(Some(messages::PING), &messages::ping()))
    };
    ping.headers.insert(SESSION_HEADER, session_id.clone());
    link.session.add_version_header(&mut ping.headers);
    match link.send(ping).await {
        Ok(response) => may_mean_expired(response.status()),
        Err(_) => false,
    }
}

/// Takes a response to request `id` that is not a stream of events.
async fn receive_body(
    connection: &Arc<Connection>,
    id: u64,
    status: StatusCode,
    body: Vec<u8>,
) -> Result<(), TransportError> {
    let start = body[..body.len().min(BODY_START_BYTES)].to_vec();
    if is_auth_refusal(status) {
        return Err(status_error(status, &start));
    }

    if let Ok(frame) = Frame::parse(body, connection.settings.limits.message_depth) {
        match frame.message {
            // Whatever id an error has, it answers this request.
            Message::Response {
                reply: error @ Reply::Error(_),
                ..
            } => connection.settle(id, Ok(error)),
            _ if status.is_success() => incoming::receive(connection, frame, Some(id)).await,
            _ => {}
        }
    }

    // A server with a session may answer on the stream that it keeps open.
    let has_session = connection
        .handshake()
        .is_some_and(|handshake| handshake.era.has_sessions());
    let may_reply_later = status == StatusCode::ACCEPTED && has_session;
    if connection.pending.contains(id) && !may_reply_later {
        return Err(status_error(status, &start));
    }
    Ok(())
}
