//! The authorization server's errors. None of them reveals why the store or the log failed.

use std::io;

use hyper::StatusCode;
use ravenclaws_audit::LogError;
use serde::Serialize;

/// An error response, as RFC 6749 defines it.
#[derive(Debug, Serialize, thiserror::Error)]
#[error("{description}")]
pub(super) struct OAuthError {
    #[serde(rename = "error")]
    code: OAuthErrorCode,
    #[serde(rename = "error_description")]
    description: String,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum OAuthErrorCode {
    InvalidClient,
    InvalidClientMetadata,
    InvalidGrant,
    InvalidRedirectUri,
    InvalidRequest,
    InvalidTarget,
    NotFound,
    TemporarilyUnavailable,
    UnsupportedGrantType,
}

impl OAuthError {
    pub fn new(code: OAuthErrorCode, description: impl Into<String>) -> Self {
        Self {
            code,
            description: description.into(),
        }
    }

    pub fn invalid_request(description: &str) -> Self {
        Self::new(OAuthErrorCode::InvalidRequest, description)
    }

    pub fn not_found() -> Self {
        Self::new(OAuthErrorCode::NotFound, "there is nothing here")
    }

    fn unavailable() -> Self {
        let description = "the state or the log cannot be used now";
        Self::new(OAuthErrorCode::TemporarilyUnavailable, description)
    }

    pub fn status(&self) -> StatusCode {
        match self.code {
            OAuthErrorCode::NotFound => StatusCode::NOT_FOUND,
            OAuthErrorCode::TemporarilyUnavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        }
    }
}

impl From<io::Error> for OAuthError {
    fn from(_: io::Error) -> Self {
        Self::unavailable()
    }
}

impl From<LogError> for OAuthError {
    fn from(_: LogError) -> Self {
        Self::unavailable()
    }
}
