//! The three ways in which a call can be decided, and how the results of the checks combine.
//!
//! Only this crate can make a [`Permit`]: for a call that the policy allows, or for one that
//! nothing denies and that a person has approved.

use ravenclaws_protocol::{Check, Decision, Effect};

use crate::Unlisted;

/// Past this many, the reasons for asking are only counted. The call itself is still shown whole.
const MAX_REASONS: usize = 20;

/// The policy's answer to a call.
pub enum PolicyVerdict<A> {
    Allow(Permit<A>),
    Ask(ApprovalNeeded<A>),
    Deny(Decision),
}

impl<A> PolicyVerdict<A> {
    /// The verdict as one decision, to show or to log.
    pub fn decision(&self) -> Decision {
        match self {
            Self::Allow(permit) => permit.decision().clone(),
            Self::Ask(approval_needed) => approval_needed.decision(),
            Self::Deny(denial) => denial.clone(),
        }
    }
}

/// An action that the policy allowed. The audit log demands one before the action can run.
pub struct Permit<A> {
    decision: Decision,
    action: A,
}

impl<A> Permit<A> {
    pub(crate) fn new(decision: Decision, action: A) -> Self {
        Self { decision, action }
    }

    /// Gives up the permit. No executor takes an action without its ticket.
    pub fn into_action(self) -> A {
        self.action
    }

    pub fn decision(&self) -> &Decision {
        &self.decision
    }
}

/// Why a call needs a person. Nothing denies the call, so their approval is all that it lacks.
pub struct ApprovalNeeded<A> {
    /// The concern that an approval of the tool would settle.
    pub tool_concern: Option<Decision>,
    /// The concerns that need an approval for each call.
    pub call_concerns: Vec<Decision>,
    /// Those of the `call_concerns` that only miss an allowlist, each with what is missing.
    unlisted: Vec<(Decision, Unlisted)>,
    programs: Option<Vec<String>>,
    action: A,
}

impl<A> ApprovalNeeded<A> {
    pub fn action(&self) -> &A {
        &self.action
    }

    /// What the allowlists lack for this call.
    pub fn unlisted(&self) -> impl Iterator<Item = &Unlisted> {
        self.unlisted.iter().map(|(_, what)| what)
    }

    /// Whether `concern` is only that an allowlist lacks something.
    pub fn is_about_unlisted(&self, concern: &Decision) -> bool {
        self.unlisted.iter().any(|(about, _)| about == concern)
    }

    /// Drops the concerns that are only about `approved`.
    pub fn settle(&mut self, approved: &Unlisted) {
        let settled: Vec<_> = self
            .unlisted
            .extract_if(.., |(_, what)| what == approved)
            .collect();
        for (concern, _) in settled {
            if !self.is_about_unlisted(&concern) {
                self.call_concerns.retain(|other| *other != concern);
            }
        }
    }

    fn concerns(&self) -> impl Iterator<Item = &Decision> {
        self.call_concerns.iter().chain(&self.tool_concern)
    }

    /// The reasons to show to a person. A long list ends with a count of those left out.
    pub fn reasons(&self) -> Vec<String> {
        let mut reasons = Vec::new();
        for concern in self.concerns().take(MAX_REASONS) {
            reasons.push(concern.reason.to_string());
        }

        let omitted = self.concerns().count().saturating_sub(MAX_REASONS);
        if omitted > 0 {
            reasons.push(format!("{omitted} more of the kind"));
        }
        reasons
    }

    /// All the concerns as one decision, which has the source of the first.
    pub fn decision(&self) -> Decision {
        let source = match self.concerns().next() {
            Some(first) => first.source.clone(),
            None => Check::Approvals.into(),
        };
        let fixes: Vec<&str> = self
            .concerns()
            .take(MAX_REASONS)
            .filter_map(|concern| concern.fix.as_deref())
            .collect();

        Decision {
            programs: self.programs.clone(),
            ..Decision::ask(source, self.reasons().join("; "), fixes.join("; and "))
        }
    }

    /// Permits the call, once it has been approved. `reason` says by whom or by what.
    pub fn approve(self, reason: String) -> Permit<A> {
        let decision = Decision {
            programs: self.programs,
            ..Decision::allow(Check::Approvals, reason)
        };
        Permit::new(decision, self.action)
    }
}

/// What the checks of one call have found so far.
///
/// A denial is never stored. It comes back as an error, so that `?` ends the checks.
#[derive(Default)]
pub(crate) struct Findings {
    tool_decision: Option<Decision>,
    call_concerns: Vec<Decision>,
    unlisted: Vec<(Decision, Unlisted)>,
}

impl Findings {
    /// Records a question in place of `denial`, which only misses an allowlist.
    pub(crate) fn ask_about_unlisted(
        &mut self,
        mut denial: Decision,
        what: Unlisted,
    ) -> Result<(), Decision> {
        denial.effect = Effect::Ask;
        self.unlisted.push((denial.clone(), what));
        self.add_for_call(denial)
    }

    /// Records the decision on the tool itself.
    pub(crate) fn set_for_tool(&mut self, decision: Decision) -> Result<(), Decision> {
        if decision.effect == Effect::Deny {
            return Err(decision);
        }
        self.tool_decision = Some(decision);
        Ok(())
    }

    /// Records an objection to this particular call.
    pub(crate) fn add_for_call(&mut self, decision: Decision) -> Result<(), Decision> {
        if decision.effect == Effect::Deny {
            return Err(decision);
        }

        // Comparing with only the latest concerns keeps a long list from taking quadratic time.
        let mut latest = self.call_concerns.iter().rev().take(MAX_REASONS);
        let is_repeat = latest.any(|concern| *concern == decision);
        if !is_repeat {
            self.call_concerns.push(decision);
        }
        Ok(())
    }

    /// Allows the call if its tool is allowed and nothing objects to it. Otherwise asks.
    pub(crate) fn into_verdict<A>(
        self,
        action: A,
        programs: Option<Vec<String>>,
    ) -> PolicyVerdict<A> {
        match self.tool_decision {
            Some(allowed) if allowed.effect == Effect::Allow && self.call_concerns.is_empty() => {
                PolicyVerdict::Allow(Permit::new(
                    Decision {
                        programs,
                        ..allowed
                    },
                    action,
                ))
            }
            tool_decision => PolicyVerdict::Ask(ApprovalNeeded {
                tool_concern: tool_decision.filter(|decision| decision.effect == Effect::Ask),
                call_concerns: self.call_concerns,
                unlisted: self.unlisted,
                programs,
                action,
            }),
        }
    }
}
