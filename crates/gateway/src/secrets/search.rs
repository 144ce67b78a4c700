//! Looks through the top of the granted folders for files that may hold secrets.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ravenclaws_policy::paths::{Access, PathRules};
use ravenclaws_policy::profiles::UNDO;
use ravenclaws_secrets::FileKind;
use ravenclaws_sys::files::entries_of;

const MAX_FOLDERS: usize = 256;
const MAX_ENTRIES: usize = 10_000;
const MAX_NAMED_FILES: usize = 128;
/// How many files are looked into whose name does not say that they hold a secret.
const MAX_SNIFFED_FILES: usize = 64;

/// A path, and what changes when the file or the folder there does.
#[derive(Clone, PartialEq)]
pub(super) struct Watched {
    pub path: PathBuf,
    stamp: Option<(u64, u64, i64, i64)>,
}

impl Watched {
    pub fn new(path: PathBuf) -> Self {
        let stamp = stamp_of(&path);
        Self { path, stamp }
    }

    pub fn has_changed(&self) -> bool {
        stamp_of(&self.path) != self.stamp
    }
}

fn stamp_of(path: &Path) -> Option<(u64, u64, i64, i64)> {
    let stamp = |file: Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    path.metadata().ok().map(stamp)
}

/// The entries of one folder that matter to a search.
#[derive(Clone)]
struct Listing {
    folder: Watched,
    entry_count: usize,
    subfolders: Vec<PathBuf>,
    named: Vec<PathBuf>,
    sniffed: Vec<PathBuf>,
}

/// What one search has found.
#[derive(Default)]
pub(super) struct Search {
    /// In the order of their depth.
    listings: Vec<Listing>,
    /// The files that are known by their names, and those that programs may use.
    pub named: Vec<Watched>,
    pub sniffed: Vec<Watched>,
}

impl Search {
    /// Searches again. A folder that has not changed since this search is not listed again.
    pub fn repeat(
        &self,
        roots: &[PathBuf],
        rules: &PathRules,
        is_usable: impl Fn(&Path) -> bool,
    ) -> Self {
        let mut search = Self::default();
        let mut pending = VecDeque::new();
        for root in roots {
            if root.is_dir() {
                pending.push_back(root.clone());
            } else if is_usable(root) {
                search.named.push(Watched::new(root.clone()));
            }
        }

        let earlier: HashMap<&Path, &Listing> = self
            .listings
            .iter()
            .map(|listing| (listing.folder.path.as_path(), listing))
            .collect();
        let mut searched = HashSet::new();
        let mut entries_left = MAX_ENTRIES;
        while search.listings.len() < MAX_FOLDERS
            && entries_left > 0
            && let Some(folder) = pending.pop_front()
        {
            if !searched.insert(folder.clone()) {
                continue;
            }
            let listing = match earlier.get(folder.as_path()) {
                Some(&listing) if !listing.folder.has_changed() => listing.clone(),
                _ if rules.check(&folder, Access::List).is_err() => continue,
                _ => Listing::read(folder, entries_left, &is_usable),
            };
            entries_left = entries_left.saturating_sub(listing.entry_count);
            pending.extend(listing.subfolders.iter().cloned());
            add_up_to(MAX_NAMED_FILES, &mut search.named, &listing.named);
            add_up_to(MAX_SNIFFED_FILES, &mut search.sniffed, &listing.sniffed);
            search.listings.push(listing);
        }
        search
    }

    /// Whether the first folder, or a file that is known by its name, has changed.
    pub fn has_changed_at_top(&self) -> bool {
        let top = self.listings.first().map(|listing| &listing.folder);
        top.into_iter().chain(&self.named).any(Watched::has_changed)
    }
}

fn add_up_to(max_files: usize, files: &mut Vec<Watched>, paths: &[PathBuf]) {
    let room = max_files.saturating_sub(files.len());
    files.extend(paths.iter().take(room).cloned().map(Watched::new));
}

impl Listing {
    fn read(folder: PathBuf, max_entries: usize, is_usable: impl Fn(&Path) -> bool) -> Self {
        let mut listing = Self {
            folder: Watched::new(folder.clone()),
            entry_count: 0,
            subfolders: Vec::new(),
            named: Vec::new(),
            sniffed: Vec::new(),
        };
        for entry in entries_of(&folder).take(max_entries) {
            listing.entry_count += 1;
            let Ok(file_type) = entry.file_type() else {
                continue;
            };
            let path = entry.path();
            if !file_type.is_dir() {
                let is_usable = is_usable(&path);
                listing.add_file(path, file_type.is_symlink(), is_usable);
            } else if path.ends_with(".git") {
                listing.named.push(path.join("config"));
            } else if !UNDO
                .rebuildable_folders
                .iter()
                .any(|name| path.ends_with(name))
            {
                listing.subfolders.push(path);
            }
        }
        listing
    }

    fn add_file(&mut self, path: PathBuf, is_link: bool, is_usable: bool) {
        let kind = FileKind::of(&path);
        // A jail can make a link under a settings file's name, though not under a secret file's.
        if is_link && !kind.is_some_and(|kind| kind.is_secret) {
            return;
        }
        if is_usable || kind.is_some_and(|kind| !kind.is_known_by_content()) {
            self.named.push(path);
        } else if kind.is_some() {
            self.sniffed.push(path);
        }
    }
}
