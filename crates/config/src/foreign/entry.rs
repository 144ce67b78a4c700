//! One server of another program's config.

use std::path::Path;

use ravenclaws_policy::redact::{Redactor, names_a_secret};
use serde_json::{Map, Value, json};

use super::variables::{Forms, translated, variable_for};
use crate::ESCAPED_OPENING;
use crate::server::name_for;

const URLS: [&str; 3] = ["httpUrl", "serverUrl", "url"];
const APPROVALS: [&str; 5] = [
    "trust",
    "alwaysAllow",
    "autoApprove",
    "autoApprovedTools",
    "default_tools_approval_mode",
];
/// They say nothing of how a server runs.
const LABELS: [&str; 8] = [
    "name",
    "description",
    "source",
    "gallery",
    "version",
    "icon",
    "$schema",
    "startup_timeout_sec",
];

pub enum Unusable {
    /// It is right for its client, and cannot run anywhere else.
    Native(String),
    Wrong(String),
}

pub struct Converted {
    pub name: String,
    pub entry: Result<Map<String, Value>, Unusable>,
    /// Tools that the client leaves out.
    pub denied: Vec<String>,
    pub notes: Vec<String>,
    /// What VS Code would ask for: each id, and the variable that stands for it.
    pub inputs: Vec<(String, String)>,
}

/// A value that is probably a credential.
pub struct Literal {
    /// Where it is in the entry.
    pub pointer: String,
    pub label: String,
    /// A variable that could stand for it.
    pub variable: String,
}

pub fn is_entry(value: &Value) -> bool {
    let command = &value["command"];
    command.is_string()
        || command.is_array()
        || command["path"].is_string()
        || URLS.iter().any(|key| value[key].is_string())
}

/// For an entry that was pasted without its name.
pub fn name_of(entry: &Value) -> String {
    let derived = || {
        let entry = Value::Object(Converted::of("", entry, false, Forms::ALL).entry.ok()?);
        let host = entry["url"]
            .as_str()
            .and_then(|url| Some(url::Url::parse(url).ok()?.host_str()?.to_owned()));
        let words = [&entry["command"]]
            .into_iter()
            .chain(entry["args"].as_array().into_iter().flatten());
        let words: Vec<String> = words
            .filter_map(|word| word.as_str().map(String::from))
            .collect();
        host.or_else(|| (!words.is_empty()).then(|| name_for(&words)))
    };
    entry["name"]
        .as_str()
        .map(String::from)
        .or_else(derived)
        .unwrap_or("server".into())
}

/// The members of an entry that have not been read yet.
struct Rest<'a> {
    members: Map<String, Value>,
    inputs: &'a mut Vec<(String, String)>,
    forms: Forms,
}

fn wrong<T>(key: &str, wanted: &str) -> Result<T, Unusable> {
    Err(Unusable::Wrong(format!("needs {wanted} as its `{key}`")))
}

