//! Checks the bearer token of a request.
//!
//! A request with a valid token gets an [`Authenticated`], which ends when its access is revoked.
//! The store is asked for every request. If it cannot be read, the request is refused.

mod authenticated;
mod revocation_watch;

use std::sync::Arc;

pub(super) use authenticated::Authenticated;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue, ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::{HeaderMap, Request, StatusCode};
use ravenclaws_config::http::HttpConfig;
use ravenclaws_net::site;
use ravenclaws_policy::LaunchKind;
use ravenclaws_protocol::Principal;
use ravenclaws_store::Store;
use revocation_watch::RevocationWatch;
use serde_json::json;
use url::Url;

use super::reply::{ErrorResponse, refusal};
use crate::access::{
    Grants, IdentityProvider, InvalidJwt, InvalidToken, JwtError, Revocations, TokenError,
    TokenKind, is_grant_token,
};
use crate::egress::HttpClient;
use crate::front::Front;
use crate::instance::Instance;

pub(super) const RESOURCE_METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
const RETRY_AFTER_SECS: &str = "1";

/// Why a request is not authenticated, as its client is told.
#[derive(Debug, thiserror::Error)]
enum AuthenticationError {
    #[error("this needs a bearer token")]
    NoToken,
    #[error(transparent)]
    InvalidToken(InvalidToken),
    #[error(transparent)]
    InvalidJwt(InvalidJwt),
    #[error("the owner of this server has revoked the token's principal")]
    UserRevoked,
    #[error("the token was revoked, or has expired")]
    AccessEnded,
    #[error("the token lacks a scope")]
    MissingScope,
    // The store's own errors name its address, which is not a stranger's business.
    #[error("the state store cannot be read")]
    StoreUnreadable,
    #[error("the state store cannot be written")]
    StoreUnwritable,
    #[error("the identity provider's keys cannot be fetched")]
    KeysUnavailable,
}

impl From<TokenError> for AuthenticationError {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::Store(_) => Self::StoreUnreadable,
            TokenError::Invalid(invalid) => Self::InvalidToken(invalid),
        }
    }
}

impl From<JwtError> for AuthenticationError {
    fn from(error: JwtError) -> Self {
        match error {
            JwtError::KeysUnavailable => Self::KeysUnavailable,
            JwtError::Invalid(invalid) => Self::InvalidJwt(invalid),
        }
    }
}

/// Authenticates the requests to one address.
pub(super) struct Authenticator {
    pub config: HttpConfig,
    /// The origin at which clients reach us.
    pub origin: String,
    /// The URL of our `/mcp`, which OAuth calls the resource.
    pub resource: String,
    provider: Option<IdentityProvider>,
    revocations: RevocationWatch,
}

impl Authenticator {
    pub fn new(config: HttpConfig, origin: String) -> Self {
        let resource = format!("{origin}/mcp");
        let provider = config
            .jwt
            .as_ref()
            .map(|jwt| IdentityProvider::new(jwt, &resource));
        Self {
            config,
            origin,
            resource,
            provider,
            revocations: RevocationWatch::new(),
        }
    }

    /// Checks a request's `Host` and `Origin`.
    pub fn check_origin<B>(&self, request: &Request<B>) -> Result<(), &'static str> {
        let headers = request.headers();

        // A proxy may send any `Host`.
        let is_our_host = |host| self.is_our_host(header_text(host));
        if !self.config.is_behind_proxy && !headers.get(HOST).is_some_and(is_our_host) {
            return site::check_local(request)
                .map_err(|_| "the `Host` is not that of [http] public_url");
        }

