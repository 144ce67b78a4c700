//! Secrets that have no shape, and are known by what stands before them: `password: X`, `--token X`, `mysql -pX`.
//! Only one word or one quoted text is taken for the secret, so the rest of a command stays in sight.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::TOKENS;

/// A quote that is not closed within this is not taken to enclose a secret.
const QUOTED_BYTES: usize = 1000;

/// What stands before a secret.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Introduction {
    words: Vec<String>,
    pattern: String,
    /// Whether a sentence can have it too, as in "token: handle expiry".
    #[serde(default)]
    may_be_prose: bool,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

fn compile(pattern: &str) -> Regex {
    let pattern = pattern.replace("{password}", &TOKENS.password_names).replace("{token}", &TOKENS.token_names);
    RegexBuilder::new(&pattern).unicode(false).case_insensitive(true).build().expect("policies/tokens.toml")
}

impl Introduction {
    fn regex(&self) -> &Regex {
        self.compiled.get_or_init(|| compile(&self.pattern))
    }

    fn add_spans(&self, text: &str, spans: &mut Vec<Range<usize>>) {
        let mut from = 0;
        while let Some(found) = self.regex().captures_at(text.as_bytes(), from) {
            from = found.get_match().end();
            if found.name("unless").is_some() || found.name("without").is_some() {
                continue;
            }
            let value = value_at(text, from);
            from = value.end;
            if is_secret(text, &value) && !(self.may_be_prose && is_prose(text, &value)) {
                spans.push(value);
            }
        }
    }
}

/// Every record is searched, and few have any of the words, so one search rules out most patterns.
fn candidates(text: &str) -> Vec<&'static Introduction> {
    static ANY_WORD: LazyLock<Regex> = LazyLock::new(|| {
        let words = TOKENS.named.iter().flat_map(|introduction| &introduction.words);
        compile(&words.map(|word| regex::escape(word)).collect::<Vec<_>>().join("|"))
    });
    if !ANY_WORD.is_match(text.as_bytes()) {
        return Vec::new();
    }
    let lower = text.to_ascii_lowercase();
    TOKENS.named.iter().filter(|introduction| introduction.words.iter().any(|word| lower.contains(word))).collect()
}

/// Whether [`spans`] could find something in `text`, or in one of its strings if it is JSON.
pub(super) fn may_be_in(text: &str) -> bool {
    candidates(text).iter().any(|introduction| introduction.regex().is_match(text.as_bytes()))
}

pub(super) fn spans(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    for introduction in candidates(text) {
        introduction.add_spans(text, &mut spans);
    }
    spans
}

/// Whether the second of two JSON strings in a list is the secret of the first, as in `"--token", "X"`.
pub(super) fn is_option_with_secret(option: &str, value: &str) -> bool {
    if !option.starts_with("\"-") {
        return false;
    }
    let pair = format!("{option},{value}");
    !value.starts_with("\"-") && spans(&pair).iter().any(|span| span.start > option.len())
}

/// The word or the quoted text that starts at `start`. It is empty if there is none.
pub(super) fn value_at(text: &str, start: usize) -> Range<usize> {
    let rest = &text[start..];
    let Some(quote) = ["\"", "'", "\\\""].into_iter().find(|quote| rest.starts_with(quote)) else {
        // These start a path or another option.
        return if rest.starts_with(['/', '~', '.', '-']) { start..start } else { word_at(text, start) };
    };
    let start = start + quote.len();
    let inside = crate::model::text::cut(&text[start..], QUOTED_BYTES);
    match inside.split_once(quote) {
        Some((quoted, _)) if is_one_value(quoted) => start..start + quoted.len(),
        _ => word_at(text, start),
    }
}

/// The quote before it may be a closing one, as in `echo "token="; rm a; echo ""`.
fn is_one_value(quoted: &str) -> bool {
    let has_commands = quoted.contains(char::is_whitespace) && quoted.contains([';', '|', '&', '<', '>', '\n']);
    let has_substitution = quoted.contains("$(") || quoted.contains('`');
    !(has_commands || has_substitution || quoted.starts_with([' ', '\t', ')', ',', ';']))
}

fn word_at(text: &str, start: usize) -> Range<usize> {
    let rest = &text[start..];
    let length = rest.find(|c: char| c.is_whitespace() || "\"'`;&|<>(){}[]\\,".contains(c)).unwrap_or(rest.len());
    let word = rest[..length].trim_end_matches('$');
    if word.starts_with(['=', ':']) { start..start } else { start..start + word.len() }
}

/// A variable, a type or a call in source code only stands for a secret.
fn is_secret(text: &str, value: &Range<usize>) -> bool {
    let word = &text[value.clone()];
    let is_variable = word.starts_with('$') && !text[..value.start].ends_with('\'');
    let is_code = text[value.end..].starts_with(['(', '[']);
    let is_plain = TOKENS.plain_values.iter().any(|plain| plain.eq_ignore_ascii_case(word));
    !(word.is_empty() || is_variable || is_code || is_plain)
}

fn is_prose(text: &str, value: &Range<usize>) -> bool {
    let goes_on = text[value.end..].strip_prefix(' ').is_some_and(|rest| rest.starts_with(char::is_alphabetic));
    goes_on && text[value.clone()].chars().all(char::is_lowercase)
}
