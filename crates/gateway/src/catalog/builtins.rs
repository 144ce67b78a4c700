//! Which built-in tools are worth listing under a policy, and what their descriptions say of it.

use ravenclaws_config::Config;
use ravenclaws_policy::Policy;
use ravenclaws_policy::hosts::Destination;
use ravenclaws_protocol::text::truncate;

use super::visibility::reason_with_fix;
use crate::tools::BuiltinTool;

/// How much of an allowlist a tool's description repeats.
const MAX_ALLOWLIST_BYTES: usize = 1200;

/// Why the policy could allow no call at all of a built-in tool, if that is so.
pub(super) fn unusable_reason(
    tool: BuiltinTool,
    config: &Config,
    policy: &Policy,
) -> Option<String> {
    // A person could approve what the policy does not list.
    if policy.unlisted_asks {
        return None;
    }

    // Until a workdir is chosen the tools stay, so that their denials can say how to choose one.
    let may_get_workdir = config.unchosen_workdir.is_some();
    let grants = &policy.paths.grants;

    let reason = match tool {
        BuiltinTool::Shell if policy.commands.allows_none() => {
            "no command is allowed; add some to [security] allowed_shell_commands"
        }
        BuiltinTool::WriteFile | BuiltinTool::EditFile
            if !config.writes_workdir && !grants.iter().any(|grant| grant.write) =>
        {
            "no path is writable; start with --allow-write, or add a folder to [security] \
             allowed_paths"
        }
        BuiltinTool::ReadFile | BuiltinTool::ListDirectory | BuiltinTool::SearchFiles
            if grants.is_empty() && !may_get_workdir =>
        {
            "no path is readable; add a folder to [security] read_only_paths"
        }
        BuiltinTool::WebFetch if policy.hosts.allowed.is_empty() => {
            "no host is allowed; add one to [security] allowed_domains"
        }
        BuiltinTool::WebSearch => return search_endpoint_denial(config, policy),
        _ => return None,
    };
    Some(reason.into())
}

/// Why the policy refuses the host of the configured search engine, if it does.
fn search_endpoint_denial(config: &Config, policy: &Policy) -> Option<String> {
    let search = config.search.as_ref()?;
    if search.is_granted {
        return None;
    }

    let endpoint = Destination::from_url(&search.endpoint)?;
    let denial = policy.hosts.check(&endpoint).err()?;
    Some(reason_with_fix(denial))
}

/// A sentence for a tool's description that says what the policy allows, so that a model need not
/// find out by trying. It is empty if there is nothing to say.
pub(super) fn allowlist_note(tool: BuiltinTool, policy: &Policy) -> String {
    match tool {
        BuiltinTool::Shell if policy.commands.allows_any => {
            let denied = policy.commands.denied.iter().map(|rule| rule.text.clone());
            let denied = describe_list("Denied commands", denied.collect());
            format!(" Any program may run.{denied}")
        }
        BuiltinTool::Shell => {
            let commands = policy.commands.allowed.iter().map(|rule| rule.text.clone());
            describe_list("Allowed commands", commands.collect())
        }
        BuiltinTool::WebFetch => {
            let hosts = policy.hosts.allowed.iter().map(ToString::to_string);
            describe_list("Allowed hosts", hosts.collect())
        }
        _ => String::new(),
    }
}

fn describe_list(label: &str, mut entries: Vec<String>) -> String {
    entries.sort();
    entries.dedup();

    let list = entries.join(", ");
    if list.is_empty() {
        return String::new();
    }
    let shown = truncate(&list, MAX_ALLOWLIST_BYTES);
    format!(" {label}: {shown}.")
}
