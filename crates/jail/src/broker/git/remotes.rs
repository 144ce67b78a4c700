//! Decides which changes to a repository's remotes are harmless.
//!
//! A jail may add remotes, and change or remove those. It must not change where the user's own
//! `git push` and `git pull` go. So the user's remotes keep their names and their repositories,
//! and no branch comes to follow a jail's remote while the user has one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ravenclaws_git::ConfigEntry;
use ravenclaws_policy::pattern::matches_any;
use ravenclaws_provenance::AddedUrls;

use super::config_diff::{ASK_THE_USER, ConfigRefusal, Owner};
use super::remote_url::{RemoteUrl, is_same_repository};

pub const REMOTE_URLS: [&str; 2] = ["remote.*.url", "remote.*.pushurl"];
const SUBMODULE_URL: &str = "submodule.*.url";
/// The variables that name the remote for a command that is given none.
const DEFAULTS: [&str; 3] = [
    "branch.*.remote",
    "branch.*.pushremote",
    "remote.pushdefault",
];
/// The remote that git falls back on.
const ORIGIN: &str = "origin";
/// The name by which a branch follows another branch of the same repository.
const THIS_REPOSITORY: &str = ".";
/// After this long, the user may have come to rely on a first remote that a jail added.
const TIME_TO_CORRECT: Duration = Duration::from_secs(3600);

const USERS_REMOTE_FIX: &str = "add a remote with another name, ask the user to make the change";
const JAILS_REMOTE_FIX: &str = "name the remote in each command (`--no-track`, and `git push` without `-u`), \
                                ask the user to record it with `ravenclaws trust`";

fn is_url(entry: &ConfigEntry) -> bool {
    matches_any(&REMOTE_URLS, &entry.name) || matches_any(&[SUBMODULE_URL], &entry.name)
}

fn has_same_repository(left: &ConfigEntry, right: &ConfigEntry) -> bool {
    let urls = left.text().zip(right.text());
    urls.is_some_and(|(left, right)| is_same_repository(left, right))
}

/// For each remote's name, the entries with its URLs.
type Remotes<'a> = BTreeMap<&'a str, Vec<&'a ConfigEntry>>;

fn remotes_in(entries: &[ConfigEntry]) -> Remotes<'_> {
    let mut remotes = Remotes::new();
    for entry in entries {
        if matches_any(&REMOTE_URLS, &entry.name)
            && let Some(name) = entry.subsection()
        {
            remotes.entry(name).or_default().push(entry);
        }
    }
    remotes
}

fn has_fetch_url(remotes: &Remotes<'_>, name: &str) -> bool {
    let mut entries = remotes.get(name).into_iter().flatten();
    entries.any(|entry| entry.name.ends_with(".url"))
}

fn defaults_in(entries: &[ConfigEntry]) -> impl Iterator<Item = &ConfigEntry> {
    let all = entries.iter();
    all.filter(|entry| matches_any(&DEFAULTS, &entry.name))
}

/// One change of a config, and what is known of the URLs in it.
pub struct RemoteChange<'a> {
    pub old: &'a [ConfigEntry],
    pub new: &'a [ConfigEntry],
    pub owner: Owner,
    pub added: &'a AddedUrls,
    /// The URLs that `init` or `trust` has recorded for the project.
    pub recorded: &'a [String],
    pub is_submodule: bool,
}

impl<'a> RemoteChange<'a> {
    pub fn require_harmless(&self) -> Result<(), ConfigRefusal> {
        self.require_plain_urls()?;
        self.require_plain_names()?;
        if self.owner == Owner::Jail {
            return Ok(());
        }
        let users = self.users_remotes();
        let remotes = remotes_in(self.new);
        self.require_users_remotes_kept(&users, &remotes)?;
        self.require_defaults_stay_with_user(&users, &remotes)?;
        self.require_own_tracking_refs(&users)
    }

    /// The remotes of the old config that the user has added, recorded or had time to rely on.
    pub fn users_remotes(&self) -> Remotes<'a> {
        let mut followed: BTreeSet<&str> = defaults_in(self.old)
            .filter_map(ConfigEntry::text)
            .collect();
        followed.insert(ORIGIN);

