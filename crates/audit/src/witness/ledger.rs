//! What a witness decides: which logs it knows, the last checkpoint of each, and whether a new one extends it.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hyper::StatusCode;
use ravenclaws_config::audit::Vkey;
use ravenclaws_protocol::text::{say, truncate};
use ravenclaws_protocol::{random, sha256_hex};
use ravenclaws_store::State;

use super::cosignature::Cosigner;
use crate::note::{Checkpoint, Note, as_printed, decimal};
use crate::proof::{extends, from_base64};
use crate::tree::{Hash, from_hex, root_of};

const SEED: &str = "witness/seed.key";
const REGISTRY_BYTES: u64 = 4 << 20;
const MAX_PROOF_LINES: usize = 63;
/// For each log.
const MAX_REFUSED: usize = 64;

/// A status, and the body that goes with it.
pub type Response = (StatusCode, String);

/// The logs that a witness knows: a line `ORIGIN VKEY` for each. It is read for each request, so an edit needs no restart.
pub struct Registry(pub PathBuf);

impl Registry {
    pub fn read(&self) -> Result<Vec<(String, Vkey)>, String> {
        let (path, mut bytes): (&Path, _) = (&self.0, Vec::new());
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(REGISTRY_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| format!("cannot read {}: {error}", path.display()))? as u64
            > REGISTRY_BYTES
        {
            return Err(format!(
                "{} is larger than {} MiB",
                path.display(),
                REGISTRY_BYTES >> 20
            ));
        }
        let entry = |(index, line): (usize, &str)| {
            let (origin, key) = line.rsplit_once(char::is_whitespace).unwrap_or_default();
            let key = Vkey::of_log(key).map_err(|why| {
                format!(
                    "{}, line {}: {why}; write the line that `ravenclaws audit identity` prints: ORIGIN VKEY",
                    path.display(),
                    index + 1
                )
            })?;
            Ok((origin.trim_end().to_owned(), key))
        };
        let text = as_printed(&bytes);
        text.lines()
            .enumerate()
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
            .map(entry)
            .collect()
    }
}

pub struct Ledger {
    state: State,
    registry: Registry,
    cosigner: Cosigner,
    /// Two witnesses with one key and one memory could each cosign another history.
    _only_one: ravenclaws_store::Turn,
}

fn entry(origin_hash: &str) -> String {
    format!("witness/{origin_hash}.note")
}

fn parse(request: &str) -> Option<(u64, Vec<Hash>, Note, Checkpoint)> {
    let (head, note) = request.split_once("\n\n")?;
    let mut lines = head.split('\n');
    let old = decimal(lines.next()?.strip_prefix("old ")?)?;
    let proof = lines
        .map(from_base64)
        .collect::<Option<Vec<_>>>()
        .filter(|proof| proof.len() <= MAX_PROOF_LINES)?;
    let note = Note::parse(note)?;
    note.checkpoint()
        .map(|checkpoint| (old, proof, note, checkpoint))
}

fn broken(why: impl std::fmt::Display) -> Response {
    say(why);
    (
        StatusCode::INTERNAL_SERVER_ERROR,
        "the witness cannot use its files\n".into(),
    )
}

impl Ledger {
    /// The keys of the witness of this name, made on first use.
    pub fn cosigner(state: &State, name: &str) -> io::Result<Cosigner> {
        if state.read(SEED)?.is_none() {
            state.write(SEED, &format!("{}\n", hex::encode(random::<32>()?)), false)?;
        }
        let damaged = || {
            io::Error::other(format!(
                "{} is damaged; restore it from a backup",
                state.path(SEED).display()
            ))
        };
        Cosigner::new(
            name,
            &state
                .read(SEED)?
                .and_then(|seed| from_hex(seed.trim()))
                .ok_or_else(damaged)?,
        )
    }

    pub fn open(state: &State, name: &str, registry: Registry) -> io::Result<Self> {
        let taken = || {
            io::Error::other(
                "another witness is using this state folder; give this one its own RAVENCLAWS_HOME",
            )
        };
        let _only_one = state.try_lock("witness/lock")?.ok_or_else(taken)?;
        Ok(Self {
            state: state.clone(),
            registry,
            cosigner: Self::cosigner(state, name)?,
            _only_one,
        })
    }

