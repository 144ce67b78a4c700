//! The identity provider's users whom the owner has revoked. The provider may go on giving such a user tokens, so a
//! revocation holds for the name until the owner restores it.

use std::io;
use std::time::SystemTime;

use ravenclaws_protocol::{random, sha256_hex};
use ravenclaws_store::{IfExists, Store};
use serde::{Deserialize, Serialize};

const REVOKED: &str = "access/revoked";
/// The users who have been let in, so that a mistyped name is not taken for one.
const SEEN: &str = "access/seen";

#[derive(Serialize, Deserialize)]
pub struct Revocation {
    pub principal: String,
    pub time: String,
    /// The user's tenure from here on, so that a restored user gets nothing from before.
    pub tenure: String,
    pub is_restored: bool,
}

impl Revocation {
    /// Whether it refuses a token that was `issued` then. One from before the revocation never holds again.
    pub fn refuses(&self, issued: Option<SystemTime>) -> bool {
        let is_older =
            |issued| !humantime::parse_rfc3339(&self.time).is_ok_and(|revoked| revoked < issued);
        !self.is_restored || issued.is_some_and(is_older)
    }
}

pub struct Revocations<'a>(pub &'a Store);

fn entry(principal: &str) -> String {
    format!("{REVOKED}/{}", sha256_hex(principal))
}

impl Revocations<'_> {
    /// The user's latest revocation.
    pub async fn find(&self, principal: &str) -> io::Result<Option<Revocation>> {
        self.0.read_json(&entry(principal)).await
    }

    pub async fn note_seen(&self, principal: &str) -> io::Result<()> {
        self.0
            .write(
                &format!("{SEEN}/{}", sha256_hex(principal)),
                principal,
                IfExists::Replace,
            )
            .await
    }

    /// Whether a user of this name was ever let in or revoked.
    pub async fn knows(&self, principal: &str) -> io::Result<bool> {
        let is_seen = self
            .0
            .read(&format!("{SEEN}/{}", sha256_hex(principal)))
            .await?
            .is_some();
        Ok(is_seen || self.find(principal).await?.is_some())
    }

    pub async fn all(&self) -> io::Result<Vec<Revocation>> {
        let mut all = Vec::new();
        for name in self.0.names(REVOKED).await? {
            all.extend(self.0.read_json::<Revocation>(&name).await?);
        }
        Ok(all)
    }

    async fn save(&self, revocation: &Revocation) -> io::Result<()> {
        self.0
            .write(
                &entry(&revocation.principal),
                &serde_json::to_string(revocation)?,
                IfExists::Replace,
            )
            .await?;
        self.0.announce().await
    }

    pub async fn revoke(&self, principal: &str) -> io::Result<()> {
        let tenure = hex::encode(random::<8>()?);
        self.save(&Revocation {
            principal: principal.into(),
            time: ravenclaws_audit::now(),
            tenure,
            is_restored: false,
        })
        .await
    }

    pub async fn restore(&self, revocation: Revocation) -> io::Result<()> {
        self.save(&Revocation {
            is_restored: true,
            ..revocation
        })
        .await
    }
}
