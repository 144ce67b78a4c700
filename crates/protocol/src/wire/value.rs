//! Whole JSON values in other forms: decoded for the policy, in one spelling for a digest, indented
//! for a person, and with their scalars replaced.
//!
//! These walk the text with our own scanner, because decoding it with `serde_json` would not do. One
//! string with half a surrogate pair fails the whole text there, and an object with the key
//! `$serde_json::private::RawValue` is read as whatever that member's text spells.

use std::borrow::Cow;

use serde_json::Value;

use super::scan::{self, OUTER_DEPTH};
use crate::Raw;
use crate::text::quoted;

/// How deep these functions descend. Each level is scanned anew, so this bounds the work.
const MAX_LEVELS: usize = 16;

/// A member of an object or an item of an array, as JSON text.
#[derive(Clone, Copy)]
pub(super) struct JsonChild<'a> {
    /// The key with its quotes. It is empty for an item of an array.
    pub key: &'a str,
    pub value: &'a str,
}

/// Returns the members of an object, or the items of an array.
pub(super) fn children(text: &str) -> Vec<JsonChild<'_>> {
    let outline = scan::outline(text).unwrap_or_default();
    outline
        .members
        .into_iter()
        .filter(|member| member.depth == OUTER_DEPTH)
        .map(|member| JsonChild {
            key: &text[member.key],
            value: &text[member.value],
        })
        .collect()
}

fn is_container(text: &str) -> bool {
    text.starts_with(['{', '['])
}

/// Decodes `raw`. Any part that cannot be decoded, or lies too deep, becomes `null`.
pub fn to_value_lossy(raw: &Raw) -> Value {
    decode(raw.as_str().trim(), MAX_LEVELS)
}

fn decode(text: &str, levels_left: usize) -> Value {
    if !is_container(text) {
        return serde_json::from_str(text).unwrap_or(Value::Null);
    }
    if levels_left == 0 {
        return Value::Null;
    }

    let children = children(text).into_iter();
    if text.starts_with('[') {
        children
            .map(|item| decode(item.value, levels_left - 1))
            .collect()
    } else {
        children
            .map(|member| {
                let value = decode(member.value, levels_left - 1);
                (scan::unquote(member.key), value)
            })
            .collect()
    }
}

/// Returns the same text for every way of spelling a value: keys in order, and no optional space or
/// escape.
///
/// Nothing is rounded or dropped, so two values that differ never have the same canonical text.
/// Numbers, and whatever lies too deep, stay as they are written.
pub fn canonical(json: &str) -> String {
    canonical_value(json.trim(), MAX_LEVELS)
}

fn canonical_value(text: &str, levels_left: usize) -> String {
    match text.as_bytes().first() {
        Some(b'[') if levels_left > 0 => canonical_array(text, levels_left - 1),
        Some(b'{') if levels_left > 0 => canonical_object(text, levels_left - 1),
        _ => canonical_leaf(text),
    }
}

fn canonical_array(text: &str, levels_left: usize) -> String {
    let items: Vec<String> = children(text)
        .into_iter()
        .map(|item| canonical_value(item.value, levels_left))
        .collect();
    format!("[{}]", items.join(","))
}

fn canonical_object(text: &str, levels_left: usize) -> String {
    let mut members: Vec<(String, String)> = children(text)
        .into_iter()
        .map(|member| {
            let value = canonical_value(member.value, levels_left);
            (canonical_leaf(member.key), value)
        })
        .collect();
    // The sort is stable, so the copies of a repeated key keep their order.
    members.sort_by(|(a, _), (b, _)| a.cmp(b));

    let members: Vec<String> = members
        .into_iter()
        .map(|(key, value)| key + ":" + &value)
        .collect();
    format!("{{{}}}", members.join(","))
}

/// Respells a string with only the escapes that it needs. Any other text is returned as it is.
fn canonical_leaf(text: &str) -> String {
    if text.starts_with('"')
        && text.contains('\\')
        && let Ok(decoded) = serde_json::from_str::<String>(text)
    {
        return quoted(decoded);
    }
    text.into()
}

/// Lays `json` out for a person to read, one member to a line. Keys keep their order, and numbers
/// stay as they are written.
pub fn indented(json: &str) -> String {
    indent(json.trim(), 0)
}

fn indent(text: &str, level: usize) -> String {
    if !is_container(text) || level >= MAX_LEVELS {
        return canonical_leaf(text);
    }
    let children = children(text);
    if children.is_empty() {
        return text.into();
    }

    let margin = "  ".repeat(level);
    let mut lines = Vec::with_capacity(children.len());
    for child in children {
        let key = canonical_leaf(child.key);
        let separator = if child.key.is_empty() { "" } else { ": " };
        let value = indent(child.value, level + 1);
        lines.push(format!("{margin}  {key}{separator}{value}"));
    }

    let open = &text[..1];
    let close = &text[text.len() - 1..];
    format!("{open}\n{}\n{margin}{close}", lines.join(",\n"))
}

/// Offers every key, string and number in `json` to `replace`, and returns the new text.
///
/// `replace` is given the key whose value the scalar is, if there is one, and the scalar's decoded
/// text. It returns a string to put in the scalar's place, or `None` to leave the bytes as they are.
pub fn map_scalars(
    json: &str,
    mut replace: impl FnMut(Option<&str>, &str) -> Option<String>,
) -> String {
    let mut output = String::with_capacity(json.len());
    let mut rest = json;
    let mut previous_scalar = Cow::Borrowed("");

    while let Some(start) = rest.find(scan::starts_string_or_number) {
        let (gap, from_scalar) = rest.split_at(start);
        let (scalar, after) = split_after_scalar(from_scalar);
        let text = if scalar.starts_with('"') {
            scan::unquote(scalar)
        } else {
            Cow::Borrowed(scalar)
        };
        let key = if gap.trim() == ":" {
            Some(&*previous_scalar)
        } else {
            None
        };

        output.push_str(gap);
        match replace(key, &text) {
            Some(replacement) => output.push_str(&quoted(replacement)),
            None => output.push_str(scalar),
        }

        rest = after;
        previous_scalar = text;
    }

    output.push_str(rest);
    output
}

/// Splits `text` into the string or number that it starts with, and the rest.
fn split_after_scalar(text: &str) -> (&str, &str) {
    let end = if text.starts_with('"') {
        scan::end_of_string(text, 0)
    } else {
        text.find([',', '}', ']', ' ', '\t', '\r', '\n'])
    };
    text.split_at(end.unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_value_agree_and_near_values_do_not() {
        let expected = r#"{"a":[1.0,{"x":"é\n","y":12345678901234567890123}],"b":"\ud800"}"#;
        let spelt = r#" { "b" : "\ud800", "\u0061": [1.0, {"y": 12345678901234567890123, "x": "\u00e9\u000a"}] }"#;
        assert_eq!(canonical(spelt), expected);
        assert_ne!(canonical(r#""\ud800""#), canonical(r#""\\ud800""#));
        assert_eq!(canonical(&indented(spelt)), expected);
    }
}
