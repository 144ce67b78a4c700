//! `redact_pii` and `redact_secrets`. What they look for is in `policies/redaction.toml`.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ravenclaws_protocol::{Raw, wire};
use regex::Regex;
use serde::Deserialize;

use crate::redact::{REDACTION_MARK, Redactor, is_secret_member, redact_spans};

const FILE: &str = include_str!("../../../../policies/redaction.toml");
/// Base64 this long that holds no text is a picture or a sound, which a chance match would only break.
const BINARY_BYTES: usize = 512;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Check {
    Luhn,
    Iban,
    Mixed,
    Digits,
}

#[derive(Deserialize)]
struct Written {
    pattern: String,
    unless: Option<String>,
    check: Option<Check>,
}

#[derive(Deserialize)]
#[serde(try_from = "Written")]
struct Shape(Regex, Option<Regex>, Option<Check>);

#[derive(Deserialize)]
struct Shapes {
    pii: Vec<Shape>,
    secrets: Vec<Shape>,
}

static SHAPES: LazyLock<Shapes> =
    LazyLock::new(|| toml::from_str(FILE).expect("policies/redaction.toml"));

impl TryFrom<Written> for Shape {
    type Error = regex::Error;

    fn try_from(
        Written {
            pattern,
            unless,
            check,
        }: Written,
    ) -> Result<Self, regex::Error> {
        // In JSON inside a string, the letter of an escape is no part of the word that follows.
        let found = Regex::new(&format!(r"(?:\\[nrt])?({pattern})"))?;
        Ok(Self(
            found,
            unless.as_deref().map(Regex::new).transpose()?,
            check,
        ))
    }
}

impl Check {
    fn holds(self, text: &str) -> bool {
        let digits = || text.chars().filter_map(|c| c.to_digit(10));
        match self {
            Self::Luhn => {
                let weighted = digits().rev().enumerate().map(|(at, it)| {
                    if at % 2 == 0 {
                        it
                    } else {
                        it * 2 % 10 + it / 5
                    }
                });
                weighted.sum::<u32>().is_multiple_of(10)
            }
            Self::Iban => {
                let values = text
                    .chars()
                    .skip(4)
                    .chain(text.chars().take(4))
                    .filter_map(|c| c.to_digit(36));
                text.len() >= 15
                    && values.fold(0, |rest, it| {
                        (rest * if it < 10 { 10 } else { 100 } + it) % 97
                    }) == 1
            }
            Self::Mixed => digits().next().is_some() && text.contains(char::is_alphabetic),
            Self::Digits => (9..=15).contains(&digits().count()),
        }
    }

    /// How much of `text` passes. What looks like a last group may be the next word.
    fn passing(self, text: &str) -> Option<usize> {
        let shorter = text
            .rmatch_indices(' ')
            .map(|(at, _)| at)
            .filter(|_| matches!(self, Self::Iban | Self::Digits));
        std::iter::once(text.len())
            .chain(shorter)
            .find(|end| self.holds(&text[..*end]))
    }
}

/// Whether a longer word or number goes on with these characters, nearest first.
fn goes_on(mut beside: impl Iterator<Item = char>) -> bool {
    match beside.next() {
        Some('.' | '-') => beside.next().is_some_and(|c| c.is_ascii_digit()),
        next => next.is_some_and(|c| c.is_ascii_alphanumeric()),
    }
}

impl Shape {
    fn spans<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        let Self(shape, unless, check) = self;
        shape.captures_iter(text).filter_map(move |found| {
            let (whole, secret) = (found.get(1)?, found.iter().flatten().last()?);
            let end = secret.start()
                + check.map_or(Some(secret.len()), |check| check.passing(secret.as_str()))?;
            let follows_escape = found.get_match().start() < whole.start();
            let is_inside = (!follows_escape && goes_on(text[..whole.start()].chars().rev()))
                || goes_on(text[end..].chars());
            let is_number = !whole.as_str().contains(['@', '=', ':', '>']);
            let is_spared = unless
                .as_ref()
                .is_some_and(|unless| unless.is_match(whole.as_str()));
            (!(is_spared || (is_number && is_inside))).then_some(secret.start()..end)
        })
    }
}

#[derive(Clone)]
pub enum RedactHook {
    Pii,
    Secrets(Arc<Redactor>),
}

impl RedactHook {
    /// `None` if there is nothing to take out.
    fn text(&self, text: &str) -> Option<String> {
        let (shapes, mut spans) = match self {
            Self::Pii => (&SHAPES.pii, Vec::new()),
            Self::Secrets(screen) => (&SHAPES.secrets, screen.confident_spans(text)),
        };
        spans.extend(shapes.iter().flat_map(|shape| shape.spans(text)));
        spans
            .iter()
            .any(|span| !span.is_empty())
            .then(|| redact_spans(text, spans))
    }

    fn scalar(&self, key: Option<&str>, text: &str) -> Option<String> {
        if matches!(self, Self::Secrets(_)) && !text.is_empty() && key.is_some_and(is_secret_member)
        {
            return Some(REDACTION_MARK.into());
        }
        match key
            .filter(|key| ["blob", "data"].contains(key))
            .and_then(|_| STANDARD.decode(text).ok())
            .map(String::from_utf8)
        {
            Some(Ok(inner)) => self
                .text(&inner)
                .map(|inner| STANDARD.encode(inner))
                .or_else(|| self.text(text)),
            Some(Err(_)) if text.len() > BINARY_BYTES => None,
            _ => self.text(text),
        }
    }

    /// Covers every string and number, at any depth.
    pub fn json(&self, json: &Raw) -> Raw {
        Raw::new(wire::map_scalars(json.as_str(), |key, text| {
            self.scalar(key, text)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pattern_files_examples_hold() {
        let file: toml::Table = toml::from_str(FILE).unwrap();
        for (name, redactor) in [
            ("pii", RedactHook::Pii),
            ("secrets", RedactHook::Secrets(Arc::default())),
        ] {
            let cases = |list: &str| {
                file["tests"][name][list]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| it.as_str().unwrap())
            };
            for case in cases("found") {
                let [before, _, after] = case.split(['«', '»']).collect::<Vec<_>>()[..] else {
                    panic!("{case}")
                };
                assert_eq!(
                    redactor.text(&case.replace(['«', '»'], "")),
                    Some([before, REDACTION_MARK, after].concat()),
                    "{case}"
                );
            }
            cases("missed")
                .chain(cases("kept"))
                .for_each(|case| assert_eq!(redactor.text(case), None, "{case}"));
        }
    }
}
