//! Finds the store that the user's own pnpm would use for a project, as pnpm does.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use ravenclaws_config::UserDirs;

use super::text_file::read_small_text;

/// The folder in a jail's cache that is its own pnpm's store.
pub const JAILS_STORE: &str = "pnpm-store";

const STORE_VARIABLES: [&str; 4] = [
    "pnpm_config_store_dir",
    "PNPM_CONFIG_STORE_DIR",
    "npm_config_store_dir",
    "NPM_CONFIG_STORE_DIR",
];
/// Each settings file, and how its line for the store begins.
const STORE_SETTINGS: [(&str, &str); 3] = [
    ("~/.npmrc", "store-dir"),
    ("~/.config/pnpm/rc", "store-dir"),
    ("~/.config/pnpm/config.yaml", "storeDir"),
];

/// The folder that holds the store's `v10` or the like.
pub fn users_store(places: &UserDirs, project: &Path) -> PathBuf {
    if let Some(text) = configured_store(places) {
        return places.absolute(&text, project);
    }

    let data_folder = match env::var_os("XDG_DATA_HOME") {
        Some(folder) => PathBuf::from(folder),
        None => places.home.join(".local/share"),
    };
    let pnpm_home = env::var_os("PNPM_HOME").map_or(data_folder.join("pnpm"), PathBuf::from);

    // Packages are hard links to the store, so a project on another disk has a store on that disk.
    let device = device_of(project);
    if device_of(&pnpm_home) != device {
        let above = project.ancestors().skip(1);
        let usable = above.filter(|folder| {
            device_of(folder) == device && access(*folder, AccessFlags::W_OK).is_ok()
        });
        if let Some(top) = usable.last() {
            return top.join(".pnpm-store");
        }
    }
    pnpm_home.join("store")
}

fn configured_store(places: &UserDirs) -> Option<String> {
    if let Some(value) = STORE_VARIABLES.iter().find_map(|name| env::var(name).ok()) {
        return Some(value);
    }
    for (file, key) in STORE_SETTINGS {
        let text = read_small_text(&places.absolute(file, &places.home));
        for (name, value) in text.lines().filter_map(|line| line.split_once(['=', ':'])) {
            if name.trim() == key {
                return Some(value.trim().trim_matches(['"', '\'']).into());
            }
        }
    }
    None
}

/// The device that `path` is on, or would be on if it were made.
fn device_of(path: &Path) -> Option<u64> {
    let metadata = path.ancestors().find_map(|it| it.metadata().ok())?;
    Some(metadata.dev())
}
