//! `audit prove`: writes a bundle of proofs for one call, and follows that call into the logs of
//! chained instances.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ravenclaws_audit::LogFiles;
use ravenclaws_audit::bundle::{self, RecordProof};
use ravenclaws_audit::read::CallHistory;
use serde_json::json;
use tracing::warn;

use super::detail::inner_position;
use super::inputs::AuditInputs;
use super::output::with_stdout;
use super::{CliError, CliResult, ExitStatus, failure, show_json, usage};

/// How many logs a bundle follows a call through.
const MAX_HOPS: usize = 16;
const OWNER_ONLY_MODE: u32 = 0o600;

struct ProofBundle {
    text: String,
    /// The origin of a log in which the call went on, but which is not at hand.
    missing_origin: Option<String>,
}

pub fn run(
    inputs: &AuditInputs<'_>,
    log: &LogFiles,
    seq: u64,
    inner: &[PathBuf],
    output: Option<&Path>,
    json: bool,
) -> CliResult {
    let bundle = make_bundle(inputs, log, seq, inner)?;
    inputs.progress.finish_and_clear();
    if let Some(origin) = &bundle.missing_origin {
        warn!("the call went on in {origin}; give that log with --inner to prove that too");
    }

    if let Some(path) = output {
        write_new_file(path, &bundle.text)
            .map_err(|error| usage(format!("cannot write {}: {error}", path.display())))?;
    } else if json {
        show_json(json!({"bundle": bundle.text}));
    } else {
        with_stdout(|out| out.write_all(bundle.text.as_bytes()))?;
    }
    Ok(ExitStatus::Success)
}

fn make_bundle(
    inputs: &AuditInputs<'_>,
    outer: &LogFiles,
    mut seq: u64,
    inner: &[PathBuf],
) -> Result<ProofBundle, CliError> {
    let given_logs = inputs.with_inner_logs(outer, inner)?;
    let mut bundle = ProofBundle {
        text: String::new(),
        missing_origin: None,
    };

    let mut log = outer.clone();
    for _ in 0..MAX_HOPS {
        let (history, proofs) = prove_in_log(&log, seq)?;
        bundle
            .text
            .extend(proofs.iter().map(RecordProof::to_string));

        let Some(next) = inner_position(&history) else {
            break;
        };
        let Some(next_log) = inputs.find_log(&next.origin, &given_logs)? else {
            bundle.missing_origin = Some(next.origin);
            break;
        };
        log = next_log;
        seq = next.seq;
    }
    Ok(bundle)
}

/// The history of record `seq` and its proofs, of which there is at least one.
fn prove_in_log(log: &LogFiles, seq: u64) -> Result<(CallHistory, Vec<RecordProof>), CliError> {
    let path = log.path.display();
    let (history, proofs) = bundle::prove(log, seq).map_err(|error| {
        let message = format!("{path}: {error}");
        if error.kind() == ErrorKind::Other {
            failure(message)
        } else {
            usage(message)
        }
    })?;

    if proofs.is_empty() {
        let message = format!(
            "no checkpoint covers record {seq} of {path} yet: \
             a run is still writing, or was killed; the next run signs for it"
        );
        return Err(CliError(ExitStatus::Undecided, message));
    }
    Ok((history, proofs))
}

fn write_new_file(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(OWNER_ONLY_MODE)
        .open(path)?;
    file.write_all(text.as_bytes())
}
