//! Makes and checks both kinds of cosignature in c2sp.org/tlog-cosignature: Ed25519 and ML-DSA-44.

use std::io;

use aws_lc_rs::signature::{
    KeyPair, ML_DSA_44, ML_DSA_44_SIGNING, PqdsaKeyPair, UnparsedPublicKey,
};
use ed25519_dalek::{Signer, SigningKey};
use ravenclaws_config::audit::{Scheme, Vkey};

use crate::key::mac;
use crate::note::{Checkpoint, Signature, is_ed25519_signature};

/// What `key` signs to say that it saw the checkpoint in `text` at this POSIX time.
fn message(key: &Vkey, text: &str, time: u64) -> Option<Vec<u8>> {
    let Checkpoint { origin, size, root } =
        Checkpoint::claimed_by(text).filter(|_| time < 1 << 63)?;
    if key.scheme != Scheme::WitnessMlDsa44 {
        return Some(format!("cosignature/v1\ntime {time}\n{text}").into());
    }
    let sized = |text: &str| Some([&[u8::try_from(text.len()).ok()?], text.as_bytes()].concat());
    let [time, start, end] = [time, 0, size].map(u64::to_be_bytes);
    let (name, origin) = (sized(&key.name)?, sized(&origin)?);
    Some(
        [
            &b"subtree/v1\n\0"[..],
            &name,
            &time,
            &origin,
            &start,
            &end,
            &root,
        ]
        .concat(),
    )
}

/// A time of zero would not say that this was the newest checkpoint that the witness knew.
pub fn holds(key: &Vkey, text: &str, cosignature: &[u8]) -> bool {
    let Some((time, signature)) = cosignature
        .split_first_chunk()
        .filter(|(time, _)| **time != [0; 8])
    else {
        return false;
    };
    message(key, text, u64::from_be_bytes(*time)).is_some_and(|message| match key.scheme {
        Scheme::WitnessMlDsa44 => UnparsedPublicKey::new(&ML_DSA_44, &key.public)
            .verify(&message, signature)
            .is_ok(),
        _ => is_ed25519_signature(&key.public, &message, signature),
    })
}

/// A witness's two keys.
pub struct Cosigner {
    ed25519: SigningKey,
    ml_dsa: PqdsaKeyPair,
    pub keys: [Vkey; 2],
}

impl Cosigner {
    /// Both come from the seed and the name, since an Ed25519 cosignature does not say whose it is.
    pub fn new(name: &str, seed: &[u8; 32]) -> io::Result<Self> {
        let seed_for = |scheme: &str| mac(seed, format!("{scheme} {name}").as_bytes());
        let ed25519 = SigningKey::from_bytes(&seed_for("Ed25519"));
        let ml_dsa = PqdsaKeyPair::from_seed(&ML_DSA_44_SIGNING, &seed_for("ML-DSA-44"))
            .map_err(io::Error::other)?;
        let keys = [
            Vkey::new(
                name,
                Scheme::WitnessEd25519,
                ed25519.verifying_key().as_bytes(),
            ),
            Vkey::new(name, Scheme::WitnessMlDsa44, ml_dsa.public_key().as_ref()),
        ];
        Ok(Self {
            ed25519,
            ml_dsa,
            keys,
        })
    }

    /// `None` if `text` is no checkpoint that both kinds can stand for.
    pub fn cosign(&self, text: &str, time: u64) -> Option<[Signature; 2]> {
        let [first, second] = &self.keys;
        let mut ml_dsa = vec![0; ML_DSA_44_SIGNING.signature_len()];
        self.ml_dsa
            .sign(&message(second, text, time)?, &mut ml_dsa)
            .ok()?;
        let timed =
            |key, signature: &[u8]| Signature::new(key, [&time.to_be_bytes(), signature].concat());
        Some([
            timed(
                first,
                &self.ed25519.sign(&message(first, text, time)?).to_bytes(),
            ),
            timed(second, &ml_dsa),
        ])
    }
}
