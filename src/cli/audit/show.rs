//! `audit show`. The log is verified before it is shown, so that a forged line never passes for a record in silence.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use ravenclaws_audit::read::{EntryFilter, LogEntries, LogEntry};
use ravenclaws_audit::{LogFiles, SigningKeys};
use ravenclaws_protocol::text::say;
use ravenclaws_sys::paths;

use super::args::{Filters, Show, Which};
use super::inputs::{Inputs, unreadable};
use super::rows::{Table, is_notable, printing};
use super::{Fault, Outcome, Status, detail, export, summary, verify};

const POLL: Duration = Duration::from_millis(200);
const LAST_BEFORE_FOLLOWING: u32 = 20;

/// The log, and what verifying it has found.
pub fn verified(inputs: &Inputs<'_>, which: &Which) -> Result<(LogFiles, Status, String), Fault> {
    let log = inputs.log(which.log.as_deref())?;
    let (status, text) =
        if which.key.is_none() && SigningKeys::load(&inputs.setting.state)?.is_none() {
            (
                Status::Undecided,
                "not verified, since this user has no key; give the log's with --key".into(),
            )
        } else {
            verify::describe(
                &log,
                &inputs.verify(&log, &inputs.key("--key", which.key.as_deref())?, &[])?,
            )
        };
    Ok((log, status, text))
}

/// Has `work` read a log, between two warnings if that log was tampered with.
pub fn reading(
    inputs: &Inputs<'_>,
    which: &Which,
    work: impl FnOnce(&LogFiles) -> Result<(), Fault>,
) -> Outcome {
    let (log, status, text) = verified(inputs, which)?;
    let warn = || {
        inputs
            .progress
            .suspend(|| say(format!("{}: {text}", log.path.display())))
    };
    (status != Status::Success).then(warn);
    work(&log)?;
    inputs.progress.finish_and_clear();
    Ok((status == Status::Failure)
        .then(warn)
        .map_or(Status::Success, |()| status))
}

impl Filters {
    pub fn resolved(self, current: &Path) -> io::Result<EntryFilter> {
        let Self {
            since,
            until,
            run,
            project,
            tool,
            server,
            principal,
            decision,
        } = self;
        let project = project
            .map(|folder| paths::real_path(&current.join(folder)))
            .transpose()?;
        let members = [("tool", tool), ("server", server), ("principal", principal)];
        let members = members
            .into_iter()
            .filter_map(|(name, pattern)| Some((name, pattern?)))
            .collect();
        Ok(EntryFilter {
            since,
            until,
            run,
            project,
            members,
            decision,
            includes_all_approvals: false,
        })
    }
}

/// With `is_streamed`, entries are printed as they are read, and a bar would get among them on a terminal.
pub fn entries(
    inputs: &Inputs<'_>,
    log: &LogFiles,
    filters: Filters,
    is_streamed: bool,
) -> Result<LogEntries, Fault> {
    let filter = filters.resolved(&inputs.setting.places.current)?;
    let mut log = log.clone();
    if is_streamed && io::stdout().is_terminal() {
        inputs.progress.finish_and_clear();
        log.on_progress = None;
    }
    LogEntries::new(&log, filter).map_err(unreadable(&log.path))
}

pub fn run(
    inputs: &Inputs<'_>,
    Show {
        seq,
        follow,
        summary,
        last,
        all,
        which,
        filters,
    }: Show,
    json: bool,
) -> Outcome {
    reading(inputs, &which, |log| {
        if let Some(seq) = seq {
            return detail::show(inputs, log, seq, json);
        }
        let last = last.or(follow.then_some(LAST_BEFORE_FOLLOWING));
        let mut entries = entries(inputs, log, filters, !summary && last.is_none())?;
        if summary {
            return summary::show(inputs, entries, json);
        }
        let table = Table::new();
        let row = |entry: &LogEntry| {
            if json {
                export::json_line(entry)
            } else {
                table.row(entry)
            }
        };
        let next_row = |entries: &mut LogEntries| loop {
            match entries.next()? {
                Some(entry) if !all && !is_notable(&entry.record) => {}
                entry => return io::Result::Ok(entry.as_ref().map(row)),
            }
        };
        let mut tail = VecDeque::new();
        while let Some(row) = if last.is_some() {
            next_row(&mut entries)?
        } else {
            None
        } {
            tail.push_back(row);
            tail.drain(..tail.len().saturating_sub(last.unwrap_or(0) as usize));
        }
        last.inspect(|_| inputs.progress.finish_and_clear());
        printing(|out: &mut dyn Write| {
            (!json)
                .then(|| table.header())
                .iter()
                .chain(&tail)
                .try_for_each(|row| writeln!(out, "{row}"))?;
            loop {
                while let Some(row) = next_row(&mut entries)? {
                    writeln!(out, "{row}")?;
                }
                if !follow {
                    return Ok(());
                }
                out.flush()?;
                std::thread::sleep(POLL);
                if !entries.refresh()? {
                    say(
                        "the log was cut, replaced or pruned past this point; showing it from its start",
                    );
                }
            }
        })
    })
}
