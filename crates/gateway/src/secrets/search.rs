//! Looks through the top of the granted folders for files that may hold secrets.

use std::collections::VecDeque;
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

/// What one search has found. Folders come in the order of their depth.
#[derive(Default)]
pub(super) struct Search {
    pub folders: Vec<Watched>,
    /// The files that are known by their names, and those that programs may use.
    pub named: Vec<Watched>,
    pub sniffed: Vec<Watched>,
}

impl Search {
    pub fn run(roots: &[PathBuf], rules: &PathRules, is_usable: impl Fn(&Path) -> bool) -> Self {
        let mut search = Self::default();
        let mut pending = VecDeque::new();
        for root in roots {
            if root.is_dir() {
                pending.push_back(root.clone());
            } else if is_usable(root) {
                search.named.push(Watched::new(root.clone()));
            }
        }

        let mut entries_left = MAX_ENTRIES;
        while search.folders.len() < MAX_FOLDERS
            && entries_left > 0
            && let Some(folder) = pending.pop_front()
        {
            let is_searched = search.folders.iter().any(|seen| seen.path == folder);
            if is_searched || rules.check(&folder, Access::List).is_err() {
                continue;
            }
            search.folders.push(Watched::new(folder.clone()));
            for entry in entries_of(&folder).take(entries_left) {
                entries_left -= 1;
                let Ok(file_type) = entry.file_type() else {
                    continue;
                };
                let path = entry.path();
                if !file_type.is_dir() {
                    search.add_file(path.clone(), file_type.is_symlink(), is_usable(&path));
                } else if path.ends_with(".git") {
                    search.add_file(path.join("config"), false, false);
                } else if !UNDO
                    .rebuildable_folders
                    .iter()
                    .any(|name| path.ends_with(name))
                {
                    pending.push_back(path);
                }
            }
        }
        search
    }

    fn add_file(&mut self, path: PathBuf, is_link: bool, is_usable: bool) {
        let kind = FileKind::of(&path);
        // A jail can make a link under a settings file's name, though not under a secret file's.
        if is_link && !kind.is_some_and(|kind| kind.is_secret) {
            return;
        }
        if is_usable || kind.is_some_and(|kind| !kind.is_known_by_content()) {
            if self.named.len() < MAX_NAMED_FILES {
                self.named.push(Watched::new(path));
            }
        } else if kind.is_some() && self.sniffed.len() < MAX_SNIFFED_FILES {
            self.sniffed.push(Watched::new(path));
        }
    }
}
