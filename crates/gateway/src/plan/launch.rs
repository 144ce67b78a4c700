//! How an upstream server is started, and in which jail.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ravenclaws_config::{Server, inherited};
use ravenclaws_jail::Mode;
use ravenclaws_policy::paths::{Grant, Origin};
use ravenclaws_policy::profiles::{SYSTEM, ServerProfile};
use ravenclaws_protocol::{Check, Decision, sha256_hex};
use ravenclaws_sys::paths;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::home::certificates_file;
use super::installation::Installations;
use super::launcher::Package;
use super::walls::Draft;
use super::{Planner, Tenant, git};
use crate::egress::Secret;
use crate::jail::Spec;

const CHAIN_VARIABLE: &str = "RAVENCLAWS_CHAIN";
/// The inner instance dials for itself, so it must know the company's proxy and certificates.
const CHAINED_ENV: [&str; 7] = [
    "RAVENCLAWS_HOME",
    "HOME",
    "PATH",
    "XDG_*",
    "*_PROXY",
    "*_proxy",
    "SSL_CERT_*",
];

/// What an instance tells the one that it chains to.
#[derive(Default, Serialize, Deserialize)]
pub struct Chain {
    /// The outer instances' configs and logs, which the inner one's tools must not change either.
    pub fixed: Vec<PathBuf>,
    /// A digest of each launch that led here.
    launches: Vec<String>,
}

impl Chain {
    pub fn inherited() -> Self {
        std::env::var(CHAIN_VARIABLE)
            .ok()
            .and_then(|text| serde_json::from_str(&text).ok())
            .unwrap_or_default()
    }
}

/// A process to start, or why it cannot be, and what the log says of it.
pub struct Launch {
    pub spec: Result<Spec, Decision>,
    pub details: Value,
}

impl Launch {
    pub(super) fn new(planned: Result<(Spec, Value), Decision>, mut details: Value) -> Self {
        let spec = planned.map(|(spec, jail)| {
            details["jail"] = jail;
            spec
        });
        Self { spec, details }
    }
}

pub(super) fn refusal(reason: impl Into<String>, fix: &str) -> Decision {
    Decision::deny(Check::McpServers, reason, fix)
}

impl Planner {
    /// `installed` is the folder of its package, if a launcher has installed one.
    pub fn launch(&self, index: usize, installed: Option<&Path>) -> Launch {
        let server = &self.config.servers[index];
        Launch::new(
            self.server_spec(index, installed),
            json!({"server": server.name, "command": server.command, "args": server.args}),
        )
    }

    /// Lets a jail run `program`, and whatever that starts.
    pub(super) fn add_program(&self, draft: &mut Draft, program: &Path, search_path: &[PathBuf]) {
        draft.read(
            Installations {
                places: &self.places,
                search_path,
            }
            .of_program(program, |file| self.is_writable(file)),
        );
        self.add_toolchains(draft, search_path);
    }

    fn server_spec(
        &self,
        index: usize,
        installed: Option<&Path>,
    ) -> Result<(Spec, Value), Decision> {
        let (server, plan) = (&self.config.servers[index], &self.servers[index]);
        let mut program = server.program().ok_or_else(|| {
            let fix = if server.command.contains(' ') {
                "put the program alone in `command`, and the rest in `args`"
            } else {
                "install it, or give its full path"
            };
            refusal(
                format!(
                    "its command `{}` was not found, or is not executable",
                    server.command
                ),
                fix,
            )
        })?;
        if server.is_chained() {
            return self.chained(server, program);
        }
        if server.is_container() {
            return self.container(index, program);
        }
        let (search_path, mut args) = (server.search_path(), server.args.clone());
        let mut draft = self.draft(
            Tenant::Server(index),
            plan.policy.paths.grants.clone(),
            &search_path,
        );
        draft.is_lasting = true;
        draft.add_lasting_home();
        self.add_program(&mut draft, &program, &search_path);
        let mut script = plan
            .policy
            .paths
            .grants
            .iter()
            .skip(server.grants.len())
            .map(|grant| grant.path.clone())
            .find(|path| path.is_file());
        if let Some(package) = Package::of(server)? {
            let entry = match installed {
                Some(folder) => {
                    script = None;
                    package.program_in(folder)?
                }
                None => {
                    script = package.already_installed(server, self);
                    script
                        .clone()
                        .ok_or_else(|| refusal("its package has just been removed", "try again"))?
                }
            };
            args = package.args.into();
            // Bun runs a package's program itself where there is no Node.
            if program.ends_with("bunx") && paths::find_program("node", &search_path).is_none() {
                args.insert(0, entry.display().to_string());
                program.set_file_name("bun");
            } else {
                program = entry;
            }
            let packages = self.private(Tenant::Installer(index)).cache;
            draft.grants.push(Grant {
                path: packages,
                write: false,
                origin: Origin::Private,
            });
        }
        draft.read(script.iter().flat_map(|script| {
            Installations {
                places: &self.places,
                search_path: &search_path,
            }
            .of_script(script)
        }));
        if let Some(profile) = plan.profile {
            self.add_profile(&mut draft, profile, &mut args, &search_path)?;
            if let Some(file) = &profile.data_file {
                draft.set(&file.variable, &self.data_file(index, &file.default));
            }
        }
        draft.env.extend(
            server
                .env
                .clone()
                .into_iter()
                .filter(|(name, _)| name != "PATH"),
        );
        draft.network.hosts = plan.policy.hosts.clone();
        draft.listen_ports = server.listen_ports.clone();
        draft.allow_sockets(&server.sockets);
        add_secrets(&mut draft, server)?;
        let words = std::iter::once(program.display().to_string())
            .chain(args)
            .collect();
        self.finish(draft, program, words, server.cwd.clone())
    }

