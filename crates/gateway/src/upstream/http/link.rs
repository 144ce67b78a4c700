//! Sends HTTP requests to one server, with its configured headers, its login and its session.
//!
//! A redirect is followed only within the origin, so credentials never go to another.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, StatusCode};
use ravenclaws_audit::{Recorder, TicketRef};
use ravenclaws_config::RemoteEndpoint;
use ravenclaws_protocol::text::truncate;
use reqwest::Response;
use tokio::time::timeout;
use url::Url;

use super::session::UpstreamSession;
use super::tokens::SentTokens;
use super::{Post, is_auth_refusal, network_error, status_error};
use crate::diagnostics::{self, Party};
use crate::login::LoginAccount;
use crate::upstream::{Connection, ServerSettings, TransportError};

const MAX_REDIRECTS: usize = 3;
const MAX_QUOTED_PATH_BYTES: usize = 200;
/// How long we wait to deliver a frame that has no reply.
const DELIVERY_WAIT: Duration = Duration::from_secs(10);
/// How long we wait for a server to end its session.
const END_SESSION_WAIT: Duration = Duration::from_millis(500);

/// An HTTP request, before the link has added its own headers.
#[derive(Clone)]
pub(super) struct LinkRequest {
    pub method: Method,
    pub headers: HeaderMap,
    /// One frame, or nothing.
    pub body: Bytes,
    /// Whether the headers of the current session are added.
    pub in_session: bool,
}

impl LinkRequest {
    /// A request in the current session that has no body.
    pub fn without_body(method: Method) -> Self {
        Self {
            method,
            headers: HeaderMap::new(),
            body: Bytes::new(),
            in_session: true,
        }
    }

    /// The request that carries `post` in the current session.
    pub fn post(post: &Post<'_>) -> Self {
        Self {
            method: Method::POST,
            headers: post.headers(),
            body: post.body.clone(),
            in_session: true,
        }
    }
}

/// Why an HTTP request has no response that we can use.
pub(super) enum HttpSendError {
    Network(reqwest::Error),
    /// The login, or a redirect that is not followed, stands in the way.
    Refused(TransportError),
}

impl HttpSendError {
    fn refused(why: String) -> Self {
        Self::Refused(why.into())
    }
}

/// The way to one server at a URL.
pub struct HttpLink {
    pub session: UpstreamSession,
    pub(super) tokens: SentTokens,
    settings: Arc<ServerSettings>,
    client: reqwest::Client,
    url: Url,
    /// The headers from the server's entry in the config.
    configured_headers: HeaderMap,
    recorder: Recorder,
    /// Where an HTTP+SSE server takes messages.
    sse_endpoint: OnceLock<Url>,
}

impl HttpLink {
    /// `client` must be the one that was made for this ticket's address.
    pub fn new(
        client: reqwest::Client,
        ticket: TicketRef<'_, RemoteEndpoint>,
        settings: &Arc<ServerSettings>,
    ) -> Arc<Self> {
        let remote = ticket.action();
        let mut configured_headers = HeaderMap::new();
        for (name, value) in &remote.headers {
            if let Ok(name) = HeaderName::try_from(name)
                && let Ok(mut value) = HeaderValue::try_from(value)
            {
                value.set_sensitive(true);
                configured_headers.append(name, value);
            }
        }
        Arc::new(Self {
            session: UpstreamSession::default(),
            tokens: SentTokens::default(),
            settings: settings.clone(),
            client,
            url: remote.url.clone(),
            configured_headers,
            recorder: Recorder::clone(&ticket),
            sse_endpoint: OnceLock::new(),
        })
    }

    /// Whether all that the server says comes on one stream, as in HTTP+SSE.
    pub fn is_single_stream(&self) -> bool {
        self.sse_endpoint.get().is_some()
    }

    /// Sends all later requests to the endpoint that an HTTP+SSE server has named. Fails if that is
    /// at another origin.
    pub(super) fn set_sse_endpoint(&self, endpoint: Url) -> Result<(), TransportError> {
        if endpoint.origin() != self.url.origin() {
            let origin = endpoint.origin().ascii_serialization();
            let why =
                format!("it wants messages sent to {origin}, which is not the origin of its `url`");
            return Err(why.into());
        }
        let _ = self.sse_endpoint.set(endpoint);
        Ok(())
    }

    /// Sends a frame that has no reply. A failure is ignored.
    pub async fn deliver(&self, post: Post<'_>) {
        let _ = timeout(DELIVERY_WAIT, self.send(LinkRequest::post(&post))).await;
    }

    /// Tells the server that our session is over, if there is one.
    pub async fn end_session(&self) {
        if self.session.id().is_some() {
            let request = LinkRequest::without_body(Method::DELETE);
            let _ = timeout(END_SESSION_WAIT, self.send(request)).await;
        }
    }

