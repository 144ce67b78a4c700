//! The three ways in which a decision can come out.

use ravenclaws_protocol::{Check, Decision, Effect};

/// Past this, the reasons for asking are counted. The call itself is still shown whole.
const MAX_REASONS: usize = 20;

pub enum Verdict {
    Allow(Permit),
    Ask(Query),
    Deny(Decision),
}

/// Proof that the policy allowed a call. Only this layer makes one, and the log demands it.
pub struct Permit(pub(super) Decision);

impl Permit {
    pub fn decision(&self) -> &Decision {
        &self.0
    }
}

/// Why a call needs a person. Nothing denies it, so their yes is all that it lacks.
pub struct Query {
    /// What an approval of the tool would settle.
    pub of_tool: Option<Decision>,
    /// What asks each time.
    pub of_call: Vec<Decision>,
    programs: Option<Vec<String>>,
}

impl Verdict {
    pub(super) fn of(
        of_tool: Option<Decision>,
        others: impl Iterator<Item = Decision>,
        programs: Option<Vec<String>>,
    ) -> Self {
        let (mut of_call, mut others) = (Vec::new(), others);
        let mut denial = of_tool
            .as_ref()
            .filter(|decision| decision.effect == Effect::Deny)
            .cloned();
        while denial.is_none()
            && let Some(decision) = others.next()
        {
            match decision.effect {
                Effect::Deny => denial = Some(decision),
                _ if of_call
                    .iter()
                    .rev()
                    .take(MAX_REASONS)
                    .any(|other| *other == decision) => {}
                _ => of_call.push(decision),
            }
        }
        match (denial, of_tool) {
            (Some(denial), _) => Self::Deny(Decision { programs, ..denial }),
            (_, Some(allowed)) if allowed.effect == Effect::Allow && of_call.is_empty() => {
                Self::Allow(Permit(Decision {
                    programs,
                    ..allowed
                }))
            }
            (_, of_tool) => Self::Ask(Query {
                of_tool: of_tool.filter(|it| it.effect == Effect::Ask),
                of_call,
                programs,
            }),
        }
    }

    pub fn decision(&self) -> Decision {
        match self {
            Self::Allow(Permit(decision)) | Self::Deny(decision) => decision.clone(),
            Self::Ask(query) => query.decision(),
        }
    }
}

impl Query {
    fn concerns(&self) -> impl Iterator<Item = &Decision> {
        self.of_call.iter().chain(&self.of_tool)
    }

    pub fn reasons(&self) -> Vec<String> {
        let more = self.concerns().count().saturating_sub(MAX_REASONS);
        let reasons = self
            .concerns()
            .take(MAX_REASONS)
            .map(|concern| concern.reason.to_string());
        reasons
            .chain((more > 0).then(|| format!("{more} more of the kind")))
            .collect()
    }

    /// All of its concerns as one.
    pub fn decision(&self) -> Decision {
        let source = match self.concerns().next() {
            Some(first) => first.source.clone(),
            None => Check::Approvals.into(),
        };
        let fixes: Vec<&str> = self
            .concerns()
            .take(MAX_REASONS)
            .filter_map(|it| it.fix.as_deref())
            .collect();
        Decision {
            programs: self.programs.clone(),
            ..Decision::ask(source, self.reasons().join("; "), fixes.join("; and "))
        }
    }

    pub fn approved(self, reason: String) -> Permit {
        Permit(Decision {
            programs: self.programs,
            ..Decision::allow(Check::Approvals, reason)
        })
    }
}
