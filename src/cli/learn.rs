//! `policy learn` and `policy replay`.
//!
//! Neither reads a log that was tampered with, and no config is changed unless the user accepts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ravenclaws_audit::now;
use ravenclaws_audit::read::LogEntries;
use ravenclaws_audit::read::summary::summarize;
use ravenclaws_config::{Config, Options};
use ravenclaws_gateway::config_edit::FileRevision;
use ravenclaws_gateway::instance::Environment;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::audit::{AuditInputs, CheckedLog, Filters, LogSelection, record_line};
use super::diagnostics::print_message;
use super::dialogue::{confirm, show_diff};
use super::{CliError, CliResult, ExitStatus, has_terminal, show, show_json, trust};
use crate::learn::{self, ChangedDecision, MAX_REMEMBERED, Proposal, ProposedGrant, ReplayCounts};

/// How many reasons for not learning something are listed without `--json`.
const MAX_REASONS_SHOWN: usize = 20;

/// `policy learn`: shows the grants that the policy lacks, and adds them if the user accepts.
pub fn learn(
    environment: &Environment,
    accept: bool,
    selection: &LogSelection,
    mut filters: Filters,
    json: bool,
) -> CliResult {
    trust::ask_if_untrusted(environment)?;

    // What is accepted later must be what is shown now, so the log is read up to a fixed time.
    let mut until_flag = String::new();
    if filters.until.is_none() {
        let time = now();
        filters.until = humantime::parse_rfc3339(&time).ok();
        until_flag = format!(" --until {time}");
    }

    let planner = environment.load_planner()?;
    let config = &planner.config;
    let entries = open_entries(environment, config, selection, filters)?;
    let mut proposal = learn::learn(&planner, &environment.dirs, entries)?;
    if config.editable_file_is_shared {
        limit_for_shared_config(environment, &mut proposal);
    }

    let revisions = revise_configs(environment, config, &proposal)?;
    let diff: String = revisions
        .iter()
        .map(|revision| revision.diff(&config.secrets))
        .collect();
    if !json {
        show_diff(&diff);
        report_not_learnt(&proposal.not_learnt);
    }

    let is_accepted =
        !revisions.is_empty() && (accept || (has_terminal() && !json && confirm("Accept this?")?));
    if is_accepted {
        save_revisions(environment, &revisions)?;
    }

    if json {
        show_json(json!({
            "calls": proposal.calls,
            "grants": grants_json(environment, config, &proposal),
            "left": proposal.not_learnt,
            "diff": diff,
            "accepted": is_accepted,
        }));
    } else if revisions.is_empty() {
        info!("there is nothing to add (calls read: {})", proposal.calls);
    } else if !is_accepted {
        info!(
            "nothing is changed. To accept exactly this, run the same command with \
             --accept{until_flag}"
        );
    }
    Ok(ExitStatus::Success)
}

/// The entries to learn from or to replay. Unless the filters name a project or a run, they are
/// this project's.
fn open_entries(
    environment: &Environment,
    config: &Config,
    selection: &LogSelection,
    mut filters: Filters,
) -> Result<LogEntries, CliError> {
    let inputs = AuditInputs::new(environment);
    let log = CheckedLog::open(&inputs, selection)?;
    if log.status == ExitStatus::Failure {
        let message = format!(
            "{}: {}; a policy is not made from such a log",
            log.files.path.display(),
            log.description
        );
        return Err(CliError(ExitStatus::Failure, message));
    }

    if filters.project.is_none() && filters.run.is_none() {
        filters.project = Some(config.workdir.clone());
    }
    let mut filter = filters.resolve(&environment.dirs.current)?;
    filter.includes_all_approvals = true;
    Ok(LogEntries::new(&log.files, filter)?)
}

/// What the built-in tools need in one project should not be granted in all. If `--config` named
/// the shared config, those grants are dropped. Otherwise the user is warned.
fn limit_for_shared_config(environment: &Environment, proposal: &mut Proposal) {
    let builtin_grants = proposal
        .grants
        .iter()
        .filter(|grant| grant.server.is_none())
        .count();
    if builtin_grants == 0 {
        return;
    }

    if environment.options.configs.is_empty() {
        warn!(
            "warning: this config serves every project; to keep this to one, \
             run `ravenclaws init` there first"
        );
        return;
    }
    proposal.grants.retain(|grant| grant.server.is_some());
    let reason = "the built-in tools' needs belong in the project's config: \
                  `init`, and learn with no --config";
    proposal
        .not_learnt
        .insert(reason.into(), builtin_grants as u64);
}

