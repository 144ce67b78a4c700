//! Code mode: three tools in place of all the others, which `search` finds and snippets call.

use std::collections::BTreeSet;
use std::sync::Arc;

use ravenclaws_protocol::Limits;
use ravenclaws_protocol::text::{quoted, truncate};
use ravenclaws_protocol::wire::resolve_reference;
use serde_json::{Value, json};

use super::Entry;

const MAX_FOUND: usize = 8;
const MAX_NAMED: usize = 400;
const DESCRIPTION_BYTES: usize = 600;
const SIGNATURE_BYTES: usize = 2000;
const MAX_LEVELS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Code {
    Search,
    Read,
    Run,
}

impl Code {
    pub const ALL: [Self; 3] = [Self::Search, Self::Read, Self::Run];

    pub fn name(self) -> &'static str {
        ["search", "read", "run"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }

    pub fn definition(
        self,
        Limits {
            snippet_secs,
            snippet_mb,
            ..
        }: &Limits,
    ) -> Value {
        let (key, description) = match self {
            Self::Search => (
                "query",
                "Finds the tools for a task, with their signatures. An empty query names them all."
                    .into(),
            ),
            Self::Read => (
                "code",
                "Like `run`, but can call only the tools that `search` marks as inspecting.".into(),
            ),
            Self::Run => (
                "code",
                format!(
                    "Runs the body of an async JavaScript function, such as `return await tools.NAME({{...}})`, and gives what it \
                     returns and logs. A call gives its structured content or else its text, and throws if it fails. No files, \
                     network, timers or imports; {snippet_secs} s, {snippet_mb} MB."
                ),
            ),
        };
        let schema =
            json!({"type": "object", "properties": {key: {"type": "string"}}, "required": [key]});
        json!({"name": self.name(), "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": self != Self::Run}})
    }
}

