//! Redacts the question that asks a person to approve a call.
//!
//! The person judges the call by that question, so whatever could be a command stays in sight, even
//! where it is disguised as a secret.

use std::ops::Range;
use std::sync::LazyLock;

use ravenclaws_protocol::text::quoted;
use regex::Regex;
use serde_json::{Map, Value};

use super::value::value_at;
use super::{REDACTION_MARK, Redactor, is_secret_member, members, named, redact_spans, shapes};

/// Base64 has capitals throughout. In a long path or a hash, at most one byte in this many is one.
const MAX_BYTES_PER_CAPITAL: usize = 8;

/// A run of base64 that is too long to be a word of a command.
static LONG_BASE64: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[A-Za-z0-9/][A-Za-z0-9+/]{39,}=*").expect("a fixed pattern"));
/// The end of the name in `NAME=VALUE` or `NAME: VALUE`, up to where the value starts.
static NAME_AND_SEPARATOR: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"[A-Za-z0-9_]["']?(?: = |=|: )"#).expect("a fixed pattern"));

/// Which values of names to redact.
#[derive(Clone, Copy, PartialEq)]
enum ValueScope {
    /// Those whose name suggests a secret.
    SecretNames,
    /// All, whatever their name.
    AllNames,
}

/// Redacts the parts of one question.
pub struct QuestionRedactor<'a> {
    redactor: &'a Redactor,
    /// Applies to the contents of the preview, but not to its headings or to our own sentences.
    content_scope: ValueScope,
    has_private_key: bool,
}

impl<'a> QuestionRedactor<'a> {
    /// Prepares to redact the question that shows `preview`. In a call that `writes_secret_file`,
    /// each value is a secret whatever its name.
    pub fn new(redactor: &'a Redactor, preview: &str, writes_secret_file: bool) -> Self {
        let content_scope = if writes_secret_file {
            ValueScope::AllNames
        } else {
            ValueScope::SecretNames
        };
        Self {
            redactor,
            content_scope,
            has_private_key: preview.contains("PRIVATE KEY-----"),
        }
    }

    /// Redacts a sentence of ours that may quote the call.
    pub fn redact_sentence(&self, text: &str) -> String {
        self.redact(text, ValueScope::SecretNames)
    }

    /// Redacts the arguments, the command or the diff that a question shows.
    pub fn redact_preview(&self, preview: &str) -> String {
        let mut output = String::with_capacity(preview.len());
        let mut previous_line = "";
        for line in preview.split_inclusive('\n') {
            output.push_str(&self.redact_line(line, previous_line));
            previous_line = line;
        }

        let mut spans = named::multiline_spans(&output);
        spans.retain(|span| {
            let secret = &output[span.clone()];
            // In arguments that are shown as JSON, an escape may be a line break.
            !could_be_command(secret) && !secret.contains("\\n")
        });
        redact_spans(&output, spans)
    }

    fn redact_line(&self, line: &str, previous_line: &str) -> String {
        if let Some(output) = self.redact_json_line(line, previous_line) {
            return output;
        }
        let is_heading = !line.starts_with(' ');
        if is_heading {
            self.redact(line, ValueScope::SecretNames)
        } else {
            self.redact(line, self.content_scope)
        }
    }

    /// Redacts a line of arguments that are laid out as JSON, with one member or element on each line.
    /// Returns `None` unless the line's value is a string, or a number under a secret's name.
    fn redact_json_line(&self, line: &str, previous_line: &str) -> Option<String> {
        let item = json_item(line);
        let (name, value) = parse_json_item(item)?;
        let text = match value {
            Value::String(text) => text,
            Value::Number(number) if is_secret_member(&name) => number.to_string(),
            _ => return None,
        };

        let is_secret = is_secret_member(&name)
            || (name.is_empty() && named::is_option_with_secret(json_item(previous_line), item));
        let shown = if is_secret && !text.is_empty() && !could_be_command(&text) {
            REDACTION_MARK.into()
        } else {
            self.redact(&text, self.content_scope)
        };
        if shown == text {
            return Some(self.redact_sentence(line));
        }

        let replacement = if name.is_empty() {
            quoted(shown)
        } else {
            format!("{}: {}", quoted(self.redact_sentence(&name)), quoted(shown))
        };
        Some(line.replacen(item, &replacement, 1))
    }

    fn redact(&self, text: &str, scope: ValueScope) -> String {
        let mut spans = Vec::new();
        members::add_spans(text, &mut spans);
        shapes::add_spans(text, &mut spans);
        named::add_spans(text, &mut spans);
        if scope == ValueScope::AllNames {
            add_all_values(text, &mut spans);
        }
        spans.retain(|span| !could_be_command(&text[span.clone()]));

        // Lines of keys and known values are redacted whatever they look like.
        if self.has_private_key || scope == ValueScope::AllNames {
            add_key_lines(text, &mut spans);
        }
        self.redactor.known.add_spans(text, &mut spans);

        redact_spans(text, spans)
    }
}

/// The member or element on a line of JSON, without its indentation and its comma.
fn json_item(line: &str) -> &str {
    line.trim().trim_end_matches(',')
}

/// Parses one member into its name and value, or one element into an empty name and its value.
fn parse_json_item(item: &str) -> Option<(String, Value)> {
    let as_object = format!("{{{item}}}");
    if let Ok(object) = serde_json::from_str::<Map<String, Value>>(&as_object)
        && object.len() == 1
    {
        return object.into_iter().next();
    }
    let element = serde_json::from_str(item).ok()?;
    Some((String::new(), element))
}

/// Whether a shell could make more of `text` than some words with no option or path among them.
fn could_be_command(text: &str) -> bool {
    let has_list = !text.split(';').skip(1).all(looks_like_password_part)
        || (text.contains('&') && text.contains("./"));
    let has_syntax = text.contains(['|', '>', '`', '\n'])
        || ["$(", "${", "&&"].iter().any(|token| text.contains(token));
    let has_operands = text.contains(char::is_whitespace)
        && (text.contains(['/', '&', '<']) || text.contains(" -"));
    has_list || has_syntax || has_operands
}

/// Whether the text after a `;` is more of a password, and not a command. A program's name is seldom
/// anything but lower-case letters, and the rest of a password seldom is only that.
fn looks_like_password_part(part: &str) -> bool {
    part.contains(|c: char| c.is_uppercase() || c.is_numeric())
        && !part.contains([' ', '\t', '/', '<'])
}

/// Adds what looks like the lines of a private key.
fn add_key_lines(text: &str, spans: &mut Vec<Range<usize>>) {
    for line in LONG_BASE64.find_iter(text) {
        let capitals = line.as_str().bytes().filter(u8::is_ascii_uppercase).count();
        if capitals > line.len() / MAX_BYTES_PER_CAPITAL {
            spans.push(line.range());
        }
    }
}

/// Adds the value of each `NAME=VALUE` and `NAME: VALUE`.
fn add_all_values(text: &str, spans: &mut Vec<Range<usize>>) {
    let mut search_from = 0;
    while let Some(name) = NAME_AND_SEPARATOR.find_at(text, search_from) {
        let value = value_at(text, name.end());
        search_from = value.end;
        spans.push(value);
    }
}
