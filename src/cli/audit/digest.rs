//! `audit match`: tries a file against the salted digests in a call's records.
//!
//! Only the log's owner can derive a salt. A match prints it, so that anyone can repeat the check.

use std::path::Path;

use ravenclaws_audit::read::{CallHistory, LogLine};
use ravenclaws_audit::{LogFiles, Record, RecordKind, SigningKeys, salted_digest};
use ravenclaws_protocol::sha256_hex;
use serde_json::json;

use super::inputs::{AuditInputs, MIB, read_start, unreadable};
use super::{CliResult, ExitStatus, show, show_json, usage};

/// As large as a message can be.
const MAX_FILE_BYTES: usize = 2048 * MIB;

/// A digest that a record holds in place of the arguments, the reply or a file.
struct RecordedDigest<'a> {
    /// What the digest stands for, as the output names it.
    part: String,
    /// A file's digest is made of its SHA-256 in hex, and not of its bytes.
    is_of_file: bool,
    line: &'a LogLine,
    digest: String,
}

impl RecordedDigest<'_> {
    /// The salt with which `bytes` have this digest. Any of the user's keys may have made it.
    fn matching_salt(&self, keys: &SigningKeys, bytes: &[u8]) -> Option<String> {
        let run = self.line.run();
        let time = self.line.time();
        keys.generations
            .iter()
            .map(|key| key.salt(&run, &time))
            .find(|salt| salted_digest(salt, bytes) == self.digest)
    }
}

pub fn run(
    inputs: &AuditInputs<'_>,
    log: &LogFiles,
    seq: u64,
    file: &Path,
    json: bool,
) -> CliResult {
    let Some(keys) = SigningKeys::load(&inputs.environment.state_folder)? else {
        return Err(usage(
            "this user has no key, and only the log's owner can try a digest",
        ));
    };
    let history = CallHistory::read(log, seq, |_, _| {}).map_err(unreadable(&log.path))?;
    let call_seq = history.subject.seq;
    let bytes = read_start(file, MAX_FILE_BYTES)?;

    let digests = recorded_digests(&history);
    if digests.is_empty() {
        return Err(usage(format!(
            "call {call_seq} has no salted digest: it has no result, and its arguments are whole"
        )));
    }
    inputs.progress.finish_and_clear();

    let file = file.display();
    let hash = sha256_hex(&bytes);
    for recorded in &digests {
        let digested = if recorded.is_of_file {
            hash.as_bytes()
        } else {
            bytes.trim_ascii_end()
        };
        let Some(salt) = recorded.matching_salt(&keys, digested) else {
            continue;
        };
        let part = &recorded.part;
        let seq = recorded.line.seq;
        if json {
            show_json(json!({"matches": part, "seq": seq, "salt": salt}));
        } else {
            show(format!(
                "{file} is the {part} in record {seq}, whose salt is {salt}"
            ));
        }
        return Ok(ExitStatus::Success);
    }

    if json {
        show_json(json!({"matches": null}));
    } else {
        show(format!("{file} matches no digest of call {call_seq}"));
    }
    Ok(ExitStatus::Failure)
}

/// The unsalted hashes in logs of the first release are not among these.
fn recorded_digests<'a>(history: &'a CallHistory) -> Vec<RecordedDigest<'a>> {
    let mut digests = Vec::new();
    let mut add = |part: &str, line: &'a LogLine, digest| {
        digests.push(RecordedDigest {
            part: part.into(),
            is_of_file: line.kind() == RecordKind::Changes,
            line,
            digest,
        })
    };

    if let Record::Call(call) = history.subject.record() {
        if let Some(abridged) = call.abridged_arguments()
            && let Some(digest) = abridged.digest
        {
            add("arguments", &history.subject, digest);
        }
        if let Some(withheld) = call.withheld {
            add("arguments", &history.subject, withheld.digest);
        }
    }

    if let Some(line) = history.result()
        && let Record::Result(result) = line.record()
        && let Some(digest) = result.digest
    {
        add("reply", line, digest);
    }

    for line in &history.related {
        let Record::Changes(changes) = line.record() else {
            continue;
        };
        for file in changes.files {
            for (version, digest) in [("old", file.before), ("new", file.after)] {
                if let Some(digest) = digest {
                    add(&format!("{version} content of {}", file.path), line, digest);
                }
            }
        }
    }
    digests
}