/// In lower case and without their endings, so that `listIssues` meets "issue listing".
fn words(text: &str) -> BTreeSet<String> {
    let mut spaced = String::new();
    for (before, c) in std::iter::once(' ').chain(text.chars()).zip(text.chars()) {
        spaced.extend(
            (before.is_lowercase() && c.is_uppercase())
                .then_some(' ')
                .into_iter()
                .chain(c.to_lowercase()),
        );
    }
    let stem = |word: &str| {
        let shorter = ["ing", "ies", "ed", "es", "s", "e", "y"]
            .iter()
            .find_map(|end| word.strip_suffix(end).filter(|rest| rest.len() > 2));
        shorter.unwrap_or(word).to_owned()
    };
    spaced
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(stem)
        .collect()
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A schema as TypeScript would put it.
fn type_of(schema: &Value, root: &Value, level: usize) -> String {
    let inner = |schema: &Value| type_of(schema, root, level + 1);
    let union = |options: &Vec<Value>, each: &dyn Fn(&Value) -> String| {
        options
            .iter()
            .take(12)
            .map(each)
            .collect::<Vec<_>>()
            .join(" | ")
    };
    if level > MAX_LEVELS {
        return "any".into();
    }
    if let Some(target) = resolve_reference(root, &schema["$ref"]) {
        return inner(target);
    }
    match (
        schema["enum"].as_array(),
        schema["anyOf"].as_array().or(schema["oneOf"].as_array()),
        &schema["type"],
    ) {
        (Some(values), ..) => union(values, &Value::to_string),
        (_, Some(options), _) => union(options, &inner),
        (.., Value::Array(names)) => union(names, &|name| inner(&json!({"type": name.as_str()}))),
        _ if schema["properties"].is_object() => {
            let (mut members, required) = (String::new(), schema["required"].as_array());
            for (name, member) in schema["properties"].as_object().into_iter().flatten() {
                if members.len() > SIGNATURE_BYTES {
                    break;
                }
                let mark = if required.is_some_and(|all| all.iter().any(|it| it == name)) {
                    ""
                } else {
                    "?"
                };
                let note = member["description"]
                    .as_str()
                    .filter(|_| level == 0)
                    .map(|text| format!(" /* {} */", truncate(text, 160)));
                let name = if is_identifier(name) {
                    name.clone()
                } else {
                    quoted(name)
                };
                members += &format!(
                    "{}{name}{mark}: {}{}",
                    if members.is_empty() { "" } else { ", " },
                    inner(member),
                    note.unwrap_or_default()
                );
            }
            format!("{{{members}}}")
        }
        (.., name) => match name.as_str() {
            Some("array") => format!("Array<{}>", inner(&schema["items"])),
            Some("integer") => "number".into(),
            name => name.unwrap_or("any").into(),
        },
    }
}

fn signature(entry: &Entry, definition: &Value) -> String {
    let described =
        |schema: &Value| truncate(&type_of(schema, schema, 0), 2 * SIGNATURE_BYTES).to_owned();
    let path = if is_identifier(&entry.name) {
        format!(".{}", entry.name)
    } else {
        format!("[{}]", quoted(&entry.name))
    };
    let result = definition
        .get("outputSchema")
        .map_or("string".into(), described);
    let about = truncate(
        definition["description"].as_str().unwrap_or_default(),
        DESCRIPTION_BYTES,
    )
    .replace('\n', " ");
    let kind = if entry.only_inspects() {
        "inspecting"
    } else {
        "needs `run`"
    };
    format!(
        "// ({kind}) {about}\ntools{path}({}): Promise<{result}>",
        described(&definition["inputSchema"])
    )
}

/// A word counts for more the fewer tools have it, and thrice in a name.
pub fn search(entries: &[Arc<Entry>], query: &str) -> String {
    let wanted = words(truncate(query, 1024));
    let tools: Vec<_> = entries
        .iter()
        .map(|entry| {
            let definition: Value = serde_json::from_str(&entry.definition).unwrap_or_default();
            let arguments = definition["inputSchema"]["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, _)| name.as_str());
            let texts = ["title", "description"]
                .into_iter()
                .filter_map(|key| definition[key].as_str())
                .chain(arguments);
            let (named, about) = (
                words(&entry.name),
                words(truncate(&texts.collect::<Vec<_>>().join(" "), 4096)),
            );
            let weights: Vec<f64> = wanted
                .iter()
                .map(|word| {
                    f64::from(3 * u8::from(named.contains(word)) + u8::from(about.contains(word)))
                })
                .collect();
            (entry, weights)
        })
        .collect();
    let rarity = |index: usize| {
        (1.0 + tools.len() as f64
            / tools
                .iter()
                .filter(|(_, weights)| weights[index] > 0.0)
                .count()
                .max(1) as f64)
            .ln()
    };
    let rarities: Vec<f64> = (0..wanted.len()).map(rarity).collect();
    let score = |entry: &Entry, weights: &[f64]| match entry.name == query.trim() {
        true => f64::MAX,
        false => weights
            .iter()
            .zip(&rarities)
            .map(|(weight, rarity)| weight * rarity)
            .sum(),
    };
    let mut found: Vec<_> = tools
        .iter()
        .map(|(entry, weights)| (score(entry, weights), entry))
        .filter(|(score, _)| *score > 0.0)
        .collect();
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    if found.is_empty() {
        let names: Vec<_> = entries
            .iter()
            .take(MAX_NAMED)
            .map(|entry| entry.name.as_str())
            .collect();
        let start = if wanted.is_empty() {
            ""
        } else {
            "No tool matches. "
        };
        return format!(
            "{start}There are {} tools; search for a name to get its signature: {}",
            entries.len(),
            names.join(", ")
        );
    }
    let shown = found.iter().take(MAX_FOUND).map(|(_, entry)| {
        signature(
            entry,
            &serde_json::from_str(&entry.definition).unwrap_or_default(),
        )
    });
    let more = (found.len() > MAX_FOUND)
        .then(|| format!("// {} more match less well.", found.len() - MAX_FOUND));
    shown.chain(more).collect::<Vec<_>>().join("\n\n")
}