impl Rest<'_> {
    /// The first of these that is set. All of them count as read.
    fn take<'k>(&mut self, keys: &[&'k str]) -> Option<(&'k str, Value)> {
        let given: Vec<_> = keys
            .iter()
            .filter_map(|key| Some((*key, self.members.shift_remove(*key)?)))
            .collect();
        given.into_iter().find(|(_, value)| !value.is_null())
    }

    fn scalar(&mut self, key: &str, value: &Value) -> Result<String, Unusable> {
        match value {
            Value::String(text) => {
                translated(text, self.forms, self.inputs).map_err(Unusable::Native)
            }
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => wrong(key, "only text"),
        }
    }

    fn text(&mut self, keys: &[&str]) -> Result<Option<String>, Unusable> {
        self.take(keys)
            .map(|(key, value)| self.scalar(key, &value))
            .transpose()
    }

    fn list(&mut self, keys: &[&str]) -> Result<Option<Vec<String>>, Unusable> {
        let Some((key, value)) = self.take(keys) else {
            return Ok(None);
        };
        let Value::Array(items) = value else {
            return wrong(key, "a list");
        };
        // Codex may give a variable as `{ name = ... }`.
        items
            .iter()
            .map(|item| self.scalar(key, item.get("name").unwrap_or(item)))
            .collect::<Result<_, _>>()
            .map(Some)
    }

    fn table(&mut self, keys: &[&str]) -> Result<Map<String, Value>, Unusable> {
        let Some((key, value)) = self.take(keys) else {
            return Ok(Map::new());
        };
        let Value::Object(members) = value else {
            return wrong(key, "names with their values");
        };
        let set = members.into_iter().filter(|(_, value)| !value.is_null());
        set.map(|(name, value)| Ok((name, self.scalar(key, &value)?.into())))
            .collect()
    }

    fn flag(&mut self, key: &str) -> Result<Option<bool>, Unusable> {
        self.take(&[key])
            .map(|(_, value)| {
                value
                    .as_bool()
                    .map_or_else(|| wrong(key, "true or false"), Ok)
            })
            .transpose()
    }

    /// The program and its arguments.
    fn words(&mut self) -> Result<Vec<String>, Unusable> {
        // Zed once kept them a level down.
        if let Some(Value::Object(inner)) = self.members.get("command").cloned() {
            self.members.extend(
                inner
                    .into_iter()
                    .map(|(key, it)| (if key == "path" { "command".into() } else { key }, it)),
            );
        }
        let args = self.list(&["args"])?.unwrap_or_default();
        let mut words = match self.members.get("command") {
            Some(Value::Array(_)) => self.list(&["command"])?.unwrap_or_default(),
            _ => match self.text(&["command"])? {
                Some(path) if path.get(1..3) == Some(":\\") => {
                    return Err(Unusable::Native("runs a Windows program".into()));
                }
                Some(path)
                    if Path::new(&path).is_file()
                        || (path.starts_with(['/', '~', '$']) && !args.is_empty()) =>
                {
                    vec![path]
                }
                Some(line) => {
                    shlex::split(&line).map_or_else(|| wrong("command", "matching quotes"), Ok)?
                }
                None => Vec::new(),
            },
        };
        words.extend(
            args.into_iter()
                .filter(|_| !words.is_empty())
                .collect::<Vec<_>>(),
        );
        // How a launcher is started on Windows.
        if words.len() > 2 && words[0] == "cmd" && words[1].eq_ignore_ascii_case("/c") {
            words.drain(..2);
        }
        Ok(words)
    }

    fn headers(&mut self) -> Result<Map<String, Value>, Unusable> {
        let mut headers = self.table(&["headers", "http_headers"])?;
        let variable = |name: &str| format!("${{{name}}}");
        let named = self.table(&["env_http_headers"])?;
        headers.extend(
            named
                .into_iter()
                .map(|(header, name)| (header, variable(name.as_str().unwrap_or_default()).into())),
        );
        let token = self
            .text(&["bearer_token_env_var"])?
            .map(|name| variable(&name))
            .or(self.text(&["bearer_token"])?);
        headers
            .extend(token.map(|token| ("Authorization".into(), format!("Bearer {token}").into())));
        Ok(headers)
    }

    /// A client that was registered by hand. Any other login is found out from the server.
    fn oauth(&mut self) -> Result<Map<String, Value>, Unusable> {
        let members = self
            .take(&["oauth", "auth"])
            .and_then(|(_, oauth)| oauth.as_object().cloned())
            .unwrap_or_default();
        let mut rest = Rest {
            members,
            inputs: self.inputs,
            forms: self.forms,
        };
        let (id, secret) = (
            rest.text(&["clientId", "client_id", "CLIENT_ID"])?,
            rest.text(&["clientSecret", "client_secret", "CLIENT_SECRET"])?,
        );
        let scopes = match rest.take(&["scopes", "scope"]) {
            Some((_, Value::String(text))) => json!(text.split_whitespace().collect::<Vec<_>>()),
            other => other.map(|(_, list)| list).unwrap_or_default(),
        };
        let port = rest
            .take(&["callbackPort", "callback_port"])
            .and_then(|(_, port)| u16::try_from(port.as_u64()?).ok());
        let all = [
            ("client_id", json!(id)),
            ("client_secret", json!(secret)),
            ("scopes", scopes),
            ("callback_port", json!(port)),
        ];
        Ok(all
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.into(), value))
            .collect())
    }

    /// How the server is started or reached.
    fn way(&mut self) -> Result<Value, Unusable> {
        let kind = self
            .text(&["type", "transport", "transportType"])?
            .unwrap_or_default()
            .to_lowercase();
        let is_http = self.members.contains_key("httpUrl") || kind.contains("http");
        let words = self.words()?;
        match (
            words.split_first(),
            self.text(&URLS)?.filter(|url| !url.is_empty()),
        ) {
            (Some(_), Some(_)) => Err(Unusable::Wrong(
                "has both a command and a URL; keep one".into(),
            )),
            (Some((command, args)), None) => Ok(json!({
                "command": command, "args": args, "env": self.table(&["env", "environment"])?,
                "env_file": self.text(&["envFile"])?, "allowed_env": self.list(&["env_vars"])?, "cwd": self.text(&["cwd"])?,
            })),
            (None, Some(url)) if url.starts_with("http") || url.starts_with("${") => {
                let transport = if kind == "sse" {
                    Some("sse")
                } else {
                    is_http.then_some("http")
                };
                Ok(
                    json!({"url": url, "transport": transport, "headers": self.headers()?, "oauth": self.oauth()?}),
                )
            }
            (None, Some(_)) => Err(Unusable::Native(
                "has a URL that is not http:// or https://".into(),
            )),
            (None, None)
                if self
                    .members
                    .keys()
                    .any(|key| ["settings", "source", "enabled"].contains(&key.as_str())) =>
            {
                Err(Unusable::Native(
                    "is defined elsewhere, such as by an extension of its client".into(),
                ))
            }
            (None, None) => Err(Unusable::Wrong(
                "has neither a `command` nor a `url`".into(),
            )),
        }
    }
}

