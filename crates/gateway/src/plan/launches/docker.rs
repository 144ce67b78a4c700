//! Plans the launch of a server with `docker run`.
//!
//! The daemon starts the container, so Landlock cannot confine it. Instead, the options are held
//! to an allowlist, each mount is checked against the server's grants, and hardening options are
//! added.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ravenclaws_config::{Server, inherited_variables};
use ravenclaws_jail::JailMode;
use ravenclaws_policy::paths::{Access, PathRules};
use ravenclaws_policy::server_section;
use ravenclaws_protocol::{Check, Decision};
use ravenclaws_sys::paths;
use serde_json::{Value, json};
use tracing::warn;

use super::RemainingArgs;
use crate::egress::NetworkAccess;
use crate::plan::Planner;
use crate::plan::jail_rules::{PlannedProcess, ProgramInvocation};

const ALLOWED_FLAGS: [&str; 6] = ["-i", "--interactive", "--rm", "--init", "--read-only", "-q"];
const ALLOWED_WITH_VALUE: [&str; 13] = [
    "-e",
    "--env",
    "--name",
    "-w",
    "--workdir",
    "-u",
    "--user",
    "--platform",
    "--pull",
    "--entrypoint",
    "--tmpfs",
    "--cpus",
    "--label",
];
/// How every container's command line begins.
const HARDENED_RUN: [&str; 7] = [
    "docker",
    "run",
    "--interactive",
    "--rm",
    "--init",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
];
/// The variables that docker's client inherits.
const CLIENT_ENV: [&str; 4] = ["PATH", "HOME", "DOCKER_*", "XDG_RUNTIME_DIR"];

fn deny(reason: impl Into<String>, fix: &str) -> Decision {
    Decision::deny(Check::Docker, reason, fix)
}

/// `program` is docker's client, which runs with no jail.
pub fn container_process(
    planner: &Planner,
    server: &Server,
    program: PathBuf,
) -> Result<PlannedProcess, Decision> {
    check_client(planner, &program)?;
    let run_args = match server.args.split_first() {
        Some((subcommand, rest)) if subcommand == "run" => rest,
        _ => {
            return Err(deny(
                "only `docker run` can start a server",
                "make `run` the first of its `args`",
            ));
        }
    };
    let options = check_options(planner, server, run_args)?;

    let limits = &planner.config.limits;
    let mut argv = HARDENED_RUN.map(String::from).to_vec();
    argv.push(format!("--pids-limit={}", limits.processes));
    argv.push(format!("--memory={}m", limits.memory_mb));
    if !has_network(server) && !options.names_network {
        argv.push("--network=none".into());
    }
    argv.extend_from_slice(run_args);

    let mut env = client_env(planner, server);
    if has_network(server) {
        warn_of_open_network(server);
        for (name, secret) in &server.secrets {
            env.insert(name.clone(), secret.value.clone());
        }
    }

    let invocation = ProgramInvocation {
        program,
        argv,
        cwd: server.cwd.clone(),
    };
    Ok(PlannedProcess {
        spec: invocation.into_spec(env, JailMode::Container, NetworkAccess::default()),
        jail_description: json!({
            "kind": JailMode::Container.kind(),
            "confined_by": "a container, not Landlock",
            "network": if has_network(server) { "unfiltered" } else { "none" },
            "real_secrets": Value::from_iter(server.secrets.keys().cloned()),
        }),
    })
}

fn has_network(server: &Server) -> bool {
    !server.hosts.is_empty() || !server.secrets.is_empty()
}

fn check_client(planner: &Planner, program: &Path) -> Result<(), Decision> {
    if planner.is_writable(program)
        || paths::real_path(program).is_ok_and(|real| planner.is_writable(&real))
    {
        let program = program.display();
        return Err(deny(
            format!("{program} would run with no jail, and a tool may write it"),
            "give the full path of the system's own as its `command`",
        ));
    }
    Ok(())
}

/// What the options of `docker run` were found to say.
struct CheckedOptions {
    names_network: bool,
}

