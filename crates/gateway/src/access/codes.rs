//! What is good only once: the owner's code, an app's authorization code, and its refresh token.

use std::io;
use std::time::{Duration, SystemTime};

use ravenclaws_protocol::{pkce_challenge, random, sha256_hex};
use ravenclaws_store::IfExists;
use serde::{Deserialize, Serialize};

use super::{Grant, Grants, Kind};

const PASSING: &str = "access/passing";
/// With no letters that look alike. Twelve of them are 60 bits.
const ALPHABET: &[u8; 32] = b"23456789ABCDEFGHJKLMNPQRSTUVWXYZ";
const OWNER_CODE_LIFE: Duration = Duration::from_secs(600);
const CODE_LIFE: Duration = Duration::from_secs(300);
/// An app that sends one request twice at once is refused the second time, but is not taken for a thief.
const GRACE: Duration = Duration::from_secs(10);

/// What the owner has said yes to, until the app comes for it.
#[derive(Serialize, Deserialize)]
pub struct Promise {
    pub grant: Grant,
    pub challenge: String,
}

pub enum Refused {
    Invalid(&'static str),
    /// Two parties have it, so this grant has been revoked.
    Replayed(Box<Grant>),
}

fn entry(kind: &str, secret: &str) -> String {
    format!("{PASSING}/{kind}-{}", sha256_hex(secret))
}

fn owner_entry(typed: &str) -> String {
    entry("owner", &typed.to_ascii_uppercase().replace(['-', ' '], ""))
}

impl Grants<'_> {
    /// With which the owner shows on the approval page that it is they.
    pub async fn new_owner_code(&self) -> io::Result<String> {
        self.0.sweep(PASSING).await?;
        let letters =
            random::<12>()?.map(|byte| char::from(ALPHABET[usize::from(byte) % ALPHABET.len()]));
        let code = letters
            .chunks(4)
            .map(String::from_iter)
            .collect::<Vec<_>>()
            .join("-");
        self.0
            .put(
                &owner_entry(&code),
                &true,
                OWNER_CODE_LIFE,
                IfExists::Replace,
            )
            .await
            .map(|_| code)
    }

    pub async fn take_owner_code(&self, typed: &str) -> io::Result<bool> {
        Ok(self.0.take::<bool>(&owner_entry(typed)).await?.is_some())
    }

    /// Returns the authorization code.
    pub async fn promise(&self, promise: &Promise) -> io::Result<String> {
        let code = hex::encode(random::<32>()?);
        self.0
            .put(&entry("code", &code), promise, CODE_LIFE, IfExists::Replace)
            .await
            .map(|_| code)
    }

    async fn spend(
        &self,
        secret: &str,
        life: Duration,
        grant: Grant,
    ) -> io::Result<Result<Grant, Refused>> {
        let name = entry("spent", secret);
        if self
            .0
            .put(&name, &SystemTime::now(), life + GRACE, IfExists::Keep)
            .await?
        {
            return Ok(Ok(grant));
        }
        if self
            .0
            .get::<SystemTime>(&name)
            .await?
            .is_some_and(|first| first.elapsed().unwrap_or_default() < GRACE)
        {
            return Ok(Err(Refused::Invalid("it was used already")));
        }
        self.revoke(&grant.id)
            .await
            .map(|()| Err(Refused::Replayed(grant.into())))
    }

    /// The grant is not yet added.
    pub async fn redeem(
        &self,
        code: &str,
        verifier: &str,
        is_for: impl Fn(&Grant) -> bool,
    ) -> io::Result<Result<Grant, Refused>> {
        let promise = self.0.get::<Promise>(&entry("code", code)).await?;
        match promise.filter(|it| it.challenge == pkce_challenge(verifier) && is_for(&it.grant)) {
            Some(Promise { grant, .. }) => self.spend(code, CODE_LIFE, grant).await,
            None => Ok(Err(Refused::Invalid(
                "the code is unknown, has expired, or is for another client or verifier",
            ))),
        }
    }

    pub async fn refresh(
        &self,
        token: &str,
        resource: &str,
        is_for: impl Fn(&Grant) -> bool,
    ) -> io::Result<Result<Grant, Refused>> {
        match self.open(token, Kind::Refresh, resource).await? {
            Ok(token) if is_for(&token.grant) => {
                // One time in sixteen is enough to keep the folder small.
                if token.nonce.starts_with('0') {
                    self.0.sweep(PASSING).await?;
                }
                let life = token
                    .until
                    .and_then(|until| until.duration_since(SystemTime::now()).ok())
                    .unwrap_or_default();
                self.spend(
                    &format!("{} {}", token.grant.id, token.nonce),
                    life,
                    token.grant,
                )
                .await
            }
            other => Ok(Err(Refused::Invalid(
                other.err().unwrap_or("the token is another client's"),
            ))),
        }
    }
}