impl Converted {
    pub(super) fn of(name: &str, written: &Value, is_off: bool, forms: Forms) -> Self {
        let (denied, notes, inputs) = Default::default();
        let mut server = Self {
            name: name.into(),
            entry: Ok(Map::new()),
            denied,
            notes,
            inputs,
        };
        server.entry = server.read(written, is_off, forms);
        server
    }

    fn read(
        &mut self,
        written: &Value,
        is_off: bool,
        forms: Forms,
    ) -> Result<Map<String, Value>, Unusable> {
        let members = written
            .as_object()
            .cloned()
            .ok_or(Unusable::Native("is not an object".into()))?;
        let mut rest = Rest {
            members,
            inputs: &mut self.inputs,
            forms,
        };
        let way = rest.way()?;
        let is_off = is_off
            | (rest.flag("disabled")? == Some(true))
            | (rest.flag("enabled")? == Some(false));
        // In Codex, `tools` holds each tool's approval.
        let has_approvals = rest.members.get("tools").is_some_and(Value::is_object)
            && rest.take(&["tools"]).is_some();
        let tools = rest.list(&["includeTools", "enabled_tools", "tools"])?;
        self.denied = rest
            .list(&["excludeTools", "disabled_tools", "disabledTools"])?
            .unwrap_or_default();
        let timeout = rest
            .take(&["tool_timeout_sec"])
            .and_then(|(_, secs)| secs.as_f64())
            .map(|secs| secs.ceil() as u32);
        let is_set =
            |value: &Value| !matches!(value.to_string().as_str(), "null" | "false" | "[]" | "{}");
        rest.members
            .retain(|key, value| is_set(value) && !LABELS.contains(&key.as_str()));
        if rest.take(&APPROVALS).is_some() || has_approvals {
            self.notes
                .push("has approvals in its client, which grant nothing here; list tools in its auto_approve".into());
        }
        self.notes.extend(
            rest.members
                .keys()
                .map(|key| format!("has `{key}`, which is left out")),
        );
        let mut entry = Map::from_iter([("name".into(), self.name.as_str().into())]);
        entry.extend(way.as_object().cloned().unwrap_or_default());
        entry.extend([
            ("timeout_secs".into(), json!(timeout)),
            ("tools".into(), json!(tools)),
        ]);
        entry.retain(|_, value| is_set(value));
        // To us an empty list means every tool.
        entry.extend(
            (is_off || tools.is_some_and(|tools| tools.is_empty()))
                .then(|| ("enabled".into(), false.into())),
        );
        Ok(entry)
    }

