//! The components, as lines for a terminal. Their props come from a server, so each is made plain text first.

use console::{Alignment, measure_text_width, pad_str};
use ravenclaws_protocol::text::{printable, truncate};
use serde_json::Value;

const MAX_ROWS: usize = 200;
const MAX_COLUMNS: usize = 12;
const CELL_WIDTH: usize = 60;

pub(super) fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A label or a user is often an object with a name.
fn cell(value: &Value) -> String {
    let named = |value: &Value| {
        plain(
            ["name", "login"]
                .iter()
                .find_map(|key| value.get(key))
                .unwrap_or(value),
        )
    };
    let text = value.as_array().map_or_else(
        || named(value),
        |items| items.iter().map(named).collect::<Vec<_>>().join(", "),
    );
    printable(
        &truncate(&text, 16 * CELL_WIDTH)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" "),
    )
}

fn first<'a>(object: &'a Value, keys: &[&str]) -> &'a Value {
    keys.iter()
        .map(|key| &object[key])
        .find(|value| !value.is_null())
        .unwrap_or(&Value::Null)
}

/// Leaves out the columns that have nothing in them.
fn grid(header: Option<Vec<String>>, rows: impl ExactSizeIterator<Item = Vec<String>>) -> String {
    let (more, rows) = (
        rows.len().saturating_sub(MAX_ROWS),
        rows.take(MAX_ROWS).collect::<Vec<_>>(),
    );
    let width = |column: usize| {
        let widest = |rows: &[Vec<String>]| {
            rows.iter()
                .filter_map(|row| row.get(column))
                .map(|it| measure_text_width(it))
                .max()
        };
        widest(&rows).filter(|width| *width > 0).map(|width| {
            width
                .max(widest(header.as_slice()).unwrap_or(0))
                .min(CELL_WIDTH)
        })
    };
    let columns: Vec<_> = (0..MAX_COLUMNS)
        .filter_map(|column| Some((column, width(column)?)))
        .collect();
    let line = |row: &Vec<String>| {
        let cells = columns.iter().map(|(column, width)| {
            let text = row.get(*column).map_or("", String::as_str);
            pad_str(
                text,
                *width,
                Alignment::Left,
                (measure_text_width(text) > *width).then_some("…"),
            )
            .into_owned()
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    let rule = columns
        .iter()
        .map(|(_, width)| "─".repeat(*width))
        .collect::<Vec<_>>()
        .join("  ");
    let lines = header
        .iter()
        .flat_map(|header| [line(header), rule.clone()])
        .chain(rows.iter().map(line));
    let lines = lines.chain((more > 0).then(|| format!("and {more} more")));
    if rows.is_empty() {
        "(none)".into()
    } else {
        lines.collect::<Vec<_>>().join("\n")
    }
}

fn table(props: &Value) -> Option<String> {
    let rows = first(props, &["rows", "data", "items"]).as_array()?;
    let mut keys: Vec<String> = props["columns"]
        .as_array()
        .into_iter()
        .flatten()
        .map(plain)
        .collect();
    let all_keys = rows
        .iter()
        .take(MAX_ROWS)
        .filter_map(Value::as_object)
        .flat_map(|row| row.keys().take(MAX_COLUMNS));
    for key in all_keys.filter(|_| !props["columns"].is_array()) {
        keys.extend((keys.len() < MAX_COLUMNS && !keys.contains(key)).then(|| key.clone()));
    }
    let row = |row: &Value| match row {
        Value::Array(cells) => cells.iter().take(MAX_COLUMNS).map(cell).collect(),
        Value::Object(_) => keys.iter().map(|key| cell(&row[key])).collect(),
        _ => vec![cell(row)],
    };
    Some(grid(
        (!keys.is_empty()).then(|| keys.iter().map(|key| cell(&key.as_str().into())).collect()),
        rows.iter().map(row),
    ))
}

fn issue_list(props: &Value) -> Option<String> {
    const FIELDS: [&[&str]; 5] = [
        &["number", "identifier", "key", "id"],
        &["state", "status"],
        &["title", "summary", "name"],
        &["assignee"],
        &["labels"],
    ];
    let row = |issue: &Value| {
        if issue.is_object() {
            FIELDS.iter().map(|keys| cell(first(issue, keys))).collect()
        } else {
            vec![cell(issue)]
        }
    };
    Some(grid(
        None,
        first(props, &["issues", "items"])
            .as_array()?
            .iter()
            .map(row),
    ))
}

/// The pairs are those of one prop, or else the props themselves.
fn key_value(props: &Value) -> Option<String> {
    let held = first(props, &["data", "items", "values"]).as_object();
    let pairs = held
        .or(props.as_object())?
        .iter()
        .filter(|(key, _)| held.is_some() || *key != "title");
    let rows: Vec<_> = pairs
        .map(|(key, value)| vec![cell(&key.as_str().into()) + ":", cell(value)])
        .collect();
    Some(grid(None, rows.into_iter()))
}

fn markdown(props: &Value) -> Option<String> {
    let (text, mut is_code) = (
        printable(
            &first(props, &["text", "content", "markdown"])
                .as_str()?
                .replace("\r\n", "\n"),
        ),
        false,
    );
    let lines = text.lines().filter_map(|line| {
        let (inner, heading) = (
            line.trim_start(),
            line.trim_start_matches('#')
                .strip_prefix(' ')
                .filter(|_| line.starts_with('#')),
        );
        is_code ^= inner.starts_with("```");
        Some(
            match (
                heading,
                inner.strip_prefix("- ").or(inner.strip_prefix("* ")),
            ) {
                _ if inner.starts_with("```") => return None,
                _ if is_code => format!("    {line}"),
                (Some(heading), _) => format!(
                    "{heading}\n{}",
                    "─".repeat(measure_text_width(heading).min(CELL_WIDTH))
                ),
                (_, Some(item)) => format!(
                    "{}• {}",
                    &line[..line.len() - inner.len()],
                    item.replace("**", "")
                ),
                _ => line.replace("**", ""),
            },
        )
    });
    Some(lines.collect::<Vec<_>>().join("\n"))
}

/// `None` if the component is not one of ours, or its props do not suit it.
pub fn draw(filled: &Value) -> Option<String> {
    let props = &filled["props"];
    let body = match filled["component"].as_str()? {
        "table" => table(props),
        "issue_list" => issue_list(props),
        "key_value" => key_value(props),
        "markdown" => markdown(props),
        _ => None,
    }?;
    Some(
        Some(cell(&props["title"]))
            .filter(|title| !title.is_empty())
            .map_or(body.clone(), |title| format!("{title}\n{body}")),
    )
}
