//! Works out the links and files that lead a jail's toolchains to what the user has installed.

use std::fs;
use std::path::{Path, PathBuf};

use ravenclaws_config::toolchains::root_of;
use ravenclaws_policy::pattern::wildcard_matches;
use ravenclaws_policy::profiles::{TOOLCHAINS, Toolchain};
use ravenclaws_sys::files::entries_of;
use ravenclaws_sys::paths;

use crate::jail::{HomeFiles, PrivateFolders};
use crate::plan::jail_rules::without_credentials;
use crate::plan::text_file::read_small_text;
use crate::plan::{Planner, pnpm};

/// The file in a jail's home that npm takes for the machine's settings.
pub const NPM_MACHINE_SETTINGS: &str = ".config/npm/machine.npmrc";

/// How many paths one pattern of links may match.
const MAX_MATCHES: usize = 200;
const PRE_COMMIT_ROOT: &str = "~/.cache/pre-commit";
const MAX_PRE_COMMIT_INDEX_BYTES: u64 = 4 << 20;

/// Makes a shim that runs `$HOME/.asdf/installs/...` work, and likewise for each toolchain.
pub fn link_toolchains(contents: &mut HomeFiles, planner: &Planner, home: &Path) {
    for toolchain in &TOOLCHAINS.toolchain {
        let Some(root) = root_of(toolchain, &planner.places.home) else {
            continue;
        };
        let Some(usual_place) = toolchain.root.strip_prefix("~/") else {
            continue;
        };
        for inside in linked_paths(toolchain, &root) {
            let link = paths::normalize(&home.join(usual_place).join(&inside));
            let target = paths::normalize(&root.join(inside));
            contents.links.push((link, target));
        }
    }
}

/// The paths below `root` that are to be linked. An empty one stands for `root` itself.
fn linked_paths(toolchain: &Toolchain, root: &Path) -> Vec<PathBuf> {
    if toolchain.links.is_none() && toolchain.parts.is_empty() {
        return vec![PathBuf::new()];
    }
    let patterns = toolchain.links.as_ref().unwrap_or(&toolchain.parts);
    patterns
        .iter()
        .flat_map(|pattern| matching_paths(root, pattern))
        .collect()
}

/// The paths below `root` that match `pattern`. If that ends in `/`, only folders do.
fn matching_paths(root: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut matched = vec![PathBuf::new()];
    for part in pattern.split_terminator('/') {
        let mut deeper = Vec::new();
        for folder in &matched {
            for entry in entries_of(&root.join(folder)) {
                let name = entry.file_name();
                if wildcard_matches(part, &name.to_string_lossy()) && deeper.len() < MAX_MATCHES {
                    deeper.push(folder.join(name));
                }
            }
        }
        matched = deeper;
    }
    if pattern.ends_with('/') {
        matched.retain(|path| root.join(path).is_dir());
    }
    matched
}

/// Python finds the packages of `pip install --user` through `HOME`. A file in the jail's own folder
/// for those adds the user's after it, so that both are found and only the jail's is written.
pub fn add_user_site_packages(contents: &mut HomeFiles, planner: &Planner, home: &Path) {
    let users_home = &planner.places.home;
    for inside in matching_paths(users_home, ".local/lib/python*/site-packages/") {
        let quoted = serde_json::Value::from(users_home.join(&inside).to_string_lossy());
        let line = format!("import site; site.addsitedir({quoted})\n");
        let file = home.join(inside).join("ravenclaws-user-packages.pth");
        contents.files.push((file, line.into()));
    }
}

/// Adds the settings that send a command's installers to the jail's own folders.
pub fn add_installer_settings(
    contents: &mut HomeFiles,
    planner: &Planner,
    private: &PrivateFolders,
) {
    let home = private.home();
    let store = private.cache.join(pnpm::JAILS_STORE);
    let pnpm_settings = format!("store-dir={}\n", store.display());
    append(contents, home.join(".config/pnpm/rc"), &pnpm_settings);

    // nvm refuses to work beside a prefix in a variable or in `~/.npmrc`.
    let mut npm_settings = String::new();
    if let Some(file) = npm_settings_of_machine(planner) {
        npm_settings = without_credentials(&read_small_text(&file));
    }
    npm_settings += &format!("prefix={}\n", home.join(".local").display());
    append(contents, home.join(NPM_MACHINE_SETTINGS), &npm_settings);

    // A daemon would do the work of later calls in the first call's jail, under its record.
    let gradle_settings = home.join(".gradle/gradle.properties");
    append(contents, gradle_settings, "\norg.gradle.daemon=false\n");

    // Offline, Maven would otherwise not ask the user's local repository.
    let maven_options = "MAVEN_OPTS=\"$MAVEN_OPTS -Daether.offline.protocols=file\"\n";
    append(contents, home.join(".mavenrc"), maven_options);

    if let Some(index) = pre_commit_index(planner) {
        let copy = private.cache.join("pre-commit/db.db");
        contents.files.push((copy, index));
    }
}

fn append(contents: &mut HomeFiles, path: PathBuf, text: &str) {
    match contents.files.iter_mut().find(|(file, _)| *file == path) {
        Some((_, content)) => content.extend_from_slice(text.as_bytes()),
        None => contents.files.push((path, text.into())),
    }
}

/// npm's settings for the machine lie beside Node or, with Debian's, in `/etc`.
fn npm_settings_of_machine(planner: &Planner) -> Option<PathBuf> {
    let node = paths::find_program("node", &planner.search_path)?;
    let beside_node = paths::normalize(&node.canonicalize().ok()?.join("../../etc/npmrc"));
    [beside_node, "/etc/npmrc".into()]
        .into_iter()
        .find(|file| file.is_file() && !planner.is_writable(file))
}

/// pre-commit's index says where each hook's environment is. With a copy, a jail runs those that the
/// user has, and makes any other in its own cache.
fn pre_commit_index(planner: &Planner) -> Option<Vec<u8>> {
    let mut toolchains = TOOLCHAINS.toolchain.iter();
    let toolchain = toolchains.find(|it| it.root == PRE_COMMIT_ROOT)?;
    let index = root_of(toolchain, &planner.places.home)?.join("db.db");
    let metadata = index.symlink_metadata().ok()?;
    if !metadata.is_file() || metadata.len() > MAX_PRE_COMMIT_INDEX_BYTES {
        return None;
    }
    fs::read(index).ok()
}
