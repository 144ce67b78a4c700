//! Expands the templates in a component's props, such as `{{result.items[0].name}}`.
//!
//! Only the config's own text is searched for templates. A value that is filled in comes from a
//! client or a server, and is never expanded in its turn.

use serde_json::{Map, Value};

const OPENING: &str = "{{";
const CLOSING: &str = "}}";

/// Expands every string in an object, at any depth. Paths are looked up in `scope`.
pub(super) fn expand_members(members: &Map<String, Value>, scope: &Value) -> Value {
    members
        .iter()
        .map(|(key, value)| (key.clone(), expand(value, scope)))
        .collect()
}

fn expand(prop: &Value, scope: &Value) -> Value {
    match prop {
        Value::Array(items) => items.iter().map(|item| expand(item, scope)).collect(),
        Value::Object(members) => expand_members(members, scope),
        // A string that is just one template becomes the value itself, whatever its type.
        Value::String(text) => match sole_template(text) {
            Some(path) => look_up(scope, path).clone(),
            None => interpolate(text, scope).into(),
        },
        other => other.clone(),
    }
}

/// The path in `text`, if `text` is one template and nothing else.
fn sole_template(text: &str) -> Option<&str> {
    let rest = text.strip_prefix(OPENING)?;
    let (path, after) = rest.split_once(CLOSING)?;
    if path.contains(OPENING) || !after.is_empty() {
        return None;
    }
    Some(path)
}

/// Replaces each template with its value as text. A template that is not closed stays as written.
fn interpolate(text: &str, scope: &Value) -> String {
    let mut pieces = text.split(OPENING);
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        if let Some((path, after)) = piece.split_once(CLOSING) {
            expanded += &value_as_text(look_up(scope, path));
            expanded += after;
        } else {
            expanded += OPENING;
            expanded += piece;
        }
    }
    expanded
}

/// The value at a path such as `a.b[0]` or `a.b.0`. It is null if there is none.
fn look_up<'a>(scope: &'a Value, path: &str) -> &'a Value {
    let mut value = scope;
    for segment in path.trim().split(['.', '[', ']']) {
        if segment.is_empty() {
            continue;
        }
        value = match segment.parse::<usize>() {
            Ok(index) if value.is_array() => &value[index],
            _ => &value[segment],
        };
    }
    value
}

/// A string without its quotes, nothing for null, and JSON for any other value.
pub(super) fn value_as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
