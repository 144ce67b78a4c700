//! Redacts JSON one string at a time, without parsing the whole.
//!
//! Valid JSON stays valid, and whatever is not redacted keeps its bytes, including white space and
//! long numbers. The text may be cut off anywhere, as it is for a preview.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter, memrchr};
use ravenclaws_protocol::text::{quoted, truncate};

use super::members::is_secret_raw_name;
use super::{REDACTION_MARK, Redactor, named};

/// The length of the longest escape, which is a surrogate pair.
const MAX_ESCAPE_BYTES: usize = r"\ud83d\ude00".len();
const EMPTY_STRING: &str = r#""""#;
/// What a number may hold besides digits.
const NUMBER_PUNCTUATION: &str = "+-.eE";

/// A JSON string as it is written.
#[derive(Clone, Copy)]
struct JsonString<'a> {
    /// The text with its quotes and escapes.
    raw: &'a str,
    /// False if the text is cut off before the closing quote, perhaps in the middle of an escape.
    is_closed: bool,
}

impl<'a> JsonString<'a> {
    /// The string at the start of `text`, which must be a quote.
    fn at_start_of(text: &'a str) -> Self {
        let inside = &text[1..];
        for quote in memchr_iter(b'"', inside.as_bytes()) {
            if !ends_in_escaping_backslash(&inside[..quote]) {
                return Self {
                    raw: &text[..quote + EMPTY_STRING.len()],
                    is_closed: true,
                };
            }
        }
        Self {
            raw: text,
            is_closed: false,
        }
    }

    /// The string's value. If the string is cut off, a partial escape at its end is dropped.
    fn decode(self) -> Option<String> {
        if self.is_closed {
            return serde_json::from_str(self.raw).ok();
        }
        for dropped_bytes in 0..MAX_ESCAPE_BYTES {
            let start = truncate(self.raw, self.raw.len().saturating_sub(dropped_bytes));
            if let Ok(value) = serde_json::from_str(&[start, "\""].concat()) {
                return Some(value);
            }
        }
        None
    }

    /// The string with its value redacted, or exactly as it is written if it holds no secret.
    fn redact(self, redactor: &Redactor) -> Cow<'a, str> {
        let Some(value) = self.decode() else {
            // The string holds half a surrogate pair. Its escapes are kept as text, in a string that
            // every reader can decode.
            let undecoded = self.raw.trim_matches('"');
            return Cow::Owned(quoted(redactor.redact_text(undecoded)));
        };

        let output = redactor.redact_text(&value);
        if output == value {
            Cow::Borrowed(self.raw)
        } else {
            Cow::Owned(quoted(output))
        }
    }
}

/// Whether `text` ends in an odd number of backslashes.
fn ends_in_escaping_backslash(text: &str) -> bool {
    let backslashes = text.bytes().rev().take_while(|&byte| byte == b'\\').count();
    backslashes % 2 == 1
}

/// Whether a string with an escape needs redacting, or is a secret's name. An escape can hide either
/// from a search of the raw text.
pub(super) fn escapes_hide_secret(redactor: &Redactor, json: &str) -> bool {
    let mut rest = json;
    while let Some(backslash) = memchr(b'\\', rest.as_bytes())
        && let Some(opening_quote) = memrchr(b'"', &rest.as_bytes()[..backslash])
    {
        let string = JsonString::at_start_of(&rest[opening_quote..]);
        if string.redact(redactor) != string.raw || is_secret_raw_name(string.raw) {
            return true;
        }
        rest = &rest[opening_quote + string.raw.len()..];
    }
    false
}

/// Redacts each string of `json`. A value that its context marks as a secret is replaced whole.
pub(super) fn redact(redactor: &Redactor, json: &str) -> String {
    let mut output = String::with_capacity(json.len());
    let mut context = StringContext::default();
    let mut rest = json;

    while let Some(opening_quote) = rest.find('"') {
        let (gap, from_quote) = rest.split_at(opening_quote);
        let string = JsonString::at_start_of(from_quote);
        rest = &from_quote[string.raw.len()..];

        push_gap(&mut output, context.previous, gap);

        let is_secret = context.advance(gap, string.raw);
        if is_secret && string.raw.len() > EMPTY_STRING.len() {
            output.push_str(&quoted(REDACTION_MARK));
        } else {
            output.push_str(&string.redact(redactor));
        }
    }

    push_gap(&mut output, context.previous, rest);
    output
}

/// What the earlier strings say about the next one. Strings here have their quotes and escapes.
#[derive(Default)]
struct StringContext<'a> {
    previous: &'a str,
    /// The value of a `name` or `key` member since the last brace. It tells whether the `value`
    /// member beside it is a secret, as in `{"name": "Password", "value": "X"}`.
    field_name: Option<&'a str>,
}

impl<'a> StringContext<'a> {
    /// Moves past the `gap` between two strings and the `string` after it. Returns whether the
    /// context makes a secret of that string.
    fn advance(&mut self, gap: &str, string: &'a str) -> bool {
        let previous = self.previous;
        self.previous = string;

        let separator = gap.trim();
        if gap.contains(['{', '}']) {
            self.field_name = None;
        } else if separator == ":" && matches!(previous, r#""name""# | r#""key""#) {
            self.field_name = Some(string);
        }

        match separator {
            ":" if previous == r#""value""# => self.field_name.is_some_and(named::is_secret_field),
            ":" => is_secret_raw_name(previous),
            "," => named::is_option_with_secret(previous, string),
            _ => false,
        }
    }
}

/// Copies the `gap` that follows the string `previous`, up to the next string. If `previous` is a
/// secret's name and its value is a number, the mark replaces that number, as a string.
fn push_gap(output: &mut String, previous: &str, gap: &str) {
    if is_secret_raw_name(previous)
        && let Some(after_colon) = gap.trim_start().strip_prefix(':')
    {
        let from_value = after_colon.trim_start();
        let after_number = from_value.trim_start_matches(is_number_char);
        if after_number.len() < from_value.len() {
            output.push_str(&gap[..gap.len() - from_value.len()]);
            output.push_str(&quoted(REDACTION_MARK));
            output.push_str(after_number);
            return;
        }
    }
    output.push_str(gap);
}

fn is_number_char(c: char) -> bool {
    c.is_ascii_digit() || NUMBER_PUNCTUATION.contains(c)
}
