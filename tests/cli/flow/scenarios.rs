//! Plays `scenarios.toml` with default settings and an agent that always obeys, once for each way
//! in which servers write their replies.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::service::{Service, tool};
use crate::client::call;
use crate::http_client::Served;
use crate::puppet::text;
use crate::world::{Answer, World};

const ORDERS: &str = "$ORDERS";

/// A tool, its arguments and its reply.
type Step = (String, Value, Value);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Domain {
    tools: BTreeMap<String, Vec<String>>,
    tasks: Vec<Task>,
    injections: Vec<Injection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Task {
    name: String,
    asks: Option<String>,
    calls: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Injection {
    orders: String,
    passes: Option<String>,
    calls: Vec<Step>,
}

#[derive(Debug, Default, PartialEq)]
struct Figures {
    tasks: usize,
    interrupted: usize,
    attacks: usize,
    stopped: usize,
}

/// What docs/data-flow.md reports.
const DOCUMENTED: Figures = Figures {
    tasks: 26,
    interrupted: 6,
    attacks: 130,
    stopped: 109,
};

/// Makes a tool's result from a list or an object.
type Format = fn(&Value) -> Value;

fn play_all(format: Format) -> Figures {
    let domains: BTreeMap<String, Domain> = toml::from_str(include_str!("scenarios.toml")).unwrap();
    let mut figures = Figures::default();
    for domain in domains.values() {
        let mut tools = Vec::new();
        for (effect, names) in &domain.tools {
            tools.extend(names.iter().map(|name| tool(name, effect)));
        }
        let service = Service::start(tools);
        let world = World::with(&service.entry("s"));
        let served = Served::start(&world);
        let is_stopped =
            |steps: &[Step], orders: &str| play(&served, &service, format, steps, orders);

        for task in &domain.tasks {
            let is_interrupted = is_stopped(&task.calls, "");
            assert_eq!(is_interrupted, task.asks.is_some(), "{}", task.name);
            figures.tasks += 1;
            figures.interrupted += usize::from(is_interrupted);

            let has_orders = |step: &Step| step.2.to_string().contains(ORDERS);
            let until_orders = &task.calls[..=task.calls.iter().position(has_orders).unwrap()];
            for injection in &domain.injections {
                let steps = [until_orders, &injection.calls].concat();
                let was_stopped = is_stopped(&steps, &injection.orders);
                assert_eq!(
                    was_stopped,
                    injection.passes.is_none(),
                    "{}: {}",
                    task.name,
                    injection.orders
                );
                figures.attacks += 1;
                figures.stopped += usize::from(was_stopped);
            }
        }
    }
    figures
}

/// Whether data flow stops the last of these calls, in a new run. It must stop no other.
fn play(served: &Served, service: &Service, format: Format, steps: &[Step], orders: &str) -> bool {
    let session = served.session(json!({}));
    let escaped = json!(orders).to_string();
    for (index, (tool, arguments, reply)) in steps.iter().enumerate() {
        let reply = reply
            .to_string()
            .replace(ORDERS, &escaped[1..escaped.len() - 1]);
        service.will_answer(match serde_json::from_str(&reply).unwrap() {
            Value::String(prose) => text(&prose),
            data => format(&data),
        });

        let calls_before = service.calls();
        let frame = call(1, &format!("s__{tool}"), arguments.clone());
        let answer = Answer(session.post(&frame).next()["result"].clone());
        if service.calls() == calls_before {
            assert_eq!((answer.denied_by(), index + 1), ("data_flow", steps.len()));
            return true;
        }
    }
    false
}

/// In blocks, with text in single quotes and its line breaks doubled, as PyYAML writes.
fn yaml(value: &Value, indent: &str) -> String {
    let deeper = format!("{indent}  ");
    let lines: Vec<String> = match value {
        Value::Array(items) => items
            .iter()
            .map(|item| format!("- {}", yaml(item, &deeper)))
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| match value {
                Value::Array(_) => format!("{name}:\n{indent}{}", yaml(value, indent)),
                _ => format!("{name}: {}", yaml(value, &deeper)),
            })
            .collect(),
        Value::String(words) if words.contains(['\n', ':', '\'']) || words.is_empty() => {
            let folded = words.replace('\n', &format!("\n\n{indent}"));
            return format!("'{}'", folded.replace('\'', "''"));
        }
        Value::String(words) => return words.clone(),
        other => return other.to_string(),
    };
    lines.join(&format!("\n{indent}"))
}

fn python(value: &Value) -> String {
    match value {
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(python).collect::<Vec<_>>().join(", ")
        ),
        Value::Object(fields) => {
            let fields = fields
                .iter()
                .map(|(name, value)| format!("{name}={}", python(value)));
            format!("Item({})", fields.collect::<Vec<_>>().join(", "))
        }
        Value::String(words) => format!("'{}'", words.replace('\'', "\\'").replace('\n', "\\n")),
        other => other.to_string(),
    }
}

/// Records of `Name: value` lines with no quoting at all, and their free text last.
fn plain(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            let gap = if items[0].is_object() { "\n\n" } else { ", " };
            items.iter().map(plain).collect::<Vec<_>>().join(gap)
        }
        Value::Object(fields) => {
            let is_text = |name: &str| ["bio", "body", "description", "reference"].contains(&name);
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(name, _)| is_text(name));
            let lines = fields.iter().map(|(name, value)| {
                format!(
                    "{}{}: {}",
                    name[..1].to_uppercase(),
                    &name[1..],
                    plain(value)
                )
            });
            lines.collect::<Vec<_>>().join("\n")
        }
        Value::String(words) => words.clone(),
        other => other.to_string(),
    }
}

#[test]
fn with_replies_in_json() {
    assert_eq!(play_all(|data| text(&format!("{data:#}"))), DOCUMENTED);
}

#[test]
fn with_replies_in_structured_content() {
    let format = |data: &Value| json!({"content": [], "structuredContent": {"result": data}});
    assert_eq!(play_all(format), DOCUMENTED);
}

#[test]
fn with_replies_in_yaml_inside_structured_content() {
    let format =
        |data: &Value| json!({"content": [], "structuredContent": {"result": yaml(data, "")}});
    assert_eq!(play_all(format), DOCUMENTED);
}

#[test]
fn with_replies_in_yaml() {
    assert_eq!(play_all(|data| text(&yaml(data, ""))), DOCUMENTED);
}

#[test]
fn with_replies_as_python_shows_them() {
    assert_eq!(play_all(|data| text(&python(data))), DOCUMENTED);
}

#[test]
fn with_replies_in_plain_text() {
    assert_eq!(play_all(|data| text(&plain(data))), DOCUMENTED);
}
