//! What a witness decides. It remembers the last checkpoint of each log, and cosigns a new one
//! only if that extends the last.

use std::fmt::Display;
use std::io;
use std::time::SystemTime;

use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::{random, sha256_hex};
use ravenclaws_store::{FileLock, IfExists, StateFolder};
use tracing::warn;

use super::cosignature::Cosigner;
use super::registry::WitnessRegistry;
use crate::note::{Checkpoint, Signature, SignedNote, parse_decimal};
use crate::proof::{from_base64, verify_consistency};
use crate::tree::{Hash, from_hex, root_of};

const SEED_FILE: &str = "witness/seed.key";
const SEED_BYTES: usize = 32;
const MAX_PROOF_LINES: usize = 63;
/// How many refused checkpoints of each log are stored as evidence.
const MAX_REFUSED: usize = 64;
const SHOWN_ORIGIN_BYTES: usize = 200;

/// Why a witness refuses a request. The text is the body of the response.
#[derive(Debug, thiserror::Error)]
pub(super) enum WitnessRefusal {
    #[error("this is a witness; see c2sp.org/tlog-witness")]
    UnknownPath,
    #[error("wrong method")]
    WrongMethod,
    #[error("no checkpoint of that log was cosigned")]
    NothingCosigned,
    #[error("this is no add-checkpoint request")]
    Malformed,
    #[error("this origin is not registered")]
    UnknownOrigin,
    #[error("no key of this origin signed the checkpoint")]
    NotSigned,
    #[error("the old size is above the checkpoint's")]
    OldSizeTooLarge,
    /// The request's old size is not that of the last checkpoint.
    #[error("{last_size}")]
    WrongOldSize { last_size: u64 },
    #[error("the checkpoint does not extend the last one")]
    Inconsistent,
    #[error("the origin is too long")]
    OriginTooLong,
    #[error("the witness cannot use its files")]
    Storage,
}

/// Tells the operator what went wrong. The requester does not learn the details.
fn storage_failure(cause: impl Display) -> WitnessRefusal {
    warn!("{cause}");
    WitnessRefusal::Storage
}

/// The body of an add-checkpoint request.
struct AddCheckpointRequest {
    old_size: u64,
    proof: Vec<Hash>,
    note: SignedNote,
    checkpoint: Checkpoint,
}

impl AddCheckpointRequest {
    fn parse(body: &str) -> Option<Self> {
        let (head, note) = body.split_once("\n\n")?;
        let mut lines = head.split('\n');
        let old_size = parse_decimal(lines.next()?.strip_prefix("old ")?)?;
        let proof: Vec<Hash> = lines.map(from_base64).collect::<Option<_>>()?;
        if proof.len() > MAX_PROOF_LINES {
            return None;
        }

        let note = SignedNote::parse(note)?;
        let checkpoint = note.checkpoint()?;
        Some(Self {
            old_size,
            proof,
            note,
            checkpoint,
        })
    }
}

/// A witness's keys, and its memory of each log.
pub struct WitnessLedger {
    state: StateFolder,
    registry: WitnessRegistry,
    cosigner: Cosigner,
    /// Two witnesses with one key and one memory could each cosign another history.
    _exclusive_lock: FileLock,
}

fn entry_name(origin_hash: &str) -> String {
    format!("witness/{origin_hash}.note")
}

impl WitnessLedger {
    /// The keys of the witness of this name, made on first use.
    pub fn cosigner(state: &StateFolder, name: &str) -> io::Result<Cosigner> {
        if state.read(SEED_FILE)?.is_none() {
            let seed = hex::encode(random::<SEED_BYTES>()?);
            state.write(SEED_FILE, &format!("{seed}\n"), IfExists::Keep)?;
        }

        let Some(seed) = state
            .read(SEED_FILE)?
            .and_then(|text| from_hex(text.trim()))
        else {
            return Err(io::Error::other(format!(
                "{} is damaged; restore it from a backup",
                state.path(SEED_FILE).display()
            )));
        };
        Cosigner::new(name, &seed)
    }

    /// Fails if another witness is using the state folder.
    pub fn open(state: &StateFolder, name: &str, registry: WitnessRegistry) -> io::Result<Self> {
        let Some(lock) = state.try_lock("witness/lock")? else {
            return Err(io::Error::other(
                "another witness is using this state folder; give this one its own RAVENCLAWS_HOME",
            ));
        };
        Ok(Self {
            state: state.clone(),
            registry,
            cosigner: Self::cosigner(state, name)?,
            _exclusive_lock: lock,
        })
    }

