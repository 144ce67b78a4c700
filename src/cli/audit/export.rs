//! `audit export`: every record but the checkpoints, each call with its result, as JSON Lines or
//! CSV. Members are exported as they were written, whatever the kind of their record.

use std::io::{self, Write};

use csv::{QuoteStyle, WriterBuilder};
use ravenclaws_audit::read::summary::{items, plain_text, summarize};
use ravenclaws_audit::read::{LogEntries, LogEntry};
use ravenclaws_protocol::text::quoted;
use serde_json::Value;

use super::CliResult;
use super::args::{ExportFormat, Filters, LogSelection};
use super::inputs::AuditInputs;
use super::output::{escape_json, one_line, with_stdout};
use super::reading::{Printing, open_entries, with_checked_log};

#[rustfmt::skip]
const CSV_COLUMNS: [&str; 22] = [
    "seq", "time", "type", "run", "project", "principal", "client", "server", "tool", "method",
    "about", "decision", "rule", "reason", "outcome", "duration_us", "bytes", "what", "arguments",
    "paths", "programs", "hosts",
];
/// A spreadsheet runs a cell that starts with one of these, even after spaces.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub fn run(
    inputs: &AuditInputs<'_>,
    format: ExportFormat,
    selection: &LogSelection,
    filters: Filters,
) -> CliResult {
    with_checked_log(inputs, selection, |log| {
        let mut entries = open_entries(inputs, log, filters, Printing::WhileReading)?;
        with_stdout(|out| match format {
            ExportFormat::Jsonl => write_json_lines(&mut entries, out),
            ExportFormat::Csv => write_csv(&mut entries, out),
        })
    })
}

fn write_json_lines(entries: &mut LogEntries, out: &mut dyn Write) -> io::Result<()> {
    while let Some(entry) = entries.next()? {
        writeln!(out, "{}", json_line(&entry))?;
    }
    Ok(())
}

/// The record as it was written, with its `project` and any `result` added.
pub fn json_line(entry: &LogEntry) -> String {
    let line = &entry.record.line;
    let unclosed = line.trim_end().strip_suffix('}').unwrap_or(line);
    let project = quoted(&entry.project);
    let result = match &entry.result {
        Some(result) => format!(r#","result":{}"#, result.line),
        None => String::new(),
    };
    escape_json(&format!(r#"{unclosed},"project":{project}{result}}}"#))
}

fn write_csv(entries: &mut LogEntries, out: &mut dyn Write) -> io::Result<()> {
    // A quoted cell stays one cell even where a spreadsheet also splits at semicolons.
    let mut csv = WriterBuilder::new()
        .quote_style(QuoteStyle::Always)
        .from_writer(out);

    csv.write_record(CSV_COLUMNS).map_err(into_io_error)?;
    while let Some(entry) = entries.next()? {
        csv.write_record(csv_row(&entry)).map_err(into_io_error)?;
    }
    csv.flush()
}

/// Keeps the kind of an I/O error, so that a broken pipe is still recognised.
fn into_io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

fn csv_row(entry: &LogEntry) -> [String; CSV_COLUMNS.len()] {
    let line = &entry.record;
    let decision = line.member_value("decision");
    let plan = line.member_value("plan");
    let result = entry.result.as_ref().unwrap_or(line);

    CSV_COLUMNS.map(|column| {
        let text = match column {
            "seq" => line.seq.to_string(),
            "project" => entry.project.clone(),
            "about" => line
                .subject()
                .map(|seq| seq.to_string())
                .unwrap_or_default(),
            "decision" => line.effect_name().unwrap_or_default(),
            "rule" | "reason" if decision.is_object() => plain_text(&decision[column]),
            "outcome" | "duration_us" | "bytes" => result.member_text(column),
            "what" => summarize(line),
            "paths" | "programs" | "hosts" => join_plan_list(&plan[column]),
            _ => line.member_text(column),
        };
        csv_cell(&text)
    })
}

/// One of a plan's lists in one cell. A path is listed without its access.
fn join_plan_list(list: &Value) -> String {
    let names: Vec<String> = items(list)
        .map(|item| plain_text(item.get("path").unwrap_or(item)))
        .collect();
    names.join(" | ")
}

/// `text` on one line, in a form that no spreadsheet takes for a formula.
fn csv_cell(text: &str) -> String {
    let text = one_line(text);
    if text.trim_start().starts_with(FORMULA_STARTS) {
        format!("'{text}")
    } else {
        text
    }
}
