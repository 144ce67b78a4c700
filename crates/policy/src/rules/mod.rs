//! The user's `[[rules]]`: when one applies to a call, and what it then decides.
//!
//! Of the rules that apply, the strictest decides, whatever their order. Doubt about an argument
//! always counts against the call: an allow rule does not apply, and an ask or deny rule does.

mod facts;
mod index;
mod matcher;
mod sql;
mod when;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use facts::CallFacts;
pub use index::Rules;
use ravenclaws_protocol::text::{quoted, truncate};
use ravenclaws_protocol::{Decision, DecisionSource, Effect, Principal};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use when::{Evaluation, OnDoubt, When};

use crate::pattern::wildcard_matches;

/// How much of a rule's `when` a message quotes.
const MAX_QUOTED_CONDITION_LEN: usize = 400;

// One `[[rules]]` entry. Doc comments on it and its fields become part of the config's JSON Schema.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: Option<String>,
    pub tool: String,
    pub effect: Effect,
    #[serde(skip_serializing_if = "Option::is_none")]
    principal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<String>,
    /// Groups whose members it spares.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    except_groups: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    annotations: Annotations,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(
        feature = "schema",
        schemars(with = "Option<serde_json::Map<String, Value>>")
    )]
    when: Option<Condition>,
    /// The rule's index among the policy's rules, once it is one of them.
    #[serde(skip)]
    index: Option<usize>,
}

impl Rule {
    /// Whether the rule depends on anything but the tool's name.
    pub fn is_conditional(&self) -> bool {
        self.principal.is_some()
            || self.group.is_some()
            || !self.except_groups.is_empty()
            || self.reads_call()
    }

    /// Whether the rule's `principal`, `group` and `except_groups` let it apply to `principal`.
    pub fn applies_to(&self, principal: &Principal) -> bool {
        if let Some(pattern) = &self.principal
            && !wildcard_matches(pattern, &principal.name)
        {
            return false;
        }
        if let Some(pattern) = &self.group
            && !is_in_group(principal, pattern)
        {
            return false;
        }
        !self
            .except_groups
            .iter()
            .any(|pattern| is_in_group(principal, pattern))
    }

    /// Whether the rule reads a call's arguments or its tool's annotations.
    pub fn reads_call(&self) -> bool {
        self.when.is_some() || self.reads_annotations()
    }

    pub fn reads_annotations(&self) -> bool {
        !self.annotations.is_empty()
    }

    /// Whether any server could have its tools allowed by this rule, just by annotating them.
    pub fn trusts_any_servers_annotations(&self) -> bool {
        self.effect == Effect::Allow
            && self.reads_annotations()
            && self.when.is_none()
            && self.tool.starts_with('*')
    }

    /// Calls `visit` with the text of each `within` matcher, and with a slot in which the config's
    /// reader puts the absolute path that the text stands for.
    pub fn visit_paths(&mut self, visit: &mut dyn FnMut(&str, &mut Option<PathBuf>)) {
        if let Some(condition) = &mut self.when {
            condition.parsed.visit_paths(visit);
        }
    }

    /// Tests the rule's `annotations` and `when`, but not its tool or its principal.
    ///
    /// Without `facts`, a rule that reads the call does not match.
    fn match_call<'a>(&'a self, facts: Option<&'a CallFacts<'a>>) -> Option<RuleMatch<'a>> {
        let mut matched = RuleMatch {
            rule: self,
            doubtful_argument: None,
        };
        if !self.reads_call() {
            return Some(matched);
        }

        let facts = facts?;
        if !self.annotations_match(facts) {
            return None;
        }

        if let Some(condition) = &self.when {
            let on_doubt = match self.effect {
                Effect::Allow => OnDoubt::Fail,
                Effect::Ask | Effect::Deny => OnDoubt::Hold,
            };
            let evaluation = Evaluation::new(facts);
            if !condition.parsed.holds(&evaluation, on_doubt) {
                return None;
            }
            matched.doubtful_argument = evaluation.doubtful_argument();
        }
        Some(matched)
    }

    fn annotations_match(&self, facts: &CallFacts<'_>) -> bool {
        if self.annotations.is_empty() {
            return true;
        }
        let annotations = facts.annotations();
        self.annotations
            .iter()
            .all(|(hint, wanted)| hint.value_in(&annotations) == *wanted)
    }

    /// The fix for a call that this allow rule's `when` did not cover.
    fn advice(&self) -> Option<String> {
        let condition = self.when.as_ref()?.excerpt();
        Some(format!(
            "a rule allows it only when {condition}; call it so, or widen that rule"
        ))
    }

    fn source(&self) -> DecisionSource {
        let name = match &self.name {
            Some(name) => name.clone(),
            None => format!("rules: {}", self.tool),
        };
        DecisionSource::Rule {
            name,
            index: self.index,
        }
    }

    /// The fix for a call that this rule denies or asks about.
    fn fix(&self) -> String {
        let alternative = if self.when.is_some() {
            "call it with other arguments, or "
        } else {
            ""
        };
        format!(
            "{alternative}change or remove the [[rules]] entry with tool = {}",
            quoted(&self.tool)
        )
    }
}

