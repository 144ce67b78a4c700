//! Takes secrets out of text before it is recorded: values that the config names, in the spellings that they
//! commonly travel in; common token shapes; and the values of JSON members, variables and options with a secret's name.

mod named;
mod question;
mod value;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
pub use question::QuestionRedactor;
use ravenclaws_protocol::text::{quoted, truncate};
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

pub const MARK: &str = "[redacted]";
/// A value this long is redacted wherever it stands.
const LONG_VALUE: usize = 6;
/// A shorter one only as a word of its own, and only if it is not all letters. Less would match ordinary text.
const SHORT_VALUE: usize = 4;
/// Enough of any token shape to know it by.
const SHAPE_BYTES: usize = 1024;

#[derive(Deserialize)]
struct Tokens {
    variable_words: Vec<String>,
    member_names: String,
    password_names: String,
    token_names: String,
    search_commands: String,
    plain_values: Vec<String>,
    patterns: Vec<String>,
    named: Vec<named::Introduction>,
}

const TOKENS_FILE: &str = include_str!("../../../../policies/tokens.toml");
static TOKENS: LazyLock<Tokens> =
    LazyLock::new(|| toml::from_str(TOKENS_FILE).expect("policies/tokens.toml"));

/// Whether a variable of this name is likely to hold a secret.
pub fn names_a_secret(variable: &str) -> bool {
    let variable = variable.to_ascii_uppercase();
    TOKENS
        .variable_words
        .iter()
        .any(|word| variable.contains(word))
}

fn shapes() -> &'static Regex {
    static SHAPES: OnceLock<Regex> = OnceLock::new();
    SHAPES.get_or_init(|| {
        // One expression cannot repeat a group's name.
        let any = TOKENS.patterns.join("|").replace("(?<secret>", "(");
        RegexBuilder::new(&any)
            .unicode(false)
            .build()
            .expect("policies/tokens.toml")
    })
}

/// Whether `text` ends in the name of a member that holds a secret, with its closing quote.
fn ends_in_secret_name(text: &str) -> bool {
    // Among the shapes, these names would cost that expression its fast search for literals.
    static NAMES: LazyLock<Regex> = LazyLock::new(|| {
        let names = format!("(?i:{})\"$", TOKENS.member_names);
        RegexBuilder::new(&names)
            .unicode(false)
            .build()
            .expect("policies/tokens.toml")
    });
    text.ends_with('"') && NAMES.is_match(text.as_bytes())
}

pub fn is_secret_member(name: &str) -> bool {
    ends_in_secret_name(&quoted(name))
}

/// The same for a whole JSON string, whose escapes may spell it.
fn is_secret_key(string: &str) -> bool {
    let may_be_spelled = string.len() < SHAPE_BYTES && string.contains("\\u");
    ends_in_secret_name(string)
        || (may_be_spelled
            && serde_json::from_str::<String>(string).is_ok_and(|name| is_secret_member(&name)))
}

/// Where the values of such members start: a string after its opening quote, or a number.
fn secret_members(text: &str) -> impl Iterator<Item = usize> {
    memchr::memchr_iter(b':', text.as_bytes()).filter_map(|colon| {
        let name = Some(text[..colon].trim_end()).filter(|name| name.ends_with('"'))?;
        let value = text[colon + 1..].trim_start();
        let value = value.strip_prefix('"').or_else(|| {
            value
                .starts_with(|c: char| c.is_ascii_digit())
                .then_some(value)
        })?;
        ends_in_secret_name(name).then(|| text.len() - value.len())
    })
}

/// For JSON inside a string, such as a shell command. Only a plain word goes, since more could hide a command.
fn member_words(text: &str) -> impl Iterator<Item = Range<usize>> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.%+!*=~@#/-".contains(c);
    secret_members(text).map(move |start| {
        let value = &text[start..];
        let word = ["Bearer ", "Basic ", "token "]
            .iter()
            .find_map(|scheme| value.strip_prefix(scheme))
            .unwrap_or(value);
        text.len() - word.len()..text.len() - word.trim_start_matches(is_plain).len()
    })
}

