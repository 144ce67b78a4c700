//! Finds the files that git would run or obey when the user next runs it outside a jail.

use std::env;
use std::path::{Path, PathBuf};

use ravenclaws_config::UserDirs;
use ravenclaws_policy::profiles::GIT;
use ravenclaws_sys::files::entries_of;
use ravenclaws_sys::paths;

use super::{HOOKS_PATH, INCLUDES, MAX_CONFIGS, common_folder, config, user_configs};
use crate::plan::text_file::read_small_text;

/// These are protected by name inside a `.git`. A repository whose folder has another name needs
/// them protected by path.
const PROTECTED_IN_REPOSITORY: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];

/// The files that git would run or obey in the work tree around `folder`, beyond those that are
/// protected by name.
pub fn files_run_later(folder: &Path, places: &UserDirs) -> Vec<PathBuf> {
    for work_tree in folder.ancestors() {
        if let Some(repository) = common_folder(work_tree) {
            return files_of_repository(&repository, work_tree, places);
        }
    }
    Vec::new()
}

fn files_of_repository(repository: &Path, work_tree: &Path, places: &UserDirs) -> Vec<PathBuf> {
    let mut found = Vec::new();
    if !repository.ends_with(".git") {
        found.extend(PROTECTED_IN_REPOSITORY.map(|name| repository.join(name)));
    }

    let mut configs = vec![system_config()];
    configs.extend(user_configs(places));
    configs.push(repository.join("config"));
    configs.push(work_tree_config(work_tree));
    let mut hook_folders = vec![repository.join("hooks")];

    // The list of configs grows as includes are found.
    for index in 0..MAX_CONFIGS {
        let Some(file) = configs.get(index).cloned() else {
            break;
        };
        for setting in config::read(&file) {
            if !setting.is_one_of(&GIT.runs) {
                continue;
            }
            if setting.is_one_of(&INCLUDES) {
                let included = places.absolute(&setting.value, file.parent().unwrap_or(work_tree));
                found.push(included.clone());
                configs.push(included);
            } else if setting.is(HOOKS_PATH) {
                let hooks = places.absolute(&setting.value, work_tree);
                // Protecting the top of the work tree would leave nothing writable.
                if !paths::same_file(&hooks, work_tree) && hooks.as_os_str() != "/dev/null" {
                    found.push(hooks.clone());
                }
                hook_folders.push(hooks);
            } else {
                found.extend(files_of_command(&setting.value, work_tree, places));
            }
        }
    }

    // A hook is often a link to a script in the work tree.
    for folder in &hook_folders {
        let hooks = entries_of(folder).map(|entry| entry.path());
        found.extend(hooks.filter(|hook| hook.is_symlink()));
    }
    found.extend(hook_folders.into_iter().filter(|hooks| hooks.is_symlink()));
    found
}

fn system_config() -> PathBuf {
    env::var_os("GIT_CONFIG_SYSTEM").map_or("/etc/gitconfig".into(), PathBuf::from)
}

/// The config that `git config --worktree` writes. A linked work tree has it in the folder that
/// its `.git` file names.
fn work_tree_config(work_tree: &Path) -> PathBuf {
    let dot_git = work_tree.join(".git");
    match read_small_text(&dot_git).strip_prefix("gitdir:") {
        Some(git_folder) => work_tree.join(git_folder.trim()).join("config.worktree"),
        None => dot_git.join("config.worktree"),
    }
}

/// The first two words of a command, where they name files: the program, and the script that an
/// interpreter is given.
fn files_of_command(command: &str, work_tree: &Path, places: &UserDirs) -> Vec<PathBuf> {
    let words = shlex::split(command.trim_start_matches('!')).unwrap_or_default();
    let mut files = Vec::new();
    for (index, word) in words.iter().take(2).enumerate() {
        let path = places.absolute(word, work_tree);
        let is_path_of_program = index == 0 && word.contains('/');
        if is_path_of_program || path.is_file() {
            files.push(path);
        }
    }
    files
}
