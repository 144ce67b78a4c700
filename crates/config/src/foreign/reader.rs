//! Reads the members of a client's server entry, under any of the names that clients give them.
//!
//! A member is removed when it is read, so what remains at the end is what we did not understand.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::UnusableEntry;
use super::variables::{VariableForms, our_variable, translate};

pub(super) const URL_KEYS: [&str; 3] = ["httpUrl", "serverUrl", "url"];

/// An entry with one of these keys, but no command or URL, only configures a server that is
/// defined elsewhere.
const EXTENSION_KEYS: [&str; 3] = ["settings", "source", "enabled"];

pub(super) struct EntryReader<'a> {
    /// The members that have not been read yet.
    pub unread: Map<String, Value>,
    /// Collects the values that VS Code would prompt for.
    pub inputs: &'a mut Vec<(String, String)>,
    pub forms: VariableForms,
}

fn wrong_type(key: &str, expected: &str) -> UnusableEntry {
    UnusableEntry::Invalid(format!("needs {expected} as its `{key}`"))
}

impl EntryReader<'_> {
    /// Returns the first of `keys` that is set, with its value. All of them count as read.
    pub fn take<'k>(&mut self, keys: &[&'k str]) -> Option<(&'k str, Value)> {
        let mut first = None;
        for &key in keys {
            if let Some(value) = self.unread.shift_remove(key)
                && !value.is_null()
                && first.is_none()
            {
                first = Some((key, value));
            }
        }
        first
    }

    /// Turns a scalar into text, with its variables translated.
    fn scalar_text(&mut self, key: &str, value: &Value) -> Result<String, UnusableEntry> {
        match value {
            Value::String(text) => translate(text, self.forms, self.inputs)
                .map_err(|error| UnusableEntry::ClientOnly(error.to_string())),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => Err(wrong_type(key, "only text")),
        }
    }

    fn take_text(&mut self, keys: &[&str]) -> Result<Option<String>, UnusableEntry> {
        let Some((key, value)) = self.take(keys) else {
            return Ok(None);
        };
        self.scalar_text(key, &value).map(Some)
    }

    pub fn take_list(&mut self, keys: &[&str]) -> Result<Option<Vec<String>>, UnusableEntry> {
        let Some((key, value)) = self.take(keys) else {
            return Ok(None);
        };
        let Value::Array(items) = value else {
            return Err(wrong_type(key, "a list"));
        };

        let mut list = Vec::new();
        for item in &items {
            // Codex may give a variable as `{ name = ... }`.
            let item = item.get("name").unwrap_or(item);
            list.push(self.scalar_text(key, item)?);
        }
        Ok(Some(list))
    }

    fn take_table(&mut self, keys: &[&str]) -> Result<Map<String, Value>, UnusableEntry> {
        let Some((key, value)) = self.take(keys) else {
            return Ok(Map::new());
        };
        let Value::Object(members) = value else {
            return Err(wrong_type(key, "names with their values"));
        };

        let mut table = Map::new();
        for (name, value) in members {
            if !value.is_null() {
                table.insert(name, self.scalar_text(key, &value)?.into());
            }
        }
        Ok(table)
    }

    pub fn take_flag(&mut self, key: &str) -> Result<Option<bool>, UnusableEntry> {
        match self.take(&[key]) {
            Some((_, Value::Bool(flag))) => Ok(Some(flag)),
            Some(_) => Err(wrong_type(key, "true or false")),
            None => Ok(None),
        }
    }

    /// Reads how the server is started or reached, and returns that as an object in our keys.
    pub fn take_connection(&mut self) -> Result<Value, UnusableEntry> {
        let transport = self.take_transport()?;
        let words = self.take_command_line()?;
        let url = self.take_text(&URL_KEYS)?.unwrap_or_default();

        if let Some((command, args)) = words.split_first() {
            if !url.is_empty() {
                return Err(UnusableEntry::Invalid(
                    "has both a command and a URL; keep one".into(),
                ));
            }
            return self.take_local_settings(command, args);
        }
        if !url.is_empty() {
            return self.take_remote_settings(&url, transport);
        }

        if EXTENSION_KEYS
            .iter()
            .any(|key| self.unread.contains_key(*key))
        {
            let reason = "is defined elsewhere, such as by an extension of its client";
            return Err(UnusableEntry::ClientOnly(reason.into()));
        }
        Err(UnusableEntry::Invalid(
            "has neither a `command` nor a `url`".into(),
        ))
    }

    /// Our name for the HTTP transport that the entry asks for, if it asks for one.
    fn take_transport(&mut self) -> Result<Option<&'static str>, UnusableEntry> {
        let written = self.take_text(&["type", "transport", "transportType"])?;
        let written = written.unwrap_or_default().to_lowercase();
        if written == "sse" {
            return Ok(Some("sse"));
        }
        if written.contains("http") || self.unread.contains_key("httpUrl") {
            return Ok(Some("http"));
        }
        Ok(None)
    }

    fn take_local_settings(
        &mut self,
        command: &str,
        args: &[String],
    ) -> Result<Value, UnusableEntry> {
        let env = self.take_table(&["env", "environment"])?;
        let env_file = self.take_text(&["envFile"])?;
        let allowed_env = self.take_list(&["env_vars"])?;
        let cwd = self.take_text(&["cwd"])?;
        Ok(json!({
            "command": command,
            "args": args,
            "env": env,
            "env_file": env_file,
            "allowed_env": allowed_env,
            "cwd": cwd,
        }))
    }

    fn take_remote_settings(
        &mut self,
        url: &str,
        transport: Option<&str>,
    ) -> Result<Value, UnusableEntry> {
        if !url.starts_with("http") && !url.starts_with("${") {
            return Err(UnusableEntry::ClientOnly(
                "has a URL that is not http:// or https://".into(),
            ));
        }
        let headers = self.take_headers()?;
        let oauth = self.take_oauth()?;
        Ok(json!({"url": url, "transport": transport, "headers": headers, "oauth": oauth}))
    }

    /// The program and its arguments. The list is empty if the entry has no command.
    fn take_command_line(&mut self) -> Result<Vec<String>, UnusableEntry> {
        // Older versions of Zed keep the command's keys one level down.
        if let Some(Value::Object(nested)) = self.unread.get("command").cloned() {
            for (key, value) in nested {
                let key = if key == "path" { "command".into() } else { key };
                self.unread.insert(key, value);
            }
        }

        let args = self.take_list(&["args"])?.unwrap_or_default();
        let mut words = if self.unread.get("command").is_some_and(Value::is_array) {
            self.take_list(&["command"])?.unwrap_or_default()
        } else if let Some(command) = self.take_text(&["command"])? {
            split_command(command, &args)?
        } else {
            Vec::new()
        };
        if words.is_empty() {
            return Ok(words);
        }
        words.extend(args);

        // On Windows, a launcher is started through `cmd /c`.
        if let [shell, option, launcher @ ..] = words.as_slice()
            && shell == "cmd"
            && option.eq_ignore_ascii_case("/c")
            && !launcher.is_empty()
        {
            return Ok(launcher.to_vec());
        }
        Ok(words)
    }

    fn take_headers(&mut self) -> Result<Map<String, Value>, UnusableEntry> {
        let mut headers = self.take_table(&["headers", "http_headers"])?;
        for (header, variable) in self.take_table(&["env_http_headers"])? {
            let value = our_variable(variable.as_str().unwrap_or_default());
            headers.insert(header, value.into());
        }

        let token_variable = self.take_text(&["bearer_token_env_var"])?;
        let literal_token = self.take_text(&["bearer_token"])?;
        if let Some(token) = token_variable
            .as_deref()
            .map(our_variable)
            .or(literal_token)
        {
            headers.insert("Authorization".into(), format!("Bearer {token}").into());
        }
        Ok(headers)
    }

    /// The settings of an OAuth client that was registered by hand. Everything about any other
    /// login is discovered from the server.
    fn take_oauth(&mut self) -> Result<Map<String, Value>, UnusableEntry> {
        let mut oauth = Map::new();
        let Some((_, Value::Object(members))) = self.take(&["oauth", "auth"]) else {
            return Ok(oauth);
        };
        let mut reader = EntryReader {
            unread: members,
            inputs: self.inputs,
            forms: self.forms,
        };

        if let Some(id) = reader.take_text(&["clientId", "client_id", "CLIENT_ID"])? {
            oauth.insert("client_id".into(), id.into());
        }
        if let Some(secret) =
            reader.take_text(&["clientSecret", "client_secret", "CLIENT_SECRET"])?
        {
            oauth.insert("client_secret".into(), secret.into());
        }
        if let Some((_, scopes)) = reader.take(&["scopes", "scope"]) {
            let scopes = match scopes {
                Value::String(text) => text.split_whitespace().collect(),
                list => list,
            };
            oauth.insert("scopes".into(), scopes);
        }
        if let Some((_, port)) = reader.take(&["callbackPort", "callback_port"])
            && let Some(port) = port.as_u64()
            && let Ok(port) = u16::try_from(port)
        {
            oauth.insert("callback_port".into(), port.into());
        }
        Ok(oauth)
    }
}

/// Splits a `command` that is a whole command line. A path, which may have spaces, stays one word.
fn split_command(command: String, args: &[String]) -> Result<Vec<String>, UnusableEntry> {
    let has_drive_letter = command.get(1..3) == Some(":\\");
    if has_drive_letter {
        return Err(UnusableEntry::ClientOnly("runs a Windows program".into()));
    }

    let is_path =
        Path::new(&command).is_file() || (command.starts_with(['/', '~', '$']) && !args.is_empty());
    if is_path {
        return Ok(vec![command]);
    }
    shlex::split(&command).ok_or_else(|| wrong_type("command", "matching quotes"))
}
