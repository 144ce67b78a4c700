//! Finds where the value after a secret's name ends, and whether it is a secret or only stands for one.

use std::ops::Range;

use ravenclaws_protocol::text::truncate;

use super::TOKENS;

/// A quote that is not closed within this is not taken to enclose a secret. It bounds each other look at a line too.
const QUOTED_BYTES: usize = 1000;
const QUOTES: [&str; 5] = ["\"\"\"", "'''", "\"", "'", "\\\""];

/// The word or the quoted text that starts at `start`. It is empty if there is none.
pub(super) fn value_at(text: &str, mut start: usize) -> Range<usize> {
    // Python and Rust have such prefixes to their strings.
    if ["b\"", "b'", "r\"", "r'"]
        .iter()
        .any(|prefix| text[start..].starts_with(prefix))
    {
        start += 1;
    }
    let rest = &text[start..];
    let Some(quote) = QUOTES.into_iter().find(|quote| rest.starts_with(quote)) else {
        // These start a path or another option.
        return if rest.starts_with(['/', '~', '.', '-']) {
            start..start
        } else {
            word_at(text, start)
        };
    };
    start += quote.len();
    if quote.len() == "'''".len() {
        start = text.len() - text[start..].trim_start().len();
    }
    match truncate(&text[start..], QUOTED_BYTES).split_once(quote) {
        Some((quoted, _)) if is_one_value(quoted) => start..start + quoted.len(),
        _ => word_at(text, start),
    }
}

/// The quote before it may be a closing one, as in `echo "token="; rm a; echo ""`.
fn is_one_value(quoted: &str) -> bool {
    let has_commands =
        quoted.contains(char::is_whitespace) && quoted.contains([';', '|', '&', '<', '>', '\n']);
    let has_substitution = quoted.contains("$(") || quoted.contains('`');
    !(has_commands || has_substitution || quoted.starts_with([' ', '\t', ')', ',', ';']))
}

fn word_at(text: &str, start: usize) -> Range<usize> {
    let rest = &text[start..];
    let length = rest
        .find(|c: char| c.is_whitespace() || "\"'`;&|<>(){}[]\\,".contains(c))
        .unwrap_or(rest.len());
    let word = rest[..length].trim_end_matches('$');
    if word.starts_with(['=', ':']) {
        start..start
    } else {
        start..start + word.len()
    }
}

/// Names in code seldom have digits and both cases, and generated passwords mostly do.
fn looks_random(word: &str) -> bool {
    [char::is_numeric, char::is_uppercase, char::is_lowercase]
        .into_iter()
        .all(|kind| word.contains(kind))
}

fn is_plain(word: &str) -> bool {
    // In `s/token: old/token: new/` the slash ends the word.
    let word = word.split('/').next().unwrap_or(word);
    TOKENS
        .plain_values
        .iter()
        .any(|plain| plain.eq_ignore_ascii_case(word))
}

fn is_variable(word: &str) -> bool {
    word.starts_with("${")
        || word.starts_with("$(")
        || (word.starts_with('$') && !looks_random(word))
}

/// Whether a variable is passed on under its own name, as in `self.token = token` and `f(token=token)`.
fn repeats_its_name(before: &str, word: &str) -> bool {
    let name = before.trim_end().strip_suffix('=').map(str::trim_end);
    let before_name = name.and_then(|name| name.strip_suffix(word));
    before_name.is_some_and(|text| text.trim_end_matches('_').ends_with(['.', '(', ',', ' ']))
}

/// A variable, a type or a call in source code only stands for a secret.
pub(super) fn is_secret(text: &str, value: &Range<usize>) -> bool {
    let before = &text[..value.start];
    let word = &text[value.clone()];
    let is_expanded = is_variable(word) && !before.ends_with('\'');
    let is_code = text[value.end..].starts_with(['(', '[']) || repeats_its_name(before, word);
    !(word.is_empty() || is_expanded || is_code || is_plain(word))
}

/// Whether the value is a small word that at least so many others follow.
pub(super) fn is_prose(text: &str, value: &Range<usize>, following_words: usize) -> bool {
    let Some(rest) = text[value.end..].strip_prefix(' ') else {
        return false;
    };
    let words = truncate(rest, QUOTED_BYTES)
        .lines()
        .next()
        .unwrap_or_default()
        .split(' ')
        .take(following_words);
    let count = words
        .filter(|word| word.starts_with(char::is_alphabetic))
        .count();
    count == following_words && text[value.clone()].chars().all(char::is_lowercase)
}

/// The whole value of a setting that has a line or a quoted text to itself. A configuration file needs no quotes
/// around punctuation, so `word` may be only the start of it.
pub(super) fn whole_setting(text: &str, word: &Range<usize>) -> Option<Range<usize>> {
    let introduction = text[..word.start].trim_end_matches([' ', '\t']);
    let name = introduction.strip_suffix([':', '='])?.trim_end_matches(' ');
    let before_name = name.trim_end_matches(|c: char| c.is_alphanumeric() || "_.-".contains(c));
    let margin = before_name.trim_end_matches([' ', '\t', '-', '+', '#']);
    let starts_line = margin.is_empty() || margin.ends_with('\n');
    if !starts_line && !before_name.ends_with(['"', '\'']) {
        return None;
    }
    let line = truncate(&text[word.start..], QUOTED_BYTES).lines().next()?;
    let line = if starts_line {
        line
    } else {
        line.split(['"', '\'']).next()?
    };
    let value = line
        .split(" #")
        .next()?
        .trim_end()
        .trim_end_matches([',', ';']);
    let first = &text[word.clone()];
    // Only YAML has values of several words. After `=`, the next word is a command.
    let is_phrase = starts_line
        && introduction.ends_with(':')
        && is_secret(text, word)
        && !value.contains([',', ';']);
    if (value.contains(char::is_whitespace) && !is_phrase)
        || value.contains(['"', '\'', '\\'])
        || is_variable(value)
    {
        return None;
    }
    let is_expression = value.ends_with([')', ']', '>', '(', '[', '{', '?']);
    let stands_for_one = first.is_empty()
        || is_plain(first)
        || is_expression
        || repeats_its_name(introduction, first);
    let has_generated_part = looks_random(value) && !value.starts_with(['/', '~', '.', '{']);
    (has_generated_part || !stands_for_one).then(|| word.start..word.start + value.len())
}

/// The lines of the YAML block that starts at `start`. After the first, one that could be code ends it.
pub(super) fn block_lines(text: &str, start: usize) -> Vec<Range<usize>> {
    let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let mut least = indent(text[..start].lines().next_back().unwrap_or_default()) + 1;
    let mut lines = Vec::new();
    let mut at = start;
    for line in text[start..].split_inclusive('\n') {
        if indent(line) < least || (at > start && line.contains(['(', '"', '\'', '`'])) {
            break;
        }
        if at == start {
            least = indent(line);
        }
        lines.push(at + indent(line)..at + line.trim_end().len());
        at += line.len();
    }
    lines
}
