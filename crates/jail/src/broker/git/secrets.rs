//! Secret files that a repository tracks.
//!
//! Git reads a copy of its index in which these files are marked skip-worktree, and the marks are
//! taken out of each index that git writes. A secret file that differs from its entry is reported,
//! because git passes over it in silence. One that has moved with its directory is shown to git at
//! its new path, so that a commit records the move.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ignore::WalkBuilder;
use nix::errno::Errno;
use nix::fcntl::{OFlag, readlinkat};
use nix::sys::stat::Mode;
use ravenclaws_git::{
    EntryUpdate, GitIndex, IndexEntry, MAX_INDEX_BYTES, gitignore_line, is_blob_id,
};
use ravenclaws_policy::paths::Access;
use ravenclaws_protocol::lock;

use super::files::{MAX_SMALL_FILE_BYTES, read_file, write_and_close};
use super::process::{is_git, runs_git_command, work_tree_of};
use crate::broker::caller::CallingThread;
use crate::broker::guarded::{is_own_file, patterns_for_own_files};
use crate::broker::operation::FinalLink;
use crate::broker::policy::{JailPolicy, path_for_report};
use crate::broker::resolve::{ResolvedPath, resolve_for_helper};
use crate::broker::settings::{is_withheld_from_git, patterns_for_withheld_files};
use crate::broker::stand_in;
use crate::spec::Violation;

/// How many files and directories of the work tree are searched for a secret file that has moved.
const MAX_SEARCHED_PATHS: usize = 200_000;

/// The secret files in the indexes that git has read in this jail.
#[derive(Default)]
pub struct TrackedSecrets {
    /// The object id that the index has for each file, by the file's absolute path.
    object_ids: Mutex<HashMap<PathBuf, Vec<u8>>>,
    /// The new paths of the files that have moved, from the top of the work tree.
    moved: Mutex<HashSet<PathBuf>>,
}

/// The name and the object id of an entry in the index.
struct TrackedFile {
    name: PathBuf,
    object_id: Vec<u8>,
}

impl TrackedFile {
    fn new(entry: &IndexEntry<'_>) -> Self {
        Self {
            name: entry.name.to_owned(),
            object_id: entry.object_id.to_vec(),
        }
    }

    /// Whether `other` has the same content and the same last component.
    fn is_copy_of(&self, other: &Self) -> bool {
        self.name.file_name() == other.name.file_name() && self.object_id == other.object_id
    }
}

/// How a file in the work tree compares with its entry in the index.
#[derive(PartialEq)]
enum WorkTreeStatus {
    Unchanged,
    Modified,
    Missing,
}

impl TrackedSecrets {
    /// What git is to read in place of its index or its global ignore file. Returns `None` if the
    /// caller is to read `target` itself.
    pub fn stand_in_for_git_file(
        &self,
        policy: &JailPolicy,
        caller: CallingThread,
        target: &ResolvedPath,
    ) -> nix::Result<Option<OwnedFd>> {
        let is_index = target.is_named("index");
        let is_ignore_file =
            target.is_named("ignore") && target.path.ends_with(".config/git/ignore");
        if !(is_index || is_ignore_file) || !target.is_regular_file() || !is_git(caller) {
            return Ok(None);
        }
        if is_index {
            return self.marked_index(policy, caller, target);
        }

        let is_tracked = |path: &Path| lock(&self.object_ids).contains_key(path);
        let mut patterns = read_file(target, MAX_INDEX_BYTES)?;
        patterns.extend(patterns_for_withheld_files(policy, caller, is_tracked).as_bytes());
        patterns.extend(patterns_for_own_files(policy, caller).as_bytes());
        patterns.extend(self.patterns_for_moved_files().as_bytes());
        Ok(Some(stand_in::imitating(target, &patterns)?))
    }

    /// Opens a secret file for git, if it holds just what the repository already has. Git could
    /// read the same content from the repository.
    pub fn open_for_git(&self, policy: &JailPolicy, target: &ResolvedPath) -> nix::Result<OwnedFd> {
        let object_id = lock(&self.object_ids).get(&target.path).cloned();
        let content = read_file(target, MAX_SMALL_FILE_BYTES);
        if let Some(object_id) = object_id
            && let Ok(content) = content
            && is_blob_id(&object_id, &content)
        {
            return stand_in::imitating(target, &content);
        }

        // This reports why the file may not be read.
        policy.require(&target.path, Access::Read)?;
        Err(Errno::EACCES)
    }

