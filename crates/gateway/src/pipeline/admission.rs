//! Steps 3 to 5, decide, approve and record: the way from a planned action to its ticket.
//!
//! Each outcome is in the log before anything comes of it. An action that cannot be recorded does
//! not run.

use ravenclaws_audit::record::{ApprovalRecord, Record};
use ravenclaws_audit::{CallIntent, LogError, Recorder, Ticket};
use ravenclaws_policy::{PAUSED, Plan, PolicyVerdict, Traffic, pause_denial};
use ravenclaws_protocol::{Call, Check, Decision, Effect, Method, NestedCallContext, Reply};

use super::Gate;
use super::planning::{Action, CallContext};
use super::resolve::Request;
use crate::approval::{
    ApprovalCase, AskOutcome, Channel, Consent, NotApproved, OpenQuestion, PriorApproval,
};
use crate::catalog::{CallTarget, CatalogEntry};
use crate::plan::{self, RuleInputs};
use crate::tools::BuiltinTool;
use crate::{diagnostics, pause};

/// A call, or a server's question, on its way to a ticket.
pub(super) struct Admission<'a> {
    pub gate: &'a Gate,
    /// What the log is told.
    pub intent: CallIntent<'a>,
    /// What the approver is told.
    pub case: ApprovalCase<'a>,
    /// Whether a pause stops it.
    pub is_pausable: bool,
    /// Whether it goes back to the start if a reload has replaced `gate` before it is recorded.
    pub follows_reloads: bool,
    /// The snippet that made the call. Its clock does not run while a person is asked.
    pub snippet: Option<&'a NestedCallContext>,
}

/// An action that may run.
pub(super) struct Admitted<A> {
    pub ticket: Ticket<A>,
    /// Whether a person said yes to this very call.
    pub is_approved: bool,
    /// Whether that yes was for the run or for always.
    pub has_lasting_yes: bool,
}

/// Why an action goes no further on this pass.
pub(super) enum Halt {
    /// `seq` is that of its record, if one could be written.
    Denied {
        denial: Box<Decision>,
        seq: Option<u64>,
    },
    /// The interim result asks the client's user, and the client's next round brings the answer.
    Asked { interim: Reply, seq: u64 },
    /// It has waited, for a person or the store, and the policy or the files may have changed since.
    /// So it is to be planned and decided again.
    Retry(PriorApproval),
}

impl Halt {
    fn denied(denial: Decision, seq: u64) -> Self {
        Self::Denied {
            denial: Box::new(denial),
            seq: Some(seq),
        }
    }
}

impl From<LogError> for Halt {
    fn from(error: LogError) -> Self {
        let fix = "free the disk or mend the file; no call runs until it is logged";
        let denial = Decision::deny(Check::Audit, error.to_string(), fix);
        Self::Denied {
            denial: Box::new(denial),
            seq: None,
        }
    }
}

/// What the log is told of a call to `tool`, before anything is known of its plan.
pub(super) fn bare_intent<'a>(call: &'a Call, tool: &'a str) -> CallIntent<'a> {
    CallIntent {
        caller: &call.caller,
        tool,
        method: (call.method != Method::CallTool).then(|| call.method.name()),
        parent: call.nested.as_ref().and_then(|within| within.parent),
        server: None,
        trace: call.trace.as_deref(),
        arguments: &call.arguments,
        redacted_arguments: None,
        never_abridge: false,
        plan: "{}",
        jail: "null",
    }
}

/// A command or a snippet that could run is recorded whole, however long it is.
fn is_recorded_whole(entry: &CatalogEntry, plan: &Plan) -> bool {
    match entry.target {
        CallTarget::Code(_) => plan.obstacles.is_empty(),
        CallTarget::Builtin(BuiltinTool::Shell) => plan.programs.is_some(),
        _ => false,
    }
}

async fn record_approval(recorder: &Recorder, approval: &ApprovalRecord) -> Result<(), LogError> {
    recorder.record(&Record::Approval(approval.clone())).await
}

impl<'a> Admission<'a> {
    pub fn of_call(
        request: &'a Request<'_>,
        action: &Action<'_>,
        context: &'a CallContext,
    ) -> Self {
        let Request {
            gate,
            entry,
            call,
            prior,
            ..
        } = request;
        let intent = CallIntent {
            server: entry.server_id().map(|id| gate.servers.get(id).name()),
            redacted_arguments: context.logged_arguments.as_ref(),
            never_abridge: is_recorded_whole(entry, &action.plan),
            plan: &context.described_plan,
            jail: &context.described_jail,
            ..bare_intent(call, &entry.name)
        };
        let case = ApprovalCase {
            entry,
            server_key: gate.server_key(entry),
            caller: &call.caller,
            method: intent.method,
            arguments: &call.arguments,
            session: call.session(),
            channel: Channel::of(call),
            prior,
        };
        Self {
            gate,
            intent,
            case,
            is_pausable: pause::applies_to(call.method),
            follows_reloads: true,
            snippet: call.nested.as_deref(),
        }
    }