/// Checks the arguments of `docker run` that come before the image.
fn check_options(
    planner: &Planner,
    server: &Server,
    run_args: &[String],
) -> Result<CheckedOptions, Decision> {
    let mut names_network = false;
    let mut args = RemainingArgs { rest: run_args };
    while let Some(arg) = args.take_option() {
        let (option, attached) = match arg.split_once('=') {
            Some((option, value)) if arg.starts_with("--") => (option, Some(value)),
            _ => (arg, None),
        };
        if ALLOWED_FLAGS.contains(&option) {
            continue;
        }

        let value = args.take_value(attached).unwrap_or_default();
        match option {
            "-v" | "--volume" => {
                check_mount(planner, server, value, BindMount::from_volume(value))?
            }
            "--mount" => check_mount(planner, server, value, BindMount::from_mount(value))?,
            "--network" | "--net" => {
                check_network(server, value)?;
                names_network = true;
            }
            _ if ALLOWED_WITH_VALUE.contains(&option) => {}
            _ => {
                return Err(deny(
                    format!("`docker run {option}` is not an allowed option"),
                    "leave it out; docs/servers.md lists the allowed ones",
                ));
            }
        }
    }
    Ok(CheckedOptions { names_network })
}

fn check_network(server: &Server, name: &str) -> Result<(), Decision> {
    if name == "none" || (name == "bridge" && has_network(server)) {
        return Ok(());
    }
    Err(deny(
        format!("the network `{name}` is not granted"),
        "leave the option out; a container has the bridge network if its entry has allowed_domains",
    ))
}

/// The host's side of a mount.
struct BindMount<'a> {
    source: &'a str,
    is_writable: bool,
}

impl<'a> BindMount<'a> {
    /// Parses the value of `-v`. Returns `None` for any mode but `ro` and `rw`.
    fn from_volume(value: &'a str) -> Option<Self> {
        let mut parts = value.split(':');
        let source = parts.next()?;
        let _target = parts.next()?;
        let is_writable = match parts.next() {
            None | Some("rw") => true,
            Some("ro") => false,
            Some(_) => return None,
        };
        Some(Self {
            source,
            is_writable,
        })
    }

    /// Parses the value of `--mount`. Returns `None` unless it is a bind mount with only known,
    /// unquoted fields.
    fn from_mount(value: &'a str) -> Option<Self> {
        if value.contains('"') {
            return None;
        }

        let mut source = None;
        let mut is_writable = true;
        let mut is_bind = false;
        for field in value.split(',') {
            match field.split_once('=').unwrap_or((field, "true")) {
                ("type", "bind") => is_bind = true,
                ("src" | "source", path) => source = Some(path),
                ("ro" | "readonly", "true" | "1") => is_writable = false,
                ("dst" | "destination" | "target", _) => {}
                _ => return None,
            }
        }
        if !is_bind {
            return None;
        }
        Some(Self {
            source: source?,
            is_writable,
        })
    }
}

/// `mount` is what could be parsed from the option's `value`.
fn check_mount(
    planner: &Planner,
    server: &Server,
    value: &str,
    mount: Option<BindMount<'_>>,
) -> Result<(), Decision> {
    let Some(mount) = mount.filter(|mount| mount.source.starts_with(['/', '.'])) else {
        return Err(deny(
            format!("the mount `{value}` is not a plain mount of a host folder"),
            "write -v /host/folder:/inside, with :ro or :rw at most",
        ));
    };
    let path = planner.resolve_server_path(mount.source, &server.cwd)?;
    let access = Access::new(mount.is_writable, false);

    // Only the entry's own grants count, since an argument cannot vouch for itself.
    let rules = PathRules {
        grants: server.grants.clone(),
        protected_paths: planner.policy.paths.protected_paths.clone(),
    };
    if let Err(refusal) = rules.check(&path, access) {
        return Err(refusal.decision(&path, access, &server_section(&server.name)));
    }

    if planner.places.state.starts_with(&path) || planner.places.is_too_wide(&path) {
        let path = path.display();
        return Err(deny(
            format!("{path} holds the home folder or ravenclaws' own keys"),
            "mount a narrower folder",
        ));
    }
    Ok(())
}

fn client_env(planner: &Planner, server: &Server) -> BTreeMap<String, String> {
    let mut env: BTreeMap<_, _> = inherited_variables(&CLIENT_ENV.map(String::from)).collect();
    env.extend(server.env.clone());

    // The client starts helpers of its own, such as those for credentials, so no tool may be able
    // to put a program on its `PATH`.
    if let Some(path) = env.get_mut("PATH") {
        let safe_folders: Vec<&str> = path
            .split(':')
            .filter(|folder| folder.starts_with('/'))
            .filter(|folder| !planner.is_writable(&Path::new(folder).join("helper")))
            .collect();
        *path = safe_folders.join(":");
    }
    env
}

fn warn_of_open_network(server: &Server) {
    let secrets = if server.secrets.is_empty() {
        ""
    } else {
        ", and it holds the real value of its secrets"
    };
    warn!(
        "warning: the `{}` server runs in a container, \
         whose network is not limited to its hosts{secrets}",
        server.name
    );
}
