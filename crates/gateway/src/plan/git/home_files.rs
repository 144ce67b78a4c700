//! Copies the user's git and gpg settings into a jail's home. Only the settings that
//! `policies/git.toml` lists, and public keys, are copied.

use std::path::{Path, PathBuf};
use std::{env, fs};

use ravenclaws_config::UserDirs;
use ravenclaws_policy::profiles::GIT;

use super::config::{self, GitSetting};
use super::{HOOKS_PATH, INCLUDES, MAX_CONFIGS, user_config_folder, user_configs};
use crate::jail::HomeFiles;
use crate::plan::jail_rules::without_logins;
use crate::plan::text_file::read_small_text;

const GPG_PUBLIC_FILES: [&str; 3] = ["pubring.kbx", "pubring.gpg", "trustdb.gpg"];

/// Gives a jail whose `HOME` is `home` the user's name, signing settings and ignore patterns, with
/// `more_ignores` added.
pub fn add_git_files(
    home_files: &mut HomeFiles,
    home: &Path,
    places: &UserDirs,
    more_ignores: &str,
) {
    let mut copier = ConfigCopier {
        home_files,
        home,
        places,
        ignores: read_small_text(&user_config_folder(places).join("ignore")),
        configs: user_configs(places),
    };

    copier.add_main_config();
    for index in 0..MAX_CONFIGS {
        let Some(file) = copier.configs.get(index).cloned() else {
            break;
        };
        copier.copy_config(&file, index);
    }

    let ignores = format!("{}\n{more_ignores}", copier.ignores);
    copier.add_file(home.join(".config/git/ignore"), ignores);
}

struct ConfigCopier<'a> {
    home_files: &'a mut HomeFiles,
    home: &'a Path,
    places: &'a UserDirs,
    /// The user's global ignore patterns.
    ignores: String,
    /// The configs to copy. The list grows as includes are found.
    configs: Vec<PathBuf>,
}

impl ConfigCopier<'_> {
    fn add_file(&mut self, path: PathBuf, text: String) {
        self.home_files.files.push((path, text.into()));
    }

    fn path_of_copy(&self, index: usize) -> PathBuf {
        self.home.join(format!(".config/git/config-{index}"))
    }

    /// Adds a `.gitconfig` that includes the copy of each of the user's global configs.
    fn add_main_config(&mut self) {
        let mut text = String::new();
        for index in 0..self.configs.len() {
            let include = GitSetting {
                section: "include".into(),
                subsection: None,
                key: "path".into(),
                value: self.path_of_copy(index).display().to_string(),
            };
            text += &include.to_string();
        }
        self.add_file(self.home.join(".gitconfig"), text);
    }

    fn copy_config(&mut self, file: &Path, index: usize) {
        let places = self.places;
        let mut text = String::new();
        for mut setting in config::read(file) {
            let path = places.absolute(&setting.value, file.parent().unwrap_or(&places.home));
            if setting.is_one_of(&INCLUDES) {
                // Git evaluates the condition itself, and `~` must still mean the user's home.
                if let Some(condition) = &mut setting.subsection {
                    *condition = condition.replace(":~/", &format!(":{}/", places.home.display()));
                }
                setting.value = self.path_of_copy(self.configs.len()).display().to_string();
                self.configs.push(path);
            } else if setting.is("core.excludesfile") {
                self.ignores = read_small_text(&path);
                continue;
            } else if setting.is("user.signingkey") && setting.value.starts_with(['/', '~']) {
                // Given only the public key, ssh-keygen asks the agent to sign.
                let public_key = if setting.value.ends_with(".pub") {
                    path
                } else {
                    path.with_added_extension("pub")
                };
                let copy = self.home.join(format!(".config/git/signing-{index}.pub"));
                setting.value = copy.display().to_string();
                self.add_file(copy, read_small_text(&public_key));
            } else if setting.is(HOOKS_PATH) && setting.value.starts_with('~') {
                setting.value = path.display().to_string();
            } else if setting.is_one_of(&["url.*.insteadof", "url.*.pushinsteadof"]) {
                // The user's name in an SSH URL is needed, and is no secret.
                if let Some(base) = &mut setting.subsection
                    && base.starts_with("http")
                {
                    *base = without_logins(base);
                }
            } else if !setting.is_one_of(&GIT.inherited) {
                continue;
            }
            text += &setting.to_string();
        }
        self.add_file(self.path_of_copy(index), text);
    }
}

/// If the jail may reach gpg's agent, gives it the public keys that gpg needs in order to ask for
/// a signature.
pub fn add_gpg_files(
    home_files: &mut HomeFiles,
    home: &Path,
    places: &UserDirs,
    sockets: &[PathBuf],
) {
    let Some(agent) = sockets.iter().find(|socket| is_gpg_agent(socket)) else {
        return;
    };
    let user_folder = match env::var_os("GNUPGHOME") {
        Some(folder) => PathBuf::from(folder),
        None => places.home.join(".gnupg"),
    };

    let jail_folder = home.join(".gnupg");
    for name in GPG_PUBLIC_FILES {
        if let Ok(bytes) = fs::read(user_folder.join(name)) {
            home_files.files.push((jail_folder.join(name), bytes));
        }
    }
    let link = jail_folder.join("S.gpg-agent");
    home_files.links.push((link, agent.clone()));
}

fn is_gpg_agent(socket: &Path) -> bool {
    socket
        .file_name()
        .is_some_and(|name| name.to_string_lossy().starts_with("S.gpg-agent"))
}
