//! `audit prove`, the check of its bundles, and `audit match`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ravenclaws_audit::bundle::{self, RecordProof};
use ravenclaws_audit::read::CallHistory;
use ravenclaws_audit::witness::WitnessPolicy;
use ravenclaws_audit::{LogFiles, RecordPosition, SigningKeys, salted_digest};
use ravenclaws_config::audit::Vkey;
use ravenclaws_protocol::text::say;
use serde_json::json;

use super::export::escaped;
use super::inputs::{Inputs, bytes_of, text_of, unreadable};
use super::rows::{line_of, printing};
use super::{Fault, Outcome, Status, show, show_json, usage};

/// How many chained instances a bundle follows a call through.
const MAX_HOPS: usize = 16;
/// As large as a message can be.
const MATCH_BYTES: usize = 2048 << 20;

pub fn write(
    inputs: &Inputs<'_>,
    seq: u64,
    log: &LogFiles,
    inner: &[PathBuf],
    output: Option<PathBuf>,
    json: bool,
) -> Outcome {
    let (logs, mut text, mut next) = (
        inputs.with_inner(log, inner)?,
        String::new(),
        Some((log.clone(), seq)),
    );
    let mut lacks = Vec::new();
    for _ in 0..MAX_HOPS {
        let Some((log, seq)) = next.take() else { break };
        let (story, proofs) = bundle::prove(&log, seq).map_err(|error| {
            let status = if error.kind() == std::io::ErrorKind::Other {
                Status::Failure
            } else {
                Status::Usage
            };
            Fault(status, format!("{}: {error}", log.path.display()))
        })?;
        if proofs.is_empty() {
            let why = "a run is still writing, or was killed; the next run signs for it";
            return Err(Fault(
                Status::Undecided,
                format!(
                    "no checkpoint covers record {seq} of {} yet: {why}",
                    log.path.display()
                ),
            ));
        }
        text.extend(proofs.iter().map(RecordProof::to_string));
        if let Some(RecordPosition { origin, seq }) =
            story.result().and_then(|result| result.get("inner"))
        {
            next = inputs.log_of(&origin, &logs)?.map(|log| (log, seq));
            lacks.extend(next.is_none().then(|| {
                format!(
                    "the call went on in {origin}; give that log with --inner to prove that too"
                )
            }));
        }
    }
    inputs.progress.finish_and_clear();
    lacks.iter().for_each(say);
    match output {
        Some(path) => {
            let file = File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&path);
            file.and_then(|mut file| file.write_all(text.as_bytes()))
                .map_err(|error| usage(format!("cannot write {}: {error}", path.display())))?;
        }
        None if json => show_json(json!({"bundle": text})),
        None => printing(|out| out.write_all(text.as_bytes()))?,
    }
    Ok(Status::Success)
}

/// Checks a bundle, and shows the records that it proves.
pub fn check(
    path: &Path,
    [key, inner_key]: [&Vkey; 2],
    demand: &WitnessPolicy,
    json: bool,
) -> Outcome {
    let proofs = match bundle::check(&text_of(path, bundle::MAX_BYTES)?, key, inner_key, demand) {
        Ok(proofs) => proofs,
        Err(reason) => {
            match json {
                true => show_json(escaped(
                    &json!({"status": "failed", "reason": reason}).to_string(),
                )),
                false => show(format!("{}: NOT PROVEN: {reason}", path.display())),
            }
            return Ok(Status::Failure);
        }
    };
    let RecordProof {
        record: subject,
        checkpoint,
        ..
    } = &proofs[0];
    let has_policy = proofs.iter().any(|proof| {
        proof.checkpoint.origin == checkpoint.origin && proof.record.holds_policy_of(subject)
    });
    let is_whole = has_policy || !matches!(subject.kind.as_str(), "call" | "launch");
    if json {
        let records = proofs.iter().map(|proof| {
            format!(
                "{{\"origin\":{},\"record\":{}}}",
                json!(proof.checkpoint.origin),
                proof.record.line
            )
        });
        let status = if is_whole { "proven" } else { "unproven" };
        show_json(escaped(&format!(
            "{{\"status\":\"{status}\",\"proofs\":[{}]}}",
            records.collect::<Vec<_>>().join(",")
        )));
    } else {
        let cosigned = if demand.keys.is_empty() {
            ""
        } else {
            ", and cosigned"
        };
        let status = if is_whole { "proven" } else { "incomplete" };
        show(format!(
            "{}: {status}: all {} records are signed for{cosigned}",
            path.display(),
            proofs.len()
        ));
        for of_one_log in proofs.chunk_by(|a, b| a.checkpoint.origin == b.checkpoint.origin) {
            show(format!("  in {}", of_one_log[0].checkpoint.origin));
            of_one_log
                .iter()
                .for_each(|proof| show(format!("  {}", line_of(&proof.record))));
        }
        (!is_whole).then(|| show("  unproven: the policy that decided it is not in this bundle"));
    }
    Ok(if is_whole {
        Status::Success
    } else {
        Status::Undecided
    })
}

/// Tries `file` against the digests of a call, and gives the salt with which anyone can.
pub fn match_digest(
    inputs: &Inputs<'_>,
    log: &LogFiles,
    seq: u64,
    file: &Path,
    json: bool,
) -> Outcome {
    let keys = SigningKeys::load(&inputs.setting.state)?
        .ok_or_else(|| usage("this user has no key, and only the log's owner can try a digest"))?;
    let story = CallHistory::read(log, seq, |_, _| {}).map_err(unreadable(&log.path))?;
    let bytes = bytes_of(file, MATCH_BYTES).map_err(unreadable(file))?;
    let abridged = story.subject.raw("abridged").map(|_| {
        (
            "arguments",
            &story.subject,
            story.subject.value("arguments")["digest"].clone(),
        )
    });
    let withheld = (
        "arguments",
        &story.subject,
        story.subject.value("withheld")["digest"].clone(),
    );
    let digests = abridged.into_iter().chain([withheld]).chain(
        story
            .result()
            .map(|result| ("reply", result, result.value("digest"))),
    );
    let digests: Vec<_> = digests.filter(|(.., digest)| digest.is_string()).collect();
    if digests.is_empty() {
        return Err(usage(format!(
            "call {} has no salted digest: it has no result, and its arguments are whole",
            story.subject.seq
        )));
    }
    inputs.progress.finish_and_clear();
    for ((what, record, recorded), key) in digests
        .iter()
        .flat_map(|digest| keys.generations.iter().map(move |key| (digest, key)))
    {
        let salt = key.salt(&record.text("run"), &record.text("time"));
        if *recorded == salted_digest(&salt, bytes.trim_ascii_end()) {
            match json {
                true => show_json(json!({"matches": what, "seq": record.seq, "salt": salt})),
                false => show(format!(
                    "{} is the {what} in record {}, whose salt is {salt}",
                    file.display(),
                    record.seq
                )),
            }
            return Ok(Status::Success);
        }
    }
    match json {
        true => show_json(json!({"matches": null})),
        false => show(format!(
            "{} matches no digest of call {}",
            file.display(),
            story.subject.seq
        )),
    }
    Ok(Status::Failure)
}
