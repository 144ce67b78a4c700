//! Grants the repository that the workdir is a subfolder of, under `allow_repository`.
//!
//! Git compares the whole work tree with its index, so all of it is readable, with every guard. If
//! the workdir is writable, a command's jail may write there too, and its broker leaves that to git.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ravenclaws_config::{Config, UserDirs};
use ravenclaws_git::{IgnoreFiles, Repository};
use ravenclaws_policy::paths::{Grant, GrantOrigin};

use super::common_folder;

/// Adds the grant for reading to `config`. Returns the work tree if git may also write in it.
pub fn grant_outer_work_tree(config: &mut Config, places: &UserDirs) -> Option<PathBuf> {
    let workdir = &config.workdir;
    let covering = |path: &Path| -> Vec<&Grant> {
        let named = config
            .grants
            .iter()
            .filter(|it| it.origin == GrantOrigin::Named);
        named.filter(|it| path.starts_with(&it.path)).collect()
    };
    let of_workdir = covering(workdir);
    if !config.allow_repository || of_workdir.is_empty() {
        return None;
    }
    let top = outer_work_tree(workdir, places)?;
    // An entry that covers the whole repository says exactly what may be done there.
    if !covering(&top).is_empty() {
        return None;
    }

    let is_writable = of_workdir.iter().any(|grant| grant.write);
    let grant = Grant::derived(&top, false);
    if !config.grants.contains(&grant) {
        config.grants.push(grant);
    }
    is_writable.then_some(top)
}

/// The work tree above `workdir`, if that is a project of the user's which `workdir` is a part of.
fn outer_work_tree(workdir: &Path, places: &UserDirs) -> Option<PathBuf> {
    let repository = Repository::around(workdir)?;
    let top = &repository.work_tree;
    common_folder(top)?;

    // People keep their home folder, or `~/.config`, in git for a few of its files.
    let is_hidden = top.file_name()?.as_encoded_bytes().starts_with(b".");
    let holds_settings =
        places.is_too_wide(top) || (is_hidden && top.parent() == Some(&places.home));
    // Anyone can make a `.git` in a folder such as `/tmp`.
    let is_shared = top.metadata().ok()?.mode() & libc::S_IWOTH != 0
        || top.join(".git").metadata().ok()?.uid() != workdir.metadata().ok()?.uid();
    if top == workdir || holds_settings || is_shared {
        return None;
    }
    let is_ignored = IgnoreFiles::default().ignores_folder(&repository, workdir);
    (!is_ignored).then_some(repository.work_tree)
}
