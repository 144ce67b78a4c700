//! Keeps each submodule's `core.worktree` leading to its own folder.
//!
//! The user's git writes the submodule's files wherever that setting leads. So a jail may set it only
//! to the folder that points back, and may put no link on the way there.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use ravenclaws_git::{parse_config, read_file};
use ravenclaws_sys::files::entries_of;
use ravenclaws_sys::paths::{normalize, real_path};

use super::config_diff::ASK_THE_USER;
use super::files::MAX_SMALL_FILE_BYTES;
use super::layout::{SUBMODULES, WORK_TREES, innermost_git_dir, is_in_submodules, pointed_to_by};
use crate::broker::policy::{JailPolicy, path_for_report};
use crate::spec::{JailRules, Violation};

/// How many folders of one repository are searched for submodules.
const MAX_SEARCHED_FOLDERS: usize = 10_000;

pub enum WorkTreeSetting {
    Keep,
    /// It is right, but leads where links are not watched for. Git does without it.
    LeaveOut,
    Refuse,
}

/// Judges a change of `core.worktree` in the config of `git_dir`.
pub fn judge_work_tree_setting(
    policy: &JailPolicy,
    git_dir: &Path,
    old: Option<&str>,
    new: Option<&str>,
) -> WorkTreeSetting {
    let rules = &policy.rules;
    let is_in_use = old.is_some_and(|old| git_dir.join(old).join(".git").exists());
    if is_in_use || !is_in_submodules(rules, git_dir) {
        return WorkTreeSetting::Refuse;
    }
    let Some(new) = new else {
        return WorkTreeSetting::Keep;
    };

    let work_tree = normalize(&git_dir.join(new));
    let is_direct = !new.trim_start_matches("../").contains("..")
        && real_path(&work_tree).is_ok_and(|real| real == work_tree);
    if !is_direct || pointed_to_by(&work_tree).as_deref() != Some(git_dir) {
        return WorkTreeSetting::Refuse;
    }

    // A path that leaves the outer repository would lead elsewhere once that is moved.
    let Some(holder) = innermost_git_dir(rules, git_dir).and_then(Path::parent) else {
        return WorkTreeSetting::Refuse;
    };
    let steps_up = (new.len() - new.trim_start_matches("../").len()) / "../".len();
    let stays_inside = git_dir.ancestors().nth(steps_up) == Some(holder)
        && git_dir.starts_with(holder.join(".git"));
    let inside = git_dir.strip_prefix(holder).unwrap_or(git_dir);
    let is_searched = !inside.iter().any(is_bulk_folder);
    if stays_inside && is_searched && !rules.paths.is_third_party(&work_tree) {
        WorkTreeSetting::Keep
    } else {
        WorkTreeSetting::LeaveOut
    }
}

/// Whether this is the link with which git tests a new submodule's file system. If it were refused,
/// git would check out links as plain files.
pub fn is_link_probe(rules: &JailRules, path: &Path, contents: &OsStr) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    contents == "testing"
        && name.len() == "tXXXXXX".len()
        && name.starts_with(b"t")
        && is_in_submodules(rules, path)
}

/// Requires that no link comes to lie on the way to a submodule's folder, when `from` is moved to
/// `to`. With `None`, a new link is made at `to`.
pub fn require_no_link_to_submodule(
    policy: &JailPolicy,
    from: Option<&Path>,
    to: &Path,
) -> nix::Result<()> {
    let paths = &policy.rules.paths;
    if paths.is_private(to) || paths.is_third_party(to) {
        return Ok(());
    }
    for holder in to.ancestors().skip(1) {
        let is_refused = match submodule_folders(&holder.join(".git")) {
            Some(folders) => folders.iter().any(|folder| is_diverted(folder, from, to)),
            None => true,
        };
        if is_refused {
            policy.report(Violation::GitFile {
                path: path_for_report(to),
                why: "git would later write a submodule's files through a link there".into(),
                fix: format!("use another name, or {ASK_THE_USER}"),
                grant: None,
            });
            return Err(Errno::EACCES);
        }
    }
    Ok(())
}

fn is_diverted(submodule: &Path, from: Option<&Path>, to: &Path) -> bool {
    let Ok(rest) = submodule.strip_prefix(to) else {
        return false;
    };
    let Some(from) = from else {
        return true;
    };
    from.is_symlink() || rest.ancestors().any(|part| from.join(part).is_symlink())
}

/// Where the submodules in `git_dir` have their files. Returns `None` if there are too many.
fn submodule_folders(git_dir: &Path) -> Option<Vec<PathBuf>> {
    let mut found = Vec::new();
    if !git_dir.is_dir() {
        return Some(found);
    }
    let mut pending = vec![git_dir.join(SUBMODULES), git_dir.join(WORK_TREES)];
    for _ in 0..MAX_SEARCHED_FOLDERS {
        let Some(folder) = pending.pop() else {
            return Some(found);
        };
        let config = read_file(&folder.join("config"), MAX_SMALL_FILE_BYTES);
        for entry in parse_config(&config.unwrap_or_default()).unwrap_or_default() {
            if entry.name == "core.worktree" {
                found.push(normalize(&folder.join(entry.text().unwrap_or_default())));
            }
        }

        // A submodule's name may have any depth, and may lie inside another's git directory.
        for entry in entries_of(&folder) {
            let name = entry.file_name();
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_folder && !is_bulk_folder(&name) {
                pending.push(entry.path());
            }
        }
    }
    None
}

/// Whether this is a folder of git's that is large, and is not searched.
fn is_bulk_folder(name: &OsStr) -> bool {
    ["objects", "refs", "logs", "rr-cache"]
        .iter()
        .any(|bulk| name == *bulk)
}
