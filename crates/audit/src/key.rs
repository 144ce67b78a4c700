//! The signing key, which is made on first use, and the keys that it has replaced.
//!
//! Of a retired key, only what is needed to recognise its lines is stored, so it can never sign
//! again.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use aws_lc_rs::hmac;
use ed25519_dalek::{Signer, SigningKey};
use ravenclaws_config::audit::{KeyScheme, Vkey};
use ravenclaws_protocol::random;
use ravenclaws_protocol::text::quoted;
use ravenclaws_store::{IfExists, StateFolder};

use crate::note::{Signature, SignedNote};
use crate::tree::{Hash, from_hex, hex_text, sha256};

const FILE: &str = "signing.key";
const TAG_LABEL: &[u8] = b"ravenclaws audit tag 1";
/// How much of the public key's hash is in the key's name.
const NAME_HASH_BYTES: usize = 8;

/// HMAC-SHA-256.
pub fn mac(key: &[u8], message: &[u8]) -> Hash {
    hmac_sign(&hmac_key(key), message)
}

fn hmac_key(key: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, key)
}

fn hmac_sign(key: &hmac::Key, message: &[u8]) -> Hash {
    hmac::sign(key, message)
        .as_ref()
        .try_into()
        .expect("SHA-256 has 32 bytes")
}

/// One key, present or past.
pub struct KeyGeneration {
    pub verifier: Vkey,
    tag_key: Hash,
    /// `tag_key`, prepared for use.
    tagger: hmac::Key,
}

impl KeyGeneration {
    fn new(verifier: Vkey, tag_key: Hash) -> Self {
        Self {
            verifier,
            tag_key,
            tagger: hmac_key(&tag_key),
        }
    }

    /// One key signs all of a user's logs, so its name comes from the key.
    fn of(signer: &SigningKey) -> Self {
        let public = signer.verifying_key().to_bytes();
        let name = format!(
            "ravenclaws/{}",
            hex::encode(&sha256(&[&public])[..NAME_HASH_BYTES])
        );
        Self::new(
            Vkey::new(&name, KeyScheme::Ed25519, &public),
            mac(signer.as_bytes(), TAG_LABEL),
        )
    }

    /// The tag by which writers that hold this key recognise each other's lines.
    pub fn tag(&self, bytes: &[u8]) -> Hash {
        hmac_sign(&self.tagger, bytes)
    }

    /// The salt of the digest in the record with this `run` and `time`. No line starts as this
    /// message does, so a salt is never a tag.
    pub fn salt(&self, run: &str, time: &str) -> String {
        hex_text(&self.tag(["salt ", run, " ", time].concat().as_bytes()))
    }
}

/// The user's signing key and its predecessors.
pub struct SigningKeys {
    signer: SigningKey,
    /// Oldest first. The last is the signer's.
    pub generations: Vec<KeyGeneration>,
    /// The note in which each generation signs for the next.
    pub handovers: Vec<String>,
    /// The version of the key's file when it was read.
    version: Option<KeyFileVersion>,
}

/// Tells whether the key's file has changed. The file is replaced whole, and grows with each key.
#[derive(PartialEq)]
struct KeyFileVersion {
    inode: u64,
    bytes: u64,
}

impl KeyFileVersion {
    fn current(state: &StateFolder) -> Option<Self> {
        let metadata = state.path(FILE).metadata().ok()?;
        Some(Self {
            inode: metadata.ino(),
            bytes: metadata.len(),
        })
    }
}

