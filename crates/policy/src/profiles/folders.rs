//! The folders that programs expect: the contents of `policies/folders.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use super::parse_embedded;

pub static FOLDERS: LazyLock<FoldersProfile> =
    LazyLock::new(|| parse_embedded(include_str!("../../../../policies/folders.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FoldersProfile {
    pub home: HomeProfile,
    pub sources: SourcesProfile,
}

/// The shell's lasting home. Each path is relative to the home, or to the jail's cache.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HomeProfile {
    /// Files and folders that do not outlast a run.
    pub settings: Vec<String>,
    pub cache_settings: Vec<String>,
    /// Folders that come last on `PATH`.
    pub programs: Vec<String>,
    pub cache_programs: Vec<String>,
}

/// Where dependencies' sources are.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourcesProfile {
    pub system: Vec<String>,
    /// Paths from the folder above each `bin` on `PATH`. The last name may end in `*`.
    pub beside_programs: Vec<String>,
    pub store: Vec<SourceStore>,
}

/// A package manager's or a version manager's store of the user's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceStore {
    /// Its usual path from the home folder.
    pub root: String,
    /// The variable that moves `root`.
    pub variable: Option<String>,
    /// The folder in `root` that holds the sources, and no credentials.
    #[serde(default)]
    pub part: String,
    /// Where a jail's own builds put the same, in its cache.
    pub in_cache: Option<String>,
}