        // A page of another origin has no credentials of ours, but it is refused all the same.
        if let Some(origin) = headers.get(ORIGIN)
            && !header_text(origin).eq_ignore_ascii_case(&self.origin)
        {
            return Err("the `Origin` is not this address");
        }
        Ok(())
    }

    fn is_our_host(&self, host: &str) -> bool {
        let (_scheme, authority) = self.origin.split_once("://").unwrap_or_default();
        let host = host.strip_suffix(":443").unwrap_or(host);
        host.eq_ignore_ascii_case(authority)
    }

    /// Finds out whose bearer token a request has.
    pub async fn authenticate(
        &self,
        instance: &Instance,
        headers: &HeaderMap,
    ) -> Result<Authenticated, ErrorResponse> {
        let Some(token) = bearer_token(headers) else {
            return Err(self.error_response(&AuthenticationError::NoToken));
        };

        let outcome = match &self.provider {
            Some(provider) if !is_grant_token(token) => {
                self.authenticate_user(instance, provider, token).await
            }
            _ => self.authenticate_grant(&instance.shared.store, token).await,
        };
        outcome.map_err(|error| self.error_response(&error))
    }

    /// Authenticates an app or a named token.
    async fn authenticate_grant(
        &self,
        store: &Store,
        token: &str,
    ) -> Result<Authenticated, AuthenticationError> {
        let checked_at = self.revocations.listing_count();
        let token = Grants(store)
            .verify_token(token, TokenKind::Access, &self.resource)
            .await?;

        let (principal, revoked) = self.revocations.watch_grant(token.grant, checked_at);
        Ok(Authenticated::new(principal, revoked, token.expires))
    }

    /// Authenticates a user of the identity provider.
    async fn authenticate_user(
        &self,
        instance: &Instance,
        provider: &IdentityProvider,
        token: &str,
    ) -> Result<Authenticated, AuthenticationError> {
        let client = async || http_client(instance, &provider.configured_urls()).await;
        let jwt = Box::pin(provider.verify(token, client)).await?;
        if !jwt.has_required_scopes {
            return Err(AuthenticationError::MissingScope);
        }

        let stored = Revocations(&instance.shared.store);
        let checked_at = self.revocations.listing_count();
        let Ok(revocation) = stored.find(&jwt.principal.name).await else {
            return Err(AuthenticationError::StoreUnreadable);
        };
        if let Some(revocation) = &revocation
            && revocation.refuses(jwt.issued)
        {
            return Err(AuthenticationError::UserRevoked);
        }
        let principal = Arc::new(Principal {
            tenure: revocation.map(|revocation| revocation.tenure),
            ..jwt.principal
        });

        if !self.revocations.watches_user(&principal) {
            let noted = stored.note_seen(&principal.name).await;
            noted.map_err(|_| AuthenticationError::StoreUnwritable)?;
        }
        let revoked = self.revocations.watch_user(&principal, checked_at);
        Ok(Authenticated::new(principal, revoked, Some(jwt.expires)))
    }

    /// Ends the access of the grants and the users that have been revoked, and whatever runs for
    /// them.
    pub async fn apply_revocations(&self, front: &Front) {
        let shared = &front.instance.shared;
        for revoked in self.revocations.take_revoked(&shared.store).await {
            revoked.is_revoked.send_replace(true);
            shared.dismiss(&revoked.principal);
            front.parked.cancel_calls_of(&revoked.principal);
        }
    }

    /// The response to a request whose access ended before it was answered.
    pub fn access_ended(&self) -> ErrorResponse {
        self.error_response(&AuthenticationError::AccessEnded)
    }

    fn error_response(&self, error: &AuthenticationError) -> ErrorResponse {
        let why = error.to_string();
        match error {
            AuthenticationError::NoToken => self.challenge(StatusCode::UNAUTHORIZED, None, &why),
            AuthenticationError::InvalidToken(_)
            | AuthenticationError::InvalidJwt(_)
            | AuthenticationError::UserRevoked
            | AuthenticationError::AccessEnded => {
                self.challenge(StatusCode::UNAUTHORIZED, Some("invalid_token"), &why)
            }
            AuthenticationError::MissingScope => {
                self.challenge(StatusCode::FORBIDDEN, Some("insufficient_scope"), &why)
            }
            AuthenticationError::StoreUnreadable
            | AuthenticationError::StoreUnwritable
            | AuthenticationError::KeysUnavailable => temporarily_unavailable(&why),
        }
    }

    /// A refusal whose `WWW-Authenticate` tells the client where to get a token.
    fn challenge(&self, status: StatusCode, error_code: Option<&str>, why: &str) -> ErrorResponse {
        let metadata_url = format!("{}{RESOURCE_METADATA_PATH}/mcp", self.origin);
        let mut challenge = format!(r#"Bearer resource_metadata="{metadata_url}""#);
        if let Some(code) = error_code {
            challenge += &format!(r#", error="{code}", error_description="{why}""#);
        }
        let scopes = self.required_scopes().join(" ");
        if !scopes.is_empty() {
            challenge += &format!(r#", scope="{scopes}""#);
        }

        let mut response = refusal(status, why);
        if let Ok(challenge) = challenge.parse() {
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response
    }

    /// The scopes that a JWT must have.
    pub fn required_scopes(&self) -> &[String] {
        match &self.config.jwt {
            Some(jwt) => &jwt.scopes,
            None => &[],
        }
    }
}

/// A client for our own requests about credentials. It may reach public hosts, and the origins of
/// the `configured_urls`.
pub(super) async fn http_client(
    instance: &Instance,
    configured_urls: &[Url],
) -> Result<HttpClient, String> {
    let gate = instance.gate();
    let details = json!({"errand": "credentials"});
    let ticket = gate
        .launcher
        .endpoint(LaunchKind::Credentials, configured_urls, details)
        .await
        .map_err(|error| error.to_string())?;

    let client = HttpClient::new(&ticket, *ticket.action(), &gate.planner.policy.hosts);
    ticket.exited("handed over");
    Ok(client)
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let authorization = headers.get(AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = authorization.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("bearer") {
        return None;
    }
    Some(token.trim())
}

/// A header's value, which is empty unless it is visible ASCII.
fn header_text(value: &HeaderValue) -> &str {
    value.to_str().unwrap_or_default()
}

fn temporarily_unavailable(why: &str) -> ErrorResponse {
    let why = format!("credentials cannot be checked now: {why}");
    let mut response = refusal(StatusCode::SERVICE_UNAVAILABLE, &why);
    let seconds = HeaderValue::from_static(RETRY_AFTER_SECS);
    response.headers_mut().insert(RETRY_AFTER, seconds);
    response
}
