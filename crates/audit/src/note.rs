//! Signed notes (c2sp.org/signed-note) and the two kinds of text that ours hold: a checkpoint
//! (c2sp.org/tlog-checkpoint), and the handover in which one key signs for the next.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ed25519_dalek::VerifyingKey;
use ravenclaws_config::audit::{Scheme, Vkey};

use super::proof::from_base64;
use super::tree::Hash;
use super::witness::cosignature;

const HANDOVER: &str = "ravenclaws key handover 1";
const MAX_SIGNATURES: usize = 100;

/// A number in its one plain spelling.
pub fn decimal(text: &str) -> Option<u64> {
    text.parse()
        .ok()
        .filter(|_| text == "0" || !text.starts_with(['0', '+']))
}

/// Keys, notes and proofs as they were printed, however an editor or a mailer has saved them since.
pub fn as_printed(bytes: &[u8]) -> String {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    text.lines()
        .flat_map(|line| line.split('\r'))
        .flat_map(|line| [line.trim(), "\n"])
        .collect()
}

pub fn is_ed25519_signature(public: &[u8], message: &[u8], signature: &[u8]) -> bool {
    let parsed = VerifyingKey::try_from(public)
        .ok()
        .zip(ed25519_dalek::Signature::from_slice(signature).ok());
    parsed.is_some_and(|(key, signature)| key.verify_strict(message, &signature).is_ok())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub origin: String,
    pub size: u64,
    pub root: Hash,
}

impl Checkpoint {
    pub fn text(&self) -> String {
        format!(
            "{}\n{}\n{}\n",
            self.origin,
            self.size,
            STANDARD.encode(self.root)
        )
    }

    /// What a note claims, whoever signed it.
    pub fn claimed_by(note: &str) -> Option<Self> {
        let mut lines = note.split('\n');
        let origin = lines.next().filter(|origin| !origin.is_empty())?.into();
        let size = decimal(lines.next()?).filter(|size| *size < 1 << 63)?;
        Some(Self {
            origin,
            size,
            root: from_base64(lines.next()?)?,
        })
    }

    pub fn tree(&self) -> (u64, &Hash) {
        (self.size, &self.root)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    pub name: String,
    id: [u8; 4],
    pub bytes: Vec<u8>,
}

impl Signature {
    pub fn new(key: &Vkey, bytes: Vec<u8>) -> Self {
        Self {
            name: key.name.clone(),
            id: key.id,
            bytes,
        }
    }

    fn parse(line: &str) -> Option<Self> {
        let (name, encoded) = line.strip_prefix("\u{2014} ")?.split_once(' ')?;
        let decoded = STANDARD.decode(encoded).ok()?;
        let (id, bytes) = decoded.split_first_chunk()?;
        Some(Self {
            name: name.into(),
            id: *id,
            bytes: bytes.into(),
        })
    }

    /// Whether it bears the key's name and id, be it valid or not.
    pub fn names(&self, key: &Vkey) -> bool {
        self.name == key.name && self.id == key.id
    }

    pub fn has_same_key(&self, other: &Self) -> bool {
        self.name == other.name && self.id == other.id
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "\u{2014} {} {}",
            self.name,
            STANDARD.encode([&self.id[..], &self.bytes].concat())
        )
    }
}

/// It prints as exactly the bytes that it was parsed from.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    /// With its last newline.
    pub text: String,
    pub signatures: Vec<Signature>,
}

impl Note {
    pub fn parse(note: &str) -> Option<Self> {
        let (text, signatures) = note.strip_suffix('\n')?.rsplit_once("\n\n")?;
        let signatures: Vec<_> = signatures
            .split('\n')
            .map(Signature::parse)
            .collect::<Option<_>>()?;
        let is_plain = !note.bytes().any(|byte| byte < b' ' && byte != b'\n');
        (is_plain && signatures.len() <= MAX_SIGNATURES).then(|| Self {
            text: format!("{text}\n"),
            signatures,
        })
    }

    pub fn checkpoint(&self) -> Option<Checkpoint> {
        Checkpoint::claimed_by(&self.text)
    }

    pub fn signature_of(&self, key: &Vkey) -> Option<&Signature> {
        self.signatures
            .iter()
            .find(|signature| signature.names(key))
    }

    /// Whether `key` signed it, and no signature in that key's name is false.
    pub fn is_signed_by(&self, key: &Vkey) -> bool {
        let holds = |Signature { bytes, .. }: &Signature| match key.scheme {
            Scheme::Ed25519 => is_ed25519_signature(&key.public, self.text.as_bytes(), bytes),
            Scheme::WitnessEd25519 | Scheme::WitnessMlDsa44 => {
                cosignature::holds(key, &self.text, bytes)
            }
        };
        self.signature_of(key).is_some()
            && self
                .signatures
                .iter()
                .filter(|signature| signature.names(key))
                .all(holds)
    }

    pub fn handover_text(old: &Vkey, new: &Vkey) -> String {
        format!("{HANDOVER}\n{old}\n{new}\n")
    }

    /// The old key and the new, if this is a handover that the old one signed.
    pub fn handover(&self) -> Option<(Vkey, Vkey)> {
        let mut keys = self.text.lines().skip(1).map(Vkey::of_log);
        let (old, new) = (keys.next()?.ok()?, keys.next()?.ok()?);
        (self.text == Self::handover_text(&old, &new) && self.is_signed_by(&old))
            .then_some((old, new))
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.text)?;
        self.signatures
            .iter()
            .try_for_each(|signature| signature.fmt(f))
    }
}

/// The key that a verifier trusts: the one it was given, or the last that this one has signed for, step by step.
#[derive(Clone, Debug)]
pub struct Trust {
    pub key: Vkey,
    /// The old key of each handover that was met.
    pub earlier: Vec<Vkey>,
}

impl Trust {
    pub fn new(key: &Vkey) -> Self {
        Self {
            key: key.clone(),
            earlier: Vec::new(),
        }
    }

    pub fn follow(&mut self, handovers: &[String]) {
        for (old, new) in handovers
            .iter()
            .filter_map(|note| Note::parse(note)?.handover())
        {
            if old == self.key {
                self.key = new;
            }
            if !self.earlier.contains(&old) {
                self.earlier.push(old);
            }
        }
    }
}
