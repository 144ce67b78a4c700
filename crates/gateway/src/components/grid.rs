//! Lays out rows of text in aligned columns, within bounds on rows, columns and width.

use console::{Alignment, measure_text_width, pad_str};

pub(super) const MAX_ROWS: usize = 200;
pub(super) const MAX_COLUMNS: usize = 12;
pub(super) const MAX_CELL_WIDTH: usize = 60;
const COLUMN_GAP: &str = "  ";

/// The text of each cell in a row. It must already be safe to print.
pub(super) type GridRow = Vec<String>;

struct GridColumn {
    index: usize,
    width: usize,
}

/// Draws the rows, beneath `header` if there is one. Rows past the limit are only counted.
pub(super) fn draw_grid(
    header: Option<GridRow>,
    rows: impl ExactSizeIterator<Item = GridRow>,
) -> String {
    let omitted_rows = rows.len().saturating_sub(MAX_ROWS);
    let rows: Vec<GridRow> = rows.take(MAX_ROWS).collect();
    if rows.is_empty() {
        return "(none)".into();
    }
    let columns = measure_columns(header.as_ref(), &rows);

    let mut lines = Vec::new();
    if let Some(header) = &header {
        lines.push(draw_row(header, &columns));
        let rules: Vec<String> = columns.iter().map(|column| rule(column.width)).collect();
        lines.push(rules.join(COLUMN_GAP));
    }
    for row in &rows {
        lines.push(draw_row(row, &columns));
    }
    if omitted_rows > 0 {
        lines.push(format!("and {omitted_rows} more"));
    }
    lines.join("\n")
}

/// A horizontal line.
pub(super) fn rule(width: usize) -> String {
    "─".repeat(width)
}

/// Leaves out each column that is empty in every row, even if it has a header.
fn measure_columns(header: Option<&GridRow>, rows: &[GridRow]) -> Vec<GridColumn> {
    let mut columns = Vec::new();
    for index in 0..MAX_COLUMNS {
        let widths = rows.iter().map(|row| cell_width(row, index));
        let widest_cell = widths.max().unwrap_or(0);
        if widest_cell == 0 {
            continue;
        }

        let header_width = header.map_or(0, |header| cell_width(header, index));
        let width = widest_cell.max(header_width).min(MAX_CELL_WIDTH);
        columns.push(GridColumn { index, width });
    }
    columns
}

fn cell_width(row: &[String], index: usize) -> usize {
    row.get(index).map_or(0, |text| measure_text_width(text))
}

fn draw_row(row: &[String], columns: &[GridColumn]) -> String {
    let mut cells = Vec::new();
    for column in columns {
        let text = row.get(column.index).map_or("", String::as_str);
        let ellipsis = if measure_text_width(text) > column.width {
            Some("…")
        } else {
            None
        };
        cells.push(pad_str(text, column.width, Alignment::Left, ellipsis));
    }
    cells.join(COLUMN_GAP).trim_end().to_owned()
}