        let mut remotes = remotes_in(self.old);
        remotes.retain(|name, entries| {
            entries.iter().any(|entry| {
                let url = entry.text().unwrap_or_default();
                let age = self.added.age_of(&entry.name, url);
                age.is_none_or(|age| followed.contains(name) && age > TIME_TO_CORRECT)
            })
        });
        remotes
    }

    fn is_recorded(&self, url: &str) -> bool {
        let mut recorded = self.recorded.iter();
        recorded.any(|known| is_same_repository(known, url))
    }

    /// The URLs that the change adds. Another address for a remote of the user's is none of them.
    pub fn added_urls(&self) -> Vec<&'a ConfigEntry> {
        let users = self.users_remotes();
        let mut added: Vec<_> = self.new_entries().filter(|entry| is_url(entry)).collect();
        added.retain(|entry| {
            let mut known = users.values().flatten();
            !known.any(|old| old.name == entry.name && has_same_repository(old, entry))
        });
        added
    }

    fn new_entries(&self) -> impl Iterator<Item = &'a ConfigEntry> {
        self.new.iter().filter(|entry| !self.old.contains(entry))
    }

    fn require_plain_urls(&self) -> Result<(), ConfigRefusal> {
        for entry in self.new_entries().filter(|entry| is_url(entry)) {
            if RemoteUrl::parse(entry.text().unwrap_or_default()).is_none() {
                let why = "is not a path, or a plain https, http, ssh or git URL";
                return Err(ConfigRefusal::of(entry, why, ASK_THE_USER));
            }
            // The record of added URLs is by name, so every reader must see the same name.
            let needs_escape = |c: char| c.is_control() || "\"\\\u{fffd}".contains(c);
            if entry.name.contains(needs_escape) {
                let why = "has a name that needs escapes";
                return Err(ConfigRefusal::of(entry, why, ASK_THE_USER));
            }
        }
        Ok(())
    }

    /// `git fetch --all` puts the name of every remote on a command line, even of one with no URL.
    fn require_plain_names(&self) -> Result<(), ConfigRefusal> {
        let old_remotes = remotes_in(self.old);
        for entry in self.new_entries() {
            let name = if matches_any(&["remote.*.*"], &entry.name) {
                entry.subsection()
            } else if matches_any(&DEFAULTS, &entry.name) && entry.text() != Some(THIS_REPOSITORY) {
                entry.text()
            } else {
                continue;
            };
            if !name.is_some_and(|name| is_remote_name(name) || old_remotes.contains_key(name)) {
                let why = "names a remote with more than letters, digits, `-`, `_` and `.`";
                return Err(ConfigRefusal::of(
                    entry,
                    why,
                    "add a remote with a plain name",
                ));
            }
        }
        Ok(())
    }

    /// Git takes the name of a remote that is gone for a path, and a push there runs the hooks of
    /// whatever has that path.
    fn require_users_remotes_kept(
        &self,
        users: &Remotes<'_>,
        remotes: &Remotes<'_>,
    ) -> Result<(), ConfigRefusal> {
        let why = "belongs to a remote of the user's, and says where their own pushes and pulls go";
        for (name, old_urls) in users {
            let new_urls = remotes.get(name).map_or(&[][..], Vec::as_slice);
            let old_names = old_urls.iter().map(|entry| &entry.name);
            if !old_names.eq(new_urls.iter().map(|entry| &entry.name)) {
                let changed = new_urls.iter().find(|entry| !old_urls.contains(entry));
                let entry = changed.unwrap_or(&old_urls[0]);
                return Err(ConfigRefusal::of(entry, why, USERS_REMOTE_FIX));
            }
            for (old, new) in old_urls.iter().zip(new_urls) {
                let url = new.text().unwrap_or_default();
                let is_kept = old == new
                    || has_same_repository(old, new)
                    // `git submodule sync` follows a `.gitmodules` that the user has recorded.
                    || (self.is_submodule && self.is_recorded(url));
                if !is_kept {
                    return Err(ConfigRefusal::of(new, why, USERS_REMOTE_FIX));
                }
            }
        }
        Ok(())
    }

    fn require_defaults_stay_with_user(
        &self,
        users: &Remotes<'_>,
        remotes: &Remotes<'_>,
    ) -> Result<(), ConfigRefusal> {
        let old_remotes = remotes_in(self.old);
        let leads_to_user = |name: &str| {
            let mut urls = remotes.get(name).into_iter().flatten();
            users.is_empty()
                || users.contains_key(name)
                || urls.all(|url| {
                    users
                        .values()
                        .flatten()
                        .any(|known| has_same_repository(known, url))
                })
        };
        let why = "would send the user's own pushes and pulls to a remote that a command added";

        for entry in defaults_in(self.new) {
            let name = entry.text().unwrap_or_default();
            let is_unchanged =
                self.old.contains(entry) && old_remotes.get(name) == remotes.get(name);
            if is_unchanged || (name == THIS_REPOSITORY && !remotes.contains_key(name)) {
                continue;
            }
            if !has_fetch_url(remotes, name) {
                let why = "would name no remote, and git would take it for a path";
                let fix = "add that remote first, or stop the branch from following it with `git branch --unset-upstream`";
                return Err(ConfigRefusal::of(entry, why, fix));
            }
            if !leads_to_user(name) {
                return Err(ConfigRefusal::of(entry, why, JAILS_REMOTE_FIX));
            }
        }

        if let Some(origin) = remotes.get(ORIGIN)
            && old_remotes.get(ORIGIN) != Some(origin)
            && !leads_to_user(ORIGIN)
        {
            return Err(ConfigRefusal::of(origin[0], why, USERS_REMOTE_FIX));
        }
        Ok(())
    }

    /// A fetch must not write the user's branches, nor those of another of the user's remotes.
    fn require_own_tracking_refs(&self, users: &Remotes<'_>) -> Result<(), ConfigRefusal> {
        for entry in self.new_entries() {
            if !matches_any(&["remote.*.fetch"], &entry.name) {
                continue;
            }
            let refspec = entry.text().unwrap_or_default();
            let Some((_, destination)) = refspec.rsplit_once(':') else {
                continue;
            };
            let tracked = destination.strip_prefix("refs/remotes/");
            let remote = tracked.and_then(|rest| rest.split_once('/'));
            let is_own = remote.is_some_and(|(name, _)| {
                is_remote_name(name)
                    && (entry.subsection() == Some(name) || !users.contains_key(name))
            });
            if !is_own {
                let why = "would fetch into refs that are not that remote's own";
                let fix = "give the refspec to `git fetch` itself";
                return Err(ConfigRefusal::of(entry, why, fix));
            }
        }
        Ok(())
    }
}

/// Whether `name` can pass neither for a URL, nor for an option, nor for a part of another name.
fn is_remote_name(name: &str) -> bool {
    name.starts_with(char::is_alphanumeric)
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "-_.".contains(c))
}
