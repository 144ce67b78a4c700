//! What `policy check` warns of: entries that can never take effect, and grants that are wider than they look.

use ravenclaws_policy::hosts::Destination;
use ravenclaws_policy::paths::{Access, Refusal};
use ravenclaws_policy::pattern::wildcard;
use ravenclaws_policy::rules::Rule;
use ravenclaws_policy::{GET_PROMPTS, READ_RESOURCES};
use ravenclaws_protocol::Effect;
use ravenclaws_protocol::text::suggestion;

use super::Planner;
use crate::catalog::plain;
use crate::tools::Builtin;

impl Planner {
    fn could_name_a_tool(&self, pattern: &str) -> bool {
        let start = pattern.split('*').next().unwrap_or_default();
        let mut prefixes = self
            .config
            .servers
            .iter()
            .flat_map(|server| [server.prefix.clone(), plain(&server.prefix)]);
        prefixes.any(|prefix| {
            start.starts_with(&prefix) || (pattern.contains('*') && prefix.starts_with(start))
        }) || Builtin::ALL
            .iter()
            .any(|tool| wildcard(pattern, tool.name()))
            || ["search", "read", "run", READ_RESOURCES, GET_PROMPTS]
                .iter()
                .any(|name| wildcard(pattern, name))
    }

    /// Of those that an `agent.yaml` lists.
    pub fn unknown_tools(&self) -> Vec<String> {
        let is_ours = |name: &&String| {
            self.config
                .servers
                .iter()
                .any(|server| name.starts_with(&plain(&server.prefix)))
        };
        let listed = self
            .config
            .about
            .iter()
            .flat_map(|about| about.tools.iter().flatten());
        let unknown = listed.filter(|name| Builtin::named(name).is_none() && !is_ours(name));
        unknown
            .map(|name| {
                format!(
                    "`tools` names `{name}`, which is no tool{}",
                    suggestion(name, Builtin::ALL.map(Builtin::name))
                )
            })
            .collect()
    }

    pub fn warnings(&self) -> Vec<String> {
        let (config, commands) = (&self.config, &self.config.commands);
        let mut warnings = [
            config.warnings.clone(),
            self.unknown_tools(),
            config.left_out().collect(),
        ]
        .concat();
        for grant in config.grants.iter().chain(
            self.servers
                .iter()
                .flat_map(|server| &server.policy.paths.grants),
        ) {
            let path = grant.path.display();
            if self.places.is_too_wide(&grant.path) {
                warnings.push(format!(
                    "{path} is granted, which takes in all of your home folder"
                ));
            }
            if let Err(Refusal::Denied(_) | Refusal::Sealed) =
                self.policy.paths.check(&grant.path, Access::List)
            {
                warnings.push(format!(
                    "{path} is granted, but that never applies: it is denied or protected"
                ));
            }
        }
        for rule in &commands.allowed {
            if let Some(denial) = commands.denied.iter().find(|denial| denial.swallows(rule)) {
                warnings.push(format!(
                    "the allowed command \"{}\" never applies: \"{}\" is denied",
                    rule.text, denial.text
                ));
            }
        }
        if config.hosts.iter().any(|pattern| pattern.is_everything()) {
            warnings.push(
                "allowed_domains has \"*\", so whatever can be read can be sent to any public host"
                    .into(),
            );
        }
        if !config.sandbox_enabled {
            warnings.push(
                "sandbox_enabled is false, so nothing enforces the policy once a program runs"
                    .into(),
            );
        }
        for rule in &config.rules {
            let outranks = |other: &&Rule| {
                other.effect > rule.effect
                    && !other.is_conditional()
                    && wildcard(&other.tool, &rule.tool)
            };
            if !self.could_name_a_tool(&rule.tool) {
                warnings.push(format!(
                    "the rule for \"{}\" can never match: no tool or server has such a name",
                    rule.tool
                ));
            } else if let Some(other) = config
                .rules
                .iter()
                .find(outranks)
                .filter(|_| rule.effect != Effect::Deny)
            {
                warnings.push(format!(
                    "the rule for \"{}\" never applies: the {} rule for \"{}\" beats it",
                    rule.tool, other.effect, other.tool
                ));
            }
        }
        let flow = &config.data_flow;
        let targets = config
            .hooks
            .iter()
            .filter(|hook| hook.server.is_none())
            .flat_map(|hook| &hook.targets);
        let labelled = [
            &flow.outside_tools,
            &flow.private_tools,
            &flow.open_tools,
            &flow.trusted_tools,
        ]
        .into_iter()
        .flatten();
        for (what, pattern) in targets
            .map(|it| ("hook target", it))
            .chain(labelled.map(|it| ("data-flow label", it)))
        {
            if !self.could_name_a_tool(pattern) {
                warnings.push(format!(
                    "the {what} \"{pattern}\" can never match: no tool or server has such a name"
                ));
            }
        }
        for server in config
            .servers
            .iter()
            .filter(|server| server.disabled.is_none())
        {
            let is_plain = |url: &url::Url| {
                url.scheme() == "http"
                    && Destination::of(url).is_some_and(|to| !to.host.is_loopback())
            };
            let data_file = server
                .profile()
                .and_then(|(_, profile)| server.env.get(&profile.data_file.as_ref()?.variable));
            if let Some(file) = data_file.filter(|it| {
                std::path::Path::new(it)
                    .parent()
                    .is_some_and(|it| it.is_absolute() && self.places.is_too_wide(it))
            }) {
                warnings.push(format!(
                    "the `{}` server cannot save {file}: move that into a folder of its own",
                    server.name
                ));
            }
            match &server.remote {
                Some(remote) if is_plain(&remote.url) && !remote.secrets().is_empty() => warnings
                    .push(format!(
                        "the `{}` server's credentials are sent without TLS; use https",
                        server.name
                    )),
                None if server.program().is_none() => warnings.push(format!(
                    "the `{}` server's command `{}` was not found",
                    server.name, server.command
                )),
                _ => {}
            }
        }
        warnings
    }
}
