//! Public keys as users pass them around: the vkey form of c2sp.org/signed-note, `name+id+key`.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

/// What a key signs, and how. The values are the signature types of that specification.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    /// A log's key.
    Ed25519 = 1,
    WitnessEd25519 = 4,
    WitnessMlDsa44 = 6,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Vkey {
    pub name: String,
    pub id: [u8; 4],
    pub scheme: Scheme,
    pub public: Vec<u8>,
}

impl Vkey {
    pub fn new(name: &str, scheme: Scheme, public: &[u8]) -> Self {
        let digest = Sha256::new()
            .chain_update(name)
            .chain_update([b'\n', scheme as u8])
            .chain_update(public);
        let digest = digest.finalize();
        Self {
            name: name.into(),
            id: [digest[0], digest[1], digest[2], digest[3]],
            scheme,
            public: public.into(),
        }
    }

    /// An ML-DSA cosignature gives the name's length in one byte.
    pub fn is_name(name: &str) -> bool {
        (1..=255).contains(&name.len())
            && !name.contains(|c: char| c == '+' || c.is_whitespace() || c.is_control())
    }

    pub fn of_log(text: &str) -> Result<Self, &'static str> {
        let key: Self = text.parse()?;
        if key.scheme == Scheme::Ed25519 {
            Ok(key)
        } else {
            Err("it is a witness's key, not a log's")
        }
    }

    pub fn of_witness(text: &str) -> Result<Self, &'static str> {
        let key: Self = text.parse()?;
        if key.scheme == Scheme::Ed25519 {
            Err("it is a log's key, not a witness's")
        } else {
            Ok(key)
        }
    }
}

impl FromStr for Vkey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SHAPE: &str = "it does not have the form NAME+ID+KEY";
        const DAMAGED: &str = "it is cut short or mistyped";
        let (name, rest) = text
            .trim()
            .split_once('+')
            .filter(|(name, _)| Self::is_name(name))
            .ok_or(SHAPE)?;
        let (id, encoded) = rest.split_once('+').ok_or(SHAPE)?;
        let bytes = STANDARD.decode(encoded).map_err(|_| DAMAGED)?;
        let (kind, public) = bytes.split_first().ok_or(DAMAGED)?;
        let (scheme, length) = match kind {
            1 => (Scheme::Ed25519, 32),
            4 => (Scheme::WitnessEd25519, 32),
            6 => (Scheme::WitnessMlDsa44, 1312),
            _ => return Err("its type is none of 0x01, 0x04 and 0x06"),
        };
        let key = Self::new(name, scheme, public);
        if public.len() == length && hex::encode(key.id) == id {
            Ok(key)
        } else {
            Err(DAMAGED)
        }
    }
}

impl fmt::Display for Vkey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = STANDARD.encode([&[self.scheme as u8][..], &self.public].concat());
        write!(f, "{}+{}+{key}", self.name, hex::encode(self.id))
    }
}
