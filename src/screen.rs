//! Takes secrets out of text before it is recorded: values that the config names, and common token shapes.

use std::borrow::Cow;
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Captures, Regex, RegexBuilder};
use serde::Deserialize;

const MARK: &str = "[redacted]";
/// A shorter value would match ordinary words.
const SHORTEST_VALUE: usize = 6;

#[derive(Deserialize)]
struct Tokens {
    variable_words: Vec<String>,
    patterns: Vec<String>,
}

const TOKENS_FILE: &str = include_str!("../policies/tokens.toml");
static TOKENS: LazyLock<Tokens> = LazyLock::new(|| toml::from_str(TOKENS_FILE).expect("policies/tokens.toml"));

/// Whether a variable of this name is likely to hold a secret.
pub fn names_a_secret(variable: &str) -> bool {
    let variable = variable.to_ascii_uppercase();
    TOKENS.variable_words.iter().any(|word| variable.contains(word))
}

fn shapes() -> &'static Regex {
    static SHAPES: OnceLock<Regex> = OnceLock::new();
    SHAPES.get_or_init(|| {
        // One expression cannot repeat a group's name.
        let any = TOKENS.patterns.join("|").replace("(?<secret>", "(");
        RegexBuilder::new(&any).unicode(false).build().expect("policies/tokens.toml")
    })
}

#[derive(Default)]
pub struct Screen {
    /// Longest first, so that a value inside another leaves no remainder.
    values: Vec<String>,
}

impl Screen {
    pub fn new(mut values: Vec<String>) -> Self {
        values.retain(|value| value.len() >= SHORTEST_VALUE);
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self { values }
    }

    fn finds(&self, text: &str) -> bool {
        self.values.iter().any(|value| text.contains(value)) || shapes().is_match(text.as_bytes())
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if !self.finds(text) {
            return text.into();
        }
        let text = self.values.iter().fold(text.to_owned(), |text, value| text.replace(value, MARK));
        let redacted = shapes().replace_all(text.as_bytes(), |found: &Captures<'_>| {
            let whole = found.get_match();
            let secret = found.iter().flatten().last().unwrap_or(whole);
            [&text[whole.start()..secret.start()], MARK, &text[secret.end()..whole.end()]].concat()
        });
        String::from_utf8_lossy(&redacted).into_owned().into()
    }

    /// Redacts each string of valid JSON, and leaves all other bytes as they are.
    pub fn json(&self, json: String) -> String {
        // An escape can hide a secret from a search of the raw text.
        if !json.contains('\\') && !self.finds(&json) {
            return json;
        }
        let mut screened = String::with_capacity(json.len());
        let mut rest = json.as_str();
        while let Some(start) = rest.find('"') {
            let mut escaped = false;
            let length = rest[start + 1..].bytes().position(|byte| {
                let ends = byte == b'"' && !escaped;
                escaped = byte == b'\\' && !escaped;
                ends
            });
            let (through, after) = rest.split_at(length.map_or(rest.len(), |length| start + length + 2));
            let (before, string) = through.split_at(start);
            screened.push_str(before);
            match serde_json::from_str::<String>(string) {
                Ok(text) if !self.finds(&text) => screened.push_str(string),
                Ok(text) => screened.push_str(&crate::model::text::quoted(self.text(&text))),
                // Half a surrogate pair: keep it as its escape, in a string that every reader can decode.
                Err(_) => screened.push_str(&crate::model::text::quoted(self.text(string.trim_matches('"')))),
            }
            rest = after;
        }
        screened + rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pattern_files_examples_hold() {
        let file: toml::Table = toml::from_str(TOKENS_FILE).unwrap();
        for case in file["tests"].as_array().unwrap() {
            assert_eq!(Screen::default().text(case["text"].as_str().unwrap()), case["expect"].as_str().unwrap());
        }
    }

    #[test]
    fn json_keeps_its_other_bytes_and_escapes_hide_nothing() {
        let screen = Screen::new(vec!["s3cret\"value".into()]);
        let json = r#"{"a": "x\ns3\u0063ret\"value", "n": 12345678901234567890123, "b": "\u00e9\\", "c": "\ud800"}"#;
        let expected = r#"{"a": "x\n[redacted]", "n": 12345678901234567890123, "b": "\u00e9\\", "c": "\\ud800"}"#;
        assert_eq!(screen.json(json.into()), expected);
    }
}
