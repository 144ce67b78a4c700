//! `[[rules]]`: the entry, and which one speaks for a call.

mod index;
mod matcher;
mod sql;
mod when;

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::path::PathBuf;

pub use index::Rules;
use matcher::Resolve;
use ravenclaws_protocol::text::{quoted, truncate};
use ravenclaws_protocol::{Decision, DecisionSource, Effect, Principal, Raw};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use when::{Look, When};

use super::pattern::wildcard;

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
    /// Among the policy's rules, once it is one of them.
    #[serde(skip)]
    place: Option<usize>,
}

pub type Annotations = BTreeMap<Hint, bool>;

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
    /// Where a tool says nothing, MCP's defaults assume the worst.
    fn of(self, annotations: &Value) -> bool {
        let said = serde_json::json!(self)
            .as_str()
            .and_then(|name| annotations[name].as_bool());
        said.unwrap_or_else(|| match self {
            Self::ReadOnly | Self::Idempotent => false,
            Self::Destructive => !Self::ReadOnly.of(annotations),
            Self::OpenWorld => true,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Condition {
    written: Value,
    when: When,
}

impl Condition {
    /// Whether it holds for a call beyond doubt, as the condition of an allow rule must.
    pub(super) fn surely_holds(&self, facts: &Facts<'_>) -> bool {
        let look = Look {
            arguments: facts.arguments(),
            resolve: facts.resolve,
            doubt: Cell::new(None),
        };
        self.when.holds(&look, false)
    }
}

impl TryFrom<Value> for Condition {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        When::parse(&written).map(|when| Self { written, when })
    }
}

impl From<Condition> for Value {
    fn from(condition: Condition) -> Self {
        condition.written
    }
}

/// What the conditions of rules can read of a call. Nothing is parsed or resolved until one asks for it.
pub struct Facts<'a> {
    raw: &'a Raw,
    arguments: OnceCell<Value>,
    annotations: &'a dyn Fn() -> Value,
    resolve: Resolve<'a>,
}

impl<'a> Facts<'a> {
    pub fn new(raw: &'a Raw, annotations: &'a dyn Fn() -> Value, resolve: Resolve<'a>) -> Self {
        Self {
            raw,
            arguments: OnceCell::new(),
            annotations,
            resolve,
        }
    }

    fn arguments(&self) -> &Value {
        self.arguments
            .get_or_init(|| ravenclaws_protocol::wire::value_of(self.raw))
    }
}

impl Rule {
    pub fn is_conditional(&self) -> bool {
        self.principal.is_some()
            || self.group.is_some()
            || !self.except_groups.is_empty()
            || self.is_about_calls()
    }

    pub fn is_for(&self, who: &Principal) -> bool {
        let is_in = |pattern: &String| who.groups.iter().any(|group| wildcard(pattern, group));
        self.principal
            .as_ref()
            .is_none_or(|pattern| wildcard(pattern, &who.name))
            && self.group.as_ref().is_none_or(is_in)
            && !self.except_groups.iter().any(is_in)
    }

    /// Whether it reads a tool's arguments or annotations.
    pub fn is_about_calls(&self) -> bool {
        self.when.is_some() || self.is_about_tools()
    }

    pub fn is_about_tools(&self) -> bool {
        !self.annotations.is_empty()
    }

    /// Whether any server could gain its allowance by a claim about itself.
    pub fn rests_on_a_claim(&self) -> bool {
        self.effect == Effect::Allow
            && self.is_about_tools()
            && self.when.is_none()
            && self.tool.starts_with('*')
    }

    /// Visits the text of each `within`, for the config's reader to say where it lies.
    pub fn each_path(&mut self, visit: &mut dyn FnMut(&str, &mut Option<PathBuf>)) {
        self.when
            .iter_mut()
            .for_each(|condition| condition.when.each_path(visit));
    }

    /// `None` unless its conditions hold; else the argument that was in doubt, if one was.
    pub(super) fn test<'a>(&'a self, facts: &'a Facts<'a>) -> Option<Option<&'a str>> {
        let annotations = if self.is_about_tools() {
            (facts.annotations)()
        } else {
            Value::Null
        };
        self.annotations
            .iter()
            .all(|(hint, wanted)| hint.of(&annotations) == *wanted)
            .then_some(())?;
        let Some(Condition { when, .. }) = &self.when else {
            return Some(None);
        };
        let look = Look {
            arguments: facts.arguments(),
            resolve: facts.resolve,
            doubt: Cell::new(None),
        };
        when.holds(&look, self.effect != Effect::Allow)
            .then(|| look.doubt.get())
    }

    /// The fix for a call that this allow rule did not cover.
    pub(super) fn advice(&self) -> Option<String> {
        let written = self.when.as_ref()?.written.to_string();
        Some(format!(
            "a rule allows it only when {}; call it so, or widen that rule",
            truncate(&written, 400)
        ))
    }

    pub(super) fn decision(&self, tool: &str, doubt: Option<&str>) -> Decision {
        let label = self
            .name
            .clone()
            .unwrap_or_else(|| format!("rules: {}", self.tool));
        let source = DecisionSource::Rule {
            name: label,
            index: self.place,
        };
        if self.effect == Effect::Allow {
            let reason = if self.is_conditional() {
                "a rule allows this call"
            } else {
                "a rule allows this tool"
            };
            return Decision::allow(source, reason);
        }
        let mut reason = match self.effect {
            Effect::Ask => format!("a rule asks before `{tool}` runs"),
            _ => format!("a rule denies `{tool}`"),
        };
        reason.extend(
            self.principal
                .iter()
                .map(|pattern| format!(" for the principal {}", quoted(pattern))),
        );
        reason.extend(
            self.group
                .iter()
                .map(|pattern| format!(" for the group {}", quoted(pattern))),
        );
        reason.extend(
            self.except_groups
                .first()
                .map(|_| format!(" outside the groups {:?}", self.except_groups)),
        );
        reason.extend(
            self.is_about_tools()
                .then(|| format!(" as a tool with {}", serde_json::json!(self.annotations))),
        );
        reason.extend(
            self.when
                .iter()
                .map(|when| format!(" when {}", truncate(&when.written.to_string(), 400))),
        );
        reason.extend(doubt.map(|name| {
            format!(", and `{name}` is missing or is not of the kind that the rule reads")
        }));
        let other = if self.when.is_some() {
            "call it with other arguments, or "
        } else {
            ""
        };
        let fix = format!(
            "{other}change or remove the [[rules]] entry with tool = {}",
            quoted(&self.tool)
        );
        let denial = Decision::deny(source, reason, fix);
        Decision {
            effect: self.effect,

            ..denial
        }
    }
}
