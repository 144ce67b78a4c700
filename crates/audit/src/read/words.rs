//! What a record says, in a few words. They are a model's and a server's, so whoever shows them must make them safe.

use std::time::Duration;

use ravenclaws_protocol::text::truncate;
use serde_json::Value;

use super::Record;

/// A string's text, or any other value's JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(
        || {
            if value.is_null() {
                String::new()
            } else {
                value.to_string()
            }
        },
        String::from,
    )
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The members that say something of this record in particular.
pub fn particulars(record: &Record) -> impl Iterator<Item = (&str, &str)> {
    record.members().filter(|(name, value)| {
        !matches!(*name, "seq" | "type" | "prev" | "tag" | "time" | "run") && *value != "null"
    })
}

/// A call's arguments, or the one that says most.
fn gist(call: &Record) -> String {
    let arguments = call.value("arguments");
    let telling = ["command", "path", "url", "uri", "query", "code"]
        .iter()
        .find_map(|name| arguments[name].as_str());
    let is_alone =
        arguments.as_object().is_some_and(|all| all.len() == 1) || call.raw("server").is_none();
    match (call.raw("abridged"), telling.filter(|_| is_alone)) {
        (Some(_), _) => format!(
            "({} bytes) {}",
            arguments["bytes"],
            plain(&arguments["preview"])
        ),
        (None, Some(telling)) => telling.into(),
        (None, None) => call.text("arguments"),
    }
}

pub fn outcome(result: &Record) -> String {
    let took = result
        .get("duration_us")
        .map(|micros| format!(" {:.1?}", Duration::from_micros(micros)));
    result.text("outcome") + &took.unwrap_or_default()
}

/// What happened, in a few words.
pub fn what(record: &Record) -> String {
    let text = |name| record.text(name);
    let joined = |parts: &[String]| {
        parts
            .iter()
            .filter(|part| !part.is_empty())
            .cloned()
            .collect::<Vec<_>>()
            .join(" ")
    };
    let within = |name: &str| {
        record
            .raw(name)
            .map(|seq| format!("({name} {seq})"))
            .unwrap_or_default()
    };
    let own = match record.kind.as_str() {
        "call" => gist(record),
        "launch" => joined(&[
            text("server")
                + &text("hook")
                + &text("model")
                + &text("login")
                + &text("errand")
                + ":",
            text("url"),
            text("command"),
            joined(&items(&record.value("args")).map(plain).collect::<Vec<_>>()),
        ]),
        "connection" => text("to"),
        "result" => record
            .raw("bytes")
            .map(|bytes| format!("{bytes} bytes"))
            .unwrap_or_default(),
        "start" | "reload" if record.raw("policy").is_some() => {
            format!(
                "run {} by {}@{}, policy {}",
                text("run"),
                text("user"),
                text("host"),
                truncate(&text("policy_hash"), 12)
            )
        }
        "start" => text("command"),
        "recovery" => joined(&[text("found"), text("of_run"), text("reason"), text("cause")]),
        "jail" => {
            let stops = items(&record.value("stopped"))
                .filter_map(|stop| stop.as_object()?.iter().next())
                .map(|(how, stop)| joined(&[how.clone(), plain(stop.get("path").unwrap_or(stop))]))
                .collect::<Vec<_>>();
            stops.join(", ")
        }
        "listing" => format!(
            "{} {} in {} pages",
            text("count"),
            text("list"),
            text("pages")
        ),
        "exit" | "refused_reload" => text("reason"),
        "cosignature" => {
            format!(
                "{} has seen {} lines",
                text("witness"),
                text("note").lines().nth(1).unwrap_or_default()
            )
        }
        "unwitnessed" => format!("{}: {}", text("witness"), text("reason")),
        "approval" => joined(&[
            text("id"),
            text("tool"),
            text("answer"),
            text("scope"),
            format!("by {} ({})", text("by"), text("via")),
        ]),
        "pin" => {
            let named: Vec<_> = items(&record.value("items")).map(plain).collect();
            format!("{}: {} {}", text("server"), text("event"), named.join(", "))
        }
        "access" => format!(
            "{} {} by {}",
            plain(&record.value("grant")["principal"]),
            text("event"),
            text("by")
        ),
        "login" => format!(
            "{} {} for {}",
            text("server"),
            text("event"),
            text("principal")
        ),
        "edit" => text("file"),
        "key" => text("key"),
        "prune" => format!("all before {}", text("before")),
        "segment" => text("origin"),
        _ => joined(
            &particulars(record)
                .filter(|(name, _)| !matches!(*name, "call" | "launch"))
                .map(|(name, value)| format!("{name}={value}"))
                .collect::<Vec<_>>(),
        ),
    };
    joined(&[within("call"), within("launch"), within("parent"), own])
}
