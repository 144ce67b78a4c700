//! The tool definitions that the model is given, with schemas that both model APIs accept.

use std::collections::BTreeMap;

use ravenclaws_gateway::catalog::CatalogEntry;
use ravenclaws_gateway::pipeline;
use ravenclaws_gateway::pipeline::Gate;
use ravenclaws_protocol::ListKind;
use ravenclaws_protocol::wire::resolve_reference;
use serde_json::{Value, json};

use super::turn::ModelTool;

/// The tool with which the model reads a skill. A client reads skills as resources, but a model can
/// only call tools.
pub const READ_SKILL: &str = "read_skill";

/// The keywords that are removed from the top level of a schema.
const UNSUPPORTED_KEYWORDS: [&str; 6] = ["$schema", "anyOf", "oneOf", "allOf", "not", "enum"];
const BRANCH_KEYWORDS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
const MAX_BRANCHES: usize = 64;

/// The tools in the catalog, followed by [`READ_SKILL`] if there are skills to read.
pub async fn tool_definitions(gate: &Gate) -> Vec<ModelTool> {
    let catalog = gate.servers.catalog().await;
    let mut tools: Vec<ModelTool> = catalog
        .listed()
        .iter()
        .map(|entry| catalog_tool(entry))
        .collect();

    if pipeline::lists_builtin(gate, ListKind::Resources)
        && catalog.find(READ_SKILL).is_none()
        && let Some(tool) = read_skill_tool(gate)
    {
        tools.push(tool);
    }
    tools
}

fn catalog_tool(entry: &CatalogEntry) -> ModelTool {
    let definition: Value = serde_json::from_str(&entry.definition).unwrap_or_default();
    let description = definition["description"].as_str().unwrap_or_default();
    ModelTool {
        name: entry.name.clone(),
        description: description.to_owned(),
        schema: flatten_schema(&definition["inputSchema"]),
    }
}

/// Returns `None` if there are no skills.
fn read_skill_tool(gate: &Gate) -> Option<ModelTool> {
    let skills = gate.planner.skills();
    if skills.is_empty() {
        return None;
    }

    let mut description = String::from(
        "Reads a skill, when one fits the task; or as NAME/PATH, a file that it mentions.",
    );
    for skill in &skills {
        description.push_str(&format!("\n{}: {}", skill.name, skill.description));
    }

    Some(ModelTool {
        name: READ_SKILL.into(),
        description,
        schema: json!({
            "type": "object",
            "properties": {"name": {"type": "string"}},
            "required": ["name"],
        }),
    })
}

/// Both APIs want a plain object at the top of a schema, so the properties of its branches move
/// there. The pipeline still checks each call against the whole schema.
fn flatten_schema(schema: &Value) -> Value {
    let mut flat = schema.as_object().cloned().unwrap_or_default();
    flat.retain(|keyword, _| !UNSUPPORTED_KEYWORDS.contains(&keyword.as_str()));
    flat.insert("type".into(), "object".into());

    let mut properties = schema["properties"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    for (name, alternatives) in branch_properties(schema) {
        if properties.contains_key(name) {
            continue;
        }
        let property = match alternatives[..] {
            [only] => only.clone(),
            _ => json!({"anyOf": alternatives}),
        };
        properties.insert(name.to_owned(), property);
    }

    flat.insert("properties".into(), properties.into());
    flat.into()
}

/// For each property of the top-level branches, the distinct schemas that the branches give it.
fn branch_properties(schema: &Value) -> BTreeMap<&str, Vec<&Value>> {
    let branches = BRANCH_KEYWORDS
        .into_iter()
        .filter_map(|keyword| schema[keyword].as_array())
        .flatten();

    let mut found: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
    for branch in branches.take(MAX_BRANCHES) {
        let branch = resolve_reference(schema, &branch["$ref"]).unwrap_or(branch);
        let Some(properties) = branch["properties"].as_object() else {
            continue;
        };
        for (name, property) in properties {
            let alternatives = found.entry(name).or_default();
            if !alternatives.contains(&property) {
                alternatives.push(property);
            }
        }
    }
    found
}
