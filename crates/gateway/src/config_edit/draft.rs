//! Edits one of our own TOML configs, and leaves the rest of its text as it is.
//!
//! A method that takes an optional `server` works on that server's entry in `mcp.servers`, or on
//! `[security]` if there is none. The entry or table is created if it is missing.

use ravenclaws_config::ConfigError;
use serde_json::{Map, Value};
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, TableLike};

use super::toml_tables::{child_array, child_table, set_value};
use super::{FileRevision, toml_values};

/// The keys of a server's entry that say how it is started or reached, as opposed to its grants.
const LAUNCH_KEYS: [&str; 8] = [
    "command",
    "args",
    "env",
    "env_file",
    "cwd",
    "url",
    "transport",
    "headers",
];

/// One of our configs, parsed for editing.
#[derive(Default)]
pub struct ConfigDraft {
    document: DocumentMut,
    file_name: String,
}

impl ConfigDraft {
    /// Parses the revision's current text.
    pub fn parse(revision: &FileRevision) -> Result<Self, ConfigError> {
        let text = &revision.text;
        let file_name = revision.path.display().to_string();
        let mut document: DocumentMut = text
            .parse()
            .map_err(|error| ConfigError(format!("{file_name}: {error}")))?;

        // If the file has only comments, they would end up below everything that is added.
        if document.is_empty() && !text.trim().is_empty() {
            let comments = format!("{}\n\n", text.trim_end());
            document.decor_mut().set_prefix(comments);
            document.set_trailing("");
        }

        Ok(Self {
            document,
            file_name,
        })
    }

    /// Sets `key` in the entry of `server`, or else in `[security]`.
    pub fn set(
        &mut self,
        server: Option<&str>,
        key: &str,
        value: &Value,
    ) -> Result<(), ConfigError> {
        let Some(section) = self.section(server) else {
            return Err(self.shape_error(key));
        };
        set_value(section, key, value);
        Ok(())
    }

    /// Adds `item` to the list at `key`, unless the list has it already.
    pub fn add_item(
        &mut self,
        server: Option<&str>,
        key: &str,
        item: &str,
    ) -> Result<(), ConfigError> {
        let Some(section) = self.section(server) else {
            return Err(self.shape_error(key));
        };
        let Some(array) = child_array(section, key) else {
            return Err(self.shape_error(key));
        };
        toml_values::push_if_missing(array, &item.into());
        Ok(())
    }

    /// Removes `item` from the list at `key`, if it is there.
    pub fn remove_item(&mut self, server: Option<&str>, key: &str, item: &str) {
        if let Some(section) = self.section(server)
            && let Some(array) = section.get_mut(key).and_then(Item::as_array_mut)
        {
            toml_values::remove(array, item);
        }
    }

    /// Sets `extends` to `base`, but only if the key is missing or names `replaces`.
    pub fn set_extends(&mut self, base: &str, replaces: Option<&str>) {
        let current = self.document.get("extends");
        if current.is_none_or(|current| current.as_str() == replaces) {
            set_value(self.document.as_table_mut(), "extends", &base.into());
        }
    }

    /// Adds a server. An existing entry of the same name keeps its grants, and is started in the
    /// way that the new `entry` says.
    pub fn put_server(&mut self, entry: &Map<String, Value>) -> Result<(), ConfigError> {
        let name = entry
            .get("name")
            .and_then(Value::as_str)
            .unwrap_or_default();
        let Some(section) = self.server_entry(name) else {
            return Err(self.shape_error("servers"));
        };

        for key in LAUNCH_KEYS {
            if !entry.contains_key(key) {
                section.remove(key);
            }
        }
        for (key, value) in entry {
            set_value(section, key, value);
        }
        Ok(())
    }

    /// Appends a rule, unless the config has an equal one already.
    pub fn put_rule(&mut self, rule: &Value) -> Result<(), ConfigError> {
        let no_rules = Item::ArrayOfTables(ArrayOfTables::new());
        let rules = self.document.entry("rules").or_insert(no_rules);
        let Some(table) = find_or_append_table(rules, |table| equals_rule(table, rule)) else {
            return Err(self.shape_error("rules"));
        };

        if let Some(members) = rule.as_object() {
            for (key, value) in members {
                set_value(table, key, value);
            }
        }
        Ok(())
    }

    /// Removes every rule that is equal to `rule`.
    pub fn remove_rule(&mut self, rule: &Value) {
        match self.document.get_mut("rules") {
            Some(Item::ArrayOfTables(tables)) => tables.retain(|table| !equals_rule(table, rule)),
            Some(Item::Value(toml_edit::Value::Array(array))) => {
                array.retain(|item| match item.as_inline_table() {
                    Some(table) => !equals_rule(table, rule),
                    None => true,
                });
            }
            _ => {}
        }
    }

    /// The text of the config with all edits so far.
    pub fn text(&self) -> String {
        self.document.to_string()
    }

    /// The entry of `server`, or else `[security]`. Returns `None` if the config has a value of
    /// another type in its place.
    fn section(&mut self, server: Option<&str>) -> Option<&mut dyn TableLike> {
        match server {
            Some(name) => self.server_entry(name),
            None => child_table(self.document.as_table_mut(), "security"),
        }
    }

    fn server_entry(&mut self, name: &str) -> Option<&mut dyn TableLike> {
        // An inline table cannot hold `[[mcp.servers]]`.
        let no_servers = if self.document.get("mcp").is_some_and(Item::is_inline_table) {
            Item::Value(Array::new().into())
        } else {
            Item::ArrayOfTables(ArrayOfTables::new())
        };
        let mcp = child_table(self.document.as_table_mut(), "mcp")?;
        let servers = mcp.entry("servers").or_insert(no_servers);

        let entry = find_or_append_table(servers, |entry| {
            entry.get("name").and_then(Item::as_str) == Some(name)
        })?;
        entry.entry("name").or_insert(toml_edit::value(name));
        Some(entry)
    }

    fn shape_error(&self, key: &str) -> ConfigError {
        ConfigError(format!(
            "{}: `{key}` has a shape that cannot be added to; see `ravenclaws policy check`",
            self.file_name
        ))
    }
}

/// The first table in `list` that matches, or else a new table at its end. The list may be an array
/// of tables or an inline array. Returns `None` if it is neither.
fn find_or_append_table(
    list: &mut Item,
    is_match: impl Fn(&dyn TableLike) -> bool,
) -> Option<&mut dyn TableLike> {
    if let Item::ArrayOfTables(tables) = list {
        let found = tables.iter().position(|table| is_match(table));
        let index = found.unwrap_or(tables.len());
        if found.is_none() {
            tables.push(Table::new());
        }
        return Some(tables.get_mut(index)?);
    }

    let array = list.as_array_mut()?;
    let found = array
        .iter()
        .position(|item| item.as_inline_table().is_some_and(|table| is_match(table)));
    let index = found.unwrap_or(array.len());
    if found.is_none() {
        toml_values::push(array, InlineTable::new().into());
    }
    Some(array.get_mut(index)?.as_inline_table_mut()?)
}

/// Whether `table` has exactly the members of `rule`. Only strings are compared as equal.
fn equals_rule(table: &dyn TableLike, rule: &Value) -> bool {
    let Some(members) = rule.as_object() else {
        return false;
    };
    members.len() == table.len()
        && table
            .iter()
            .all(|(key, item)| item.as_str().is_some_and(|text| rule[key] == text))
}
