//! Where programs are looked for. An IDE that was not started from a shell has a short `PATH`, so the
//! version managers' folders are added after it.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ravenclaws_policy::profiles::{SYSTEM, Toolchain};
use ravenclaws_sys::paths;

/// Where a toolchain is installed, if it is.
pub fn root_of(toolchain: &Toolchain, home: &Path) -> Option<PathBuf> {
    let moved = toolchain
        .variable
        .as_ref()
        .and_then(std::env::var_os)
        .map(PathBuf::from);
    let root = moved.unwrap_or_else(|| home.join(toolchain.root.trim_start_matches("~/")));
    root.canonicalize()
        .ok()
        .filter(|root| !home.starts_with(root))
}

/// The folder of its programs. A `*` in that path stands for the newest version.
fn programs_of(toolchain: &Toolchain, home: &Path) -> Option<PathBuf> {
    let (root, inside) = (root_of(toolchain, home)?, toolchain.programs.as_ref()?);
    let Some((versions, bin)) = inside.split_once("/*/") else {
        return Some(root.join(inside));
    };
    let numbers = |path: &PathBuf| -> Vec<u32> {
        path.to_string_lossy()
            .split(['v', '.', '/'])
            .filter_map(|part| part.parse().ok())
            .collect()
    };
    Some(
        std::fs::read_dir(root.join(versions))
            .ok()?
            .flatten()
            .map(|entry| entry.path())
            .max_by_key(numbers)?
            .join(bin),
    )
}

pub fn search_path() -> Vec<PathBuf> {
    static FOLDERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        let (listed, home) = (
            paths::search_path(),
            std::env::home_dir().unwrap_or_default(),
        );
        let found = SYSTEM
            .toolchain
            .iter()
            .filter_map(|toolchain| programs_of(toolchain, &home));
        listed
            .iter()
            .cloned()
            .chain(found.filter(|folder| folder.is_dir() && !listed.contains(folder)))
            .collect()
    });
    FOLDERS.clone()
}
