//! Describes a tool as a TypeScript signature.
//!
//! Schemas come from servers, and may be huge or refer to themselves, so the depth and the length
//! of what is written are limited.

use ravenclaws_protocol::text::{quoted, truncate};
use ravenclaws_protocol::wire::resolve_reference;
use serde_json::{Map, Value, json};

use super::definition_of;
use crate::catalog::CatalogEntry;

const MAX_TOOL_DESCRIPTION_BYTES: usize = 600;
const MAX_MEMBER_DESCRIPTION_BYTES: usize = 160;
/// An object type gets no further member once it is longer than this.
const MAX_MEMBERS_BYTES: usize = 2000;
/// The type of a tool's arguments, or of its result, is cut to this length.
const MAX_TYPE_BYTES: usize = 2 * MAX_MEMBERS_BYTES;
/// A type that is nested deeper is written as `any`.
const MAX_DEPTH: usize = 4;
const MAX_UNION_OPTIONS: usize = 12;

/// A comment line that describes the tool, and a line that shows how a snippet calls it.
pub(super) fn signature(tool: &CatalogEntry) -> String {
    let definition = definition_of(tool);

    let access = if tool.is_read_only() {
        "inspecting"
    } else {
        "needs `run`"
    };
    let description = definition["description"].as_str().unwrap_or_default();
    let description = truncate(description, MAX_TOOL_DESCRIPTION_BYTES).replace('\n', " ");

    let accessor = if is_identifier(&tool.name) {
        format!(".{}", tool.name)
    } else {
        format!("[{}]", quoted(&tool.name))
    };
    let arguments = root_type(&definition["inputSchema"]);
    let result = match definition.get("outputSchema") {
        Some(schema) => root_type(schema),
        None => "string".into(),
    };

    format!("// ({access}) {description}\ntools{accessor}({arguments}): Promise<{result}>")
}

fn root_type(schema: &Value) -> String {
    truncate(&type_of(schema, schema, 0), MAX_TYPE_BYTES).to_owned()
}

/// The TypeScript type for `schema`, whose references are resolved against `root`.
fn type_of(schema: &Value, root: &Value, depth: usize) -> String {
    if depth > MAX_DEPTH {
        return "any".into();
    }
    let nested_type = |nested: &Value| type_of(nested, root, depth + 1);

    if let Some(target) = resolve_reference(root, &schema["$ref"]) {
        return nested_type(target);
    }
    if let Some(values) = schema["enum"].as_array() {
        return union_of(values, Value::to_string);
    }
    if let Some(options) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        return union_of(options, nested_type);
    }
    if let Some(names) = schema["type"].as_array() {
        return union_of(names, |name| nested_type(&json!({"type": name.as_str()})));
    }
    if let Some(properties) = schema["properties"].as_object() {
        return object_type(schema, properties, root, depth);
    }

    match schema["type"].as_str() {
        Some("array") => format!("Array<{}>", nested_type(&schema["items"])),
        Some("integer") => "number".into(),
        Some(name) => name.into(),
        None => "any".into(),
    }
}

fn union_of(options: &[Value], describe: impl Fn(&Value) -> String) -> String {
    let types: Vec<String> = options
        .iter()
        .take(MAX_UNION_OPTIONS)
        .map(describe)
        .collect();
    types.join(" | ")
}

/// Writes a type such as `{path: string, limit?: number}`. Only the members of the outermost
/// object have their descriptions.
fn object_type(
    schema: &Value,
    properties: &Map<String, Value>,
    root: &Value,
    depth: usize,
) -> String {
    let mut members = String::new();
    for (name, member) in properties {
        if members.len() > MAX_MEMBERS_BYTES {
            break;
        }
        if !members.is_empty() {
            members.push_str(", ");
        }

        if is_identifier(name) {
            members.push_str(name);
        } else {
            members.push_str(&quoted(name));
        }
        if !is_required(schema, name) {
            members.push('?');
        }
        members.push_str(": ");
        members.push_str(&type_of(member, root, depth + 1));

        if depth == 0
            && let Some(description) = member["description"].as_str()
        {
            let description = truncate(description, MAX_MEMBER_DESCRIPTION_BYTES);
            members.push_str(&format!(" /* {description} */"));
        }
    }
    format!("{{{members}}}")
}

fn is_required(schema: &Value, name: &str) -> bool {
    schema["required"]
        .as_array()
        .is_some_and(|names| names.iter().any(|required| required == name))
}

/// Whether JavaScript accepts `name` without quotes.
fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
