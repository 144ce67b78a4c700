//! The identity provider's users whom the owner has revoked.
//!
//! The provider may go on giving such a user tokens, so a revocation applies to the user's name
//! until the owner restores it.

use std::io;
use std::time::SystemTime;

use ravenclaws_protocol::{random, sha256_hex};
use ravenclaws_store::{IfExists, Store};
use serde::{Deserialize, Serialize};

const REVOKED_FOLDER: &str = "access/revoked";
/// Holds the users who have been admitted, so that a mistyped name is not taken for a user's.
const SEEN_FOLDER: &str = "access/seen";
const TENURE_BYTES: usize = 8;

/// A user's latest revocation, as the store holds it. It stays there after the user is restored.
#[derive(Serialize, Deserialize)]
pub struct Revocation {
    /// The user's name.
    pub principal: String,
    /// When the user was revoked.
    pub time: String,
    /// The user's tenure from then on, so that a restored user inherits nothing from before.
    pub tenure: String,
    pub is_restored: bool,
}

impl Revocation {
    /// Whether a token with this time of issue is refused. A token that was issued before the
    /// revocation stays invalid after the user is restored.
    pub fn refuses(&self, issued: Option<SystemTime>) -> bool {
        if !self.is_restored {
            return true;
        }
        let Some(issued) = issued else {
            return false;
        };
        match humantime::parse_rfc3339(&self.time) {
            Ok(revoked) => issued <= revoked,
            Err(_) => true,
        }
    }
}

/// The revocations in a store.
pub struct Revocations<'a>(pub &'a Store);

impl Revocations<'_> {
    /// The user's latest revocation, even if the user has been restored since.
    pub async fn find(&self, user: &str) -> io::Result<Option<Revocation>> {
        self.0.read_json(&revocation_entry(user)).await
    }

    /// Every user's latest revocation.
    pub async fn all(&self) -> io::Result<Vec<Revocation>> {
        let mut revocations = Vec::new();
        for name in self.0.names(REVOKED_FOLDER).await? {
            if let Some(revocation) = self.0.read_json(&name).await? {
                revocations.push(revocation);
            }
        }
        Ok(revocations)
    }

    /// Remembers that a user of this name has been admitted.
    pub async fn note_seen(&self, user: &str) -> io::Result<()> {
        let name = seen_entry(user);
        self.0.write(&name, user, IfExists::Replace).await
    }

    /// Whether a user of this name was ever admitted or revoked.
    pub async fn is_known_user(&self, user: &str) -> io::Result<bool> {
        if self.0.read(&seen_entry(user)).await?.is_some() {
            return Ok(true);
        }
        Ok(self.find(user).await?.is_some())
    }

    /// Refuses all of the user's tokens, and starts a new tenure for the name.
    pub async fn revoke(&self, user: &str) -> io::Result<()> {
        let tenure = hex::encode(random::<TENURE_BYTES>()?);
        let revocation = Revocation {
            principal: user.into(),
            time: ravenclaws_audit::now(),
            tenure,
            is_restored: false,
        };
        self.save(&revocation).await
    }

    /// Accepts the user's tokens again, except those that were issued before the revocation.
    pub async fn restore(&self, mut revocation: Revocation) -> io::Result<()> {
        revocation.is_restored = true;
        self.save(&revocation).await
    }

    async fn save(&self, revocation: &Revocation) -> io::Result<()> {
        let name = revocation_entry(&revocation.principal);
        let json = serde_json::to_string(revocation)?;
        self.0.write(&name, &json, IfExists::Replace).await?;
        self.0.announce().await
    }
}

fn revocation_entry(user: &str) -> String {
    format!("{REVOKED_FOLDER}/{}", sha256_hex(user))
}

fn seen_entry(user: &str) -> String {
    format!("{SEEN_FOLDER}/{}", sha256_hex(user))
}
