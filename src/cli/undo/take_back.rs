//! `undo`: shows what it will do, asks, and does it.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use console::style;
use ravenclaws_audit::LogFiles;
use ravenclaws_audit::read::LogLine;
use ravenclaws_gateway::instance::Environment;
use ravenclaws_gateway::undo;
use ravenclaws_undo::{ChangeKind, Conflict, ConflictKind, Entry, FileChange, RestorePlan};
use serde_json::{Value, json};

use super::selection::{ProjectHistory, Selection, select};
use super::{UndoArgs, change_json, changed_path, heading_of, left_out_line, short_path, style_of};
use crate::admin::{self, CompletedUndo};
use crate::cli::audit::escape_json;
use crate::cli::dialogue::{confirm, has_terminal};
use crate::cli::{CliError, CliResult, ExitStatus, show, show_json};

/// `changes` lists the rest.
const MAX_SHOWN_CHANGES: usize = 50;
const MAX_HELD_ENTRIES: usize = 256;
const END_WAIT: Duration = Duration::from_secs(3);
const END_POLL: Duration = Duration::from_millis(20);

pub fn undo(environment: &Environment, args: &UndoArgs, json: bool) -> CliResult {
    let config = environment.load_config()?;
    let histories = ProjectHistory::all(&undo::store(&environment.dirs))?;
    let selection = select(&histories, &config, args)?;
    let _locks = lock(&selection)?;

    let project = &selection.history.project;
    let plan = RestorePlan::new(&selection.entries)?;
    let changes = plan.changes();
    let mut others: Vec<&Entry> = selection.history.standing().collect();
    others.retain(|other| {
        selection
            .entries
            .iter()
            .all(|entry| entry.name() != other.name())
    });
    let mut conflicts = plan.conflicts(&others)?;

    let asks = !args.yes && !args.dry_run && has_terminal();
    if !json {
        write_plan(&mut io::stdout(), &selection, &plan, &changes, &conflicts);
    } else if asks {
        write_plan(&mut io::stderr(), &selection, &plan, &changes, &conflicts);
    }

    let mut refusal = refusal_for(&conflicts, args.force);
    if refusal.is_none() && asks {
        if !confirm("Undo this?")? {
            return Err(CliError::failure("nothing was changed"));
        }
        // The question may have been open for a long time.
        let shown = conflicts.len();
        conflicts = plan.conflicts(&others)?;
        if conflicts.len() > shown {
            refusal =
                Some("nothing was changed, because files have changed meanwhile; run it again");
        }
    }

    let mut completed = None;
    if refusal.is_none() && !args.dry_run {
        let request = admin::UndoRequest {
            store: &selection.history.store,
            entries: &selection.entries,
            plan: &plan,
            conflicts: conflicts.len() as u64,
            force: args.force,
        };
        completed = Some(admin::undo(environment, &config, &request)?);
    }

    if json {
        let report = json_report(&selection, &changes, &conflicts, completed.as_ref());
        show_json(escape_json(&report.to_string()));
    } else if let Some(completed) = &completed {
        show_outcome(completed, project);
    }
    match refusal {
        Some(why) => Err(CliError::failure(refusal_message(why, &conflicts, project))),
        None => Ok(ExitStatus::Success),
    }
}

/// Keeps other undos out of the project, and the entries in the store.
fn lock(selection: &Selection<'_>) -> Result<Vec<File>, CliError> {
    let Some(project_lock) = selection.history.store.try_lock_for_undo()? else {
        return Err(CliError::failure(
            "another undo is running in this project; wait for it",
        ));
    };
    let mut locks = vec![project_lock];
    for entry in &selection.entries {
        let Some(lock) = hold_once_ended(entry)? else {
            return Err(CliError::failure(format!(
                "call {} is still running; wait for it, or stop it with `ravenclaws pause` and \
                 then `ravenclaws resume`",
                entry.header.seq
            )));
        };
        // Only so many files can be open. An entry that is swept meanwhile makes the undo roll back.
        if locks.len() < MAX_HELD_ENTRIES {
            locks.push(lock);
        }
    }
    Ok(locks)
}

/// A call that has just been stopped takes a moment to end its processes and its journal.
fn hold_once_ended(entry: &Entry) -> io::Result<Option<File>> {
    let start = Instant::now();
    loop {
        let lock = entry.hold()?;
        if lock.is_some() || start.elapsed() > END_WAIT {
            return Ok(lock);
        }
        thread::sleep(END_POLL);
    }
}

fn refusal_for(conflicts: &[Conflict], force: bool) -> Option<&'static str> {
    let has = |kind| conflicts.iter().any(|conflict| conflict.kind == kind);
    if has(ConflictKind::OutsideGrants) {
        Some("nothing was changed, because the store names paths that the call could not write")
    } else if has(ConflictKind::ObjectsGone) {
        Some(
            "nothing was changed, because git has pruned objects that the restored files would \
             name; if a call pruned them, undo that one first",
        )
    } else if conflicts.is_empty() || force {
        None
    } else if has(ConflictKind::Changed) {
        Some(
            "nothing was changed, because some files have changed since; if later calls did \
             that, undo them first; --force replaces those versions, and keeps them too",
        )
    } else {
        Some("nothing was changed, because some files have no copy; --force undoes the rest")
    }
}