impl SigningKeys {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        let signer = SigningKey::from_bytes(seed);
        Self {
            generations: vec![KeyGeneration::of(&signer)],
            signer,
            handovers: Vec::new(),
            version: None,
        }
    }

    /// The file has the seed, and then a line for each retired key: its tag key and its handover.
    fn parse(text: &str) -> Option<Self> {
        let mut lines = text.trim().lines();
        let mut keys = Self::from_seed(&from_hex(lines.next()?.trim())?);
        for line in lines {
            let (tag_key, handover) = line.split_once(' ')?;
            let handover: String = serde_json::from_str(handover).ok()?;
            let verifier = Vkey::parse_log_key(handover.lines().nth(1)?).ok()?;
            keys.generations.insert(
                keys.handovers.len(),
                KeyGeneration::new(verifier, from_hex(tag_key)?),
            );
            keys.handovers.push(handover);
        }
        Some(keys)
    }

    fn file_text(&self) -> String {
        let mut text = format!("{}\n", hex::encode(self.signer.as_bytes()));
        for (retired, handover) in self.generations.iter().zip(&self.handovers) {
            text += &format!("{} {}\n", hex::encode(retired.tag_key), quoted(handover));
        }
        text
    }

    /// The path of the key's file.
    pub fn path(state: &StateFolder) -> PathBuf {
        state.path(FILE)
    }

    /// `None` if no key has been made yet. A damaged file is an error.
    pub fn load(state: &StateFolder) -> io::Result<Option<Self>> {
        let version = KeyFileVersion::current(state);
        let Some(text) = state.read(FILE)? else {
            return Ok(None);
        };
        let Some(keys) = Self::parse(&text) else {
            return Err(io::Error::other(format!(
                "{} is damaged: restore it from a backup, or move it and the log away",
                state.path(FILE).display()
            )));
        };
        Ok(Some(Self { version, ..keys }))
    }

    pub fn load_or_make(state: &StateFolder) -> io::Result<Self> {
        if let Some(keys) = Self::load(state)? {
            return Ok(keys);
        }
        // Of several first starts at once, one wins, and all read its key.
        state.write(
            FILE,
            &Self::from_seed(&random()?).file_text(),
            IfExists::Keep,
        )?;
        Self::load(state)?.ok_or_else(|| io::Error::other("the new signing key has vanished"))
    }

    /// The stored keys, if the file has changed and they continue from the key in hand.
    pub fn load_if_rotated(&self, state: &StateFolder) -> io::Result<Option<Self>> {
        if KeyFileVersion::current(state) == self.version {
            return Ok(None);
        }
        let Some(stored) = Self::load(state)? else {
            return Ok(None);
        };

        match stored.generations.get(self.current_index()) {
            Some(key) if key.verifier == self.current().verifier => Ok(Some(stored)),
            _ => Ok(None),
        }
    }

    /// Retires the current key, which first signs for the key with this seed.
    fn hand_over_to(&mut self, seed: &[u8; 32]) {
        let signer = SigningKey::from_bytes(seed);
        let next = KeyGeneration::of(&signer);
        let handover = self.sign(SignedNote::handover_text(
            &self.current().verifier,
            &next.verifier,
        ));

        self.handovers.push(handover.to_string());
        self.generations.push(next);
        self.signer = signer;
    }

    /// Replaces the stored key with a new one.
    pub fn rotate(state: &StateFolder) -> io::Result<Self> {
        let _guard = state.lock("signing.lock")?;
        let mut keys = Self::load_or_make(state)?;
        keys.hand_over_to(&random()?);
        state.write(FILE, &keys.file_text(), IfExists::Replace)?;
        Ok(keys)
    }

    /// The key that signs.
    pub fn current(&self) -> &KeyGeneration {
        &self.generations[self.current_index()]
    }

    pub(crate) fn current_index(&self) -> usize {
        self.handovers.len()
    }

    /// The index of the key whose name is on `note`. The signature is not checked.
    pub fn signer_of(&self, note: &SignedNote) -> Option<usize> {
        self.generations
            .iter()
            .position(|key| note.signature_of(&key.verifier).is_some())
    }

    pub fn sign(&self, text: String) -> SignedNote {
        let signature = Signature::new(
            &self.current().verifier,
            self.signer.sign(text.as_bytes()).to_bytes().into(),
        );
        SignedNote {
            text,
            signatures: vec![signature],
        }
    }
}
