//! Decides which changes to a repository's config are harmless.
//!
//! Variables that `policies/git.toml` lists may come, go and change. All others must stay as they
//! were, in their order. Remotes have rules of their own, in [`super::remotes`].

use std::collections::HashSet;

use ravenclaws_git::{ConfigEntry, parse_config};
use ravenclaws_policy::pattern::matches_any;
use ravenclaws_policy::profiles::GIT;
use ravenclaws_protocol::text::truncate;

/// The most variables that a config may have for a jail to change it.
const MAX_ENTRIES: usize = 8192;
const MAX_REPORTED_NAME_LENGTH: usize = 200;

/// Whose a repository is.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    /// A jail made it, and may set what `git init` and `git clone` set.
    Jail,
    User,
}

/// Why a config is not saved.
pub struct ConfigRefusal {
    pub why: String,
    /// What can be done without a grant.
    pub fix: String,
}

impl ConfigRefusal {
    /// `why` goes on from the name of `entry`. The value is never shown, as it can hold a login.
    pub fn of(entry: &ConfigEntry, why: &str, fix: &str) -> Self {
        let name = truncate(&entry.name, MAX_REPORTED_NAME_LENGTH);
        Self {
            why: format!("`{}` {why}", name.escape_debug()),
            fix: fix.into(),
        }
    }

    fn of_form() -> Self {
        Self {
            why: "it is not in the form that git writes".into(),
            fix: "change it with `git config`".into(),
        }
    }
}

pub const ASK_THE_USER: &str = "ask the user to make the change";

pub fn parse(text: &[u8]) -> Result<Vec<ConfigEntry>, ConfigRefusal> {
    let entries = parse_config(text).filter(|entries| entries.len() <= MAX_ENTRIES);
    entries.ok_or_else(ConfigRefusal::of_form)
}

/// Git's libraries have parsers of their own. So a new line must be one that all read alike: a
/// header alone or a variable alone, with no control character and no continuation.
pub fn require_plain_new_lines(old: &[u8], new: &[u8]) -> Result<(), ConfigRefusal> {
    let old_lines: HashSet<&[u8]> = old.split(|byte| *byte == b'\n').collect();
    for line in new.split(|byte| *byte == b'\n') {
        if old_lines.contains(line) {
            continue;
        }
        let line = line.trim_ascii();
        let backslashes = line.iter().rev().take_while(|byte| **byte == b'\\');
        let is_continued = backslashes.count() % 2 == 1;
        let has_control = line.iter().any(u8::is_ascii_control);
        let is_crowded_header = line.starts_with(b"[")
            && (!line.ends_with(b"]") || parse_config(line) != Some(Vec::new()));
        if is_continued || has_control || is_crowded_header {
            return Err(ConfigRefusal::of_form());
        }
    }
    Ok(())
}

/// Requires that the two lists differ only in harmless variables, and in those that are judged
/// elsewhere.
pub fn require_harmless(
    old: &[ConfigEntry],
    new: &[ConfigEntry],
    owner: Owner,
) -> Result<(), ConfigRefusal> {
    let is_significant = |entry: &&ConfigEntry| !is_harmless(entry, owner);
    let old: Vec<&ConfigEntry> = old.iter().filter(is_significant).collect();
    let new: Vec<&ConfigEntry> = new.iter().filter(is_significant).collect();

    let added = new.iter().find(|entry| !old.contains(entry));
    let removed = old.iter().find(|entry| !new.contains(entry));
    let index = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
    let moved = new.get(index).or(old.get(index));
    match added.or(removed).or(moved) {
        Some(entry) => Err(ConfigRefusal::of(
            entry,
            "is not among the settings that are known to run nothing and send nothing elsewhere",
            ASK_THE_USER,
        )),
        None => Ok(()),
    }
}

fn is_harmless(entry: &ConfigEntry, owner: Owner) -> bool {
    // Some values become arguments of other programs.
    if entry.text().is_some_and(is_option) {
        return false;
    }
    let has_harmless_value = GIT.harmless_values.iter().any(|(name, values)| {
        matches_any(&[name], &entry.name)
            && values
                .iter()
                .any(|value| Some(value.as_str()) == entry.text())
    });
    has_harmless_value
        || matches_any(&GIT.harmless, &entry.name)
        || matches_any(&GIT.checked, &entry.name)
        || (owner == Owner::Jail && matches_any(&GIT.new_repository, &entry.name))
}

/// Orders such as `-committerdate` have one dash too, but no program takes them for an option.
fn is_option(value: &str) -> bool {
    value.starts_with("--") && !matches!(value, "--tags" | "--no-tags")
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "[core]\n\tbare = false\n  pager=a\n\tpager = b\n[x]\n\tpager = evil\n";

    fn passes(new: &str) -> bool {
        let Ok(entries) = parse(new.as_bytes()) else {
            return false;
        };
        let old = parse_config(OLD.as_bytes()).unwrap();
        require_plain_new_lines(OLD.as_bytes(), new.as_bytes()).is_ok()
            && require_harmless(&old, &entries, Owner::User).is_ok()
    }

    #[test]
    fn harmless_variables_may_be_added() {
        for added in [
            "[branch \"fix/a\"]\n\tmerge = refs/heads/fix/a",
            "[user]\n\tname = \"Zoë O'Neil; \\\"Z\\\"\"",
            "[submodule \"a\"]\n\tupdate = rebase",
            "[branch]\n\tsort = -committerdate",
        ] {
            assert!(passes(&format!("{OLD}{added}\n")), "{added}");
        }
    }

    #[test]
    fn nothing_else_may_be_added_or_moved() {
        for added in [
            "[core]\n\tpager = evil",
            "[branch \"a\"] [core] pager = evil",
            "[branch \"a\"]\n\tmerge = a\r[core]pager=evil",
            "[branch \"a\"]\n\tmerge = a\\\n[core]pager=evil",
            "[branch \"a\"]\n\tmergeoptions = -sevil",
            "[submodule \"a\"]\n\tupdate = !evil",
            "[merge \"a\"]\n\tdriver = evil",
            "[rebase]\n\tinstructionFormat = %nexec evil",
        ] {
            assert!(!passes(&format!("{OLD}{added}\n")), "{added}");
        }
        assert!(!passes(&OLD.replace("[x]", "[x]\n[core]")));
        assert!(!passes(
            &OLD.replace("  pager=a\n\tpager = b", "\tpager = b\n  pager=a")
        ));
        assert!(passes(&OLD.replace("  pager=a", "\tpager = a")));
    }
}
