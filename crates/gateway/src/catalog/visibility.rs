//! Whether the config or the policy leaves a tool out of the listings.
//!
//! Each function returns the reason that the user is shown, or `None` if it has no objection.

use ravenclaws_config::{Config, Listing, Server};
use ravenclaws_policy::pattern::{matches_any, wildcard_matches};
use ravenclaws_policy::{Policy, Subject};
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::{Decision, Effect, Principal};

use super::builtins::unusable_reason;
use crate::tools::BuiltinTool;

/// The `job` tool manages what `shell` has started, so it is hidden whenever `shell` is.
pub(super) const SHELL_IS_HIDDEN: &str = "`shell` is hidden";

/// Everything that decides what is listed, apart from the servers' own definitions.
#[derive(Clone, Copy)]
pub(super) struct ListingRules<'a> {
    pub config: &'a Config,
    pub policy: &'a Policy,
    pub principal: &'a Principal,
}

impl ListingRules<'_> {
    /// Why the policy denies every call of `subject`. A full listing shows such tools all the same.
    pub fn denial_reason(&self, subject: Subject<'_>) -> Option<String> {
        let decision = self.policy.decide_for_tool(subject, self.principal);
        if self.config.listing == Listing::Full || decision.effect != Effect::Deny {
            return None;
        }
        Some(reason_with_fix(decision))
    }

    /// Why something that has a single name, and is not a server's tool, is excluded or denied.
    pub fn hidden_reason(&self, name: &str, subject: Subject<'_>) -> Option<String> {
        exclusion_reason(self.config, [name, name], None).or_else(|| self.denial_reason(subject))
    }

    /// Why a built-in tool is excluded, is denied, or could do nothing that the policy allows.
    pub fn builtin_reason(&self, tool: BuiltinTool) -> Option<String> {
        let name = tool.name();
        if let Some(reason) = self.hidden_reason(name, Subject::Builtin(name)) {
            return Some(reason);
        }
        if tool == BuiltinTool::Job && self.builtin_reason(BuiltinTool::Shell).is_some() {
            return Some(SHELL_IS_HIDDEN.into());
        }
        if self.config.listing == Listing::Full {
            return None;
        }
        unusable_reason(tool, self.config, self.policy)
    }
}

/// Why the policy hides a built-in tool from a principal, if it does.
pub fn builtin_hidden_reason(
    config: &Config,
    policy: &Policy,
    principal: &Principal,
    tool: BuiltinTool,
) -> Option<String> {
    let rules = ListingRules {
        config,
        policy,
        principal,
    };
    rules.builtin_reason(tool)
}

/// Why `--exclude-tools`, the agent's `tools` or a server's entry leaves a tool out, if one does.
///
/// `names` are the tool's exposed name and its default name. For a server's tool, `server_tool`
/// holds the server and that server's name for the tool.
pub fn exclusion_reason(
    config: &Config,
    names: [&str; 2],
    server_tool: Option<(&Server, &str)>,
) -> Option<String> {
    let [exposed_name, default_name] = names;
    let is_excluded = config.excluded_tools.iter().any(|pattern| {
        wildcard_matches(pattern, exposed_name) || wildcard_matches(pattern, default_name)
    });
    if is_excluded {
        return Some("--exclude-tools names it".into());
    }

    match server_tool {
        Some((server, name_at_server)) => exclusion_by_server_entry(server, name_at_server),
        None => exclusion_by_agent(config, exposed_name),
    }
}

/// An agent's `tools` list applies only to built-in tools, and `job` need not be in it.
fn exclusion_by_agent(config: &Config, name: &str) -> Option<String> {
    let agent_tools = config.agent_info.as_ref()?.tools.as_ref()?;
    let builtin = BuiltinTool::from_name(name)?;
    if builtin == BuiltinTool::Job || agent_tools.iter().any(|listed| listed == name) {
        return None;
    }
    Some("the agent's `tools` do not name it".into())
}

fn exclusion_by_server_entry(server: &Server, name_at_server: &str) -> Option<String> {
    if let Some(reason) = &server.disabled {
        return Some(reason.clone());
    }

    let is_listed = server.tools.is_empty() || matches_any(&server.tools, name_at_server);
    if is_listed {
        return None;
    }
    Some(format!(
        "it is not in the `{}` server's tools; add {} to that list",
        server.name,
        quoted(name_at_server)
    ))
}

pub(super) fn reason_with_fix(denial: Decision) -> String {
    format!("{}; {}", denial.reason, denial.fix.unwrap_or_default())
}