/// The secret of one shape can be the start of another, as in `KEY=-----BEGIN`, so each is searched once more.
fn shaped(text: &str) -> Vec<Range<usize>> {
    let (mut spans, mut from, mut reached) = (Vec::new(), 0, 0);
    while let Some(found) = shapes().captures_at(text.as_bytes(), from) {
        let whole = found.get_match();
        let secret = found.iter().flatten().last().unwrap_or(whole);
        let looks_again = secret.start() > whole.start() && whole.end() > reached;
        reached = reached.max(whole.end());
        from = if looks_again { secret.start() } else { reached };
        spans.push(secret.range());
    }
    spans
}

/// Spans that overlap become one mark.
pub fn redacted(text: &str, mut spans: Vec<Range<usize>>) -> String {
    spans.sort_unstable_by_key(|span| span.start);
    let (mut redacted, mut copied) = (String::new(), 0);
    for span in spans.into_iter().filter(|span| !span.is_empty()) {
        if span.start >= copied {
            redacted.extend([&text[copied..span.start], MARK]);
        }
        copied = copied.max(span.end);
    }
    redacted + &text[copied..]
}

/// What follows a member's name up to the next string, without the number that is its value.
fn without_number(after_name: &str) -> Option<String> {
    let value = after_name.trim_start().strip_prefix(':')?.trim_start();
    let rest = value.trim_start_matches(|c: char| c.is_ascii_digit() || "+-.eE".contains(c));
    (rest.len() < value.len()).then(|| {
        [
            &after_name[..after_name.len() - value.len()],
            &quoted(MARK),
            rest,
        ]
        .concat()
    })
}

/// How far the closing quote is, from inside a JSON string.
fn length_of_string(inside: &str) -> Option<usize> {
    let is_end = |at: &usize| {
        inside[..*at]
            .bytes()
            .rev()
            .take_while(|byte| *byte == b'\\')
            .count()
            % 2
            == 0
    };
    memchr::memchr_iter(b'"', inside.as_bytes()).find(is_end)
}

/// The strings of `json` that have an escape, with their quotes, and whether each is closed.
fn escaped_strings(mut json: &str) -> impl Iterator<Item = (&str, bool)> {
    std::iter::from_fn(move || {
        let escape = memchr::memchr(b'\\', json.as_bytes())?;
        let from = &json[memchr::memrchr(b'"', &json.as_bytes()[..escape])?..];
        let length = length_of_string(&from[1..]);
        let string;
        (string, json) = from.split_at(length.map_or(from.len(), |length| length + 2));
        Some((string, length.is_some()))
    })
}

/// A value as it is, and as JSON, a URL and base64 spell it.
fn spellings(value: &str) -> Vec<String> {
    if value.len() < LONG_VALUE {
        return vec![value.into()];
    }
    let (json, form) = (
        quoted(value),
        url::form_urlencoded::byte_serialize(value.as_bytes()).collect::<String>(),
    );
    // Inside longer base64 it has one of three alignments, and shares its first and last letters with its neighbours.
    let inside = (0..3).map(|before: usize| {
        let letters = STANDARD_NO_PAD.encode(" ".repeat(before) + value);
        letters[(before * 8).div_ceil(6)..(before + value.len()) * 8 / 6].to_owned()
    });
    [
        value.into(),
        json[1..json.len() - 1].into(),
        form.replace('+', "%20"),
        form,
        STANDARD_NO_PAD.encode(value),
    ]
    .into_iter()
    .chain(inside)
    .collect()
}

/// Where `value` stands in `text`.
fn places<'a>(text: &'a str, value: &'a str) -> impl Iterator<Item = usize> {
    let is_word = |at: &usize| {
        !text[..*at].ends_with(char::is_alphanumeric)
            && !text[at + value.len()..].starts_with(char::is_alphanumeric)
    };
    text.match_indices(value)
        .map(|(at, _)| at)
        .filter(move |at| value.len() >= LONG_VALUE || is_word(at))
}

#[derive(Default)]
pub struct Redactor {
    /// Longest first.
    values: Vec<String>,
}

impl Redactor {
    pub fn new(values: Vec<String>) -> Self {
        let is_telling = |value: &&String| {
            value.len()
                >= if value.chars().all(char::is_alphabetic) {
                    LONG_VALUE
                } else {
                    SHORT_VALUE
                }
        };
        let mut values: Vec<String> = values
            .iter()
            .filter(is_telling)
            .flat_map(|value| spellings(value))
            .collect();
        values.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        values.dedup();
        Self { values }
    }