    fn add_profile(
        &self,
        draft: &mut Draft,
        profile: &ServerProfile,
        args: &mut Vec<String>,
        search_path: &[PathBuf],
    ) -> Result<(), Decision> {
        let name_of = |arg: &str| arg.split('=').next().unwrap_or_default().to_owned();
        let given: Vec<String> = args.iter().map(|arg| name_of(arg)).collect();
        let home = draft.private.home();
        let added = profile
            .add_args
            .iter()
            .filter(|arg| !given.contains(&name_of(arg)));
        args.extend(added.map(|arg| arg.replace("${home}", &home.to_string_lossy())));
        if let Some(option) = profile.browser_options.first().filter(|_| {
            !profile
                .browser_options
                .iter()
                .any(|option| given.contains(option))
        }) {
            let browser = SYSTEM.browsers.iter().find_map(|name| paths::find_program(name, search_path)).ok_or_else(|| {
                refusal("it needs a browser, and none is on PATH", "install one, as with `apt install chromium`, or name its folder in [toolchains] and the server's `toolchain`")
            })?;
            draft.read(
                Installations {
                    places: &self.places,
                    search_path,
                }
                .of_program(&browser, |file| self.is_writable(file)),
            );
            args.push(format!("{option}={}", browser.display()));
        }
        if profile.uses_git {
            draft.grants.extend(git::repositories(&draft.grants));
            draft.read(git::user_hooks(&self.places));
        }
        Ok(())
    }

    fn chained(&self, server: &Server, program: PathBuf) -> Result<(Spec, Value), Decision> {
        let mut chain = Chain::inherited();
        let launch = sha256_hex(format!("{:?}", (&server.cwd, &server.args)));
        if chain.launches.contains(&launch) {
            return Err(refusal(
                "the chained instances go round in a circle",
                "remove one of the servers that form it",
            ));
        }
        chain.launches.push(launch);
        chain
            .fixed
            .extend(self.config.files.iter().chain([&self.config.log]).cloned());
        let mut env: BTreeMap<_, _> = inherited(&CHAINED_ENV.map(String::from)).collect();
        // It may be relative, and the inner instance may start elsewhere.
        env.entry("RAVENCLAWS_HOME".into())
            .and_modify(|home| *home = self.places.state.display().to_string());
        env.extend(server.env.clone());
        env.insert(
            CHAIN_VARIABLE.into(),
            serde_json::to_string(&chain).unwrap_or_default(),
        );
        let words = std::iter::once(program.display().to_string())
            .chain(server.args.iter().cloned())
            .collect();
        // By its name, it could be a link that a tool has replaced since.
        let program = "/proc/self/exe".into();
        let spec = Spec {
            program,
            words,
            env,
            cwd: server.cwd.clone(),
            mode: Mode::Chained,
            network: Default::default(),
        };
        Ok((spec, json!({"kind": Mode::Chained.kind()})))
    }
}

/// The server gets stand-ins, and is told to trust the certificates with which our proxy puts the real values in.
fn add_secrets(draft: &mut Draft, server: &Server) -> Result<(), Decision> {
    for (variable, secret) in &server.secrets {
        let secret = Secret::new(&secret.value, &secret.hosts)
            .map_err(|error| refusal(format!("no stand-in can be made: {error}"), "try again"))?;
        draft.env.insert(variable.clone(), secret.stand_in.clone());
        draft.network.secrets.push(secret);
        SYSTEM
            .certificate_env
            .iter()
            .for_each(|name| draft.set(name, &certificates_file(&draft.private)));
    }
    Ok(())
}