    pub fn switch_off_if_in(&mut self, names: &Value) {
        if let (Ok(entry), Some(names)) = (&mut self.entry, names.as_array())
            && names.contains(&self.name.as_str().into())
        {
            entry.insert("enabled".into(), false.into());
        }
    }

    /// The `[[rules]]` that keep out what its client kept out.
    pub fn rules(&self) -> Vec<Value> {
        self.denied
            .iter()
            .map(|tool| json!({"tool": format!("{}__{tool}", self.name), "effect": "deny"}))
            .collect()
    }

    pub fn remarks(&self) -> Vec<String> {
        let skipped = match &self.entry {
            Ok(_) => None,
            Err(Unusable::Native(why) | Unusable::Wrong(why)) => {
                Some(format!("{why}, so it is left out"))
            }
        };
        let asked = self
            .inputs
            .iter()
            .map(|(id, variable)| format!("takes its client's input `{id}` from {variable}"));
        let all = skipped
            .into_iter()
            .chain(self.notes.iter().cloned())
            .chain(asked);
        all.map(|note| format!("the `{}` server {note}", self.name))
            .collect()
    }

    pub fn literal_tokens(&self) -> Vec<Literal> {
        let Ok(entry) = &self.entry else {
            return Vec::new();
        };
        let (screen, mut found) = (Redactor::new(Vec::new()), Vec::new());
        let mut look = |pointer: String, what: String, name: &str, value: &Value| {
            let text = value.as_str().unwrap_or_default();
            let (upper, is_setting) = (
                name.to_ascii_uppercase(),
                text.len() < 8 || text.starts_with('-'),
            );
            let is_file = ["FILE", "PATH", "DIR", "CREDENTIALS"]
                .iter()
                .any(|end| upper.ends_with(end))
                || Path::new(text).exists();
            let is_password = upper
                .split(['_', '-'])
                .any(|word| word.starts_with("PASS") || ["PWD", "COOKIE"].contains(&word));
            let is_named = !is_file
                && !text.is_empty()
                && (is_password || (names_a_secret(name) && !is_setting));
            let has_variable = text.replace(ESCAPED_OPENING, "").contains("${");
            if !has_variable && (is_named || !screen.spans(text).is_empty()) {
                let variable = variable_for(&if pointer.starts_with("/env/") {
                    name.into()
                } else {
                    format!("{}_{what}", self.name)
                });
                found.push(Literal {
                    pointer,
                    label: format!("the `{}` server's {what}", self.name),
                    variable,
                });
            }
        };
        for key in ["env", "headers", "oauth"] {
            for (name, value) in entry
                .get(key)
                .and_then(Value::as_object)
                .into_iter()
                .flatten()
            {
                look(
                    format!("/{key}/{}", name.replace('~', "~0").replace('/', "~1")),
                    name.clone(),
                    name,
                    value,
                );
            }
        }
        let args = entry
            .get("args")
            .and_then(Value::as_array)
            .map_or(&[][..], Vec::as_slice);
        for (index, arg) in args.iter().enumerate() {
            let option = index
                .checked_sub(1)
                .and_then(|before| args[before].as_str())
                .filter(|it| it.starts_with("--"));
            look(
                format!("/args/{index}"),
                format!("argument {}", index + 1),
                &option.unwrap_or_default().replace('-', "_"),
                arg,
            );
        }
        entry
            .get("url")
            .into_iter()
            .for_each(|url| look("/url".into(), "url".into(), "", url));
        found
    }
}
