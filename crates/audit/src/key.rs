//! The signing key, made on first use, and the keys that it has replaced. Of those, only what is needed to know
//! their lines is kept, so they can never sign again.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use aws_lc_rs::hmac;
use ed25519_dalek::{Signer, SigningKey};
use ravenclaws_config::audit::{Scheme, Vkey};
use ravenclaws_protocol::random;
use ravenclaws_protocol::text::quoted;
use ravenclaws_store::State;

use super::note::{Note, Signature};
use super::tree::{Hash, from_hex, hex_text, sha256};

const FILE: &str = "signing.key";
const TAG_LABEL: &[u8] = b"ravenclaws audit tag 1";

pub fn mac(key: &[u8], message: &[u8]) -> Hash {
    tag(&keyed(key), message)
}

fn keyed(key: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, key)
}

fn tag(key: &hmac::Key, message: &[u8]) -> Hash {
    hmac::sign(key, message)
        .as_ref()
        .try_into()
        .expect("SHA-256 has 32 bytes")
}

/// One key, present or past.
pub struct Generation {
    pub verifier: Vkey,
    tag_key: Hash,
    tagger: hmac::Key,
}

impl Generation {
    fn new(verifier: Vkey, tag_key: Hash) -> Self {
        Self {
            verifier,
            tag_key,
            tagger: keyed(&tag_key),
        }
    }

    /// One key signs all of a user's logs, so its name comes from the key.
    fn of(signer: &SigningKey) -> Self {
        let public = signer.verifying_key().to_bytes();
        let name = format!("ravenclaws/{}", hex::encode(&sha256(&[&public])[..8]));
        Self::new(
            Vkey::new(&name, Scheme::Ed25519, &public),
            mac(signer.as_bytes(), TAG_LABEL),
        )
    }

    pub fn tag(&self, bytes: &[u8]) -> Hash {
        tag(&self.tagger, bytes)
    }

    /// The salt of the digest in the record with this `run` and `time`. No line starts as the message does.
    pub fn salt(&self, run: &str, time: &str) -> String {
        hex_text(&self.tag(["salt ", run, " ", time].concat().as_bytes()))
    }
}

pub struct Keys {
    signer: SigningKey,
    /// Oldest first. The last is the signer's.
    pub generations: Vec<Generation>,
    /// The note in which each generation signs for the next.
    pub handovers: Vec<String>,
    /// Of the file when it was read.
    version: Option<(u64, u64)>,
}

/// The file is replaced whole, and grows with each key.
fn version(state: &State) -> Option<(u64, u64)> {
    state
        .path(FILE)
        .metadata()
        .ok()
        .map(|file| (file.ino(), file.len()))
}

impl Keys {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        let signer = SigningKey::from_bytes(seed);
        Self {
            generations: vec![Generation::of(&signer)],
            signer,
            handovers: Vec::new(),
            version: None,
        }
    }

    /// The seed, then a line for each retired key: its tag key and its handover.
    fn parse(text: &str) -> Option<Self> {
        let mut lines = text.trim().lines();
        let mut keys = Self::from_seed(&from_hex(lines.next()?.trim())?);
        for line in lines {
            let (tag_key, handover) = line.split_once(' ')?;
            let handover: String = serde_json::from_str(handover).ok()?;
            let verifier = Vkey::of_log(handover.lines().nth(1)?).ok()?;
            keys.generations.insert(
                keys.handovers.len(),
                Generation::new(verifier, from_hex(tag_key)?),
            );
            keys.handovers.push(handover);
        }
        Some(keys)
    }

    fn file_text(&self) -> String {
        let retired = self.generations.iter().zip(&self.handovers);
        let retired = retired
            .map(|(key, handover)| format!("{} {}\n", hex::encode(key.tag_key), quoted(handover)));
        std::iter::once(format!("{}\n", hex::encode(self.signer.as_bytes())))
            .chain(retired)
            .collect()
    }

    pub fn path(state: &State) -> PathBuf {
        state.path(FILE)
    }

    pub fn load(state: &State) -> io::Result<Option<Self>> {
        let version = version(state);
        let Some(text) = state.read(FILE)? else {
            return Ok(None);
        };
        let damaged = || {
            io::Error::other(format!(
                "{} is damaged: restore it from a backup, or move it and the log away",
                state.path(FILE).display()
            ))
        };
        Ok(Some(Self {
            version,
            ..Self::parse(&text).ok_or_else(damaged)?
        }))
    }

    pub fn load_or_make(state: &State) -> io::Result<Self> {
        if let Some(keys) = Self::load(state)? {
            return Ok(keys);
        }
        // Of several first starts at once, one wins, and all read its key.
        state.write(FILE, &Self::from_seed(&random()?).file_text(), false)?;
        Self::load(state)?.ok_or_else(|| io::Error::other("the new signing key has vanished"))
    }

    /// The keys as they now are, if another process has rotated them.
    pub fn rotated_since(&self, state: &State) -> io::Result<Option<Self>> {
        if version(state) == self.version {
            return Ok(None);
        }
        let continues = |now: &Self| {
            now.generations
                .get(self.handovers.len())
                .is_some_and(|key| key.verifier == self.current().verifier)
        };
        Ok(Self::load(state)?.filter(continues))
    }

    /// Hands over to the key with this seed.
    pub fn succeed(&mut self, seed: &[u8; 32]) {
        let signer = SigningKey::from_bytes(seed);
        let next = Generation::of(&signer);
        self.handovers.push(
            self.sign(Note::handover_text(
                &self.current().verifier,
                &next.verifier,
            ))
            .to_string(),
        );
        self.generations.push(next);
        self.signer = signer;
    }

    /// Replaces the stored key with a new one.
    pub fn rotate(state: &State) -> io::Result<Self> {
        let _guard = state.lock("signing.lock")?;
        let mut keys = Self::load_or_make(state)?;
        keys.succeed(&random()?);
        state.write(FILE, &keys.file_text(), true)?;
        Ok(keys)
    }

    pub fn current(&self) -> &Generation {
        &self.generations[self.handovers.len()]
    }

    /// The generation whose name is on `note`.
    pub fn signer_of(&self, note: &Note) -> Option<usize> {
        self.generations
            .iter()
            .position(|key| note.signature_of(&key.verifier).is_some())
    }

    pub fn sign(&self, text: String) -> Note {
        let signature = Signature::new(
            &self.current().verifier,
            self.signer.sign(text.as_bytes()).to_bytes().into(),
        );
        Note {
            text,
            signatures: vec![signature],
        }
    }
}
