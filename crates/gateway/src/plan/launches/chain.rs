//! Plans the launch of a server that is itself an instance of ravenclaws. The inner instance runs
//! with no jail, since it must build jails of its own.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use ravenclaws_config::{Config, Server, UserDirs, inherited_variables};
use ravenclaws_jail::JailMode;
use ravenclaws_protocol::{Decision, sha256_hex};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::deny_server;
use crate::egress::NetworkAccess;
use crate::plan::jail_rules::{PlannedProcess, ProgramInvocation};

const CHAIN_VARIABLE: &str = "RAVENCLAWS_CHAIN";
const STATE_VARIABLE: &str = "RAVENCLAWS_HOME";
/// The inner instance makes its own connections, so it must know the user's proxy and certificates.
const INHERITED_ENV: [&str; 7] = [
    STATE_VARIABLE,
    "HOME",
    "PATH",
    "XDG_*",
    "*_PROXY",
    "*_proxy",
    "SSL_CERT_*",
];

/// What an instance tells the one that it chains to.
#[derive(Default, Serialize, Deserialize)]
pub struct InstanceChain {
    /// The outer instances' configs and logs, which the inner one's tools must not change either.
    #[serde(rename = "fixed")]
    pub protected_files: Vec<PathBuf>,
    /// A digest of each launch that led here, by which a cycle is noticed.
    launches: Vec<String>,
}

impl InstanceChain {
    /// The chain that led to this instance. It is empty for the outermost one.
    pub fn inherited() -> Self {
        let Ok(text) = env::var(CHAIN_VARIABLE) else {
            return Self::default();
        };
        serde_json::from_str(&text).unwrap_or_default()
    }
}

pub fn chained_process(
    server: &Server,
    program: PathBuf,
    config: &Config,
    places: &UserDirs,
) -> Result<PlannedProcess, Decision> {
    let mut chain = InstanceChain::inherited();
    let launch = sha256_hex(format!("{:?}", (&server.cwd, &server.args)));
    if chain.launches.contains(&launch) {
        return Err(deny_server(
            "the chained instances go round in a circle",
            "remove one of the servers that form it",
        ));
    }
    chain.launches.push(launch);
    chain.protected_files.extend(config.files.iter().cloned());
    chain.protected_files.push(config.log.clone());

    let mut env: BTreeMap<_, _> = inherited_variables(&INHERITED_ENV.map(String::from)).collect();
    // The path may be relative, and the inner instance may start in another folder.
    if let Some(state) = env.get_mut(STATE_VARIABLE) {
        *state = places.state.display().to_string();
    }
    env.extend(server.env.clone());
    let chain = serde_json::to_string(&chain).unwrap_or_default();
    env.insert(CHAIN_VARIABLE.into(), chain);

    let mut invocation = ProgramInvocation::new(program, server.args.clone(), server.cwd.clone());
    // The program's own path could be a link that a tool has replaced since it was checked.
    invocation.program = "/proc/self/exe".into();
    Ok(PlannedProcess {
        spec: invocation.into_spec(env, JailMode::Chained, NetworkAccess::default()),
        jail_description: json!({"kind": JailMode::Chained.kind()}),
    })
}
