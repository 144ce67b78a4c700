//! `audit export`: every record but the checkpoints, each call with its result, as JSON Lines or CSV.

use std::fmt::Write as _;
use std::io;

use ravenclaws_audit::read::LogEntry;
use ravenclaws_audit::read::words::{items, plain_text, summarize};
use ravenclaws_protocol::text::{printable, quoted};

use super::Outcome;
use super::args::{Filters, Format, Which};
use super::inputs::Inputs;
use super::rows::{one_line, printing};
use super::show::{entries, reading};

#[rustfmt::skip]
const COLUMNS: [&str; 22] = [
    "seq", "time", "type", "run", "project", "principal", "client", "server", "tool", "method", "about", "decision",
    "rule", "reason", "outcome", "duration_us", "bytes", "what", "arguments", "paths", "programs", "hosts",
];

/// The same JSON, with what could steer a terminal or break a line spelt as an escape.
pub fn escaped(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            ' '..='~' => safe.push(c),
            // These can only be white space between values.
            ..' ' => safe.push(' '),
            _ if matches!(c, '\u{2028}' | '\u{2029}')
                || printable(c.encode_utf8(&mut [0; 4])).len() != c.len_utf8() =>
            {
                let _ = write!(safe, "\\u{:04x}", c as u32);
            }
            _ => safe.push(c),
        }
    }
    safe
}

/// The record, with its `project` and any `result` added.
pub fn json_line(
    LogEntry {
        record,
        project,
        result,
    }: &LogEntry,
) -> String {
    let result = result
        .as_ref()
        .map(|result| format!(",\"result\":{}", result.line))
        .unwrap_or_default();
    escaped(&format!(
        "{},\"project\":{}{result}}}",
        record
            .line
            .trim_end()
            .strip_suffix('}')
            .unwrap_or(&record.line),
        quoted(project)
    ))
}

/// A spreadsheet would run a cell that starts like a formula, even after spaces or in full-width letters.
fn cell(text: &str) -> String {
    let text = one_line(text);
    if text
        .trim_start()
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    {
        format!("'{text}")
    } else {
        text
    }
}

fn csv_row(
    LogEntry {
        record,
        project,
        result,
    }: &LogEntry,
) -> [String; 22] {
    let (decision, plan, result) = (
        record.value("decision"),
        record.value("plan"),
        result.as_ref().unwrap_or(record),
    );
    COLUMNS.map(|column| {
        cell(&match column {
            "seq" => record.seq.to_string(),
            "project" => project.clone(),
            "about" => record
                .subject()
                .map(|seq| seq.to_string())
                .unwrap_or_default(),
            "decision" => record.effect().unwrap_or_default(),
            "rule" | "reason" if decision.is_object() => plain_text(&decision[column]),
            "outcome" | "duration_us" | "bytes" => result.text(column),
            "what" => summarize(record),
            "paths" | "programs" | "hosts" => items(&plan[column])
                .map(|item| plain_text(item.get("path").unwrap_or(item)))
                .collect::<Vec<_>>()
                .join(" | "),
            _ => record.text(column),
        })
    })
}

pub fn run(inputs: &Inputs<'_>, format: Format, which: &Which, filters: Filters) -> Outcome {
    reading(inputs, which, |log| {
        let mut entries = entries(inputs, log, filters, true)?;
        let mut entries = std::iter::from_fn(|| entries.next().transpose());
        printing(|out| match format {
            Format::Jsonl => entries.try_for_each(|entry| writeln!(out, "{}", json_line(&entry?))),
            Format::Csv => {
                // Quoted, a cell stays one cell where a spreadsheet splits at semicolons too.
                let mut csv = csv::WriterBuilder::new()
                    .quote_style(csv::QuoteStyle::Always)
                    .from_writer(out);
                let mut write = |row: [String; 22]| {
                    csv.write_record(row)
                        .map_err(|error| match error.into_kind() {
                            csv::ErrorKind::Io(error) => error,
                            other => io::Error::other(format!("{other:?}")),
                        })
                };
                write(COLUMNS.map(String::from))?;
                entries.try_for_each(|entry| write(csv_row(&entry?)))?;
                csv.flush()
            }
        })
    })
}
