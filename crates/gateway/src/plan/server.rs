//! Turns an upstream server's entry into its policy: the paths and hosts that it is granted.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ravenclaws_config::{Config, Server, UserDirs};
use ravenclaws_policy::flow::FlowLabels;
use ravenclaws_policy::hosts::{HostPattern, HostRules};
use ravenclaws_policy::paths::{Grant, PathRules, ProtectedPaths};
use ravenclaws_policy::profiles::{ServerProfile, service_profile};
use ravenclaws_policy::{ServerPolicy, server_section};
use ravenclaws_sys::paths;

use super::changes::server_fingerprint;

/// What is worked out about a server once, when the config is loaded.
pub struct ServerPlan {
    /// Its path grants are those of the entry, followed by those from the arguments.
    pub policy: ServerPolicy,
    pub profile: Option<&'static ServerProfile>,
    /// The profile that describes its tools for data flow. A server at a URL can have one too.
    pub flow_profile: Option<&'static ServerProfile>,
    /// Changes when the server must be restarted.
    pub fingerprint: String,
    pub is_chained: bool,
    /// The data-flow labels that hold for every call to the server.
    pub(super) labels: FlowLabels,
    /// The folder against which the server resolves a relative path in a call.
    pub(super) base_folder: PathBuf,
}

impl ServerPlan {
    pub(super) fn new(
        config: &Config,
        server: &Server,
        arguments: ArgumentPaths,
        protected: &Arc<ProtectedPaths>,
    ) -> Self {
        let profile = server.profile().map(|(_, profile)| profile);
        let base_folder = if profile.is_some_and(|profile| !profile.defaults_to_workdir)
            && let Some(served) = arguments.grants.iter().find(|grant| grant.write)
        {
            served.path.clone()
        } else {
            server.cwd.clone()
        };

        let flow_profile = match &server.remote {
            Some(remote) => remote.url.host_str().and_then(service_profile),
            None => profile,
        };

        let policy = ServerPolicy {
            name: server.name.clone(),
            paths: PathRules {
                grants: [server.grants.clone(), arguments.grants].concat(),
                protected_paths: protected.clone(),
            },
            hosts: host_rules(server),
            auto_approve: server.auto_approve.clone(),
            reading_calls: profile
                .map(|profile| profile.reading_calls.clone())
                .unwrap_or_default(),
            allow_sampling: server.allow_sampling,
        };
        Self {
            fingerprint: server_fingerprint(config, server, &policy.paths),
            policy,
            profile,
            flow_profile,
            is_chained: server.is_chained(),
            labels: FlowLabels::default(),
            base_folder,
        }
    }
}

fn host_rules(server: &Server) -> HostRules {
    let of_secrets = server.secrets.values().flat_map(|secret| &secret.hosts);
    let allowed = server.hosts.iter().chain(of_secrets).cloned().collect();

    // By giving a database's URL as an argument, the user vouches for its host, at any address.
    let endpoints = server
        .hosts
        .iter()
        .filter(|host| is_named_in_url(host, &server.args))
        .cloned()
        .collect();

    HostRules {
        allowed,
        endpoints,
        section: server_section(&server.name),
    }
}

fn is_named_in_url(host: &HostPattern, args: &[String]) -> bool {
    let Some(name) = host.single_name() else {
        return false;
    };
    args.iter()
        .any(|arg| arg.contains("://") && arg.contains(name))
}

/// The paths in a server's command line, and those that its profile adds.
#[derive(Clone, Default)]
pub struct ArgumentPaths {
    pub grants: Vec<Grant>,
    /// The paths as they are spelt, whether or not they exist yet.
    pub anchors: Vec<PathBuf>,
}

impl ArgumentPaths {
    pub fn of(server: &Server, config: &Config, places: &UserDirs) -> Self {
        let mut found = Self::default();
        let profile = server.profile();

        if !server.is_chained() {
            for (index, arg) in server.args.iter().enumerate() {
                let write = profile
                    .is_some_and(|(first, profile)| profile.writes_arguments && index >= first);
                found.add_argument(arg, write, &server.cwd, places);
            }
        }
        let Some((_, profile)) = profile else {
            return found;
        };

        if profile.defaults_to_workdir
            && config.unchosen_workdir.is_none()
            && server.grants.is_empty()
            && !found.grants.iter().any(|grant| grant.write)
        {
            found.grants.push(Grant::derived(&config.workdir, true));
        }
        if let Some(folder) = configured_data_folder(server, profile) {
            found.anchors.push(folder.into());
            if let Ok(folder) = folder.canonicalize()
                && !places.is_too_wide(&folder)
            {
                found.grants.push(Grant::derived(folder, true));
            }
        }
        found
    }

    fn add_argument(&mut self, arg: &str, write: bool, cwd: &Path, places: &UserDirs) {
        let text = match arg.split_once('=') {
            Some((_option, value)) if arg.starts_with('-') => value,
            _ => arg,
        };
        if text.is_empty() || text.contains("://") {
            return;
        }

        let spelt = places.absolute(text, cwd);
        let looks_like_path = text.contains('/') || text.starts_with('.');
        if looks_like_path {
            self.anchors.push(paths::normalize(&spelt));
        } else if spelt.is_symlink() {
            // A bare word such as `stdio` must not become a grant because a link takes that name.
            return;
        }

        // A very wide folder is granted only if the argument spells it out.
        if let Ok(path) = spelt.canonicalize()
            && (!places.is_too_wide(&path) || text.starts_with(['/', '~']))
        {
            self.grants.push(Grant::derived(path, write));
        }
    }
}

/// The folder of the profile's data file, if the entry's environment gives its absolute path.
fn configured_data_folder<'a>(server: &'a Server, profile: &ServerProfile) -> Option<&'a Path> {
    let variable = &profile.data_file.as_ref()?.variable;
    let file = Path::new(server.env.get(variable)?);
    file.parent().filter(|folder| folder.is_absolute())
}
