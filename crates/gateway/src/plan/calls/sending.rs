//! Commands whose job is to push or to publish.
//!
//! The proxy asks about each such request when it is made, and can then show what it would send. So
//! the command itself asks only where the proxy would see nothing. Where any command may run, an entry
//! such as "git push" in `allowed_shell_commands` answers both questions.

use ravenclaws_config::Config;
use ravenclaws_policy::Plan;
use ravenclaws_policy::commands::{CommandRule, LocatedCommand};
use ravenclaws_policy::requests::{KNOWN_REQUESTS, SendingCommand, SourceKind};
use ravenclaws_policy::shell::loose_words;
use ravenclaws_protocol::{Check, Decision, Effect};

use super::network_destinations;
use crate::egress::NetworkAccess;
use crate::plan::Planner;

/// Under a policy that grants no remotes or registries, as `developer` does, the user has listed such
/// a command themselves. Its requests still ask.
fn applies(config: &Config) -> bool {
    config.allow_remotes || config.allow_registries || config.commands.allows_any
}

/// The first of `rules` that a command could match.
fn matching<'a>(
    planner: &Planner,
    rules: &'a [CommandRule],
    located: &LocatedCommand,
) -> Option<&'a CommandRule> {
    // Where any command may run, `git $word` is no more likely to push than a script is.
    let subcommand = located.command.arguments.first();
    if planner.policy.commands.allows_any && subcommand.is_some_and(|it| it.as_literal().is_none())
    {
        return None;
    }
    rules.iter().find(|rule| rule.denies(located))
}

/// The one of `rules` that `plan` runs. It is allowed only if each such command of the plan is.
fn sending_command(
    planner: &Planner,
    rules: &[CommandRule],
    plan: &Plan,
) -> Option<SendingCommand> {
    let mut allowed = None;
    for located in &plan.commands {
        let Some(rule) = matching(planner, rules, located) else {
            continue;
        };
        let command = SendingCommand {
            entry: rule.text.clone(),
            is_allowed: planner.policy.commands.allows_sending(located),
        };
        if !command.is_allowed {
            return Some(command);
        }
        allowed = Some(command);
    }
    allowed
}

/// Tells the proxy which of the plan's commands push or publish, and whether the user allows that.
pub fn announce(planner: &Planner, plan: &Plan, network: &mut NetworkAccess) {
    if planner.policy.commands.allows_any {
        let known = &KNOWN_REQUESTS;
        network.requests.push = sending_command(planner, &known.push_commands, plan);
        network.requests.publish = sending_command(planner, &known.publish_commands, plan);
    }
}

/// The push that `command` spells out where the analysis cannot follow, as in `$GIT push`, unless the
/// user allows every push.
fn hidden_push(planner: &Planner, command: &str, plan: &Plan) -> Option<&'static CommandRule> {
    if !plan.hides_commands {
        return None;
    }
    let words = loose_words(command, "");
    let allowed = &planner.policy.commands.sending;
    KNOWN_REQUESTS
        .push_commands
        .iter()
        .find(|rule| rule.is_spelled_in(&words) && !allowed.iter().any(|entry| entry.shadows(rule)))
}

fn question(entry: &str, reason: String) -> Decision {
    let command = SendingCommand {
        entry: entry.into(),
        is_allowed: false,
    };
    command.decide(reason)
}

/// Adds a question to `plan` for each push or publish that would not pass through the proxy.
pub fn ask_about_unseen(
    planner: &Planner,
    command: &str,
    plan: &mut Plan,
    network: &NetworkAccess,
) {
    if !applies(&planner.config) {
        return;
    }
    let is_jailed = planner.config.sandbox_enabled;
    let sources = &network.requests.sources;
    let has_remote =
        !network.ssh_remotes.is_empty() || sources.iter().any(|it| it.kind == SourceKind::Remote);

    let mut entries = Vec::new();
    if !has_remote && let Some(rule) = hidden_push(planner, command, plan) {
        entries.push(rule.text.clone());
    }
    for located in &plan.commands {
        if planner.policy.commands.allows_sending(located) {
            continue;
        }
        let command = &located.command;
        let names_host = network_destinations(command).is_some_and(|hosts| !hosts.is_empty());
        let mut unseen = None;
        if !is_jailed || !(has_remote || names_host) {
            unseen = matching(planner, &KNOWN_REQUESTS.push_commands, located);
        }
        if !is_jailed {
            unseen = unseen.or(matching(planner, &KNOWN_REQUESTS.publish_commands, located));
        }

        if let Some(rule) = unseen {
            entries.push(rule.text.clone());
        } else if !is_jailed
            && command.may_be_alias
            && let Some(alias) = command.arguments.first()
        {
            entries.push(format!("{} {}", command.program, alias.text));
        }
    }

    for entry in entries {
        let reason = format!("`{entry}` could push or publish");
        plan.obstacles.push(question(&entry, reason));
    }
}

/// The question that an allowed command is bound to meet once it runs, unless the user's own
/// `[[requests]]` may answer it.
pub fn foreseen_question(planner: &Planner, plan: &Plan) -> Option<Decision> {
    let config = &planner.config;
    let mut rules = config.requests.iter();
    if !applies(config) || !config.sandbox_enabled || rules.any(|rule| rule.effect == Effect::Allow)
    {
        return None;
    }

    let allows_any = planner.policy.commands.allows_any;
    let known = &KNOWN_REQUESTS;
    let command = [&known.push_commands, &known.publish_commands]
        .into_iter()
        .filter_map(|rules| sending_command(planner, rules, plan))
        .find(|command| !(allows_any && command.is_allowed))?;

    let reason = format!(
        "`{}` starts, and asks before it sends anything",
        command.entry
    );
    let decision = if allows_any {
        command.decide(reason)
    } else {
        let fix = "to send with no question, have a [[requests]] entry allow it, and none deny it";
        Decision::ask(Check::Sending, reason, fix)
    };
    Some(Decision {
        programs: plan.programs.clone(),
        ..decision
    })
}
