//! `audit show SEQ`: one call, with all that belongs to it.

use console::style;
use ravenclaws_audit::read::words::{items, plain_text, specific_members};
use ravenclaws_audit::read::{CallHistory, LogLine};
use ravenclaws_audit::{LogFiles, RecordPosition};

use super::Fault;
use super::export::escaped;
use super::inputs::{Inputs, unreadable};
use super::rows::{colour_of, heading, line_of, one_line, printing};

/// These lead, in this order. The other members follow as they are.
const FIRST: [&str; 8] = [
    "tool",
    "method",
    "server",
    "principal",
    "client",
    "arguments",
    "decision",
    "plan",
];

/// A label, and text that is ready for a terminal.
type Field = (String, String);

fn fields(record: &LogLine, name: &str) -> Vec<Field> {
    let (value, field) = (record.value(name), |label: &str, text: &str| {
        (one_line(label), one_line(text))
    });
    match (name, value.as_object()) {
        ("decision", Some(_)) => {
            let effect = plain_text(&value["effect"]);
            let why = one_line(&format!(
                "{} ({})",
                plain_text(&value["reason"]),
                plain_text(&value["rule"])
            ));
            let decision = (
                name.into(),
                format!("{}: {why}", colour_of(&effect).apply_to(one_line(&effect))),
            );
            [decision]
                .into_iter()
                .chain(value["fix"].as_str().map(|fix| field("fix", fix)))
                .collect()
        }
        ("plan", Some(_)) => {
            let paths = items(&value["paths"])
                .map(|path| field(&plain_text(&path["access"]), &plain_text(&path["path"])));
            let listed =
                |list, label| items(&value[list]).map(move |item| field(label, &plain_text(item)));
            paths
                .chain(listed("programs", "program"))
                .chain(listed("hosts", "host"))
                .collect()
        }
        ("jail", Some(members)) => members
            .iter()
            .map(|(name, value)| field(&format!("jail {name}"), &plain_text(value)))
            .collect(),
        _ => vec![field(name, &record.text(name))],
    }
}

fn lines(story: &CallHistory, inner: Option<&(RecordPosition, Option<LogLine>)>) -> Vec<String> {
    let CallHistory {
        subject,
        policy,
        launch,
        related,
    } = story;
    let mut names: Vec<&str> = specific_members(subject).map(|(name, _)| name).collect();
    names.sort_by_key(|name| {
        FIRST
            .iter()
            .position(|first| first == name)
            .unwrap_or(FIRST.len())
    });
    let project = policy.iter().flat_map(|policy| fields(policy, "workdir"));
    let all = ["time", "run"]
        .into_iter()
        .flat_map(|name| fields(subject, name))
        .chain(project);
    let all = all.chain(names.into_iter().flat_map(|name| fields(subject, name)));
    let mut lines = vec![heading(&format!("{} {}", subject.kind, subject.seq))];
    lines.extend(
        all.map(|(label, text)| format!("  {}  {text}", style(format!("{label:12}")).dim())),
    );
    let mut section = |title: &str, rows: Vec<String>| {
        if !rows.is_empty() {
            lines.extend([String::new(), heading(title)].into_iter().chain(rows));
        }
    };
    section("Under", policy.iter().chain(launch).map(line_of).collect());
    section("What followed", related.iter().map(line_of).collect());
    if let Some((RecordPosition { origin, seq }, record)) = inner {
        let row = record
            .as_ref()
            .map_or_else(|| format!("{seq:>7}  (that log is not at hand)"), line_of);
        section(&format!("Went on in {origin}"), vec![row]);
    }
    lines
}

pub fn show(inputs: &Inputs<'_>, log: &LogFiles, seq: u64, json: bool) -> Result<(), Fault> {
    let story = CallHistory::read(log, seq, |_, _| {}).map_err(unreadable(&log.path))?;
    let mut inner = story
        .result()
        .and_then(|result| result.get::<RecordPosition>("inner"))
        .map(|position| (position, None));
    if let Some((RecordPosition { origin, seq }, record)) = &mut inner {
        *record = inputs
            .log_of(origin, std::slice::from_ref(log))?
            .and_then(|log| LogLine::at(&log, *seq).ok());
    }
    inputs.progress.finish_and_clear();
    if !json {
        return printing(|out| {
            lines(&story, inner.as_ref())
                .iter()
                .try_for_each(|line| writeln!(out, "{line}"))
        });
    }
    let [policy, launch, inner] = [
        &story.policy,
        &story.launch,
        &inner.and_then(|(_, record)| record),
    ]
    .map(|record| {
        record
            .as_ref()
            .map_or("null".into(), |record| record.line.clone())
    });
    let (subject, related) = (
        &story.subject.line,
        story
            .related
            .iter()
            .map(|record| &*record.line)
            .collect::<Vec<_>>()
            .join(","),
    );
    let whole = format!(
        r#"{{"record":{subject},"related":[{related}],"policy":{policy},"launch":{launch},"inner":{inner}}}"#
    );
    printing(|out| writeln!(out, "{}", escaped(&whole)))
}
