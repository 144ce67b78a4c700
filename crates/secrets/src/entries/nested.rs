//! Reads JSON, with or without comments, and the inline lists and tables of YAML, TOML and HCL.

use super::{Entries, Entry, ScopeId, length_before};
use crate::Span;

const DELIMITERS: &str = "{}[],:=\"";

/// An object or a list that is being read.
struct Container {
    scope: ScopeId,
    /// The name of values that have none of their own, as a list's items.
    name: Span,
}

/// Reads `span` of `text`, which is the value of the setting `name` in `scope`.
pub(super) fn read(text: &str, span: Span, scope: ScopeId, name: Span, entries: &mut Entries) {
    let text = &text[..span.end];
    let mut current = Container { scope, name };
    let mut outer = Vec::new();
    let mut key: Option<Span> = None;
    // In a list of arguments, `--token` names the item after it.
    let mut option: Option<Span> = None;

    let mut position = span.start;
    while let Some(first) = text[position..].chars().next() {
        let start = position;
        position += first.len_utf8();
        match first {
            '{' | '[' => {
                let own_name = key.take();
                let inner = Container {
                    scope: entries.open_scope(current.scope, own_name.clone().unwrap_or(0..0)),
                    name: own_name.unwrap_or(current.name.clone()),
                };
                outer.push(std::mem::replace(&mut current, inner));
            }
            '}' | ']' => {
                current = outer.pop().unwrap_or(current);
                key = None;
                option = None;
            }
            ',' | ':' | '=' | '\u{feff}' => {}
            _ if first.is_whitespace() => {}
            _ => {
                let (value, end) = read_scalar(text, start);
                position = end;
                if key.is_none() && text[end..].trim_start().starts_with([':', '=']) {
                    key = Some(value);
                    continue;
                }

                let is_bare = value.start == start;
                let word = &text[value.clone()];
                let previous_option = option.take();
                if key.is_none() && word.starts_with('-') && !word.contains('=') {
                    option = Some(value.clone());
                }
                // Outside quotes, JSON has only numbers, keywords and the words of comments.
                let is_json = span.start == 0;
                entries.entries.push(Entry {
                    scope: current.scope,
                    start: key.as_ref().map_or(start, |key| key.start),
                    name: key
                        .take()
                        .or(previous_option)
                        .unwrap_or(current.name.clone()),
                    is_literal: is_bare && is_json,
                    value,
                });
            }
        }
    }
}

/// The string or word at `start`, and where it ends. A string ends with its line at the latest.
fn read_scalar(text: &str, start: usize) -> (Span, usize) {
    let rest = &text[start..];
    if !rest.starts_with(['"', '\'']) {
        let length = rest.find(|c: char| c.is_whitespace() || DELIMITERS.contains(c));
        let end = start + length.unwrap_or(rest.len());
        return (start..end, end);
    }

    let (quote, inside) = rest.split_at(1);
    let length = length_before(inside, quote, b"\r\n").unwrap_or(inside.len());
    let end = start + 1 + length;
    (
        start + 1..end,
        end + usize::from(inside[length..].starts_with(quote)),
    )
}
