//! Commands whose job is to push or to publish.
//!
//! The proxy asks about each such request when it is made, and can then show what it would send. So
//! the command itself asks only where the proxy would see nothing.

use ravenclaws_config::Config;
use ravenclaws_policy::Plan;
use ravenclaws_policy::commands::{CommandRule, LocatedCommand};
use ravenclaws_policy::requests::{KNOWN_REQUESTS, SourceKind};
use ravenclaws_policy::shell::loose_words;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::{Check, Decision, Effect};

use super::network_destinations;
use crate::egress::NetworkAccess;
use crate::plan::Planner;

/// Under a policy that grants no remotes or registries, as `developer` does, the user has listed such
/// a command themselves. Its requests still ask.
fn applies(config: &Config) -> bool {
    config.allow_remotes || config.allow_registries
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

/// The push that `command` spells out where the analysis cannot follow, as in `$GIT push`.
fn hidden_push(command: &str, plan: &Plan) -> Option<&'static CommandRule> {
    if !plan.hides_commands {
        return None;
    }
    let words = loose_words(command, "");
    let mut rules = KNOWN_REQUESTS.push_commands.iter();
    rules.find(|rule| rule.is_spelled_in(&words))
}

fn question(entry: &str) -> Decision {
    Decision::ask(
        Check::Sending,
        format!("`{entry}` could push or publish"),
        format!("add {} to [security] allowed_shell_commands", quoted(entry)),
    )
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

    if !has_remote && let Some(rule) = hidden_push(command, plan) {
        plan.obstacles.push(question(&rule.text));
    }
    for located in &plan.commands {
        let command = &located.command;
        let names_host = network_destinations(command).is_some_and(|hosts| !hosts.is_empty());
        let mut unseen = None;
        if !is_jailed || !(has_remote || names_host) {
            unseen = matching(planner, &KNOWN_REQUESTS.push_commands, located);
        }
        if !is_jailed {
            unseen = unseen.or(matching(planner, &KNOWN_REQUESTS.publish_commands, located));
        }

        let mut entry = unseen.map(|rule| rule.text.clone());
        if !is_jailed
            && command.may_be_alias
            && let Some(alias) = command.arguments.first()
        {
            entry = entry.or(Some(format!("{} {}", command.program, alias.text)));
        }
        if let Some(entry) = entry
            && !planner.policy.commands.allows_by_subcommand(located)
        {
            plan.obstacles.push(question(&entry));
        }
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

    let known = &KNOWN_REQUESTS;
    let rule = plan.commands.iter().find_map(|located| {
        matching(planner, &known.push_commands, located).or(matching(
            planner,
            &known.publish_commands,
            located,
        ))
    })?;
    Some(Decision {
        programs: plan.programs.clone(),
        ..Decision::ask(
            Check::Sending,
            format!("`{}` starts, and asks before it sends anything", rule.text),
            "to send with no question, have a [[requests]] entry allow it, and none deny it",
        )
    })
}
