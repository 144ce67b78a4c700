//! Picks out of a user's settings file the settings that a jail is given.
//!
//! One reader serves YAML, TOML and properties files, since it need only tell which setting a line
//! belongs to.

use ravenclaws_policy::pattern::matches_any;

/// The settings of `text` whose first line matches one of `patterns`, with no comments. A line that is
/// indented, is an item of a list, or comes below a `[table]`, belongs to the setting above it.
pub fn kept_settings(text: &str, patterns: &[String]) -> String {
    let mut kept = String::new();
    let mut is_kept = false;
    let mut is_in_table = false;
    for line in text.lines() {
        let trimmed = line.trim();
        if trimmed.is_empty() || trimmed.starts_with('#') {
            continue;
        }
        if line.starts_with('[') {
            is_in_table = true;
            is_kept = matches_any(patterns, trimmed);
        } else if !is_in_table && !line.starts_with([' ', '\t', '-']) {
            is_kept = matches_any(patterns, trimmed);
        }
        if is_kept {
            kept += line;
            kept.push('\n');
        }
    }
    kept
}
