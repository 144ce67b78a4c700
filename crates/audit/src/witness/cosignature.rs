//! Makes and checks both kinds of cosignature in c2sp.org/tlog-cosignature: Ed25519 and ML-DSA-44.

use std::io;

use aws_lc_rs::signature::{
    KeyPair, ML_DSA_44, ML_DSA_44_SIGNING, PqdsaKeyPair, UnparsedPublicKey,
};
use ed25519_dalek::{Signer, SigningKey};
use ravenclaws_config::audit::{KeyScheme, Vkey};

use crate::key::mac;
use crate::note::{Checkpoint, Signature, verify_ed25519};

/// A cosignature's time must fit a signed 64-bit integer.
const TIME_LIMIT: u64 = 1 << 63;

/// What `key` signs to say that it saw the checkpoint in `text` at this POSIX time.
fn message(key: &Vkey, text: &str, time: u64) -> Option<Vec<u8>> {
    let Checkpoint { origin, size, root } = Checkpoint::claimed_by(text)?;
    if time >= TIME_LIMIT {
        return None;
    }
    if key.scheme != KeyScheme::WitnessMlDsa44 {
        return Some(format!("cosignature/v1\ntime {time}\n{text}").into());
    }

    // ML-DSA-44 signs for a subtree. A checkpoint is the subtree that starts at leaf 0.
    let first_leaf: u64 = 0;
    let mut message = b"subtree/v1\n\0".to_vec();
    push_with_length(&mut message, &key.name)?;
    message.extend(time.to_be_bytes());
    push_with_length(&mut message, &origin)?;
    message.extend(first_leaf.to_be_bytes());
    message.extend(size.to_be_bytes());
    message.extend(root);
    Some(message)
}

/// `None` if the length of `text` does not fit in one byte.
fn push_with_length(message: &mut Vec<u8>, text: &str) -> Option<()> {
    message.push(u8::try_from(text.len()).ok()?);
    message.extend_from_slice(text.as_bytes());
    Some(())
}

/// Whether `cosignature`, which is a time and a signature, is that of `key` for `text`.
pub fn verify(key: &Vkey, text: &str, cosignature: &[u8]) -> bool {
    let Some((time, signature)) = cosignature.split_first_chunk() else {
        return false;
    };

    // A time of zero would not say that this was the newest checkpoint that the witness knew.
    let time = u64::from_be_bytes(*time);
    if time == 0 {
        return false;
    }
    let Some(message) = message(key, text, time) else {
        return false;
    };

    if key.scheme == KeyScheme::WitnessMlDsa44 {
        UnparsedPublicKey::new(&ML_DSA_44, &key.public)
            .verify(&message, signature)
            .is_ok()
    } else {
        verify_ed25519(&key.public, &message, signature)
    }
}

/// A witness's two keys.
pub struct Cosigner {
    ed25519: SigningKey,
    ml_dsa: PqdsaKeyPair,
    pub keys: [Vkey; 2],
}

impl Cosigner {
    /// Both keys are derived from the name as well as the seed, because an Ed25519 cosignature
    /// does not say whose it is.
    pub fn new(name: &str, seed: &[u8; 32]) -> io::Result<Self> {
        let seed_for = |scheme: &str| mac(seed, format!("{scheme} {name}").as_bytes());
        let ed25519 = SigningKey::from_bytes(&seed_for("Ed25519"));
        let ml_dsa = PqdsaKeyPair::from_seed(&ML_DSA_44_SIGNING, &seed_for("ML-DSA-44"))
            .map_err(io::Error::other)?;
        let keys = [
            Vkey::new(
                name,
                KeyScheme::WitnessEd25519,
                ed25519.verifying_key().as_bytes(),
            ),
            Vkey::new(
                name,
                KeyScheme::WitnessMlDsa44,
                ml_dsa.public_key().as_ref(),
            ),
        ];
        Ok(Self {
            ed25519,
            ml_dsa,
            keys,
        })
    }

    /// `None` if `text` is no checkpoint that both kinds can stand for.
    pub fn cosign(&self, text: &str, time: u64) -> Option<[Signature; 2]> {
        let [ed25519_key, ml_dsa_key] = &self.keys;

        let mut ml_dsa = vec![0; ML_DSA_44_SIGNING.signature_len()];
        self.ml_dsa
            .sign(&message(ml_dsa_key, text, time)?, &mut ml_dsa)
            .ok()?;
        let ed25519 = self.ed25519.sign(&message(ed25519_key, text, time)?);

        Some([
            with_time(ed25519_key, time, &ed25519.to_bytes()),
            with_time(ml_dsa_key, time, &ml_dsa),
        ])
    }
}

fn with_time(key: &Vkey, time: u64, signature: &[u8]) -> Signature {
    Signature::new(key, [&time.to_be_bytes(), signature].concat())
}
