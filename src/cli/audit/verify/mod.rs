//! `audit verify`, of a log or a bundle, with any witnesses and chained logs.
//!
//! The exit status is the worst of the log's own verdict and the findings of the further checks.

mod bundle;
mod chained;
mod witnesses;

use std::fmt;
use std::path::Path;

use ravenclaws_audit::{LogFiles, LogIntegrity, SignedNote, VerifyReport};
use ravenclaws_config::audit::Vkey;
use serde_json::json;

use self::witnesses::Witnesses;
use super::args::VerifyArgs;
use super::inputs::{AuditInputs, MAX_NOTE_BYTES, read_text, unreadable};
use super::output::escape_json;
use super::{CliError, CliResult, ExitStatus, show, show_json, usage};

/// The keys that are trusted to have signed.
struct LogKeys {
    outer: Vkey,
    /// The key of the logs of chained instances.
    inner: Vkey,
}

/// What one check has found, beyond the log's own verdict.
struct VerifyFinding {
    status: ExitStatus,
    text: String,
}

impl VerifyFinding {
    fn new(status: ExitStatus, text: impl Into<String>) -> Self {
        Self {
            status,
            text: text.into(),
        }
    }
}

impl fmt::Display for VerifyFinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = match self.status {
            ExitStatus::Success => "",
            ExitStatus::Undecided => "unproven: ",
            ExitStatus::Failure | ExitStatus::Usage => "FAILED: ",
        };
        write!(f, "{prefix}{}", self.text)
    }
}

/// The note that `--checkpoint` names. It holds a checkpoint, whose signature is not checked yet.
struct GivenCheckpoint<'a> {
    path: &'a Path,
    note: SignedNote,
}

impl<'a> GivenCheckpoint<'a> {
    fn read(path: &'a Path) -> Result<Self, CliError> {
        let text = read_text(path, MAX_NOTE_BYTES)?;
        match SignedNote::parse(&text) {
            Some(note) if note.checkpoint().is_some() => Ok(Self { path, note }),
            _ => Err(usage(format!(
                "{} is not a note that `audit checkpoint` printed; copy it whole, as UTF-8",
                path.display()
            ))),
        }
    }

    /// A failure, unless `key` or a key that the log hands over to has signed the note.
    fn check_signature(&self, key: &Vkey, report: &VerifyReport) -> Option<VerifyFinding> {
        let trust = &report.trust;
        let mut trusted_keys = trust.earlier_keys.iter().chain([key, &trust.key]);
        if trusted_keys.any(|key| self.note.is_signed_by(key)) {
            return None;
        }

        // A log that was cut may have lost the handover to the key that signed the note.
        let signer = if is_tampered(report) {
            "the key, nor by one that this log hands over to"
        } else {
            "the key"
        };
        let path = self.path.display();
        let text = format!("the checkpoint in {path} is not signed by {signer}");
        Some(VerifyFinding::new(ExitStatus::Failure, text))
    }
}

pub fn run(inputs: &AuditInputs<'_>, args: &VerifyArgs, json: bool) -> CliResult {
    let outer = inputs.log_key("--key", args.key.as_deref())?;
    let inner = match &args.inner_key {
        Some(given) => inputs.log_key("--inner-key", Some(given))?,
        None => outer.clone(),
    };
    let keys = LogKeys { outer, inner };
    let witnesses = Witnesses::from_args(inputs.environment, args)?;
    let log = inputs.open_log(args.log.as_deref())?;

    if bundle::is_bundle(&log.path)? {
        if args.checkpoint.is_some() || !args.ask.is_empty() || !args.inner.is_empty() {
            return Err(usage(
                "--checkpoint, --ask and --inner are for a log, and this is a bundle",
            ));
        }
        return bundle::verify(&log.path, &keys, &witnesses.policy, json);
    }

    let verification = verify_log(inputs, args, &log, &keys, &witnesses)?;
    inputs.progress.finish_and_clear();
    if json {
        verification.show_as_json();
    } else {
        verification.show_as_text(&log);
    }
    Ok(verification.status())
}

