//! The `redact_pii` and `redact_secrets` hooks. What they look for is in `policies/redaction.toml`.

use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ravenclaws_protocol::{Raw, wire};
use regex::{Captures, Regex};
use serde::Deserialize;

use crate::redact::{REDACTION_MARK, Redactor, is_secret_member, redact_spans};

const PATTERN_FILE: &str = include_str!("../../../../policies/redaction.toml");

/// Base64 that is longer than this, and holds no text, is a picture or a sound. A chance match in
/// it would only break it.
const MAX_SCANNED_BINARY_BYTES: usize = 512;

/// How many digits a phone number can have, with its country code.
const PHONE_DIGITS: RangeInclusive<usize> = 9..=15;
const MIN_IBAN_BYTES: usize = 15;
/// The length of an IBAN's country code and check digits.
const IBAN_PREFIX_LENGTH: usize = 4;
const IBAN_MODULUS: u32 = 97;

static PATTERNS: LazyLock<PatternFile> =
    LazyLock::new(|| toml::from_str(PATTERN_FILE).expect("policies/redaction.toml"));

/// A hook that takes sensitive text out of JSON.
#[derive(Clone)]
pub enum RedactHook {
    /// Takes out personal data, such as e-mail addresses and card numbers.
    Pii,
    /// Takes out what the patterns for secrets match, and what the redactor is sure of.
    Secrets(Arc<Redactor>),
}

impl RedactHook {
    /// Redacts every string and number in `json`, at any depth.
    pub fn redact_json(&self, json: &Raw) -> Raw {
        let redacted = wire::map_scalars(json.as_str(), |key, text| self.redact_scalar(key, text));
        Raw::new(redacted)
    }

    /// Redacts one string or number, whose member is named `key`. `None` if it can stay as it is.
    fn redact_scalar(&self, key: Option<&str>, text: &str) -> Option<String> {
        if matches!(self, Self::Secrets(_)) && !text.is_empty() && key.is_some_and(is_secret_member)
        {
            return Some(REDACTION_MARK.into());
        }

        // These are the members in which MCP carries base64.
        if matches!(key, Some("blob" | "data"))
            && let Ok(bytes) = BASE64.decode(text)
        {
            if let Ok(decoded) = String::from_utf8(bytes) {
                if let Some(redacted) = self.redact_text(&decoded) {
                    return Some(BASE64.encode(redacted));
                }
            } else if text.len() > MAX_SCANNED_BINARY_BYTES {
                return None;
            }
        }

        self.redact_text(text)
    }

    /// `None` if there is nothing to take out.
    fn redact_text(&self, text: &str) -> Option<String> {
        let (patterns, mut spans) = match self {
            Self::Pii => (&PATTERNS.pii, Vec::new()),
            Self::Secrets(redactor) => (&PATTERNS.secrets, redactor.confident_spans(text)),
        };
        for pattern in patterns {
            spans.extend(pattern.spans(text));
        }

        if spans.iter().all(Range::is_empty) {
            return None;
        }
        Some(redact_spans(text, spans))
    }
}

#[derive(Deserialize)]
struct PatternFile {
    pii: Vec<RedactionPattern>,
    secrets: Vec<RedactionPattern>,
}

/// A pattern as the file spells it.
#[derive(Deserialize)]
struct PatternSpec {
    pattern: String,
    unless: Option<String>,
    check: Option<ValueCheck>,
}

/// One kind of sensitive text.
#[derive(Deserialize)]
#[serde(try_from = "PatternSpec")]
struct RedactionPattern {
    /// Group 1 is the file's pattern. The last group that matched is the value to redact.
    regex: Regex,
    /// A match that this also matches is left alone.
    exception: Option<Regex>,
    check: Option<ValueCheck>,
}

impl TryFrom<PatternSpec> for RedactionPattern {
    type Error = regex::Error;

    fn try_from(spec: PatternSpec) -> Result<Self, regex::Error> {
        // When a string holds JSON, the letter of an escape such as `\n` is no part of the word
        // that follows it.
        let regex = Regex::new(&format!(r"(?:\\[nrt])?({})", spec.pattern))?;
        let exception = spec.unless.as_deref().map(Regex::new).transpose()?;
        Ok(Self {
            regex,
            exception,
            check: spec.check,
        })
    }
}

impl RedactionPattern {
    /// The ranges of `text` that are to be redacted.
    fn spans(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        self.regex
            .captures_iter(text)
            .filter_map(move |captures| self.span_of(&captures, text))
    }

