//! Lets a linked work tree, a submodule or a repository that a jail made be removed as a whole,
//! although it holds guarded files.
//!
//! That takes no more away than moving its folder would, which any program may do. A secret file
//! goes only if the repository has its content.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ravenclaws_git::{ObjectStore, Repository};
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_protocol::lock;
use ravenclaws_sys::paths::real_path;

use super::config_diff::Owner;
use super::files::{MAX_SMALL_FILE_BYTES, read_file};
use super::layout::{
    ControlFile, WORK_TREES, has_lost_work_tree, holds_workdir, innermost_git_dir, is_replaceable,
    pointed_to_by,
};
use super::process::{git_arguments, is_installed_git};
use crate::broker::Broker;
use crate::broker::caller::CallingThread;
use crate::broker::policy::ANY_FILE;
use crate::broker::resolve::ResolvedPath;

/// How many work trees are remembered after their `.git` file has gone.
const MAX_REMOVED: usize = 4096;
/// The subcommands that remove whole work trees.
const REMOVING_SUBCOMMANDS: [&str; 3] = ["worktree", "submodule--helper", "clone"];
/// The id of the tree with no files, in each of git's formats.
const EMPTY_TREES: [&str; 2] = [
    "4b825dc642cb6eb9a060e54bf8d69288fbee4904",
    "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321",
];

/// The work trees whose `.git` file this jail has removed, each with the folder of its objects.
#[derive(Default)]
pub struct RemovedWorkTrees(Mutex<HashMap<PathBuf, PathBuf>>);

impl Broker {
    /// Whether `target` is guarded, and goes with a work tree or a git directory that may go.
    pub(in crate::broker) fn goes_with_repository(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
    ) -> bool {
        let policy = &self.policy;
        let path = &target.path;
        let is_secret = match policy.rules.paths.check(path, target.write_access()) {
            Err(PathRefusal::Protected(_)) => false,
            Err(PathRefusal::Secret(_)) => true,
            _ => return false,
        };
        match ControlFile::at(policy, path) {
            Some(ControlFile::Pointer) => return self.may_remove_pointer(caller, path),
            Some(_) => return self.may_remove_from_git_dir(caller, path),
            None if innermost_git_dir(&policy.rules, path).is_some() => return false,
            None => {}
        }

        for work_tree in path.ancestors().skip(1) {
            if self.is_disposable(caller, work_tree)
                && let Some(objects) = self.common_folder_of(work_tree)
                && self.is_removing_whole(caller, work_tree)
            {
                if !is_secret || target.is_directory() {
                    return true;
                }
                let content = read_file(target, MAX_SMALL_FILE_BYTES);
                if content.is_ok_and(|it| ObjectStore::open(&objects).has_blob_with(&it)) {
                    return true;
                }
            }
        }
        false
    }

    fn may_remove_pointer(&self, caller: CallingThread, pointer: &Path) -> bool {
        let Some(work_tree) = pointer.parent() else {
            return false;
        };
        if !self.is_disposable(caller, work_tree) {
            return false;
        }
        let Some(objects) = self.common_folder_of(work_tree) else {
            return false;
        };
        let mut removed = lock(&self.repositories.removed.0);
        if removed.len() < MAX_REMOVED {
            removed.insert(work_tree.into(), objects);
        }
        true
    }

    /// `path` is a config, a `gitdir` or a `commondir`.
    fn may_remove_from_git_dir(&self, caller: CallingThread, path: &Path) -> bool {
        let made = &self.repositories.made;
        if made.owner_of(&self.policy, path) == Owner::Jail {
            return true;
        }
        let Some(outer) = innermost_git_dir(&self.policy.rules, path) else {
            return false;
        };
        let mut folders = path.ancestors().skip(1).take_while(|it| *it != outer);
        let linked = folders.find(|folder| {
            let parent = folder.parent();
            parent.is_some_and(|it| it.ends_with(WORK_TREES) && it.with_file_name("HEAD").exists())
        });
        linked.is_some_and(|git_dir| made.is_new_folder(git_dir) || has_lost_work_tree(git_dir))
            && self.is_git_running(caller, &["worktree"])
    }

    /// `git worktree` may also remove a folder that is granted by its own name.
    fn is_disposable(&self, caller: CallingThread, work_tree: &Path) -> bool {
        let policy = &self.policy;
        !holds_workdir(&policy.rules, work_tree)
            && policy.allows(&work_tree.join(ANY_FILE), Access::Write)
            && (is_replaceable(policy, work_tree) || self.is_git_running(caller, &["worktree"]))
    }

    /// Returns `None` unless `work_tree` has or had a `.git` file, or a jail's repository.
    fn common_folder_of(&self, work_tree: &Path) -> Option<PathBuf> {
        if let Some(git_folder) = pointed_to_by(work_tree) {
            let work_tree = work_tree.into();
            return Some(
                Repository {
                    work_tree,
                    git_folder,
                }
                .common_folder(),
            );
        }
        let dot_git = work_tree.join(".git");
        if self.repositories.made.is_or_was_at(&self.policy, &dot_git) {
            return Some(dot_git);
        }
        lock(&self.repositories.removed.0).get(work_tree).cloned()
    }

    /// Tells the removal of a work tree from that of one file in it, by the caller's command line.
    fn is_removing_whole(&self, caller: CallingThread, work_tree: &Path) -> bool {
        if self.is_git_running(caller, &REMOVING_SUBCOMMANDS) {
            return true;
        }
        let Ok(current) = caller.current_directory() else {
            return false;
        };
        // `git switch --recurse-submodules` removes a submodule by checking out the empty tree in it.
        if self.is_git_running(caller, &["read-tree"]) {
            let arguments = git_arguments(caller);
            let tree = arguments.last().map_or("", String::as_str);
            return current == work_tree && EMPTY_TREES.contains(&tree);
        }
        // Git works from the top of its own work tree, and takes one inside that as a whole or not at all.
        if self.is_git_running(caller, &["clean"]) {
            return !current.starts_with(work_tree);
        }
        if !caller.executable().ends_with("rm") && !self.is_git_running(caller, &["rm"]) {
            return false;
        }
        let command_line = caller.command_line();
        let words = command_line.split(|byte| *byte == 0);
        let mut operands = words.filter(|word| !word.is_empty());
        operands.any(|word| {
            let named = real_path(&current.join(OsStr::from_bytes(word)));
            named.is_ok_and(|folder| work_tree.starts_with(folder))
        })
    }

    fn is_git_running(&self, caller: CallingThread, subcommands: &[&str]) -> bool {
        let arguments = git_arguments(caller);
        let subcommand = arguments.first().map_or("", String::as_str);
        subcommands.contains(&subcommand) && is_installed_git(&self.policy.rules, caller)
    }
}
