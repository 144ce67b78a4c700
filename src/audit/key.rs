//! The signing key, made on first use, and the tag by which its holders know each other's lines.

use std::io;

use ed25519_dalek::SigningKey;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::note::{Checkpoint, VerifierKey};
use super::tree::Hash;
use crate::state::State;

const FILE: &str = "signing.key";
const TAG_LABEL: &[u8] = b"ravenclaws audit tag 1";

pub struct Key {
    signer: SigningKey,
    pub verifier: VerifierKey,
    tagger: Hmac<Sha256>,
}

fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

impl Key {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        let signer = SigningKey::from_bytes(seed);
        let tag_key = keyed(seed).chain_update(TAG_LABEL).finalize().into_bytes();
        Self { verifier: VerifierKey::of(&signer), signer, tagger: keyed(&tag_key) }
    }

    pub fn load(state: &State) -> io::Result<Option<Self>> {
        let Some(text) = state.read(FILE)? else { return Ok(None) };
        let mut seed = [0; 32];
        hex::decode_to_slice(text.trim(), &mut seed).map_err(|_| {
            io::Error::other(format!(
                "{} is damaged: restore it from a backup, or move it and the log away",
                state.path(FILE).display()
            ))
        })?;
        Ok(Some(Self::from_seed(&seed)))
    }

    pub fn load_or_make(state: &State) -> io::Result<Self> {
        if let Some(key) = Self::load(state)? {
            return Ok(key);
        }
        // Of several first starts at once, one wins, and all read its key.
        state.write(FILE, &format!("{}\n", hex::encode(crate::model::random::<32>()?)), false)?;
        Self::load(state)?.ok_or_else(|| io::Error::other("the new signing key has vanished"))
    }

    pub fn sign(&self, checkpoint: &Checkpoint) -> String {
        self.verifier.sign(&self.signer, checkpoint)
    }

    pub fn tag(&self, bytes: &[u8]) -> Hash {
        self.tagger.clone().chain_update(bytes).finalize().into_bytes().into()
    }
}
