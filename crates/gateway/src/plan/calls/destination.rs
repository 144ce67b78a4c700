//! What a server's profile and a tool's annotations say of a call: whether it writes, and where.

use ravenclaws_config::ServerId;
use ravenclaws_policy::Traffic;
use ravenclaws_policy::flow::ToolEffect;
use ravenclaws_policy::hosts::{Destination, HostPattern};
use ravenclaws_protocol::wire::{Frame, Object};
use ravenclaws_protocol::{Decision, Raw};
use ravenclaws_store::StateFolder;
use url::Url;

use super::deny_arguments;
use crate::catalog::CatalogEntry;
use crate::egress::SshRepository;
use crate::plan::{Planner, RecordedSources, SourceEntry};

impl Planner {
    /// What a call of a server's tool does there. Reading a resource or a prompt only reads.
    pub fn effect_of(&self, entry: &CatalogEntry) -> ToolEffect {
        let Some(target) = entry.upstream() else {
            return ToolEffect::Reads;
        };
        let name = &target.name_at_server;
        let profile = self.servers[target.server_id].flow_profile;
        let is_known_to_read = profile.is_some_and(|profile| {
            profile.auto_approve.contains(name) || profile.reading_calls.contains_key(name)
        });
        if is_known_to_read || target.traffic != Traffic::Tool {
            return ToolEffect::Reads;
        }
        entry.declared_effect()
    }

    /// The place that a call names by its profile's `destination`, such as `acme/app`.
    pub fn place_of(
        &self,
        server_id: ServerId,
        arguments: &Raw,
    ) -> Result<Option<String>, Decision> {
        let keys = match self.servers[server_id].flow_profile {
            Some(profile) if !profile.destination.is_empty() => &profile.destination,
            _ => return Ok(None),
        };
        let arguments = Object::or_empty(Some(arguments));
        let mut parts = Vec::new();
        for key in keys {
            if let Some(other) = arguments.find_lookalike_key(&[key]) {
                return Err(deny_arguments(Frame::describe_lookalike_key(&other)));
            }
            if let Some(text) = arguments.string(key) {
                // Otherwise `a/b` and `c` would be the same place as `a` and `b/c`.
                parts.push(text.to_ascii_lowercase().replace('/', "%2F"));
            } else if let Some(json) = arguments.json(key) {
                parts.push(json.to_owned());
            }
        }
        Ok((!parts.is_empty()).then(|| parts.join("/")))
    }

    /// Whether `place` is one of the project's remotes, as `init` or `trust` recorded them.
    pub fn is_recorded_remote(&self, server_id: ServerId, place: &str) -> bool {
        let Some(profile) = self.servers[server_id].flow_profile else {
            return false;
        };
        let state = StateFolder::new(&self.places.state);
        for entry in RecordedSources::load(&state, &self.config.workdir).entries {
            if let SourceEntry::Remote(address) = entry
                && let Some((host, path)) = host_and_path(&address)
                && profile.git_hosts.contains(&host)
            {
                let path = path.trim_matches('/');
                if place.eq_ignore_ascii_case(path.strip_suffix(".git").unwrap_or(path)) {
                    return true;
                }
            }
        }
        false
    }

    /// Whether the built-in tools may reach `host` only because every public host is allowed.
    pub fn is_allowed_only_by_wildcard(&self, host: &Destination) -> bool {
        let allowed = self.policy.hosts.allowed.iter();
        let matching: Vec<&HostPattern> = allowed.filter(|pattern| pattern.matches(host)).collect();
        !matching.is_empty() && matching.iter().all(|pattern| pattern.is_any_public_host())
    }
}

fn host_and_path(remote: &str) -> Option<(String, String)> {
    if let Some(repository) = SshRepository::parse(remote) {
        let host = repository.login.rsplit('@').next()?;
        return Some((host.to_ascii_lowercase(), repository.path));
    }
    let url = Url::parse(remote).ok()?;
    Some((url.host_str()?.into(), url.path().into()))
}
