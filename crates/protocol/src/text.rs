//! Helpers for text from users, models and servers: making it safe to show, and comparing it.

use std::error::Error;
use std::fmt::Display;
use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;

const ZERO_WIDTH_NON_JOINER: char = '\u{200c}';
const ZERO_WIDTH_JOINER: char = '\u{200d}';
/// The variation selector that asks for a character to be drawn as an emoji.
const EMOJI_SELECTOR: char = '\u{fe0f}';
const COMBINING_KEYCAP: char = '\u{20e3}';

/// How long the search for the shortest diff may take. A diff found later is correct, but longer.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);
/// The Jaro-Winkler similarity that a candidate must exceed to be suggested.
const MIN_SIMILARITY: f64 = 0.7;

/// Returns the characters that a reader would not see, or that steer a terminal, each with its byte
/// offset.
pub fn hidden_characters(text: &str) -> impl Iterator<Item = (usize, char)> {
    text.char_indices()
        .filter(|&(offset, character)| is_hidden(text, offset, character))
}

fn is_hidden(text: &str, offset: usize, character: char) -> bool {
    if is_joiner(character) || is_variation_selector(character) {
        return is_stray_modifier(text, offset, character);
    }
    match character {
        '\n' | '\t' => false,
        // The soft hyphen, the grapheme joiner and the Arabic letter mark.
        '\u{ad}' | '\u{34f}' | '\u{61c}' => true,
        // The Hangul fillers.
        '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}' => true,
        // The Mongolian vowel separator and the byte order mark.
        '\u{180e}' | '\u{feff}' => true,
        // Characters of zero width, invisible operators, and controls of the writing direction.
        '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' => true,
        // Tags, and the supplementary variation selectors.
        '\u{e0000}'..='\u{e0fff}' => true,
        _ => character.is_control(),
    }
}

fn is_joiner(character: char) -> bool {
    matches!(character, ZERO_WIDTH_NON_JOINER | ZERO_WIDTH_JOINER)
}

fn is_variation_selector(character: char) -> bool {
    matches!(character, '\u{fe00}'..='\u{fe0f}')
}

/// Whether the joiner or variation selector at `offset` serves no purpose in ordinary text.
///
/// Emoji and several scripts need one of these after a character of their own. Anywhere else, or
/// in a run, they could carry a hidden message.
fn is_stray_modifier(text: &str, offset: usize, modifier: char) -> bool {
    let Some(previous) = text[..offset].chars().next_back() else {
        return true;
    };

    if previous.is_ascii() {
        // A keycap emoji is an ASCII character, the emoji selector and the combining keycap.
        let next = text[offset..].chars().nth(1);
        let is_keycap = modifier == EMOJI_SELECTOR && next == Some(COMBINING_KEYCAP);
        return !is_keycap;
    }
    if is_variation_selector(previous) {
        // Compound emoji have a joiner after a selector.
        return modifier != ZERO_WIDTH_JOINER;
    }
    is_joiner(previous)
}

/// Returns `text` with its hidden characters escaped, so that a terminal shows all of it and does
/// nothing else.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let mut copied_up_to = 0;
    for (offset, character) in hidden_characters(text) {
        escaped.push_str(&text[copied_up_to..offset]);
        escaped.extend(character.escape_unicode());
        copied_up_to = offset + character.len_utf8();
    }
    escaped.push_str(&text[copied_up_to..]);
    escaped
}

/// Returns the lines that differ, with a few lines of context.
pub fn unified_diff(old: &str, new: &str) -> String {
    TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .diff_lines(old, new)
        .unified_diff()
        .to_string()
}

/// Returns the longest prefix of `text` that fits in `max_bytes`.
pub fn truncate(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

/// Returns `text` as a JSON string, which is also how a TOML file would spell it.
pub fn quoted(text: impl Display) -> String {
    Value::String(text.to_string()).to_string()
}

/// Returns the candidate that `word` is most likely a misspelling of, if any is close enough.
///
/// Of several that are equally close, the last wins.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let (similarity, best) = candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate))
        .max_by(|(a, _), (b, _)| a.total_cmp(b))?;

    if similarity > MIN_SIMILARITY {
        Some(best)
    } else {
        None
    }
}

/// Returns "; did you mean `x`?" for the end of a message, or nothing if no candidate is close.
pub fn suggestion<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    match nearest(word, candidates) {
        Some(candidate) => format!("; did you mean `{candidate}`?"),
        None => String::new(),
    }
}

/// Returns an error and its causes, on one line.
pub fn with_causes(error: &dyn Error) -> String {
    let mut messages = vec![error.to_string()];
    let mut next = error.source();
    while let Some(cause) = next {
        messages.push(cause.to_string());
        next = cause.source();
    }
    messages.join(": ")
}

/// Compares without regard to case, as Go's JSON decoder does. For that decoder, the long s and the
/// Kelvin sign are `s` and `k`.
pub fn eq_ignore_case(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    fold_case(a).eq(fold_case(b))
}

fn fold_case(text: &str) -> impl Iterator<Item = char> {
    text.chars()
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
}
