//! Takes secrets out of text before it is recorded or shown.
//!
//! A secret is recognised in four ways, each with its module:
//!
//! - `known`: it is a value that the config names, in an encoding that it commonly travels in;
//! - `shapes`: it has the shape of a common kind of token;
//! - `members`: it is the value of a JSON member with a secret's name;
//! - `named`: it is the value of a variable, a setting or an option with a secret's name.
//!
//! Each finds *spans*, which are byte ranges of the text. Each reads the original text, because
//! redacting by one rule first could take away what another rule recognises a secret by.
//!
//! Every call passes through here, so text is first searched cheaply, and is returned without a copy
//! if nothing is found.

mod hook;
mod json;
mod known;
mod members;
mod named;
mod patterns;
mod question;
mod shapes;
#[cfg(test)]
mod tests;
mod value;

use std::borrow::Cow;
use std::ops::Range;

pub use hook::RedactHook;
use known::KnownSecrets;
pub use known::encodings_of;
pub use members::is_secret_member;
use patterns::PATTERNS;
pub use question::QuestionRedactor;
use ravenclaws_protocol::text::truncate;

/// What replaces a secret.
pub const REDACTION_MARK: &str = "[redacted]";

/// This much of any token is enough to recognise it by its shape.
const MAX_SHAPE_BYTES: usize = 1024;
/// A JSON escape such as `\u0041` makes a byte up to this many times as long.
const MAX_ESCAPE_GROWTH: usize = 6;

/// Whether a variable of this name is likely to hold a secret.
pub fn is_secret_variable(variable: &str) -> bool {
    let variable = variable.to_ascii_uppercase();
    PATTERNS
        .variable_words
        .iter()
        .any(|word| variable.contains(word))
}

/// Replaces each of the `spans` of `text` with the mark. Spans that overlap become one mark.
pub fn redact_spans(text: &str, mut spans: Vec<Range<usize>>) -> String {
    spans.sort_unstable_by_key(|span| span.start);

    let mut output = String::new();
    let mut consumed = 0;
    for span in spans {
        if span.is_empty() {
            continue;
        }
        if span.start >= consumed {
            output.push_str(&text[consumed..span.start]);
            output.push_str(REDACTION_MARK);
        }
        consumed = consumed.max(span.end);
    }
    output.push_str(&text[consumed..]);
    output
}

/// Redacts text and JSON. The default one knows no values, and goes by shapes and names alone.
#[derive(Default)]
pub struct Redactor {
    known: KnownSecrets,
}

impl Redactor {
    /// Makes a redactor that also removes `values`, except any that are so short that they would
    /// match ordinary text.
    pub fn new(values: Vec<String>) -> Self {
        Self {
            known: KnownSecrets::new(&values),
        }
    }

    /// Redacts plain text by every rule.
    pub fn redact_text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if !self.may_contain_secret(text) {
            return Cow::Borrowed(text);
        }
        Cow::Owned(redact_spans(text, self.all_spans(text)))
    }

    /// Redacts `text` as if it stood between `before` and `after`, which may hold its secret's name.
    pub fn redact_in_context(&self, before: &str, text: &str, after: &str) -> String {
        let mut spans = self.all_spans(&[before, text, after].concat());
        for span in &mut spans {
            span.start = span.start.saturating_sub(before.len()).min(text.len());
            span.end = span.end.saturating_sub(before.len()).min(text.len());
        }
        redact_spans(text, spans)
    }

    /// Finds known values, values of secret JSON members, and token shapes. It leaves out what only
    /// the preceding word suggests, because redacting that would spoil source code that is to be used.
    pub fn confident_spans(&self, text: &str) -> Vec<Range<usize>> {
        let mut spans = Vec::new();
        self.known.add_spans(text, &mut spans);
        members::add_spans(text, &mut spans);
        shapes::add_spans(text, &mut spans);
        spans
    }

    /// Redacts each string of valid JSON, and each number under a secret's name. All other bytes stay
    /// as they are.
    pub fn redact_json(&self, json: String) -> String {
        if self.may_contain_secret(&json) || json::escapes_hide_secret(self, &json) {
            return json::redact(self, &json);
        }
        json
    }

    /// The first `max_bytes` of `json` once it is redacted. Only the start of `json` is read, but no
    /// cut leaves a part of a secret in sight.
    pub fn preview(&self, json: &str, max_bytes: usize) -> String {
        // A secret that starts within the preview can be recognised within this many further bytes.
        let margin = MAX_SHAPE_BYTES.max(MAX_ESCAPE_GROWTH * self.known.max_len());

        let prefix = truncate(json, max_bytes + margin);
        if self.redact_json(prefix.into()) == prefix {
            return truncate(prefix, max_bytes).into();
        }

        // Redaction shortens the text, which brings its cut end nearer. So read further, and show
        // nothing that is within the margin of the cut.
        let prefix = truncate(json, max_bytes + 2 * margin);
        let output = self.redact_json(prefix.into());
        let is_cut = prefix.len() < json.len();
        let shown_bytes = if is_cut {
            max_bytes.min(output.len().saturating_sub(margin))
        } else {
            max_bytes
        };
        truncate(&output, shown_bytes).into()
    }

    /// A quick test, which is false only if no rule finds anything in `text` as it is written.
    fn may_contain_secret(&self, text: &str) -> bool {
        self.known.may_be_in(text)
            || shapes::is_in(text)
            || members::is_in(text)
            || named::may_be_in(text)
    }

    fn all_spans(&self, text: &str) -> Vec<Range<usize>> {
        let mut spans = self.confident_spans(text);
        named::add_spans(text, &mut spans);
        spans
    }
}
