//! The kinds of file whose secrets are known by where they stand.
//!
//! A jail asks for the kind of each file that it opens, so most names are ruled out by comparing a
//! few bytes.

use std::path::Path;

use memchr::memmem;
use ravenclaws_policy::paths::{GrantOrigin, PathRefusal, PathRules};
use ravenclaws_policy::pattern::wildcard_matches;
use serde::Deserialize;

use crate::profile::PROFILE;

/// A larger file is not given stand-ins.
pub const MAX_MASKED_BYTES: u64 = 8 << 20;
/// A file that is known only by what it holds is looked into up to this size.
const MAX_SNIFFED_BYTES: u64 = 32 << 10;

/// A `[[file]]` table of `policies/secrets.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileKind {
    names: Vec<NamePattern>,
    #[serde(default)]
    except: Vec<NamePattern>,
    #[serde(default)]
    holding: Vec<String>,
    pub(crate) syntax: Syntax,
    pub(crate) hides: Hiding,
    /// Whether the path rules refuse such a file, so that only programs see it.
    #[serde(default, rename = "secret")]
    pub is_secret: bool,
    /// Whether git reads the file as its settings, and not as something to commit.
    #[serde(default, rename = "read_by_git")]
    pub is_read_by_git: bool,
    /// Whether the proxy puts the file's credentials in, so that its stand-ins explain no failure.
    #[serde(default, rename = "proxied")]
    pub is_proxied: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Syntax {
    Lines,
    Json,
    Pem,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Hiding {
    Credentials,
    Random,
    All,
}

/// The end of a path. Its last name has at most one `*`.
#[derive(Deserialize)]
#[serde(from = "String")]
struct NamePattern {
    /// The last name up to its `*`, or all of it.
    start: String,
    /// What follows the `*`, if there is one.
    end: Option<String>,
    /// A pattern for the whole path, if folders are named too.
    whole: Option<String>,
}

impl From<String> for NamePattern {
    fn from(text: String) -> Self {
        let mut name_parts = last_name(&text).split('*').map(String::from);
        Self {
            start: name_parts.next().unwrap_or_default(),
            end: name_parts.next(),
            whole: text.contains('/').then(|| format!("*/{text}")),
        }
    }
}

impl NamePattern {
    fn matches(&self, path: &str, name: &str) -> bool {
        let has_name = match &self.end {
            Some(end) => name.ends_with(end) && name.starts_with(&self.start),
            None => name == self.start,
        };
        match &self.whole {
            Some(whole) => has_name && wildcard_matches(whole, path),
            None => has_name,
        }
    }
}

fn last_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl FileKind {
    /// The kind that `path` names, whatever the policy.
    pub fn of(path: &Path) -> Option<&'static Self> {
        let lower_case = path.to_string_lossy().to_ascii_lowercase();
        let mut endings = PROFILE.backups.endings.iter();
        let original = endings.find_map(|ending| lower_case.strip_suffix(ending));
        let path = original.unwrap_or(&lower_case);

        let name = last_name(path);
        let matches = |pattern: &NamePattern| pattern.matches(path, name);
        let mut kinds = PROFILE.files.iter();
        kinds.find(|kind| kind.names.iter().any(matches) && !kind.except.iter().any(matches))
    }

    /// The kind of `.env`.
    pub fn of_environment() -> Option<&'static Self> {
        Self::of(Path::new(".env"))
    }

    /// The kind of a secret file, if programs are shown it with stand-ins.
    pub fn of_refused(path: &Path, why: &PathRefusal) -> Option<&'static Self> {
        match why {
            // `.env` is often a link. In that syntax, any other secret is hidden line by line.
            _ if why.is_for_linked_secret() => Self::of_environment(),
            PathRefusal::Secret(_) => Self::of(path).filter(|kind| kind.is_secret),
            _ => None,
        }
    }

    /// The kind of a file that `rules` let a tool read, if that gets stand-ins.
    pub fn of_settings(rules: &PathRules, path: &Path) -> Option<&'static Self> {
        let kind = Self::of(path)?;
        if kind.is_secret || is_shown_as_is(rules, path) {
            return None;
        }
        Some(kind)
    }

    /// Whether the name alone does not say that a file is of this kind.
    pub fn is_known_by_content(&self) -> bool {
        !self.holding.is_empty()
    }

    /// Whether a file of this name and size has to be looked into.
    pub fn may_apply_to(&self, size: u64) -> bool {
        size > 0 && (!self.is_known_by_content() || size <= MAX_SNIFFED_BYTES)
    }

    pub(crate) fn applies_to(&self, content: &[u8]) -> bool {
        let is_held = |text: &String| memmem::find(content, text.as_bytes()).is_some();
        self.may_apply_to(content.len() as u64)
            && (!self.is_known_by_content() || self.holding.iter().any(is_held))
    }

    /// Whether comments, and lines that are no settings, are hidden too.
    pub(crate) fn hides_free_text(&self) -> bool {
        self.is_secret && self.syntax == Syntax::Lines
    }
}

impl PartialEq for FileKind {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// Whether the file at `path` gets no stand-ins, whatever it holds: it is the jail's own, it is an
/// installed package's, or it is granted as it is.
pub fn is_shown_as_is(rules: &PathRules, path: &Path) -> bool {
    is_granted_as_is(rules, path) || rules.is_private(path) || rules.is_third_party(path)
}

/// Whether an allowlist names this very file, so that even results show all that it holds.
pub fn is_granted_as_is(rules: &PathRules, path: &Path) -> bool {
    let mut grants = rules.grants.iter();
    grants.any(|grant| grant.origin == GrantOrigin::Named && grant.path == path)
}
