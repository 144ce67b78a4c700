//! Where toolchains are installed, and what they need in a jail.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::parse_embedded;

pub static TOOLCHAINS: LazyLock<ToolchainProfile> =
    LazyLock::new(|| parse_embedded(include_str!("../../../../policies/toolchains.toml")));

/// The contents of `policies/toolchains.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolchainProfile {
    /// Variables that name an installation. Each is passed on, and its folder is readable.
    pub installation_env: Vec<String>,
    /// Variables that choose a version or an environment.
    pub choice_env: Vec<String>,
    /// Variables that put caches in the jail's own folder.
    pub cache_env: BTreeMap<String, String>,
    /// Variables that put what a command installs in the jail's home.
    pub home_env: BTreeMap<String, String>,
    pub toolchain: Vec<Toolchain>,
}

/// A version manager's installation, or the user's own store of tools.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Toolchain {
    pub root: String,
    /// The user's variable that moves `root`.
    pub variable: Option<String>,
    /// The variables that lead a jail to it. `{root}` in a value stands for its folder.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The folder that is added to the end of `PATH`.
    pub programs: Option<String>,
    /// The readable parts of `root`. If there are none, all of it is readable.
    #[serde(default)]
    pub parts: Vec<String>,
    /// The paths below `root` that appear in the jail's home. By default, all that is readable does.
    pub links: Option<Vec<String>>,
}
