//! Decides which changes to a repository's config are harmless.
//!
//! The text comes from the jail, so it is not parsed leniently. A line is harmless only in exactly
//! the form that git writes. Every other line must stay as it was, in its order and under the same
//! section.

use ravenclaws_policy::pattern::matches_any;
use ravenclaws_policy::profiles::GIT;

/// The punctuation that is allowed in every name and value.
const COMMON_PUNCTUATION: &str = "-_.+@";
/// The further punctuation that is allowed in the name of a branch or a remote.
const REF_PUNCTUATION: &str = "/#=,";
/// The further punctuation that is allowed in a new repository's values, such as URLs and refspecs.
const URL_PUNCTUATION: &str = "/:*~ ";

#[derive(Clone, Copy, PartialEq)]
pub enum RepositoryAge {
    /// This jail created the repository, and may set what `git init` and `git clone` set.
    New,
    /// Only the upstreams of branches may be set.
    Existing,
}

/// Whether `old` and `new` differ only in harmless lines.
pub fn is_harmless_change(old: &[u8], new: &[u8], age: RepositoryAge) -> bool {
    let old = decode(old);
    let new = decode(new);
    significant_lines(&old, age) == significant_lines(&new, age)
}

/// Reads UTF-8, or else Latin-1. Every byte is a character in Latin-1, so no difference is lost.
fn decode(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => bytes.iter().copied().map(char::from).collect(),
    }
}

#[derive(PartialEq)]
struct ConfigLine<'a> {
    /// The nearest line at or above this one that starts a section.
    header: &'a str,
    text: &'a str,
}

/// The lines of `config` that are not harmless.
fn significant_lines(config: &str, age: RepositoryAge) -> Vec<ConfigLine<'_>> {
    let mut significant = Vec::new();
    let mut header = "";
    let mut is_continuation = false;

    for text in config.split('\n') {
        if !is_continuation && text.trim_start().starts_with('[') {
            header = text;
        }
        let line = ConfigLine { header, text };
        if is_continuation || !is_harmless_line(config, &line, age) {
            significant.push(line);
        }
        is_continuation = text.trim_end().ends_with('\\');
    }
    significant
}

fn is_harmless_line(config: &str, line: &ConfigLine<'_>, age: RepositoryAge) -> bool {
    if line.text.is_empty() {
        return true;
    }
    let Some(section) = parse_header(line.header) else {
        return false;
    };
    line.text == line.header || is_harmless_variable(config, &section, line.text, age)
}

/// Reads `[branch "main"]` as `branch.main`, and `[core]` as `core`.
fn parse_header(line: &str) -> Option<String> {
    let inside = line.strip_prefix('[')?.strip_suffix(']')?;
    let Some((section, rest)) = inside.split_once(" \"") else {
        return is_section_name(inside).then(|| inside.to_owned());
    };

    let subsection = rest.strip_suffix('"')?;
    if !is_section_name(section) || !is_plain(subsection, REF_PUNCTUATION) {
        return None;
    }
    Some(format!("{section}.{subsection}"))
}

fn is_section_name(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_lowercase())
}

/// Whether `line` is `<tab>key = value`, and sets a variable that may be set to that value.
fn is_harmless_variable(config: &str, section: &str, line: &str, age: RepositoryAge) -> bool {
    let Some(assignment) = line.strip_prefix('\t') else {
        return false;
    };
    let Some((key, value)) = assignment.split_once(" = ") else {
        return false;
    };
    if !key.chars().all(|c| c.is_ascii_alphanumeric()) {
        return false;
    }
    let name = format!("{section}.{}", key.to_lowercase());
    let value = unquote(value);

    let sets_upstream = matches_any(&GIT.tracking, &name)
        && is_plain(value, REF_PUNCTUATION)
        && (!name.ends_with("remote") || is_known_remote(config, value));
    if sets_upstream {
        return true;
    }

    age == RepositoryAge::New
        && matches_any(&GIT.new_repository, &name)
        && is_plain(value, URL_PUNCTUATION)
}

/// Git puts a branch's name in quotes if it has a `#`.
fn unquote(value: &str) -> &str {
    value
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .unwrap_or(value)
}

/// Whether `text` has only letters, digits and allowed punctuation, and can pass neither for an
/// option nor for the `transport::address` of a remote helper.
fn is_plain(text: &str, more_punctuation: &str) -> bool {
    if text.starts_with('-') || text.contains("::") {
        return false;
    }
    text.chars().all(|c| {
        c.is_alphanumeric() || COMMON_PUNCTUATION.contains(c) || more_punctuation.contains(c)
    })
}

/// Whether `name` is this repository (`.`), or a remote that `config` gives a URL. Git takes any
/// other name for a path, and a push there would run that directory's hooks.
fn is_known_remote(config: &str, name: &str) -> bool {
    if name == "." {
        return true;
    }
    let header = format!("[remote \"{name}\"]\n");
    config.split(&header).skip(1).any(sets_url_in_this_section)
}

fn sets_url_in_this_section(after_header: &str) -> bool {
    after_header
        .lines()
        .take_while(|line| !line.contains('['))
        .any(|line| line.trim_start().starts_with("url = "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tracking_may_be_added_to_a_config() {
        let old = "[remote \"origin\"]\n\turl = a\n[core]\n\tbare = false\n[x]\n\tpager = evil\n";
        let passes = |new: String| {
            is_harmless_change(old.as_bytes(), new.as_bytes(), RepositoryAge::Existing)
        };
        assert!(passes(format!(
            "{old}[branch \"fix/a\"]\n\tremote = origin\n\tmerge = refs/heads/fix/a\n"
        )));
        for added in [
            "[core]\n\tpager = evil",
            "[branch \"a\"] [core] pager = evil",
            "[branch \"a\"]\n\tremote = ext::evil",
            "[branch \"a\"]\n\tremote = host:repository",
            "[branch \"a\"]\n\tpushremote = folder",
            "[remote \"folder\"]\n[branch \"a\"]\n\tremote = folder",
            "[branch \"a\"]\n\tmerge = a\r[core]pager=evil",
            "[branch \"a\"]\n\tmergeoptions = -sevil",
            "[remote \"a\"]\n\turl = https://example.test/",
        ] {
            assert!(!passes(format!("{old}{added}\n")), "{added}");
        }
        assert!(!passes(old.replace("[x]", "[x]\n[core]")));
    }
}