fn is_in_group(principal: &Principal, pattern: &str) -> bool {
    principal
        .groups
        .iter()
        .any(|group| wildcard_matches(pattern, group))
}

/// A rule that applies to a call.
pub(crate) struct RuleMatch<'a> {
    rule: &'a Rule,
    /// The last argument that the rule found missing or mistyped.
    doubtful_argument: Option<&'a str>,
}

impl RuleMatch<'_> {
    /// The rule's decision on a call of the tool that clients know as `tool`.
    pub(crate) fn decision(&self, tool: &str) -> Decision {
        let rule = self.rule;
        let source = rule.source();
        match rule.effect {
            Effect::Allow if rule.is_conditional() => {
                Decision::allow(source, "a rule allows this call")
            }
            Effect::Allow => Decision::allow(source, "a rule allows this tool"),
            Effect::Ask => {
                let reason = format!("a rule asks before `{tool}` runs{}", self.circumstances());
                Decision::ask(source, reason, rule.fix())
            }
            Effect::Deny => {
                let reason = format!("a rule denies `{tool}`{}", self.circumstances());
                Decision::deny(source, reason, rule.fix())
            }
        }
    }

    /// The end of a reason, which says what made the rule apply.
    fn circumstances(&self) -> String {
        let rule = self.rule;
        let mut text = String::new();
        if let Some(pattern) = &rule.principal {
            text += &format!(" for the principal {}", quoted(pattern));
        }
        if let Some(pattern) = &rule.group {
            text += &format!(" for the group {}", quoted(pattern));
        }
        if !rule.except_groups.is_empty() {
            text += &format!(" outside the groups {:?}", rule.except_groups);
        }
        if rule.reads_annotations() {
            text += &format!(" as a tool with {}", json!(rule.annotations));
        }
        if let Some(condition) = &rule.when {
            text += &format!(" when {}", condition.excerpt());
        }
        if let Some(name) = self.doubtful_argument {
            text += &format!(", and `{name}` is missing or is not of the kind that the rule reads");
        }
        text
    }
}

/// The values that a tool's annotations must have.
pub type Annotations = BTreeMap<Hint, bool>;

// One of MCP's tool annotations. A doc comment here would become part of the config's JSON Schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum Hint {
    #[serde(rename = "readOnlyHint")]
    ReadOnly,
    #[serde(rename = "destructiveHint")]
    Destructive,
    #[serde(rename = "idempotentHint")]
    Idempotent,
    #[serde(rename = "openWorldHint")]
    OpenWorld,
}

impl Hint {
    /// The hint's value for a tool with these annotations.
    fn value_in(self, annotations: &Value) -> bool {
        if let Value::String(key) = json!(self)
            && let Some(declared) = annotations[key.as_str()].as_bool()
        {
            return declared;
        }

        // Where a tool declares nothing, MCP's defaults assume the worst.
        match self {
            Self::ReadOnly | Self::Idempotent => false,
            Self::Destructive => !Self::ReadOnly.value_in(annotations),
            Self::OpenWorld => true,
        }
    }
}

/// A `when` table. It is serialised and quoted as the user wrote it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Condition {
    written: Value,
    parsed: When,
}

impl Condition {
    /// Whether the condition holds for a call beyond doubt, as that of an allow rule must.
    pub(crate) fn surely_holds(&self, facts: &CallFacts<'_>) -> bool {
        self.parsed.holds(&Evaluation::new(facts), OnDoubt::Fail)
    }

    /// The condition as JSON, shortened to fit in a message.
    fn excerpt(&self) -> String {
        truncate(&self.written.to_string(), MAX_QUOTED_CONDITION_LEN).to_string()
    }
}

impl TryFrom<Value> for Condition {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        let parsed = When::parse(&written)?;
        Ok(Self { written, parsed })
    }
}

impl From<Condition> for Value {
    fn from(condition: Condition) -> Self {
        condition.written
    }
}
