//! Works out what a change of config means for the jails that are running.

use ravenclaws_config::{Config, Server};
use ravenclaws_policy::paths::{Access, Grant, PathRules};
use ravenclaws_policy::pattern::{PathComponents, PathPattern};
use ravenclaws_protocol::{Effect, sha256_hex};
use serde_json::json;

use super::Planner;

/// The patterns of the protected paths that can matter within the grants of `rules`.
fn protections_within(rules: &PathRules) -> Vec<&str> {
    let protected = &rules.protected_paths;
    let touches =
        |pattern: &PathPattern, grant: &Grant| pattern.overlaps(&PathComponents::new(&grant.path));

    let mut patterns: Vec<&str> = protected.denied.iter().map(PathPattern::as_str).collect();
    for pattern in &protected.linked_secrets {
        if rules.grants.iter().any(|grant| touches(pattern, grant)) {
            patterns.push(pattern.as_str());
        }
    }
    // These protect only against writing.
    for pattern in protected
        .immutable
        .iter()
        .chain(&protected.unresolved_grants)
    {
        let mut writable = rules.grants.iter().filter(|grant| grant.write);
        if writable.any(|grant| touches(pattern, grant)) {
            patterns.push(pattern.as_str());
        }
    }
    patterns
}

/// The top-level `[[requests]]` that ask or deny, which hold in every jail.
fn restricting_requests(config: &Config) -> Vec<String> {
    requests_with(config, |effect| effect != Effect::Allow)
}

/// The top-level `[[requests]]` that have such an effect, as text that can be compared.
fn requests_with(config: &Config, is_wanted: impl Fn(Effect) -> bool) -> Vec<String> {
    let wanted = config.requests.iter().filter(|rule| is_wanted(rule.effect));
    wanted.map(|rule| json!(rule).to_string()).collect()
}

/// A digest of everything that a server's launch and jail are made from. The settings that are
/// applied call by call are left out.
pub(super) fn server_fingerprint(config: &Config, server: &Server, rules: &PathRules) -> String {
    let entry = Server {
        prefix: Default::default(),
        tools: Default::default(),
        auto_approve: Default::default(),
        allow_sampling: false,
        is_unvalidated: false,
        ..server.clone()
    };
    let secrets: Vec<&str> = server
        .secrets
        .values()
        .map(|secret| secret.value.as_str())
        .collect();
    let protections = if server.remote.is_some() {
        Vec::new()
    } else {
        protections_within(rules)
    };
    let global_settings = (
        config.limits.fixed_at_server_start(),
        config.sandbox_enabled,
        rules
            .grants
            .iter()
            .any(|grant| grant.write)
            .then_some(config.undo),
        &config.workdir,
        restricting_requests(config),
        &config.log,
        server.is_chained().then_some(&config.files),
    );

    let inputs = (entry, secrets, &rules.grants, protections, global_settings);
    sha256_hex(format!("{inputs:?}"))
}

/// A digest of the settings from which the shell's private `HOME` is filled.
pub(super) fn shell_fingerprint(config: &Config) -> String {
    let denied: Vec<&str> = config
        .denied_paths
        .iter()
        .map(PathPattern::as_str)
        .collect();
    sha256_hex(format!(
        "{:?}",
        (
            &config.grants,
            &config.sockets,
            config.allow_registries,
            denied
        )
    ))
}

impl Planner {
    /// Whether a command that started under `earlier` could reach something that this policy
    /// withholds.
    pub fn is_narrower_than(&self, earlier: &Self) -> bool {
        let new = &self.config;
        let old = &earlier.config;

        withdraws_grant(self, earlier)
            || withdraws_writing(self, earlier)
            || adds_protection(self, earlier)
            || lacks_any(&new.hosts, &old.hosts)
            || lacks_any(&new.sockets, &old.sockets)
            || lacks_any(&new.listen_ports, &old.listen_ports)
            || lacks_any(&new.allowed_env, &old.allowed_env)
            || lacks_any(&usable_secrets(new), &usable_secrets(old))
            || narrows_requests(new, old)
            || (old.allow_tmp && !new.allow_tmp)
            || (old.allow_remotes && !new.allow_remotes)
            || (old.allow_registries && !new.allow_registries)
            || (new.sandbox_enabled && !old.sandbox_enabled)
    }
}

fn usable_secrets(config: &Config) -> Vec<&str> {
    config
        .usable_secrets
        .iter()
        .map(PathPattern::as_str)
        .collect()
}

/// Whether a request that could be sent before, with its secret, no longer can.
fn narrows_requests(new: &Config, old: &Config) -> bool {
    let allowing = |config| requests_with(config, |effect| effect == Effect::Allow);
    let withdraws_secret = old.command_secrets.iter().any(|(variable, secret)| {
        let kept = new.command_secrets.get(variable);
        kept.is_none_or(|kept| lacks_any(&kept.hosts, &secret.hosts))
    });
    withdraws_secret
        || lacks_any(&allowing(new), &allowing(old))
        || lacks_any(&restricting_requests(old), &restricting_requests(new))
}

fn withdraws_grant(new: &Planner, old: &Planner) -> bool {
    let rules = &new.policy.paths;
    for grant in &old.config.grants {
        if !rules.has_grant_for(&grant.path, grant.write) {
            return true;
        }
        // A grant that lies inside another may have been what lifted the protection of a file.
        if !new.config.grants.contains(grant) {
            let access = Access::new(grant.write, grant.path.is_dir());
            if rules.check(&grant.path, access).is_err() {
                return true;
            }
        }
    }
    false
}

/// Whether a new read-only grant covers a path that could be written before.
fn withdraws_writing(new: &Planner, old: &Planner) -> bool {
    new.config.grants.iter().any(|grant| {
        !grant.write
            && !old.config.grants.contains(grant)
            && old.policy.paths.has_grant_for(&grant.path, true)
    })
}

/// Whether a path within the new grants has become protected. An anchor counts only if it is
/// denied too.
fn adds_protection(new: &Planner, old: &Planner) -> bool {
    let is_among =
        |patterns: &[PathPattern], text: &str| patterns.iter().any(|other| other.as_str() == text);
    let mut protections = protections_within(&new.policy.paths);
    protections.retain(|pattern| {
        !is_among(&new.policy.paths.protected_paths.unresolved_grants, pattern)
            || is_among(&new.config.denied_paths, pattern)
    });

    let old_within_new_grants = PathRules {
        grants: new.config.grants.clone(),
        protected_paths: old.policy.paths.protected_paths.clone(),
    };
    lacks_any(&protections_within(&old_within_new_grants), &protections)
}

fn lacks_any<T: PartialEq>(list: &[T], wanted: &[T]) -> bool {
    wanted.iter().any(|item| !list.contains(item))
}
