//! Where programs are looked for.
//!
//! An IDE that was not started from a shell has a short `PATH`, so the folders of the version
//! managers are added after it. The `[toolchains]` section names more folders for single servers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use ravenclaws_policy::profiles::{TOOLCHAINS, Toolchain};
use ravenclaws_sys::paths;

use crate::ConfigError;
use crate::context::LayerContext;
use crate::variables::expand_path;

/// The folders of the `[toolchains]` section, by name.
pub(crate) type ToolchainFolders = BTreeMap<String, PathBuf>;

/// Applies a layer's `[toolchains]`. Each entry needs trust.
pub(crate) fn apply(
    context: &mut LayerContext<'_>,
    folders: &mut ToolchainFolders,
) -> Result<(), ConfigError> {
    for (name, text) in &context.layer.file.toolchains {
        if context.permits(&format!("[toolchains] {name}"), text) {
            let folder = expand_path(context, "[toolchains]", text)?;
            folders.insert(name.clone(), folder);
        }
    }
    Ok(())
}

/// Where `toolchain` is installed, if it is. A root that contains the home folder does not count.
pub fn root_of(toolchain: &Toolchain, home: &Path) -> Option<PathBuf> {
    let root = match toolchain.variable.as_ref().and_then(env::var_os) {
        Some(from_variable) => PathBuf::from(from_variable),
        None => home.join(toolchain.root.trim_start_matches("~/")),
    };
    let root = root.canonicalize().ok()?;
    if home.starts_with(&root) {
        return None;
    }
    Some(root)
}

/// The folder of a toolchain's programs. A `*` in its path stands for the newest version.
fn program_folder(toolchain: &Toolchain, home: &Path) -> Option<PathBuf> {
    let root = root_of(toolchain, home)?;
    let programs = toolchain.programs.as_ref()?;
    let Some((versions_folder, bin_folder)) = programs.split_once("/*/") else {
        return Some(paths::normalize(&root.join(programs)));
    };

    let versions = fs::read_dir(root.join(versions_folder)).ok()?;
    let newest = versions
        .flatten()
        .map(|entry| entry.path())
        .max_by_key(|path| version_numbers(path))?;
    Some(newest.join(bin_folder))
}

/// The numbers in a path such as `node/v20.11.1`, by which versions are ordered.
fn version_numbers(path: &Path) -> Vec<u32> {
    path.to_string_lossy()
        .split(['v', '.', '/'])
        .filter_map(|part| part.parse().ok())
        .collect()
}

/// The folders of `PATH`, followed by those of installed toolchains. They are looked up only once.
pub fn search_path() -> Vec<PathBuf> {
    static FOLDERS: LazyLock<Vec<PathBuf>> = LazyLock::new(find_search_path);
    FOLDERS.clone()
}

fn find_search_path() -> Vec<PathBuf> {
    let in_path = paths::search_path();
    let home = env::home_dir().unwrap_or_default();

    let mut folders = in_path.clone();
    for toolchain in &TOOLCHAINS.toolchain {
        if let Some(folder) = program_folder(toolchain, &home)
            && folder.is_dir()
            && !in_path.contains(&folder)
        {
            folders.push(folder);
        }
    }
    folders
}
