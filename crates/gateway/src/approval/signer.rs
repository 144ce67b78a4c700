//! Keyed digests, so that only the holder of the approvals' key can work out an id or forge a token.

use hmac::{Hmac, Mac};
use ravenclaws_protocol::{Method, Raw, wire};
use sha2::Sha256;

use super::ApprovalKey;

/// An id is short enough to type.
pub(super) const ID_DIGITS: usize = 12;

#[derive(Clone)]
pub(super) struct Signer(pub Hmac<Sha256>);

impl Signer {
    /// Each part comes with its length, so that no two lists of parts give the same bytes.
    fn mac(&self, parts: &[&str]) -> Hmac<Sha256> {
        let mut mac = self.0.clone();
        for part in parts {
            mac.update(&part.len().to_be_bytes());
            mac.update(part.as_bytes());
        }
        mac
    }

    pub fn digest(&self, parts: &[&str]) -> String {
        hex::encode(self.mac(parts).finalize().into_bytes())
    }

    pub fn id(&self, parts: &[&str]) -> String {
        self.digest(parts)[..ID_DIGITS].into()
    }

    /// Whether `digest` is exactly what [`Self::digest`] gives. It is compared in constant time.
    pub fn verify(&self, parts: &[&str], digest: &str) -> bool {
        let Ok(tag) = hex::decode(digest) else {
            return false;
        };
        hex::encode(&tag) == digest && self.mac(parts).verify_slice(&tag).is_ok()
    }

    /// Binds a call's arguments to its principal, its project, and its tool as that is pinned.
    /// A `method` of `None` is `tools/call`.
    pub fn call_digest(&self, key: &ApprovalKey, method: Option<&str>, arguments: &Raw) -> String {
        let method = method.unwrap_or(Method::CallTool.name());
        let arguments = wire::canonical(arguments.as_str());
        self.digest(&["call", &key.id, &key.pin, method, &arguments])
    }
}
