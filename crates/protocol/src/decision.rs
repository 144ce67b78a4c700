//! What the policy said about a call, in the form that clients, `policy explain` and the log all show.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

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

/// What made a decision. A user's rule may have any name, so the name alone never tells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DecisionSource {
    /// One of our own checks.
    #[default]
    Builtin,
    /// An entry of `[[rules]]`.
    Rule,
    /// The moment: the tool was not on offer, or an earlier question stood in the way, whatever the policy says.
    Circumstance,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub effect: Effect,
    /// The name of the check or of the user's rule. Compare it only through [`Decision::is_by_check`].
    pub rule: Cow<'static, str>,
    #[serde(default)]
    pub source: DecisionSource,
    /// The place of the user's rule among the policy's. Two rules may have one name.
    #[serde(skip)]
    pub place: Option<usize>,
    pub reason: Cow<'static, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// Every program that a shell command would start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub programs: Option<Vec<String>>,
    /// The id under which `ravenclaws approvals` has the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
}

impl Decision {
    pub fn allow(rule: impl Into<Cow<'static, str>>, reason: impl Into<Cow<'static, str>>) -> Self {
        Self {
            effect: Effect::Allow,
            rule: rule.into(),
            source: DecisionSource::Builtin,
            place: None,
            reason: reason.into(),
            fix: None,
            programs: None,
            approval: None,
        }
    }

    pub fn deny(
        rule: impl Into<Cow<'static, str>>,
        reason: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            effect: Effect::Deny,
            fix: Some(fix.into()),
            ..Self::allow(rule, reason.into())
        }
    }

    pub fn ask(
        rule: impl Into<Cow<'static, str>>,
        reason: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            effect: Effect::Ask,
            ..Self::deny(rule, reason, fix)
        }
    }

    /// Whether our own check of this name made it, and not a user's rule that is named alike.
    pub fn is_by_check(&self, name: &str) -> bool {
        self.source != DecisionSource::Rule && self.rule == name
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.effect {
            Effect::Allow => "Allowed",
            Effect::Ask => "Needs approval",
            Effect::Deny => "Denied",
        };
        write!(f, "{verdict}: {}.\nRule: {}", self.reason, self.rule)?;
        self.fix
            .iter()
            .try_for_each(|fix| write!(f, "\nFix: {fix}"))
    }
}
