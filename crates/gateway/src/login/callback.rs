//! The second half of a login: the code that comes back from the browser, and its redemption.
//!
//! A response counts only if it has our `state`, and the right `iss` if the authorization server
//! gives or promises one. The login is in the log before it is in the store.

use std::collections::HashMap;
use std::future::ready;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::Duration;

use hyper::{Request, StatusCode};
use ravenclaws_audit::Ticket;
use ravenclaws_audit::record::{LoginEvent, LoginRecord, Record};
use ravenclaws_net::site;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use url::{Url, form_urlencoded};

use super::LoginAccount;
use super::documents::ErrorDocument;
use super::error::LoginError;
use super::stored::{StoredLogin, TokenGrant};

/// How long the user has to finish in the browser. [`LoginError::TimedOut`] states this time.
const USER_TIMEOUT: Duration = Duration::from_secs(600);

const ACCEPTED_PAGE: &str = "RavenClaws has the answer. You can close this page.\n";
const REJECTED_PAGE: &str = "This is not the answer to the login that is waiting.\n";

/// A login that waits for the user to authorize it in a browser.
pub struct PendingLogin {
    /// The address that the user must visit.
    pub url: Url,
    pub(super) ticket: Ticket<Arc<LoginAccount>>,
    /// Listens at the redirect URI.
    pub(super) listener: TcpListener,
    /// While this is held, no jail on this machine can reach the listener's port.
    pub(super) port_marker: UnixDatagram,
    pub(super) request: AuthorizationAttempt,
}

/// What we asked the authorization server for, and what is needed to check and redeem its response.
pub(super) struct AuthorizationAttempt {
    /// The login that will be stored. It has no tokens yet.
    pub login: StoredLogin,
    pub redirect_uri: String,
    pub state: String,
    /// The PKCE code verifier.
    pub verifier: String,
    /// Whether the authorization server has promised to name itself in its response (RFC 9207).
    pub requires_issuer: bool,
}

/// The query with which the authorization server sends the browser back to us.
struct AuthorizationResponse {
    issuer: Option<String>,
    code: Option<String>,
    error: ErrorDocument,
}

impl AuthorizationResponse {
    /// Returns `None` unless the query has our `state`. Of a repeated parameter, the last counts.
    fn parse(query: &str, state: &str) -> Option<Self> {
        let mut parameters: HashMap<String, String> =
            form_urlencoded::parse(query.trim().as_bytes())
                .into_owned()
                .collect();
        if parameters.get("state")? != state {
            return None;
        }

        Some(Self {
            issuer: parameters.remove("iss"),
            code: parameters.remove("code"),
            error: ErrorDocument {
                error: parameters.remove("error").unwrap_or_default(),
                error_description: parameters.remove("error_description").unwrap_or_default(),
            },
        })
    }

    fn into_code(self, request: &AuthorizationAttempt) -> Result<String, LoginError> {
        // This check comes first, because another issuer's error must not even be shown.
        let is_from_issuer = match &self.issuer {
            Some(issuer) => *issuer == request.login.issuer,
            None => !request.requires_issuer,
        };
        if !is_from_issuer {
            return Err(LoginError::WrongIssuer {
                expected: request.login.issuer.clone(),
            });
        }

        self.code
            .ok_or_else(|| LoginError::AuthorizationRefused(self.error.summary()))
    }
}

impl PendingLogin {
    /// Waits for the browser to come back, and stores the login.
    ///
    /// A browser on another machine cannot reach us. Its user can paste the address that it was
    /// sent to instead, which `pasted` then yields.
    pub async fn finish(self, pasted: impl Future<Output = String>) -> Result<(), String> {
        let Self {
            url: _,
            ticket,
            listener,
            port_marker: _held_until_the_end,
            request,
        } = self;

        let outcome = match wait_for_response(listener, &request.state, pasted).await {
            Ok(response) => redeem(&ticket, &request, response).await,
            Err(error) => Err(error),
        };

        match outcome {
            Ok(()) => {
                ticket.exited("logged in");
                Ok(())
            }
            Err(error) => {
                let message = error.to_string();
                ticket.exited(&message);
                Err(message)
            }
        }
    }
}

async fn wait_for_response(
    listener: TcpListener,
    state: &str,
    pasted: impl Future<Output = String>,
) -> Result<AuthorizationResponse, LoginError> {
    let (sender, mut receiver) = mpsc::channel(1);
    let expected_state = state.to_owned();
    let respond = move |request: Request<_>| {
        let query = request.uri().query().unwrap_or_default();
        let page = match AuthorizationResponse::parse(query, &expected_state) {
            Some(response) => {
                // Only the first response is used.
                let _ = sender.try_send(response);
                site::response(StatusCode::OK, site::PLAIN_TEXT, ACCEPTED_PAGE)
            }
            None => site::response(StatusCode::BAD_REQUEST, site::PLAIN_TEXT, REJECTED_PAGE),
        };
        ready(page)
    };

    tokio::select! {
        Some(response) = receiver.recv() => Ok(response),
        address = pasted => {
            let (_, query) = address.split_once('?').unwrap_or_default();
            AuthorizationResponse::parse(query, state).ok_or(LoginError::WrongAddressPasted)
        }
        () = tokio::time::sleep(USER_TIMEOUT) => Err(LoginError::TimedOut),
        never = site::serve(listener, respond) => match never {},
    }
}

/// Exchanges the response's code for tokens, records the login, and stores it.
async fn redeem(
    ticket: &Ticket<Arc<LoginAccount>>,
    request: &AuthorizationAttempt,
    response: AuthorizationResponse,
) -> Result<(), LoginError> {
    let account = ticket.action();
    let code = response.into_code(request)?;

    let grant = TokenGrant::AuthorizationCode {
        code: &code,
        redirect_uri: &request.redirect_uri,
        verifier: &request.verifier,
    };
    let http = account.http_client(ticket);
    let login = request.login.exchange(&http, grant).await?;

    let record = Record::Login(LoginRecord {
        event: LoginEvent::LoggedIn,
        server: account.server.clone(),
        principal: account.principal.clone(),
        issuer: Some(login.issuer.clone()),
        scopes: Some(login.scopes.clone()),
    });
    ticket.record(&record).await?;

    // The login may be in the store even if a later step of saving it failed.
    let saved = account.save_new_login(&login).await;
    account.mark_in_use();
    saved.map_err(LoginError::NotStored)
}
