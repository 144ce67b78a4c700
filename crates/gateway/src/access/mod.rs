//! Who may use the HTTP front: apps that the owner has let in, named tokens, and the team's identity provider.

mod codes;
mod jwt;
mod revoked;

use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use codes::{Promise, Refused};
use hmac::{Hmac, KeyInit, Mac};
pub use jwt::Provider;
use ravenclaws_protocol::{LOCAL_PRINCIPAL, Principal, random};
use ravenclaws_store::{IfExists, Store};
pub use revoked::{Revocation, Revocations};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::Sha256;

const GRANTS: &str = "access/grants";
const FORMAT: u32 = 1;
const TOKEN_START: &str = "rvc_";
const ID_BYTES: usize = 6;
/// What the names of our own principals start with. No identity provider can use either.
pub const APP: &str = "app:";
pub const NAMED: &str = "token:";

#[derive(Clone, Copy)]
pub enum Kind {
    Access,
    Refresh,
}

/// One app's access, or one named token.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    format: u32,
    pub id: String,
    pub principal: Principal,
    /// An app's `client_id`, and where its answers go.
    pub client: Option<(String, String)>,
    /// The only URL at which it holds.
    pub resource: Option<String>,
    pub time: String,
    /// A named token's.
    pub expires: Option<String>,
    /// Signs its tokens, which are therefore stored nowhere.
    secret: String,
}

/// A token that is genuine, and whose grant stands.
pub struct Token {
    pub grant: Grant,
    pub nonce: String,
    pub until: Option<SystemTime>,
}

impl Grant {
    pub fn new(principal: Principal, resource: Option<String>) -> io::Result<Self> {
        let (id, secret) = (
            hex::encode(random::<ID_BYTES>()?),
            hex::encode(random::<32>()?),
        );
        Ok(Self {
            format: FORMAT,
            id,
            principal,
            client: None,
            resource,
            time: ravenclaws_audit::now(),
            expires: None,
            secret,
        })
    }

    fn mac(&self, body: &str) -> io::Result<Hmac<Sha256>> {
        Ok(Hmac::new_from_slice(self.secret.as_bytes())
            .map_err(io::Error::other)?
            .chain_update(body))
    }

    pub fn token(&self, kind: Kind, life: Option<Duration>) -> io::Result<String> {
        let until = life.map_or(0, |life| {
            (SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                + life)
                .as_secs()
        });
        let body = format!(
            "{TOKEN_START}{}.{}.{until}.{}",
            self.id,
            kind.name(),
            hex::encode(random::<8>()?)
        );
        Ok(format!(
            "{body}.{}",
            hex::encode(self.mac(&body)?.finalize().into_bytes())
        ))
    }

    pub fn described(&self) -> Value {
        let Principal {
            name,
            groups,
            is_read_only,
            ..
        } = &self.principal;
        json!({
            "id": self.id, "principal": name, "groups": groups, "read_only": is_read_only, "resource": self.resource,
            "redirect_uri": self.client.as_ref().map(|(_, uri)| uri), "since": self.time, "expires": self.expires,
        })
    }
}

impl Kind {
    fn name(self) -> &'static str {
        ["access", "refresh"][self as usize]
    }
}

pub fn is_ours(token: &str) -> bool {
    token.starts_with(TOKEN_START)
}

/// Whether an identity provider's user can have this name.
pub fn is_providers_name(name: &str) -> bool {
    name != LOCAL_PRINCIPAL && !name.starts_with(APP) && !name.starts_with(NAMED)
}

/// The present holder of a name, without its groups. `None` if no app or named token has it.
pub async fn holder_of(store: &Store, name: &str) -> io::Result<Option<Principal>> {
    let tenure = if name == LOCAL_PRINCIPAL {
        None
    } else if is_providers_name(name) {
        Revocations(store)
            .find(name)
            .await?
            .map(|revocation| revocation.tenure)
    } else {
        let grants = Grants(store).all().await?;
        let Some(grant) = grants
            .into_iter()
            .find(|grant| grant.principal.name == name)
        else {
            return Ok(None);
        };
        grant.principal.tenure
    };
    Ok(Some(Principal {
        tenure,
        ..Principal::new(name, Vec::new())
    }))
}

pub struct Grants<'a>(pub &'a Store);

/// No other text may become a part of an entry's name.
fn entry(id: &str) -> String {
    format!(
        "{GRANTS}/{}",
        if hex::decode(id).is_ok_and(|bytes| bytes.len() == ID_BYTES) {
            id
        } else {
            "none"
        }
    )
}

impl Grants<'_> {
    pub async fn add(&self, grant: &Grant) -> io::Result<()> {
        self.0
            .write(
                &entry(&grant.id),
                &serde_json::to_string(grant)?,
                IfExists::Keep,
            )
            .await
    }

    pub async fn find(&self, id: &str) -> io::Result<Option<Grant>> {
        Ok(self
            .0
            .read_json::<Grant>(&entry(id))
            .await?
            .filter(|grant| grant.format == FORMAT))
    }

    pub async fn ids(&self) -> io::Result<Vec<String>> {
        Ok(self
            .0
            .names(GRANTS)
            .await?
            .iter()
            .map(|name| name[GRANTS.len() + 1..].into())
            .collect())
    }

    /// Oldest first.
    pub async fn all(&self) -> io::Result<Vec<Grant>> {
        let mut all = Vec::new();
        for id in self.ids().await? {
            all.extend(self.find(&id).await?);
        }
        all.sort_by(|a, b| a.time.cmp(&b.time));
        Ok(all)
    }

    pub async fn revoke(&self, id: &str) -> io::Result<()> {
        self.0.remove(&entry(id)).await?;
        self.0.announce().await
    }

    /// The inner error says what is wrong with it.
    pub async fn open(
        &self,
        token: &str,
        kind: Kind,
        resource: &str,
    ) -> io::Result<Result<Token, &'static str>> {
        const UNKNOWN: &str = "the token is not one of ours, or was revoked";
        let (body, tag) = token.rsplit_once('.').unwrap_or_default();
        let [id, named, until, nonce] = body
            .strip_prefix(TOKEN_START)
            .unwrap_or_default()
            .split('.')
            .collect::<Vec<_>>()[..]
        else {
            return Ok(Err(UNKNOWN));
        };
        let Some(grant) = self.find(id).await? else {
            return Ok(Err(UNKNOWN));
        };
        let until = until
            .parse()
            .ok()
            .filter(|secs| *secs > 0)
            .and_then(|secs| UNIX_EPOCH.checked_add(Duration::from_secs(secs)));
        Ok(match () {
            () if grant
                .mac(body)?
                .verify_slice(&hex::decode(tag).unwrap_or_default())
                .is_err() =>
            {
                Err(UNKNOWN)
            }
            () if named != kind.name() => Err("the token is of another kind"),
            () if until.is_some_and(|until| until <= SystemTime::now()) => {
                Err("the token has expired")
            }
            () if grant.resource.as_ref().is_some_and(|own| own != resource) => {
                Err("the token is for another address")
            }
            () => Ok(Token {
                grant,
                nonce: nonce.into(),
                until,
            }),
        })
    }
}
