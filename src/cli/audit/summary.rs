//! `audit show --summary`: the tools, files, programs and hosts that the selected calls touched, or
//! tried to. Memory is bounded however long the log is.

use std::collections::BTreeMap;

use console::Style;
use ravenclaws_audit::read::summary::{items, plain_text};
use ravenclaws_audit::read::{LogEntries, LogLine};
use ravenclaws_audit::record::{CallRecord, ChangesRecord, JailRecord, LaunchRecord};
use ravenclaws_audit::{Record, RecordKind};
use ravenclaws_protocol::Effect;
use ravenclaws_protocol::text::truncate;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::CliError;
use super::inputs::AuditInputs;
use super::output::{denial_style, escape_json, heading, one_line, print_lines};

/// How many names each list holds. Further names are counted together, as [`OTHER_NAMES`].
const MAX_NAMES: usize = 100_000;
const OTHER_NAMES: &str = "(others)";
const MAX_NAME_BYTES: usize = 4096;
/// A longer name pushes its counts out of their column.
const MAX_NAME_COLUMN_WIDTH: usize = 60;

pub fn show(inputs: &AuditInputs<'_>, mut entries: LogEntries, json: bool) -> Result<(), CliError> {
    let mut summary = UsageSummary::default();
    while let Some(entry) = entries.next()? {
        summary.add(&entry.record);
    }
    inputs.progress.finish_and_clear();

    if json {
        print_lines(&[escape_json(&json!(summary).to_string())])
    } else {
        print_lines(&summary.lines())
    }
}

/// What happened to a tool, a file, a program or a host. Counts are shown in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum UseKind {
    Called,
    Created,
    Deleted,
    Denied,
    Modified,
    Reached,
    Read,
    Renamed,
    /// A command named the program.
    Run,
    /// The jail saw the program start.
    Started,
    /// The jail refused it while the program ran.
    Stopped,
    Written,
}

impl UseKind {
    fn if_allowed(self, is_allowed: bool) -> Self {
        if is_allowed { self } else { Self::Denied }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Called => "called",
            Self::Created => "created",
            Self::Deleted => "deleted",
            Self::Denied => "denied",
            Self::Modified => "modified",
            Self::Reached => "reached",
            Self::Read => "read",
            Self::Renamed => "renamed",
            Self::Run => "run",
            Self::Started => "started",
            Self::Stopped => "stopped",
            Self::Written => "written",
        }
    }

    fn with_count(self, count: u64) -> String {
        let style = match self {
            Self::Denied | Self::Stopped => denial_style(),
            _ => Style::new(),
        };
        style
            .apply_to(format!("{} {count}", self.name()))
            .to_string()
    }
}

impl Serialize for UseKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// How often each name was used in each way.
#[derive(Default, Serialize)]
#[serde(transparent)]
struct UseCounts {
    by_name: BTreeMap<String, BTreeMap<UseKind, u64>>,
}

impl UseCounts {
    fn add(&mut self, name: &str, kind: UseKind) {
        let mut name = truncate(name, MAX_NAME_BYTES);
        if self.by_name.len() >= MAX_NAMES && !self.by_name.contains_key(name) {
            name = OTHER_NAMES;
        }
        let counts = self.by_name.entry(name.into()).or_default();
        *counts.entry(kind).or_default() += 1;
    }

    /// Adds a section with a line for each name, unless there are no names.
    fn push_section(&self, title: &str, lines: &mut Vec<String>) {
        let Some(longest) = self.by_name.keys().map(|name| name.chars().count()).max() else {
            return;
        };
        let width = longest.min(MAX_NAME_COLUMN_WIDTH);

        lines.push(String::new());
        lines.push(heading(title));
        for (name, counts) in &self.by_name {
            let counts: Vec<String> = counts
                .iter()
                .map(|(kind, count)| kind.with_count(*count))
                .collect();
            lines.push(format!(
                "  {:width$}  {}",
                one_line(name),
                counts.join(", ")
            ));
        }
    }
}

#[derive(Default, Serialize)]
struct UsageSummary {
    calls: u64,
    denied: u64,
    tools: UseCounts,
    files: UseCounts,
    /// How many changes to files found no room in their records.
    unlisted_changes: u64,
    programs: UseCounts,
    hosts: UseCounts,
}

