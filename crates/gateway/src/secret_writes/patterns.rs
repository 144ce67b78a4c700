//! The pieces that the regexes for finding secret writes have in common.

use regex::{Captures, Match, Regex};

/// One word of a shell command, with its quotes.
pub const WORD: &str = r#"(?:'[^']*'|"(?:[^"\\]|\\(?s:.))*"|\\(?s:.)|[^\s;&|<>()'"\\])+"#;

/// The arguments that name a file.
pub const PATH_KEYS: &[&str] = &["path", "file_path", "filePath", "filename"];

/// The arguments that hold what is written to a file.
pub const CONTENT_KEYS: &[&str] = &[
    "content",
    "contents",
    "text",
    "file_text",
    "data",
    "old",
    "new",
    "oldText",
    "newText",
    "old_string",
    "new_string",
    "old_str",
    "new_str",
];

/// Compiles a fixed pattern, in which `WORD`, `PATH_KEYS` and `CONTENT_KEYS` stand for the
/// constants of those names.
pub fn compile(pattern: &str) -> Regex {
    let expanded = pattern
        .replace("WORD", WORD)
        .replace("PATH_KEYS", &PATH_KEYS.join("|"))
        .replace("CONTENT_KEYS", &CONTENT_KEYS.join("|"));
    Regex::new(&expanded).expect("a fixed pattern")
}

/// For a pattern whose alternatives have one group each, the group of the one that matched.
pub fn matched_group(captures: Captures<'_>) -> Option<Match<'_>> {
    // Group 0 is the whole match.
    captures.iter().skip(1).flatten().next()
}
