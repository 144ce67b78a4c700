//! A login as it is stored, and its requests to the token and revocation endpoints.
//!
//! The serde form of [`StoredLogin`] is a file format. The types here hold secrets, so none of them
//! implements `Debug`.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, SystemTime};

use ravenclaws_policy::redact::Redactor;
use serde::{Deserialize, Serialize};
use url::form_urlencoded::{Serializer, byte_serialize};

use super::documents::{self, ErrorDocument, TokenResponse};
use super::error::GrantError;
use crate::egress::{FetchError, HttpClient, JsonReply};

/// The version of the stored format.
pub(super) const FORMAT: u32 = 1;

/// A token is refreshed a tenth of its lifetime before it expires, but no earlier than this.
const MAX_REFRESH_MARGIN_SECS: u64 = 60;

/// The name and the value of a field in a form.
type FormField<'a> = (&'a str, &'a str);

/// How we identify ourselves to an authorization server.
#[derive(Clone, Serialize, Deserialize)]
#[serde(expecting = "struct Client")]
pub(super) struct ClientCredentials {
    pub id: String,
    pub secret: Option<String>,
    /// Whether the secret goes in the form, and not in a header.
    pub posts_secret: bool,
}

/// The tokens of one login, with all that is needed to refresh or revoke them.
#[derive(Clone, Serialize, Deserialize)]
#[serde(expecting = "struct Login")]
pub(super) struct StoredLogin {
    pub format: u32,
    pub issuer: String,
    pub token_endpoint: String,
    pub revocation_endpoint: Option<String>,
    pub resource: String,
    pub client: ClientCredentials,
    /// The scopes that were asked for. Fewer may have been granted.
    pub scopes: BTreeSet<String>,
    pub access_token: String,
    pub refresh_token: Option<String>,
    /// A time shortly before the access token expires.
    pub stale_at: Option<SystemTime>,
}

/// What is exchanged for tokens.
pub(super) enum TokenGrant<'a> {
    AuthorizationCode {
        code: &'a str,
        redirect_uri: &'a str,
        verifier: &'a str,
    },
    RefreshToken(&'a str),
}

impl<'a> TokenGrant<'a> {
    fn grant_type(&self) -> &'static str {
        match self {
            Self::AuthorizationCode { .. } => "authorization_code",
            Self::RefreshToken(_) => "refresh_token",
        }
    }

    fn parameters(&self) -> Vec<FormField<'a>> {
        match *self {
            Self::AuthorizationCode {
                code,
                redirect_uri,
                verifier,
            } => vec![
                ("code", code),
                ("redirect_uri", redirect_uri),
                ("code_verifier", verifier),
            ],
            Self::RefreshToken(token) => vec![("refresh_token", token)],
        }
    }
}

impl ClientCredentials {
    /// Posts a form, authenticated as this client.
    async fn post(
        &self,
        http: &HttpClient,
        url: &str,
        mut fields: Vec<FormField<'_>>,
    ) -> Result<JsonReply, FetchError> {
        let mut header_secret = None;
        match &self.secret {
            None => fields.push(("client_id", &self.id)),
            Some(secret) if self.posts_secret => {
                fields.push(("client_id", &self.id));
                fields.push(("client_secret", secret));
            }
            Some(secret) => header_secret = Some(secret),
        }
        let form = Serializer::new(String::new()).extend_pairs(fields).finish();

        http.fetch(url, |client, url| {
            let request = client
                .post(url)
                .header("content-type", "application/x-www-form-urlencoded")
                .body(form);
            match header_secret {
                Some(secret) => {
                    request.basic_auth(form_encode(&self.id), Some(form_encode(secret)))
                }
                None => request,
            }
        })
        .await
    }
}

impl StoredLogin {
    pub fn check_format(&self) -> io::Result<()> {
        if self.format != FORMAT {
            return Err(io::Error::other(
                "a newer ravenclaws stored it; upgrade this one",
            ));
        }
        Ok(())
    }

    /// Whether the access token has expired, or is about to.
    pub fn is_stale(&self) -> bool {
        self.stale_at.is_some_and(|time| time <= SystemTime::now())
    }

    /// Returns this login with the tokens that the token endpoint gives for `grant`.
    pub async fn exchange(
        &self,
        http: &HttpClient,
        grant: TokenGrant<'_>,
    ) -> Result<Self, GrantError> {
        let mut fields = vec![("grant_type", grant.grant_type())];
        fields.extend(grant.parameters());
        fields.push(("resource", &self.resource));
        let reply = self.client.post(http, &self.token_endpoint, fields).await?;

        let response: TokenResponse = documents::read(&reply.body);
        let access_token = match response.bearer_token() {
            Some(token) if reply.status.is_success() => token.to_owned(),
            _ => return Err(self.grant_error(&grant, &reply)),
        };

        Ok(Self {
            access_token,
            // A server that sends no new refresh token means the old one to stay in use.
            refresh_token: response.refresh_token.or(self.refresh_token.clone()),
            stale_at: response.expires_in.and_then(stale_time),
            ..self.clone()
        })
    }

    /// Describes a reply that has no usable token. The reply may quote the request, so the secrets
    /// that we sent are redacted.
    fn grant_error(&self, grant: &TokenGrant<'_>, reply: &JsonReply) -> GrantError {
        let mut secrets = Vec::new();
        for (_, value) in grant.parameters() {
            secrets.push(value.to_owned());
        }
        if let Some(secret) = &self.client.secret {
            secrets.push(secret.clone());
        }

        let response: ErrorDocument = documents::read(&reply.body);
        let report = Redactor::new(secrets)
            .redact_text(&response.report(reply.status))
            .into_owned();

        if response.is_final() {
            GrantError::Rejected(report)
        } else {
            GrantError::NoToken(report)
        }
    }

    /// Returns this login with new tokens, or without its refresh token if that was rejected. Any
    /// other failure is an error, so that an outage does not end a login.
    pub async fn refreshed(mut self, http: &HttpClient) -> Result<Self, GrantError> {
        let grant = TokenGrant::RefreshToken(self.refresh_token.as_deref().unwrap_or_default());
        match self.exchange(http, grant).await {
            Ok(refreshed) => Ok(refreshed),
            Err(GrantError::Rejected(_)) => {
                self.refresh_token = None;
                Ok(self)
            }
            Err(error) => Err(error),
        }
    }

    /// Asks the authorization server to end this login, and returns whether it did.
    pub async fn revoke(&self, http: &HttpClient) -> bool {
        let Some(url) = &self.revocation_endpoint else {
            return false;
        };

        let token = self.refresh_token.as_ref().unwrap_or(&self.access_token);
        let reply = self.client.post(http, url, vec![("token", token)]).await;
        reply.is_ok_and(|reply| reply.status.is_success())
    }
}

/// When a token that was issued just now should be refreshed.
fn stale_time(lifetime_secs: u64) -> Option<SystemTime> {
    let margin_secs = (lifetime_secs / 10).min(MAX_REFRESH_MARGIN_SECS);
    SystemTime::now().checked_add(Duration::from_secs(lifetime_secs - margin_secs))
}

/// OAuth encodes a client's id and secret as in a form before they go into a `Basic` header.
fn form_encode(text: &str) -> String {
    byte_serialize(text.as_bytes()).collect()
}
