//! Finds the guarded files in a folder that a container mounts, by the same rules as in a jail.
//!
//! Links are not followed. Inside the container, one leads to the container's own files or to
//! another of these, which is covered under its own name.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ravenclaws_git::{is_git_folder, read_file};
use ravenclaws_policy::paths::{Access, PathRules};
use ravenclaws_policy::pattern::PathComponents;
use ravenclaws_secrets::{FileKind, MAX_MASKED_BYTES, MaskedFile, Screen, StandInKey};

/// How many names one search looks at.
const MAX_NAMES: usize = 500_000;
/// How many paths of one mount may need a cover. Each is an option of `docker run`.
const MAX_COVERS: usize = 1000;
/// A name to join to a folder, in order to ask about the ordinary files in it.
const ANY_FILE: &str = "any file";

#[derive(Debug, thiserror::Error)]
pub enum SurveyError {
    #[error("has more than {MAX_NAMES} files, too many to search for guarded ones")]
    TooManyNames,
    #[error("has more than {MAX_COVERS} guarded files")]
    TooManyCovers,
}

/// What is mounted over a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Cover {
    /// Something that cannot be read.
    Mask,
    /// The path itself, read-only.
    ReadOnly,
    /// The path itself. The entry names it, though it lies in a read-only folder.
    Writable,
}

#[derive(Clone, Copy, PartialEq)]
pub struct CoveredPath {
    pub cover: Cover,
    pub is_folder: bool,
    /// A mount holds on to the inode, and so comes off when another file takes the name.
    inode: u64,
}

/// The inode of a folder and its time of change, which no program can set.
#[derive(Clone, Copy, PartialEq)]
struct FolderStamp(u64, i64, i64);

impl FolderStamp {
    fn of(folder: &Path) -> Option<Self> {
        let metadata = folder.symlink_metadata().ok()?;
        Some(Self(
            metadata.ino(),
            metadata.ctime(),
            metadata.ctime_nsec(),
        ))
    }
}

struct SearchedFolder {
    stamp: Option<FolderStamp>,
    /// Whether the container can write in it.
    is_writable: bool,
}

/// The guarded paths of one mount, as they were when its container was planned.
pub struct MountSurvey {
    rules: PathRules,
    screen: Screen,
    pub root: PathBuf,
    is_writable: bool,
    pub covered: BTreeMap<PathBuf, CoveredPath>,
    folders: BTreeMap<PathBuf, SearchedFolder>,
}

impl MountSurvey {
    pub fn take(
        rules: PathRules,
        key: &StandInKey,
        root: &Path,
        is_writable: bool,
    ) -> Result<Self, SurveyError> {
        let mut survey = Self {
            rules,
            screen: Screen::of_shapes(key.clone()),
            root: root.into(),
            is_writable,
            covered: BTreeMap::new(),
            folders: BTreeMap::new(),
        };
        if root.is_dir() {
            survey.covered = survey.search(vec![(root.into(), is_writable)])?;
        }
        Ok(survey)
    }

    pub fn covered_by(&self, cover: Cover) -> impl Iterator<Item = &Path> {
        let entries = self.covered.iter();
        entries
            .filter(move |(_, covered)| covered.cover == cover)
            .map(|(path, _)| path.as_path())
    }

    /// The folders between the root and the covered paths, except those that are covered too.
    fn folders_above_covers(&self) -> BTreeSet<&Path> {
        let mut folders = BTreeSet::new();
        for path in self.covered.keys() {
            for folder in path.ancestors().take_while(|folder| *folder != self.root) {
                if !self.covered.contains_key(folder) {
                    folders.insert(folder);
                }
            }
        }
        folders
    }

    /// The folders that the container could rename, and so carry a guarded path away from its guard.
    pub fn renamable_folders(&self) -> BTreeSet<&Path> {
        let mut folders = self.folders_above_covers();
        folders.retain(|path| {
            self.folders
                .get(*path)
                .is_some_and(|folder| folder.is_writable)
        });
        folders
    }

    /// A folder on the way to a covered path that may have been moved since the search. If that
    /// happened before the engine made its mounts, they are not the ones that were meant.
    pub fn moved_folder(&self) -> Option<&Path> {
        let has_changed = |path: &Path| {
            let searched = self.folders.get(path);
            searched.is_some_and(|folder| folder.stamp != FolderStamp::of(path))
        };
        // A move changes the stamps of both the folder and its parent.
        let mut folders = self.folders_above_covers().into_iter();
        folders.find(|folder| has_changed(folder) && folder.parent().is_some_and(has_changed))
    }