fn refusal_message(why: &str, conflicts: &[Conflict], project: &Path) -> String {
    let mut message = why.to_owned();
    for conflict in conflicts {
        let path = short_path(&conflict.path, project);
        message.push_str(&format!("\n  {path} {}", explain(conflict.kind)));
    }
    message
}

fn explain(kind: ConflictKind) -> &'static str {
    match kind {
        ConflictKind::Changed => "has changed since",
        ConflictKind::NotKept => "has no copy",
        ConflictKind::ObjectsGone => "would name objects that are gone",
        ConflictKind::OutsideGrants => "lies outside what the call could write",
    }
}

/// A reader that has gone is no reason to stop.
fn write_plan(
    out: &mut dyn Write,
    selection: &Selection<'_>,
    plan: &RestorePlan<'_>,
    changes: &[FileChange<'_>],
    conflicts: &[Conflict],
) {
    let project = &selection.history.project;
    let mut lines = vec![format!("To undo in {}:", short_path(project, project))];
    for entry in &selection.entries {
        lines.push(style(describe(entry)).bold().to_string());
    }
    lines.dedup();

    let (in_git, shown): (Vec<_>, Vec<_>) =
        changes.iter().partition(|change| change.is_git_detail());
    for change in shown.iter().take(MAX_SHOWN_CHANGES) {
        let mut line = plan_line(change, project);
        if let Some(conflict) = conflicts
            .iter()
            .find(|conflict| conflict.path == change.path)
        {
            line.push_str(&format!(
                "  {}",
                style(format!("({})", explain(conflict.kind))).red()
            ));
        }
        lines.push(line);
    }
    if shown.len() > MAX_SHOWN_CHANGES {
        let more = shown.len() - MAX_SHOWN_CHANGES;
        lines.push(format!(
            "  and {more} more, which `ravenclaws changes` lists"
        ));
    }
    if !in_git.is_empty() {
        lines.push(format!("  and {} more in .git", in_git.len()));
    }
    for folder in plan.left_out().take(MAX_SHOWN_CHANGES) {
        lines.push(left_out_line(folder, project));
    }
    // A conflict need not be at one of the paths above.
    let listed = &shown[..shown.len().min(MAX_SHOWN_CHANGES)];
    let unlisted = conflicts
        .iter()
        .filter(|conflict| listed.iter().all(|change| change.path != conflict.path));
    for conflict in unlisted.take(MAX_SHOWN_CHANGES) {
        let text = format!(
            "{} {}",
            short_path(&conflict.path, project),
            explain(conflict.kind)
        );
        lines.push(format!("  {}", style(text).red()));
    }
    if changes.is_empty() {
        lines.push("  Taken together, these changed nothing.".into());
    }
    let _ = writeln!(out, "{}", lines.join("\n"));
}

fn plan_line(change: &FileChange<'_>, project: &Path) -> String {
    let (verb, effect) = match change.kind {
        ChangeKind::Created => ("remove", ChangeKind::Deleted),
        ChangeKind::Modified => ("revert", ChangeKind::Modified),
        ChangeKind::Deleted => ("restore", ChangeKind::Created),
        ChangeKind::Renamed => ("move", ChangeKind::Renamed),
    };
    let verb = style_of(effect).apply_to(format!("{verb:8}"));
    let path = changed_path(change, project);
    match change.from {
        Some(from) => format!("  {verb} {path} -> {}", short_path(from, project)),
        None => format!("  {verb} {path}"),
    }
}

/// An undo needs only the store, so it does without a log that is pruned or gone.
fn describe(entry: &Entry) -> String {
    let header = &entry.header;
    match LogLine::at(&LogFiles::new(&header.log), header.seq) {
        Ok(record) if record.run() == header.run => heading_of(&record),
        _ => format!("call {}", header.seq),
    }
}

fn show_outcome(completed: &CompletedUndo, project: &Path) {
    for folder in &completed.remaining_folders {
        let folder = short_path(folder, project);
        show(format!("{folder}/ stays, because it holds other files."));
    }
    let seq = completed.seq;
    show(format!("Undone. `ravenclaws undo {seq}` takes this back."));
}

fn json_report(
    selection: &Selection<'_>,
    changes: &[FileChange<'_>],
    conflicts: &[Conflict],
    completed: Option<&CompletedUndo>,
) -> Value {
    let conflicts = conflicts
        .iter()
        .map(|conflict| json!({"path": conflict.path.to_string_lossy(), "why": conflict.kind}));
    let remaining = completed.iter().flat_map(|undo| &undo.remaining_folders);
    json!({
        "undo": completed.map(|undo| undo.seq),
        "calls": admin::calls_of(&selection.entries),
        "changes": Vec::from_iter(changes.iter().map(change_json)),
        "conflicts": Vec::from_iter(conflicts),
        "remaining_folders": Vec::from_iter(remaining.map(|folder| folder.to_string_lossy())),
    })
}
