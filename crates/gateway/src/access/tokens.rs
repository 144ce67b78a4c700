//! The bearer tokens of grants.
//!
//! ```text
//! rvc_GRANT_ID.KIND.EXPIRY.NONCE.MAC
//! ```
//!
//! The MAC covers everything before it, under the grant's secret. Until the MAC has been verified,
//! the only part of a token that is used is the id, to find the grant.

use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hmac::Mac;
use ravenclaws_protocol::random;

use super::{AccessGrant, Grants};

const TOKEN_PREFIX: &str = "rvc_";
const NONCE_BYTES: usize = 8;
/// The expiry of a token that does not expire. Any other is in seconds since the Unix epoch.
const NO_EXPIRY: u64 = 0;

/// What a token may be used for.
#[derive(Clone, Copy)]
pub enum TokenKind {
    Access,
    Refresh,
}

impl TokenKind {
    fn name(self) -> &'static str {
        match self {
            Self::Access => "access",
            Self::Refresh => "refresh",
        }
    }
}

/// A token that is genuine and has not expired, and whose grant exists.
pub struct VerifiedToken {
    pub grant: AccessGrant,
    /// Tells this token from the grant's others.
    pub nonce: String,
    pub expires: Option<SystemTime>,
}

/// Why a token was not accepted.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    /// Nothing is known of the token. The text may name the store's address, so a client must not
    /// be shown it.
    #[error(transparent)]
    Store(#[from] io::Error),
    #[error(transparent)]
    Invalid(#[from] InvalidToken),
}

/// What is wrong with a token, as its bearer is told.
#[derive(Debug, thiserror::Error)]
pub enum InvalidToken {
    #[error("the token is not one of ours, or was revoked")]
    Unknown,
    #[error("the token is of another kind")]
    WrongKind,
    #[error("the token has expired")]
    Expired,
    #[error("the token is for another address")]
    WrongResource,
}

/// Whether `token` claims to belong to a grant, and so is not a JWT.
pub fn is_grant_token(token: &str) -> bool {
    token.starts_with(TOKEN_PREFIX)
}

/// The parts of a token, none of which has been checked.
struct UnverifiedToken<'a> {
    /// Everything that the MAC covers.
    signed: &'a str,
    grant_id: &'a str,
    kind: &'a str,
    expiry: &'a str,
    nonce: &'a str,
    mac: &'a str,
}

impl<'a> UnverifiedToken<'a> {
    fn parse(token: &'a str) -> Option<Self> {
        let (signed, mac) = token.rsplit_once('.')?;
        let fields: Vec<&str> = signed.strip_prefix(TOKEN_PREFIX)?.split('.').collect();
        let [grant_id, kind, expiry, nonce] = fields[..] else {
            return None;
        };
        Some(Self {
            signed,
            grant_id,
            kind,
            expiry,
            nonce,
            mac,
        })
    }

    /// The comparison takes constant time.
    fn is_signed_by(&self, grant: &AccessGrant) -> io::Result<bool> {
        let given = hex::decode(self.mac).unwrap_or_default();
        Ok(grant.mac(self.signed)?.verify_slice(&given).is_ok())
    }

    fn expires(&self) -> Option<SystemTime> {
        let seconds: u64 = self.expiry.parse().ok()?;
        if seconds == NO_EXPIRY {
            return None;
        }
        UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
    }
}

impl AccessGrant {
    /// Makes a new token. Without a `lifetime`, it is valid for as long as the grant exists.
    pub fn issue_token(&self, kind: TokenKind, lifetime: Option<Duration>) -> io::Result<String> {
        let expiry = match lifetime {
            Some(lifetime) => {
                let now = SystemTime::now().duration_since(UNIX_EPOCH);
                (now.unwrap_or_default() + lifetime).as_secs()
            }
            None => NO_EXPIRY,
        };
        let nonce = hex::encode(random::<NONCE_BYTES>()?);

        let signed = format!("{TOKEN_PREFIX}{}.{}.{expiry}.{nonce}", self.id, kind.name());
        let mac = hex::encode(self.mac(&signed)?.finalize().into_bytes());
        Ok(format!("{signed}.{mac}"))
    }
}

impl Grants<'_> {
    /// Checks that `token` is a token of this `kind` that is valid at the URL `resource`.
    pub async fn verify_token(
        &self,
        token: &str,
        kind: TokenKind,
        resource: &str,
    ) -> Result<VerifiedToken, TokenError> {
        let token = UnverifiedToken::parse(token).ok_or(InvalidToken::Unknown)?;
        let Some(grant) = self.find(token.grant_id).await? else {
            return Err(InvalidToken::Unknown.into());
        };
        if !token.is_signed_by(&grant)? {
            return Err(InvalidToken::Unknown.into());
        }

        if token.kind != kind.name() {
            return Err(InvalidToken::WrongKind.into());
        }
        let expires = token.expires();
        if expires.is_some_and(|expires| expires <= SystemTime::now()) {
            return Err(InvalidToken::Expired.into());
        }
        if let Some(bound_to) = &grant.resource
            && bound_to != resource
        {
            return Err(InvalidToken::WrongResource.into());
        }

        Ok(VerifiedToken {
            grant,
            nonce: token.nonce.into(),
            expires,
        })
    }
}
