//! The decision on a planned call, and its record. A call that is not on record does not run.

use ravenclaws_audit::{Intent, LogError, Ticket};
use ravenclaws_policy::{Plan, Subject, Traffic, Verdict};
use ravenclaws_protocol::{Check, Decision, Effect, Reply};

use super::consent::{Channel, Consent, PriorApproval};
use super::{Gate, pause};
use crate::catalog::{Entry, Target};
use crate::plan;
use crate::plan::Particulars;
use crate::tools::Builtin;

pub(super) struct Case<'a> {
    pub entry: &'a Entry,
    pub plan: &'a Plan,
    pub intent: Intent<'a>,
    pub run: u64,
    pub channel: Channel<'a>,
    pub grounds: PriorApproval,
}

pub(super) struct Admitted {
    pub ticket: Ticket,
    /// Whether a person said yes to this very call.
    pub is_approved: bool,
}

/// Why a call goes no further.
pub(super) enum Halt {
    /// With its record, if that could be written.
    Denied(Decision, Option<u64>),
    /// The question for the client, whose next round brings the answer.
    Asked(Reply, u64),
    Answered(PriorApproval),
}

impl From<LogError> for Halt {
    fn from(error: LogError) -> Self {
        let fix = "free the disk or mend the file; no call runs until it is logged";
        Self::Denied(Decision::deny(Check::Audit, error.to_string(), fix), None)
    }
}

impl Gate {
    pub(super) async fn admit(&self, case: Case<'_>) -> Result<Admitted, Halt> {
        let (entry, admitted) = (case.entry, self.decide_and_record(case).await);
        let effect = match &admitted {
            Ok(_) => Effect::Allow,
            Err(Halt::Denied(..)) => Effect::Deny,
            Err(Halt::Asked(..) | Halt::Answered(_)) => Effect::Ask,
        };
        self.count(Some(entry), effect);
        admitted
    }

    async fn decide_and_record(&self, case: Case<'_>) -> Result<Admitted, Halt> {
        let (subject, plan) = (self.subject(case.entry), case.plan);
        let (server, whole) = match subject {
            Subject::Builtin(name) => {
                let is_code =
                    matches!(case.entry.target, Target::Code(_)) && plan.obstacles.is_empty();
                (
                    None,
                    is_code || (name == Builtin::Shell.name() && plan.programs.is_some()),
                )
            }
            Subject::Upstream { server, .. } => (Some(server.name.as_str()), false),
        };
        let described = plan::describe(plan);
        let screened = self.screened_arguments(case.intent.arguments, plan);
        let intent = Intent {
            server,
            whole,
            plan: &described,
            screened: screened.as_ref(),
            ..case.intent
        };
        let case = Case { intent, ..case };
        let (entry, intent) = (case.entry, &case.intent);
        let content = entry
            .behind()
            .filter(|behind| behind.traffic == Traffic::Content);
        let forwarded = content
            .map(|behind| plan::as_forwarded(intent.arguments, &behind.approved_as, &behind.own));
        let arguments = forwarded.as_ref().unwrap_or(intent.arguments);
        let call = Particulars {
            principal: &intent.caller.principal,
            arguments,
            definition: &entry.definition,
        };
        let verdict = match self.is_paused() && intent.method != Some(pause::SPARED.name()) {
            true => Verdict::Deny(pause::refusal("the user has paused all calls")),
            false => self.planner.decide(subject, case.plan, call),
        };
        let Consent { permit, yes } = match verdict {
            Verdict::Allow(permit) => {
                let indexed = self.heed_no(&case, &[]).await?;
                self.settle_question(&case, indexed.as_deref()).await?;
                Consent { permit, yes: None }
            }
            Verdict::Ask(query) => {
                let indexed = self.heed_no(&case, &query.reasons()).await?;
                let consent = Box::pin(self.consent(&case, query)).await?;
                if consent.yes.is_none() {
                    self.settle_question(&case, indexed.as_deref()).await?;
                }
                consent
            }
            Verdict::Deny(refusal) => return Err(self.deny(intent, refusal).await),
        };
        let is_underway = matches!(case.grounds, PriorApproval::Underway { .. });
        if let Some(refusal) = (!is_underway)
            .then(|| self.over_the_rate(entry, intent))
            .flatten()
        {
            return Err(self.deny(intent, refusal).await);
        }
        let ticket = self.log.begin(permit, intent).await?;
        if let Some(yes) = &yes {
            Box::pin(self.keep_yes(&ticket, case.run, yes)).await?;
        }
        Ok(Admitted {
            ticket,
            is_approved: yes.is_some()
                || matches!(case.grounds, PriorApproval::Underway { is_approved: true }),
        })
    }

    /// Records a call that does not run, or not yet.
    pub(super) async fn record_halt(
        &self,
        intent: &Intent<'_>,
        decision: &Decision,
    ) -> Result<u64, LogError> {
        Box::pin(self.log.refuse(
            &Intent {
                jail: "null",
                ..*intent
            },
            decision,
        ))
        .await
    }

    pub(super) async fn deny(&self, intent: &Intent<'_>, refusal: Decision) -> Halt {
        self.record_halt(intent, &refusal)
            .await
            .map_or_else(Halt::from, |seq| Halt::Denied(refusal, Some(seq)))
    }
}
