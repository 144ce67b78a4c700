//! Plans the installation of a launcher's package.
//!
//! The package is installed in a jail that reaches only its registry. Its program then runs
//! directly, in a jail that can neither reach the registry nor change the installation.

use std::path::{Path, PathBuf};

use ravenclaws_config::{Server, ServerId};
use ravenclaws_policy::hosts::{Destination, HostPattern, HostRules};
use ravenclaws_policy::server_section;
use ravenclaws_sys::paths;
use serde_json::json;
use url::Url;

use super::launcher::PackageRunner;
use super::{LaunchPlan, LauncherCommand, PackageStore};
use crate::plan::credentials::Credentials;
use crate::plan::jail_rules::{JailBuilder, ProgramInvocation};
use crate::plan::{JailOwner, Planner};

/// The variables that tell uv and bun where to install, relative to the package's folder.
const DESTINATION_ENV: [(&str, &str); 4] = [
    ("UV_TOOL_DIR", "tools"),
    ("UV_TOOL_BIN_DIR", "bin"),
    ("BUN_INSTALL_GLOBAL_DIR", ""),
    ("BUN_INSTALL_BIN", "bin"),
];

/// The package manager that installs for a launcher.
struct PackageManager {
    program: &'static str,
    /// The name of its registry in `policies/`.
    registry: &'static str,
    install_args: &'static [&'static str],
    /// The option that names the folder to install in, unless the environment does.
    folder_option: Option<&'static str>,
}

impl PackageManager {
    fn of(launcher: PackageRunner) -> Self {
        match launcher {
            PackageRunner::Npx => Self {
                program: "npm",
                registry: "npm",
                install_args: &["install", "--no-audit", "--no-fund", "--install-links"],
                folder_option: Some("--prefix"),
            },
            PackageRunner::Bunx => Self {
                program: "bun",
                registry: "npm",
                install_args: &["add", "--global"],
                folder_option: None,
            },
            PackageRunner::Uvx => Self {
                program: "uv",
                registry: "python",
                install_args: &[
                    "tool",
                    "install",
                    "--force",
                    "--upgrade",
                    "--compile-bytecode",
                ],
                folder_option: None,
            },
        }
    }

    /// Looks beside the launcher's program first, and then on `search_path`.
    fn find(&self, launcher_program: &Path, search_path: &[PathBuf]) -> Option<PathBuf> {
        let beside = launcher_program.with_file_name(self.program);
        if paths::is_executable(&beside) {
            return Some(beside);
        }
        paths::find_program(self.program, search_path)
    }

    fn args_to_install_in(&self, folder: &str) -> Vec<String> {
        let mut args: Vec<String> = self.install_args.iter().map(ToString::to_string).collect();
        if let Some(option) = self.folder_option {
            args.extend([option.into(), folder.into()]);
        }
        args
    }
}

impl Planner {
    /// Whether a server is started by `npx`, `bunx` or `uvx`, with arguments that we support.
    pub fn has_launcher(&self, server_id: ServerId) -> bool {
        launcher_command(&self.config.servers[server_id]).is_some()
    }

    /// Where a server's package is kept, if we are the ones to install it.
    pub fn package_store(&self, server_id: ServerId) -> Option<PackageStore> {
        let server = &self.config.servers[server_id];
        let command = launcher_command(server)?;
        if command.preinstalled_program(server, self).is_some() || server.program().is_none() {
            return None;
        }
        let cache = self.private_folders(JailOwner::Installer(server_id)).cache;
        Some(PackageStore::new(cache, command.store_key()))
    }

    /// The program of the package that we last installed for a server.
    pub(in crate::plan) fn installed_program(&self, server_id: ServerId) -> Option<PathBuf> {
        let installed = self.package_store(server_id)?.installed()?;
        let command = launcher_command(&self.config.servers[server_id])?;
        command.program_in(&installed.folder).ok()
    }

