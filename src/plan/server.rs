//! What an upstream server is granted, how it is started, and which paths a call to it names.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Planner;
use super::installation::Installations;
use super::walls::inherited;
use crate::config::{Places, Server};
use crate::jail::{Mode, Spec};
use crate::model::{Decision, Raw, sha256_hex};
use crate::policy::paths::{Access, Grant};
use crate::policy::profiles::{ServerProfile, server_profile};
use crate::policy::{Plan, ServerPolicy};
use crate::sys::paths;
use crate::wire::{Frame, Object};

const CHAIN_VARIABLE: &str = "RAVENCLAWS_CHAIN";
const CHAINED_ENV: [&str; 4] = ["RAVENCLAWS_HOME", "HOME", "PATH", "XDG_*"];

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
        std::env::var(CHAIN_VARIABLE).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }
}

pub struct ServerPlan {
    pub policy: ServerPolicy,
    pub profile: Option<&'static ServerProfile>,
    /// Where the server starts a relative path in a call.
    pub base: PathBuf,
}

/// The paths in a server's command line.
pub struct ArgumentPaths {
    pub profile: Option<&'static ServerProfile>,
    pub grants: Vec<Grant>,
    /// As spelt, whether or not they exist yet.
    pub anchors: Vec<PathBuf>,
}

impl ArgumentPaths {
    pub fn of(server: &Server, places: &Places) -> Self {
        let words = || std::iter::once(&server.command).chain(&server.args);
        let named = words().enumerate().find_map(|(index, word)| Some((index, server_profile(word)?)));
        let mut found = Self { profile: named.map(|(_, profile)| profile), grants: Vec::new(), anchors: Vec::new() };
        for (index, word) in words().enumerate().skip(1).filter(|_| !server.is_chained()) {
            let text = word.split_once('=').filter(|_| word.starts_with('-')).map_or(&word[..], |(_, value)| value);
            let spelt = places.absolute(text, &server.cwd);
            let looks_like_path = text.contains('/') || text.starts_with('.');
            // A bare word such as `stdio` must not become a grant because a link of that name appears.
            if text.is_empty() || (!looks_like_path && spelt.is_symlink()) {
                continue;
            }
            found.anchors.extend(looks_like_path.then(|| paths::tidy(&spelt)));
            let write = named.is_some_and(|(at, profile)| profile.writes_arguments && index > at);
            let is_meant = |path: &PathBuf| !places.is_too_wide(path) || text.starts_with(['/', '~']);
            found.grants.extend(spelt.canonicalize().ok().filter(is_meant).map(|path| Grant::derived(path, write)));
        }
        found
    }
}

impl Planner {
    /// How to start a server, and what the log says of that.
    pub fn launch(&self, index: usize) -> (Result<Spec, Decision>, Value) {
        let server = &self.config.servers[index];
        let mut details = json!({"server": server.name, "command": server.command, "args": server.args});
        let spec = self.server_spec(index).map(|(spec, jail)| {
            details["jail"] = serde_json::from_str(&jail).unwrap_or_default();
            spec
        });
        (spec, details)
    }

    fn server_spec(&self, index: usize) -> Result<(Spec, String), Decision> {
        let (server, rules) = (&self.config.servers[index], &self.servers[index].policy);
        let program = server.program().ok_or_else(|| {
            let hint = if server.command.contains(' ') {
                "put the program alone in `command`, and the rest in `args`"
            } else {
                "install it, or give its full path"
            };
            Decision::deny(
                "mcp.servers",
                format!("its command `{}` was not found, or is not executable", server.command),
                hint,
            )
        })?;
        let words = std::iter::once(program.display().to_string()).chain(server.args.iter().cloned()).collect();
        let spec = |env, mode| Spec { program: program.clone(), words, env, cwd: server.cwd.clone(), mode };
        if server.is_chained() {
            return Ok((spec(self.chained_env(server)?, Mode::Chained), json!({"kind": "chained"}).to_string()));
        }
        let search_path = server.search_path();
        let installations = Installations { places: &self.places, search_path: &search_path };
        let mut draft = self.draft(rules.paths.grants.clone(), Some(&server.name), &search_path);
        draft.read(installations.of_program(&program, |file| self.is_writable(file)));
        let script = rules.paths.grants.iter().skip(server.grants.len()).find(|grant| grant.path.is_file());
        draft.read(script.iter().flat_map(|script| installations.of_script(&script.path)));
        self.add_toolchains(&mut draft, &search_path);
        draft.env.extend(server.env.clone().into_iter().filter(|(name, _)| name != "PATH"));
        let (mode, jail) = self.finish(&mut draft)?;
        Ok((spec(draft.env, mode), jail))
    }

    fn chained_env(&self, server: &Server) -> Result<std::collections::BTreeMap<String, String>, Decision> {
        let mut chain = Chain::inherited();
        let launch = sha256_hex(format!("{:?}", (&server.cwd, &server.args)));
        if chain.launches.contains(&launch) {
            return Err(Decision::deny(
                "mcp.servers",
                "the chained instances go round in a circle",
                "remove one of the servers that form it",
            ));
        }
        chain.launches.push(launch);
        chain.fixed.extend(self.config.files.iter().chain([&self.config.log]).cloned());
        let mut env: std::collections::BTreeMap<_, _> = inherited(&CHAINED_ENV.map(String::from)).collect();
        // It may be relative, and the inner instance may start elsewhere.
        env.entry("RAVENCLAWS_HOME".into()).and_modify(|home| *home = self.places.state.display().to_string());
        env.extend(server.env.clone());
        env.insert(CHAIN_VARIABLE.into(), serde_json::to_string(&chain).unwrap_or_default());
        Ok(env)
    }

    /// The paths that the server's profile finds in a call.
    pub fn upstream(&self, index: usize, tool: &str, arguments: &Raw) -> Plan {
        let mut plan = Plan::default();
        let ServerPlan { profile: Some(profile), base, .. } = &self.servers[index] else { return plan };
        let keys = [(&profile.reads, false), (&profile.writes, true)];
        let keys = keys
            .iter()
            .flat_map(|(tools, writes)| tools.get(tool).into_iter().flatten().map(move |key| (key, *writes)));
        let mut object = None;
        for (key, writes) in keys {
            let object = object.get_or_insert_with(|| Object::new(arguments).unwrap_or_else(Object::empty));
            match self.paths_in(object, key, base) {
                Ok(paths) => plan.paths.extend(
                    paths
                        .into_iter()
                        .map(|path| (path.is_dir(), path))
                        .map(|(is_folder, path)| (path, Access::of(writes, is_folder))),
                ),
                Err(obstacle) => plan.obstacles.push(obstacle),
            }
        }
        plan
    }

    fn paths_in(&self, arguments: &Object, key: &str, base: &Path) -> Result<Vec<PathBuf>, Decision> {
        let refuse = |reason: String| Decision::deny("arguments", reason, "follow the tool's input schema");
        if let Some(other) = arguments.lookalike(&[key]) {
            return Err(refuse(Frame::lookalike(&other)));
        }
        let value = arguments.get(key).ok_or_else(|| refuse(format!("the argument `{key}` is missing")))?;
        let texts = value.decode::<String>().map(|one| vec![one]).or_else(|_| value.decode::<Vec<String>>());
        let texts = texts.map_err(|_| refuse(format!("the argument `{key}` must be a path or a list of paths")))?;
        texts.iter().map(|text| self.resolve(text, base)).collect()
    }
}
