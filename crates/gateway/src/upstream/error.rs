//! Why a request got no reply, and why a server has ended.
//!
//! The text of an error is only for people. Whatever the code decides on is held as a type.

use hyper::StatusCode;
use ravenclaws_protocol::Reply;
use ravenclaws_protocol::text::truncate;

const MAX_QUOTED_REFUSAL_BYTES: usize = 300;

/// Why a request got no reply, or why a connection cannot go on.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{why}")]
pub struct TransportError {
    /// A clause about the server, such as "it ended its stream". It has not been redacted.
    pub why: String,
    kind: TransportErrorKind,
}

#[derive(Clone, Copy, Debug)]
enum TransportErrorKind {
    /// The server refused the request with this HTTP status.
    Http(StatusCode),
    /// The server is this instance, or draws on it.
    Circle,
    Other,
}

impl TransportError {
    pub(super) fn http(status: StatusCode, why: String) -> Self {
        Self {
            why,
            kind: TransportErrorKind::Http(status),
        }
    }

    pub(super) fn circle() -> Self {
        let why = "the chained instances go round in a circle; \
                   remove one of the servers that form it";
        Self {
            why: why.into(),
            kind: TransportErrorKind::Circle,
        }
    }

    pub(super) fn connection_closed() -> Self {
        "the connection closed".into()
    }

    /// The server has answered one of our own requests with something other than a result object.
    pub(super) fn refused(method: &str, reply: &Reply) -> Self {
        let body = truncate(reply.body().as_str(), MAX_QUOTED_REFUSAL_BYTES);
        format!("it refused {method}: {body}").into()
    }

    /// The HTTP status that refused the request, if one did.
    pub(super) fn status(&self) -> Option<StatusCode> {
        match self.kind {
            TransportErrorKind::Http(status) => Some(status),
            TransportErrorKind::Circle | TransportErrorKind::Other => None,
        }
    }

    pub(super) fn is_circle(&self) -> bool {
        matches!(self.kind, TransportErrorKind::Circle)
    }

    /// Whether another try could succeed. A service that is down may come up, but one that turns us
    /// away will go on doing so.
    pub(super) fn may_be_temporary(&self) -> bool {
        self.status().is_none_or(is_temporary_status)
    }
}

/// Whether a status says that the service is down or busy.
pub(super) fn is_temporary_status(status: StatusCode) -> bool {
    status >= StatusCode::INTERNAL_SERVER_ERROR || status == StatusCode::TOO_MANY_REQUESTS
}

impl From<String> for TransportError {
    fn from(why: String) -> Self {
        Self {
            why,
            kind: TransportErrorKind::Other,
        }
    }
}

impl From<&str> for TransportError {
    fn from(why: &str) -> Self {
        why.to_owned().into()
    }
}

/// Whether and when a server that has ended is started again.
#[derive(Clone, Copy, PartialEq)]
pub enum RestartPolicy {
    AtOnce,
    /// After a wait that grows with each failure.
    AfterBackOff,
    /// After such a wait, but only if the server has worked before.
    IfItHasWorked,
    /// A pause has kept the server from starting.
    AfterResume,
    Never,
}

/// Why a server has ended or could not start, and what is to happen next.
pub struct ServerExit {
    pub why: String,
    pub next: RestartPolicy,
}

impl ServerExit {
    pub fn new(why: String, next: RestartPolicy) -> Self {
        Self { why, next }
    }
}
