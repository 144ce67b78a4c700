//! Merges settings and evaluates permissions in the way that OpenCode does.
//!
//! Rules are a table whose keys are patterns for permissions. Each value is an action, or a table
//! from patterns for the tool's input to actions. At both levels the last match decides.

use ravenclaws_policy::pattern::wildcard_matches;
use serde_json::{Value, json};

/// The names in the older `tools` table that stand for the `edit` permission.
const EDITING_TOOLS: [&str; 3] = ["write", "edit", "patch"];

/// The rule that decides about a permission.
pub(super) struct DecidingRule<'a> {
    pub key: &'a str,
    /// Whether the rule denies every use, whatever the tool's input is.
    pub denies_all: bool,
}

/// Merges `layers`, of which the weakest is first. The result's `permission` is always a table, and
/// includes what the older `tools` table says.
pub(super) fn merge<'a>(layers: impl IntoIterator<Item = &'a Value>) -> Value {
    let mut merged = json!({});
    for layer in layers {
        if !layer.is_object() {
            continue;
        }
        let mut layer = layer.clone();
        if layer["permission"].is_string() {
            layer["permission"] = as_rule_table(&layer["permission"]);
        }
        deep_merge(&mut merged, layer);
    }
    merged["permission"] = effective_rules(&merged);
    merged
}

/// Lays `upper` over `lower`. A key that both have keeps its position in `lower`.
fn deep_merge(lower: &mut Value, upper: Value) {
    match (lower, upper) {
        (Value::Object(lower), Value::Object(upper)) => {
            for (key, value) in upper {
                deep_merge(lower.entry(key).or_insert(Value::Null), value);
            }
        }
        (lower, upper) => *lower = upper,
    }
}

/// Returns `rules` as a table. A single action stands for every key.
pub(super) fn as_rule_table(rules: &Value) -> Value {
    match rules {
        Value::Object(_) => rules.clone(),
        Value::String(_) => json!({"*": rules}),
        _ => json!({}),
    }
}

/// The `permission` of a config or of an agent, laid over its older `tools` table.
fn effective_rules(settings: &Value) -> Value {
    let mut rules = json!({});
    if let Some(tools) = settings["tools"].as_object() {
        for (tool, is_enabled) in tools {
            let permission = if EDITING_TOOLS.contains(&tool.as_str()) {
                "edit"
            } else {
                tool
            };
            let action = if *is_enabled == false {
                "deny"
            } else {
                "allow"
            };
            rules[permission] = action.into();
        }
    }
    deep_merge(&mut rules, as_rule_table(&settings["permission"]));
    rules
}

/// Finds the last rule that lets some use of `permission` through, or that denies every use.
pub(super) fn deciding_rule<'a>(rules: &'a Value, permission: &str) -> Option<DecidingRule<'a>> {
    for (key, actions) in rules.as_object()?.iter().rev() {
        if !wildcard_matches(&key.replace('?', "*"), permission) {
            continue;
        }

        // A denial of only some inputs leaves the other inputs to the earlier rules.
        let actions = as_rule_table(actions);
        for (input, action) in actions.as_object()?.iter().rev() {
            let is_denial = action == "deny";
            if !is_denial || input == "*" {
                return Some(DecidingRule {
                    key,
                    denies_all: is_denial,
                });
            }
        }
    }
    None
}

/// Whether an agent is enabled, and its own rules let some use of `permission` through.
pub(super) fn agent_grants(agent: &Value, permission: &str) -> bool {
    if agent["disable"] == true {
        return false;
    }
    let rules = effective_rules(agent);
    deciding_rule(&rules, permission).is_some_and(|rule| !rule.denies_all)
}
