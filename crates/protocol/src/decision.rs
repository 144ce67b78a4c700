//! What the policy said about a call, in the form that clients, `policy explain` and the log all show.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Check;

/// Ordered by precedence: deny beats ask, and ask beats allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Allow,
    Ask,
    Deny,
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        })
    }
}

/// What made a decision. A user's rule may have any name, so a name alone never tells.
#[derive(Clone, Debug, PartialEq)]
pub enum DecisionSource {
    /// One of our own checks, applying the policy.
    Builtin(Check),
    /// One of our own checks, for a reason that the policy does not settle: the tool was not on
    /// offer at that moment, or an earlier question stood in the way.
    Circumstance(Check),
    /// An entry of `[[rules]]`.
    Rule {
        name: String,
        /// Its position among the policy's rules, since two may have one name. It is not logged.
        index: Option<usize>,
    },
}

impl DecisionSource {
    /// The name to show for it.
    pub fn name(&self) -> &str {
        match self {
            Self::Builtin(check) | Self::Circumstance(check) => check.name(),
            Self::Rule { name, .. } => name,
        }
    }
}

impl From<Check> for DecisionSource {
    fn from(check: Check) -> Self {
        Self::Builtin(check)
    }
}

/// Whether a call may run, what said so, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub effect: Effect,
    pub source: DecisionSource,
    pub reason: Cow<'static, str>,
    /// What the user or the model can do about a denial or a question.
    pub fix: Option<String>,
    /// Every program that a shell command would start.
    pub programs: Option<Vec<String>>,
    /// The id under which `ravenclaws approvals` has the call.
    pub approval: Option<String>,
}

impl Decision {
    pub fn allow(source: impl Into<DecisionSource>, reason: impl Into<Cow<'static, str>>) -> Self {
        Self {
            effect: Effect::Allow,
            source: source.into(),
            reason: reason.into(),
            fix: None,
            programs: None,
            approval: None,
        }
    }

    pub fn deny(
        source: impl Into<DecisionSource>,
        reason: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            effect: Effect::Deny,
            fix: Some(fix.into()),
            ..Self::allow(source, reason.into())
        }
    }

    pub fn ask(
        source: impl Into<DecisionSource>,
        reason: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            effect: Effect::Ask,
            ..Self::deny(source, reason, fix)
        }
    }

    /// The built-in check that made it, or `None` if a user's rule did.
    pub fn check(&self) -> Option<Check> {
        match self.source {
            DecisionSource::Builtin(check) | DecisionSource::Circumstance(check) => Some(check),
            DecisionSource::Rule { .. } => None,
        }
    }

    pub fn is_by_check(&self, check: Check) -> bool {
        self.check() == Some(check)
    }

    pub fn is_by_rule(&self) -> bool {
        matches!(self.source, DecisionSource::Rule { .. })
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.effect {
            Effect::Allow => "Allowed",
            Effect::Ask => "Needs approval",
            Effect::Deny => "Denied",
        };
        write!(
            f,
            "{verdict}: {}.\nRule: {}",
            self.reason,
            self.source.name()
        )?;
        if let Some(fix) = &self.fix {
            write!(f, "\nFix: {fix}")?;
        }
        Ok(())
    }
}

/// A decision as JSON has it, in results and in the log.
#[derive(Serialize, Deserialize)]
struct DecisionJson<'a> {
    effect: Effect,
    #[serde(default)]
    rule: Cow<'a, str>,
    /// Absent in the records of the first release.
    source: Option<SourceKind>,
    #[serde(default)]
    reason: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    programs: Option<Cow<'a, [String]>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<Cow<'a, str>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum SourceKind {
    Builtin,
    Rule,
    Circumstance,
}

impl DecisionJson<'_> {
    /// The first release recorded no source, so in its records only the reason's wording tells it.
    /// That wording is part of the stored format, and cannot change.
    fn first_release_source(&self) -> SourceKind {
        const RULE_REASON: &str = "a rule ";
        const ABSENT_TOOL_REASONS: [&str; 6] = [
            "this access is read-only",
            "there is no tool",
            "is not running",
            "is still starting",
            "mcp pins",
            "in code mode",
        ];

        if self.reason.starts_with(RULE_REASON) {
            return SourceKind::Rule;
        }
        let was_absent = ABSENT_TOOL_REASONS
            .iter()
            .any(|words| self.reason.contains(words));
        if self.rule == Check::Tools.name() && was_absent {
            return SourceKind::Circumstance;
        }
        SourceKind::Builtin
    }
}

impl Serialize for Decision {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let source = match self.source {
            DecisionSource::Builtin(_) => SourceKind::Builtin,
            DecisionSource::Circumstance(_) => SourceKind::Circumstance,
            DecisionSource::Rule { .. } => SourceKind::Rule,
        };
        let json = DecisionJson {
            effect: self.effect,
            rule: Cow::Borrowed(self.source.name()),
            source: Some(source),
            reason: Cow::Borrowed(&self.reason),
            fix: self.fix.as_deref().map(Cow::Borrowed),
            programs: self.programs.as_deref().map(Cow::Borrowed),
            approval: self.approval.as_deref().map(Cow::Borrowed),
        };
        json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Decision {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = DecisionJson::deserialize(deserializer)?;
        let check = Check::named(&json.rule).unwrap_or(Check::Unknown);
        let source = match json.source.unwrap_or_else(|| json.first_release_source()) {
            SourceKind::Builtin => DecisionSource::Builtin(check),
            SourceKind::Circumstance => DecisionSource::Circumstance(check),
            SourceKind::Rule => DecisionSource::Rule {
                name: json.rule.into_owned(),
                index: None,
            },
        };
        Ok(Self {
            effect: json.effect,
            source,
            reason: Cow::Owned(json.reason.into_owned()),
            fix: json.fix.map(Cow::into_owned),
            programs: json.programs.map(Cow::into_owned),
            approval: json.approval.map(Cow::into_owned),
        })
    }
}
