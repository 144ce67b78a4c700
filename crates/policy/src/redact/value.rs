//! Finds where the value after a secret's name ends, and decides whether it is a secret or only
//! stands for one, as a variable or a type does.

use std::ops::Range;

use ravenclaws_protocol::text::truncate;

use super::patterns::PATTERNS;

/// A quote that is not closed within this many bytes is not taken to enclose a secret. The same limit
/// bounds every other look along a line.
const MAX_LOOKAHEAD_BYTES: usize = 1000;
/// The opening quotes. Each comes before any that is its prefix.
const QUOTES: [&str; 5] = ["\"\"\"", "'''", "\"", "'", "\\\""];
/// How byte strings and raw strings start in Python and Rust.
const PREFIXED_QUOTES: [&str; 4] = ["b\"", "b'", "r\"", "r'"];
/// What ends an unquoted value, besides white space.
const WORD_DELIMITERS: &str = "\"'`;&|<>(){}[]\\,";

/// The word, or the inside of the quoted text, that starts at `start`. It is empty if there is none.
pub(super) fn value_at(text: &str, mut start: usize) -> Range<usize> {
    if PREFIXED_QUOTES
        .iter()
        .any(|prefix| text[start..].starts_with(prefix))
    {
        start += 1;
    }

    let rest = &text[start..];
    if let Some(quote) = QUOTES.into_iter().find(|quote| rest.starts_with(quote)) {
        return quoted_value_at(text, start + quote.len(), quote);
    }
    // These start a path or another option.
    if rest.starts_with(['/', '~', '.', '-']) {
        return start..start;
    }
    word_at(text, start)
}

/// The text from `start` up to the closing `quote`, or only its first word if it is not one value.
fn quoted_value_at(text: &str, mut start: usize, quote: &str) -> Range<usize> {
    // The text in triple quotes often starts on the next line.
    if matches!(quote, "\"\"\"" | "'''") {
        start = text.len() - text[start..].trim_start().len();
    }

    let lookahead = truncate(&text[start..], MAX_LOOKAHEAD_BYTES);
    if let Some((inside, _)) = lookahead.split_once(quote)
        && is_one_value(inside)
    {
        return start..start + inside.len();
    }
    word_at(text, start)
}

/// Whether the text between two quotes is a value and not commands. The first quote may be a closing
/// one, as in `echo "token="; rm a; echo ""`.
fn is_one_value(inside: &str) -> bool {
    let has_commands =
        inside.contains(char::is_whitespace) && inside.contains([';', '|', '&', '<', '>', '\n']);
    let has_substitution = inside.contains("$(") || inside.contains('`');
    let follows_closing_quote = inside.starts_with([' ', '\t', ')', ',', ';']);
    !(has_commands || has_substitution || follows_closing_quote)
}

fn word_at(text: &str, start: usize) -> Range<usize> {
    let rest = &text[start..];
    let length = rest
        .find(|c: char| c.is_whitespace() || WORD_DELIMITERS.contains(c))
        .unwrap_or(rest.len());

    // A final `$` may belong to a `$(` or `${` that follows.
    let word = rest[..length].trim_end_matches('$');
    // This is the second half of an operator such as `==` or `::`.
    if word.starts_with(['=', ':']) {
        return start..start;
    }
    start..start + word.len()
}

/// Names in code seldom have digits and both cases, and generated passwords mostly do.
fn looks_random(word: &str) -> bool {
    word.contains(char::is_numeric)
        && word.contains(char::is_uppercase)
        && word.contains(char::is_lowercase)
}

/// Whether `word` is listed as no secret, like `null` or `string`.
fn is_plain_value(word: &str) -> bool {
    // In `s/token: old/token: new/` the slash ends the word.
    let word = word.split('/').next().unwrap_or(word);
    PATTERNS
        .plain_values
        .iter()
        .any(|plain| plain.eq_ignore_ascii_case(word))
}

/// Whether `word` starts with a shell expansion, and is not a password that starts with `$`.
fn is_expansion(word: &str) -> bool {
    word.starts_with("${")
        || word.starts_with("$(")
        || (word.starts_with('$') && !looks_random(word))
}

/// Whether a variable is passed on under its own name, as in `self.token = token` and
/// `f(token=token)`. `before` is the text up to the value `word`.
fn repeats_its_name(before: &str, word: &str) -> bool {
    let Some(target) = before.trim_end().strip_suffix('=') else {
        return false;
    };
    let Some(before_name) = target.trim_end().strip_suffix(word) else {
        return false;
    };
    before_name
        .trim_end_matches('_')
        .ends_with(['.', '(', ',', ' '])
}