    /// The range to redact for one match. `None` if the match turns out to be harmless.
    fn span_of(&self, captures: &Captures<'_>, text: &str) -> Option<Range<usize>> {
        let matched = captures.get(1)?;
        let value = captures.iter().flatten().last()?;
        let length = match self.check {
            Some(check) => check.passing_length(value.as_str())?,
            None => value.len(),
        };
        let end = value.start() + length;

        if let Some(exception) = &self.exception
            && exception.is_match(matched.as_str())
        {
            return None;
        }

        // A number that is only a part of a longer word or number is left alone. Addresses and
        // named values are told from numbers by their punctuation.
        let is_number = !matched.as_str().contains(['@', '=', ':', '>']);
        let follows_escape = captures.get_match().start() < matched.start();
        let continues_before =
            !follows_escape && continues_word(text[..matched.start()].chars().rev());
        let continues_after = continues_word(text[end..].chars());
        if is_number && (continues_before || continues_after) {
            return None;
        }

        Some(value.start()..end)
    }
}

/// Whether the characters beside a match, nearest first, make it part of a longer word or number.
fn continues_word(mut neighbours: impl Iterator<Item = char>) -> bool {
    match neighbours.next() {
        Some('.' | '-') => neighbours.next().is_some_and(|c| c.is_ascii_digit()),
        Some(nearest) => nearest.is_ascii_alphanumeric(),
        None => false,
    }
}

/// A test that a matched value has to pass, for what a regex cannot express.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ValueCheck {
    /// The value has the checksum of a payment card.
    Luhn,
    /// The value has the checksum of a bank account number.
    Iban,
    /// The value has both a digit and a letter.
    Mixed,
    /// The value has as many digits as a phone number.
    Digits,
}

impl ValueCheck {
    /// The length of the longest start of `value` that passes.
    fn passing_length(self, value: &str) -> Option<usize> {
        if self.passes(value) {
            return Some(value.len());
        }

        // These values vary in length, so what looks like their last group may be the next word.
        if !matches!(self, Self::Iban | Self::Digits) {
            return None;
        }
        value
            .rmatch_indices(' ')
            .map(|(index, _space)| index)
            .find(|&end| self.passes(&value[..end]))
    }

    fn passes(self, value: &str) -> bool {
        match self {
            Self::Luhn => has_luhn_checksum(value),
            Self::Iban => has_iban_checksum(value),
            Self::Mixed => digits(value).next().is_some() && value.contains(char::is_alphabetic),
            Self::Digits => PHONE_DIGITS.contains(&digits(value).count()),
        }
    }
}

fn digits(text: &str) -> impl DoubleEndedIterator<Item = u32> {
    text.chars().filter_map(|c| c.to_digit(10))
}

/// From the right, every second digit is doubled. All the digits must then add up to a multiple of
/// ten.
fn has_luhn_checksum(number: &str) -> bool {
    let mut sum: u32 = 0;
    for (position, digit) in digits(number).rev().enumerate() {
        if position % 2 == 0 {
            sum += digit;
        } else {
            let doubled = digit * 2;
            sum += doubled / 10 + doubled % 10;
        }
    }
    sum.is_multiple_of(10)
}

/// The prefix moves to the end, and each letter is written as a number from 10 to 35. The whole
/// number must then leave a remainder of one.
fn has_iban_checksum(iban: &str) -> bool {
    if iban.len() < MIN_IBAN_BYTES {
        return false;
    }

    let prefix = iban.chars().take(IBAN_PREFIX_LENGTH);
    let account = iban.chars().skip(IBAN_PREFIX_LENGTH);
    let mut remainder = 0;
    for value in account.chain(prefix).filter_map(|c| c.to_digit(36)) {
        let shift = if value < 10 { 10 } else { 100 };
        remainder = (remainder * shift + value) % IBAN_MODULUS;
    }
    remainder == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In an example, these enclose the text that must be redacted.
    const MARKERS: [char; 2] = ['«', '»'];

    fn examples(list: &toml::Value) -> impl Iterator<Item = &str> {
        let list = list.as_array().unwrap();
        list.iter().map(|example| example.as_str().unwrap())
    }

    #[test]
    fn the_pattern_files_examples_hold() {
        let file: toml::Table = toml::from_str(PATTERN_FILE).unwrap();
        for (name, hook) in [
            ("pii", RedactHook::Pii),
            ("secrets", RedactHook::Secrets(Arc::default())),
        ] {
            let lists = &file["tests"][name];
            for case in examples(&lists["found"]) {
                let [before, _, after] = case.split(MARKERS).collect::<Vec<_>>()[..] else {
                    panic!("{case}")
                };
                assert_eq!(
                    hook.redact_text(&case.replace(MARKERS, "")),
                    Some([before, REDACTION_MARK, after].concat()),
                    "{case}"
                );
            }
            for case in examples(&lists["missed"]).chain(examples(&lists["kept"])) {
                assert_eq!(hook.redact_text(case), None, "{case}");
            }
        }
    }
}
