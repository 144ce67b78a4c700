//! The ways in which a login, or the use of one, fails.
//!
//! Each message is shown after the name of the server, which is what "it" and "its" refer to.

use std::io;
use std::net::SocketAddr;

use ravenclaws_audit::LogError;
use serde_json::Value;
use thiserror::Error;
use tokio::task::JoinError;

use crate::egress::FetchError;

/// Why a login could not be started or finished.
#[derive(Debug, Error)]
pub(super) enum LoginError {
    #[error("no token is sent to its `url`: {0}")]
    InsecureServer(&'static str),
    #[error("its metadata is for another resource: {0}")]
    WrongResource(String),
    #[error("it names no authorization server, or not its oauth `issuer`")]
    NoAuthorizationServer,
    #[error(
        "its authorization server does not say that it has PKCE, without which a code could be stolen"
    )]
    NoPkce,
    #[error("its {name} is refused: {reason}")]
    InsecureEndpoint {
        name: &'static str,
        reason: &'static str,
    },
    #[error("cannot listen on {address}: {error}")]
    Listen {
        address: SocketAddr,
        error: io::Error,
    },
    #[error(
        "its client_id is for {earlier}, and it now names {}; if that is right, set its oauth `issuer`",
        Value::from(.current.as_str())
    )]
    IssuerChanged { earlier: String, current: String },
    #[error("it registers no clients; {}", manual_registration(.redirect_uri))]
    NoRegistration { redirect_uri: String },
    #[error("it refused to register us: {report}; {}", manual_registration(.redirect_uri))]
    RegistrationRefused {
        report: String,
        redirect_uri: String,
    },
    #[error("that is not the address that this login ends at")]
    WrongAddressPasted,
    #[error("nobody finished it in ten minutes")]
    TimedOut,
    #[error("the answer does not say that it is from {expected}")]
    WrongIssuer { expected: String },
    #[error("it was refused: {0}")]
    AuthorizationRefused(String),
    #[error("it cannot be stored: {0}")]
    NotStored(io::Error),
    #[error(transparent)]
    Fetch(#[from] FetchError),
    #[error(transparent)]
    Grant(#[from] GrantError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn manual_registration(redirect_uri: &str) -> String {
    format!(
        "register an app with the redirect URI {redirect_uri}, and set the server's oauth `client_id` and `callback_port`"
    )
}

/// Why the token endpoint gave no tokens for a grant.
#[derive(Debug, Error)]
pub(super) enum GrantError {
    /// The grant or the client was rejected, so trying again cannot help.
    #[error("{0}")]
    Rejected(String),
    /// The reply had no usable token for some other reason, such as an outage.
    #[error("{0}")]
    NoToken(String),
    #[error(transparent)]
    Fetch(#[from] FetchError),
}

/// Why a stored login gave no access token for a request.
#[derive(Debug, Error)]
pub(super) enum AccessTokenError {
    #[error("its login cannot be read: {0}")]
    Unreadable(io::Error),
    #[error("its login cannot be refreshed: {0}")]
    Refresh(io::Error),
    #[error(transparent)]
    RefreshTask(#[from] JoinError),
}
