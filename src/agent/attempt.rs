//! The ways in which one request to a model fails, and whether and when to repeat it.

use std::time::{Duration, SystemTime};

use ravenclaws_net::NetError;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde_json::Value;

use super::turn::MAX_PARTS;

const SECONDS_PER_MILLISECOND: f64 = 0.001;

/// Why one request brought no turn.
///
/// A message may quote the server, and so contain the API key. Redact it before it is shown.
#[derive(Debug, thiserror::Error)]
pub enum AttemptError {
    #[error("{0}")]
    Network(NetError),
    #[error("it was silent for {seconds} s ([limits] timeout_secs)")]
    Silent { seconds: u64 },
    #[error("{status}: {message}")]
    Unavailable {
        status: StatusCode,
        message: String,
        retry_after: Option<Duration>,
    },
    #[error("check its key; it answered {status}: {message}")]
    Unauthorized { status: StatusCode, message: String },
    #[error("{0}, and the key follows no redirect; give the new address as the endpoint")]
    Redirected(StatusCode),
    #[error("{status}: {message}")]
    Rejected { status: StatusCode, message: String },
    /// The status was a success, but the body or one of its events reports an error.
    #[error("{0}")]
    Reported(String),
    /// The reply exceeds the size limit, which the message names.
    #[error("{0}")]
    TooLarge(String),
    #[error("its reply is not JSON ({0}); check the endpoint and the provider")]
    NotJson(serde_json::Error),
    #[error("its reply is no completion; check the endpoint and the provider")]
    NotACompletion,
    #[error("its stream ended before its turn did")]
    StreamEndedEarly,
    #[error("its turn has more than {MAX_PARTS} parts")]
    TooManyParts,
}

impl From<reqwest::Error> for AttemptError {
    fn from(error: reqwest::Error) -> Self {
        Self::Network(NetError::from(error))
    }
}

impl AttemptError {
    /// Classifies a response whose status is not a success.
    pub fn from_response(status: StatusCode, body: &[u8], retry_after: Option<Duration>) -> Self {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let message = error_message(&json).unwrap_or_else(|| String::from_utf8_lossy(body).into());
        let message = message.trim().to_owned();

        if is_transient_status(status) {
            Self::Unavailable {
                status,
                message,
                retry_after,
            }
        } else if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            Self::Unauthorized { status, message }
        } else if status.is_redirection() {
            Self::Redirected(status)
        } else {
            Self::Rejected { status, message }
        }
    }

    /// Whether the same request could succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Network(_)
                | Self::Unavailable { .. }
                | Self::Reported(_)
                | Self::StreamEndedEarly
        )
    }

    /// How long the server wants us to wait, if it has said so.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Unavailable { retry_after, .. } => *retry_after,
            _ => None,
        }
    }
}

fn is_transient_status(status: StatusCode) -> bool {
    match status {
        StatusCode::REQUEST_TIMEOUT | StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS => true,
        // This includes the codes from 600 up, which `is_server_error` would leave out.
        _ => status >= StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// The text of the `error` member of a body or an event, if there is such a member.
pub fn error_message(body: &Value) -> Option<String> {
    let error = &body["error"];
    if error.is_null() {
        return None;
    }
    match error["message"].as_str().or(error.as_str()) {
        Some(message) => Some(message.to_owned()),
        None => Some(error.to_string()),
    }
}

/// The wait that a response asks for: in milliseconds, in seconds, or until a date.
pub fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    if let Some(text) = header_text(headers, "retry-after-ms")
        && let Some(wait) = parse_duration(text, SECONDS_PER_MILLISECOND)
    {
        return Some(wait);
    }

    let text = header_text(headers, RETRY_AFTER.as_str())?;
    if let Some(wait) = parse_duration(text, 1.0) {
        return Some(wait);
    }

    let date = httpdate::parse_http_date(text).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
}

fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let text = headers.get(name)?.to_str().ok()?;
    Some(text.trim())
}

fn parse_duration(text: &str, seconds_per_unit: f64) -> Option<Duration> {
    let units: f64 = text.parse().ok()?;
    Duration::try_from_secs_f64(units * seconds_per_unit).ok()
}
