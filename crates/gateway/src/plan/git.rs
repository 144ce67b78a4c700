//! What git needs in a jail, and what it would run later outside one.

use std::path::{Path, PathBuf};

use ravenclaws_config::Places;
use ravenclaws_policy::paths::Grant;
use ravenclaws_policy::profiles::GIT;
use ravenclaws_sys::paths;

use super::gitconfig::{self, Setting, small_text};
use crate::jail::HomeFiles;

const INCLUDES: [&str; 2] = ["include.path", "includeif.*.path"];
const MAX_CONFIGS: usize = 32;
/// What is guarded by name in a `.git`, for a repository whose folder has another name.
const RUN_LATER: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];

fn user_configs(places: &Places) -> Vec<PathBuf> {
    let named = std::env::var_os("GIT_CONFIG_GLOBAL").map(|path| vec![places.current.join(path)]);
    named.unwrap_or_else(|| {
        vec![
            user_folder(places).join("config"),
            places.home.join(".gitconfig"),
        ]
    })
}

fn user_folder(places: &Places) -> PathBuf {
    places
        .user_config
        .ancestors()
        .nth(2)
        .unwrap_or(&places.home)
        .join("git")
}

/// The folder with the objects and config of the repository whose work tree is `top`.
fn common_folder(top: &Path) -> Option<PathBuf> {
    let pointer = top.join(".git");
    if pointer.is_dir() {
        return pointer
            .canonicalize()
            .ok()
            .filter(|_| !pointer.is_symlink());
    }
    let own = top
        .join(small_text(&pointer).strip_prefix("gitdir:")?.trim())
        .canonicalize()
        .ok()?;
    // A pointer could have come in an archive and lead anywhere, so the other end must point back.
    if paths::same_file(&own.join(small_text(&own.join("gitdir")).trim()), &pointer) {
        return own
            .parent()
            .filter(|folder| folder.ends_with("worktrees"))?
            .parent()
            .map(PathBuf::from);
    }
    let points_back = |setting: &Setting| {
        setting.is_one_of(&["core.worktree"]) && paths::same_file(&own.join(&setting.value), top)
    };
    (!own.starts_with(top) && gitconfig::read(&own.join("config")).iter().any(points_back))
        .then_some(own)
}

/// For a linked work tree or a submodule among `grants`, its repository, which lies outside it.
pub fn repositories(grants: &[Grant]) -> Vec<Grant> {
    let outside = |grant: &Grant| {
        common_folder(&grant.path).filter(|folder| !folder.starts_with(&grant.path))
    };
    grants
        .iter()
        .filter_map(|grant| Some(Grant::derived(outside(grant)?, grant.write)))
        .collect()
}

/// The git on `search_path`, and the folders where its helpers may be.
pub fn programs(search_path: &[PathBuf]) -> Vec<PathBuf> {
    let Some(git) = paths::find_program("git", search_path).and_then(|git| git.canonicalize().ok())
    else {
        return Vec::new();
    };
    let helpers = ["../../lib/git-core", "../../libexec/git-core"]
        .map(|folder| paths::tidy(&git.join(folder)));
    [&[git], &helpers[..]].concat()
}

/// The files that git would run or obey in the work tree around `folder`, beyond those that are guarded by name.
pub fn run_later(folder: &Path, places: &Places) -> Vec<PathBuf> {
    let Some((top, common)) = folder
        .ancestors()
        .find_map(|top| Some((top, common_folder(top)?)))
    else {
        return Vec::new();
    };
    let mut found: Vec<PathBuf> = RUN_LATER
        .iter()
        .map(|name| common.join(name))
        .filter(|_| !common.ends_with(".git"))
        .collect();
    let (mut configs, mut next) = (
        [user_configs(places), vec![common.join("config")]].concat(),
        0,
    );
    let mut hook_folders = vec![common.join("hooks")];
    while let Some(config) = configs.get(next).filter(|_| next < MAX_CONFIGS).cloned() {
        next += 1;
        for setting in gitconfig::read(&config)
            .iter()
            .filter(|setting| setting.is_one_of(&GIT.runs))
        {
            if setting.is_one_of(&INCLUDES) {
                configs.push(places.absolute(&setting.value, config.parent().unwrap_or(top)));
                found.extend(configs.last().cloned());
            } else if setting.is_one_of(&["core.hookspath"]) {
                hook_folders.push(places.absolute(&setting.value, top));
                // Hooks at the top of the work tree would leave nothing writable.
                found.extend(
                    hook_folders
                        .last()
                        .filter(|folder| {
                            !paths::same_file(folder, top) && folder.as_os_str() != "/dev/null"
                        })
                        .cloned(),
                );
            } else {
                // A command: its program, and the script that an interpreter is given.
                let words = shlex::split(setting.value.trim_start_matches('!')).unwrap_or_default();
                let files = words.iter().take(2).enumerate().map(|(index, word)| {
                    (index == 0 && word.contains('/'), places.absolute(word, top))
                });
                found.extend(
                    files
                        .filter(|(is_program, path)| *is_program || path.is_file())
                        .map(|(_, path)| path),
                );
            }
        }
    }
    // A hook is often a link to a script in the work tree.
    let hooks = hook_folders.iter().flat_map(|folder| {
        std::fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    });
    found.extend(
        hooks
            .chain(hook_folders.clone())
            .filter(|path| path.is_symlink()),
    );
    found
}

