//! Credentials that work only once: the owner's code, an app's authorization code, and its refresh
//! token.
//!
//! The store holds only their digests. If an app's code or refresh token is used a second time,
//! two parties have it, and its grant is revoked.

use std::io;
use std::time::{Duration, SystemTime};

use ravenclaws_protocol::{pkce_challenge, random, sha256_hex};
use ravenclaws_store::IfExists;
use serde::{Deserialize, Serialize};

use super::tokens::InvalidToken;
use super::{AccessGrant, Grants, TokenError, TokenKind};

const EXPIRING_FOLDER: &str = "access/passing";

/// It has no characters that look alike.
const OWNER_CODE_ALPHABET: &[u8; 32] = b"23456789ABCDEFGHJKLMNPQRSTUVWXYZ";
/// This many characters hold 60 bits.
const OWNER_CODE_LENGTH: usize = 12;
/// The code is shown in groups of this many characters.
const OWNER_CODE_GROUP_LENGTH: usize = 4;
const OWNER_CODE_LIFETIME: Duration = Duration::from_secs(600);

const AUTHORIZATION_CODE_BYTES: usize = 32;
const AUTHORIZATION_CODE_LIFETIME: Duration = Duration::from_secs(300);

/// A second use within this time is refused, but is not taken for theft, because an app may send
/// one request twice at once.
const REPLAY_GRACE: Duration = Duration::from_secs(10);

/// What an authorization code stands for: access that the owner has approved, and that the app has
/// not collected yet.
#[derive(Serialize, Deserialize)]
pub struct AuthorizationCode {
    pub grant: AccessGrant,
    /// The app's PKCE `code_challenge`.
    pub challenge: String,
}

/// Why an authorization code or a refresh token was not accepted.
pub enum RedeemError {
    Store(io::Error),
    Invalid(InvalidGrant),
    /// Two parties have the code or the token, so this grant has been revoked.
    Replayed(Box<AccessGrant>),
}

/// What is wrong with an authorization code or a refresh token, as the app is told.
#[derive(Debug, thiserror::Error)]
pub enum InvalidGrant {
    #[error("the code is unknown, has expired, or is for another client or verifier")]
    UnknownCode,
    #[error("the token is another client's")]
    WrongClient,
    #[error("it was used already")]
    AlreadyUsed,
    #[error(transparent)]
    Token(InvalidToken),
}

impl From<io::Error> for RedeemError {
    fn from(error: io::Error) -> Self {
        Self::Store(error)
    }
}

impl From<TokenError> for RedeemError {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::Store(error) => Self::Store(error),
            TokenError::Invalid(invalid) => Self::Invalid(InvalidGrant::Token(invalid)),
        }
    }
}

impl Grants<'_> {
    /// Makes a code with which the owner proves who they are on the approval page.
    pub async fn new_owner_code(&self) -> io::Result<String> {
        let store = self.0;
        store.sweep(EXPIRING_FOLDER).await?;

        let code = random_owner_code()?;
        let name = owner_code_entry(&code);
        store
            .put(&name, &true, OWNER_CODE_LIFETIME, IfExists::Replace)
            .await?;
        Ok(code)
    }

    /// Uses up an owner's code. Returns whether it was valid.
    pub async fn take_owner_code(&self, typed: &str) -> io::Result<bool> {
        let entry = self.0.take::<bool>(&owner_code_entry(typed)).await?;
        Ok(entry.is_some())
    }

    /// Stores what the owner has approved, and returns the code with which the app collects it.
    pub async fn issue_code(&self, approved: &AuthorizationCode) -> io::Result<String> {
        let code = hex::encode(random::<AUTHORIZATION_CODE_BYTES>()?);
        let name = authorization_code_entry(&code);
        let lifetime = AUTHORIZATION_CODE_LIFETIME;
        self.0
            .put(&name, approved, lifetime, IfExists::Replace)
            .await?;
        Ok(code)
    }

    /// Uses up an authorization code. The grant that is returned has not been added to the store.
    pub async fn redeem_code(
        &self,
        code: &str,
        verifier: &str,
        is_for_client: impl Fn(&AccessGrant) -> bool,
    ) -> Result<AccessGrant, RedeemError> {
        let name = authorization_code_entry(code);
        let Some(approved) = self.0.get::<AuthorizationCode>(&name).await? else {
            return Err(RedeemError::Invalid(InvalidGrant::UnknownCode));
        };
        if approved.challenge != pkce_challenge(verifier) || !is_for_client(&approved.grant) {
            return Err(RedeemError::Invalid(InvalidGrant::UnknownCode));
        }

        self.spend(code, AUTHORIZATION_CODE_LIFETIME, approved.grant)
            .await
    }

    /// Uses up a refresh token, and returns its grant.
    pub async fn redeem_refresh_token(
        &self,
        token: &str,
        resource: &str,
        is_for_client: impl Fn(&AccessGrant) -> bool,
    ) -> Result<AccessGrant, RedeemError> {
        let token = self
            .verify_token(token, TokenKind::Refresh, resource)
            .await?;
        if !is_for_client(&token.grant) {
            return Err(RedeemError::Invalid(InvalidGrant::WrongClient));
        }

        // The nonce is random hex. Sweeping one time in sixteen keeps the folder small enough.
        if token.nonce.starts_with('0') {
            self.0.sweep(EXPIRING_FOLDER).await?;
        }

        let time_left = token
            .expires
            .and_then(|expires| expires.duration_since(SystemTime::now()).ok())
            .unwrap_or_default();
        let credential = format!("{} {}", token.grant.id, token.nonce);
        self.spend(&credential, time_left, token.grant).await
    }

    /// Marks `credential` as used for the time in which it could still be presented. Only the
    /// first use gets `grant` back.
    async fn spend(
        &self,
        credential: &str,
        time_left: Duration,
        grant: AccessGrant,
    ) -> Result<AccessGrant, RedeemError> {
        let store = self.0;
        let name = entry_name("spent", credential);
        let lifetime = time_left + REPLAY_GRACE;
        let is_first_use = store
            .put(&name, &SystemTime::now(), lifetime, IfExists::Keep)
            .await?;
        if is_first_use {
            return Ok(grant);
        }

        if let Some(first_use) = store.get::<SystemTime>(&name).await?
            && first_use.elapsed().unwrap_or_default() < REPLAY_GRACE
        {
            return Err(RedeemError::Invalid(InvalidGrant::AlreadyUsed));
        }

        self.revoke(&grant.id).await?;
        Err(RedeemError::Replayed(Box::new(grant)))
    }
}

fn random_owner_code() -> io::Result<String> {
    let characters = random::<OWNER_CODE_LENGTH>()?.map(|byte| {
        let index = usize::from(byte) % OWNER_CODE_ALPHABET.len();
        char::from(OWNER_CODE_ALPHABET[index])
    });
    let groups: Vec<String> = characters
        .chunks(OWNER_CODE_GROUP_LENGTH)
        .map(String::from_iter)
        .collect();
    Ok(groups.join("-"))
}

/// A person types this code, so its case, hyphens and spaces do not matter.
fn owner_code_entry(typed: &str) -> String {
    let code = typed.to_ascii_uppercase().replace(['-', ' '], "");
    entry_name("owner", &code)
}

fn authorization_code_entry(code: &str) -> String {
    entry_name("code", code)
}

fn entry_name(kind: &str, credential: &str) -> String {
    format!("{EXPIRING_FOLDER}/{kind}-{}", sha256_hex(credential))
}
