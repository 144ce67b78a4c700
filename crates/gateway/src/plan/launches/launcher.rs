//! Reads the command lines of the launchers `npx`, `bunx` and `uvx`, and finds the program that
//! each would run. An option that is not known here is refused.

use std::path::{Path, PathBuf};

use ravenclaws_config::Server;
use ravenclaws_protocol::{Decision, sha256_hex};
use ravenclaws_sys::paths;
use serde_json::{Map, Value};

use super::{RemainingArgs, deny_server};
use crate::plan::Planner;
use crate::plan::text_file::read_small_text;

const IGNORED_NODE_FLAGS: [&str; 7] = ["-y", "--yes", "-q", "--quiet", "--silent", "--bun", "--"];
const UV_FLAGS: [&str; 6] = [
    "-q",
    "--quiet",
    "--refresh",
    "--isolated",
    "--native-tls",
    "--no-cache",
];
const UV_OPTIONS_WITH_VALUE: [&str; 6] = [
    "--with",
    "--python",
    "-p",
    "--index",
    "--index-url",
    "--default-index",
];
const STORE_KEY_LENGTH: usize = 16;

/// The numbers go into the keys under which packages are stored, so they must not change.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PackageRunner {
    Npx = 0,
    Bunx = 1,
    Uvx = 2,
}

/// What is done with one of a launcher's options.
enum LauncherOption {
    /// Its value is a package to install.
    Package,
    /// It is passed to the installer, with its value.
    InstallerOption,
    /// It is passed to the installer, and has no value.
    InstallerFlag,
    Ignored,
    Unsupported,
}

impl PackageRunner {
    fn of_command(command: &str) -> Option<Self> {
        match command.rsplit('/').next()? {
            "npx" => Some(Self::Npx),
            "bunx" => Some(Self::Bunx),
            "uvx" => Some(Self::Uvx),
            _ => None,
        }
    }

    fn classify(self, option: &str) -> LauncherOption {
        match self {
            Self::Uvx => match option {
                "--from" => LauncherOption::Package,
                _ if UV_OPTIONS_WITH_VALUE.contains(&option) => LauncherOption::InstallerOption,
                _ if UV_FLAGS.contains(&option) => LauncherOption::InstallerFlag,
                _ => LauncherOption::Unsupported,
            },
            Self::Npx | Self::Bunx => match option {
                "-p" | "--package" => LauncherOption::Package,
                "--registry" => LauncherOption::InstallerOption,
                _ if IGNORED_NODE_FLAGS.contains(&option) => LauncherOption::Ignored,
                _ => LauncherOption::Unsupported,
            },
        }
    }
}

/// A launcher's command line, taken apart.
pub struct LauncherCommand<'a> {
    pub(super) launcher: PackageRunner,
    /// The packages to install, with any versions. There is at least one.
    pub(super) packages: Vec<String>,
    /// The program to run, if that is not simply the package's own.
    program_name: Option<&'a str>,
    pub(super) installer_options: Vec<String>,
    /// The arguments for the package's program.
    pub(super) args: &'a [String],
}

impl<'a> LauncherCommand<'a> {
    /// Returns `Ok(None)` if the server's command is not a launcher.
    pub fn parse(server: &'a Server) -> Result<Option<Self>, Decision> {
        let command = &server.command;
        let Some(launcher) = PackageRunner::of_command(command) else {
            return Ok(None);
        };
        let no_package = || {
            deny_server(
                format!("`{command}` is given no package"),
                "name the server's package in `args`",
            )
        };

        let mut packages = Vec::new();
        let mut installer_options = Vec::new();
        let mut args = RemainingArgs { rest: &server.args };
        while let Some(arg) = args.take_option() {
            let (option, attached) = match arg.split_once('=') {
                Some((option, value)) => (option, Some(value)),
                None => (arg, None),
            };
            match launcher.classify(option) {
                LauncherOption::Package => {
                    let package = args.take_value(attached).ok_or_else(no_package)?;
                    packages.push(package.into());
                }
                LauncherOption::InstallerOption => {
                    let value = args.take_value(attached).ok_or_else(no_package)?;
                    installer_options.extend([option.into(), value.into()]);
                }
                LauncherOption::InstallerFlag => installer_options.push(arg.into()),
                LauncherOption::Ignored => {}
                LauncherOption::Unsupported => {
                    return Err(deny_server(
                        format!("`{command} {option}` is not supported"),
                        "leave that option out, or install the server and name its program",
                    ));
                }
            }
        }

        // The first operand is the package, unless an option has named that already.
        let operand = args.take_next().ok_or_else(no_package)?;
        let mut program_name = None;
        if packages.is_empty() {
            packages.push(operand.into());
        } else {
            program_name = Some(operand);
        }
        Ok(Some(Self {
            launcher,
            packages,
            program_name,
            installer_options,
            args: args.rest,
        }))
    }

