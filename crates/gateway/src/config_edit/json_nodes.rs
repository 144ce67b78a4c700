//! Finds and builds nodes in the syntax tree of a JSON file that may have comments.

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;

/// Converts a value to the form in which the syntax tree accepts it.
pub(super) fn from_json(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(from_json).collect()),
        Value::Object(members) => {
            let members = members
                .iter()
                .map(|(key, member)| (key.clone(), from_json(member)));
            CstInputValue::Object(members.collect())
        }
    }
}

/// The object that `keys` lead to. Missing objects are created on the way. Returns `None` if a key
/// leads to a value that is not an object.
pub(super) fn object_at(root: &CstRootNode, keys: &[String]) -> Option<CstObject> {
    let mut object = root.object_value_or_create()?;
    for key in keys {
        object = object.object_value_or_create(key)?;
    }
    Some(object)
}
