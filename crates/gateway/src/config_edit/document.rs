//! A client's config, in JSON with comments or in TOML, while it is changed. A member is named by the keys that lead to it.

use jsonc_parser::cst::{CstObject, CstRootNode};
use ravenclaws_config::ConfigError;
use ravenclaws_config::foreign::{Syntax, at, json_options};
use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::draft::{add_in, set_in, table_in};
use super::{Revision, values};

enum Tree {
    Json(CstRootNode),
    Toml(DocumentMut),
}

pub struct Document {
    tree: Tree,
    name: String,
    /// What it held when it was read.
    pub value: Value,
    /// Those that stood above the TOML tables that were removed.
    comments: String,
}

pub(super) fn object_at(root: &CstRootNode, keys: &[String]) -> Option<CstObject> {
    keys.iter()
        .try_fold(root.object_value_or_create()?, |object, key| {
            object.object_value_or_create(key)
        })
}

pub(super) fn table_at<'a>(
    root: &'a mut DocumentMut,
    keys: &[String],
) -> Option<&'a mut dyn TableLike> {
    keys.iter()
        .try_fold(root.as_table_mut() as &mut dyn TableLike, |table, key| {
            table_in(table, key)
        })
}

/// The lines with comments above the header of a table, and above those of the tables in it.
pub(super) fn comments_above(item: &Item) -> Vec<String> {
    let Some(table) = item.as_table() else {
        return Vec::new();
    };
    let own = table
        .decor()
        .prefix()
        .and_then(|raw| raw.as_str())
        .filter(|text| text.contains('#'));
    own.map(String::from)
        .into_iter()
        .chain(table.iter().flat_map(|(_, inner)| comments_above(inner)))
        .collect()
}

impl Document {
    pub fn of(Revision { path, text, .. }: &Revision) -> Result<Self, ConfigError> {
        let (name, syntax) = (path.display().to_string(), Syntax::of(path, text));
        let value = syntax.parse(text, &name)?;
        let tree = match syntax {
            Syntax::Toml => text
                .parse()
                .map(Tree::Toml)
                .map_err(|error| error.to_string()),
            _ => CstRootNode::parse(text, &json_options())
                .map(Tree::Json)
                .map_err(|error| error.to_string()),
        };
        Ok(Self {
            tree: tree.map_err(|why| ConfigError(format!("{name}: {why}")))?,
            name,
            value,
            comments: String::new(),
        })
    }

    fn misshapen(&self, keys: &[String]) -> ConfigError {
        ConfigError(format!(
            "{}: `{}` is not of the shape that its client uses; mend it",
            self.name,
            keys.join(".")
        ))
    }

    /// Null removes the member.
    pub fn set(&mut self, keys: &[String], value: &Value) -> Result<(), ConfigError> {
        let Some((key, parents)) = keys.split_last() else {
            return Ok(());
        };
        let done = match &mut self.tree {
            _ if value.is_null() && at(&self.value, keys).is_null() => Some(()),
            Tree::Json(root) => {
                object_at(root, parents).map(|object| match (object.get(key), value) {
                    (member, Value::Null) => member.into_iter().for_each(|member| member.remove()),
                    (Some(member), _) => member.set_value(values::jsonc(value)),
                    (None, _) => drop(object.append(key, values::jsonc(value))),
                })
            }
            Tree::Toml(root) => table_at(root, parents).map(|table| match value {
                Value::Null => self
                    .comments
                    .extend(table.remove(key).iter().flat_map(comments_above)),
                Value::Object(members) => {
                    let entry = Table::from_iter(
                        members
                            .iter()
                            .map(|(key, value)| (key, values::toml(value))),
                    );
                    table.insert(key, Item::Table(entry));
                }
                _ => set_in(table, key, value),
            }),
        };
        done.ok_or_else(|| self.misshapen(keys))
    }

    /// The place of a JSON member among those of its object.
    pub fn position(&self, keys: &[String]) -> Option<usize> {
        let (key, parents) = keys.split_last()?;
        let Tree::Json(_) = self.tree else {
            return None;
        };
        at(&self.value, parents)
            .as_object()?
            .keys()
            .position(|other| other == key)
    }

    /// Adds a member that is missing, in JSON at `position`.
    pub fn insert(
        &mut self,
        keys: &[String],
        value: &Value,
        position: usize,
    ) -> Result<(), ConfigError> {
        let (Tree::Json(root), Some((key, parents))) = (&self.tree, keys.split_last()) else {
            return self.set(keys, value);
        };
        let object = object_at(root, parents).ok_or_else(|| self.misshapen(keys))?;
        object.insert(
            position.min(object.properties().len()),
            key,
            values::jsonc(value),
        );
        Ok(())
    }

    /// Takes an item out of a list, if both are there.
    pub fn remove(&mut self, keys: &[String], item: &Value) {
        let Some(position) = at(&self.value, keys)
            .as_array()
            .and_then(|items| items.iter().position(|it| it == item))
        else {
            return;
        };
        let Some((key, parents)) = keys.split_last() else {
            return;
        };
        match &mut self.tree {
            Tree::Json(root) => {
                let list = object_at(root, parents).and_then(|object| object.array_value(key));
                if let Some(element) =
                    list.and_then(|list| list.elements().into_iter().nth(position))
                {
                    element.remove();
                }
            }
            Tree::Toml(root) => {
                if let Some(list) =
                    table_at(root, parents).and_then(|table| table.get_mut(key)?.as_array_mut())
                {
                    values::remove(list, item.as_str().unwrap_or_default());
                }
            }
        }
    }

    /// Adds an item to a list.
    pub fn add(&mut self, keys: &[String], item: &Value) -> Result<(), ConfigError> {
        let Some((key, parents)) = keys.split_last() else {
            return Ok(());
        };
        let done = match &mut self.tree {
            Tree::Json(root) => object_at(root, parents)
                .and_then(|object| object.array_value_or_create(key))
                .map(|list| drop(list.append(values::jsonc(item)))),
            Tree::Toml(root) => table_at(root, parents).and_then(|table| add_in(table, key, item)),
        };
        done.ok_or_else(|| self.misshapen(keys))
    }

    pub fn text(&self) -> String {
        match &self.tree {
            Tree::Json(root) => root.to_string(),
            Tree::Toml(root) => root.to_string() + &self.comments,
        }
    }
}
