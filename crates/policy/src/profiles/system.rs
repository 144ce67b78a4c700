//! What jails are given of the system, of git's settings and of package registries.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::parse_embedded;
use crate::requests::RequestPathPattern;

pub static SYSTEM: LazyLock<SystemProfile> =
    LazyLock::new(|| parse_embedded(include_str!("../../../../policies/system.toml")));

pub static GIT: LazyLock<GitProfile> =
    LazyLock::new(|| parse_embedded(include_str!("../../../../policies/git.toml")));

pub static REGISTRIES: LazyLock<PackageRegistries> =
    LazyLock::new(|| parse_embedded(include_str!("../../../../policies/registries.toml")));

pub static UNDO: LazyLock<UndoProfile> =
    LazyLock::new(|| parse_embedded(include_str!("../../../../policies/undo.toml")));

/// What undo leaves out: the contents of `policies/undo.toml`.
#[derive(Deserialize)]
pub struct UndoProfile {
    /// The names of folders that a build or an install makes again.
    pub rebuildable_folders: Vec<String>,
    /// The names of folders that are such only beside one of the `build_files`.
    pub output_folders: Vec<String>,
    pub build_files: Vec<String>,
}

/// What every jail is given, whatever the policy: the contents of `policies/system.toml`.
#[derive(Deserialize)]
pub struct SystemProfile {
    /// Paths that are readable, and that a shell command may name.
    pub public: Vec<String>,
    /// Paths that are readable because programs need them. A command that names one is denied.
    pub needed: Vec<String>,
    /// Folders whose own entries can be listed, and nothing beneath those.
    pub listed: Vec<String>,
    pub ancestor_listers: Vec<String>,
    pub inode_checkers: Vec<String>,
    /// Paths whose refusal programs expect, so that it is never offered as the cause of a failure.
    pub unremarkable: Vec<String>,
    /// Folders in which `policy learn` proposes nothing.
    pub never_learnt: Vec<String>,
    /// Folders in which `policy learn` proposes no writing.
    pub never_learnt_writable: Vec<String>,
    /// Hosts that hand out a cloud machine's credentials, which `policy learn` never proposes.
    pub never_learnt_hosts: Vec<String>,
    /// Programs that get an error for a secret file. Others read it with stand-ins, or as empty.
    pub archivers: Vec<String>,
    /// Programs that look at what other processes have open.
    pub process_inspectors: Vec<String>,
    /// A program that is writing a file with one of these endings counts as an archiver.
    pub archive_endings: Vec<String>,
    /// Devices that are readable and writable.
    pub devices: Vec<String>,
    /// The kernel starts one of these for every dynamically linked program.
    pub loaders: Vec<String>,
    /// Prefixes that hold more than one installation.
    pub shared_prefixes: Vec<String>,
    /// The only variables that a jail inherits, apart from `allowed_env`.
    pub inherited_env: Vec<String>,
    /// Files that build tools look for in every folder above the workdir.
    pub ancestor_files: Vec<String>,
    /// Variables that name files of trusted certificates.
    pub certificate_env: Vec<String>,
    pub certificate_bundles: Vec<String>,
    /// Browsers, for servers whose profile needs one.
    pub browsers: Vec<String>,
}

/// What is known of git's settings and files: the contents of `policies/git.toml`.
#[derive(Deserialize)]
pub struct GitProfile {
    /// The settings that a jailed git may change in a repository's config.
    pub harmless: Vec<String>,
    /// Settings that it may give only these values.
    pub harmless_values: BTreeMap<String, Vec<String>>,
    /// Settings whose changes the broker judges by rules of their own.
    pub checked: Vec<String>,
    /// The subcommands that may change a work tree outside the workdir.
    pub checks_out: Vec<String>,
    /// For a workspace's manifest above the workdir, what any program may write beside it.
    pub workspace_outputs: BTreeMap<String, Vec<String>>,
    /// The further settings that it may change in a repository that a jail has made.
    pub new_repository: Vec<String>,
    /// The settings that a jail is given from the user's own config.
    pub inherited: Vec<String>,
    /// Settings that name a folder of hooks, another config or a command.
    pub runs: Vec<String>,
    /// Paths in a `.git` that programs other than git may write over, but not remove.
    pub editable: Vec<String>,
    /// Git's own files at the top of a `.git`.
    pub own_files: Vec<String>,
    /// Paths in a `.git` that hold nothing of git's.
    pub hooks_folders: Vec<String>,
    /// Paths in a `.git` that other programs may append to.
    pub appendable: Vec<String>,
    /// Paths in a `.git` that other programs may not write, since git carries out what they hold.
    pub in_progress: Vec<String>,
}

/// The contents of `policies/registries.toml`.
#[derive(Deserialize)]
pub struct PackageRegistries {
    pub registry: Vec<PackageRegistry>,
}

/// Where one package manager downloads from.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PackageRegistry {
    pub name: String,
    /// The default hosts. If there are none, its `files` name no registry either.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// Variables in which a URL adds its host.
    #[serde(default)]
    pub variables: Vec<String>,
    /// Files in which a URL adds its host.
    pub files: Vec<String>,
    /// The first lines of the only settings in `files` that count. If there are none, all do.
    #[serde(default)]
    pub kept: Vec<String>,
    /// Further files of the user's that may hold logins. No jail gets a copy.
    #[serde(default)]
    pub login_files: Vec<String>,
    /// A project's own settings files.
    #[serde(default)]
    pub project_files: Vec<String>,
    /// Whether its tools take logins from `~/.netrc`.
    #[serde(default)]
    pub uses_netrc: bool,
    /// Last parts of an index's URL. A login for it also covers what lies beside that folder.
    #[serde(default)]
    pub index_folders: Vec<String>,
    /// The other paths at a registry's origin that its login covers.
    #[serde(default)]
    pub packages: Vec<RequestPathPattern>,
}
