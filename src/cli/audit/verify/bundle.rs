//! Verifies a bundle from `audit prove`, and shows the records that it proves.
//!
//! A call or a launch counts as proven only together with the policy that decided it.

use std::path::Path;

use ravenclaws_audit::bundle::{self, RecordProof};
use ravenclaws_audit::witness::WitnessPolicy;
use serde_json::json;

use super::LogKeys;
use crate::cli::audit::inputs::{read_start, read_text, trimmed_text};
use crate::cli::audit::output::escape_json;
use crate::cli::audit::table::record_line;
use crate::cli::{CliError, CliResult, ExitStatus, show, show_json};

/// How much of a file is read to tell a bundle from a log.
const HEADER_SEARCH_BYTES: usize = 256;

pub fn is_bundle(path: &Path) -> Result<bool, CliError> {
    if !path.is_file() {
        return Ok(false);
    }
    let start = read_start(path, HEADER_SEARCH_BYTES)?;
    Ok(trimmed_text(&start).starts_with(bundle::HEADER))
}

pub fn verify(path: &Path, keys: &LogKeys, witnesses: &WitnessPolicy, json: bool) -> CliResult {
    let checked = bundle::check(
        &read_text(path, bundle::MAX_BYTES)?,
        &keys.outer,
        &keys.inner,
        witnesses,
    );
    let proofs = match checked {
        Ok(proofs) => proofs,
        Err(reason) => {
            if json {
                let object = json!({"status": "failed", "reason": reason});
                show_json(escape_json(&object.to_string()));
            } else {
                show(format!("{}: NOT PROVEN: {reason}", path.display()));
            }
            return Ok(ExitStatus::Failure);
        }
    };

    let status = if lacks_policy(&proofs) {
        ExitStatus::Undecided
    } else {
        ExitStatus::Success
    };
    if json {
        show_as_json(&proofs, status);
    } else {
        show_as_text(path, &proofs, witnesses, status);
    }
    Ok(status)
}

/// Whether the first record, which the bundle is about, names a policy that the bundle does not
/// prove in the same log. A bundle that has been checked is never empty.
fn lacks_policy(proofs: &[RecordProof]) -> bool {
    let subject = &proofs[0];
    let has_policy = proofs.iter().any(|proof| {
        proof.checkpoint.origin == subject.checkpoint.origin
            && proof.record.holds_policy_of(&subject.record)
    });
    subject.record.kind().is_call_or_launch() && !has_policy
}

/// The JSON is put together as text, so that each record keeps the bytes that were proven.
fn show_as_json(proofs: &[RecordProof], status: ExitStatus) {
    let mut objects = Vec::new();
    for proof in proofs {
        let origin = json!(proof.checkpoint.origin);
        let record = &proof.record.line;
        objects.push(format!(r#"{{"origin":{origin},"record":{record}}}"#));
    }

    let objects = objects.join(",");
    let status = match status {
        ExitStatus::Success => "proven",
        _ => "unproven",
    };
    show_json(escape_json(&format!(
        r#"{{"status":"{status}","proofs":[{objects}]}}"#
    )));
}

fn show_as_text(
    path: &Path,
    proofs: &[RecordProof],
    witnesses: &WitnessPolicy,
    status: ExitStatus,
) {
    let is_complete = status == ExitStatus::Success;
    let verdict = if is_complete { "proven" } else { "incomplete" };
    let cosigned = if witnesses.keys.is_empty() {
        ""
    } else {
        ", and cosigned"
    };
    show(format!(
        "{}: {verdict}: all {} records are signed for{cosigned}",
        path.display(),
        proofs.len()
    ));

    for same_log in proofs.chunk_by(|a, b| a.checkpoint.origin == b.checkpoint.origin) {
        show(format!("  in {}", same_log[0].checkpoint.origin));
        for proof in same_log {
            show(format!("  {}", record_line(&proof.record)));
        }
    }
    if !is_complete {
        show("  unproven: the policy that decided it is not in this bundle");
    }
}
