//! Finds the addresses that a reply vouches for: those that are a whole field of it.
//!
//! A server fills in a message's sender or a payment's account. A stranger writes only free text,
//! which the server quotes. So the readers here follow each format's quoting, and never look inside
//! a string. Where a reader is lost it stops, which can only make more calls ask.

mod brackets;
mod lines;
mod table;

use super::Address;
use super::vocabulary::FieldKind;

/// No address, or list of them, is longer.
const MAX_FIELD_BYTES: usize = 8 * 1024;

/// Takes a field's name, which may be empty, and its value.
type Visitor<'a> = &'a mut dyn FnMut(&str, &str);

/// Offers to `found` each address that is a whole field of `text`. That may be JSON, YAML, Python's
/// `repr`, a table, or lines of `Name: value`.
pub fn vouched_addresses(text: &str, mut found: impl FnMut(Address)) {
    let mut visit = |name: &str, value: &str| {
        // Each address has one of these, and most values are turned away here.
        let may_be_address = value.contains(|c: char| c == '.' || c.is_ascii_digit());
        if value.len() > MAX_FIELD_BYTES || !may_be_address {
            return;
        }
        let kind = FieldKind::of(name);
        if !kind.is_prose() {
            for address in Address::all_of(value, kind).unwrap_or_default() {
                found(address);
            }
        }
    };

    let text = text
        .trim_start_matches('\u{feff}')
        .trim_start_matches(['\r', '\n']);
    if brackets::starts_literal(text.trim_start()) {
        brackets::read_all(text.trim_start(), &mut visit);
    } else if !table::read(text, &mut visit) {
        lines::read(text, &mut visit);
    }
}

/// How a quote is written inside a string of single quotes.
#[derive(Clone, Copy, PartialEq)]
enum Escapes {
    /// `\'`, as in Python.
    Backslash,
    /// `''`, as in YAML.
    Doubling,
}

/// Splits `text`, which starts with a quote, into that string with its quotes, and the rest.
fn split_quoted(text: &str, escapes: Escapes) -> Option<(&str, &str)> {
    let bytes = text.as_bytes();
    let quote = bytes[0];
    let is_doubled = quote == b'\'' && escapes == Escapes::Doubling;
    let mut position = 1;
    loop {
        position += memchr::memchr2(quote, b'\\', bytes.get(position..)?)?;
        if bytes[position] == b'\\' {
            position += if is_doubled { 1 } else { 2 };
        } else if is_doubled && bytes.get(position + 1) == Some(&quote) {
            position += 2;
        } else {
            return Some(text.split_at(position + 1));
        }
    }
}

/// Offers the text of a quoted string. Go and PHP escape `<`, `&` and `/` in JSON.
fn visit_quoted(name: &str, quoted: &str, visit: Visitor<'_>) {
    if quoted.len() > MAX_FIELD_BYTES {
        return;
    }
    if !quoted.contains('\\') {
        visit(name, unquoted(quoted));
    } else if let Ok(decoded) = serde_json::from_str::<String>(quoted) {
        visit(name, &decoded);
    }
}

fn unquoted(quoted: &str) -> &str {
    &quoted[1..quoted.len() - 1]
}
