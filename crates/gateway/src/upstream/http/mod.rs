//! Streamable HTTP of both eras, and the older HTTP+SSE, as a client.
//!
//! Every request goes to the one origin that was checked, and its `Mcp-*` headers are made from the
//! body that it carries. A login's token is removed from all that the server sends back.

mod exchange;
mod link;
mod post;
mod session;
mod streams;
mod tokens;

pub(super) use exchange::exchange;
use hyper::StatusCode;
pub(super) use link::HttpLink;
pub(super) use post::Post;
use ravenclaws_protocol::text::{truncate, with_causes};
pub(super) use streams::{listen_in_sessions, open_single_stream, relay_single_stream};

use super::TransportError;

const MAX_QUOTED_WORDS: usize = 60;
const MAX_QUOTED_BYTES: usize = 1000;

/// Whether a status refuses a request for its credentials.
pub(super) fn is_auth_refusal(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// The URL is left out of the error, since it may hold a token.
fn network_error(error: reqwest::Error) -> TransportError {
    with_causes(&error.without_url()).into()
}

/// The error for a response that is no reply. It quotes the start of `body`.
fn status_error(status: StatusCode, body: &[u8]) -> TransportError {
    let hint = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            "; check the credentials in its `headers`"
        }
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => {
            "; check its `url` and `transport`"
        }
        _ => "",
    };
    let body = String::from_utf8_lossy(body);
    let words: Vec<&str> = body.split_whitespace().take(MAX_QUOTED_WORDS).collect();
    let quote = if words.is_empty() {
        String::new()
    } else {
        format!(" ({})", truncate(&words.join(" "), MAX_QUOTED_BYTES))
    };
    TransportError::http(status, format!("it answered HTTP {status}{quote}{hint}"))
}
