//! `npx`, `bunx` and `uvx`. The package is installed in a jail that reaches only its registry, and its
//! program then runs directly, in a jail that can neither reach the registry nor change the installation.

use std::path::{Path, PathBuf};

use ravenclaws_config::Server;
use ravenclaws_policy::hosts::HostRules;
use ravenclaws_policy::section_of;
use ravenclaws_protocol::{Decision, sha256_hex};
use ravenclaws_sys::paths;
use serde_json::Value;

use super::gitconfig::small_text;
use super::launch::refusal;
use super::{Launch, PackageStore, Planner, Tenant};

/// Where uv and bun install, inside the package's folder.
const DESTINATION_ENV: [(&str, &str); 4] = [
    ("UV_TOOL_DIR", "tools"),
    ("UV_TOOL_BIN_DIR", "bin"),
    ("BUN_INSTALL_GLOBAL_DIR", ""),
    ("BUN_INSTALL_BIN", "bin"),
];
const NODE_FLAGS: [&str; 6] = ["-y", "--yes", "-q", "--quiet", "--silent", "--bun"];
const UV_FLAGS: [&str; 6] = [
    "-q",
    "--quiet",
    "--refresh",
    "--isolated",
    "--native-tls",
    "--no-cache",
];
const UV_VALUED: [&str; 6] = [
    "--with",
    "--python",
    "-p",
    "--index",
    "--index-url",
    "--default-index",
];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Npx,
    Bunx,
    Uvx,
}

/// A launcher's command line, taken apart.
pub struct Package<'a> {
    kind: Kind,
    /// What to install, with any version.
    specs: Vec<String>,
    /// The program to run, if that is not simply the package's own.
    command: Option<&'a str>,
    /// For the installer.
    options: Vec<String>,
    pub args: &'a [String],
}

/// `@scope/name@1.2` and `name[extra]==1.2` without their versions.
fn bare_name(spec: &str) -> &str {
    let end = spec
        .char_indices()
        .skip(1)
        .find(|(_, c)| "@=<>~![".contains(*c));
    end.map_or(spec, |(at, _)| &spec[..at])
}

impl<'a> Package<'a> {
    /// `None` if the server's command is no launcher.
    pub fn of(server: &'a Server) -> Result<Option<Self>, Decision> {
        let kind = match server.command.rsplit('/').next() {
            Some("npx") => Kind::Npx,
            Some("bunx") => Kind::Bunx,
            Some("uvx") => Kind::Uvx,
            _ => return Ok(None),
        };
        let mut package = Self {
            kind,
            specs: Vec::new(),
            command: None,
            options: Vec::new(),
            args: &server.args,
        };
        let missing = || {
            refusal(
                format!("`{}` is given no package", server.command),
                "name the server's package in `args`",
            )
        };
        loop {
            let word = package.args.split_off_first().ok_or_else(missing)?;
            let (option, attached) = word
                .split_once('=')
                .map_or((&word[..], None), |(option, value)| (option, Some(value)));
            let mut value = || {
                attached
                    .map(String::from)
                    .or_else(|| package.args.split_off_first().cloned())
                    .ok_or_else(missing)
            };
            match (kind, option) {
                _ if !word.starts_with('-') && package.specs.is_empty() => {
                    return Ok(Some(Self {
                        specs: vec![word.clone()],
                        ..package
                    }));
                }
                _ if !word.starts_with('-') => {
                    return Ok(Some(Self {
                        command: Some(word),
                        ..package
                    }));
                }
                (Kind::Uvx, "--from") | (Kind::Npx | Kind::Bunx, "-p" | "--package") => {
                    package.specs.push(value()?)
                }
                (Kind::Uvx, _) if UV_VALUED.contains(&option) => {
                    package.options.extend([option.into(), value()?])
                }
                (Kind::Uvx, _) if UV_FLAGS.contains(&option) => package.options.push(word.clone()),
                (Kind::Npx | Kind::Bunx, "--registry") => {
                    package.options.extend([option.into(), value()?])
                }
                (Kind::Npx | Kind::Bunx, _) if NODE_FLAGS.contains(&option) || option == "--" => {}
                _ => {
                    return Err(refusal(
                        format!("`{} {option}` is not supported", server.command),
                        "leave that option out, or install the server and name its program",
                    ));
                }
            }
        }
    }