fn verify_log(
    inputs: &AuditInputs<'_>,
    args: &VerifyArgs,
    log: &LogFiles,
    keys: &LogKeys,
    witnesses: &Witnesses,
) -> Result<LogVerification, CliError> {
    // Gather the checkpoints that the log must reach.
    let given = match &args.checkpoint {
        Some(path) => Some(GivenCheckpoint::read(path)?),
        None => None,
    };
    let mut findings = Vec::new();
    let mut notes = witnesses.fetch_checkpoints(log, &mut findings)?;
    if let Some(given) = &given {
        notes.push(given.note.clone());
    }
    let lines = log.lines().map_err(unreadable(&log.path))?;
    let cosigned = witnesses
        .policy
        .newest_cosigned(lines, &notes)
        .map_err(unreadable(&log.path))?;
    let known: Vec<_> = notes
        .iter()
        .chain(cosigned.iter().flatten())
        .filter_map(SignedNote::checkpoint)
        .collect();

    let report = inputs.verify(log, &keys.outer, &known)?;
    if let Some(given) = &given
        && let Some(finding) = given.check_signature(&keys.outer, &report)
    {
        findings.push(finding);
    }
    if is_tampered(&report) {
        return Ok(LogVerification { report, findings });
    }

    let has_pruned_checkpoint = notes
        .iter()
        .filter_map(SignedNote::checkpoint)
        .any(|checkpoint| checkpoint.size < report.first_seq);
    if has_pruned_checkpoint {
        findings.push(VerifyFinding::new(
            ExitStatus::Undecided,
            "a known checkpoint lies among the pruned lines; put their segments back to check it",
        ));
    }
    if !witnesses.policy.keys.is_empty() {
        findings.push(witnesses.check_cosignatures(&cosigned, &report));
    }
    if args.chained || !args.inner.is_empty() {
        let about_chained = chained::verify(inputs, log, &report, &args.inner, &keys.inner)?;
        findings.extend(about_chained);
    }
    Ok(LogVerification { report, findings })
}

/// The exit status that a log's own verdict calls for.
pub fn status_of(report: &VerifyReport) -> ExitStatus {
    match report.verdict {
        LogIntegrity::Intact { .. } => ExitStatus::Success,
        LogIntegrity::UnsignedEnd { .. } => ExitStatus::Undecided,
        LogIntegrity::Tampered { .. } => ExitStatus::Failure,
    }
}

fn is_tampered(report: &VerifyReport) -> bool {
    matches!(report.verdict, LogIntegrity::Tampered { .. })
}

/// All that was found out about a log.
struct LogVerification {
    report: VerifyReport,
    findings: Vec<VerifyFinding>,
}

impl LogVerification {
    fn status(&self) -> ExitStatus {
        if self.includes(ExitStatus::Failure) {
            ExitStatus::Failure
        } else if self.includes(ExitStatus::Undecided) {
            ExitStatus::Undecided
        } else {
            ExitStatus::Success
        }
    }

    fn includes(&self, status: ExitStatus) -> bool {
        status_of(&self.report) == status
            || self.findings.iter().any(|finding| finding.status == status)
    }

    fn show_as_json(&self) {
        let status = self.status();
        let mut object = json!(self.report.verdict);
        if status != status_of(&self.report) {
            object["status"] = match status {
                ExitStatus::Failure => json!("failed"),
                _ => json!("unproven"),
            };
        }
        object["origin"] = json!(self.report.origin);
        object["pruned"] = json!(self.report.first_seq);
        object["findings"] = self.findings.iter().map(ToString::to_string).collect();
        show_json(escape_json(&object.to_string()));
    }

    fn show_as_text(&self, log: &LogFiles) {
        let path = log.path.display();
        let description = self.report.describe(log);

        // A log that is sound in itself may still have been rewritten. If another check fails, the
        // first word must therefore not be "intact".
        if self.status() == ExitStatus::Failure && !is_tampered(&self.report) {
            show(format!("{path}: NOT VERIFIED, though {description}"));
        } else {
            show(format!("{path}: {description}"));
        }
        for finding in &self.findings {
            show(format!("  {finding}"));
        }
    }
}
