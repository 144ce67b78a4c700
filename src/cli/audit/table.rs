//! Records as rows for a terminal.
//!
//! A row shows the members of a line as they were written, so a line that does not fit its kind
//! still has a row. Each cell is made one line of plain text before it is coloured.

use console::{Alignment, Style, Term, pad_str, truncate_str};
use ravenclaws_audit::RecordKind;
use ravenclaws_audit::read::summary::{outcome, summarize};
use ravenclaws_audit::read::{LogEntry, LogLine};
use ravenclaws_protocol::Effect;
use ravenclaws_protocol::text::truncate;

use super::output::{one_line, style_for};

/// The width of a row where the output is not a terminal.
const DEFAULT_WIDTH: usize = 320;
/// Longer text is cut before it is measured. A character takes up to four bytes.
const MAX_TEXT_BYTES: usize = 4 * DEFAULT_WIDTH;
/// The wide layout is used only if it leaves this much for the last column.
const PREFERRED_LAST_WIDTH: usize = 40;
const MIN_LAST_WIDTH: usize = 10;
const COLUMN_GAP: &str = "  ";
const ELLIPSIS: &str = "…";
/// The length of an RFC 3339 time up to and including its seconds.
pub const TIME_LENGTH: usize = 19;

#[derive(Clone, Copy)]
enum Column {
    Seq,
    Time,
    Project,
    Decision,
    Tool,
    Outcome,
    What,
}

impl Column {
    const ALL: [Self; 7] = [
        Self::Seq,
        Self::Time,
        Self::Project,
        Self::Decision,
        Self::Tool,
        Self::Outcome,
        Self::What,
    ];

    fn title(self) -> &'static str {
        match self {
            Self::Seq => "SEQ",
            Self::Time => "TIME (UTC)",
            Self::Project => "PROJECT",
            Self::Decision => "DECISION",
            Self::Tool => "TOOL",
            Self::Outcome => "OUTCOME",
            Self::What => "WHAT",
        }
    }
}

/// The widths of all columns but the last, which takes the rest. A width of zero hides a column.
#[derive(Clone, Copy)]
struct ColumnWidths {
    seq: usize,
    time: usize,
    project: usize,
    decision: usize,
    tool: usize,
    outcome: usize,
}

impl ColumnWidths {
    const WIDE: Self = Self {
        seq: 7,
        time: TIME_LENGTH,
        project: 12,
        decision: 8,
        tool: 26,
        outcome: 22,
    };
    const NARROW: Self = Self {
        seq: 4,
        time: 14,
        project: 0,
        decision: 8,
        tool: 14,
        outcome: 10,
    };

    /// `None` for the last column.
    fn of(self, column: Column) -> Option<usize> {
        match column {
            Column::Seq => Some(self.seq),
            Column::Time => Some(self.time),
            Column::Project => Some(self.project),
            Column::Decision => Some(self.decision),
            Column::Tool => Some(self.tool),
            Column::Outcome => Some(self.outcome),
            Column::What => None,
        }
    }

    /// How much of `row_width` is left for the last column.
    fn remainder(self, row_width: usize) -> usize {
        let mut used = 0;
        for column in Column::ALL {
            if let Some(width) = self.of(column)
                && width > 0
            {
                used += width + COLUMN_GAP.len();
            }
        }
        row_width.saturating_sub(used)
    }
}

struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    fn new(text: impl Into<String>, style: Style) -> Self {
        Self {
            text: text.into(),
            style,
        }
    }

    /// A cell that is coloured by the effect or the outcome with which it starts.
    fn coloured(text: String) -> Self {
        let style = style_for(&text);
        Self { text, style }
    }

    fn render(&self, column: Column, width: usize) -> String {
        let text = one_line(truncate(&self.text, MAX_TEXT_BYTES));
        let fitted = match column {
            Column::Seq => pad_str(&text, width, Alignment::Right, None),
            Column::What => truncate_str(&text, width, ELLIPSIS),
            _ => pad_str(&text, width, Alignment::Left, Some(ELLIPSIS)),
        };
        self.style.apply_to(fitted).to_string()
    }
}

