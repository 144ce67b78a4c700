//! `audit show`: a table of records, which can follow the log as it grows. One call in detail and
//! the summary have modules of their own.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use ravenclaws_audit::RecordKind;
use ravenclaws_audit::read::{LogEntries, LogLine};
use ravenclaws_protocol::Effect;
use tracing::warn;

use super::args::ShowArgs;
use super::inputs::AuditInputs;
use super::output::with_stdout;
use super::reading::{Printing, open_entries, with_checked_log};
use super::table::RecordTable;
use super::{CliResult, detail, export, summary};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How many earlier rows `--follow` starts with, unless `--last` is given.
const ROWS_BEFORE_FOLLOWING: u32 = 20;

pub fn run(inputs: &AuditInputs<'_>, args: ShowArgs, json: bool) -> CliResult {
    with_checked_log(inputs, &args.selection, |log| {
        if let Some(seq) = args.seq {
            return detail::show(inputs, log, seq, json);
        }
        if args.summary {
            let entries = open_entries(inputs, log, args.filters, Printing::AfterReading)?;
            return summary::show(inputs, entries, json);
        }

        let last = match args.last {
            None if args.follow => Some(ROWS_BEFORE_FOLLOWING),
            given => given,
        };
        let printing = match last {
            Some(_) => Printing::AfterReading,
            None => Printing::WhileReading,
        };
        let mut rows = RowReader {
            entries: open_entries(inputs, log, args.filters, printing)?,
            table: RecordTable::new(),
            includes_routine: args.all,
            json,
        };

        let mut last_rows = VecDeque::new();
        if let Some(count) = last {
            last_rows = rows.read_last(count as usize)?;
            inputs.progress.finish_and_clear();
        }

        with_stdout(|out| {
            if !json {
                writeln!(out, "{}", rows.table.header())?;
            }
            for row in &last_rows {
                writeln!(out, "{row}")?;
            }
            rows.write_to_end(out)?;
            if args.follow {
                rows.follow(out)?;
            }
            Ok(())
        })
    })
}

/// Reads a log's entries as rows of the table, or as lines of JSON.
struct RowReader {
    entries: LogEntries,
    table: RecordTable,
    includes_routine: bool,
    json: bool,
}

impl RowReader {
    fn next_row(&mut self) -> io::Result<Option<String>> {
        while let Some(entry) = self.entries.next()? {
            if !self.includes_routine && is_routine(&entry.record) {
                continue;
            }
            let row = if self.json {
                export::json_line(&entry)
            } else {
                self.table.row(&entry)
            };
            return Ok(Some(row));
        }
        Ok(None)
    }

    /// Reads to the end of the log, and returns the last `count` rows.
    fn read_last(&mut self, count: usize) -> io::Result<VecDeque<String>> {
        let mut rows = VecDeque::new();
        while let Some(row) = self.next_row()? {
            rows.push_back(row);
            if rows.len() > count {
                rows.pop_front();
            }
        }
        Ok(rows)
    }

    fn write_to_end(&mut self, out: &mut dyn Write) -> io::Result<()> {
        while let Some(row) = self.next_row()? {
            writeln!(out, "{row}")?;
        }
        Ok(())
    }

    /// Writes rows as the log grows. This returns only with an error.
    fn follow(&mut self, out: &mut dyn Write) -> io::Result<()> {
        loop {
            out.flush()?;
            thread::sleep(POLL_INTERVAL);
            if !self.entries.refresh()? {
                warn!(
                    "the log was cut, replaced or pruned past this point; showing it from its start"
                );
            }
            self.write_to_end(out)?;
        }
    }
}

/// Whether the record is shown only with `--all`.
fn is_routine(line: &LogLine) -> bool {
    match line.kind() {
        RecordKind::Connection => matches!(line.effect(), Some(Effect::Allow) | None),
        // An install makes hundreds of these.
        RecordKind::Request => {
            let is_fetch = matches!(line.member_text("method").as_str(), "GET" | "HEAD")
                || line.member_text("path").ends_with("/git-upload-pack");
            is_fetch && line.effect() == Some(Effect::Allow)
        }
        RecordKind::Changes => line.member_json("files") == Some("[]"),
        RecordKind::Start
        | RecordKind::Turn
        | RecordKind::Exit
        | RecordKind::Listing
        | RecordKind::Notifications
        | RecordKind::Segment
        | RecordKind::Cosignature => true,
        _ => false,
    }
}