    /// Searches the folders that have changed, and returns a guarded path that has no cover.
    pub fn uncovered_path(&mut self) -> Option<PathBuf> {
        let mut changed = Vec::new();
        self.folders.retain(|path, folder| {
            let is_unchanged = folder.stamp == FolderStamp::of(path);
            if !is_unchanged && path.symlink_metadata().is_ok_and(|now| now.is_dir()) {
                changed.push((path.clone(), folder.is_writable));
            }
            is_unchanged
        });

        let Ok(found) = self.search(changed) else {
            return Some(self.root.clone());
        };
        for (path, covered) in found {
            if self.covered.get(&path) != Some(&covered) {
                return Some(path);
            }
        }
        None
    }

    /// Searches each of the `pending` folders, and those in them that have not been searched yet.
    /// Each comes with whether the container can write in it.
    fn search(
        &mut self,
        mut pending: Vec<(PathBuf, bool)>,
    ) -> Result<BTreeMap<PathBuf, CoveredPath>, SurveyError> {
        let mut found = BTreeMap::new();
        let mut names = 0;
        while let Some((folder, is_writable)) = pending.pop() {
            if self.folders.contains_key(&folder) {
                continue;
            }
            let stamp = FolderStamp::of(&folder);
            let Ok(entries) = folder.read_dir() else {
                // The container may run as a user who can read what we cannot.
                add_cover(&mut found, folder, Cover::Mask)?;
                continue;
            };
            self.folders
                .insert(folder, SearchedFolder { stamp, is_writable });

            for entry in entries.flatten() {
                names += 1;
                if names > MAX_NAMES {
                    return Err(SurveyError::TooManyNames);
                }
                let kind = entry.file_type();
                if kind.as_ref().is_ok_and(|kind| kind.is_symlink()) {
                    continue;
                }
                let is_folder = kind.is_ok_and(|kind| kind.is_dir());
                let path = entry.path();

                let cover = self.cover_for(&path, is_folder, is_writable);
                if is_folder && cover != Some(Cover::Mask) && self.is_worth_searching(&path) {
                    let stays_writable =
                        cover.map_or(is_writable, |cover| cover == Cover::Writable);
                    pending.push((path.clone(), stays_writable));
                }
                if let Some(cover) = cover {
                    add_cover(&mut found, path, cover)?;
                }
            }
        }
        Ok(found)
    }

    fn cover_for(&self, path: &Path, is_folder: bool, is_in_writable: bool) -> Option<Cover> {
        let rules = &self.rules;
        let file = if is_folder {
            path.join(ANY_FILE)
        } else {
            path.into()
        };
        let mut grants = rules.grants.iter();
        if rules.check(&file, Access::Read).is_err() {
            if !grants.any(|grant| grant.path.starts_with(path)) {
                return Some(Cover::Mask);
            }
            return is_in_writable.then_some(Cover::ReadOnly);
        }

        if !is_folder && self.holds_credentials(path) {
            return Some(Cover::Mask);
        }

        let is_named = grants.any(|grant| grant.write && grant.path == path);
        if !is_in_writable {
            let reopens = self.is_writable && is_named && rules.check(&file, Access::Write).is_ok();
            return reopens.then_some(Cover::Writable);
        }
        // Git obeys files in its folder that do not exist yet, such as `commondir`, and nothing can
        // be mounted over those. So the whole folder is read-only.
        let is_guarded_repository =
            is_folder && !is_named && (path.ends_with(".git") || is_git_folder(path));
        if is_guarded_repository || rules.check(&file, Access::Write).is_err() {
            return Some(Cover::ReadOnly);
        }
        None
    }

    /// Whether a jail would be shown this file with stand-ins. One that cannot be read counts.
    fn holds_credentials(&self, path: &Path) -> bool {
        let Some(kind) = FileKind::of_settings(&self.rules, path) else {
            return false;
        };
        let metadata = path.symlink_metadata();
        if !metadata.is_ok_and(|file| file.is_file() && kind.may_apply_to(file.len())) {
            return false;
        }
        match read_file(path, MAX_MASKED_BYTES) {
            Ok(content) => MaskedFile::with_secrets(&content, kind, &self.screen).is_some(),
            Err(_) => true,
        }
    }

    /// Installed packages hold no secrets, unless the config denies or protects a path in them.
    fn is_worth_searching(&self, folder: &Path) -> bool {
        let rules = &self.rules;
        if !rules.is_third_party(folder) || rules.leads_to_guarded(folder) {
            return true;
        }
        let components = PathComponents::new(folder);
        let mut denied = rules.protected_paths.denied.iter();
        denied.any(|pattern| pattern.overlaps(&components))
    }
}

fn add_cover(
    found: &mut BTreeMap<PathBuf, CoveredPath>,
    path: PathBuf,
    cover: Cover,
) -> Result<(), SurveyError> {
    // What has been removed meanwhile needs no cover.
    let Ok(metadata) = path.symlink_metadata() else {
        return Ok(());
    };
    let covered = CoveredPath {
        cover,
        is_folder: metadata.is_dir(),
        inode: metadata.ino(),
    };
    found.insert(path, covered);
    if found.len() > MAX_COVERS {
        return Err(SurveyError::TooManyCovers);
    }
    Ok(())
}
