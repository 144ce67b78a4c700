//! Redacts the question about a call. A person judges the call by it, so whatever could be a command stays in sight,
//! even where it is dressed as a secret.

use std::ops::Range;
use std::sync::LazyLock;

use ravenclaws_protocol::text::quoted;
use regex::Regex;

use super::{MARK, Redactor, is_secret_member, member_words, named, redacted, shaped, value};

/// Whether a shell could make more of `text` than some words with no option or path among them.
fn could_be_a_command(text: &str) -> bool {
    // A program's name is seldom anything but small letters, and the rest of a password seldom is that.
    let is_password_part = |part: &str| {
        part.contains(|c: char| c.is_uppercase() || c.is_numeric())
            && !part.contains([' ', '\t', '/', '<'])
    };
    let has_list = !text.split(';').skip(1).all(is_password_part)
        || (text.contains('&') && text.contains("./"));
    let has_syntax = has_list
        || text.contains(['|', '>', '`', '\n'])
        || ["$(", "${", "&&"].iter().any(|it| text.contains(it));
    let has_operands = text.contains(char::is_whitespace)
        && (text.contains(['/', '&', '<']) || text.contains(" -"));
    has_syntax || has_operands
}

/// The lines of a private key, which are too long to be words of a command.
fn key_lines(text: &str) -> impl Iterator<Item = Range<usize>> {
    static LINE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("[A-Za-z0-9/][A-Za-z0-9+/]{39,}=*").expect("a fixed pattern"));
    let is_mixed =
        |line: &str| line.bytes().filter(u8::is_ascii_uppercase).count() > line.len() / 8;
    LINE.find_iter(text)
        .filter(move |line| is_mixed(line.as_str()))
        .map(|line| line.range())
}

/// The value in each `NAME=VALUE` and `NAME: VALUE`.
fn all_values(text: &str) -> Vec<Range<usize>> {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"[A-Za-z0-9_]["']?(?: = |=|: )"#).expect("a fixed pattern"));
    let mut values = Vec::new();
    let mut from = 0;
    while let Some(name) = NAME.find_at(text, from) {
        let value = value::value_at(text, name.end());
        from = value.end;
        values.push(value);
    }
    values
}

/// Redacts the parts of one question.
pub struct QuestionRedactor<'a> {
    screen: &'a Redactor,
    writes_secret_file: bool,
    has_private_key: bool,
}

impl<'a> QuestionRedactor<'a> {
    /// In a call that `writes_secret_file`, each value is a secret whatever its name.
    pub fn new(screen: &'a Redactor, preview: &str, writes_secret_file: bool) -> Self {
        Self {
            screen,
            writes_secret_file,
            has_private_key: preview.contains("PRIVATE KEY-----"),
        }
    }

    fn text(&self, text: &str, hides_all_values: bool) -> String {
        let mut spans: Vec<Range<usize>> = member_words(text)
            .chain(shaped(text))
            .chain(named::spans(text))
            .collect();
        if hides_all_values {
            spans.extend(all_values(text));
        }
        spans.retain(|span| !could_be_a_command(&text[span.clone()]));
        if self.has_private_key || hides_all_values {
            spans.extend(key_lines(text));
        }
        spans.extend(self.screen.known_values(text));
        redacted(text, spans)
    }

    /// Redacts a sentence of ours that may quote the call.
    pub fn sentence(&self, text: &str) -> String {
        self.text(text, false)
    }

    /// A line of arguments that are laid out as JSON, with one member or item on each.
    fn json_line(&self, line: &str, previous: &str) -> Option<String> {
        let item = line.trim().trim_end_matches(',');
        let member = serde_json::from_str::<serde_json::Map<String, serde_json::Value>>(&format!(
            "{{{item}}}"
        ));
        let (name, value) = match member {
            Ok(member) if member.len() == 1 => member.into_iter().next()?,
            _ => (String::new(), serde_json::from_str(item).ok()?),
        };
        let text = match value {
            serde_json::Value::String(text) => text,
            serde_json::Value::Number(number) if is_secret_member(&name) => number.to_string(),
            _ => return None,
        };
        let option = previous.trim().trim_end_matches(',');
        let is_secret = is_secret_member(&name)
            || (name.is_empty() && named::is_option_with_secret(option, item));
        let shown = if is_secret && !text.is_empty() && !could_be_a_command(&text) {
            MARK.into()
        } else {
            self.text(&text, self.writes_secret_file)
        };
        if shown == text {
            return Some(self.sentence(line));
        }
        let label = if name.is_empty() {
            String::new()
        } else {
            format!("{}: ", quoted(self.sentence(&name)))
        };
        Some(line.replacen(item, &format!("{label}{}", quoted(shown)), 1))
    }

    /// Redacts the arguments, the command or the difference that a question shows.
    pub fn preview(&self, preview: &str) -> String {
        let mut shown = String::with_capacity(preview.len());
        let mut previous = "";
        for line in preview.split_inclusive('\n') {
            let is_heading = !line.starts_with(' ');
            let as_text = || self.text(line, self.writes_secret_file && !is_heading);
            shown += &self.json_line(line, previous).unwrap_or_else(as_text);
            previous = line;
        }
        let mut spans = named::multiline_spans(&shown);
        // In arguments that are shown as JSON, an escape may be a line break.
        spans.retain(|span| {
            !could_be_a_command(&shown[span.clone()]) && !shown[span.clone()].contains("\\n")
        });
        redacted(&shown, spans)
    }
}