/// Whether `value` is a secret itself. A variable, a type or a call in source code only stands for one.
pub(super) fn is_secret(text: &str, value: &Range<usize>) -> bool {
    let before = &text[..value.start];
    let word = &text[value.clone()];
    let after = &text[value.end..];

    // The shell expands nothing in single quotes.
    let is_expanded = is_expansion(word) && !before.ends_with('\'');
    let is_code = after.starts_with(['(', '[']) || repeats_its_name(before, word);
    !(word.is_empty() || is_expanded || is_code || is_plain_value(word))
}

/// Whether `value` is a lower-case word that at least `following_words` words follow on its line.
pub(super) fn is_prose(text: &str, value: &Range<usize>, following_words: usize) -> bool {
    let Some(rest) = text[value.end..].strip_prefix(' ') else {
        return false;
    };
    let word_count = first_line(rest)
        .unwrap_or_default()
        .split(' ')
        .take(following_words)
        .filter(|word| word.starts_with(char::is_alphabetic))
        .count();
    word_count == following_words && text[value.clone()].chars().all(char::is_lowercase)
}

/// The first line of `text`, as far as the lookahead reaches.
fn first_line(text: &str) -> Option<&str> {
    truncate(text, MAX_LOOKAHEAD_BYTES).lines().next()
}

/// What a `name: value` or `name=value` has to itself.
#[derive(Clone, Copy, PartialEq)]
enum SettingExtent {
    Line,
    QuotedText,
}

/// The whole value of a setting that has a line or a quoted text to itself, if it is a secret. A
/// configuration file needs no quotes around punctuation, so `word` may be only the start of the value.
pub(super) fn whole_setting(text: &str, word: &Range<usize>) -> Option<Range<usize>> {
    let before = text[..word.start].trim_end_matches([' ', '\t']);
    let extent = setting_extent(before)?;
    let value = setting_value(&text[word.start..], extent)?;

    // Only YAML has values of several words. After `=`, the next word is a command.
    let may_have_spaces = extent == SettingExtent::Line
        && before.ends_with(':')
        && is_secret(text, word)
        && !value.contains([',', ';']);
    if value.contains(char::is_whitespace) && !may_have_spaces {
        return None;
    }
    if value.contains(['"', '\'', '\\']) || is_expansion(value) {
        return None;
    }

    let first_word = &text[word.clone()];
    let is_expression = value.ends_with([')', ']', '>', '(', '[', '{', '?']);
    let looks_like_code = first_word.is_empty()
        || is_plain_value(first_word)
        || is_expression
        || repeats_its_name(before, first_word);
    let looks_generated = looks_random(value) && !value.starts_with(['/', '~', '.', '{']);
    if looks_like_code && !looks_generated {
        return None;
    }
    Some(word.start..word.start + value.len())
}

/// If `before` ends in `name:` or `name=`, tells whether that name starts a line or a quoted text.
fn setting_extent(before: &str) -> Option<SettingExtent> {
    let through_name = before.strip_suffix([':', '='])?.trim_end_matches(' ');
    let before_name =
        through_name.trim_end_matches(|c: char| c.is_alphanumeric() || "_.-".contains(c));
    // A line may start with indentation, and with the marks of a list, a diff or a comment.
    let before_margin = before_name.trim_end_matches([' ', '\t', '-', '+', '#']);

    if before_margin.is_empty() || before_margin.ends_with('\n') {
        Some(SettingExtent::Line)
    } else if before_name.ends_with(['"', '\'']) {
        Some(SettingExtent::QuotedText)
    } else {
        None
    }
}

/// The value at the start of `text`, without a comment or a final separator.
fn setting_value(text: &str, extent: SettingExtent) -> Option<&str> {
    let mut value = first_line(text)?;
    if extent == SettingExtent::QuotedText
        && let Some((before_quote, _)) = value.split_once(['"', '\''])
    {
        value = before_quote;
    }
    if let Some((before_comment, _)) = value.split_once(" #") {
        value = before_comment;
    }
    Some(value.trim_end().trim_end_matches([',', ';']))
}

/// The lines of the YAML block scalar that starts at `start`, without their indentation. After the
/// first line, one that could be code ends the block.
pub(super) fn yaml_block_lines(text: &str, start: usize) -> Vec<Range<usize>> {
    let header = text[..start].lines().next_back().unwrap_or_default();
    let mut min_indent = indentation(header) + 1;

    let mut lines = Vec::new();
    let mut line_start = start;
    for line in text[start..].split_inclusive('\n') {
        let indent = indentation(line);
        if indent < min_indent {
            break;
        }
        if line_start == start {
            // The first line sets the indentation of the block.
            min_indent = indent;
        } else if line.contains(['(', '"', '\'', '`']) {
            break;
        }
        lines.push(line_start + indent..line_start + line.trim_end().len());
        line_start += line.len();
    }
    lines
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}