    /// The name of the first package, without its version.
    pub fn package_name(&self) -> &str {
        without_version(&self.packages[0])
    }

    /// Stands for the launcher, the packages and the installer's options.
    pub(super) fn store_key(&self) -> String {
        let inputs = (self.launcher as u8, &self.packages, &self.installer_options);
        sha256_hex(format!("{inputs:?}"))[..STORE_KEY_LENGTH].into()
    }

    /// The package's program, if the project or the machine has installed it. Like `npx`, we
    /// prefer such a copy unless a version is asked for. But a copy that an agent could have
    /// written must not run with a server's grants.
    pub(super) fn preinstalled_program(
        &self,
        server: &Server,
        planner: &Planner,
    ) -> Option<PathBuf> {
        let name = self.packages.first()?;
        if self.launcher == PackageRunner::Uvx || without_version(name) != name {
            return None;
        }

        let global = global_library_folder(server);
        for folder in server.cwd.ancestors().chain(global.as_deref()) {
            let modules = folder.join("node_modules");
            if planner.is_writable(&modules.join(name).join("package.json")) {
                continue;
            }
            if let Some(program) = self.node_program(&modules, name) {
                return Some(program);
            }
            let program = modules.join(".bin").join(name);
            if !name.contains('/') && program.is_file() {
                return Some(program);
            }
        }
        None
    }

    /// The program to run, once the package has been installed in `folder`.
    pub(super) fn program_in(&self, folder: &Path) -> Result<PathBuf, Decision> {
        let program = match self.launcher {
            PackageRunner::Uvx => self.python_program_in(folder),
            PackageRunner::Npx | PackageRunner::Bunx => self.node_program_in(folder),
        };
        program.ok_or_else(|| {
            deny_server(
                format!("the package {} has no one program to run", self.packages[0]),
                "name it, as in `npx -p PACKAGE PROGRAM` or `uvx --from PACKAGE PROGRAM`",
            )
        })
    }

    fn python_program_in(&self, folder: &Path) -> Option<PathBuf> {
        let name = self.program_name.unwrap_or(self.package_name());
        let program = folder.join("bin").join(without_version(name));
        program.is_file().then_some(program)
    }

    fn node_program_in(&self, folder: &Path) -> Option<PathBuf> {
        let modules = folder.join("node_modules");
        if let Some(program) = self.node_program(&modules, self.package_name()) {
            return Some(program);
        }

        // A path or a URL does not give the package's name, but the installer's manifest does.
        let manifest = read_manifest(folder)?;
        let name = manifest["dependencies"].as_object()?.keys().next()?;
        self.node_program(&modules, name)
    }

    /// The program of the package `name` in a `node_modules`, chosen as `npx` chooses it.
    fn node_program(&self, modules: &Path, name: &str) -> Option<PathBuf> {
        let package = modules.join(name);
        let manifest = read_manifest(&package)?;
        if let Some(program_name) = self.program_name {
            let program = modules.join(".bin").join(program_name);
            return program.is_file().then_some(program);
        }

        let file = match &manifest["bin"] {
            Value::Object(programs) => default_program(programs, name)?,
            only_program => only_program,
        };
        let program = paths::normalize(&package.join(file.as_str()?));
        (program.is_file() && program.starts_with(modules)).then_some(program)
    }
}

/// Of the `programs` in a manifest, the one that is named after the package, or else the only one.
fn default_program<'a>(programs: &'a Map<String, Value>, package: &str) -> Option<&'a Value> {
    let unscoped = package.rsplit('/').next()?;
    if let Some(program) = programs.get(unscoped) {
        return Some(program);
    }
    let first = programs.values().next()?;
    let are_all_alike = programs.values().all(|other| other == first);
    are_all_alike.then_some(first)
}

fn read_manifest(folder: &Path) -> Option<Value> {
    serde_json::from_str(&read_small_text(&folder.join("package.json"))).ok()
}

/// The `lib` beside the launcher's `bin`, where global packages are installed.
fn global_library_folder(server: &Server) -> Option<PathBuf> {
    let launcher = server.program()?;
    Some(launcher.parent()?.parent()?.join("lib"))
}

/// Turns `@scope/name@1.2` into `@scope/name`, and `name[extra]==1.2` into `name`.
fn without_version(package: &str) -> &str {
    for (index, c) in package.char_indices().skip(1) {
        if "@=<>~![".contains(c) {
            return &package[..index];
        }
    }
    package
}