/// Gives a jail whose `HOME` is `home` the user's name, signing settings and ignores, and `more_ignores` too.
pub fn furnish(furniture: &mut HomeFiles, home: &Path, places: &Places, more_ignores: &str) {
    let mut ignores = small_text(&user_folder(places).join("ignore"));
    let mut configs = user_configs(places);
    let copy_of = |index: usize| home.join(format!(".config/git/config-{index}"));
    let include = |index| Setting {
        section: "include".into(),
        subsection: None,
        key: "path".into(),
        value: copy_of(index).display().to_string(),
    };
    furniture.files.push((
        home.join(".gitconfig"),
        (0..configs.len())
            .map(|index| include(index).to_string())
            .collect::<String>()
            .into(),
    ));
    let mut next = 0;
    while let Some(config) = configs.get(next).filter(|_| next < MAX_CONFIGS).cloned() {
        let mut text = String::new();
        for mut setting in gitconfig::read(&config) {
            let path = places.absolute(&setting.value, config.parent().unwrap_or(&places.home));
            if setting.is_one_of(&INCLUDES) {
                // Git itself weighs the condition, in which `~` must still mean the user's home.
                setting.subsection = setting.subsection.map(|condition| {
                    condition.replace(":~/", &format!(":{}/", places.home.display()))
                });
                setting.value = include(configs.len()).value;
                configs.push(path);
            } else if setting.is_one_of(&["core.excludesfile"]) {
                ignores = small_text(&path);
                continue;
            } else if setting.is_one_of(&["user.signingkey"])
                && setting.value.starts_with(['/', '~'])
            {
                // With the public half alone, ssh-keygen asks the agent to sign.
                let public = if setting.value.ends_with(".pub") {
                    path
                } else {
                    path.with_added_extension("pub")
                };
                let copy = home.join(format!(".config/git/signing-{next}.pub"));
                furniture
                    .files
                    .push((copy.clone(), small_text(&public).into()));
                setting.value = copy.display().to_string();
            } else if setting.is_one_of(&["core.hookspath"]) && setting.value.starts_with('~') {
                setting.value = path.display().to_string();
            } else if !setting.is_one_of(&GIT.inherited) {
                continue;
            }
            text += &setting.to_string();
        }
        furniture.files.push((copy_of(next), text.into()));
        next += 1;
    }
    furniture.files.push((
        home.join(".config/git/ignore"),
        format!("{ignores}\n{more_ignores}").into(),
    ));
}

/// The folder of hooks that the user has set for every repository.
pub fn user_hooks(places: &Places) -> Vec<PathBuf> {
    let settings = user_configs(places)
        .into_iter()
        .flat_map(|config| gitconfig::read(&config));
    let folders = settings.filter(|setting| {
        setting.is_one_of(&["core.hookspath"]) && setting.value.starts_with(['/', '~'])
    });
    folders
        .filter_map(|setting| {
            places
                .absolute(&setting.value, &places.home)
                .canonicalize()
                .ok()
        })
        .filter(|folder| !places.is_too_wide(folder))
        .collect()
}

/// If the jail may reach gpg's agent, gives it the public keys that gpg needs to ask for a signature.
pub fn furnish_gpg(furniture: &mut HomeFiles, home: &Path, places: &Places, sockets: &[PathBuf]) {
    let Some(agent) = sockets.iter().find(|socket| {
        socket
            .file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with("S.gpg-agent"))
    }) else {
        return;
    };
    let theirs =
        std::env::var_os("GNUPGHOME").map_or_else(|| places.home.join(".gnupg"), PathBuf::from);
    for name in ["pubring.kbx", "pubring.gpg", "trustdb.gpg"] {
        furniture.files.extend(
            std::fs::read(theirs.join(name))
                .ok()
                .map(|bytes| (home.join(".gnupg").join(name), bytes)),
        );
    }
    furniture
        .links
        .push((home.join(".gnupg/S.gpg-agent"), agent.clone()));
}