    /// Like [`Self::send`], but closes `connection` if the server cannot be reached, so that it is
    /// connected to anew.
    pub(super) async fn send_or_close(
        &self,
        connection: &Connection,
        request: LinkRequest,
    ) -> Result<Response, TransportError> {
        let error = match self.send(request).await {
            Ok(response) => return Ok(response),
            Err(HttpSendError::Refused(error)) => return Err(error),
            Err(HttpSendError::Network(error)) => error,
        };
        let is_unreachable = error.is_connect();
        let error = network_error(error);
        if is_unreachable {
            connection.close(&format!("it cannot be reached: {error}"));
        }
        Err(connection.close_reason().unwrap_or(error))
    }

    /// Sends a request, with the login's token if there is one.
    pub(super) async fn send(&self, request: LinkRequest) -> Result<Response, HttpSendError> {
        if !request.body.is_empty() {
            diagnostics::sent(Party::Server(&self.settings.name), &request.body);
        }
        let Some(account) = &self.settings.account else {
            return self.follow_redirects(request).await;
        };

        let token = account.access_token(&self.recorder, None).await;
        let mut token = token.map_err(HttpSendError::refused)?.unwrap_or_default();
        let mut response = self.send_with_token(request.clone(), &token).await?;
        // A request that is refused for its token never ran, so it is sent once more if there is a
        // newer token.
        if response.status() == StatusCode::UNAUTHORIZED {
            let newer = account.access_token(&self.recorder, Some(&token)).await;
            if let Some(newer) = newer.map_err(HttpSendError::refused)?
                && newer != token
            {
                drop(response);
                token = newer;
                response = self.send_with_token(request, &token).await?;
            }
        }

        if is_auth_refusal(response.status()) {
            return explain_auth_refusal(account, response, &token).await;
        }
        Ok(response)
    }

    /// An empty `token` stands for none.
    async fn send_with_token(
        &self,
        mut request: LinkRequest,
        token: &str,
    ) -> Result<Response, HttpSendError> {
        if !token.is_empty()
            && let Ok(mut value) = HeaderValue::try_from(format!("Bearer {token}"))
        {
            value.set_sensitive(true);
            request.headers.insert(header::AUTHORIZATION, value);
            self.tokens.remember(token);
        }
        self.follow_redirects(request).await
    }

    /// Follows a redirect only within the origin, and only one that keeps the method.
    async fn follow_redirects(&self, mut request: LinkRequest) -> Result<Response, HttpSendError> {
        request.headers.extend(self.configured_headers.clone());
        if request.in_session {
            self.session.add_headers(&mut request.headers);
        }

        let mut url = self.sse_endpoint.get().unwrap_or(&self.url).clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut builder = self
                .client
                .request(request.method.clone(), url.clone())
                .headers(request.headers.clone());
            if !request.body.is_empty() {
                builder = builder.body(request.body.clone());
            }
            let response = builder.send().await.map_err(HttpSendError::Network)?;
            let Some(target) = redirect_target(&response, &url) else {
                return Ok(response);
            };

            let keeps_method = request.method == Method::GET
                || matches!(
                    response.status(),
                    StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
                );
            if target.origin() != url.origin() || !keeps_method {
                return Err(unfollowed_redirect(&target));
            }
            url = target;
        }
        Err(HttpSendError::refused(format!(
            "it redirects more than {MAX_REDIRECTS} times"
        )))
    }
}

fn redirect_target(response: &Response, base: &Url) -> Option<Url> {
    if !response.status().is_redirection() {
        return None;
    }
    let location = response.headers().get(header::LOCATION)?.to_str().ok()?;
    base.join(location).ok()
}

fn unfollowed_redirect(target: &Url) -> HttpSendError {
    let origin = target.origin().ascii_serialization();
    let path = truncate(target.path(), MAX_QUOTED_PATH_BYTES);
    HttpSendError::refused(format!(
        "it redirects to {origin}{path}, which is not followed; if that is right, make it its `url`"
    ))
}

/// Turns a 401 or a 403 into an error that says what the user can do. Its body is left out, since
/// it may quote the token. The response is kept only if no token was sent and no login would help.
async fn explain_auth_refusal(
    account: &LoginAccount,
    response: Response,
    sent_token: &str,
) -> Result<Response, HttpSendError> {
    let status = response.status();
    let challenges: Vec<&str> = response
        .headers()
        .get_all(header::WWW_AUTHENTICATE)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .collect();
    let challenge = challenges.join(", ");

    let error = match account.handle_challenge(status.as_u16(), &challenge).await {
        Some(advice) => {
            TransportError::http(status, format!("it answered HTTP {status}; {advice}"))
        }
        None if sent_token.is_empty() => return Ok(response),
        None => status_error(status, b""),
    };
    Err(HttpSendError::Refused(error))
}
