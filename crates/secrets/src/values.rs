//! Says what a value looks like: harmless, a reference to a secret, or random.

use crate::profile::{PROFILE, has_word};
use crate::stand_in::STAND_IN_PREFIX;

/// How references to variables, commands and templates open and close.
const REFERENCES: [(&str, &str); 7] = [
    ("${{", "}}"),
    ("${", "}"),
    ("$(", ")"),
    ("{{", "}}"),
    ("{env:", "}"),
    ("{file:", "}"),
    ("<%", "%>"),
];
const PLAIN_PUNCTUATION: &str = " -_./:,@*~+[]\"'";

/// A longer run of letters and digits is no word.
const MAX_WORD_BYTES: usize = 24;
/// A shorter run that mixes letters and digits, such as `t3` or `utf8mb4`, is still a word.
const MIN_MIXED_RUN_BYTES: usize = 8;
/// A longer number could be an account's or a card's.
const MAX_HARMLESS_DIGITS: usize = 5;
const MAX_UNIT_BYTES: usize = 3;

const MIN_RANDOM_BYTES: usize = 12;
const MIN_DISTINCTIVE_BYTES: usize = 6;
/// A value of letters alone, or of digits alone, is ordinary text up to a greater length.
const MIN_DISTINCTIVE_UNMIXED_BYTES: usize = 10;
const MIN_DISTINCTIVE_PHRASE_BYTES: usize = 20;

/// `value` without its references, such as `${HOME}`. A default, as in `${A:-b}`, stays.
pub(crate) fn without_references(value: &str) -> String {
    let mut kept = String::new();
    let mut rest = value;
    while let Some(first) = rest.chars().next() {
        if let Some((inside, after)) = split_reference(rest) {
            if let Some((_, default)) = inside.split_once(":-") {
                kept.push_str(default);
            }
            rest = after;
        } else {
            kept.push(first);
            rest = &rest[first.len_utf8()..];
        }
    }
    kept
}

/// What is inside the reference that `text` starts with, and what follows it.
fn split_reference(text: &str) -> Option<(&str, &str)> {
    /// Bounds the search for a reference's end, which a text could ask for at every byte.
    const MAX_REFERENCE_BYTES: usize = 512;

    for (open, close) in REFERENCES {
        if let Some(inside) = text.strip_prefix(open) {
            let length = inside[..inside.floor_char_boundary(MAX_REFERENCE_BYTES)].find(close)?;
            return Some((&inside[..length], &inside[length + close.len()..]));
        }
    }
    let name = text.strip_prefix('$')?;
    let after = name.trim_start_matches(|c: char| c.is_ascii_uppercase() || c == '_');
    let is_variable = after.len() < name.len() && !after.starts_with(char::is_alphanumeric);
    is_variable.then_some(("", after))
}

/// Whether `value` is no secret even under a credential's name: it is empty, a switch, an example,
/// a stand-in, or a reference to where the secret is kept.
pub(crate) fn is_no_secret(value: &str) -> bool {
    let lists = &PROFILE.values;
    let literal = without_references(value);
    let word = literal.trim_matches(|c: char| c.is_ascii_punctuation() || c == ' ');
    let has_reference = literal.len() < value.len();

    word.is_empty()
        || has_word(&lists.harmless, value)
        || (has_reference && has_word(&lists.schemes, word))
        || (value.starts_with('<') && value.ends_with('>') && is_plain(word))
        || value.starts_with(STAND_IN_PREFIX)
        || is_example(value)
        || lists
            .reference_prefixes
            .iter()
            .any(|prefix| value.starts_with(prefix))
}

pub(crate) fn is_example(value: &str) -> bool {
    let mut marks = PROFILE.values.example_marks.iter();
    marks.any(|mark| value.contains(mark))
}

/// Whether `value` is a small number, perhaps with a unit, or a version or an IPv4 address.
pub(crate) fn is_small_number(value: &str) -> bool {
    let number = value.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '%');
    let is_small = |digits: &str| {
        (1..=MAX_HARMLESS_DIGITS).contains(&digits.len())
            && digits.bytes().all(|byte| byte.is_ascii_digit())
    };
    value.len() - number.len() <= MAX_UNIT_BYTES
        && number.trim_start_matches('-').split('.').all(is_small)
}

/// Whether `value` is made of words and numbers, as names, hosts and paths are.
pub(crate) fn is_plain(value: &str) -> bool {
    let literal = without_references(value);
    let is_allowed = |c: char| c.is_alphanumeric() || PLAIN_PUNCTUATION.contains(c);
    // This is `user:password@host`.
    let has_login = literal
        .split_once('@')
        .is_some_and(|(user, _)| user.contains(':'));
    literal.chars().all(is_allowed) && !has_random_run(&literal) && !has_login
}

/// Whether `value` is plain, and has no digits.
pub(crate) fn is_wording(value: &str) -> bool {
    is_plain(value) && !value.contains(char::is_numeric)
}

/// Whether `value` could be a name in source code, such as `created_at` or `my-project`.
pub(crate) fn is_like_identifier(value: &str) -> bool {
    const MAX_IDENTIFIER_BYTES: usize = 15;
    value.len() <= MAX_IDENTIFIER_BYTES && is_wording(value)
}

pub(crate) fn is_path(value: &str) -> bool {
    let starts = ["/", "./", "../", "~/", "$"];
    starts.iter().any(|start| value.starts_with(start)) && value.contains('/') && is_plain(value)
}

pub(crate) fn has_random_run(text: &str) -> bool {
    let mut runs = text.split(|c: char| !c.is_ascii_alphanumeric());
    runs.any(is_random_run)
}

/// Words change between letters and digits once at most, and seldom between cases.
fn is_random_run(run: &str) -> bool {
    if run.len() < MIN_MIXED_RUN_BYTES {
        return false;
    }
    let mut digit_changes = 0;
    let mut case_changes = 0;
    for pair in run.as_bytes().windows(2) {
        digit_changes += usize::from(pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
        case_changes += usize::from(pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    }
    run.len() > MAX_WORD_BYTES || digit_changes > 1 || case_changes * 4 > run.len()
}

/// Whether `value` looks like a key, whatever its name.
pub(crate) fn is_random(value: &str) -> bool {
    value.len() >= MIN_RANDOM_BYTES && !value.contains(' ') && has_random_run(value)
}

pub(crate) fn is_common(value: &str) -> bool {
    has_word(&PROFILE.values.common, value)
}

/// Whether a secret is unlike ordinary text, so that it can be replaced wherever it stands.
pub(crate) fn is_distinctive(value: &str) -> bool {
    let is_unmixed =
        value.chars().all(char::is_alphabetic) || value.chars().all(|c| c.is_ascii_digit());
    let min_bytes = if value.contains(' ') && is_plain(value) {
        MIN_DISTINCTIVE_PHRASE_BYTES
    } else if is_unmixed {
        MIN_DISTINCTIVE_UNMIXED_BYTES
    } else {
        MIN_DISTINCTIVE_BYTES
    };
    value.len() >= min_bytes
        && !is_common(value)
        && !is_no_secret(value)
        && !is_path(value)
        && !is_small_number(value)
        && !value.starts_with("-----")
}
