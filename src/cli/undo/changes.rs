//! `changes`: the files that calls changed.
//!
//! The log says which calls are meant. The store lists each in full. Once a call's copies are gone,
//! its `changes` record still lists the first of its files.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use console::{Style, style};
use ravenclaws_audit::read::{CallHistory, EntryFilter, LogEntries, LogLine};
use ravenclaws_audit::record::ChangesRecord;
use ravenclaws_audit::{LogFiles, Record, RecordKind};
use ravenclaws_gateway::instance::Environment;
use ravenclaws_undo::{Entry, FileChange, NetChanges};
use serde_json::{Value, json};

use super::diff::Differ;
use super::selection::ProjectHistory;
use super::{
    ChangesArgs, change_json, changed_path, heading_of, left_out_line, short_path, style_of,
};
use crate::cli::audit::{AuditInputs, escape_json, one_line, with_checked_log, with_stdout};
use crate::cli::dialogue::write_diff;
use crate::cli::{CliError, CliResult, ExitStatus, show, show_json};

/// The entries of each call, launch or undo, by its run and its number.
type EntriesBySubject<'a> = HashMap<(String, u64), (&'a ProjectHistory, Vec<&'a Entry>)>;

pub fn list_changes(environment: &Environment, args: ChangesArgs, json: bool) -> CliResult {
    let planner = environment.load_planner()?;
    let config = &planner.config;
    let histories = ProjectHistory::all(&planner.undo_store)?;
    let project = match ProjectHistory::around(&histories, &config.workdir) {
        Some(history) => history.project.clone(),
        None => config.workdir.clone(),
    };

    let mut listing = Listing {
        entries: by_subject(&histories),
        differ: args.diff.then(|| Differ::new(&planner)),
        json_rows: json.then(Vec::new),
        shows_git_files: args.seq.is_some(),
        project,
        has_listed: false,
    };
    if args.selection.log.is_none() && args.seq.is_none() && !config.log.exists() {
        listing.finish(config.undo.enabled);
        return Ok(ExitStatus::Success);
    }

    let inputs = AuditInputs::new(environment);
    let filter = args.filters.resolve(&environment.dirs.current)?;
    with_checked_log(&inputs, &args.selection, |log| {
        inputs.progress.finish_and_clear();
        match args.seq {
            Some(seq) => {
                let history = CallHistory::read(log, seq, |_, _| {})
                    .map_err(|error| CliError::usage(format!("{}: {error}", log.path.display())))?;
                with_stdout(|out| listing.add_call(out, log, &history))?;
            }
            None => with_stdout(|out| listing.add_matching(out, log, filter))?,
        }
        listing.finish(config.undo.enabled);
        Ok(())
    })
}

fn by_subject(histories: &[ProjectHistory]) -> EntriesBySubject<'_> {
    let mut entries = EntriesBySubject::new();
    for history in histories {
        for entry in &history.entries {
            let key = (entry.header.run.clone(), entry.header.seq);
            entries
                .entry(key)
                .or_insert((history, Vec::new()))
                .1
                .push(entry);
        }
    }
    entries
}

struct Listing<'a> {
    entries: EntriesBySubject<'a>,
    project: PathBuf,
    differ: Option<Differ>,
    /// Present if the output is JSON, which is printed at the end.
    json_rows: Option<Vec<Value>>,
    /// Otherwise the changes in a `.git` are only counted, but for those to refs.
    shows_git_files: bool,
    has_listed: bool,
}

