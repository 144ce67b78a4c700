//! Reads the cells of CSV, of tab-separated values and of a Markdown table.

use super::Visitor;

const SEPARATORS: [char; 4] = ['\t', '|', ',', ';'];
const MAX_HEADING_WORDS: usize = 3;

/// Returns false if `text` does not start with a row of headings.
pub(super) fn read(text: &str, visit: Visitor<'_>) -> bool {
    let Some((first_line, mut rest)) = text.split_once('\n') else {
        return false;
    };
    let Some(separator) = SEPARATORS.into_iter().find(|c| first_line.contains(*c)) else {
        return false;
    };
    let (headings, _) = split_row(first_line, separator);
    let named = headings.iter().filter(|heading| !heading.is_empty());
    let is_list_item = first_line.starts_with("- ");
    if is_list_item || named.count() < 2 || !headings.iter().all(|heading| is_heading(heading)) {
        return false;
    }

    while !rest.is_empty() {
        let (cells, after) = split_row(rest, separator);
        // A cell with a bare separator or line break would pass its text off as other cells.
        if cells.len() != headings.len() {
            break;
        }
        for (heading, cell) in headings.iter().zip(cells) {
            visit(heading, cell);
        }
        rest = after;
    }
    true
}

fn is_heading(cell: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || matches!(c, ' ' | '_' | '-' | '*');
    cell.chars().all(is_plain) && cell.split_whitespace().count() <= MAX_HEADING_WORDS
}

/// The cells of the first row, without their quotes, and the text after that row.
fn split_row(text: &str, separator: char) -> (Vec<&str>, &str) {
    let mut is_quoted = false;
    let end = text.find(|c: char| {
        is_quoted ^= c == '"';
        c == '\n' && !is_quoted
    });
    let (row, rest) = text.split_at(end.map_or(text.len(), |end| end + 1));

    let mut is_quoted = false;
    let cells = row.split(|c: char| {
        is_quoted ^= c == '"';
        c == separator && !is_quoted
    });
    (
        cells.map(|cell| cell.trim().trim_matches('"')).collect(),
        rest,
    )
}
