//! One of our own configs, while it is changed.

use ravenclaws_config::ConfigError;
use serde_json::{Map, Value};
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, TableLike};

use super::{Revision, values};

#[derive(Default)]
pub struct Draft {
    document: DocumentMut,
    name: String,
}

fn misshapen(name: &str, key: &str) -> ConfigError {
    ConfigError(format!(
        "{name}: `{key}` has a shape that cannot be added to; see `ravenclaws policy check`"
    ))
}

/// The table at `key`, which is made if it is missing. One that holds only other tables gets no heading.
pub(super) fn table_in<'a>(
    parent: &'a mut dyn TableLike,
    key: &str,
) -> Option<&'a mut dyn TableLike> {
    if !parent.contains_key(key) {
        let mut table = Table::new();
        table.set_implicit(true);
        parent.insert(key, Item::Table(table));
    }
    parent.get_mut(key)?.as_table_like_mut()
}

/// A comment after the old value stays.
pub(super) fn set_in(table: &mut dyn TableLike, key: &str, value: &Value) {
    let mut new = values::toml(value);
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *new.decor_mut() = old.decor().clone();
            *old = new;
        }
        None => drop(table.insert(key, Item::Value(new))),
    }
}

/// Adds to the list at `key` what it lacks.
pub(super) fn add_in(table: &mut dyn TableLike, key: &str, item: &Value) -> Option<()> {
    let list = table
        .entry(key)
        .or_insert(Item::Value(Array::new().into()))
        .as_array_mut()?;
    if !list.iter().any(|listed| values::is_same(listed, item)) {
        values::push(list, values::toml(item));
    }
    Some(())
}

/// The first table in the list at `key` that `is_meant`, or else a new one at its end.
fn member_in<'a>(
    parent: &'a mut dyn TableLike,
    (key, is_inline): (&str, bool),
    is_meant: impl Fn(&dyn TableLike) -> bool,
) -> Option<&'a mut dyn TableLike> {
    let empty = if is_inline {
        Item::Value(Array::new().into())
    } else {
        Item::ArrayOfTables(ArrayOfTables::new())
    };
    match parent.entry(key).or_insert(empty) {
        Item::ArrayOfTables(tables) => {
            let found = tables.iter().position(|table| is_meant(table));
            found.is_none().then(|| tables.push(Table::new()));
            Some(tables.get_mut(found.unwrap_or(tables.len() - 1))?)
        }
        other => {
            let list = other.as_array_mut()?;
            let found = list
                .iter()
                .position(|item| item.as_inline_table().is_some_and(|table| is_meant(table)));
            found
                .is_none()
                .then(|| values::push(list, InlineTable::new().into()));
            Some(
                list.get_mut(found.unwrap_or(list.len() - 1))?
                    .as_inline_table_mut()?,
            )
        }
    }
}

fn is_rule(table: &dyn TableLike, rule: &Value) -> bool {
    rule.as_object()
        .is_some_and(|members| members.len() == table.len())
        && table
            .iter()
            .all(|(key, item)| item.as_str().is_some_and(|text| rule[key] == text))
}

impl Draft {
    pub fn of(revision: &Revision) -> Result<Self, ConfigError> {
        let name = revision.path.display().to_string();
        let mut document: DocumentMut = revision
            .text
            .parse()
            .map_err(|error| ConfigError(format!("{name}: {error}")))?;
        // In a file of comments alone, they would end up after all that is added.
        if document.is_empty() && !revision.text.trim().is_empty() {
            document
                .decor_mut()
                .set_prefix(format!("{}\n\n", revision.text.trim_end()));
            document.set_trailing("");
        }
        Ok(Self { document, name })
    }

    /// The entry of a server, or else `[security]`.
    fn section(&mut self, server: Option<&str>) -> Option<&mut dyn TableLike> {
        let Some(name) = server else {
            return table_in(self.document.as_table_mut(), "security");
        };
        let is_inline = self.document.get("mcp").is_some_and(Item::is_inline_table);
        let is_it = |entry: &dyn TableLike| entry.get("name").and_then(Item::as_str) == Some(name);
        let entry = member_in(
            table_in(self.document.as_table_mut(), "mcp")?,
            ("servers", is_inline),
            is_it,
        )?;
        entry.entry("name").or_insert(toml_edit::value(name));
        Some(entry)
    }

    /// Sets `key` in the entry of a server, or else in `[security]`.
    pub fn set(
        &mut self,
        server: Option<&str>,
        key: &str,
        value: &Value,
    ) -> Result<(), ConfigError> {
        let done = self
            .section(server)
            .map(|section| set_in(section, key, value));
        done.ok_or_else(|| misshapen(&self.name, key))
    }

    /// Adds to a list there.
    pub fn add(&mut self, server: Option<&str>, key: &str, item: &str) -> Result<(), ConfigError> {
        let done = self
            .section(server)
            .and_then(|section| add_in(section, key, &item.into()));
        done.ok_or_else(|| misshapen(&self.name, key))
    }

    /// Takes from a list there.
    pub fn remove(&mut self, server: Option<&str>, key: &str, item: &str) {
        let list = self
            .section(server)
            .and_then(|section| section.get_mut(key)?.as_array_mut());
        list.into_iter().for_each(|list| values::remove(list, item));
    }

    /// Only if what it extends now is what that `replaces`.
    pub fn extend(&mut self, other: &str, replaces: Option<&str>) {
        if self
            .document
            .get("extends")
            .is_none_or(|now| now.as_str() == replaces)
        {
            set_in(self.document.as_table_mut(), "extends", &other.into());
        }
    }

    /// An entry of the same name is started in the new way, and keeps its grants.
    pub fn put_server(&mut self, entry: &Map<String, Value>) -> Result<(), ConfigError> {
        const WAY: [&str; 8] = [
            "command",
            "args",
            "env",
            "env_file",
            "cwd",
            "url",
            "transport",
            "headers",
        ];
        let name = entry
            .get("name")
            .and_then(Value::as_str)
            .unwrap_or_default();
        let done = self.section(Some(name)).map(|section| {
            WAY.iter()
                .filter(|key| !entry.contains_key(**key))
                .for_each(|key| drop(section.remove(key)));
            entry
                .iter()
                .for_each(|(key, value)| set_in(section, key, value));
        });
        done.ok_or_else(|| misshapen(&self.name, "servers"))
    }

    /// Unless it has that rule already.
    pub fn put_rule(&mut self, rule: &Value) -> Result<(), ConfigError> {
        let table = member_in(self.document.as_table_mut(), ("rules", false), |table| {
            is_rule(table, rule)
        });
        let members = rule.as_object().into_iter().flatten();
        let done = table.map(|table| members.for_each(|(key, value)| set_in(table, key, value)));
        done.ok_or_else(|| misshapen(&self.name, "rules"))
    }

    pub fn remove_rule(&mut self, rule: &Value) {
        match self.document.get_mut("rules") {
            Some(Item::ArrayOfTables(tables)) => tables.retain(|table| !is_rule(table, rule)),
            Some(Item::Value(toml_edit::Value::Array(list))) => {
                list.retain(|item| {
                    item.as_inline_table()
                        .is_none_or(|table| !is_rule(table, rule))
                });
            }
            _ => {}
        }
    }

    pub fn text(&self) -> String {
        self.document.to_string()
    }
}
