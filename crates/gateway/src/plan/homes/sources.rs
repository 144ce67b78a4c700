//! Finds the folders that hold dependencies' sources, and no credentials.

use std::env;
use std::path::{Path, PathBuf};

use ravenclaws_policy::pattern::wildcard_matches;
use ravenclaws_policy::profiles::{FOLDERS, SourceStore};
use ravenclaws_sys::files::entries_of;
use ravenclaws_sys::paths;

use crate::jail::{HomeFiles, PrivateFolders};
use crate::plan::Planner;

/// The user's stores hold the packages of all projects. They are for an agent that works on the
/// project and may fetch those packages anyway.
fn may_read_sources(planner: &Planner) -> bool {
    planner.config.allow_registries && planner.has_lasting_home()
}

/// The real paths of the system's, the user's and the toolchains' folders of sources.
pub fn find(planner: &Planner) -> Vec<PathBuf> {
    if !may_read_sources(planner) {
        return Vec::new();
    }
    let listed = &FOLDERS.sources;
    let mut candidates: Vec<PathBuf> = listed.system.iter().map(PathBuf::from).collect();
    for store in &listed.store {
        candidates.push(users_store(planner, store));
    }
    for folder in &planner.search_path {
        if folder.ends_with("bin")
            && let Some(prefix) = folder.parent()
            && !planner.places.is_too_wide(prefix)
        {
            for pattern in &listed.beside_programs {
                candidates.extend(matching(&prefix.join(pattern)));
            }
        }
    }

    let mut found: Vec<PathBuf> = Vec::new();
    for folder in candidates.iter().filter_map(|it| vetted(planner, it)) {
        if !found.iter().any(|outer| folder.starts_with(outer)) {
            found.push(folder);
        }
    }
    found
}

/// The real path of `folder`, unless it is missing or could be a link that a tool has put there.
fn vetted(planner: &Planner, folder: &Path) -> Option<PathBuf> {
    let real = folder.canonicalize().ok()?;
    let is_safe =
        !planner.places.is_too_wide(&real) && !folder.ancestors().any(|it| planner.is_writable(it));
    is_safe.then_some(real)
}

/// The paths that match `pattern`, whose last name may have a `*`.
fn matching(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    if !name.contains('*') {
        return vec![pattern.into()];
    }
    entries_of(pattern.parent().unwrap_or(pattern))
        .filter(|entry| wildcard_matches(&name, &entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect()
}

fn users_store(planner: &Planner, store: &SourceStore) -> PathBuf {
    let moved = store.variable.as_ref().and_then(env::var_os);
    let root = match moved.map(PathBuf::from) {
        Some(root) if root.is_absolute() => root,
        _ => planner.places.home.join(&store.root),
    };
    paths::normalize(&root.join(&store.part))
}

/// A store that builds in the jail fill for themselves, in the jail's cache.
pub struct CachedStore {
    /// Its usual path from the home folder.
    pub usual: PathBuf,
    own: PathBuf,
    users: PathBuf,
}

impl CachedStore {
    pub fn all(planner: &Planner, cache: &Path) -> Vec<Self> {
        let mut all = Vec::new();
        for store in &FOLDERS.sources.store {
            if let Some(in_cache) = &store.in_cache
                && may_read_sources(planner)
            {
                all.push(Self {
                    usual: Path::new(&store.root)
                        .join(&store.part)
                        .components()
                        .collect(),
                    own: cache.join(in_cache),
                    users: users_store(planner, store),
                });
            }
        }
        all
    }

    /// The jail's own store, or the user's until the jail has one.
    pub fn current(&self) -> &Path {
        if !self.own.exists() && self.users.exists() {
            return &self.users;
        }
        &self.own
    }
}

/// Makes `~/.cargo/registry/src` and its like lead to the sources.
pub fn link_stores(contents: &mut HomeFiles, planner: &Planner, private: &PrivateFolders) {
    let home = private.home();
    for store in CachedStore::all(planner, &private.cache) {
        let link = home.join(&store.usual);
        // A grant of the user's comes first.
        if contents
            .links
            .iter()
            .any(|(granted, _)| link.starts_with(granted))
        {
            continue;
        }
        contents.links.push((link.clone(), store.current().into()));
        contents.later_targets.push((link, store.own));
    }
}
