//! Opens a log for the commands that read its records.
//!
//! The log is verified first, so that a forged line never passes for a record in silence.

use std::io::{self, IsTerminal};

use ravenclaws_audit::read::LogEntries;
use ravenclaws_audit::{LogFiles, SigningKeys};
use tracing::warn;

use super::args::{Filters, LogSelection};
use super::inputs::{AuditInputs, unreadable};
use super::{CliError, CliResult, ExitStatus, verify};

/// A log, and what verifying it has found.
pub struct CheckedLog {
    pub files: LogFiles,
    /// `Failure` if the log was tampered with, and `Undecided` if any of it is unproven.
    pub status: ExitStatus,
    /// The finding in words.
    pub description: String,
}

impl CheckedLog {
    /// Verifies the selected log. A log that does not verify is returned too, with its `status`.
    pub fn open(inputs: &AuditInputs<'_>, selection: &LogSelection) -> Result<Self, CliError> {
        let files = inputs.open_log(selection.log.as_deref())?;
        if selection.key.is_none() && SigningKeys::load(&inputs.environment.state_folder)?.is_none()
        {
            return Ok(Self {
                files,
                status: ExitStatus::Undecided,
                description: "not verified, since this user has no key; give the log's with --key"
                    .into(),
            });
        }

        let key = inputs.log_key("--key", selection.key.as_deref())?;
        let report = inputs.verify(&files, &key, &[])?;
        Ok(Self {
            status: verify::status_of(&report),
            description: report.describe(&files),
            files,
        })
    }

    fn warn(&self, inputs: &AuditInputs<'_>) {
        let path = self.files.path.display();
        inputs
            .progress
            .suspend(|| warn!("{path}: {}", self.description));
    }
}

/// Lets `read` read the selected log, after a warning if the log is not proven intact. If it was
/// tampered with, the warning is repeated afterwards and the command fails.
pub fn with_checked_log(
    inputs: &AuditInputs<'_>,
    selection: &LogSelection,
    read: impl FnOnce(&LogFiles) -> Result<(), CliError>,
) -> CliResult {
    let log = CheckedLog::open(inputs, selection)?;
    if log.status != ExitStatus::Success {
        log.warn(inputs);
    }

    read(&log.files)?;
    inputs.progress.finish_and_clear();

    if log.status == ExitStatus::Failure {
        log.warn(inputs);
        return Ok(ExitStatus::Failure);
    }
    Ok(ExitStatus::Success)
}

/// When a command prints the entries that it reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Printing {
    /// On a terminal, a progress bar would get among the entries, so none is drawn.
    WhileReading,
    AfterReading,
}

/// The entries of `log` that `filters` select.
pub fn open_entries(
    inputs: &AuditInputs<'_>,
    log: &LogFiles,
    filters: Filters,
    printing: Printing,
) -> Result<LogEntries, CliError> {
    let filter = filters.resolve(&inputs.environment.dirs.current)?;

    let mut log = log.clone();
    if printing == Printing::WhileReading && io::stdout().is_terminal() {
        inputs.progress.finish_and_clear();
        log.on_progress = None;
    }
    LogEntries::new(&log, filter).map_err(unreadable(&log.path))
}
