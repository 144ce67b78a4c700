//! `audit show --summary`: the tools, files, programs and hosts that the selected calls touched, or tried to.

use std::collections::BTreeMap;

use ravenclaws_audit::read::words::{items, plain_text};
use ravenclaws_audit::read::{LogEntries, LogLine};
use ravenclaws_protocol::text::truncate;
use serde::Serialize;

use super::Fault;
use super::export::escaped;
use super::inputs::Inputs;
use super::rows::{colour_of, heading, one_line, printing};

/// Of each list. Further names are counted together.
const MAX_NAMES: usize = 100_000;
const NAME_BYTES: usize = 4096;
const OTHERS: &str = "(others)";

/// How often each name was met in each way.
#[derive(Default, Serialize)]
struct Tally(BTreeMap<String, BTreeMap<&'static str, u64>>);

impl Tally {
    fn add(&mut self, name: &str, how: &'static str) {
        let name = truncate(name, NAME_BYTES);
        let name = if self.0.len() < MAX_NAMES || self.0.contains_key(name) {
            name
        } else {
            OTHERS
        };
        *self
            .0
            .entry(name.into())
            .or_default()
            .entry(how)
            .or_default() += 1;
    }
}

#[derive(Default, Serialize)]
struct Summary {
    calls: u64,
    denied: u64,
    tools: Tally,
    files: Tally,
    programs: Tally,
    hosts: Tally,
}

impl Summary {
    fn add(&mut self, record: &LogLine) {
        let is_allowed = record.effect().is_some_and(|effect| effect == "allow");
        let unless_denied = |how| if is_allowed { how } else { "denied" };
        match record.kind.as_str() {
            "call" => {
                (self.calls, self.denied) = (self.calls + 1, self.denied + u64::from(!is_allowed));
                self.tools
                    .add(&record.text("tool"), unless_denied("called"));
                let plan = record.value("plan");
                for path in items(&plan["paths"]) {
                    let how = if plain_text(&path["access"]).starts_with("write") {
                        "written"
                    } else {
                        "read"
                    };
                    self.files
                        .add(&plain_text(&path["path"]), unless_denied(how));
                }
                items(&plan["programs"]).for_each(|program| {
                    self.programs
                        .add(&plain_text(program), unless_denied("run"))
                });
                // An allowed call's hosts have `connection` records of their own.
                items(&plan["hosts"])
                    .filter(|_| !is_allowed)
                    .for_each(|host| self.hosts.add(&plain_text(host), "denied"));
            }
            "launch" if record.raw("url").is_some() => self
                .hosts
                .add(&record.text("url"), unless_denied("reached")),
            "launch" => self
                .programs
                .add(&record.text("command"), unless_denied("run")),
            "connection" => self.hosts.add(&record.text("to"), unless_denied("reached")),
            "jail" => {
                let stopped = record.value("stopped");
                let paths = items(&stopped)
                    .filter_map(|stop| stop.as_object()?.values().next()?["path"].as_str());
                paths.for_each(|path| self.files.add(path, "stopped"));
            }
            _ => {}
        }
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!(
            "Calls: {}, of which denied: {}",
            self.calls, self.denied
        )];
        let lists = [
            ("Tools", &self.tools),
            ("Files", &self.files),
            ("Programs", &self.programs),
            ("Hosts", &self.hosts),
        ];
        for (title, Tally(names)) in lists.into_iter().filter(|(_, tally)| !tally.0.is_empty()) {
            lines.extend([String::new(), heading(title)]);
            let width = names
                .keys()
                .map(|name| name.chars().count())
                .max()
                .unwrap_or(0)
                .min(60);
            lines.extend(names.iter().map(|(name, counts)| {
                let count = |(how, count): (&&str, &u64)| {
                    colour_of(if matches!(*how, "denied" | "stopped") {
                        "deny"
                    } else {
                        ""
                    })
                    .apply_to(format!("{how} {count}"))
                    .to_string()
                };
                format!(
                    "  {:width$}  {}",
                    one_line(name),
                    counts.iter().map(count).collect::<Vec<_>>().join(", ")
                )
            }));
        }
        lines
    }
}

pub fn show(inputs: &Inputs<'_>, mut entries: LogEntries, json: bool) -> Result<(), Fault> {
    let mut summary = Summary::default();
    while let Some(entry) = entries.next()? {
        summary.add(&entry.record);
    }
    inputs.progress.finish_and_clear();
    let lines = if json {
        vec![escaped(&serde_json::json!(summary).to_string())]
    } else {
        summary.lines()
    };
    printing(|out| lines.iter().try_for_each(|line| writeln!(out, "{line}")))
}