    /// Step 3: puts the action to the policy.
    pub fn decide<A: AsRef<Plan>>(&self, action: A) -> PolicyVerdict<A> {
        if self.is_pausable && self.gate.shared.pause.is_paused() {
            return PolicyVerdict::Deny(pause_denial(PAUSED));
        }
        let ApprovalCase {
            entry,
            caller,
            arguments,
            ..
        } = self.case;
        // A client may have another name for a prompt or a resource. Rules see the server's.
        let forwarded = match entry.upstream() {
            Some(target) if target.traffic == Traffic::Content => Some(plan::as_forwarded(
                arguments,
                &target.approval_name,
                &target.name_at_server,
            )),
            _ => None,
        };
        let particulars = RuleInputs {
            principal: &caller.principal,
            arguments: forwarded.as_ref().unwrap_or(arguments),
            definition: &entry.definition,
        };
        let planner = &self.gate.planner;
        planner.decide(planner.subject(entry), action, particulars)
    }

    /// Step 4: gets a person's yes if the verdict needs one. Anything but a permit is recorded here.
    pub async fn approve<A: AsRef<Plan>>(
        &self,
        verdict: PolicyVerdict<A>,
    ) -> Result<Consent<A>, Halt> {
        let _clock = self.snippet.map(NestedCallContext::pause_clock);
        let consent = match self.gate.approver.find_consent(&self.case, verdict).await {
            Ok(consent) => consent,
            Err(not_approved) => {
                let halt = Box::pin(self.halt_for(not_approved)).await;
                return Err(self.counted(halt));
            }
        };

        if self.is_rate_limited() {
            let counting = self
                .gate
                .hooks
                .count(self.case.entry, &self.case.caller.principal);
            if let Err(denial) = Box::pin(counting).await {
                let halt = Box::pin(self.deny(denial)).await;
                return Err(self.counted(halt));
            }
        }

        // This is the last wait for the store before the action is recorded and runs.
        if self.follows_reloads && !self.gate.is_in_force() {
            return Err(Halt::Retry(consent.into_prior(self.case.prior)));
        }
        Ok(consent)
    }

    /// Only a tool call that would run counts against a rate limit, and only its first round.
    fn is_rate_limited(&self) -> bool {
        self.case.method.is_none()
            && !self.case.prior.is_underway()
            && self.gate.hooks.has_rate_limit(self.case.entry)
    }

    /// Step 5: writes the action to the log, and gets its ticket in return.
    pub async fn record<A>(&self, consent: Consent<A>) -> Result<Admitted<A>, Halt> {
        let _clock = self.snippet.map(NestedCallContext::pause_clock);
        let admitted = self
            .write_call(consent)
            .await
            .map_err(|halt| self.counted(halt))?;
        self.count(Effect::Allow);
        Ok(admitted)
    }

    async fn write_call<A>(&self, consent: Consent<A>) -> Result<Admitted<A>, Halt> {
        let ApprovalCase { session, prior, .. } = self.case;
        diagnostics::decided(self.intent.tool, consent.permit.decision());
        let ticket = self.gate.log.begin(consent.permit, &self.intent).await?;

        if let Some(yes) = &consent.yes {
            // A yes covers later calls only once it is on record.
            Box::pin(record_approval(&ticket, &yes.record)).await?;
            if let Err(denial) = Box::pin(self.gate.approver.remember(yes, session)).await {
                return Err(Halt::denied(denial, ticket.seq()));
            }
        }
        Ok(Admitted {
            ticket,
            is_approved: consent.yes.is_some() || prior.is_approved(),
            has_lasting_yes: consent.yes.is_some_and(|yes| yes.is_lasting()),
        })
    }

    async fn halt_for(&self, not_approved: NotApproved) -> Halt {
        match not_approved {
            NotApproved::Denied(denial) => self.deny(denial).await,
            NotApproved::Declined { denial, mut record } => {
                let halt = self.deny(*denial).await;
                if let Halt::Denied { seq: Some(seq), .. } = halt {
                    record.call = Some(seq);
                    self.gate.log.note(&Record::Approval(*record));
                }
                halt
            }
            NotApproved::Unanswered(question) => self.ask(&question).await,
        }
    }

    async fn ask(&self, question: &OpenQuestion) -> Halt {
        let seq = match self.write_refusal(&question.decision).await {
            Ok(seq) => seq,
            Err(error) => return error.into(),
        };
        match self.gate.approver.ask(&self.case, question).await {
            Ok(AskOutcome::Waited(prior)) => Halt::Retry(prior),
            Ok(AskOutcome::InNextRound(interim)) => Halt::Asked { interim, seq },
            Err(denial) => Halt::denied(denial, seq),
        }
    }

    async fn deny(&self, denial: Decision) -> Halt {
        match self.write_refusal(&denial).await {
            Ok(seq) => Halt::denied(denial, seq),
            Err(error) => error.into(),
        }
    }

    /// Records an action that does not run, or not yet. No jail applies to it.
    async fn write_refusal(&self, decision: &Decision) -> Result<u64, LogError> {
        let intent = CallIntent {
            jail: "null",
            ..self.intent
        };
        diagnostics::decided(intent.tool, decision);
        self.gate.log.record_refusal(&intent, decision).await
    }

    fn counted(&self, halt: Halt) -> Halt {
        match halt {
            Halt::Denied { .. } => self.count(Effect::Deny),
            Halt::Asked { .. } | Halt::Retry(_) => self.count(Effect::Ask),
        }
        halt
    }

    fn count(&self, effect: Effect) {
        if let Some(metrics) = self.gate.shared.metrics.get() {
            metrics.decided(
                self.intent.server.unwrap_or_default(),
                &self.case.entry.name,
                effect,
            );
        }
    }
}
