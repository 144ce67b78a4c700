//! Signed notes (c2sp.org/signed-note) and the two kinds of text that ours hold: a checkpoint
//! (c2sp.org/tlog-checkpoint), and the handover in which one key signs for the next.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ed25519_dalek::VerifyingKey;
use ravenclaws_config::audit::{KeyScheme, Vkey};

use crate::proof::from_base64;
use crate::tree::{Hash, SIZE_LIMIT, TreeHead};
use crate::witness::cosignature;

const HANDOVER: &str = "ravenclaws key handover 1";
const MAX_SIGNATURES: usize = 100;
/// An em dash and a space, which start each signature's line.
const SIGNATURE_PREFIX: &str = "\u{2014} ";

/// Parses a number that has no sign and no leading zero, so that each number has one spelling.
pub fn parse_decimal(text: &str) -> Option<u64> {
    if text != "0" && text.starts_with(['0', '+']) {
        return None;
    }
    text.parse().ok()
}

/// Restores keys, notes and proofs to the text that was printed, however an editor or a mailer has
/// saved them since.
pub fn normalize_text(bytes: &[u8]) -> String {
    // A byte order mark overrides the encoding, and is removed.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let mut normalized = String::new();
    for line in text.lines().flat_map(|line| line.split('\r')) {
        normalized.push_str(line.trim());
        normalized.push('\n');
    }
    normalized
}

pub fn verify_ed25519(public: &[u8], message: &[u8], signature: &[u8]) -> bool {
    let Ok(key) = VerifyingKey::try_from(public) else {
        return false;
    };
    let Ok(signature) = ed25519_dalek::Signature::from_slice(signature) else {
        return false;
    };
    key.verify_strict(message, &signature).is_ok()
}

/// A claim that the first `size` lines of the log `origin` have this root.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub origin: String,
    pub size: u64,
    pub root: Hash,
}

impl Checkpoint {
    /// The text that is signed.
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
        let size = parse_decimal(lines.next()?).filter(|size| *size < SIZE_LIMIT)?;
        Some(Self {
            origin,
            size,
            root: from_base64(lines.next()?)?,
        })
    }

    pub fn tree(&self) -> TreeHead {
        TreeHead {
            size: self.size,
            root: self.root,
        }
    }
}

/// One signature line of a note. The key is identified by `name` and `id`.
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
        let (name, encoded) = line.strip_prefix(SIGNATURE_PREFIX)?.split_once(' ')?;
        let decoded = STANDARD.decode(encoded).ok()?;
        let (id, bytes) = decoded.split_first_chunk()?;
        Some(Self {
            name: name.into(),
            id: *id,
            bytes: bytes.into(),
        })
    }

    /// Whether the signature bears the key's name and id, be it valid or not.
    pub fn claims_key(&self, key: &Vkey) -> bool {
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
            "{SIGNATURE_PREFIX}{} {}",
            self.name,
            STANDARD.encode([&self.id[..], &self.bytes].concat())
        )
    }
}

/// A text and its signatures, which parsing does not check. A note prints as exactly the bytes
/// that it was parsed from.
#[derive(Clone, Debug, PartialEq)]
pub struct SignedNote {
    /// The signed text, with its last newline.
    pub text: String,
    pub signatures: Vec<Signature>,
}

impl SignedNote {
    pub fn parse(note: &str) -> Option<Self> {
        let (text, signatures) = note.strip_suffix('\n')?.rsplit_once("\n\n")?;
        let signatures: Vec<_> = signatures
            .split('\n')
            .map(Signature::parse)
            .collect::<Option<_>>()?;

        let has_control_character = note.bytes().any(|byte| byte < b' ' && byte != b'\n');
        if has_control_character || signatures.len() > MAX_SIGNATURES {
            return None;
        }
        Some(Self {
            text: format!("{text}\n"),
            signatures,
        })
    }

    /// The checkpoint that the text claims, if it is one.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        Checkpoint::claimed_by(&self.text)
    }

    /// The first signature in this key's name, be it valid or not.
    pub fn signature_of(&self, key: &Vkey) -> Option<&Signature> {
        self.signatures
            .iter()
            .find(|signature| signature.claims_key(key))
    }

    /// Whether `key` signed it, and no signature in that key's name is false.
    pub fn is_signed_by(&self, key: &Vkey) -> bool {
        if self.signature_of(key).is_none() {
            return false;
        }
        self.signatures
            .iter()
            .filter(|signature| signature.claims_key(key))
            .all(|signature| self.is_valid(key, signature))
    }

    fn is_valid(&self, key: &Vkey, signature: &Signature) -> bool {
        match key.scheme {
            KeyScheme::Ed25519 => {
                verify_ed25519(&key.public, self.text.as_bytes(), &signature.bytes)
            }
            KeyScheme::WitnessEd25519 | KeyScheme::WitnessMlDsa44 => {
                cosignature::verify(key, &self.text, &signature.bytes)
            }
        }
    }

    pub fn handover_text(old: &Vkey, new: &Vkey) -> String {
        format!("{HANDOVER}\n{old}\n{new}\n")
    }

    /// `None` unless this note is a handover that its old key signed.
    fn handover(&self) -> Option<KeyHandover> {
        let mut lines = self.text.lines().skip(1);
        let old = Vkey::parse_log_key(lines.next()?).ok()?;
        let new = Vkey::parse_log_key(lines.next()?).ok()?;
        if self.text != Self::handover_text(&old, &new) || !self.is_signed_by(&old) {
            return None;
        }
        Some(KeyHandover { old, new })
    }
}

impl fmt::Display for SignedNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.text)?;
        for signature in &self.signatures {
            signature.fmt(f)?;
        }
        Ok(())
    }
}

struct KeyHandover {
    old: Vkey,
    new: Vkey,
}

/// The key that a verifier trusts: the one that it was given, or the last that this one has signed
/// for, step by step.
#[derive(Clone, Debug)]
pub struct TrustedKey {
    pub key: Vkey,
    /// The old key of each validly signed handover that was met.
    pub earlier_keys: Vec<Vkey>,
}

impl TrustedKey {
    pub fn new(key: &Vkey) -> Self {
        Self {
            key: key.clone(),
            earlier_keys: Vec::new(),
        }
    }

    /// Takes each handover in turn, and trusts its new key if the trusted key has signed it.
    pub fn follow(&mut self, handovers: &[String]) {
        for text in handovers {
            let Some(handover) = SignedNote::parse(text).and_then(|note| note.handover()) else {
                continue;
            };
            if handover.old == self.key {
                self.key = handover.new;
            }
            if !self.earlier_keys.contains(&handover.old) {
                self.earlier_keys.push(handover.old);
            }
        }
    }
}
