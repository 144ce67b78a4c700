//! Checkpoints as C2SP signed notes (c2sp.org/signed-note, c2sp.org/tlog-checkpoint), and the key that checks them.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use sha2::{Digest, Sha256};

use super::tree::Hash;

const ED25519: u8 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub origin: String,
    pub size: u64,
    pub root: Hash,
}

impl Checkpoint {
    fn body(&self) -> String {
        format!("{}\n{}\n{}\n", self.origin, self.size, STANDARD.encode(self.root))
    }

    /// What a note claims, whoever signed it.
    pub fn claimed_by(note: &str) -> Option<Self> {
        let mut lines = note.lines();
        let (origin, size) = (lines.next()?.into(), lines.next()?.parse().ok()?);
        Some(Self { origin, size, root: STANDARD.decode(lines.next()?).ok()?.try_into().ok()? })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct VerifierKey {
    name: String,
    key: VerifyingKey,
}

impl VerifierKey {
    /// One key signs all of a user's logs, so its name comes from the key, and starts each log's origin.
    pub fn of(signer: &SigningKey) -> Self {
        let key = signer.verifying_key();
        Self { name: format!("ravenclaws/{}", hex::encode(&Sha256::digest(key.as_bytes())[..8])), key }
    }

    /// Reads the vkey form: `name+id+key`.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, rest) = text.trim().split_once('+')?;
        let (id, encoded) = rest.split_once('+')?;
        let bytes = STANDARD.decode(encoded).ok()?;
        let key = VerifyingKey::from_bytes(bytes.strip_prefix(&[ED25519])?.try_into().ok()?).ok()?;
        Some(Self { name: name.into(), key }).filter(|parsed| hex::encode(parsed.id()) == id)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn id(&self) -> [u8; 4] {
        let digest = Sha256::new()
            .chain_update(&self.name)
            .chain_update([b'\n', ED25519])
            .chain_update(self.key.as_bytes())
            .finalize();
        [digest[0], digest[1], digest[2], digest[3]]
    }

    fn note(&self, checkpoint: &Checkpoint, signature: &Signature) -> String {
        let signature = STANDARD.encode([&self.id()[..], &signature.to_bytes()].concat());
        format!("{}\n\u{2014} {} {signature}\n", checkpoint.body(), self.name)
    }

    pub fn sign(&self, signer: &SigningKey, checkpoint: &Checkpoint) -> String {
        self.note(checkpoint, &signer.sign(checkpoint.body().as_bytes()))
    }

    /// Finds this key's signature among those of `note`. Returns what it signs, and the note as we would have written it.
    pub fn open(&self, note: &str) -> Option<(Checkpoint, String)> {
        let checkpoint = Checkpoint::claimed_by(note)?;
        let signature = note.lines().skip(4).find_map(|line| {
            let encoded = line.strip_prefix("\u{2014} ")?.strip_prefix(&self.name)?.strip_prefix(' ')?;
            Signature::from_slice(STANDARD.decode(encoded).ok()?.strip_prefix(&self.id())?).ok()
        })?;
        self.key.verify_strict(checkpoint.body().as_bytes(), &signature).ok()?;
        let canonical = self.note(&checkpoint, &signature);
        Some((checkpoint, canonical))
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = STANDARD.encode([&[ED25519][..], self.key.as_bytes()].concat());
        write!(f, "{}+{}+{key}", self.name, hex::encode(self.id()))
    }
}