    /// Call this before `new` is renamed to `old`. If that is git replacing its index, this takes
    /// the broker's skip-worktree marks out of `new`, and leaves the user's own.
    pub fn unmark_new_index(
        &self,
        policy: &JailPolicy,
        caller: CallingThread,
        new: &ResolvedPath,
        old: &ResolvedPath,
    ) -> nix::Result<()> {
        if !old.is_named("index") || lock(&self.object_ids).is_empty() || !is_git(caller) {
            return Ok(());
        }
        let Some(index) = read_index(new)? else {
            return Ok(());
        };
        let work_tree = work_tree_of(caller)?;
        let marked_by_user = skip_worktree_names(old)?;

        let unmarked = index.rewrite(|entry| {
            let mut update = EntryUpdate {
                skip_worktree: entry.is_skip_worktree(),
                smudge: false,
            };
            if !entry.is_skip_worktree() || marked_by_user.contains(entry.name) {
                return update;
            }
            let path = work_tree.join(entry.name);
            if !policy.is_secret(&path) && !lock(&self.object_ids).contains_key(&path) {
                return update;
            }

            update.skip_worktree = false;
            // Git did not look at this file when it had the chance. Going by size and time alone,
            // it could later take an edited file for an unchanged one.
            if work_tree_status(policy, &path, entry) == WorkTreeStatus::Modified {
                report_skipped(policy, &path);
                update.smudge = true;
            }
            update
        });

        let unmarked = unmarked.ok_or(Errno::EIO)?;
        let file = new.open(OFlag::O_WRONLY | OFlag::O_TRUNC, Mode::empty())?;
        write_and_close(file, &unmarked)
    }

    /// If the index tracks secret files, a copy of it in which they are marked skip-worktree.
    fn marked_index(
        &self,
        policy: &JailPolicy,
        caller: CallingThread,
        target: &ResolvedPath,
    ) -> nix::Result<Option<OwnedFd>> {
        let Some(index) = read_index(target)? else {
            return Ok(None);
        };
        let is_adding = runs_git_command(caller, "add");
        let skipped = self.names_to_skip(policy, &index, &work_tree_of(caller)?, is_adding);

        // `git rm -r` would pass over a marked file in silence. Without the mark, the file is
        // untracked as the user asked, or else its removal is refused.
        if skipped.is_empty() || runs_git_command(caller, "rm") {
            return Ok(None);
        }

        let marked = index.rewrite(|entry| EntryUpdate {
            skip_worktree: entry.is_skip_worktree() || skipped.contains(entry.name),
            smudge: false,
        });
        let Some(marked) = marked else {
            return Ok(None);
        };
        // The copy needs the real index's time, which git compares with the times of the entries.
        Ok(Some(stand_in::imitating(target, &marked)?))
    }

    /// The names in `index` that git is to skip: those of secret files that have not moved, and of our
    /// own that are modified. This reports the files that are modified or gone, and records the ones that have moved.
    fn names_to_skip(
        &self,
        policy: &JailPolicy,
        index: &GitIndex,
        work_tree: &Path,
        is_adding: bool,
    ) -> HashSet<PathBuf> {
        let mut names = HashSet::new();
        let mut unchanged = Vec::new();
        let mut missing = Vec::new();
        index.visit_entries(|entry| {
            let path = work_tree.join(entry.name);
            if !policy.is_secret(&path) && !is_withheld_from_git(policy, &path) {
                if is_own_file(policy, &path)
                    && work_tree_status(policy, &path, entry) == WorkTreeStatus::Modified
                {
                    if is_adding {
                        policy.report(Violation::OwnFileSkipped {
                            path: path_for_report(&path),
                        });
                    }
                    names.insert(entry.name.to_owned());
                    lock(&self.object_ids).insert(path, entry.object_id.to_vec());
                }
                return;
            }
            names.insert(entry.name.to_owned());
            lock(&self.object_ids).insert(path.clone(), entry.object_id.to_vec());

            // The user has told git to ignore changes to this file.
            if entry.is_skip_worktree() || entry.is_assume_valid() {
                return;
            }
            match work_tree_status(policy, &path, entry) {
                WorkTreeStatus::Unchanged => unchanged.push(TrackedFile::new(entry)),
                WorkTreeStatus::Modified => report_skipped(policy, &path),
                WorkTreeStatus::Missing => missing.push(TrackedFile::new(entry)),
            }
        });
        if missing.is_empty() {
            return names;
        }

        let untracked = untracked_secrets(policy, work_tree, &names);
        for file in missing {
            if unchanged.iter().any(|other| other.is_copy_of(&file)) {
                // The file has moved, and its new path has been added already.
                names.remove(&file.name);
            } else if let Some(new_path) = find_new_path(policy, &file, &untracked, work_tree) {
                names.remove(&file.name);
                let new_name = new_path.strip_prefix(work_tree).unwrap_or(new_path);
                lock(&self.moved).insert(new_name.to_owned());
                lock(&self.object_ids).insert(new_path.clone(), file.object_id);
            } else {
                report_skipped(policy, &work_tree.join(file.name));
            }
        }
        names
    }

