//! Draws the built-in components as lines for a terminal.
//!
//! Their props come from a server, so every text is made printable first: none can move the cursor
//! or hide what follows it.

use console::measure_text_width;
use ravenclaws_protocol::text::{printable, truncate};
use serde_json::Value;

use super::grid::{GridRow, MAX_CELL_WIDTH, MAX_COLUMNS, MAX_ROWS, draw_grid, rule};
use super::template::value_as_text;

/// How much of a value is looked at for one cell. It is far more than a cell can show.
const MAX_CELL_BYTES: usize = 16 * MAX_CELL_WIDTH;

/// The columns of an `issue_list`, each with the keys under which issue trackers give it.
const ISSUE_COLUMNS: [&[&str]; 5] = [
    &["number", "identifier", "key", "id"],
    &["state", "status"],
    &["title", "summary", "name"],
    &["assignee"],
    &["labels"],
];

/// Draws a filled component, beneath its title if it has one. Returns `None` if the component is
/// not a built-in one, or its props do not suit it.
pub fn draw(component: &Value) -> Option<String> {
    let props = &component["props"];
    let body = match component["component"].as_str()? {
        "table" => draw_table(props)?,
        "issue_list" => draw_issue_list(props)?,
        "key_value" => draw_key_value(props)?,
        "markdown" => draw_markdown(props)?,
        _ => return None,
    };

    let title = cell(&props["title"]);
    if title.is_empty() {
        return Some(body);
    }
    Some(format!("{title}\n{body}"))
}

fn draw_table(props: &Value) -> Option<String> {
    let rows = first_present(props, &["rows", "data", "items"]).as_array()?;
    let keys = match props["columns"].as_array() {
        Some(columns) => columns.iter().map(value_as_text).collect(),
        None => keys_of_rows(rows),
    };

    let header = if keys.is_empty() {
        None
    } else {
        Some(keys.iter().map(|key| cell_from_text(key)).collect())
    };
    let rows = rows.iter().map(|row| table_row(row, &keys));
    Some(draw_grid(header, rows))
}

/// The keys of the rows that are objects, in order of first appearance.
fn keys_of_rows(rows: &[Value]) -> Vec<String> {
    let mut keys = Vec::new();
    for row in rows.iter().take(MAX_ROWS).filter_map(Value::as_object) {
        for key in row.keys().take(MAX_COLUMNS) {
            if keys.len() < MAX_COLUMNS && !keys.contains(key) {
                keys.push(key.clone());
            }
        }
    }
    keys
}

fn table_row(row: &Value, keys: &[String]) -> GridRow {
    match row {
        Value::Array(values) => values.iter().take(MAX_COLUMNS).map(cell).collect(),
        Value::Object(_) => keys.iter().map(|key| cell(&row[key])).collect(),
        _ => vec![cell(row)],
    }
}

fn draw_issue_list(props: &Value) -> Option<String> {
    let issues = first_present(props, &["issues", "items"]).as_array()?;
    Some(draw_grid(None, issues.iter().map(issue_row)))
}

fn issue_row(issue: &Value) -> GridRow {
    if !issue.is_object() {
        return vec![cell(issue)];
    }
    ISSUE_COLUMNS
        .iter()
        .map(|keys| cell(first_present(issue, keys)))
        .collect()
}

/// The pairs are those of one prop, or else the props themselves, apart from the title.
fn draw_key_value(props: &Value) -> Option<String> {
    let mut rows = Vec::new();
    if let Some(pairs) = first_present(props, &["data", "items", "values"]).as_object() {
        for (key, value) in pairs {
            rows.push(key_value_row(key, value));
        }
    } else {
        for (key, value) in props.as_object()? {
            if key != "title" {
                rows.push(key_value_row(key, value));
            }
        }
    }
    Some(draw_grid(None, rows.into_iter()))
}

fn key_value_row(key: &str, value: &Value) -> GridRow {
    vec![cell_from_text(key) + ":", cell(value)]
}

/// Indents fenced code, underlines headings, gives lists bullets, and drops the marks of bold text.
fn draw_markdown(props: &Value) -> Option<String> {
    let source = first_present(props, &["text", "content", "markdown"]).as_str()?;
    let source = printable(&source.replace("\r\n", "\n"));

    let mut lines = Vec::new();
    let mut is_in_code = false;
    for line in source.lines() {
        if line.trim_start().starts_with("```") {
            is_in_code = !is_in_code;
        } else if is_in_code {
            lines.push(format!("    {line}"));
        } else {
            lines.push(draw_prose_line(line));
        }
    }
    Some(lines.join("\n"))
}

fn draw_prose_line(line: &str) -> String {
    if line.starts_with('#')
        && let Some(heading) = line.trim_start_matches('#').strip_prefix(' ')
    {
        let underline = rule(measure_text_width(heading).min(MAX_CELL_WIDTH));
        return format!("{heading}\n{underline}");
    }

    let unindented = line.trim_start();
    let list_item = unindented
        .strip_prefix("- ")
        .or(unindented.strip_prefix("* "));
    if let Some(item) = list_item {
        let indent = &line[..line.len() - unindented.len()];
        return format!("{indent}• {}", item.replace("**", ""));
    }
    line.replace("**", "")
}

/// The value of the first of `keys` that is not null in `object`, or else null.
fn first_present<'a>(object: &'a Value, keys: &[&str]) -> &'a Value {
    keys.iter()
        .map(|key| &object[key])
        .find(|value| !value.is_null())
        .unwrap_or(&Value::Null)
}

/// A value as one printable line. The items of an array are separated by commas.
fn cell(value: &Value) -> String {
    let Some(items) = value.as_array() else {
        return cell_from_text(&name_or_text(value));
    };
    let names: Vec<String> = items.iter().map(name_or_text).collect();
    cell_from_text(&names.join(", "))
}

/// A label or a user is often an object, of which only the name is worth showing.
fn name_or_text(value: &Value) -> String {
    let name = value.get("name").or_else(|| value.get("login"));
    value_as_text(name.unwrap_or(value))
}

fn cell_from_text(text: &str) -> String {
    let words: Vec<&str> = truncate(text, MAX_CELL_BYTES).split_whitespace().collect();
    printable(&words.join(" "))
}
