//! The identity provider's users whom the owner has revoked. The provider may go on giving such a user tokens, so a
//! revocation holds for the name until the owner restores it.

use std::io;
use std::time::SystemTime;

use ravenclaws_protocol::{random, sha256_hex};
use ravenclaws_store::State;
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

pub struct Revocations<'a>(pub &'a State);

fn entry(principal: &str) -> String {
    format!("{REVOKED}/{}", sha256_hex(principal))
}

impl Revocations<'_> {
    /// The user's latest revocation.
    pub fn find(&self, principal: &str) -> io::Result<Option<Revocation>> {
        self.0.read_json(&entry(principal))
    }

    pub fn note_seen(&self, principal: &str) -> io::Result<()> {
        self.0.write(
            &format!("{SEEN}/{}", sha256_hex(principal)),
            principal,
            true,
        )
    }

    /// Whether a user of this name was ever let in or revoked.
    pub fn knows(&self, principal: &str) -> io::Result<bool> {
        let is_seen = self
            .0
            .read(&format!("{SEEN}/{}", sha256_hex(principal)))?
            .is_some();
        Ok(is_seen || self.find(principal)?.is_some())
    }

    pub fn all(&self) -> io::Result<Vec<Revocation>> {
        self.0
            .names(REVOKED)?
            .iter()
            .filter_map(|name| self.0.read_json(name).transpose())
            .collect()
    }

    fn save(&self, revocation: &Revocation) -> io::Result<()> {
        self.0.write(
            &entry(&revocation.principal),
            &serde_json::to_string(revocation)?,
            true,
        )?;
        self.0.announce()
    }

    pub fn revoke(&self, principal: &str) -> io::Result<()> {
        let tenure = hex::encode(random::<8>()?);
        self.save(&Revocation {
            principal: principal.into(),
            time: ravenclaws_audit::now(),
            tenure,
            is_restored: false,
        })
    }

    pub fn restore(&self, revocation: Revocation) -> io::Result<()> {
        self.save(&Revocation {
            is_restored: true,
            ..revocation
        })
    }
}
