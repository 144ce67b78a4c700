//! The files that `init` and `install` write in a project, which must stay as they are through a
//! stash, a clean or a switch.
//!
//! A jail's git ignores one that is untracked, and skips one that differs from its index.

use std::path::{Path, PathBuf};

use ravenclaws_git::{Repository, gitignore_line, read_file};
use ravenclaws_policy::paths::Access;
use ravenclaws_policy::profiles::CHECKOUT;
use ravenclaws_provenance::MAX_FILE_BYTES;

use crate::broker::caller::CallingThread;
use crate::broker::git::work_tree_of;
use crate::broker::policy::JailPolicy;

/// Whether `path` is our config, or a client's file that starts us, and the jail may not write it.
pub fn is_own_file(policy: &JailPolicy, path: &Path) -> bool {
    // This runs for each entry of an index, and few have such an ending.
    let bytes = path.as_os_str().as_encoded_bytes();
    let mut names = CHECKOUT.own_files.iter();
    let Some(name) = names.find(|name| bytes.ends_with(name.as_bytes()) && path.ends_with(name))
    else {
        return false;
    };
    let Ok(content) = read_file(path, MAX_FILE_BYTES) else {
        return false;
    };
    // Switching a client's own tools off leaves no word of ours in its settings.
    let is_ours = CHECKOUT.names_us(name.as_bytes())
        || CHECKOUT.names_us(&content)
        || name.contains(".local.");
    is_ours && !policy.allows(path, Access::Write)
}

/// Lines for the ignore file of the git that calls.
pub fn patterns_for_own_files(policy: &JailPolicy, git: CallingThread) -> String {
    let mut patterns = String::new();
    let folder = work_tree_of(git).unwrap_or_default();
    let Some(repository) = Repository::around(&folder) else {
        return patterns;
    };

    let grants = policy.rules.paths.grants.iter().map(|grant| &grant.path);
    let projects = grants.filter(|path| path.starts_with(&repository.work_tree));
    let mut files: Vec<PathBuf> = Vec::new();
    for project in projects {
        files.extend(CHECKOUT.own_files.iter().map(|name| project.join(name)));
    }
    for file in files {
        if let Ok(name) = file.strip_prefix(&repository.work_tree)
            && is_own_file(policy, &file)
        {
            patterns.push_str(&gitignore_line("/", name));
        }
    }
    patterns
}
