//! Verifies the logs of chained instances, and that each chained call is the same in both logs.
//!
//! Each inner log is verified once. No call is compared with a log that was tampered with.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ravenclaws_audit::{LogFiles, VerifyReport, chained};
use ravenclaws_config::audit::Vkey;

use super::{VerifyFinding, status_of};
use crate::cli::audit::inputs::AuditInputs;
use crate::cli::{CliError, ExitStatus};

/// A log that was not tampered with, and the `seq` of its first line, as `chained::check` takes it.
type UsableLog = (LogFiles, u64);

/// Finds and verifies inner logs as the outer log names them.
struct InnerLogs<'a> {
    inputs: &'a AuditInputs<'a>,
    key: &'a Vkey,
    given: Vec<LogFiles>,
    /// `None` for a log that is not at hand, or was tampered with.
    by_origin: BTreeMap<String, Option<UsableLog>>,
    /// The verdict on each log that has been verified.
    findings: Vec<VerifyFinding>,
}

impl InnerLogs<'_> {
    fn get(&mut self, origin: &str) -> Result<Option<UsableLog>, CliError> {
        if let Some(known) = self.by_origin.get(origin) {
            return Ok(known.clone());
        }
        let log = self.find_and_verify(origin)?;
        self.by_origin.insert(origin.into(), log.clone());
        Ok(log)
    }

    fn find_and_verify(&mut self, origin: &str) -> Result<Option<UsableLog>, CliError> {
        let Some(log) = self.inputs.find_log(origin, &self.given)? else {
            return Ok(None);
        };

        let report = self.inputs.verify(&log, self.key, &[])?;
        let status = status_of(&report);
        let description = report.describe(&log);
        let text = format!("the inner log {}: {description}", log.path.display());
        self.findings.push(VerifyFinding::new(status, text));

        if status == ExitStatus::Failure {
            return Ok(None);
        }
        Ok(Some((log, report.first_seq)))
    }
}

/// Checks the chained calls of `outer`, which has been verified with `outer_report` as the result.
pub fn verify(
    inputs: &AuditInputs<'_>,
    outer: &LogFiles,
    outer_report: &VerifyReport,
    inner_paths: &[PathBuf],
    inner_key: &Vkey,
) -> Result<Vec<VerifyFinding>, CliError> {
    let mut logs = InnerLogs {
        inputs,
        key: inner_key,
        given: inputs.with_inner_logs(outer, inner_paths)?,
        by_origin: BTreeMap::new(),
        findings: Vec::new(),
    };
    // A chained instance may write to the outer log itself.
    logs.by_origin.insert(
        outer_report.origin.clone(),
        Some((outer.clone(), outer_report.first_seq)),
    );

    let report = chained::check(outer, |origin| logs.get(origin))?;

    let mut findings = logs.findings;
    if let Some(mismatch) = report.mismatch {
        findings.push(VerifyFinding::new(ExitStatus::Failure, mismatch));
    } else {
        let count = report.matched;
        let text = format!("chained calls that are the same in both logs: {count}");
        findings.push(VerifyFinding::new(ExitStatus::Success, text));
    }
    if let Some(origin) = report.unchecked_origins.first() {
        let text = format!(
            "chained calls whose inner record is not at hand: {}, as in {origin}; \
             give that log, with any pruned segments, with --inner",
            report.unchecked
        );
        findings.push(VerifyFinding::new(ExitStatus::Undecided, text));
    }
    Ok(findings)
}
