//! Reads the fields of JSON, of Python's `repr`, and of YAML's lists and maps in brackets.

use super::{Escapes, Visitor, split_quoted, unquoted, visit_quoted};

const MAX_DEPTH: usize = 64;
const OPENERS: [char; 3] = ['{', '[', '('];
const CLOSERS: [char; 3] = ['}', ']', ')'];
const QUOTES: [char; 2] = ['"', '\''];

/// Whether `text` starts as `{`, `[`, `Message(` or `sender=` do.
pub(super) fn starts_literal(text: &str) -> bool {
    let after_name = text.trim_start_matches(is_name_character);
    if after_name.len() == text.len() {
        return text.starts_with(OPENERS);
    }
    after_name.starts_with(['(', '='])
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Reads literals for as long as one follows another, as in JSON Lines or `id=1 sender='ann'`.
pub(super) fn read_all(text: &str, visit: Visitor<'_>) {
    let mut rest = text;
    while starts_literal(rest) {
        let Some(after) = read_one(rest, "", visit) else {
            return;
        };
        rest = after.trim_start_matches(|c: char| c.is_whitespace() || c == ',');
    }
}

/// Reads one literal, which is the value of the field `name`. Returns the text after it.
pub(super) fn read_one<'a>(text: &'a str, name: &'a str, visit: Visitor<'_>) -> Option<&'a str> {
    // The items of a list go by the list's name.
    let mut outer_names: Vec<&str> = Vec::new();
    let mut name = name;
    let mut rest = text;
    loop {
        rest = rest.trim_start();
        let first = rest.chars().next()?;
        if OPENERS.contains(&first) {
            if outer_names.len() == MAX_DEPTH {
                return None;
            }
            outer_names.push(name);
            rest = &rest[1..];
            continue;
        }

        if first == ',' {
            name = outer_names.last()?;
            rest = &rest[1..];
        } else if CLOSERS.contains(&first) {
            outer_names.pop()?;
            rest = &rest[1..];
        } else {
            let (scalar, after) = split_scalar(rest, outer_names.is_empty())?;
            let is_quoted = QUOTES.contains(&first);
            rest = after.trim_start_matches(' ');
            if let Some(value) = rest.strip_prefix([':', '=']) {
                // A map may have addresses for keys, as a file's readers with their rights.
                name = if is_quoted { unquoted(scalar) } else { scalar };
                visit(outer_names.last().unwrap_or(&""), name);
                rest = value;
                continue;
            }
            if rest.starts_with('(') && !is_quoted {
                continue;
            }
            if is_quoted && rest.trim_start().starts_with(QUOTES) {
                rest = after_strings(rest)?;
            } else if is_quoted {
                visit_quoted(name, scalar, visit);
            } else {
                visit(name, scalar);
            }
            // Two values with nothing between them are prose.
            let is_delimited = rest.trim_start().starts_with([',', '}', ']', ')', '>']);
            if !outer_names.is_empty() && !is_delimited {
                return None;
            }
            // Python shows a member of an enum as `<Status.sent: 'sent'>`.
            rest = rest.strip_prefix('>').unwrap_or(rest);
        }
        if outer_names.is_empty() {
            return Some(rest);
        }
    }
}

/// Passes over the further pieces of a long string, which Python's `pprint` puts one to a line.
fn after_strings(text: &str) -> Option<&str> {
    let mut rest = text.trim_start();
    while rest.starts_with(QUOTES) {
        let (_, after) = split_quoted(rest, Escapes::Backslash)?;
        rest = after.trim_start();
    }
    Some(rest)
}

/// Splits off a quoted string or a bare word. Outside all brackets, a space ends the word.
fn split_scalar(text: &str, ends_at_space: bool) -> Option<(&str, &str)> {
    if text.starts_with(QUOTES) {
        return split_quoted(text, Escapes::Backslash);
    }
    let mut end = text.len();
    for (index, c) in text.char_indices() {
        let ends_key = c == ':' && text[index + 1..].starts_with([' ', '"', '\'']);
        let is_mark = OPENERS.contains(&c) || CLOSERS.contains(&c) || QUOTES.contains(&c);
        let is_break = matches!(c, ',' | '=' | '>' | '\n') || (c == ' ' && ends_at_space);
        if ends_key || is_mark || is_break {
            end = index;
            break;
        }
    }
    let (word, rest) = text.split_at(end);
    (!word.is_empty()).then(|| (word.trim_end(), rest))
}
