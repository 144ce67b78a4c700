//! The warnings of `policy check`: entries that can never take effect, and grants that are wider
//! than they look.

use std::path::Path;

use ravenclaws_config::{Config, Server, UserDirs};
use ravenclaws_policy::hosts::{Destination, HostPattern};
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_policy::pattern::wildcard_matches;
use ravenclaws_policy::rules::Rule;
use ravenclaws_policy::{GET_PROMPTS, READ_RESOURCES};
use ravenclaws_protocol::Effect;
use ravenclaws_protocol::text::suggestion;
use url::Url;

use super::Planner;
use crate::catalog::sanitize_name;
use crate::tools::BuiltinTool;

/// The names that rules can match beside those of the built-in tools and of servers' tools.
const OTHER_TOOL_NAMES: [&str; 5] = ["search", "read", "run", READ_RESOURCES, GET_PROMPTS];

impl Planner {
    /// A warning for each name under `tools` in an `agent.yaml` that is not a tool.
    pub fn unknown_tool_warnings(&self) -> Vec<String> {
        let Some(about) = &self.config.agent_info else {
            return Vec::new();
        };

        let mut warnings = Vec::new();
        for name in about.tools.iter().flatten() {
            let is_its_server = |server: &Server| name.starts_with(&sanitize_name(&server.prefix));
            if BuiltinTool::from_name(name).is_none()
                && !self.config.servers.iter().any(is_its_server)
            {
                let hint = suggestion(name, BuiltinTool::ALL.map(BuiltinTool::name));
                warnings.push(format!("`tools` names `{name}`, which is no tool{hint}"));
            }
        }
        warnings
    }

    /// All the warnings about the config, as sentences for the user.
    pub fn warnings(&self) -> Vec<String> {
        let config = &self.config;
        let mut warnings = config.warnings.clone();
        warnings.extend(self.unknown_tool_warnings());
        warnings.extend(config.unavailable_server_notices());

        check_grants(self, &mut warnings);
        check_commands(config, &mut warnings);
        check_wide_settings(config, &mut warnings);
        check_rules(config, &mut warnings);
        check_tool_patterns(config, &mut warnings);
        for server in &config.servers {
            if server.disabled.is_none() {
                check_server(server, &self.places, &mut warnings);
            }
        }
        warnings
    }

    /// Those of [`Self::warnings`] that are about a data file which no jail may write.
    pub fn unsavable_file_warnings(&self) -> Vec<String> {
        let enabled = self
            .config
            .servers
            .iter()
            .filter(|server| server.disabled.is_none());
        enabled
            .filter_map(|server| unsavable_file_warning(server, &self.places))
            .collect()
    }
}

fn check_grants(planner: &Planner, warnings: &mut Vec<String>) {
    for grant in planner.config.grants.iter().chain(planner.server_grants()) {
        let path = grant.path.display();
        if planner.places.is_too_wide(&grant.path) {
            warnings.push(format!(
                "{path} is granted, which takes in all of your home folder"
            ));
        }
        if let Err(PathRefusal::Denied(_) | PathRefusal::Sealed) =
            planner.policy.paths.check(&grant.path, Access::List)
        {
            warnings.push(format!(
                "{path} is granted, but that never applies: it is denied or protected"
            ));
        }
    }
}

fn check_commands(config: &Config, warnings: &mut Vec<String>) {
    let commands = &config.commands;
    for rule in &commands.allowed {
        if let Some(denial) = commands.denied.iter().find(|denial| denial.shadows(rule)) {
            warnings.push(format!(
                "the allowed command \"{}\" never applies: \"{}\" is denied",
                rule.text, denial.text
            ));
        }
    }
}

fn check_wide_settings(config: &Config, warnings: &mut Vec<String>) {
    if config.hosts.iter().any(HostPattern::is_any_public_host) {
        warnings.push(
            "allowed_domains has \"*\", so whatever can be read can be sent to any public host"
                .into(),
        );
    }
    if !config.sandbox_enabled {
        warnings.push(
            "sandbox_enabled is false, so nothing enforces the policy once a program runs".into(),
        );
    }
}

fn check_rules(config: &Config, warnings: &mut Vec<String>) {
    for rule in &config.rules {
        if !could_name_a_tool(config, &rule.tool) {
            warnings.push(format!(
                "the rule for \"{}\" can never match: no tool or server has such a name",
                rule.tool
            ));
        } else if rule.effect != Effect::Deny
            && let Some(other) = config.rules.iter().find(|other| always_beats(other, rule))
        {
            warnings.push(format!(
                "the rule for \"{}\" never applies: the {} rule for \"{}\" beats it",
                rule.tool, other.effect, other.tool
            ));
        }
    }
}

fn always_beats(winner: &Rule, loser: &Rule) -> bool {
    winner.effect > loser.effect
        && !winner.is_conditional()
        && wildcard_matches(&winner.tool, &loser.tool)
}

/// Checks the tool patterns of hooks and of data-flow labels.
fn check_tool_patterns(config: &Config, warnings: &mut Vec<String>) {
    let mut check = |kind: &str, patterns: &[String]| {
        for pattern in patterns {
            if !could_name_a_tool(config, pattern) {
                warnings.push(format!(
                    "the {kind} \"{pattern}\" can never match: no tool or server has such a name"
                ));
            }
        }
    };

    for hook in &config.hooks {
        if hook.server.is_none() {
            check("hook target", &hook.targets);
        }
    }
    let flow = &config.data_flow;
    for patterns in [
        &flow.outside_tools,
        &flow.private_tools,
        &flow.open_tools,
        &flow.trusted_tools,
    ] {
        check("data-flow label", patterns);
    }
}

fn could_name_a_tool(config: &Config, pattern: &str) -> bool {
    let literal_start = pattern.split('*').next().unwrap_or_default();
    let fits_prefix = |prefix: &str| {
        literal_start.starts_with(prefix)
            || (pattern.contains('*') && prefix.starts_with(literal_start))
    };
    for server in &config.servers {
        if fits_prefix(&server.prefix) || fits_prefix(&sanitize_name(&server.prefix)) {
            return true;
        }
    }

    let builtin_names = BuiltinTool::ALL.map(BuiltinTool::name);
    builtin_names
        .iter()
        .chain(&OTHER_TOOL_NAMES)
        .any(|name| wildcard_matches(pattern, name))
}

/// A server saves its data file by renaming a temporary one, so it needs the whole folder.
fn unsavable_file_warning(server: &Server, places: &UserDirs) -> Option<String> {
    let (_, profile) = server.profile()?;
    let file = server.env.get(&profile.data_file.as_ref()?.variable)?;
    let folder = Path::new(file).parent()?;
    if !folder.is_absolute() || !places.is_too_wide(folder) {
        return None;
    }
    Some(format!(
        "the `{}` server cannot save {file}: move that into a folder of its own",
        server.name
    ))
}

fn check_server(server: &Server, places: &UserDirs, warnings: &mut Vec<String>) {
    let name = &server.name;
    warnings.extend(unsavable_file_warning(server, places));

    if let Some(remote) = &server.remote {
        if is_unencrypted_on_network(&remote.url) && !remote.secrets().is_empty() {
            warnings.push(format!(
                "the `{name}` server's credentials are sent without TLS; use https"
            ));
        }
    } else if server.program().is_none() {
        warnings.push(format!(
            "the `{name}` server's command `{}` was not found",
            server.command
        ));
    }
}

fn is_unencrypted_on_network(url: &Url) -> bool {
    url.scheme() == "http" && Destination::from_url(url).is_some_and(|to| !to.host.is_loopback())
}