/// The table of `audit show`, fitted to the terminal.
pub struct RecordTable {
    widths: ColumnWidths,
    last_width: usize,
}

impl RecordTable {
    pub fn new() -> Self {
        let row_width = match Term::stdout().size_checked() {
            Some((_rows, columns)) => usize::from(columns),
            None => DEFAULT_WIDTH,
        };
        let widths = if ColumnWidths::WIDE.remainder(row_width) < PREFERRED_LAST_WIDTH {
            ColumnWidths::NARROW
        } else {
            ColumnWidths::WIDE
        };
        Self {
            widths,
            last_width: widths.remainder(row_width).max(MIN_LAST_WIDTH),
        }
    }

    pub fn header(&self) -> String {
        self.lay_out(|column| Cell::new(column.title(), Style::new().bold()))
    }

    pub fn row(&self, entry: &LogEntry) -> String {
        let line = &entry.record;
        let effect = line.effect_name();
        let is_refused = effect.is_some() && line.effect() != Some(Effect::Allow);

        self.lay_out(|column| match column {
            Column::Seq => Cell::new(line.seq.to_string(), Style::new().dim()),
            Column::Time => Cell::new(self.short_time(line), Style::new().dim()),
            Column::Project => {
                let folder_name = entry.project.rsplit('/').next().unwrap_or_default();
                Cell::new(folder_name, Style::new())
            }
            Column::Decision => Cell::coloured(effect.clone().unwrap_or_default()),
            Column::Tool => Cell::new(tool_or_kind(line), kind_style(line.kind())),
            Column::Outcome if is_refused => {
                Cell::new(line.rule_name().unwrap_or_default(), Style::new().red())
            }
            Column::Outcome => Cell::coloured(outcome(entry.result.as_ref().unwrap_or(line))),
            Column::What => Cell::new(summarize(line), Style::new()),
        })
    }

    /// The time to the second. A narrow column leaves out the year.
    fn short_time(&self, line: &LogLine) -> String {
        let time = line.time();
        let shown = time.get(TIME_LENGTH - self.widths.time..TIME_LENGTH);
        shown.unwrap_or_default().replace('T', " ")
    }

    fn lay_out(&self, cell_in: impl Fn(Column) -> Cell) -> String {
        let mut cells = Vec::with_capacity(Column::ALL.len());
        for column in Column::ALL {
            let width = self.widths.of(column).unwrap_or(self.last_width);
            if width > 0 {
                cells.push(cell_in(column).render(column, width));
            }
        }
        cells.join(COLUMN_GAP)
    }
}

/// Highlights the kinds of record that say that something went wrong with the log or the config.
fn kind_style(kind: RecordKind) -> Style {
    match kind {
        RecordKind::Recovery | RecordKind::Unwitnessed | RecordKind::RefusedReload => {
            Style::new().yellow().bold()
        }
        _ => Style::new().cyan(),
    }
}

fn tool_or_kind(line: &LogLine) -> String {
    if line.kind() == RecordKind::Call {
        line.member_text("tool")
    } else {
        format!("[{}]", line.kind_name())
    }
}

/// A record on one line, with no colour.
pub fn record_line(line: &LogLine) -> String {
    let mut effect_or_outcome = line.effect_name().unwrap_or_else(|| outcome(line));
    if !effect_or_outcome.is_empty() {
        effect_or_outcome.push_str(": ");
    }

    let text = format!(
        "{:>7}  {}  {} {effect_or_outcome}{}",
        line.seq,
        line.time(),
        tool_or_kind(line),
        summarize(line)
    );
    let safe = one_line(truncate(&text, MAX_TEXT_BYTES));
    truncate_str(&safe, DEFAULT_WIDTH, ELLIPSIS).into()
}
