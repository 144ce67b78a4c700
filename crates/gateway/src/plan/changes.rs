//! What a change of config means for the jails that are running.

use ravenclaws_config::{Config, Server};
use ravenclaws_policy::paths::{Access, Grant, PathRules};
use ravenclaws_policy::pattern::{Components, PathPattern};
use ravenclaws_protocol::sha256_hex;

use super::Planner;

/// The fences that can matter within these grants.
fn fences_within(rules: &PathRules) -> Vec<&str> {
    let touches = |pattern: &&PathPattern, writes: bool| {
        rules
            .grants
            .iter()
            .any(|grant| (grant.write || !writes) && pattern.touches(&Components::of(&grant.path)))
    };
    let fences = &rules.fences;
    let against_writes = fences
        .fixed
        .iter()
        .chain(&fences.anchors)
        .filter(|pattern| touches(pattern, true));
    let against_reads = fences
        .linked_secrets
        .iter()
        .filter(|pattern| touches(pattern, false));
    fences
        .denied
        .iter()
        .chain(against_reads)
        .chain(against_writes)
        .map(PathPattern::as_str)
        .collect()
}

/// A digest of all that a server's start and jail are made from. What is decided call by call is left out.
pub(super) fn fingerprint(config: &Config, server: &Server, rules: &PathRules) -> String {
    let (prefix, tools, auto_approve) = Default::default();
    let entry = Server {
        prefix,
        tools,
        auto_approve,
        allow_sampling: false,
        is_unvalidated: false,
        ..server.clone()
    };
    let secrets: Vec<&str> = server
        .secrets
        .values()
        .map(|secret| secret.value.as_str())
        .collect();
    let fences = if server.remote.is_some() {
        Vec::new()
    } else {
        fences_within(rules)
    };
    let around = (
        config.limits.of_servers(),
        config.sandbox_enabled,
        &config.workdir,
        &config.log,
        server.is_chained().then_some(&config.files),
    );
    sha256_hex(format!(
        "{:?}",
        (entry, secrets, &rules.grants, fences, around)
    ))
}

/// A digest of what the shell's private `HOME` is furnished from.
pub(super) fn shell_fingerprint(config: &Config) -> String {
    let denied: Vec<&str> = config
        .denied_paths
        .iter()
        .map(PathPattern::as_str)
        .collect();
    sha256_hex(format!("{:?}", (&config.grants, &config.sockets, denied)))
}

fn lacks_any<T: PartialEq>(list: &[T], others: &[T]) -> bool {
    others.iter().any(|other| !list.contains(other))
}

impl Planner {
    /// Whether a command that started under `earlier` could reach something that this policy withholds.
    pub fn narrows(&self, earlier: &Self) -> bool {
        let (new, old) = (&self.config, &earlier.config);
        let is_kept = |grant: &Grant| self.policy.paths.reaches(&grant.path, grant.write);
        let takes_writing = |grant: &Grant| {
            !grant.write
                && !old.grants.contains(grant)
                && earlier.policy.paths.reaches(&grant.path, true)
        };
        let anchors: Vec<&str> = self
            .policy
            .paths
            .fences
            .anchors
            .iter()
            .map(PathPattern::as_str)
            .collect();
        let mut fences = fences_within(&self.policy.paths);
        fences.retain(|fence| {
            !anchors.contains(fence)
                || new
                    .denied_paths
                    .iter()
                    .any(|denied| denied.as_str() == *fence)
        });
        // A grant inside another one may be what lifts the guard on a file.
        let may_lift_guard = |grant: &Grant| {
            !new.grants.contains(grant)
                && self
                    .policy
                    .paths
                    .check(&grant.path, Access::of(grant.write, grant.path.is_dir()))
                    .is_err()
        };
        old.grants
            .iter()
            .any(|grant| !is_kept(grant) || may_lift_guard(grant))
            || new.grants.iter().any(takes_writing)
            || lacks_any(
                &fences_within(&PathRules {
                    grants: new.grants.clone(),
                    ..earlier.policy.paths.clone()
                }),
                &fences,
            )
            || lacks_any(&new.hosts, &old.hosts)
            || lacks_any(&new.sockets, &old.sockets)
            || lacks_any(&new.listen_ports, &old.listen_ports)
            || lacks_any(&new.allowed_env, &old.allowed_env)
            || (old.allow_registries && !new.allow_registries)
            || (new.sandbox_enabled && !old.sandbox_enabled)
    }
}