    /// The program in a `node_modules`, chosen as `npx` chooses it.
    fn node_program(&self, modules: &Path, name: &str) -> Option<PathBuf> {
        let manifest: Value =
            serde_json::from_str(&small_text(&modules.join(name).join("package.json"))).ok()?;
        let unscoped = name.rsplit('/').next()?;
        let file = match (&manifest["bin"], self.command) {
            (_, Some(command)) => {
                return Some(modules.join(".bin").join(command)).filter(|path| path.is_file());
            }
            (Value::Object(all), None) => all.get(unscoped).or_else(|| {
                all.values()
                    .next()
                    .filter(|first| all.values().all(|other| other == *first))
            })?,
            (one, None) => one,
        };
        Some(paths::tidy(&modules.join(name).join(file.as_str()?)))
            .filter(|path| path.is_file() && path.starts_with(modules))
    }

    /// Like `npx`, this prefers what the project or the machine has installed, unless a version is asked for.
    /// But what an agent could have written must not run with a server's grants.
    pub fn already_installed(&self, server: &Server, planner: &Planner) -> Option<PathBuf> {
        let name = self
            .specs
            .first()
            .filter(|spec| self.kind != Kind::Uvx && bare_name(spec) == *spec)?;
        let global = server
            .program()
            .and_then(|launcher| Some(launcher.parent()?.parent()?.join("lib")));
        let mut folders = server
            .cwd
            .ancestors()
            .map(PathBuf::from)
            .chain(global)
            .map(|folder| folder.join("node_modules"))
            .filter(|modules| !planner.is_writable(&modules.join(name).join("package.json")));
        folders.find_map(|modules| {
            self.node_program(&modules, name).or_else(|| {
                Some(modules.join(".bin").join(name))
                    .filter(|path| !name.contains('/') && path.is_file())
            })
        })
    }

    /// Without its version.
    pub fn name(&self) -> &str {
        bare_name(&self.specs[0])
    }

    fn key(&self) -> String {
        sha256_hex(format!(
            "{:?}",
            (self.kind as u8, &self.specs, &self.options)
        ))[..16]
            .into()
    }

    /// The program, once the package is in `folder`.
    pub fn program_in(&self, folder: &Path) -> Result<PathBuf, Decision> {
        let name = self.name();
        let program = match self.kind {
            Kind::Uvx => Some(
                folder
                    .join("bin")
                    .join(bare_name(self.command.unwrap_or(name))),
            )
            .filter(|path| path.is_file()),
            // A path or a URL does not say the package's name, but the manifest that the installer wrote does.
            Kind::Npx | Kind::Bunx => self
                .node_program(&folder.join("node_modules"), name)
                .or_else(|| {
                    let manifest: Value =
                        serde_json::from_str(&small_text(&folder.join("package.json"))).ok()?;
                    self.node_program(
                        &folder.join("node_modules"),
                        manifest["dependencies"].as_object()?.keys().next()?,
                    )
                }),
        };
        program.ok_or_else(|| {
            refusal(
                format!("the package {} has no one program to run", self.specs[0]),
                "name it, as in `npx -p PACKAGE PROGRAM` or `uvx --from PACKAGE PROGRAM`",
            )
        })
    }
}

impl Planner {
    pub fn has_launcher(&self, index: usize) -> bool {
        matches!(Package::of(&self.config.servers[index]), Ok(Some(_)))
    }

    /// Where a server's package is kept, if we are to install it.
    pub fn package_store(&self, index: usize) -> Option<PackageStore> {
        let server = &self.config.servers[index];
        let package = Package::of(server).ok()??;
        if package.already_installed(server, self).is_some() || server.program().is_none() {
            return None;
        }
        Some(PackageStore {
            cache: self.private(Tenant::Installer(index)).cache,
            key: package.key(),
        })
    }

