//! Secrets that have no shape, and are known by what stands before them: `password: X`, `--token X`, `mysql -pX`.
//! Only one word, one quoted text or one setting is taken for the secret, so the rest of a command stays in sight.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::AhoCorasick;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::TOKENS;
use super::value::{block_lines, is_prose, is_secret, value_at, whole_setting};

/// A match with one of these groups introduces no secret.
const EXCEPTIONS: [&str; 3] = ["unless", "without", "search"];

/// How the secret is written.
#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Form {
    #[default]
    WordOrQuoted,
    Quoted,
    Block,
}

/// What stands before a secret.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Introduction {
    words: Vec<String>,
    pattern: String,
    /// If a sentence can have it too, as in "token: handle expiry": how many words after the value show that.
    prose_words: Option<usize>,
    #[serde(default)]
    form: Form,
    /// Whether the name can be on an earlier line than the secret.
    #[serde(default)]
    multiline: bool,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

fn compile(pattern: &str) -> Regex {
    let pattern = pattern
        .replace("{password}", &TOKENS.password_names)
        .replace("{token}", &TOKENS.token_names);
    let pattern = pattern.replace("{search}", &TOKENS.search_commands);
    RegexBuilder::new(&pattern)
        .unicode(false)
        .case_insensitive(true)
        .build()
        .expect("policies/tokens.toml")
}

impl Introduction {
    fn regex(&self) -> &Regex {
        self.compiled.get_or_init(|| compile(&self.pattern))
    }

    fn add_spans(&self, text: &str, spans: &mut Vec<Range<usize>>) {
        let mut from = 0;
        while let Some(found) = self.regex().captures_at(text.as_bytes(), from) {
            from = found.get_match().end();
            if EXCEPTIONS.iter().any(|group| found.name(group).is_some()) {
                continue;
            }
            if self.form == Form::Block {
                let lines = block_lines(text, from);
                from = lines.last().map_or(from, |line| line.end);
                spans.extend(lines);
                continue;
            }
            let start = found.name("value").map_or(from, |value| value.start());
            let value = value_at(text, start);
            // The end of a value can be the next name, as in `s/token: a/token: b/`.
            let next_name = text[value.clone()]
                .strip_suffix(':')
                .and_then(|word| word.rfind('/'));
            from = from.max(next_name.map_or(value.end, |slash| value.start + slash));
            if self.form == Form::Quoted && value.start == start {
                continue;
            }
            spans.extend(whole_setting(text, &value));
            if is_secret(text, &value)
                && !self
                    .prose_words
                    .is_some_and(|words| is_prose(text, &value, words))
            {
                spans.push(value);
            }
        }
    }
}

/// The introductions that have one of their words in `text`. Every record is searched, so the text is read once.
fn candidates(text: &str) -> Vec<&'static Introduction> {
    static WORDS: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let words = TOKENS
            .named
            .iter()
            .flat_map(|introduction| &introduction.words);
        AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .build(words)
            .expect("policies/tokens.toml")
    });
    let mut is_found = vec![false; WORDS.patterns_len()];
    for found in WORDS.find_overlapping_iter(text) {
        is_found[found.pattern()] = true;
    }
    let mut candidates = Vec::new();
    let mut first_word = 0;
    for introduction in &TOKENS.named {
        let own_words = first_word..first_word + introduction.words.len();
        first_word = own_words.end;
        if is_found[own_words].contains(&true) {
            candidates.push(introduction);
        }
    }
    candidates
}

/// Whether [`spans`] could find something in `text`, or in one of its strings if it is JSON.
pub(super) fn may_be_in(text: &str) -> bool {
    candidates(text)
        .iter()
        .any(|introduction| introduction.regex().is_match(text.as_bytes()))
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

/// Whether the JSON string `name` makes a secret of the `value` beside it, as in `{"name": "Password", "value": "X"}`.
pub(super) fn is_secret_field(name: &str) -> bool {
    !multiline_spans(&format!(r#""name":{name},"value":"x""#)).is_empty()
}

/// The secrets that a search of each line by itself would miss.
pub(super) fn multiline_spans(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    for introduction in candidates(text)
        .into_iter()
        .filter(|introduction| introduction.multiline)
    {
        introduction.add_spans(text, &mut spans);
    }
    spans
}