    fn finds(&self, text: &str) -> bool {
        self.values.iter().any(|value| text.contains(value))
            || shapes().is_match(text.as_bytes())
            || secret_members(text).next().is_some()
            || named::may_be_in(text)
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if !self.finds(text) {
            return text.into();
        }
        redacted(text, self.all_spans(text)).into()
    }

    fn all_spans(&self, text: &str) -> Vec<Range<usize>> {
        let mut spans = self.spans(text);
        spans.extend(named::spans(text));
        spans
    }

    /// Redacts `text` as it would be between `before` and `after`, where the name of its secret may be.
    pub fn text_between(&self, before: &str, text: &str, after: &str) -> String {
        let inside = |at: usize| at.saturating_sub(before.len()).min(text.len());
        let spans = self.all_spans(&[before, text, after].concat());
        redacted(
            text,
            spans
                .into_iter()
                .map(|span| inside(span.start)..inside(span.end))
                .collect(),
        )
    }

    fn known_values<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        self.values
            .iter()
            .flat_map(|value| places(text, value).map(|at| at..at + value.len()))
    }

    /// Each rule reads the whole text: redacting by one first could take away what another knows a secret by.
    /// It leaves out what only the word before it suggests, which would spoil source code that is to be used.
    pub fn spans(&self, text: &str) -> Vec<Range<usize>> {
        self.known_values(text)
            .chain(member_words(text))
            .chain(shaped(text))
            .collect()
    }

    /// Redacts each string of valid JSON, and leaves all other bytes as they are.
    pub fn json(&self, json: String) -> String {
        // An escape can hide a secret from a search of the raw text.
        let is_clean = |(string, is_closed)| {
            self.string(string, is_closed) == string && !is_secret_key(string)
        };
        if !self.finds(&json) && escaped_strings(&json).all(is_clean) {
            return json;
        }
        let mut screened = String::with_capacity(json.len());
        let between = |previous: &str, text| match is_secret_key(previous) {
            true => without_number(text).map_or(Cow::Borrowed(text), Cow::Owned),
            false => Cow::Borrowed(text),
        };
        let (mut rest, mut previous) = (json.as_str(), "");
        let mut field_name = None;
        while let Some(start) = rest.find('"') {
            let length = length_of_string(&rest[start + 1..]);
            let (through, after) =
                rest.split_at(length.map_or(rest.len(), |length| start + length + 2));
            let (before, string) = through.split_at(start);
            screened.push_str(&between(previous, before));
            if before.contains(['{', '}']) {
                field_name = None;
            } else if ["\"name\"", "\"key\""].contains(&previous) && before.trim() == ":" {
                field_name = Some(string);
            }
            let is_secret = match before.trim() {
                ":" if previous == "\"value\"" => field_name.is_some_and(named::is_secret_field),
                ":" => is_secret_key(previous),
                "," => named::is_option_with_secret(previous, string),
                _ => false,
            };
            if string.len() > 2 && is_secret {
                screened.push_str(&quoted(MARK));
            } else {
                screened.push_str(&self.string(string, length.is_some()));
            }
            (rest, previous) = (after, string);
        }
        screened + &between(previous, rest)
    }

    /// Redacts one JSON string, with its quotes. A preview's last is not closed, and may end in half an escape.
    fn string<'a>(&self, string: &'a str, is_closed: bool) -> Cow<'a, str> {
        let closed = |back| {
            serde_json::from_str(
                &[truncate(string, string.len().saturating_sub(back)), "\""].concat(),
            )
            .ok()
        };
        match if is_closed {
            serde_json::from_str::<String>(string).ok()
        } else {
            (0..12).find_map(closed)
        } {
            Some(text) => match self.text(&text) {
                screened if screened == text => string.into(),
                screened => quoted(screened).into(),
            },
            // Half a surrogate pair: keep it as its escape, in a string that every reader can decode.
            None => quoted(self.text(string.trim_matches('"'))).into(),
        }
    }

    /// The first `bytes` of `json` once it is redacted. Only its start is read, but no cut leaves half a secret in sight.
    pub fn preview(&self, json: &str, bytes: usize) -> String {
        // An escape makes a byte up to six times as long.
        let margin = SHAPE_BYTES.max(6 * self.values.first().map_or(0, String::len));
        let near = truncate(json, bytes + margin);
        if self.json(near.into()) == near {
            return truncate(near, bytes).into();
        }
        // Redaction shortens the text, which brings its cut end nearer.
        let start = truncate(json, bytes + 2 * margin);
        let screened = self.json(start.into());
        let sure = if start.len() < json.len() {
            screened.len().saturating_sub(margin)
        } else {
            bytes
        };
        truncate(&screened, bytes.min(sure)).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_does_not_hide_a_secrets_name() {
        assert!(
            !Redactor::default()
                .json(r#"{"pass\u0077ord":"hunter2x"}"#.into())
                .contains("hunter2x")
        );
    }

    #[test]
    fn the_pattern_files_examples_hold() {
        let file: toml::Table = toml::from_str(TOKENS_FILE).unwrap();
        for case in file["tests"].as_array().unwrap() {
            assert_eq!(
                Redactor::default().text(case["text"].as_str().unwrap()),
                case["expect"].as_str().unwrap()
            );
        }
    }

    #[test]
    fn json_keeps_its_other_bytes_and_escapes_hide_nothing() {
        let screen = Redactor::new(vec!["s3cret\"value".into()]);
        let json = r#"{"a": "x\ns3\u0063ret\"value", "n": 12345678901234567890123, "b": "\u00e9\\", "c": "\ud800"}"#;
        let expected = r#"{"a": "x\n[redacted]", "n": 12345678901234567890123, "b": "\u00e9\\", "c": "\\ud800"}"#;
        assert_eq!(screen.json(json.into()), expected);
    }

    #[test]
    fn a_known_value_is_redacted_in_each_spelling_and_a_short_one_only_as_a_word() {
        let screen = Redactor::new(
            ["p@ss word/1", "4711", "true", "1"]
                .map(String::from)
                .into(),
        );
        let text =
            "p%40ss+word%2F1 p%40ss%20word%2F1 cEBzcyB3b3JkLzE= pin 4711, not 147110 or true or 1";
        assert_eq!(
            screen.text(text),
            "[redacted] [redacted] [redacted]= pin [redacted], not 147110 or true or 1"
        );
    }

    #[test]
    fn a_member_with_a_secrets_name_loses_its_value_and_screening_again_changes_nothing() {
        let json = r#"{"dbPassword" : "x y", "a": ["token", "kept"], "nextPageToken": "kept", "api_key": "", "token": "é"}"#;
        let once = Redactor::default().json(json.into());
        assert_eq!(once, json.replace("x y", MARK).replace('é', MARK));
        assert_eq!(Redactor::default().json(once.clone()), once);
    }

    #[test]
    fn a_number_under_a_secrets_name_goes_and_the_json_stays_valid() {
        let json = r#"{"password": 123456, "n": 1, "a": {"api_key":1.5e3}}"#;
        let expected = r#"{"password": "[redacted]", "n": 1, "a": {"api_key":"[redacted]"}}"#;
        assert_eq!(Redactor::default().json(json.into()), expected);
    }

    #[test]
    fn a_known_value_is_found_at_any_place_in_longer_base64() {
        let screen = Redactor::new(vec!["correct horse battery".into()]);
        for user in ["a", "ab", "abc"] {
            let screened = screen
                .text(&STANDARD_NO_PAD.encode(format!("{user}:correct horse battery\n")))
                .into_owned();
            assert!(
                screened.contains(MARK) && screened.len() < MARK.len() + 10,
                "{screened}"
            );
        }
    }

    #[test]
    fn a_known_value_inside_a_shape_leaves_none_of_the_shape() {
        let screen = Redactor::new(vec!["012345".into()]);
        assert_eq!(
            screen.text("x ghp_ab012345abcdefghijABCDEFGHIJ y"),
            "x [redacted] y"
        );
    }

    #[test]
    fn no_cut_of_a_preview_leaves_a_part_of_a_secret() {
        let secret = format!("é&{}", "s3cret".repeat(300));
        let (screen, spelt) = (
            Redactor::new(vec![secret.clone()]),
            secret.replace("é&", r"\u00e9\u0026"),
        );
        for before in (0..300).step_by(7) {
            let json = format!(r#"{{"a":"{}{}"}}"#, "x".repeat(before), spelt.repeat(40));
            assert!(!screen.preview(&json, 256).contains("s3"), "{before}");
        }
        assert_eq!(
            screen.preview(&format!(r#"{{"a":"{}"}}"#, "x".repeat(99_999)), 8),
            r#"{"a":"xx"#
        );
    }
}