/// A revision, not yet saved, of each file that the proposal changes.
fn revise_configs(
    environment: &Environment,
    config: &Config,
    proposal: &Proposal,
) -> Result<Vec<FileRevision>, CliError> {
    let mut grants_by_file: BTreeMap<_, Vec<&ProposedGrant>> = BTreeMap::new();
    for grant in &proposal.grants {
        let file = config.file_to_edit(grant.server.as_deref());
        grants_by_file.entry(file).or_default().push(grant);
    }

    let mut revisions = Vec::new();
    for grants in grants_by_file.values() {
        // The server of any of these grants leads to the same file.
        let server = grants[0].server.as_deref();
        let revision = environment.revise_config(config, server, |draft| {
            for grant in grants {
                grant.add_to(draft, config, &environment.dirs)?;
            }
            Ok(())
        })?;
        if revision.is_modified() {
            revisions.push(revision);
        }
    }
    Ok(revisions)
}

fn report_not_learnt(reasons: &BTreeMap<String, u64>) {
    if reasons.is_empty() {
        return;
    }

    print_message(format_args!("not learnt, so it stays denied:"));
    for (reason, count) in reasons.iter().take(MAX_REASONS_SHOWN) {
        print_message(format_args!(
            "  {} (calls: {count})",
            escape_newlines(reason)
        ));
    }
    if reasons.len() > MAX_REASONS_SHOWN {
        let unlisted = reasons.len() - MAX_REASONS_SHOWN;
        print_message(format_args!("  and {unlisted} more; --json lists all"));
    }
}

fn save_revisions(environment: &Environment, revisions: &[FileRevision]) -> Result<(), CliError> {
    for revision in revisions {
        let is_trusted = environment.save_revision(revision)?;
        let caveat = if is_trusted {
            ""
        } else {
            "; it still waits for `ravenclaws trust`"
        };
        info!(
            "{} is changed{caveat}. A program that gets further may need more: \
             run it, and learn again",
            revision.path.display()
        );
    }
    Ok(())
}

fn grants_json(environment: &Environment, config: &Config, proposal: &Proposal) -> Vec<Value> {
    let mut objects = Vec::new();
    for grant in &proposal.grants {
        let (key, entry) = grant.config_entry(config, &environment.dirs);
        objects.push(json!({"server": grant.server, "key": key, "entry": entry}));
    }
    objects
}

/// `policy replay`: shows the logged decisions that the `candidate` config would change. Without a
/// candidate, the config in force is replayed.
pub fn replay(
    environment: &Environment,
    candidate: Option<PathBuf>,
    mut selection: LogSelection,
    filters: Filters,
    json: bool,
) -> CliResult {
    let config = environment.load_config()?;
    if selection.log.is_none() {
        selection.log = Some(config.log.clone());
    }

    let options = match candidate {
        Some(file) => Options {
            configs: vec![file],
            workdir: Some(config.workdir.clone()),
            ..environment.options.clone()
        },
        None => environment.options.clone(),
    };
    let candidate = Environment::new(options, environment.dirs.clone())?.load_planner()?;
    let entries = open_entries(environment, &config, &selection, filters)?;
    let in_force = environment.load_planner()?;

    if !json {
        let counts = learn::replay(&in_force, &candidate, entries, show_change)?;
        show_counts(&counts);
        return Ok(ExitStatus::Success);
    }

    let mut changes = Vec::new();
    let counts = learn::replay(&in_force, &candidate, entries, |change| {
        if changes.len() < MAX_REMEMBERED {
            changes.push(change_json(change));
        }
    })?;
    show_json(json!({
        "replayed": counts.replayed,
        "changed": counts.changed,
        "skipped": counts.skipped,
        "changes": changes,
    }));
    Ok(ExitStatus::Success)
}

fn change_json(change: ChangedDecision) -> Value {
    let what = change.path.unwrap_or_else(|| summarize(&change.line));
    json!({
        "seq": change.line.seq,
        "type": change.line.kind_name(),
        "tool": change.tool,
        "what": what,
        "was": change.old_effect,
        "now": change.new_decision,
    })
}

fn show_change(change: ChangedDecision) {
    show(record_line(&change.line));

    let file = match &change.path {
        Some(path) => format!("{path}: "),
        None => String::new(),
    };
    let decision = &change.new_decision;
    show(escape_newlines(&format!(
        "         {} -> {}: {file}{}",
        change.old_effect, decision.effect, decision.reason
    )));
}

fn show_counts(counts: &ReplayCounts) {
    let mut text = format!(
        "{} of {} decisions would change.",
        counts.changed, counts.replayed
    );
    if counts.skipped > 0 {
        text += &format!(
            " {} more depend on what the log does not hold.",
            counts.skipped
        );
    }
    show(text);
}

/// Keeps text from the log on one line, so that it cannot pass for a line of ours.
fn escape_newlines(text: &str) -> String {
    text.replace('\n', "\\n")
}
