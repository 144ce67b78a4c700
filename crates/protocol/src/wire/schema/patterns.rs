//! The regular expressions of one schema, compiled when they are first needed.
//!
//! Their number and size are bounded. A pattern past a bound has no answer, which is not a mismatch.

use std::collections::HashMap;
use std::sync::Mutex;

use regex::bytes::{Regex, RegexBuilder};

use crate::lock;

const MAX_PATTERNS: usize = 64;
const MAX_COMPILED_BYTES: usize = 256 * 1024;

#[derive(PartialEq, Eq, Hash)]
struct PatternKey {
    pattern: String,
    /// Whether both the pattern and the text are ASCII. Unicode's classes are large, and on ASCII
    /// the small ones mean the same.
    is_ascii: bool,
}

#[derive(Default)]
pub struct PatternCache {
    /// A pattern that does not compile is remembered as `None`.
    compiled: Mutex<HashMap<PatternKey, Option<Regex>>>,
}

impl PatternCache {
    /// Whether `pattern` matches somewhere in `text`.
    ///
    /// Returns `None` if that cannot be told, as for a pattern that looks ahead.
    pub fn is_match(&self, pattern: &str, text: &str) -> Option<bool> {
        // The regex crate takes these for the ends of a word, and JavaScript for plain characters.
        if pattern.contains(r"\<") || pattern.contains(r"\>") {
            return None;
        }

        let mut compiled = lock(&self.compiled);
        let key = PatternKey {
            pattern: pattern.to_owned(),
            is_ascii: text.is_ascii() && pattern.is_ascii(),
        };
        if compiled.len() >= MAX_PATTERNS && !compiled.contains_key(&key) {
            return None;
        }

        let regex = compiled.entry(key).or_insert_with_key(compile).as_ref()?;
        Some(regex.is_match(text.as_bytes()))
    }
}

fn compile(key: &PatternKey) -> Option<Regex> {
    RegexBuilder::new(&key.pattern)
        .unicode(!key.is_ascii)
        .size_limit(MAX_COMPILED_BYTES)
        .build()
        .ok()
}
