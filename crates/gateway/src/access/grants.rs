//! The stored access of apps and named tokens. Removing a grant invalidates all of its tokens.

use std::io;

use hmac::{Hmac, KeyInit, Mac};
use ravenclaws_protocol::{Principal, random};
use ravenclaws_store::{IfExists, Store};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::Sha256;

const GRANTS_FOLDER: &str = "access/grants";
/// A stored grant of any other format is ignored.
const FORMAT: u32 = 1;
const ID_BYTES: usize = 6;
const SECRET_BYTES: usize = 32;

/// One app's access, or one named token, as the store holds it.
#[derive(Clone, Serialize, Deserialize)]
pub struct AccessGrant {
    format: u32,
    pub id: String,
    pub principal: Principal,
    /// An app's `client_id` and `redirect_uri`. A named token has none.
    pub client: Option<(String, String)>,
    /// The only URL at which the grant is valid, if it is bound to one.
    pub resource: Option<String>,
    /// When the grant was made.
    pub time: String,
    /// When a named token expires.
    pub expires: Option<String>,
    /// The key that signs the grant's tokens, which therefore need not be stored.
    secret: String,
}

impl AccessGrant {
    /// Makes a grant with a random id and secret. It gives no access until [`Grants::add`].
    pub fn new(principal: Principal, resource: Option<String>) -> io::Result<Self> {
        let id = hex::encode(random::<ID_BYTES>()?);
        let secret = hex::encode(random::<SECRET_BYTES>()?);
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

    /// The grant as the log and the user see it, without its secret.
    pub fn description(&self) -> Value {
        let redirect_uri = self.client.as_ref().map(|(_, redirect_uri)| redirect_uri);
        json!({
            "id": self.id,
            "principal": self.principal.name,
            "groups": self.principal.groups,
            "read_only": self.principal.is_read_only,
            "resource": self.resource,
            "redirect_uri": redirect_uri,
            "since": self.time,
            "expires": self.expires,
        })
    }

    /// The MAC of `text` under this grant's secret.
    pub(super) fn mac(&self, text: &str) -> io::Result<Hmac<Sha256>> {
        let mac = Hmac::new_from_slice(self.secret.as_bytes()).map_err(io::Error::other)?;
        Ok(mac.chain_update(text))
    }
}

/// The grants in a store.
pub struct Grants<'a>(pub &'a Store);

impl Grants<'_> {
    /// Stores a grant, unless one with its id exists.
    pub async fn add(&self, grant: &AccessGrant) -> io::Result<()> {
        let name = entry_name(&grant.id);
        let json = serde_json::to_string(grant)?;
        self.0.write(&name, &json, IfExists::Keep).await
    }

    /// `id` may be any text that a client has sent.
    pub async fn find(&self, id: &str) -> io::Result<Option<AccessGrant>> {
        let grant = self.0.read_json::<AccessGrant>(&entry_name(id)).await?;
        Ok(grant.filter(|grant| grant.format == FORMAT))
    }

    /// The ids of all grants, sorted.
    pub async fn ids(&self) -> io::Result<Vec<String>> {
        let names = self.0.names(GRANTS_FOLDER).await?;
        let id_start = GRANTS_FOLDER.len() + "/".len();
        Ok(names.iter().map(|name| name[id_start..].into()).collect())
    }

    /// All grants, oldest first.
    pub async fn all(&self) -> io::Result<Vec<AccessGrant>> {
        let mut grants = Vec::new();
        for id in self.ids().await? {
            if let Some(grant) = self.find(&id).await? {
                grants.push(grant);
            }
        }
        grants.sort_by(|a, b| a.time.cmp(&b.time));
        Ok(grants)
    }

    /// Removes a grant, and tells the other replicas.
    pub async fn revoke(&self, id: &str) -> io::Result<()> {
        self.0.remove(&entry_name(id)).await?;
        self.0.announce().await
    }
}

/// The name of a grant's entry. Ids come from clients, so only a well-formed id may become part of
/// a name. Any other text maps to an entry that never exists.
fn entry_name(id: &str) -> String {
    let is_well_formed = hex::decode(id).is_ok_and(|bytes| bytes.len() == ID_BYTES);
    let id = if is_well_formed { id } else { "none" };
    format!("{GRANTS_FOLDER}/{id}")
}
