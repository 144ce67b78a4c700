//! Checks a bundle from public keys alone. This follows "Bundles" in `audit/format.md`.

use std::collections::HashMap;
use std::iter;

use ravenclaws_config::audit::Vkey;

use super::{HEADER, RecordProof};
use crate::chained::describe_mismatch;
use crate::note::{SignedNote, TrustedKey};
use crate::record::{RecordKind, RecordPosition};
use crate::witness::WitnessPolicy;

/// The proofs of a bundle if all of them hold, or else the reason to show the user. `key` is
/// trusted for the first proof's log, and `inner_key` for any other.
pub fn check(
    text: &str,
    key: &Vkey,
    inner_key: &Vkey,
    witnesses: &WitnessPolicy,
) -> Result<Vec<RecordProof>, String> {
    let proofs = parse_bundle(text)?;
    let trusted = trusted_keys(&proofs, key, inner_key);

    // Neighbouring proofs mostly share a note, whose signatures are then checked once.
    let mut checked_note = None;
    for (index, proof) in proofs.iter().enumerate() {
        let in_proof =
            |reason: &str| format!("proof {} (seq {}): {reason}", index + 1, proof.record.seq);
        if checked_note != Some(&proof.note) {
            let trust = &trusted[proof.checkpoint.origin.as_str()];
            check_note(&proof.note, &trust.key, witnesses).map_err(|reason| in_proof(&reason))?;
            checked_note = Some(&proof.note);
        }
        if !proof.reaches_root() {
            return Err(in_proof(
                "its record is not in the log that the checkpoint stands for",
            ));
        }
    }

    check_chained_calls(&proofs)?;
    Ok(proofs)
}

fn parse_bundle(text: &str) -> Result<Vec<RecordProof>, String> {
    let Some(rest) = text.strip_prefix(HEADER) else {
        return Err("it is not a bundle of proofs".into());
    };

    let mut proofs = Vec::new();
    for (index, text) in rest.split(&format!("\n{HEADER}")).enumerate() {
        let Some(proof) = RecordProof::parse(text) else {
            return Err(format!("proof {} is damaged", index + 1));
        };
        proofs.push(proof);
    }
    Ok(proofs)
}

/// For each origin, the key that is trusted after the handovers in that origin's proofs.
fn trusted_keys<'a>(
    proofs: &'a [RecordProof],
    key: &Vkey,
    inner_key: &Vkey,
) -> HashMap<&'a str, TrustedKey> {
    let mut trusted = HashMap::new();
    for proof in proofs {
        let origin = proof.checkpoint.origin.as_str();
        let given_key = if origin == proofs[0].checkpoint.origin {
            key
        } else {
            inner_key
        };
        let trust = trusted
            .entry(origin)
            .or_insert_with(|| TrustedKey::new(given_key));

        if matches!(
            proof.record.kind(),
            RecordKind::Start | RecordKind::Segment | RecordKind::Key
        ) {
            let handovers: Vec<String> = proof.record.member("handovers").unwrap_or_default();
            trust.follow(&handovers);
        }
    }
    trusted
}

fn check_note(note: &SignedNote, key: &Vkey, witnesses: &WitnessPolicy) -> Result<(), String> {
    if !note.is_signed_by(key) {
        return Err(format!("its checkpoint is not signed by {}", key.name));
    }
    witnesses.witnessed_lines(iter::repeat(Some(note)))?;
    Ok(())
}

/// Compares each chained call with its inner record, if the bundle has both.
fn check_chained_calls(proofs: &[RecordProof]) -> Result<(), String> {
    let mut records = HashMap::new();
    for proof in proofs {
        records.insert(
            (proof.checkpoint.origin.clone(), proof.record.seq),
            &proof.record,
        );
    }

    for proof in proofs {
        if proof.record.kind() == RecordKind::Result
            && let Some(RecordPosition { origin, seq }) = proof.record.member("inner")
            && let Some(call_seq) = proof.record.subject()
            && let Some(outer) = records.get(&(proof.checkpoint.origin.clone(), call_seq))
            && let Some(inner) = records.get(&(origin, seq))
            && let Some(mismatch) = describe_mismatch(outer, inner)
        {
            return Err(mismatch);
        }
    }
    Ok(())
}
