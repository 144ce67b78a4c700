//! Finds secrets that have no shape, by what stands before them: `password: X`, `--token X`,
//! `mysql -pX`.
//!
//! Only one word, one quoted text or one setting is taken for the secret, so the rest of a command
//! stays in sight.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::AhoCorasick;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::patterns::PATTERNS;
use super::value::{is_prose, is_secret, value_at, whole_setting, yaml_block_lines};

/// If a match has one of these capture groups, no secret follows it.
const EXCEPTION_GROUPS: [&str; 3] = ["unless", "without", "search"];

/// The keywords of all rules, in the order of the rules.
static KEYWORDS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let keywords = PATTERNS.name_rules.iter().flat_map(|rule| &rule.keywords);
    AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .build(keywords)
        .expect("policies/tokens.toml")
});

/// How the secret is written.
#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum ValueSyntax {
    #[default]
    WordOrQuoted,
    /// Only quoted text counts.
    Quoted,
    /// The indented lines of a YAML block scalar.
    Block,
}

/// Describes one way in which a name introduces a secret.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NameRule {
    /// The pattern is tried only on text that has one of these.
    #[serde(rename = "words")]
    keywords: Vec<String>,
    /// A regular expression. The secret starts at its `value` group, or else where the match ends.
    pattern: String,
    /// Set if a sentence can match too, as in "token: handle expiry". A value that this many words
    /// follow is taken for prose.
    prose_words: Option<usize>,
    #[serde(default, rename = "form")]
    syntax: ValueSyntax,
    /// Whether the name can be on an earlier line than the secret.
    #[serde(default)]
    multiline: bool,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

impl NameRule {
    /// The pattern, which is compiled when it is first needed.
    fn regex(&self) -> &Regex {
        self.compiled.get_or_init(|| compile(&self.pattern))
    }

    fn add_spans(&self, text: &str, spans: &mut Vec<Range<usize>>) {
        let mut search_from = 0;
        while let Some(captures) = self.regex().captures_at(text.as_bytes(), search_from) {
            let match_end = captures.get_match().end();
            search_from = match_end;
            if EXCEPTION_GROUPS
                .iter()
                .any(|group| captures.name(group).is_some())
            {
                continue;
            }

            if self.syntax == ValueSyntax::Block {
                let lines = yaml_block_lines(text, match_end);
                if let Some(last) = lines.last() {
                    search_from = last.end;
                }
                spans.extend(lines);
                continue;
            }

            let start = match captures.name("value") {
                Some(group) => group.start(),
                None => match_end,
            };
            let value = value_at(text, start);
            search_from = match_end.max(earliest_next_name(text, &value));

            // A quoted value starts after its quote.
            let is_unquoted = value.start == start;
            if self.syntax == ValueSyntax::Quoted && is_unquoted {
                continue;
            }
            if let Some(setting) = whole_setting(text, &value) {
                spans.push(setting);
            }
            if is_secret(text, &value) && !self.matched_prose(text, &value) {
                spans.push(value);
            }
        }
    }

    fn matched_prose(&self, text: &str, value: &Range<usize>) -> bool {
        self.prose_words
            .is_some_and(|following_words| is_prose(text, value, following_words))
    }
}

fn compile(pattern: &str) -> Regex {
    let pattern = pattern
        .replace("{password}", &PATTERNS.password_names)
        .replace("{token}", &PATTERNS.token_names)
        .replace("{search}", &PATTERNS.search_commands);
    RegexBuilder::new(&pattern)
        .unicode(false)
        .case_insensitive(true)
        .build()
        .expect("policies/tokens.toml")
}

/// Where to go on searching after `value`. That is its end, unless its last part could be the next
/// name, as in `s/token: a/token: b/`.
fn earliest_next_name(text: &str, value: &Range<usize>) -> usize {
    if let Some(before_colon) = text[value.clone()].strip_suffix(':')
        && let Some(slash) = before_colon.rfind('/')
    {
        return value.start + slash;
    }
    value.end
}

/// The rules that have one of their keywords in `text`. Every record is searched, so this reads the
/// text only once.
fn candidate_rules(text: &str) -> Vec<&'static NameRule> {
    let mut is_found = vec![false; KEYWORDS.patterns_len()];
    for found in KEYWORDS.find_overlapping_iter(text) {
        is_found[found.pattern()] = true;
    }

    let mut candidates = Vec::new();
    let mut first_keyword = 0;
    for rule in &PATTERNS.name_rules {
        let keywords = first_keyword..first_keyword + rule.keywords.len();
        first_keyword = keywords.end;
        if is_found[keywords].contains(&true) {
            candidates.push(rule);
        }
    }
    candidates
}

/// Whether [`add_spans`] could find something in `text`, or in one of its strings if it is JSON.
pub(super) fn may_be_in(text: &str) -> bool {
    candidate_rules(text)
        .iter()
        .any(|rule| rule.regex().is_match(text.as_bytes()))
}

/// Adds the secrets that any rule finds.
pub(super) fn add_spans(text: &str, spans: &mut Vec<Range<usize>>) {
    for rule in candidate_rules(text) {
        rule.add_spans(text, spans);
    }
}

/// The secrets that a search of each line by itself would miss.
pub(super) fn multiline_spans(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    for rule in candidate_rules(text) {
        if rule.multiline {
            rule.add_spans(text, &mut spans);
        }
    }
    spans
}

/// Whether the second of two JSON strings in a list is the secret of the first, as in
/// `"--token", "X"`. Both are given with their quotes.
pub(super) fn is_option_with_secret(option: &str, value: &str) -> bool {
    if !option.starts_with("\"-") || value.starts_with("\"-") {
        return false;
    }
    let mut spans = Vec::new();
    add_spans(&format!("{option},{value}"), &mut spans);
    spans.iter().any(|span| span.start > option.len())
}

/// Whether the JSON string `name` makes a secret of the `value` member beside it, as in
/// `{"name": "Password", "value": "X"}`.
pub(super) fn is_secret_field(name: &str) -> bool {
    let sample = format!(r#""name":{name},"value":"x""#);
    !multiline_spans(&sample).is_empty()
}
