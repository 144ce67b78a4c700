//! Stand-ins: what programs and the model are shown in place of secret values.
//!
//! A stand-in is a keyed digest of its value. So all who hold the key agree on it without talking
//! to each other, and nobody else can use it to test a guess. It ends in a check on its own
//! digits, by which it is told from text that is only spelt like one, as in a manual.

use std::ops::Range;
use std::{fmt, io};

use hmac::{Hmac, KeyInit, Mac};
use memchr::memmem;
use ravenclaws_protocol::random;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

pub const STAND_IN_PREFIX: &str = "ravenclaws_stand_in_";
pub const STAND_IN_LENGTH: usize = STAND_IN_PREFIX.len() + DIGEST_DIGITS + CHECK_DIGITS;
const DIGEST_DIGITS: usize = 16;
const CHECK_DIGITS: usize = 8;
/// SHA-256's block, which is the size of key that HMAC takes as it is.
const KEY_BYTES: usize = 64;

/// The key from which stand-ins are made. It is stored and sent as hexadecimal.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct StandInKey([u8; KEY_BYTES]);

impl StandInKey {
    pub fn random() -> io::Result<Self> {
        Ok(Self(random()?))
    }

    pub fn stand_in_for(&self, value: impl AsRef<[u8]>) -> String {
        let digest = self.digest(b"value", value.as_ref(), DIGEST_DIGITS);
        let check = self.digest(b"check", digest.as_bytes(), CHECK_DIGITS);
        format!("{STAND_IN_PREFIX}{digest}{check}")
    }

    /// Where `text` has stand-ins that were made with this key.
    pub fn find_own(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        find_stand_ins(text).filter(move |span| {
            let digits = &text[span.start + STAND_IN_PREFIX.len()..span.end];
            let (digest, check) = digits.split_at(DIGEST_DIGITS);
            self.digest(b"check", digest, CHECK_DIGITS).as_bytes() == check
        })
    }

    pub fn has_own_in(&self, text: &[u8]) -> bool {
        self.find_own(text).next().is_some()
    }

    fn digest(&self, purpose: &[u8; 5], text: &[u8], digits: usize) -> String {
        let mut mac = Hmac::<Sha256>::new(&self.0.into());
        mac.update(purpose);
        mac.update(text);
        hex::encode(&mac.finalize().into_bytes()[..digits / 2])
    }
}

impl fmt::Debug for StandInKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("StandInKey")
    }
}

impl From<StandInKey> for String {
    fn from(key: StandInKey) -> Self {
        hex::encode(key.0)
    }
}

impl TryFrom<String> for StandInKey {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut key = [0; KEY_BYTES];
        hex::decode_to_slice(text.trim(), &mut key)?;
        Ok(Self(key))
    }
}

/// Where `text` has something that is spelt as a stand-in.
pub fn find_stand_ins(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    memmem::find_iter(text, STAND_IN_PREFIX).filter_map(|start| {
        let end = start + STAND_IN_LENGTH;
        let digits = text.get(start + STAND_IN_PREFIX.len()..end)?;
        digits
            .iter()
            .all(u8::is_ascii_hexdigit)
            .then_some(start..end)
    })
}
