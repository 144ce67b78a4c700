//! Recognises JSON members with a secret's name, such as `"password": "..."`.
//!
//! The search does not parse, so it also finds JSON inside other text, such as a shell command.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memchr_iter;
use ravenclaws_protocol::text::quoted;
use regex::bytes::{Regex, RegexBuilder};

use super::patterns::PATTERNS;

/// A longer name is not decoded to see whether its escapes spell a secret's name.
const MAX_ESCAPED_NAME_BYTES: usize = 1024;
/// These stay in sight at the start of a value, and the word after them is the secret.
const AUTHORIZATION_SCHEMES: [&str; 3] = ["Bearer ", "Basic ", "token "];
/// What a secret may hold besides ASCII letters and digits.
const SECRET_PUNCTUATION: &str = "_.%+!*=~@#/-";

/// This is an expression of its own because, among the shapes, these names would cost that
/// expression its fast search for literals.
static SECRET_NAME_AT_END: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = format!("(?i:{})\"$", PATTERNS.member_names);
    RegexBuilder::new(&pattern)
        .unicode(false)
        .build()
        .expect("policies/tokens.toml")
});

/// Whether a JSON member of this name is likely to hold a secret.
pub fn is_secret_member(name: &str) -> bool {
    ends_in_secret_name(&quoted(name))
}

/// The same as [`is_secret_member`], for a name that is still a JSON string with quotes and escapes.
pub(super) fn is_secret_raw_name(raw: &str) -> bool {
    if ends_in_secret_name(raw) {
        return true;
    }
    if raw.len() >= MAX_ESCAPED_NAME_BYTES || !raw.contains("\\u") {
        return false;
    }
    serde_json::from_str::<String>(raw).is_ok_and(|name| is_secret_member(&name))
}

/// Whether `text` ends in the name of a member that holds a secret, with its closing quote.
fn ends_in_secret_name(text: &str) -> bool {
    text.ends_with('"') && SECRET_NAME_AT_END.is_match(text.as_bytes())
}

/// Whether `text` holds a member with a secret's name, whose value is a string or a number.
pub(super) fn is_in(text: &str) -> bool {
    memchr_iter(b':', text.as_bytes()).any(|colon| secret_value_after(text, colon).is_some())
}

/// Adds the first plain word of each such member's value. Taking more could hide a command.
pub(super) fn add_spans(text: &str, spans: &mut Vec<Range<usize>>) {
    for colon in memchr_iter(b':', text.as_bytes()) {
        let Some(value) = secret_value_after(text, colon) else {
            continue;
        };
        let from_secret = AUTHORIZATION_SCHEMES
            .iter()
            .find_map(|scheme| value.strip_prefix(scheme))
            .unwrap_or(value);
        let after_secret = from_secret.trim_start_matches(is_secret_char);
        spans.push(text.len() - from_secret.len()..text.len() - after_secret.len());
    }
}

/// If the colon at the offset `colon` follows a secret's name, returns the rest of `text` from the
/// value on. A string starts after its opening quote, and a number at its first digit.
fn secret_value_after(text: &str, colon: usize) -> Option<&str> {
    let before = text[..colon].trim_end();
    if !before.ends_with('"') {
        return None;
    }

    let after = text[colon + 1..].trim_start();
    let value = if after.starts_with(|c: char| c.is_ascii_digit()) {
        after
    } else {
        after.strip_prefix('"')?
    };

    // The regular expression is the costly test, so it comes last.
    if !ends_in_secret_name(before) {
        return None;
    }
    Some(value)
}

fn is_secret_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || SECRET_PUNCTUATION.contains(c)
}