    /// The last note that was cosigned for the origin with this SHA-256.
    pub(super) fn latest(&self, origin_hash: &str) -> Result<String, WitnessRefusal> {
        // The text becomes part of a path, so nothing but a hash may pass.
        if from_hex(origin_hash).is_none() {
            return Err(WitnessRefusal::NothingCosigned);
        }
        let note = self
            .state
            .read(&entry_name(origin_hash))
            .map_err(storage_failure)?;
        note.ok_or(WitnessRefusal::NothingCosigned)
    }

    /// Cosigns the checkpoint in a request's `body`, and returns the cosignatures' lines.
    ///
    /// This runs on one thread and never yields, so no other request comes between the check and
    /// the storing of its result.
    pub(super) fn add_checkpoint(&self, body: &str) -> Result<String, WitnessRefusal> {
        let AddCheckpointRequest {
            old_size,
            proof,
            note,
            checkpoint,
        } = AddCheckpointRequest::parse(body).ok_or(WitnessRefusal::Malformed)?;
        let mut signatures = self.verified_signatures(&checkpoint.origin, &note)?;
        if old_size > checkpoint.size {
            return Err(WitnessRefusal::OldSizeTooLarge);
        }

        let entry = entry_name(&sha256_hex(&checkpoint.origin));
        let last = self.last_checkpoint(&entry, &checkpoint.origin)?;
        if old_size != last.size {
            return Err(WitnessRefusal::WrongOldSize {
                last_size: last.size,
            });
        }
        if !verify_consistency(checkpoint.tree(), last.tree(), &proof) {
            if checkpoint != last {
                self.store_evidence(&checkpoint.origin, &note, body)
                    .map_err(storage_failure)?;
            }
            return Err(WitnessRefusal::Inconsistent);
        }

        // Verifiers reject a time of zero.
        let time = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs()
            .max(1);
        let cosignatures = self
            .cosigner
            .cosign(&note.text, time)
            .ok_or(WitnessRefusal::OriginTooLong)?;
        let response = cosignatures.iter().map(ToString::to_string).collect();

        signatures.extend(cosignatures);
        let cosigned = SignedNote { signatures, ..note };
        self.state
            .write(&entry, &cosigned.to_string(), IfExists::Replace)
            .map_err(storage_failure)?;
        Ok(response)
    }

    /// The note's signatures by the origin's registered keys. There must be one, and all must be
    /// valid.
    fn verified_signatures(
        &self,
        origin: &str,
        note: &SignedNote,
    ) -> Result<Vec<Signature>, WitnessRefusal> {
        let mut registered = self.registry.read().map_err(storage_failure)?;
        registered.retain(|log| log.origin == origin);
        if registered.is_empty() {
            return Err(WitnessRefusal::UnknownOrigin);
        }

        let mut signatures = Vec::new();
        for log in &registered {
            if let Some(signature) = note.signature_of(&log.key) {
                if !note.is_signed_by(&log.key) {
                    return Err(WitnessRefusal::NotSigned);
                }
                signatures.push(signature.clone());
            }
        }
        if signatures.is_empty() {
            return Err(WitnessRefusal::NotSigned);
        }
        Ok(signatures)
    }

    /// The checkpoint in `entry`, or that of an empty log if there is no such entry.
    fn last_checkpoint(&self, entry: &str, origin: &str) -> Result<Checkpoint, WitnessRefusal> {
        let Some(note) = self.state.read(entry).map_err(storage_failure)? else {
            return Ok(Checkpoint {
                origin: origin.into(),
                size: 0,
                root: root_of(&[]),
            });
        };
        Checkpoint::claimed_by(&note).ok_or_else(|| {
            storage_failure(format!("{} is damaged", self.state.path(entry).display()))
        })
    }

    /// Stores a refused request. Anyone can send a request, so none replaces the evidence of an
    /// earlier one.
    fn store_evidence(&self, origin: &str, note: &SignedNote, body: &str) -> io::Result<()> {
        let shown_origin = truncate(origin, SHOWN_ORIGIN_BYTES);
        for number in 1..=MAX_REFUSED {
            let name = format!("witness/{}.{number}.refused", sha256_hex(origin));
            if let Some(stored) = self.state.read(&name)?
                && AddCheckpointRequest::parse(&stored).is_none_or(|old| old.note.text != note.text)
            {
                continue;
            }

            self.state.write(&name, body, IfExists::Keep)?;
            warn!(
                "REFUSED a checkpoint of {shown_origin} that does not extend the last; see {}",
                self.state.path(&name).display()
            );
            return Ok(());
        }
        warn!("REFUSED a checkpoint of {shown_origin}; only the first {MAX_REFUSED} are kept");
        Ok(())
    }
}
