//! Plans the launch of a server with `docker run`.
//!
//! The daemon starts the container, so neither Landlock nor our proxy can confine it. Instead, it
//! gets real secrets and a network only if its entry says so, each mount is checked against the
//! entry's grants and has its guarded files covered, and hardening options are added.

mod covers;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ravenclaws_config::container::{
    BindMount, ContainerNetwork, ContainerRun, REAL_SECRETS_KEY, RunError, UNFILTERED_NETWORK_KEY,
};
use ravenclaws_config::{Server, inherited_variables};
use ravenclaws_jail::JailMode;
use ravenclaws_policy::paths::{Access, PathRules};
use ravenclaws_policy::server_section;
use ravenclaws_protocol::{Check, Decision};
use ravenclaws_sys::paths;
use serde_json::json;

pub use self::covers::Masks;
use crate::egress::NetworkAccess;
use crate::jail::container::{ContainerWatch, Cover, MountSurvey};
use crate::plan::Planner;
use crate::plan::jail_rules::{PlannedProcess, ProgramInvocation};

/// How every container's arguments begin.
const HARDENED_RUN: [&str; 6] = [
    "run",
    "--interactive",
    "--rm",
    "--init",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
];
/// The variables that docker's client inherits.
const CLIENT_ENV: [&str; 4] = ["PATH", "HOME", "DOCKER_*", "XDG_RUNTIME_DIR"];

fn deny(reason: impl Into<String>, fix: impl Into<String>) -> Decision {
    Decision::deny(Check::Docker, reason, fix)
}

fn deny_arguments(error: &RunError) -> Decision {
    deny(error.to_string(), error.fix())
}

/// `program` is docker's client, which runs with no jail.
pub fn container_process(
    planner: &Planner,
    server: &Server,
    program: PathBuf,
) -> Result<PlannedProcess, Decision> {
    check_client(planner, &program)?;
    let run = ContainerRun::parse(&server.args).map_err(|error| deny_arguments(&error))?;

    let mut env = client_env(planner, server);
    let with_inherited = Server {
        env: env.clone(),
        ..server.clone()
    };
    let secret_names = run.secret_names(&with_inherited, &planner.config.secrets);
    check_consent(server, &run, &secret_names)?;
    for (name, secret) in &server.secrets {
        if run.passes_on(name) {
            env.insert(name.clone(), secret.value.clone());
        }
    }

    let mut surveys = Vec::new();
    for mount in &run.mounts {
        surveys.push(survey_mount(planner, server, mount)?);
    }

    let limits = &planner.config.limits;
    let mut args = HARDENED_RUN.map(String::from).to_vec();
    args.push(format!("--pids-limit={}", limits.processes));
    args.push(format!("--memory={}m", limits.memory_mb));
    if !server.has_unfiltered_network && run.network.is_none() {
        args.push("--network=none".into());
    }
    args.extend(covers::options(
        &run,
        &surveys,
        &Masks::of(&planner.places),
    )?);
    args.extend_from_slice(&server.args[1..]);

    let has_network = server.has_unfiltered_network && run.network != Some(ContainerNetwork::None);
    let covered = |cover: Cover| -> Vec<_> {
        let paths = surveys.iter().flat_map(|survey| survey.covered_by(cover));
        paths.map(Path::to_string_lossy).collect()
    };
    let jail_description = json!({
        "kind": JailMode::Container.kind(),
        "confined_by": "a container, not Landlock",
        "network": if has_network { "unfiltered" } else { "none" },
        "real_secrets": secret_names,
        "masked": covered(Cover::Mask),
        "read_only": covered(Cover::ReadOnly),
    });

    // Rootless Podman starts itself again by the name that it is given.
    let invocation = ProgramInvocation::new(program, args, server.cwd.clone());
    let mut spec = invocation.into_spec(env, JailMode::Container, NetworkAccess::default());
    let is_denied_network = !has_network && run.network.is_none();
    let network_fix = is_denied_network.then(|| how_to_allow(server, &[UNFILTERED_NETWORK_KEY]));
    let watch = ContainerWatch::new(&server.name, surveys, network_fix);
    spec.container = Some(Arc::new(watch));
    Ok(PlannedProcess {
        spec,
        jail_description,
    })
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

/// Refuses a container that needs more than its entry allows. Without it, the server would start
/// and then fail at its calls for no reason that the user could see.
fn check_consent(
    server: &Server,
    run: &ContainerRun,
    secret_names: &[String],
) -> Result<(), Decision> {
    let mut needs = Vec::new();
    let mut keys = Vec::new();
    if !secret_names.is_empty() && !server.has_real_secrets {
        needs.push(format!("the real value of {}", secret_names.join(", ")));
        keys.push(REAL_SECRETS_KEY);
    }
    if run.wants_network(server) && !server.has_unfiltered_network {
        needs.push("a network that reaches any host".into());
        keys.push(UNFILTERED_NETWORK_KEY);
    }
    if needs.is_empty() {
        return Ok(());
    }

    let reason = format!("its container would get {}", needs.join(", and "));
    let fix = format!("if you trust its image, {}", how_to_allow(server, &keys));
    Err(deny(reason, fix))
}

/// Says where to set `keys`.
fn how_to_allow(server: &Server, keys: &[&str]) -> String {
    let lines: Vec<String> = keys.iter().map(|key| format!("`{key} = true`")).collect();
    let lines = lines.join(" and ");
    let name = &server.name;
    if server.file.is_some() {
        format!("add {lines} to the `{name}` server's entry")
    } else {
        format!(
            "give it an [[mcp.servers]] entry named `{name}` in a config of ravenclaws, with {lines}"
        )
    }
}

/// Checks a mount against the entry's grants, and finds the guarded files in it.
fn survey_mount(
    planner: &Planner,
    server: &Server,
    mount: &BindMount,
) -> Result<MountSurvey, Decision> {
    if !mount.source.starts_with(['/', '.']) || !mount.target.is_absolute() {
        return Err(deny_arguments(&RunError::Mount(mount.source.clone())));
    }
    let path = planner.resolve_server_path(&mount.source, &server.cwd)?;
    let access = Access::new(mount.is_writable, false);

    // Only the entry's own grants count, since an argument cannot vouch for itself.
    let rules = PathRules {
        grants: server.grants.clone(),
        protected_paths: planner.current_protected_paths(),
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
    MountSurvey::take(rules, planner.secrets.key(), &path, mount.is_writable).map_err(|error| {
        let reason = format!("the mount of {} {error}", path.display());
        deny(reason, "mount a narrower folder")
    })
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
