//! Records as rows for a terminal. All that comes from the log is made one line of plain text before it is coloured.

use std::io::{self, BufWriter, Write};

use console::{Alignment, Style, Term, pad_str, style, truncate_str};
use ravenclaws_audit::read::words::{outcome, plain_text, summarize};
use ravenclaws_audit::read::{LogEntry, LogLine};
use ravenclaws_protocol::text::{printable, truncate};

use super::Fault;

const TITLES: [&str; 7] = [
    "SEQ",
    "TIME (UTC)",
    "PROJECT",
    "DECISION",
    "TOOL",
    "OUTCOME",
    "WHAT",
];
/// The widths of all columns but the last, which takes the rest: for a wide terminal, and for a narrow one.
const LAYOUTS: [[usize; 6]; 2] = [[7, 19, 12, 8, 26, 22], [4, 14, 0, 8, 14, 10]];
/// Where output is no terminal.
const WIDEST: usize = 320;
const ROOM_WANTED: usize = 40;

/// Gives `work` standard output. A reader that has gone, as `head` does, is no error.
pub fn printing(work: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Fault> {
    let mut out = BufWriter::new(io::stdout().lock());
    match work(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn one_line(text: &str) -> String {
    let breaks = [
        ("\n", "\\n"),
        ("\t", "\\t"),
        ("\u{2028}", "\\u{2028}"),
        ("\u{2029}", "\\u{2029}"),
    ];
    breaks.iter().fold(printable(text), |text, (raw, spelt)| {
        if text.contains(raw) {
            text.replace(raw, spelt)
        } else {
            text
        }
    })
}

pub fn colour_of(word: &str) -> Style {
    match word.split(' ').next().unwrap_or_default() {
        "allow" | "ok" => Style::new().green(),
        "ask" | "cancelled" => Style::new().yellow(),
        "deny" | "error" => Style::new().red().bold(),
        _ => Style::new(),
    }
}

fn name(record: &LogLine) -> String {
    if record.kind == "call" {
        record.text("tool")
    } else {
        format!("[{}]", record.kind)
    }
}

/// A record on one line, with no colour.
pub fn line_of(record: &LogLine) -> String {
    let decided = record.effect().unwrap_or_else(|| outcome(record));
    let decided = if decided.is_empty() {
        decided
    } else {
        decided + ": "
    };
    let line = format!(
        "{:>7}  {}  {} {decided}{}",
        record.seq,
        record.text("time"),
        name(record),
        summarize(record)
    );
    truncate_str(&one_line(truncate(&line, 4 * WIDEST)), WIDEST, "…").into()
}

/// Whether a table shows it without `--all`.
pub fn is_notable(record: &LogLine) -> bool {
    match record.kind.as_str() {
        "connection" => record.get("allowed") == Some(false),
        "start" | "turn" | "exit" | "listing" | "notifications" | "segment" | "cosignature" => {
            false
        }
        _ => true,
    }
}

pub struct Table {
    widths: [usize; 7],
}

impl Table {
    pub fn new() -> Self {
        let width = Term::stdout()
            .size_checked()
            .map_or(WIDEST, |(_, columns)| columns.into());
        let room = |layout: &[usize; 6]| {
            width.saturating_sub(
                layout
                    .iter()
                    .filter(|width| **width > 0)
                    .map(|width| width + 2)
                    .sum(),
            )
        };
        let layout = LAYOUTS[usize::from(room(&LAYOUTS[0]) < ROOM_WANTED)];
        Self {
            widths: std::array::from_fn(|index| {
                layout.get(index).copied().unwrap_or(room(&layout).max(10))
            }),
        }
    }

    fn lay_out(&self, cells: [(String, Style); 7]) -> String {
        let cells = cells
            .iter()
            .zip(self.widths)
            .enumerate()
            .filter(|(_, (_, width))| *width > 0);
        let cells = cells.map(|(index, ((text, colour), width))| {
            let text = one_line(truncate(text, 4 * WIDEST));
            let fitted = match index {
                0 => pad_str(&text, width, Alignment::Right, None),
                6 => truncate_str(&text, width, "…"),
                _ => pad_str(&text, width, Alignment::Left, Some("…")),
            };
            colour.apply_to(fitted).to_string()
        });
        cells.collect::<Vec<_>>().join("  ")
    }

    pub fn header(&self) -> String {
        self.lay_out(TITLES.map(|title| (title.into(), Style::new().bold())))
    }

    pub fn row(
        &self,
        LogEntry {
            record,
            project,
            result,
        }: &LogEntry,
    ) -> String {
        let coloured = |word: String| (word.clone(), colour_of(&word));
        let is_alarming = matches!(
            record.kind.as_str(),
            "recovery" | "unwitnessed" | "refused_reload"
        );
        let refusal = record
            .effect()
            .filter(|effect| effect != "allow")
            .map(|_| plain_text(&record.value("decision")["rule"]));
        self.lay_out([
            (record.seq.to_string(), Style::new().dim()),
            (
                record
                    .text("time")
                    .get(19 - self.widths[1]..19)
                    .unwrap_or_default()
                    .replace('T', " "),
                Style::new().dim(),
            ),
            (
                project.rsplit('/').next().unwrap_or_default().into(),
                Style::new(),
            ),
            coloured(record.effect().unwrap_or_default()),
            (
                name(record),
                if is_alarming {
                    Style::new().yellow().bold()
                } else {
                    Style::new().cyan()
                },
            ),
            refusal.map_or_else(
                || coloured(outcome(result.as_ref().unwrap_or(record))),
                |rule| (rule, Style::new().red()),
            ),
            (summarize(record), Style::new()),
        ])
    }
}

pub fn heading(text: &str) -> String {
    style(one_line(text)).bold().to_string()
}
