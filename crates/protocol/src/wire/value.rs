//! JSON text as a whole: as values for the policy to read, in one spelling for a digest, and laid out for a person.
//!
//! Decoding it whole would not do: one string with half a surrogate pair fails it all, and `serde_json` reads an
//! object with the key `$serde_json::private::RawValue` as whatever that member's text spells.

use std::borrow::Cow;

use serde_json::Value;

use super::scan;
use crate::Raw;
use crate::text::quoted;

/// Each level is scanned anew, so this bounds the work.
const MAX_LEVELS: usize = 16;

/// Whatever cannot be decoded, or lies too deep, is `null`.
pub fn value_of(raw: &Raw) -> Value {
    value(raw.as_str().trim(), MAX_LEVELS).unwrap_or_default()
}

/// The members of an object, each with its key as JSON, or the items of an array.
pub(super) fn children(text: &str) -> Vec<(&str, &str)> {
    let members = scan::outline(text).unwrap_or_default().members.into_iter();
    members
        .filter(|member| member.depth == 1)
        .map(|member| (&text[member.key], &text[member.value]))
        .collect()
}

fn value(text: &str, levels: usize) -> Option<Value> {
    if !text.starts_with(['{', '[']) {
        return serde_json::from_str(text).ok();
    }
    let levels = levels.checked_sub(1)?;
    let members = children(text)
        .into_iter()
        .map(|(key, text)| (key, value(text, levels).unwrap_or_default()));
    Some(match text.starts_with('[') {
        true => members.map(|(_, item)| item).collect(),
        false => members
            .map(|(key, value)| (scan::unquote(key), value))
            .collect(),
    })
}

/// The same text for every way of spelling a value: keys in order, and no optional space or escape. Nothing is
/// rounded or dropped, so two values that differ never share it.
pub fn canonical(json: &str) -> String {
    in_order(json.trim(), MAX_LEVELS)
}

fn in_order(text: &str, levels: usize) -> String {
    let members = || {
        children(text)
            .into_iter()
            .map(|(key, value)| (in_order(key, 0), in_order(value, levels - 1)))
    };
    match text.as_bytes().first() {
        Some(b'[') if levels > 0 => format!(
            "[{}]",
            members()
                .map(|(_, item)| item)
                .collect::<Vec<_>>()
                .join(",")
        ),
        Some(b'{') if levels > 0 => {
            let mut members: Vec<_> = members().collect();
            members.sort_by(|a, b| a.0.cmp(&b.0));
            let members: Vec<_> = members
                .into_iter()
                .map(|(key, value)| key + ":" + &value)
                .collect();
            format!("{{{}}}", members.join(","))
        }
        Some(b'"') if text.contains('\\') => {
            serde_json::from_str::<String>(text).map_or(text.into(), quoted)
        }
        _ => text.into(),
    }
}

/// For a person to read: a member to a line, with every key and number as it is written.
pub fn indented(json: &str) -> String {
    laid_out(json.trim(), 0)
}

fn laid_out(text: &str, level: usize) -> String {
    let members = if text.starts_with(['{', '[']) && level < MAX_LEVELS {
        children(text)
    } else {
        Vec::new()
    };
    if members.is_empty() {
        return in_order(text, 0);
    }
    let margin = "  ".repeat(level);
    let line = |(key, value): (&str, &str)| {
        format!(
            "{margin}  {}{}{}",
            in_order(key, 0),
            if key.is_empty() { "" } else { ": " },
            laid_out(value, level + 1)
        )
    };
    let lines: Vec<String> = members.into_iter().map(line).collect();
    format!(
        "{}\n{}\n{margin}{}",
        &text[..1],
        lines.join(",\n"),
        &text[text.len() - 1..]
    )
}

/// Shows `change` each key, string and number, and the key that it is the value of. It gives a string in return, or
/// leaves the bytes as they are.
pub fn map_scalars(
    json: &str,
    mut change: impl FnMut(Option<&str>, &str) -> Option<String>,
) -> String {
    let (mut mapped, mut rest, mut previous) =
        (String::with_capacity(json.len()), json, Cow::Borrowed(""));
    while let Some(start) = rest.find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) {
        let (before, from) = rest.split_at(start);
        let end = match from.starts_with('"') {
            true => scan::end_of_string(from, 0),
            false => from.find([',', '}', ']', ' ', '\t', '\r', '\n']),
        };
        let (scalar, after) = from.split_at(end.unwrap_or(from.len()));
        let text = if scalar.starts_with('"') {
            scan::unquote(scalar)
        } else {
            scalar.into()
        };
        let changed = change((before.trim() == ":").then_some(&*previous), &text).map(quoted);
        mapped.extend([before, changed.as_deref().unwrap_or(scalar)]);
        (rest, previous) = (after, text);
    }
    mapped + rest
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