    /// The program of the package that was last installed for a server.
    pub(super) fn installed_program(&self, index: usize) -> Option<PathBuf> {
        let installed = self.package_store(index)?.installed()?;
        Package::of(&self.config.servers[index])
            .ok()??
            .program_in(&installed.folder)
            .ok()
    }

    /// The folder of a server's package, if the project or the machine has installed that.
    pub fn found_package(&self, index: usize) -> Option<PathBuf> {
        let server = &self.config.servers[index];
        let program = Package::of(server).ok()??.already_installed(server, self)?;
        let is_store = |folder: &Path| folder.ends_with("node_modules");
        let is_package = |folder: &&Path| {
            let is_scope = |above: &Path| {
                above
                    .file_name()
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"))
            };
            folder.parent().is_some_and(|above| {
                is_store(above) || (is_scope(above) && above.parent().is_some_and(is_store))
            })
        };
        paths::real(&program)
            .ok()?
            .ancestors()
            .find(is_package)
            .map(PathBuf::from)
    }

    /// What installs a server's package in `folder`.
    pub fn installer(&self, index: usize, folder: &Path) -> Option<Launch> {
        let server = &self.config.servers[index];
        let package = Package::of(server).ok()??;
        let launcher = server.program()?;
        let cache = self.private(Tenant::Installer(index)).cache;
        let folder = folder.display().to_string();
        let (tool, registry, steps) = match package.kind {
            Kind::Npx => (
                "npm",
                "npm",
                vec![
                    "install",
                    "--no-audit",
                    "--no-fund",
                    "--install-links",
                    "--prefix",
                    &folder,
                ],
            ),
            Kind::Bunx => ("bun", "npm", vec!["add", "--global"]),
            Kind::Uvx => (
                "uv",
                "python",
                vec![
                    "tool",
                    "install",
                    "--force",
                    "--upgrade",
                    "--compile-bytecode",
                ],
            ),
        };
        let search_path = server.search_path();
        let program = Some(launcher.with_file_name(tool))
            .filter(|beside| paths::is_executable(beside))
            .or_else(|| paths::find_program(tool, &search_path))?;
        let mut draft = self.draft(Tenant::Installer(index), Vec::new(), &search_path);
        self.add_program(&mut draft, &program, &search_path);
        // A package that is given as a path.
        let specs: Vec<String> = package
            .specs
            .iter()
            .map(|spec| {
                if spec.starts_with(['.', '/']) {
                    paths::tidy(&server.cwd.join(spec)).display().to_string()
                } else {
                    spec.clone()
                }
            })
            .collect();
        draft.read(
            specs
                .iter()
                .filter(|spec| spec.starts_with('/'))
                .map(PathBuf::from),
        );
        draft.env.extend(
            DESTINATION_ENV.map(|(name, inside)| (name.into(), format!("{folder}/{inside}"))),
        );
        let given = package
            .options
            .iter()
            .filter_map(|option| ravenclaws_policy::hosts::Destination::of(&option.parse().ok()?));
        let endpoints = self
            .registries()
            .hosts(Some(registry))
            .into_iter()
            .chain(given.map(ravenclaws_policy::hosts::HostPattern::exactly))
            .collect();
        // A package that installs from elsewhere, such as a git host, needs that host in the server's own list.
        let allowed = server
            .hosts
            .iter()
            .filter(|host| !host.is_everything() && specs.iter().any(|spec| spec.contains(':')))
            .cloned()
            .collect();
        draft.network.hosts = HostRules {
            allowed,
            endpoints,
            section: section_of(&server.name),
        };
        let words = std::iter::once(program.display().to_string())
            .chain(steps.into_iter().map(String::from))
            .chain(package.options.clone())
            .chain(specs);
        let words: Vec<String> = words.collect();
        let details = serde_json::json!({"server": server.name, "installs": package.specs, "command": tool, "args": words[1..]});
        Some(Launch::new(
            self.finish(draft, program, words, cache),
            details,
        ))
    }
}