    /// Negated patterns for git's ignore file, which let git see the secret files that have moved.
    fn patterns_for_moved_files(&self) -> String {
        let mut patterns = String::new();
        for name in lock(&self.moved).iter() {
            patterns.push_str(&gitignore_line("!/", name));
        }
        patterns
    }
}

/// Returns `None` if the file is missing, or is not an index.
fn read_index(target: &ResolvedPath) -> nix::Result<Option<GitIndex>> {
    Ok(GitIndex::parse(read_file(target, MAX_INDEX_BYTES)?))
}

fn skip_worktree_names(index_file: &ResolvedPath) -> nix::Result<HashSet<PathBuf>> {
    let mut names = HashSet::new();
    if let Some(index) = read_index(index_file)? {
        index.visit_entries(|entry| {
            if entry.is_skip_worktree() {
                names.insert(entry.name.to_owned());
            }
        });
    }
    Ok(names)
}

fn report_skipped(policy: &JailPolicy, path: &Path) {
    if is_own_file(policy, path) && !is_withheld_from_git(policy, path) {
        return;
    }
    policy.report(Violation::Skipped {
        path: path_for_report(path),
    });
}

fn work_tree_status(policy: &JailPolicy, path: &Path, entry: &IndexEntry<'_>) -> WorkTreeStatus {
    let Ok(file) = resolve_for_helper(&policy.rules, path, FinalLink::NoFollow) else {
        return WorkTreeStatus::Missing;
    };
    let Some(stat) = &file.stat else {
        return WorkTreeStatus::Missing;
    };

    // The stat data comes first, because filters and line endings can make an untouched file differ
    // from its blob.
    if entry.matches_stat(stat) || matches_blob(&file, entry.object_id) {
        WorkTreeStatus::Unchanged
    } else {
        WorkTreeStatus::Modified
    }
}

/// The blob of a symbolic link holds the link's text.
fn matches_blob(file: &ResolvedPath, object_id: &[u8]) -> bool {
    if !file.is_symlink() {
        return has_content(file, object_id);
    }
    let Ok(name) = file.entry_name() else {
        return false;
    };
    readlinkat(&file.anchor, name).is_ok_and(|text| is_blob_id(object_id, text.as_bytes()))
}

fn has_content(file: &ResolvedPath, object_id: &[u8]) -> bool {
    read_file(file, MAX_SMALL_FILE_BYTES).is_ok_and(|content| is_blob_id(object_id, &content))
}

/// The secret files in `work_tree` that are not `tracked`, and that the repository's own rules do
/// not ignore.
fn untracked_secrets(
    policy: &JailPolicy,
    work_tree: &Path,
    tracked: &HashSet<PathBuf>,
) -> Vec<PathBuf> {
    let walk = WalkBuilder::new(work_tree)
        .hidden(false)
        .ignore(false)
        .git_global(false)
        .filter_entry(|entry| entry.file_name() != ".git")
        .build();

    let mut untracked = Vec::new();
    for entry in walk.take(MAX_SEARCHED_PATHS).flatten() {
        let is_file = entry.file_type().is_some_and(|kind| !kind.is_dir());
        let name = entry.path().strip_prefix(work_tree).unwrap_or(entry.path());
        if is_file && !tracked.contains(name) && policy.is_secret(entry.path()) {
            untracked.push(entry.into_path());
        }
    }
    untracked
}

/// Where a missing file has gone: to an untracked file with the same last component and content.
///
/// If the file's directory is gone too, the last component is enough. Git cannot read a secret file
/// that was edited, so adding that one fails and says why.
fn find_new_path<'a>(
    policy: &JailPolicy,
    missing: &TrackedFile,
    untracked: &'a [PathBuf],
    work_tree: &Path,
) -> Option<&'a PathBuf> {
    let mut candidates = untracked
        .iter()
        .filter(|path| path.file_name() == missing.name.file_name());

    for candidate in candidates.clone() {
        if let Ok(file) = resolve_for_helper(&policy.rules, candidate, FinalLink::NoFollow)
            && has_content(&file, &missing.object_id)
        {
            return Some(candidate);
        }
    }

    let old_path = work_tree.join(&missing.name);
    if old_path.parent()?.exists() {
        return None;
    }
    candidates.next()
}
