//! JWTs from the team's identity provider.
//!
//! A token is accepted only if one of the provider's published keys has signed it, if it names the
//! configured issuer and audience, and if it has an expiry that has not passed.

mod claims;
mod keys;
mod lenient;

use std::sync::Arc;

use claims::VerifiedJwt;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, Validation};
use keys::KeyCache;
use ravenclaws_config::http::JwtConfig;
use serde_json::Value;
use url::Url;

use crate::egress::HttpClient;

/// How far the provider's clock may differ from ours.
const CLOCK_SKEW_SECS: u64 = 5;

/// Why a JWT was not accepted.
#[derive(Debug)]
pub enum JwtError {
    /// The provider's keys cannot be fetched, so nothing is known of the token.
    KeysUnavailable,
    Invalid(InvalidJwt),
}

impl From<InvalidJwt> for JwtError {
    fn from(invalid: InvalidJwt) -> Self {
        Self::Invalid(invalid)
    }
}

/// What is wrong with a JWT, as its bearer is told.
#[derive(Debug, thiserror::Error)]
pub enum InvalidJwt {
    #[error("the token is not a signed JWT")]
    Malformed,
    #[error("the token is not signed by the identity provider")]
    BadSignature,
    #[error("the token has expired")]
    Expired,
    #[error("the token is not valid yet")]
    NotYetValid,
    #[error("the token is for another audience")]
    WrongAudience,
    #[error("the token is from another issuer")]
    WrongIssuer,
    #[error("the token lacks exp, iss or aud")]
    MissingClaim,
    #[error("the token's email is not verified")]
    UnverifiedEmail,
    #[error(
        "the token's groups are not a list of at most {} names",
        claims::MAX_GROUPS
    )]
    UnusableGroups,
    #[error("the token names no principal that can be used")]
    UnusablePrincipal,
    #[error("the token's exp is no time")]
    UnusableExpiry,
}

/// Verifies the tokens of one identity provider.
pub struct IdentityProvider {
    config: JwtConfig,
    audience: String,
    keys: Arc<KeyCache>,
}

impl IdentityProvider {
    /// Unless the config names an audience, tokens must be for `resource`.
    pub fn new(config: &JwtConfig, resource: &str) -> Self {
        Self {
            config: config.clone(),
            audience: config.audience.as_deref().unwrap_or(resource).into(),
            keys: Arc::new(KeyCache::new(config)),
        }
    }

    /// The provider's URLs that the config names. Keys may be fetched from their origins even if
    /// those are not public.
    pub fn configured_urls(&self) -> Vec<Url> {
        let mut urls = Vec::new();
        if let Some(jwks_url) = &self.config.jwks_url {
            urls.push(jwks_url.clone());
        }
        if let Ok(issuer) = self.config.issuer.parse() {
            urls.push(issuer);
        }
        urls
    }

    /// Verifies `token`. `http_client` is called only if the provider's keys must be fetched.
    pub async fn verify(
        &self,
        token: &str,
        http_client: impl AsyncFnOnce() -> Result<HttpClient, String>,
    ) -> Result<VerifiedJwt, JwtError> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| InvalidJwt::Malformed)?;
        let Some(keys) = self.keys.get(header.kid.as_deref(), http_client).await else {
            return Err(JwtError::KeysUnavailable);
        };

        let validation = self.validation(header.alg);
        let mut invalid = InvalidJwt::BadSignature;
        for key in keys.iter().filter(|key| key.matches(&header)) {
            let error = match jsonwebtoken::decode::<Value>(token, &key.key, &validation) {
                Ok(decoded) => return Ok(claims::check(&decoded.claims, &self.config)?),
                Err(error) => error,
            };
            invalid = match error.kind() {
                ErrorKind::ExpiredSignature => InvalidJwt::Expired,
                ErrorKind::ImmatureSignature => InvalidJwt::NotYetValid,
                ErrorKind::InvalidAudience => InvalidJwt::WrongAudience,
                ErrorKind::InvalidIssuer => InvalidJwt::WrongIssuer,
                ErrorKind::MissingRequiredClaim(_) => InvalidJwt::MissingClaim,
                // Another key may have signed the token, and its reason is the more useful one.
                _ => continue,
            };
        }
        Err(invalid.into())
    }

    fn validation(&self, algorithm: Algorithm) -> Validation {
        let mut validation = Validation::new(algorithm);
        validation.set_issuer(&[&self.config.issuer]);
        validation.set_audience(&[&self.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.leeway = CLOCK_SKEW_SECS;
        validation.validate_nbf = true;
        validation
    }
}
