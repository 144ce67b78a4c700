//! What an upstream server is granted, and which paths a call to it names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ravenclaws_config::{Config, Places, Server};
use ravenclaws_policy::flow::Labels;
use ravenclaws_policy::hosts::HostRules;
use ravenclaws_policy::paths::{Access, Grant, PathRules, ProtectedPaths};
use ravenclaws_policy::pattern::wildcard;
use ravenclaws_policy::profiles::ServerProfile;
use ravenclaws_policy::{Plan, ServerPolicy, section_of};
use ravenclaws_protocol::wire::{Frame, Object};
use ravenclaws_protocol::{Check, Decision, Raw};
use ravenclaws_sys::paths;

use super::Planner;
use super::path_text::refuse_unexpanded;
use crate::catalog::Entry;

pub struct ServerPlan {
    pub policy: ServerPolicy,
    pub profile: Option<&'static ServerProfile>,
    /// Differs when the server must be started anew.
    pub fingerprint: String,
    pub is_chained: bool,
    pub(super) labels: Labels,
    /// Where the server starts a relative path in a call.
    pub(super) base: PathBuf,
}

impl ServerPlan {
    pub(super) fn new(
        config: &Config,
        server: &Server,
        arguments: ArgumentPaths,
        fences: &Arc<ProtectedPaths>,
    ) -> Self {
        let profile = server.profile().map(|(_, profile)| profile);
        let served = arguments
            .grants
            .iter()
            .find(|grant| grant.write)
            .filter(|_| profile.is_some_and(|profile| !profile.defaults_to_workdir));
        let base = served.map_or(&server.cwd, |grant| &grant.path).clone();
        let allowed = server
            .hosts
            .iter()
            .chain(server.secrets.values().flat_map(|secret| &secret.hosts))
            .cloned()
            .collect();
        // A database's own URL is the user's word for that host, wherever it lies.
        let endpoints = server.hosts.iter().filter(|host| {
            host.only_name().is_some_and(|name| {
                server
                    .args
                    .iter()
                    .any(|arg| arg.contains("://") && arg.contains(name))
            })
        });
        let policy = ServerPolicy {
            name: server.name.clone(),
            paths: PathRules {
                grants: [server.grants.clone(), arguments.grants].concat(),
                fences: fences.clone(),
            },
            hosts: HostRules {
                allowed,
                endpoints: endpoints.cloned().collect(),
                section: section_of(&server.name),
            },
            auto_approve: server.auto_approve.clone(),
            reading_calls: profile
                .map(|profile| profile.reading_calls.clone())
                .unwrap_or_default(),
            allow_sampling: server.allow_sampling,
        };
        let fingerprint = super::changes::fingerprint(config, server, &policy.paths);
        Self {
            fingerprint,
            policy,
            profile,
            is_chained: server.is_chained(),
            labels: Labels::default(),
            base,
        }
    }
}

/// The paths in a server's command line, and those that its profile adds.
#[derive(Default)]
pub struct ArgumentPaths {
    pub grants: Vec<Grant>,
    /// As spelt, whether or not they exist yet.
    pub anchors: Vec<PathBuf>,
}

