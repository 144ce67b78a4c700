//! Which built-in tools are worth listing under a policy, and what their descriptions say of it.

use ravenclaws_config::Config;
use ravenclaws_policy::Policy;
use ravenclaws_policy::hosts::Destination;

use super::with_fix;
use crate::tools::Builtin;

/// Why the policy could allow no call of a built-in tool, if that is so.
pub(super) fn hopeless(tool: Builtin, config: &Config, policy: &Policy) -> Option<String> {
    // Until a workdir is chosen the tools stay, so that their denials can say how to choose one.
    let may_get_workdir = config.unchosen_workdir.is_some();
    let reason = match tool {
        _ if policy.unlisted_asks => return None,
        Builtin::Shell if policy.commands.allowed.is_empty() => {
            "no command is allowed; add some to [security] allowed_shell_commands"
        }
        Builtin::WriteFile | Builtin::EditFile
            if !config.writes_workdir && !policy.paths.grants.iter().any(|grant| grant.write) =>
        {
            "no path is writable; start with --allow-write, or add a folder to [security] allowed_paths"
        }
        Builtin::ReadFile | Builtin::ListDirectory | Builtin::SearchFiles
            if policy.paths.grants.is_empty() && !may_get_workdir =>
        {
            "no path is readable; add a folder to [security] read_only_paths"
        }
        Builtin::WebFetch if policy.hosts.allowed.is_empty() => {
            "no host is allowed; add one to [security] allowed_domains"
        }
        Builtin::WebSearch => {
            let search = config.search.as_ref().filter(|search| !search.is_granted)?;
            return policy
                .hosts
                .check(&Destination::from_url(&search.endpoint)?)
                .err()
                .map(with_fix);
        }
        _ => return None,
    };
    Some(reason.into())
}

/// What the policy allows of a tool, so that a model need not find out by trying.
pub(super) fn policy_note(tool: Builtin, policy: &Policy) -> String {
    let (label, mut entries): (_, Vec<String>) = match tool {
        Builtin::Shell => (
            "commands",
            policy
                .commands
                .allowed
                .iter()
                .map(|rule| rule.text.clone())
                .collect(),
        ),
        Builtin::WebFetch => (
            "hosts",
            policy
                .hosts
                .allowed
                .iter()
                .map(ToString::to_string)
                .collect(),
        ),
        _ => return String::new(),
    };
    entries.sort();
    entries.dedup();
    let list = entries.join(", ");
    if list.is_empty() {
        list
    } else {
        format!(
            " Allowed {label}: {}.",
            ravenclaws_protocol::text::truncate(&list, 1200)
        )
    }
}
