//! What a record says, in a few words.
//!
//! The words come from models and servers, so whoever shows them must first make them safe.

use std::time::Duration;

use ravenclaws_protocol::text::truncate;
use serde_json::{Value, json};

use super::line::POINTER_MEMBERS;
use crate::read;
use crate::record::{
    ApprovalRecord, CallRecord, ChangesRecord, JailRecord, LaunchRecord, Record, RecoveryRecord,
    RunDescription, UndoRecord,
};

/// The arguments that say most about a call, best first.
const MAIN_ARGUMENTS: [&str; 6] = ["command", "path", "url", "uri", "query", "code"];
/// The details of which one names what a launch starts.
const LAUNCH_NAMES: [&str; 5] = ["server", "hook", "model", "login", "errand"];
const SHOWN_HASH_DIGITS: usize = 12;

/// A string's text, or any other value's JSON. It is empty for null.
pub fn plain_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// The items of an array. Any other value has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The members that are not null, except for those that every record has.
pub fn specific_members(line: &read::LogLine) -> impl Iterator<Item = (&str, &str)> {
    line.members().filter(|(name, value)| {
        !matches!(*name, "seq" | "type" | "prev" | "tag" | "time" | "run") && *value != "null"
    })
}

/// The outcome and the duration of a `result` or an `exit`. It is empty for other records.
pub fn outcome(line: &read::LogLine) -> String {
    let outcome = line.member_text("outcome");
    match line.member("duration_us") {
        Some(micros) => format!("{outcome} {:.1?}", Duration::from_micros(micros)),
        None => outcome,
    }
}

/// What happened, after the call or launch that it belongs to.
pub fn summarize(line: &read::LogLine) -> String {
    let mut parts = Vec::new();
    for pointer in POINTER_MEMBERS {
        if let Some(seq) = line.member_json(pointer) {
            parts.push(format!("({pointer} {seq})"));
        }
    }
    parts.push(describe_payload(line));
    join_words(parts)
}

fn describe_payload(line: &read::LogLine) -> String {
    match line.record() {
        Record::Call(call) => describe_call(line, &call),
        Record::Launch(launch) => describe_launch(&launch),
        Record::Connection(connection) => connection.to,
        Record::Request(request) => {
            let address = request.to + request.path.as_deref().unwrap_or_default();
            join_words(vec![request.method.unwrap_or_default(), address])
        }
        Record::Checkout(checkout) => checkout.paths.join(", "),
        Record::Result(result) => match result.bytes {
            Some(bytes) => format!("{bytes} bytes"),
            None => String::new(),
        },
        Record::Start(start) => describe_run(line, start.description),
        Record::Reload(description) => describe_run(line, description),
        Record::RefusedReload(refused) => refused.reason,
        Record::Recovery(recovery) => describe_recovery(line, recovery),
        Record::Jail(jail) => describe_violations(&jail),
        Record::Changes(changes) => describe_changes(&changes),
        Record::Undo(undo) => describe_undo(undo),
        Record::Listing(listing) => format!(
            "{} {} in {} pages",
            listing.count, listing.list, listing.pages
        ),
        Record::Exit(exit) => exit.reason.unwrap_or_default(),
        Record::Cosignature(cosignature) => {
            // The second line of a checkpoint is its size.
            let size = cosignature.note.lines().nth(1).unwrap_or_default();
            format!("{} has seen {size} lines", cosignature.witness)
        }
        Record::Unwitnessed(failure) => format!("{}: {}", failure.witness, failure.reason),
        Record::Approval(approval) => describe_approval(approval),
        Record::Pin(pin) => {
            let event = line.member_text("event");
            format!("{}: {event} {}", pin.server, pin.event.items().join(", "))
        }
        Record::Access(access) => {
            let principal = plain_text(&access.grant["principal"]);
            let event = plain_text(&json!(access.event));
            format!("{principal} {event} by {}", access.by)
        }
        Record::Login(login) => {
            let event = plain_text(&json!(login.event));
            format!("{} {event} for {}", login.server, login.principal)
        }
        Record::Edit(edit) => edit.file,
        Record::Key(key) => key.key,
        Record::Prune(prune) => format!("all before {}", prune.before),
        Record::Segment(segment) => segment.origin,
        Record::Hook(_)
        | Record::DataFlow(_)
        | Record::Turn(_)
        | Record::Notifications(_)
        | Record::Pause(_)
        | Record::Resume(_)
        | Record::Checkpoint(_)
        | Record::Unknown => list_members(line),
    }
}

