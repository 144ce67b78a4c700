//! Public keys as users pass them around: the vkey form of c2sp.org/signed-note, `name+id+key`.
//!
//! A key is accepted only if its id fits its name and its bytes, which catches typing mistakes.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

const ED25519_KEY_BYTES: usize = 32;
const ML_DSA_44_KEY_BYTES: usize = 1312;
/// An ML-DSA cosignature gives the length of the key's name in one byte.
const MAX_NAME_BYTES: usize = 255;

const WRONG_FORM: &str = "it does not have the form NAME+ID+KEY";
const DAMAGED: &str = "it is cut short or mistyped";

/// What a key signs, and how. The values are the signature types of the specification.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyScheme {
    /// A log's key.
    Ed25519 = 1,
    WitnessEd25519 = 4,
    WitnessMlDsa44 = 6,
}

impl KeyScheme {
    fn from_signature_type(byte: u8) -> Option<Self> {
        [Self::Ed25519, Self::WitnessEd25519, Self::WitnessMlDsa44]
            .into_iter()
            .find(|scheme| *scheme as u8 == byte)
    }

    fn public_key_bytes(self) -> usize {
        match self {
            Self::Ed25519 | Self::WitnessEd25519 => ED25519_KEY_BYTES,
            Self::WitnessMlDsa44 => ML_DSA_44_KEY_BYTES,
        }
    }
}

/// The verifier key of a log or a witness.
#[derive(Clone, Debug, PartialEq)]
pub struct Vkey {
    pub name: String,
    /// The start of a digest of the other three fields.
    pub id: [u8; 4],
    pub scheme: KeyScheme,
    pub public: Vec<u8>,
}

impl Vkey {
    /// Makes a key, and computes its id.
    pub fn new(name: &str, scheme: KeyScheme, public: &[u8]) -> Self {
        let digest = Sha256::new()
            .chain_update(name)
            .chain_update([b'\n', scheme as u8])
            .chain_update(public)
            .finalize();
        Self {
            name: name.into(),
            id: [digest[0], digest[1], digest[2], digest[3]],
            scheme,
            public: public.into(),
        }
    }

    /// Whether a key may be called `name`.
    pub fn is_valid_name(name: &str) -> bool {
        (1..=MAX_NAME_BYTES).contains(&name.len())
            && !name.contains(|c: char| c == '+' || c.is_whitespace() || c.is_control())
    }

    /// Parses a key that must be a log's.
    pub fn parse_log_key(text: &str) -> Result<Self, &'static str> {
        let key: Self = text.parse()?;
        if key.scheme != KeyScheme::Ed25519 {
            return Err("it is a witness's key, not a log's");
        }
        Ok(key)
    }

    /// Parses a key that must be a witness's.
    pub fn parse_witness_key(text: &str) -> Result<Self, &'static str> {
        let key: Self = text.parse()?;
        if key.scheme == KeyScheme::Ed25519 {
            return Err("it is a log's key, not a witness's");
        }
        Ok(key)
    }
}

impl FromStr for Vkey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, rest) = text.trim().split_once('+').ok_or(WRONG_FORM)?;
        if !Self::is_valid_name(name) {
            return Err(WRONG_FORM);
        }
        let (id, encoded) = rest.split_once('+').ok_or(WRONG_FORM)?;

        let bytes = STANDARD.decode(encoded).map_err(|_| DAMAGED)?;
        let (&signature_type, public) = bytes.split_first().ok_or(DAMAGED)?;
        let Some(scheme) = KeyScheme::from_signature_type(signature_type) else {
            return Err("its type is none of 0x01, 0x04 and 0x06");
        };

        let key = Self::new(name, scheme, public);
        if public.len() != scheme.public_key_bytes() || hex::encode(key.id) != id {
            return Err(DAMAGED);
        }
        Ok(key)
    }
}

impl fmt::Display for Vkey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signature_type = [self.scheme as u8];
        let encoded = STANDARD.encode([signature_type.as_slice(), &self.public].concat());
        write!(f, "{}+{}+{encoded}", self.name, hex::encode(self.id))
    }
}
