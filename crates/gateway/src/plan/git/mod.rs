//! Finds what git needs in a jail, and the files that it would later run outside one.
//!
//! Git itself is never started for this: its files are read directly.

mod config;
mod executed_files;
mod home_files;
mod outer_tree;
mod remotes;

use std::path::{Path, PathBuf};
use std::{env, io};

use ravenclaws_config::UserDirs;
use ravenclaws_policy::paths::Grant;
use ravenclaws_provenance::Provenance;
use ravenclaws_sys::paths;

pub use self::executed_files::files_run_later;
pub use self::home_files::{add_git_files, add_gpg_files};
pub use self::outer_tree::grant_outer_work_tree;
pub use self::remotes::{GitRemotes, RemoteAddress};
use super::text_file::read_small_text;

/// The settings that include another config.
const INCLUDES: [&str; 2] = ["include.path", "includeif.*.path"];
const HOOKS_PATH: &str = "core.hookspath";
/// How many configs are read when includes are followed. This also ends a cycle.
const MAX_CONFIGS: usize = 64;
/// Where git's helper programs may be, relative to the path of git itself.
const HELPER_FOLDERS: [&str; 2] = ["../../lib/git-core", "../../libexec/git-core"];

/// The user's global configs, in the order in which git reads them.
fn user_configs(places: &UserDirs) -> Vec<PathBuf> {
    if let Some(path) = env::var_os("GIT_CONFIG_GLOBAL") {
        return vec![places.current.join(path)];
    }
    vec![
        user_config_folder(places).join("config"),
        places.home.join(".gitconfig"),
    ]
}

/// `$XDG_CONFIG_HOME/git`, which lies beside the folder of our own user config.
fn user_config_folder(places: &UserDirs) -> PathBuf {
    let config_home = places.user_config.parent().and_then(Path::parent);
    config_home.unwrap_or(&places.home).join("git")
}

/// The folder with the objects and the config of the repository whose work tree is `work_tree`.
fn common_folder(work_tree: &Path) -> Option<PathBuf> {
    let dot_git = work_tree.join(".git");
    if dot_git.is_dir() {
        let folder = dot_git.canonicalize().ok()?;
        if dot_git.is_symlink() {
            return None;
        }
        return Some(folder);
    }

    // A `.git` file could have come in an archive and point anywhere, so the folder at the other
    // end must point back.
    let pointer = read_small_text(&dot_git);
    let target = pointer.strip_prefix("gitdir:")?.trim();
    let git_folder = work_tree.join(target).canonicalize().ok()?;

    // The folder of a linked work tree points back with its `gitdir` file.
    let back_pointer = read_small_text(&git_folder.join("gitdir"));
    if paths::same_file(&git_folder.join(back_pointer.trim()), &dot_git) {
        let worktrees = git_folder.parent()?;
        if !worktrees.ends_with("worktrees") {
            return None;
        }
        return worktrees.parent().map(PathBuf::from);
    }

    // The folder of a submodule points back with `core.worktree`.
    if git_folder.starts_with(work_tree) {
        return None;
    }
    let settings = config::read(&git_folder.join("config"));
    let points_back = settings.iter().any(|setting| {
        setting.is("core.worktree") && paths::same_file(&git_folder.join(&setting.value), work_tree)
    });
    points_back.then_some(git_folder)
}

/// A grant for the repository of each linked work tree or submodule among `grants`, since such a
/// repository lies outside its work tree.
pub fn outside_repositories(grants: &[Grant]) -> Vec<Grant> {
    let mut repositories = Vec::new();
    for grant in grants {
        if let Some(folder) = common_folder(&grant.path)
            && !folder.starts_with(&grant.path)
        {
            repositories.push(Grant::derived(folder, grant.write));
        }
    }
    repositories
}

/// Makes the remotes that jails have added to the repository of `project` count as the user's.
pub fn adopt_remotes(places: &UserDirs, project: &Path) -> io::Result<()> {
    match project.ancestors().find_map(common_folder) {
        Some(repository) => {
            Provenance::in_state_folder(&places.state).forget_added_urls(&repository)
        }
        None => Ok(()),
    }
}

/// The git on `search_path`, and the folders where its helpers may be.
pub fn programs(search_path: &[PathBuf]) -> Vec<PathBuf> {
    let Some(git) = paths::find_program("git", search_path) else {
        return Vec::new();
    };
    let Ok(git) = git.canonicalize() else {
        return Vec::new();
    };

    let helpers = HELPER_FOLDERS.map(|folder| paths::normalize(&git.join(folder)));
    let mut programs = vec![git];
    programs.extend(helpers);
    programs
}

/// The folders of hooks that the user has set for every repository.
pub fn user_hook_folders(places: &UserDirs) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for file in user_configs(places) {
        for setting in config::read(&file) {
            if setting.is(HOOKS_PATH)
                && setting.value.starts_with(['/', '~'])
                && let Ok(folder) = places.absolute(&setting.value, &places.home).canonicalize()
                && !places.is_too_wide(&folder)
            {
                folders.push(folder);
            }
        }
    }
    folders
}