    /// The last checkpoint that it cosigned for the origin with this SHA-256.
    pub fn latest(&self, origin_hash: &str) -> Result<Response, Response> {
        let note = from_hex(origin_hash)
            .map(|_| self.state.read(&entry(origin_hash)))
            .transpose()
            .map_err(broken)?;
        Ok((
            StatusCode::OK,
            note.flatten().ok_or((
                StatusCode::NOT_FOUND,
                "no checkpoint of that log was cosigned\n".into(),
            ))?,
        ))
    }

    /// Anyone can send a request, so none replaces the evidence of an earlier one.
    fn keep_refused(&self, origin: &str, note: &Note, request: &str) -> io::Result<()> {
        for name in (1..=MAX_REFUSED)
            .map(|number| format!("witness/{}.{number}.refused", sha256_hex(origin)))
        {
            let kept = self.state.read(&name)?;
            if kept.is_none_or(|kept| {
                parse(&kept).is_some_and(|(_, _, kept, _)| kept.text == note.text)
            }) {
                self.state.write(&name, request, false)?;
                let (origin, evidence) = (truncate(origin, 200), self.state.path(&name));
                say(format!(
                    "REFUSED a checkpoint of {origin} that does not extend the last; see {}",
                    evidence.display()
                ));
                return Ok(());
            }
        }
        say(format!(
            "REFUSED a checkpoint of {}; only the first {MAX_REFUSED} are kept",
            truncate(origin, 200)
        ));
        Ok(())
    }

    /// It runs on one thread and never yields, so no other request comes between the check and the record of it.
    pub fn add_checkpoint(&self, request: &str) -> Result<Response, Response> {
        let refusal = |status, why: &str| (status, format!("{why}\n"));
        let (old, proof, note, new) = parse(request).ok_or(refusal(
            StatusCode::BAD_REQUEST,
            "this is no add-checkpoint request",
        ))?;
        let registered = self.registry.read().map_err(broken)?;
        let keys: Vec<&Vkey> = registered
            .iter()
            .filter(|(origin, _)| *origin == new.origin)
            .map(|(_, key)| key)
            .collect();
        if keys.is_empty() {
            return Err(refusal(
                StatusCode::NOT_FOUND,
                "this origin is not registered",
            ));
        }
        let (signers, signatures): (Vec<&Vkey>, Vec<_>) = keys
            .iter()
            .filter_map(|key| Some((*key, note.signature_of(key)?.clone())))
            .unzip();
        if signers.is_empty() || !signers.iter().all(|key| note.is_signed_by(key)) {
            return Err(refusal(
                StatusCode::FORBIDDEN,
                "no key of this origin signed the checkpoint",
            ));
        }
        if old > new.size {
            return Err(refusal(
                StatusCode::BAD_REQUEST,
                "the old size is above the checkpoint's",
            ));
        }
        let name = entry(&sha256_hex(&new.origin));
        let last = match self.state.read(&name).map_err(broken)? {
            Some(last) => Checkpoint::claimed_by(&last).ok_or_else(|| {
                broken(format!("{} is damaged", self.state.path(&name).display()))
            })?,
            None => Checkpoint {
                origin: new.origin.clone(),
                size: 0,
                root: root_of(&[]),
            },
        };
        if old != last.size {
            return Err((StatusCode::CONFLICT, format!("{}\n", last.size)));
        }
        if !extends(new.tree(), last.tree(), &proof) {
            if new != last {
                self.keep_refused(&new.origin, &note, request)
                    .map_err(broken)?;
            }
            return Err(refusal(
                StatusCode::UNPROCESSABLE_ENTITY,
                "the checkpoint does not extend the last one",
            ));
        }
        let time = SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(1, |since| since.as_secs().max(1));
        let cosignatures = self
            .cosigner
            .cosign(&note.text, time)
            .ok_or(refusal(StatusCode::BAD_REQUEST, "the origin is too long"))?;
        let answer = cosignatures.iter().map(ToString::to_string).collect();
        let cosigned = Note {
            signatures: [&signatures[..], &cosignatures].concat(),
            ..note
        };
        self.state
            .write(&name, &cosigned.to_string(), true)
            .map_err(broken)?;
        Ok((StatusCode::OK, answer))
    }
}