impl Listing<'_> {
    fn add_call(
        &mut self,
        out: &mut dyn Write,
        log: &LogFiles,
        call: &CallHistory,
    ) -> io::Result<()> {
        if let Some(policy) = &call.policy {
            self.project = policy.member_text("workdir").into();
        }
        self.add_line(out, log, &call.subject)?;
        for line in &call.related {
            self.add_line(out, log, line)?;
        }
        Ok(())
    }

    fn add_matching(
        &mut self,
        out: &mut dyn Write,
        log: &LogFiles,
        filter: EntryFilter,
    ) -> io::Result<()> {
        let is_for_this_project = filter.project.is_none() && filter.run.is_none();
        let mut entries = LogEntries::new(log, filter)?;
        while let Some(entry) = entries.next()? {
            if !is_for_this_project || Path::new(&entry.project).starts_with(&self.project) {
                self.add_line(out, log, &entry.record)?;
            }
        }
        Ok(())
    }

    fn add_line(&mut self, out: &mut dyn Write, log: &LogFiles, line: &LogLine) -> io::Result<()> {
        match line.kind() {
            RecordKind::Call | RecordKind::Launch | RecordKind::Undo => self.add_stored(out, line),
            RecordKind::Changes => {
                if let Record::Changes(record) = line.record()
                    && let Some(seq) = line.subject()
                {
                    let is_stored = self.entries.contains_key(&(line.run(), seq));
                    if !is_stored && !record.files.is_empty() {
                        self.add_recorded(out, log, seq, &record)?;
                    }
                    if self.shows_git_files && self.json_rows.is_none() {
                        write_left_out(out, record.left_out.iter(), &self.project)?;
                    }
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn add_stored(&mut self, out: &mut dyn Write, subject: &LogLine) -> io::Result<()> {
        let Some((history, entries)) = self.entries.get(&(subject.run(), subject.seq)).cloned()
        else {
            return Ok(());
        };
        let net = NetChanges::of(&entries)?;
        let changes = ravenclaws_undo::list_changes(&net);
        if changes.is_empty() {
            return Ok(());
        }
        let undone_by = entries.last().and_then(|entry| history.undone_by(entry));

        let mut state = format!("run {}", one_line(&subject.run()));
        if let Some(undo) = undone_by {
            state.push_str(&format!(", undone by {undo}"));
        }
        if let Some(entry) = entries.iter().find(|entry| !entry.is_complete()) {
            state.push_str(if entry.hold()?.is_none() {
                ", still running"
            } else {
                ", cut short"
            });
        }
        self.write_heading(out, &heading_of(subject), &state)?;

        let mut git_files = 0;
        for change in &changes {
            let diff = self
                .differ
                .as_mut()
                .and_then(|differ| differ.diff(change, history, &entries));
            if let Some(rows) = &mut self.json_rows {
                rows.push(json_row(subject.seq, change, undone_by.is_some(), diff));
            } else if !self.shows_git_files && change.is_git_detail() {
                git_files += 1;
            } else {
                write_change(out, change, &self.project)?;
                write_diff(out, &diff.unwrap_or_default())?;
            }
        }
        if !self.shows_git_files && self.json_rows.is_none() {
            write_left_out(out, net.left_out.iter(), &self.project)?;
        }
        if git_files > 0 {
            let seq = subject.seq;
            let text = format!("{git_files} more in .git, which `ravenclaws changes {seq}` lists");
            writeln!(out, "  {}", style(text).dim())?;
        }
        Ok(())
    }

    /// Lists a call whose copies are gone.
    fn add_recorded(
        &mut self,
        out: &mut dyn Write,
        log: &LogFiles,
        seq: u64,
        record: &ChangesRecord,
    ) -> io::Result<()> {
        if let Some(rows) = &mut self.json_rows {
            for file in &record.files {
                let mut row =
                    json!({"call": seq, "path": file.path, "kind": file.kind, "undoable": false});
                if let Some(from) = &file.from {
                    row["from"] = json!(from);
                }
                rows.push(row);
            }
            return Ok(());
        }

        let subject = LogLine::at(log, seq);
        let heading = subject.map_or_else(|_| format!("call {seq}"), |line| heading_of(&line));
        self.write_heading(out, &heading, "no longer undoable")?;
        for file in &record.files {
            let mut path = short_path(file.path.as_ref(), &self.project);
            if let Some(from) = &file.from {
                path = format!("{} -> {path}", short_path(from.as_ref(), &self.project));
            }
            writeln!(out, "  {:9} {path}", one_line(&file.kind))?;
        }
        if record.more_files > 0 {
            writeln!(out, "  and {} more", record.more_files)?;
        }
        Ok(())
    }

    fn write_heading(&mut self, out: &mut dyn Write, heading: &str, state: &str) -> io::Result<()> {
        if self.json_rows.is_some() {
            return Ok(());
        }
        if self.has_listed {
            writeln!(out)?;
        }
        self.has_listed = true;
        writeln!(
            out,
            "{}  {}",
            style(heading).bold(),
            style(format!("({state})")).dim()
        )
    }

    fn finish(&mut self, is_enabled: bool) {
        if let Some(rows) = self.json_rows.take() {
            show_json(escape_json(&json!({"changes": rows}).to_string()));
        } else if !self.has_listed && is_enabled {
            show("No changes to files are recorded.");
        } else if !self.has_listed {
            show("No changes to files are recorded, and undo is off ([undo] enabled = false).");
        }
    }
}

fn json_row(seq: u64, change: &FileChange<'_>, is_undone: bool, diff: Option<String>) -> Value {
    let mut row = json!({"call": seq});
    if let (Value::Object(row), Value::Object(members)) = (&mut row, change_json(change)) {
        row.extend(members);
    }
    if is_undone {
        row["undone"] = json!(true);
    }
    if let Some(diff) = diff {
        row["diff"] = json!(diff);
    }
    row
}

fn write_left_out(
    out: &mut dyn Write,
    folders: impl Iterator<Item = impl AsRef<Path>>,
    project: &Path,
) -> io::Result<()> {
    for folder in folders {
        writeln!(out, "{}", left_out_line(folder.as_ref(), project))?;
    }
    Ok(())
}

fn write_change(out: &mut dyn Write, change: &FileChange<'_>, project: &Path) -> io::Result<()> {
    let kind = style_of(change.kind).apply_to(format!("{:9}", change.kind.name()));
    write!(out, "  {kind} ")?;
    if let Some(from) = change.from {
        write!(out, "{} -> ", short_path(from, project))?;
    }
    write!(out, "{}", changed_path(change, project))?;

    if change.from.is_none()
        && let Some((before, after)) = change.mode_change()
    {
        write!(out, "  (mode {before:o} -> {after:o})")?;
    }
    if !change.is_undoable() {
        write!(
            out,
            "  {}",
            Style::new().red().apply_to("(no copy, so not undoable)")
        )?;
    }
    writeln!(out)
}
