//! Which changes to a repository's config are harmless.
//!
//! The text comes from the jail, so it is not parsed leniently. A line is harmless only in exactly the form that git
//! writes, and every other line must stay as it was, in its order and under the same section.

use ravenclaws_policy::pattern::wildcard;
use ravenclaws_policy::profiles::GIT;

fn is_plain(text: &str, also: &str) -> bool {
    !text.starts_with('-')
        && !text.contains("::")
        && text
            .chars()
            .all(|c| c.is_alphanumeric() || "-_.+@".contains(c) || also.contains(c))
}

/// `[branch "main"]` as `branch.main`, and `[core]` as `core`.
fn section(line: &str) -> Option<String> {
    let inside = line.strip_prefix('[')?.strip_suffix(']')?;
    let (name, sub) = inside
        .split_once(" \"")
        .map_or(Some((inside, None)), |(name, sub)| {
            Some((name, Some(sub.strip_suffix('"')?)))
        })?;
    let is_sound =
        name.chars().all(|c| c.is_ascii_lowercase()) && sub.is_none_or(|sub| is_plain(sub, "/#=,"));
    is_sound.then(|| sub.map_or(name.into(), |sub| format!("{name}.{sub}")))
}

/// Git takes any other word for a path, and a push there would run that folder's hooks.
fn is_remote(config: &str, name: &str) -> bool {
    name == "."
        || config
            .split(&format!("[remote \"{name}\"]\n"))
            .skip(1)
            .any(|rest| {
                rest.lines()
                    .take_while(|line| !line.contains('['))
                    .any(|line| line.trim_start().starts_with("url = "))
            })
}

fn is_harmless(config: &str, section: &str, line: &str, is_fresh: bool) -> bool {
    let Some((key, value)) = line
        .strip_prefix('\t')
        .and_then(|line| line.split_once(" = "))
    else {
        return false;
    };
    // Git quotes a branch's name if it has a `#`.
    let value = value
        .strip_prefix('"')
        .and_then(|value| value.strip_suffix('"'))
        .unwrap_or(value);
    let name = format!("{section}.{}", key.to_lowercase());
    let listed = |patterns: &[String]| {
        key.chars().all(|c| c.is_ascii_alphanumeric())
            && patterns.iter().any(|pattern| wildcard(pattern, &name))
    };
    let tracks = listed(&GIT.tracking)
        && is_plain(value, "/#=,")
        && (!name.ends_with("remote") || is_remote(config, value));
    tracks || (is_fresh && listed(&GIT.new_repository) && is_plain(value, "/:*~ "))
}

/// The lines that are not harmless, each with the header above it.
fn significant(text: &str, is_fresh: bool) -> Vec<(&str, &str)> {
    let (mut kept, mut header, mut is_continued) = (Vec::new(), "", false);
    for line in text.split('\n') {
        if line.trim_start().starts_with('[') && !is_continued {
            header = line;
        }
        let is_dropped =
            |section: String| line == header || is_harmless(text, &section, line, is_fresh);
        if is_continued || !(line.is_empty() || section(header).is_some_and(is_dropped)) {
            kept.push((header, line));
        }
        is_continued = line.trim_end().ends_with('\\');
    }
    kept
}

pub fn differs_harmlessly(old: &[u8], new: &[u8], is_fresh: bool) -> bool {
    // Every byte is a character in Latin-1, so no difference is lost.
    let [old, new] = [old, new].map(|bytes| {
        str::from_utf8(bytes).map_or_else(
            |_| bytes.iter().map(|byte| char::from(*byte)).collect(),
            String::from,
        )
    });
    significant(&old, is_fresh) == significant(&new, is_fresh)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tracking_may_be_added_to_a_config() {
        let old = "[remote \"origin\"]\n\turl = a\n[core]\n\tbare = false\n[x]\n\tpager = evil\n";
        let passes = |new: String| differs_harmlessly(old.as_bytes(), new.as_bytes(), false);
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
