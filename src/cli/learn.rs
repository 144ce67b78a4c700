//! `policy learn` and `policy replay`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ravenclaws_audit::now;
use ravenclaws_audit::read::{EntryFilter, LogEntries};
use ravenclaws_config::{Config, Options};
use ravenclaws_gateway::instance::Setting;
use ravenclaws_protocol::text::say;
use serde_json::json;

use super::audit::{Filters, Inputs, Which, line_of, verified};
use super::dialogue::{agrees, show_diff};
use super::{Fault, Outcome, Status, has_terminal, show, show_json, trust};
use crate::learn;
use crate::learn::{Changed, Lesson, Want};

const MAX_LEFT_SHOWN: usize = 20;

/// Unless the filters name a project or a run, they are this project's.
fn past(
    setting: &Setting,
    config: &Config,
    which: &Which,
    mut filters: Filters,
) -> Result<LogEntries, Fault> {
    let inputs = Inputs::new(setting);
    let (log, status, text) = verified(&inputs, which)?;
    if status == Status::Failure {
        return Err(Fault(
            status,
            format!(
                "{}: {text}; a policy is not made from such a log",
                log.path.display()
            ),
        ));
    }
    filters.project = filters
        .project
        .or(filters.run.is_none().then(|| config.workdir.clone()));
    Ok(LogEntries::new(
        &log,
        EntryFilter {
            includes_all_approvals: true,
            ..filters.resolved(&setting.places.current)?
        },
    )?)
}

pub fn learn(
    setting: &Setting,
    accept: bool,
    which: &Which,
    mut filters: Filters,
    json: bool,
) -> Outcome {
    trust::offer(setting)?;
    // What is accepted later must be what was shown now.
    let until = filters.until.is_none().then(now);
    filters.until = filters.until.or(until
        .as_ref()
        .and_then(|time| humantime::parse_rfc3339(time).ok()));
    let planner = setting.planner()?;
    let (config, places) = (&planner.config, &setting.places);
    let Lesson {
        calls,
        mut wants,
        mut left,
    } = learn::learn(&planner, places, past(setting, config, which, filters)?)?;
    // What one project needs must not be granted in all.
    let for_builtins = wants.iter().filter(|want| want.server.is_none()).count() as u64;
    match (
        config.editable_file_is_shared && for_builtins > 0,
        setting.options.configs.is_empty(),
    ) {
        (true, true) => say(
            "warning: this config serves every project; to keep this to one, run `ravenclaws init` there first",
        ),
        (true, false) => {
            wants.retain(|want| want.server.is_some());
            left.insert(
                "the built-in tools' needs belong in the project's config: `init`, and learn with no --config".into(),
                for_builtins,
            );
        }
        (false, _) => {}
    }
    let mut by_file: BTreeMap<_, Vec<&Want>> = BTreeMap::new();
    wants.iter().for_each(|want| {
        by_file
            .entry(config.file_to_edit(want.server.as_deref()))
            .or_default()
            .push(want)
    });
    let revise = |wants: &Vec<&Want>| {
        setting.revise(config, wants[0].server.as_deref(), |draft| {
            wants
                .iter()
                .try_for_each(|it| it.write(draft, config, places))
        })
    };
    let mut revisions = by_file
        .values()
        .map(revise)
        .collect::<Result<Vec<_>, _>>()?;
    revisions.retain(|revision| revision.is_modified());
    let diff: String = revisions
        .iter()
        .map(|revision| revision.diff(&config.secrets))
        .collect();
    if !json {
        show_diff(&diff);
        left.first_key_value()
            .iter()
            .for_each(|_| say("not learnt, so it stays denied:"));
        left.iter()
            .take(MAX_LEFT_SHOWN)
            .for_each(|(why, count)| say(format!("  {why} (calls: {count})").replace('\n', "\\n")));
        (left.len() > MAX_LEFT_SHOWN).then(|| {
            say(format!(
                "  and {} more; --json lists all",
                left.len() - MAX_LEFT_SHOWN
            ))
        });
    }
    let is_accepted =
        !revisions.is_empty() && (accept || (has_terminal() && !json && agrees("Accept this?")?));
    for revision in revisions.iter().filter(|_| is_accepted) {
        let waits = if setting.save(revision)? {
            ""
        } else {
            "; it still waits for `ravenclaws trust`"
        };
        say(format!(
            "{} is changed{waits}. A program that gets further may need more: run it, and learn again",
            revision.path.display()
        ));
    }
    if json {
        let grant = |want: &Want| {
            let (key, entry) = want.entry(config, places);
            json!({"server": want.server, "key": key, "entry": entry})
        };
        let grants: Vec<_> = wants.iter().map(grant).collect();
        show_json(
            json!({"calls": calls, "grants": grants, "left": left, "diff": diff, "accepted": is_accepted}),
        );
    } else if revisions.is_empty() {
        say(format!("there is nothing to add (calls read: {calls})"));
    } else if !is_accepted {
        let until = until
            .map(|time| format!(" --until {time}"))
            .unwrap_or_default();
        say(format!(
            "nothing is changed. To accept exactly this, run the same command with --accept{until}"
        ));
    }
    Ok(Status::Success)
}

pub fn replay(
    setting: &Setting,
    candidate: Option<PathBuf>,
    mut which: Which,
    filters: Filters,
    json: bool,
) -> Outcome {
    let config = setting.config()?;
    which.log.get_or_insert(config.log.clone());
    let with = |file| Options {
        configs: vec![file],
        workdir: Some(config.workdir.clone()),
        ..setting.options.clone()
    };
    let planner = Setting::new(
        candidate.map_or(setting.options.clone(), with),
        setting.places.clone(),
    )?
    .planner()?;
    let mut changes = Vec::new();
    let entries = past(setting, &config, &which, filters)?;
    let tally = learn::replay(
        &setting.planner()?,
        &planner,
        entries,
        |Changed {
             record,
             path,
             was,
             now,
         }| {
            if json {
                let (tool, what) = (
                    record.get::<String>("tool"),
                    path.unwrap_or(ravenclaws_audit::read::words::summarize(&record)),
                );
                let change = json!({"seq": record.seq, "type": record.kind, "tool": tool, "what": what, "was": was, "now": now});
                changes.extend((changes.len() < learn::MAX_KEPT).then_some(change));
            } else {
                show(line_of(&record));
                let about = path.map(|path| format!("{path}: ")).unwrap_or_default();
                show(
                    format!("         {was} -> {}: {about}{}", now.effect, now.reason)
                        .replace('\n', "\\n"),
                );
            }
        },
    )?;
    if json {
        show_json(
            json!({"replayed": tally.replayed, "changed": tally.changed, "skipped": tally.skipped, "changes": changes}),
        );
    } else {
        let skipped = (tally.skipped > 0).then(|| {
            format!(
                " {} more depend on what the log does not hold.",
                tally.skipped
            )
        });
        show(format!(
            "{} of {} decisions would change.{}",
            tally.changed,
            tally.replayed,
            skipped.unwrap_or_default()
        ));
    }
    Ok(Status::Success)
}