    /// The folder of a server's package, if the project or the machine has installed it.
    pub fn preinstalled_package(&self, server_id: ServerId) -> Option<PathBuf> {
        let server = &self.config.servers[server_id];
        let program = launcher_command(server)?.preinstalled_program(server, self)?;
        let program = paths::real_path(&program).ok()?;
        let package = program.ancestors().find(|folder| is_node_package(folder))?;
        Some(package.into())
    }

    /// Plans the installation of a server's package in `folder`. Returns `None` if the server has
    /// no launcher, or the package manager cannot be found.
    pub fn installer_launch(&self, server_id: ServerId, folder: &Path) -> Option<LaunchPlan> {
        let server = &self.config.servers[server_id];
        let command = launcher_command(server)?;
        let launcher_program = server.program()?;
        let owner = JailOwner::Installer(server_id);
        let cache = self.private_folders(owner).cache;
        let folder = folder.display().to_string();

        let manager = PackageManager::of(command.launcher);
        let search_path = server.search_path();
        let program = manager.find(&launcher_program, &search_path)?;
        let packages: Vec<String> = command
            .packages
            .iter()
            .map(|package| with_absolute_path(package, &server.cwd))
            .collect();

        let mut jail = JailBuilder::new(self, owner, Vec::new(), &search_path);
        jail.add_program(&program, &search_path);
        let local_packages = packages.iter().filter(|package| package.starts_with('/'));
        jail.allow_reading(local_packages.map(PathBuf::from));
        for (name, inside) in DESTINATION_ENV {
            jail.env.insert(name.into(), format!("{folder}/{inside}"));
        }

        let mut endpoints = self.registries().hosts_of(manager.registry);
        endpoints.extend(hosts_of_urls(&command.installer_options));
        jail.network.hosts = HostRules {
            allowed: hosts_outside_registry(server, &packages),
            endpoints,
            section: server_section(&server.name),
        };
        jail.add_credentials(Credentials::of_user(self));
        jail.network.requests.watches_public_hosts = true;

        let mut args = manager.args_to_install_in(&folder);
        args.extend_from_slice(&command.installer_options);
        args.extend(packages);
        let details = json!({
            "server": server.name,
            "installs": command.packages,
            "command": manager.program,
            "args": args,
        });
        let process = jail.build(ProgramInvocation::new(program, args, cache));
        Some(LaunchPlan::new(process, details))
    }
}

/// Returns `None` if the server's command is not a launcher, or its arguments are refused.
fn launcher_command(server: &Server) -> Option<LauncherCommand<'_>> {
    LauncherCommand::parse(server).ok().flatten()
}

/// Whether `folder` is `node_modules/NAME` or `node_modules/@SCOPE/NAME`.
fn is_node_package(folder: &Path) -> bool {
    let Some(parent) = folder.parent() else {
        return false;
    };
    if parent.ends_with("node_modules") {
        return true;
    }
    let (Some(name), Some(grandparent)) = (parent.file_name(), parent.parent()) else {
        return false;
    };
    name.as_encoded_bytes().starts_with(b"@") && grandparent.ends_with("node_modules")
}

/// Makes a package that is given as a path absolute, since the installer runs in another folder.
fn with_absolute_path(package: &str, cwd: &Path) -> String {
    if package.starts_with(['.', '/']) {
        paths::normalize(&cwd.join(package)).display().to_string()
    } else {
        package.into()
    }
}

fn hosts_of_urls(options: &[String]) -> impl Iterator<Item = HostPattern> {
    options
        .iter()
        .filter_map(|option| Url::parse(option).ok())
        .filter_map(|url| Destination::from_url(&url))
        .map(HostPattern::exactly)
}

/// A package that is installed from elsewhere, such as a git host, needs that host to be named in
/// the server's own list.
fn hosts_outside_registry(server: &Server, packages: &[String]) -> Vec<HostPattern> {
    if !packages.iter().any(|package| package.contains(':')) {
        return Vec::new();
    }
    let named = server
        .hosts
        .iter()
        .filter(|host| !host.is_any_public_host());
    named.cloned().collect()
}