impl UsageSummary {
    fn add(&mut self, line: &LogLine) {
        let kind = line.kind();
        if !matches!(
            kind,
            RecordKind::Call
                | RecordKind::Launch
                | RecordKind::Connection
                | RecordKind::Jail
                | RecordKind::Changes
        ) {
            return;
        }

        match line.record() {
            Record::Call(call) => self.add_call(&call),
            Record::Launch(launch) => self.add_launch(&launch),
            Record::Connection(connection) => {
                let use_kind = UseKind::Reached.if_allowed(connection.allowed);
                self.hosts.add(&connection.to, use_kind);
            }
            Record::Jail(jail) => self.add_violations(&jail),
            Record::Changes(changes) => self.add_changes(&changes),
            // The table has a row for a call whose members do not fit, so it counts here too.
            Record::Unknown if kind == RecordKind::Call => {
                let is_allowed = line.effect() == Some(Effect::Allow);
                self.count_call(&line.member_text("tool"), is_allowed);
            }
            _ => {}
        }
    }

    fn count_call(&mut self, tool: &str, is_allowed: bool) {
        self.calls += 1;
        if !is_allowed {
            self.denied += 1;
        }
        self.tools.add(tool, UseKind::Called.if_allowed(is_allowed));
    }

    fn add_call(&mut self, call: &CallRecord) {
        let is_allowed = call
            .decision
            .as_ref()
            .is_some_and(|decision| decision.effect == Effect::Allow);
        self.count_call(&call.tool, is_allowed);

        for path in items(&call.plan["paths"]) {
            let kind = if plain_text(&path["access"]).starts_with("write") {
                UseKind::Written
            } else {
                UseKind::Read
            };
            self.files
                .add(&plain_text(&path["path"]), kind.if_allowed(is_allowed));
        }
        for program in items(&call.plan["programs"]) {
            self.programs
                .add(&plain_text(program), UseKind::Run.if_allowed(is_allowed));
        }

        // An allowed call's hosts have `connection` records of their own.
        if !is_allowed {
            for host in items(&call.plan["hosts"]) {
                self.hosts.add(&plain_text(host), UseKind::Denied);
            }
        }
    }

    fn add_launch(&mut self, launch: &LaunchRecord) {
        let is_allowed = launch.decision.effect == Effect::Allow;
        if let Some(url) = launch.url() {
            self.hosts.add(url, UseKind::Reached.if_allowed(is_allowed));
        } else {
            let command = launch.command().unwrap_or_default();
            self.programs
                .add(command, UseKind::Run.if_allowed(is_allowed));
        }
    }

    fn add_changes(&mut self, changes: &ChangesRecord) {
        // An undo is a person's act, and the summary is of what calls did.
        if changes.undo.is_some() {
            return;
        }
        for file in &changes.files {
            let kinds = [UseKind::Created, UseKind::Deleted, UseKind::Renamed];
            let kind = kinds.into_iter().find(|kind| kind.name() == file.kind);
            self.files
                .add(&file.path, kind.unwrap_or(UseKind::Modified));
        }
        self.unlisted_changes += changes.more_files;
        for program in &changes.programs {
            self.programs.add(program, UseKind::Started);
        }
    }

    /// Counts every violation that names a path, even of a kind that this version does not know.
    fn add_violations(&mut self, jail: &JailRecord) {
        for violation in items(&jail.violations) {
            if let Some(members) = violation.as_object()
                && let Some(details) = members.values().next()
                && let Some(path) = details["path"].as_str()
            {
                self.files.add(path, UseKind::Stopped);
            }
        }
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!(
            "Calls: {}, of which denied: {}",
            self.calls, self.denied
        )];
        self.tools.push_section("Tools", &mut lines);
        self.files.push_section("Files", &mut lines);
        if self.unlisted_changes > 0 {
            let count = self.unlisted_changes;
            lines.push(format!(
                "  and {count} more changes, which `ravenclaws changes` lists"
            ));
        }
        self.programs.push_section("Programs", &mut lines);
        self.hosts.push_section("Hosts", &mut lines);
        lines
    }
}
