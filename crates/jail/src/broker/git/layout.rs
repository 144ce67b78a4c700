//! Knows, by their paths, git directories and the files that tie them to their work trees.

use std::path::{Path, PathBuf};

use ravenclaws_git::read_file;
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_sys::paths::normalize;

use crate::broker::policy::JailPolicy;
use crate::spec::JailRules;

/// A file that only names a folder is no longer than this.
const MAX_POINTER_BYTES: u64 = 8192;
/// What a `.git` file starts with.
pub const POINTER_PREFIX: &str = "gitdir: ";
pub const SUBMODULES: &str = "modules";
pub const WORK_TREES: &str = "worktrees";

/// A protected file of git's that the broker writes for it, if the content is harmless.
#[derive(Clone, Copy, PartialEq)]
pub enum ControlFile {
    /// The `.git` file of a linked work tree or a submodule, which names its git directory.
    Pointer,
    /// `gitdir`, which names the `.git` file of a linked work tree.
    BackPointer,
    /// `commondir`, which names the repository of a linked work tree.
    CommonDir,
    /// `config` or `config.worktree`.
    Config,
}

impl ControlFile {
    /// Returns `None` also for a file that needs no help, and for one in a folder that the jail may
    /// not write.
    pub fn at(policy: &JailPolicy, path: &Path) -> Option<Self> {
        let kind = Self::by_name(&policy.rules, path)?;
        let is_protected = matches!(
            policy.rules.paths.check(path, Access::Write),
            Err(PathRefusal::Protected(_) | PathRefusal::Immutable)
        );
        let lock_file = path.with_added_extension("lock");
        (is_protected && policy.allows(&lock_file, Access::Write)).then_some(kind)
    }

    fn by_name(rules: &JailRules, path: &Path) -> Option<Self> {
        let kind = match path.file_name()?.to_str()? {
            ".git" => return Some(Self::Pointer),
            "config" | "config.worktree" => Self::Config,
            "gitdir" => Self::BackPointer,
            "commondir" => Self::CommonDir,
            _ => return None,
        };
        let folder = path.parent()?;
        let is_in_place = if kind == Self::Config {
            is_git_dir(rules, folder) || is_inner_git_dir(rules, folder)
        } else {
            is_inner_git_dir(rules, folder) && folder.parent()?.ends_with(WORK_TREES)
        };
        is_in_place.then_some(kind)
    }
}

pub fn is_git_dir(rules: &JailRules, path: &Path) -> bool {
    path.ends_with(".git") || rules.git_folders.iter().any(|known| known == path)
}

pub fn outermost_git_dir<'a>(rules: &JailRules, path: &'a Path) -> Option<&'a Path> {
    let ancestors = path.ancestors();
    ancestors.filter(|folder| is_git_dir(rules, folder)).last()
}

/// The nearest `.git` that `path` is or lies in, or else a repository with another name.
pub fn innermost_git_dir<'a>(rules: &JailRules, path: &'a Path) -> Option<&'a Path> {
    let by_name = path.ancestors().find(|folder| folder.ends_with(".git"));
    by_name.or_else(|| outermost_git_dir(rules, path))
}

/// Whether `folder` lies where a repository keeps the git directories of its submodules and linked
/// work trees. The path rules guard a config and hooks at any depth there.
pub fn is_inner_git_dir(rules: &JailRules, folder: &Path) -> bool {
    let Some(git_dir) = innermost_git_dir(rules, folder) else {
        return false;
    };
    let Some(parent) = folder.parent() else {
        return false;
    };
    parent.starts_with(git_dir.join(SUBMODULES)) || parent.starts_with(git_dir.join(WORK_TREES))
}

/// Whether `path` is, or lies in, the git directory of a submodule.
pub fn is_in_submodules(rules: &JailRules, path: &Path) -> bool {
    let Some(git_dir) = innermost_git_dir(rules, path) else {
        return false;
    };
    let mut inside = path.ancestors().skip(1).take_while(|it| *it != git_dir);
    is_inner_git_dir(rules, path) && inside.any(|folder| folder.ends_with(SUBMODULES))
}

/// The path that a file in `folder` names with `content`, after `prefix`. No link is followed.
pub fn path_named_by(content: &[u8], prefix: &str, folder: &Path) -> Option<PathBuf> {
    let text = str::from_utf8(content).ok()?.strip_prefix(prefix)?;
    let text = text.strip_suffix('\n').unwrap_or(text);
    if text.is_empty() || text.contains(char::is_control) || text.trim() != text {
        return None;
    }
    Some(normalize(&folder.join(text)))
}

/// The git directory that the `.git` file in `work_tree` names.
pub fn pointed_to_by(work_tree: &Path) -> Option<PathBuf> {
    let content = read_file(&work_tree.join(".git"), MAX_POINTER_BYTES).ok()?;
    path_named_by(&content, POINTER_PREFIX, work_tree)
}

/// Whether the linked work tree whose git directory this is, is gone from the place that is noted
/// there.
pub fn has_lost_work_tree(git_dir: &Path) -> bool {
    let back_pointer = git_dir.join("gitdir");
    let Ok(content) = read_file(&back_pointer, MAX_POINTER_BYTES) else {
        return !back_pointer.exists();
    };
    path_named_by(&content, "", git_dir).is_some_and(|pointer| !pointer.exists())
}

/// Whether a jail could put another folder, or a link, at this very path.
pub fn is_replaceable(policy: &JailPolicy, folder: &Path) -> bool {
    let paths = &policy.rules.paths;
    let is_in_writable = folder
        .parent()
        .is_some_and(|it| paths.has_grant_for(it, true));
    is_in_writable && !paths.leads_to_guarded(folder)
}

/// Whether `folder` is the workdir or lies above it.
pub fn holds_workdir(rules: &JailRules, folder: &Path) -> bool {
    rules.git.workdir.starts_with(folder)
}