impl ArgumentPaths {
    pub fn of(server: &Server, config: &Config, places: &Places) -> Self {
        let (mut found, named) = (Self::default(), server.profile());
        let is_chained = server.is_chained();
        for (index, word) in server.args.iter().enumerate().filter(|_| !is_chained) {
            let text = word
                .split_once('=')
                .filter(|_| word.starts_with('-'))
                .map_or(&word[..], |(_, value)| value);
            let spelt = places.absolute(text, &server.cwd);
            let looks_like_path = text.contains('/') || text.starts_with('.');
            // A bare word such as `stdio` must not become a grant because a link of that name appears.
            if text.is_empty() || text.contains("://") || (!looks_like_path && spelt.is_symlink()) {
                continue;
            }
            found
                .anchors
                .extend(looks_like_path.then(|| paths::tidy(&spelt)));
            let write = named.is_some_and(|(at, profile)| profile.writes_arguments && index >= at);
            let is_meant =
                |path: &PathBuf| !places.is_too_wide(path) || text.starts_with(['/', '~']);
            found.grants.extend(
                spelt
                    .canonicalize()
                    .ok()
                    .filter(is_meant)
                    .map(|path| Grant::derived(path, write)),
            );
        }
        let Some((_, profile)) = named else {
            return found;
        };
        if profile.defaults_to_workdir
            && config.unchosen_workdir.is_none()
            && server.grants.is_empty()
            && !found.grants.iter().any(|grant| grant.write)
        {
            found.grants.push(Grant::derived(&config.workdir, true));
        }
        let data_folder = profile
            .data_file
            .as_ref()
            .and_then(|file| Path::new(server.env.get(&file.variable)?).parent())
            .filter(|folder| folder.is_absolute());
        found.anchors.extend(data_folder.map(PathBuf::from));
        let data_folder = data_folder
            .and_then(|folder| folder.canonicalize().ok())
            .filter(|folder| !places.is_too_wide(folder));
        found
            .grants
            .extend(data_folder.map(|folder| Grant::derived(folder, true)));
        found
    }
}

impl Planner {
    /// A call to a running server's tool, whose schema is known.
    pub fn tool(&self, index: usize, entry: &Entry, arguments: &Raw) -> Plan {
        let server = &self.config.servers[index];
        let mut plan = self.upstream(
            index,
            entry.behind().map_or("", |behind| &behind.own),
            arguments,
        );
        if let Some(Err(why)) =
            (!server.is_unvalidated).then(|| entry.schema().check(arguments.as_str()))
        {
            let section = section_of(&server.name);
            let fix = format!(
                "follow the tool's input schema; if that is wrong, set {section} validate_arguments = false"
            );
            plan.obstacles.push(Decision {
                fix: Some(fix),
                ..super::invalid(why)
            });
        }
        plan
    }

    /// The paths that the server's profile finds in a call.
    pub fn upstream(&self, index: usize, tool: &str, arguments: &Raw) -> Plan {
        let mut plan = Plan::default();
        let ServerPlan {
            profile: Some(profile),
            base,
            ..
        } = &self.servers[index]
        else {
            return plan;
        };
        let mut object = None;
        for (tools, writes) in [(&profile.reads, false), (&profile.writes, true)] {
            for key in tools
                .iter()
                .filter(|(pattern, _)| wildcard(pattern, tool))
                .flat_map(|(_, keys)| keys)
            {
                let object = object
                    .get_or_insert_with(|| Object::new(arguments).unwrap_or_else(Object::empty));
                match self.paths_in(object, key, base) {
                    Ok(paths) => plan.paths.extend(
                        paths
                            .iter()
                            .map(|path| (path.clone(), Access::of(writes, path.is_dir()))),
                    ),
                    Err(obstacle) => plan.obstacles.push(obstacle),
                }
            }
        }
        let server = &self.servers[index].policy;
        self.guard_agent_scripts(&mut plan, &server.paths, &section_of(&server.name));
        plan
    }

    fn paths_in(
        &self,
        arguments: &Object,
        key: &str,
        base: &Path,
    ) -> Result<Vec<PathBuf>, Decision> {
        let refuse = |reason: String| {
            Decision::deny(Check::Arguments, reason, "follow the tool's input schema")
        };
        if let Some(other) = arguments.lookalike(&[key]) {
            return Err(refuse(Frame::lookalike(&other)));
        }
        let value = arguments
            .get(key)
            .ok_or_else(|| refuse(format!("the argument `{key}` is missing")))?;
        let texts = value
            .decode::<String>()
            .map(|one| vec![one])
            .or_else(|_| value.decode::<Vec<String>>());
        let texts = texts.map_err(|_| {
            refuse(format!(
                "the argument `{key}` must be a path or a list of paths"
            ))
        })?;
        for text in &texts {
            refuse_unexpanded(text, base)?;
        }
        texts.iter().map(|text| self.resolve(text, base)).collect()
    }
}
