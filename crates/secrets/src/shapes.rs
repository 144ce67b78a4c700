//! Finds the tokens whose shape leaves no doubt, such as `ghp_...`.
//!
//! Every jail that reads git's settings needs these, so they are matched without a regular
//! expression, which would have to be compiled first.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use serde::Deserialize;

use crate::Span;
use crate::profile::PROFILE;
use crate::values::is_example;

/// What is longer is other data that happens to start like a token.
pub(crate) const MAX_TOKEN_BYTES: usize = 2048;

/// A `[[shape]]` table of `policies/secrets.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Shape {
    prefixes: Vec<String>,
    #[serde(default)]
    also: String,
    min: usize,
    #[serde(default)]
    exact: bool,
    #[serde(default)]
    dots: usize,
    #[serde(default)]
    has_digit: bool,
    #[serde(default)]
    upper_case: bool,
}

pub(crate) struct Prefixes {
    searcher: AhoCorasick,
    /// The searcher's patterns, each with its shape.
    patterns: Vec<(&'static str, &'static Shape)>,
}

pub(crate) static PREFIXES: LazyLock<Prefixes> = LazyLock::new(|| {
    let mut patterns = Vec::new();
    for shape in &PROFILE.shapes {
        patterns.extend(shape.prefixes.iter().map(|prefix| (prefix.as_str(), shape)));
    }
    let searcher = AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .build(patterns.iter().map(|(prefix, _)| prefix))
        .expect("policies/secrets.toml");
    Prefixes { searcher, patterns }
});

impl Shape {
    /// The start of `text` that could be a token's body.
    fn body_in<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        let belongs =
            |byte: &&u8| byte.is_ascii_alphanumeric() || self.also.as_bytes().contains(byte);
        &text[..text
            .iter()
            .take(MAX_TOKEN_BYTES)
            .take_while(belongs)
            .count()]
    }

    fn accepts(&self, body: &[u8]) -> bool {
        (self.min..MAX_TOKEN_BYTES).contains(&body.len())
            && (!self.exact || body.len() == self.min)
            && (!self.has_digit || body.iter().any(u8::is_ascii_digit))
            && (!self.upper_case || !body.iter().any(u8::is_ascii_lowercase))
            && memchr::memchr_iter(b'.', body).count() >= self.dots
            && !is_example(&String::from_utf8_lossy(body))
    }
}

/// Whether a word starts at `position`. An escape such as `\n`, `%20` or a colour's comes before
/// one, though it ends in a letter or a digit.
pub(crate) fn starts_word(text: &[u8], position: usize) -> bool {
    match &text[..position] {
        [.., b'\\', _] | [.., b'%', _, _] | [.., b'[' | b'0'..=b'9', b'm'] | [] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
    }
}

pub(crate) fn find(text: &[u8]) -> Vec<Span> {
    let mut spans = Vec::new();
    for found in PREFIXES.searcher.find_iter(text) {
        if !starts_word(text, found.start()) {
            continue;
        }
        let (_, shape) = PREFIXES.patterns[found.pattern()];
        let body = shape.body_in(&text[found.end()..]);
        if shape.accepts(body) {
            spans.push(found.start()..found.end() + body.len());
        }
    }
    spans
}

/// Whether `text` is a token, or the start of one, that may go on.
pub(crate) fn may_go_on(text: &[u8]) -> bool {
    PREFIXES.patterns.iter().any(
        |(prefix, shape)| match text.strip_prefix(prefix.as_bytes()) {
            Some(body) => shape.body_in(body).len() == body.len(),
            None => prefix.as_bytes().starts_with(text),
        },
    )
}