/// A call's arguments, or the one that says most.
fn describe_call(line: &read::LogLine, call: &CallRecord) -> String {
    if let Some(abridged) = call.abridged_arguments() {
        return format!("({} bytes) {}", abridged.bytes, abridged.preview);
    }

    // Only for a built-in tool is it known that the other arguments matter less.
    let arguments = line.member_value("arguments");
    let has_one_argument = arguments.as_object().is_some_and(|all| all.len() == 1);
    if (has_one_argument || call.server.is_none())
        && let Some(main) = MAIN_ARGUMENTS
            .iter()
            .find_map(|name| arguments[name].as_str())
    {
        return main.into();
    }
    line.member_text("arguments")
}

fn describe_launch(launch: &LaunchRecord) -> String {
    let detail = |name: &str| launch.details.get(name).unwrap_or(&Value::Null);
    let name: String = LAUNCH_NAMES
        .iter()
        .map(|name| plain_text(detail(name)))
        .collect();

    let mut words = vec![
        name + ":",
        plain_text(detail("url")),
        plain_text(detail("command")),
    ];
    words.extend(items(detail("args")).map(plain_text));
    join_words(words)
}

fn describe_run(line: &read::LogLine, run: RunDescription) -> String {
    if run.policy.is_none() {
        return run.command.unwrap_or_default();
    }
    format!(
        "run {} by {}@{}, policy {}",
        line.run(),
        run.user.unwrap_or_default(),
        run.host.unwrap_or_default(),
        truncate(&run.policy_hash.unwrap_or_default(), SHOWN_HASH_DIGITS)
    )
}

fn describe_recovery(line: &read::LogLine, recovery: RecoveryRecord) -> String {
    let mut words = vec![line.member_text("found")];
    match recovery {
        RecoveryRecord::UncleanRun { of_run, cause } => {
            words.extend([of_run, cause.unwrap_or_default()])
        }
        RecoveryRecord::Outage { cause, .. } => words.push(cause),
        RecoveryRecord::Tampering { reason, .. } => words.push(reason),
        RecoveryRecord::TornLine { .. } | RecoveryRecord::DroppedRecords { .. } => {}
    }
    join_words(words)
}

fn describe_violations(jail: &JailRecord) -> String {
    let mut described = Vec::new();
    for violation in items(&jail.violations) {
        if let Some(members) = violation.as_object()
            && let Some((action, target)) = members.iter().next()
        {
            let target = plain_text(target.get("path").unwrap_or(target));
            described.push(join_words(vec![action.clone(), target]));
        }
    }
    described.join(", ")
}

fn describe_changes(changes: &ChangesRecord) -> String {
    let mut parts = Vec::new();
    if !changes.files.is_empty() {
        let paths: Vec<&str> = changes
            .files
            .iter()
            .map(|file| file.path.as_str())
            .collect();
        parts.push(format!(
            "{}: {}",
            changes.counts_in_words(),
            paths.join(", ")
        ));
    }
    if !changes.left_out.is_empty() {
        parts.push(format!("left out {}", changes.left_out.join(", ")));
    }
    if !changes.programs.is_empty() {
        parts.push(format!("started {}", changes.programs.join(", ")));
    }
    parts.join("; ")
}

fn describe_undo(undo: UndoRecord) -> String {
    let calls: Vec<String> = undo.calls.iter().map(u64::to_string).collect();
    let mut text = format!("of {} by {}", calls.join(", "), undo.by);
    if undo.forced > 0 {
        text.push_str(", forced");
    }
    if let Some(cause) = undo.failed {
        text.push_str(&format!(" failed: {cause}"));
    }
    text
}

fn describe_approval(approval: ApprovalRecord) -> String {
    join_words(vec![
        approval.id,
        approval.tool.unwrap_or_default(),
        plain_text(&json!(approval.answer)),
        plain_text(&json!(approval.scope)),
        format!("by {} ({})", approval.by, plain_text(&json!(approval.via))),
    ])
}

fn list_members(line: &read::LogLine) -> String {
    let members = specific_members(line)
        .filter(|(name, _)| !matches!(*name, "call" | "launch"))
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    join_words(members)
}

/// Joins the words that are not empty with spaces.
fn join_words(mut words: Vec<String>) -> String {
    words.retain(|word| !word.is_empty());
    words.join(" ")
}
