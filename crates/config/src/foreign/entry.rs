//! Converts one server of another program's config. The user is told of whatever is left out.

use serde_json::{Map, Value, json};
use url::Url;

use super::reader::{EntryReader, URL_KEYS};
use super::tokens::{self, LiteralToken};
use super::variables::VariableForms;
use crate::servers::name_from_command;
use crate::trust::is_empty_collection;

/// The keys with which clients approve tools in advance.
const APPROVAL_KEYS: [&str; 5] = [
    "trust",
    "alwaysAllow",
    "autoApprove",
    "autoApprovedTools",
    "default_tools_approval_mode",
];

/// These keys say nothing about how a server runs, so they are dropped without a note.
const IGNORED_KEYS: [&str; 8] = [
    "name",
    "description",
    "source",
    "gallery",
    "version",
    "icon",
    "$schema",
    "startup_timeout_sec",
];

/// Why an entry cannot be converted. Each text continues "the `NAME` server".
pub enum UnusableEntry {
    /// The entry is right for its client, and cannot run anywhere else.
    ClientOnly(String),
    /// The entry is wrong for its client too.
    Invalid(String),
}

/// A server from another program's config.
pub struct ImportedServer {
    pub name: String,
    /// The server's entry, in our keys.
    pub entry: Result<Map<String, Value>, UnusableEntry>,
    /// The tools that the client leaves out.
    pub denied_tools: Vec<String>,
    /// What was left out of the entry. Each text continues "the `NAME` server".
    pub notes: Vec<String>,
    /// For each value that VS Code would prompt for: its id, and the variable that stands for it.
    pub inputs: Vec<(String, String)>,
}

/// Whether `value` looks like a server's entry, by having a command or a URL.
pub(super) fn is_entry(value: &Value) -> bool {
    let command = &value["command"];
    command.is_string()
        || command.is_array()
        || command["path"].is_string()
        || URL_KEYS.iter().any(|key| value[key].is_string())
}

/// Chooses a name for an entry that was pasted without the key above it.
pub(super) fn name_of(written: &Value) -> String {
    if let Some(name) = written["name"].as_str() {
        return name.into();
    }
    derive_name(written).unwrap_or_else(|| "server".into())
}

/// Names an entry for its host or its program.
fn derive_name(written: &Value) -> Option<String> {
    let entry = ImportedServer::from_client_entry("", written, VariableForms::ALL)
        .entry
        .ok()?;

    if let Some(Value::String(url)) = entry.get("url") {
        return Url::parse(url).ok()?.host_str().map(String::from);
    }

    let mut words = vec![entry.get("command")?.as_str()?.to_owned()];
    if let Some(Value::Array(args)) = entry.get("args") {
        words.extend(args.iter().filter_map(Value::as_str).map(String::from));
    }
    Some(name_from_command(&words))
}

impl ImportedServer {
    /// Wraps an entry that is in our keys already.
    pub(super) fn new(name: &str, entry: Map<String, Value>) -> Self {
        Self {
            name: name.into(),
            entry: Ok(entry),
            denied_tools: Vec::new(),
            notes: Vec::new(),
            inputs: Vec::new(),
        }
    }

    pub(super) fn from_client_entry(name: &str, written: &Value, forms: VariableForms) -> Self {
        let mut server = Self::new(name, Map::new());
        server.entry = server.convert(written, forms);
        server
    }

    /// Returns the entry in our keys, and fills in the other fields on the way.
    fn convert(
        &mut self,
        written: &Value,
        forms: VariableForms,
    ) -> Result<Map<String, Value>, UnusableEntry> {
        let Value::Object(members) = written else {
            return Err(UnusableEntry::ClientOnly("is not an object".into()));
        };
        let mut reader = EntryReader {
            unread: members.clone(),
            inputs: &mut self.inputs,
            forms,
        };

        let connection = reader.take_connection()?;
        let disabled = reader.take_flag("disabled")?;
        let enabled = reader.take_flag("enabled")?;

        // In Codex, `tools` is a table that holds each tool's approval.
        let has_approval_table = reader.unread.get("tools").is_some_and(Value::is_object);
        if has_approval_table {
            reader.take(&["tools"]);
        }
        let tools = reader.take_list(&["includeTools", "enabled_tools", "tools"])?;
        let denied_tools =
            reader.take_list(&["excludeTools", "disabled_tools", "disabledTools"])?;
        self.denied_tools = denied_tools.unwrap_or_default();
        let timeout = reader.take(&["tool_timeout_sec"]);
        let timeout_secs = timeout.and_then(|(_, secs)| whole_seconds(&secs));

        reader
            .unread
            .retain(|key, value| is_set(value) && !IGNORED_KEYS.contains(&key.as_str()));
        let has_approval_key = reader.take(&APPROVAL_KEYS).is_some();
        if has_approval_key || has_approval_table {
            let note = "has approvals in its client, which grant nothing here; \
                        list tools in its auto_approve";
            self.notes.push(note.into());
        }
        for key in reader.unread.keys() {
            self.notes.push(format!("has `{key}`, which is left out"));
        }

        let mut entry = Map::new();
        entry.insert("name".into(), json!(self.name));
        if let Value::Object(connection) = connection {
            entry.extend(connection);
        }
        entry.insert("timeout_secs".into(), json!(timeout_secs));
        entry.insert("tools".into(), json!(tools));
        entry.retain(|_, value| is_set(value));

        // To a client, an empty list means no tool. To us it would mean every tool.
        let exposes_no_tool = tools.is_some_and(|tools| tools.is_empty());
        if disabled == Some(true) || enabled == Some(false) || exposes_no_tool {
            entry.insert("enabled".into(), false.into());
        }
        Ok(entry)
    }

    pub(super) fn disable(&mut self) {
        if let Ok(entry) = &mut self.entry {
            entry.insert("enabled".into(), false.into());
        }
    }

    /// Disables the server if `names` is a list that has its name.
    pub fn disable_if_listed(&mut self, names: &Value) {
        if let Some(names) = names.as_array()
            && names.contains(&json!(self.name))
        {
            self.disable();
        }
    }

    /// The `[[rules]]` that deny the tools which the client left out.
    pub fn deny_rules(&self) -> Vec<Value> {
        self.denied_tools
            .iter()
            .map(|tool| json!({"tool": format!("{}__{tool}", self.name), "effect": "deny"}))
            .collect()
    }

    /// What the user should know about the conversion, as whole sentences.
    pub fn notices(&self) -> Vec<String> {
        let subject = format!("the `{}` server", self.name);
        let mut notices = Vec::new();
        if let Err(UnusableEntry::ClientOnly(reason) | UnusableEntry::Invalid(reason)) = &self.entry
        {
            notices.push(format!("{subject} {reason}, so it is left out"));
        }
        for note in &self.notes {
            notices.push(format!("{subject} {note}"));
        }
        for (id, variable) in &self.inputs {
            notices.push(format!(
                "{subject} takes its client's input `{id}` from {variable}"
            ));
        }
        notices
    }

    /// The values in the entry that are probably credentials.
    pub fn literal_tokens(&self) -> Vec<LiteralToken> {
        match &self.entry {
            Ok(entry) => tokens::find(&self.name, entry),
            Err(_) => Vec::new(),
        }
    }
}

fn whole_seconds(secs: &Value) -> Option<u32> {
    Some(secs.as_f64()?.ceil() as u32)
}

/// Whether `value` is anything but null, false, `[]` or `{}`.
fn is_set(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false)) && !is_empty_collection(value)
}
