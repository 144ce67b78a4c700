//! The pipeline's "approve" step: turns the policy's verdict into a permit, a denial or a question.
//!
//! The policy may have changed since a question was put. Even so, a no stays a no, and a call that
//! waited in vain does not run.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ravenclaws_audit::now;
use ravenclaws_policy::redact::Redactor;
use ravenclaws_policy::{ApprovalNeeded, Plan, PolicyVerdict};
use ravenclaws_protocol::text::{quoted, truncate};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Caller, Check, Decision, DecisionSource, Effect, Method, Principal};
use ravenclaws_store::{RunApproval, RunKey, Runs};

use super::case::ToolIdentity;
use super::{
    ApprovalAnswer, ApprovalCase, ApprovalKey, ApprovalRequest, ApprovalScope, Approvals,
    AskOutcome, Channel, Consent, NotApproved, OpenQuestion, PriorApproval, Rounds, Via, Yes, form,
    preview, terminal, unusable,
};
use crate::catalog::CatalogEntry;
use crate::pause::Pause;
use crate::plan::{self, Planner};

/// How often a call that waits looks in the store for an answer.
const ANSWER_POLL: Duration = Duration::from_millis(100);
const MAX_SHOWN_DESTINATION_BYTES: usize = 200;

impl From<io::Error> for NotApproved {
    fn from(error: io::Error) -> Self {
        Self::Denied(unusable(&error))
    }
}

/// Gets approvals under one policy.
#[derive(Clone)]
pub struct Approver {
    pub planner: Arc<Planner>,
    pub redactor: Arc<Redactor>,
    pub approvals: Arc<Approvals>,
    pub runs: Arc<Runs>,
    pub pause: Arc<Pause>,
}

/// The ids under which a call is known in the store.
struct CallIds {
    key: ApprovalKey,
    call: String,
    question: String,
    /// Stands for the tool, or for the tool at the call's destination.
    run: String,
    /// See [`ApprovalRequest::missing`].
    missing: Vec<ApprovalKey>,
}

impl CallIds {
    /// See [`Yes::covers`].
    fn into_covered(self) -> Vec<(String, ApprovalKey)> {
        if self.missing.is_empty() {
            return vec![(self.run, self.key)];
        }
        let keys = self.missing.into_iter();
        keys.map(|key| (key.id.clone(), key)).collect()
    }
}

impl Approver {
    /// Whether a principal may answer the questions about its own calls. If not, only the owner may.
    pub fn may_approve_itself(&self, principal: &Principal) -> bool {
        let http = self.planner.config.http.as_ref();
        principal.is_local() || http.is_some_and(|http| http.allows_self_approval)
    }

    /// Whether an answer about a call of `principal` comes from someone who may give it. The command
    /// and the console are the owner's.
    fn is_entitled(&self, answer: &ApprovalAnswer, principal: &Principal) -> bool {
        matches!(answer.via, Via::Command | Via::Console) || self.may_approve_itself(principal)
    }

    fn tool<'a>(
        &'a self,
        entry: &'a CatalogEntry,
        server_key: &'a str,
        principal: &'a Principal,
    ) -> ToolIdentity<'a> {
        ToolIdentity {
            entry,
            server_key,
            principal,
            project: &self.planner.config.workdir,
        }
    }

    /// Signs and checks the state that a client carries between the rounds of this tool's calls.
    pub fn rounds<'a>(
        &'a self,
        entry: &'a CatalogEntry,
        server_key: &'a str,
        principal: &'a Principal,
    ) -> Rounds<'a> {
        Rounds {
            approvals: &self.approvals,
            tool: self.tool(entry, server_key, principal),
            life: self.planner.config.limits.approval_timeout(),
        }
    }

    /// Finds what people have said about a call that the policy has decided.
    pub async fn find_consent<A: AsRef<Plan>>(
        &self,
        case: &ApprovalCase<'_>,
        verdict: PolicyVerdict<A>,
    ) -> Result<Consent<A>, NotApproved> {
        match verdict {
            PolicyVerdict::Deny(denial) => Err(NotApproved::Denied(denial)),
            PolicyVerdict::Ask(needed) => Box::pin(self.seek_approval(case, needed)).await,
            PolicyVerdict::Allow(permit) => {
                if self.may_have_been_asked(case).await {
                    Box::pin(self.honour_earlier_question(case)).await?;
                }
                Ok(Consent { permit, yes: None })
            }
        }
    }

    async fn may_have_been_asked(&self, case: &ApprovalCase<'_>) -> bool {
        match case.prior {
            PriorApproval::None => self.approvals.has_recent_questions().await,
            PriorApproval::Asked { .. } => true,
            PriorApproval::Underway { .. } => false,
        }
    }

    /// For a call that the policy now allows, but asked about before.
    async fn honour_earlier_question(&self, case: &ApprovalCase<'_>) -> Result<(), NotApproved> {
        let call_id = self.recent_call_id(case).await?;
        self.honour_no(case, call_id.as_deref(), &[]).await?;
        self.close_question(case, call_id.as_deref()).await
    }

    async fn seek_approval<A: AsRef<Plan>>(
        &self,
        case: &ApprovalCase<'_>,
        mut needed: ApprovalNeeded<A>,
    ) -> Result<Consent<A>, NotApproved> {
        if case.prior.is_approved() {
            let permit = needed.approve("it continues a call that was approved".into());
            return Ok(Consent { permit, yes: None });
        }
        let call_id = self.recent_call_id(case).await?;
        self.honour_no(case, call_id.as_deref(), &needed.reasons())
            .await?;

        let ids = self.ids_of(case, &needed).await?;
        if let Some(answer) = self.take_answer(case, &ids.question).await? {
            return consent_from(answer, ids, needed);
        }

        let mut approvals = self.settle_unlisted(case, &mut needed).await?;
        if needed.tool_concern.is_some()
            && let Some(reason) = self.tool_approval(&ids.key, &ids.run, case.session).await?
        {
            needed.tool_concern = None;
            approvals.push(reason);
        }
        if !approvals.is_empty() && needed.tool_concern.is_none() && needed.call_concerns.is_empty()
        {
            self.close_question(case, call_id.as_deref()).await?;
            return Ok(Consent {
                permit: needed.approve(approvals.join("; ")),
                yes: None,
            });
        }

        let question = self.open_question(case, &needed, ids).await?;
        Err(NotApproved::Unanswered(Box::new(question)))
    }

    /// The id under which an earlier question about this call would be indexed. Returns `None` if
    /// there can be no such question.
    async fn recent_call_id(&self, case: &ApprovalCase<'_>) -> io::Result<Option<String>> {
        if case.prior.is_underway() || !self.approvals.has_recent_questions().await {
            return Ok(None);
        }
        let signer = self.approvals.signer().await?;
        let key = self
            .tool(case.entry, case.server_key, &case.caller.principal)
            .key(&signer);
        let digest = signer.call_digest(&key, case.method, case.arguments);
        Ok(Some(signer.id(&[&digest])))
    }

    async fn ids_of<A: AsRef<Plan>>(
        &self,
        case: &ApprovalCase<'_>,
        needed: &ApprovalNeeded<A>,
    ) -> io::Result<CallIds> {
        let signer = self.approvals.signer().await?;
        let key = self
            .tool(case.entry, case.server_key, &case.caller.principal)
            .key(&signer);
        let digest = signer.call_digest(&key, case.method, case.arguments);

        // An answer is to the reasons that were given, so another reason makes another question.
        let mut sources: Vec<String> = needed.call_concerns.iter().map(source_label).collect();
        sources.dedup();
        let plan = needed.action().as_ref();
        let replaced = plan::replaced_file_version(plan, case.arguments);
        let question = signer.id(&[
            "question",
            &digest,
            &plan::describe(plan),
            &replaced,
            &sources.join("\n"),
        ]);
        let run = match &plan.destination {
            Some(destination) => signer.digest(&["destination", &key.id, destination]),
            None => key.id.clone(),
        };
        let mut missing = self.unlisted_keys(case, needed).await?;
        if !missing.is_empty() && needed.tool_concern.is_some() {
            missing.push(key.clone());
        }
        Ok(CallIds {
            missing,
            run,
            key,
            call: signer.id(&[&digest]),
            question,
        })
    }

    /// Objects to a call to which a person has said no. `reasons` are those for which the policy
    /// would ask about it now.
    async fn honour_no(
        &self,
        case: &ApprovalCase<'_>,
        call_id: Option<&str>,
        reasons: &[String],
    ) -> Result<(), NotApproved> {
        if let PriorApproval::Asked { id, answer } = case.prior {
            let stored = self.approvals.take_no(id).await?;
            if let Some(no) = stored.or(answer.clone().filter(ApprovalAnswer::is_no)) {
                self.approvals.withdraw(id).await?;
                return Err(declined(id, &no, reasons));
            }
        }
        if let Some(call_id) = call_id
            && let Some(id) = self.approvals.take_refused(call_id).await?
            && let Some(no) = self.approvals.take_no(&id).await?
        {
            return Err(declined(&id, &no, reasons));
        }
        Ok(())
    }

    /// Withdraws the question about a call that no longer needs an answer, so that nobody is offered
    /// a no that would come too late. A call that waited for that question still needs its yes.
    async fn close_question(
        &self,
        case: &ApprovalCase<'_>,
        call_id: Option<&str>,
    ) -> Result<(), NotApproved> {
        let PriorApproval::Asked { id, answer } = case.prior else {
            if let Some(call_id) = call_id
                && let Some(id) = self.approvals.take_asked(call_id).await?
            {
                self.approvals.withdraw(&id).await?;
            }
            return Ok(());
        };
        self.approvals.withdraw(id).await?;
        let stored = self.approvals.take_answer(id).await?;
        if stored
            .or(answer.clone())
            .is_some_and(|answer| !answer.is_no())
        {
            return Ok(());
        }
        Err(NotApproved::Denied(Decision::deny(
            DecisionSource::Circumstance(Check::Approvals),
            "the question about this call was dismissed, or was not answered in time",
            "ask the user whether to make the call again",
        )))
    }

    /// The answer to exactly this question, from the call itself or from the store. A no wins.
    async fn take_answer(
        &self,
        case: &ApprovalCase<'_>,
        question: &str,
    ) -> io::Result<Option<ApprovalAnswer>> {
        let brought = match case.prior {
            PriorApproval::Asked {
                id,
                answer: Some(answer),
            } if id == question && self.is_entitled(answer, &case.caller.principal) => {
                Some(answer.clone())
            }
            _ => None,
        };
        let stored = self.approvals.take_answer(question).await?;
        let answer = match (brought, stored) {
            (Some(brought), Some(stored)) if stored.is_no() && !brought.is_no() => Some(stored),
            (brought, stored) => brought.or(stored),
        };
        if answer.is_some() {
            self.approvals.withdraw(question).await?;
        }
        Ok(answer)
    }

    /// Says who approved this tool for the run or for always, if anyone did.
    pub(super) async fn tool_approval(
        &self,
        key: &ApprovalKey,
        run_id: &str,
        session: u64,
    ) -> io::Result<Option<String>> {
        self.lasting_approval(key, run_id, session, "this tool")
            .await
    }

    /// The same for whatever `key` stands for, which the answer calls `what`.
    pub(super) async fn lasting_approval(
        &self,
        key: &ApprovalKey,
        run_id: &str,
        session: u64,
        what: &str,
    ) -> io::Result<Option<String>> {
        let run = RunKey {
            session,
            principal: key.principal.clone(),
        };
        self.runs.synchronize(&run).await?;
        if let Some(approval) = self
            .runs
            .with(&run, |run| run.approved.get(run_id).cloned())
            && approval.pin == key.pin
        {
            return Ok(Some(format!(
                "{} approved {what} for this run",
                approval.by
            )));
        }
        let standing = self.approvals.standing(key).await?;
        Ok(standing
            .map(|standing| format!("{} approved {what} for always ({})", standing.by, key.id)))
    }

    /// Stores the question about a call. If the call cannot wait for the answer, it is denied, and
    /// the denial says how to approve it for next time.
    async fn open_question<A: AsRef<Plan>>(
        &self,
        case: &ApprovalCase<'_>,
        needed: &ApprovalNeeded<A>,
        ids: CallIds,
    ) -> Result<OpenQuestion, NotApproved> {
        let mut decision = needed.decision();
        if matches!(case.channel, Channel::None) || case.prior.is_underway() {
            decision.effect = Effect::Deny;
            return Err(NotApproved::Denied(decision));
        }

        let shown = preview::show(
            &self.planner,
            &self.redactor,
            case,
            needed.action().as_ref(),
            &needed.reasons(),
        );
        let request = ApprovalRequest {
            id: ids.question,
            call: ids.call,
            time: now(),
            key: ids.key,
            client: shown.client,
            reasons: shown.reasons,
            recurs: recurs(needed, &ids.missing),
            is_underway: false,
            covers: self.what_a_yes_covers(needed, &ids.missing),
            missing: ids.missing,
            preview: shown.preview,
            life_secs: self.planner.config.limits.approval_secs,
        };
        self.approvals.post(&request).await?;
        decision.approval = Some(request.id.clone());

        let Some(obstacle) = self.obstacle_to_waiting(case, &request.id) else {
            return Ok(OpenQuestion { decision, request });
        };
        decision.effect = Effect::Deny;
        decision.reason = format!("{}, and {obstacle}", decision.reason).into();
        decision.fix = Some(format!(
            "have the user run `ravenclaws approvals approve {}`, then make the same call again; or {}",
            request.id,
            decision.fix.unwrap_or_default()
        ));
        Err(NotApproved::Denied(decision))
    }

    fn what_a_yes_covers<A: AsRef<Plan>>(
        &self,
        needed: &ApprovalNeeded<A>,
        missing: &[ApprovalKey],
    ) -> Vec<String> {
        let plan = needed.action().as_ref();
        let mut sentences = Vec::new();
        if !missing.is_empty() {
            let names: Vec<&str> = missing.iter().map(|key| key.tool.as_str()).collect();
            sentences.push(format!(
                "The scopes `run` and `always` cover {}, in any call.",
                names.join(", ")
            ));
        }
        if needed.tool_concern.is_some()
            && let Some(destination) = &plan.destination
        {
            let redacted = self.redactor.redact_text(destination);
            let shown = truncate(&redacted, MAX_SHOWN_DESTINATION_BYTES);
            sentences.push(format!(
                "The scope `run` covers this tool only for {shown}."
            ));
        }
        sentences.extend(plan.data_flow_yes_covers.map(String::from));
        sentences
    }

    fn obstacle_to_waiting(&self, case: &ApprovalCase<'_>, question: &str) -> Option<&'static str> {
        if matches!(case.prior, PriorApproval::Asked { id, .. } if id == question) {
            Some("the question was not answered, which it must be within [limits] approval_secs")
        } else if !self.may_approve_itself(&case.caller.principal) {
            Some("only the owner of this server can answer")
        } else if matches!(case.channel, Channel::Terminal) && !self.approvals.has_terminal() {
            Some("there is no one to ask")
        } else {
            None
        }
    }

    /// Puts a question that is in the log. Unless it goes out in a round, this waits until a person
    /// answers, its time runs out or calls are paused.
    pub async fn ask(
        &self,
        case: &ApprovalCase<'_>,
        question: &OpenQuestion,
    ) -> Result<AskOutcome, Decision> {
        let request = &question.request;
        if let Channel::ClientRound(call) = case.channel {
            let rounds = self.rounds(case.entry, case.server_key, &case.caller.principal);
            return match rounds.ask(call, request).await {
                Ok(interim) => Ok(AskOutcome::InNextRound(interim)),
                Err(error) => Err(unusable(&error)),
            };
        }

        let asked = ask_directly(case.channel, case.caller, request);
        let limit = self.planner.config.limits.approval_timeout();
        Ok(AskOutcome::Waited(PriorApproval::Asked {
            id: request.id.clone(),
            answer: self.wait_for_answer(&request.id, asked, limit).await,
        }))
    }

    /// Returns what `asked` gives. Returns `None` if, before that, the question is answered in the
    /// store, `limit` passes or calls are paused.
    pub(super) async fn wait_for_answer(
        &self,
        question: &str,
        asked: impl Future<Output = Option<ApprovalAnswer>>,
        limit: Duration,
    ) -> Option<ApprovalAnswer> {
        let asked = pin!(asked);
        let answered_in_store = async {
            while !self.approvals.is_answered(question).await {
                tokio::time::sleep(ANSWER_POLL).await;
            }
        };
        tokio::select! {
            answer = self.pause.interrupt(Method::CallTool, asked) => answer.unwrap_or(None),
            _ = tokio::time::timeout(limit, answered_in_store) => None,
        }
    }

    /// Lets a yes that is in the log cover later calls, if its scope says so.
    pub async fn remember(&self, yes: &Yes, session: u64) -> Result<(), Decision> {
        for (run_id, key) in &yes.covers {
            self.remember_key(&yes.answer, run_id, key, session).await?;
        }
        Ok(())
    }

    async fn remember_key(
        &self,
        answer: &ApprovalAnswer,
        run_id: &str,
        key: &ApprovalKey,
        session: u64,
    ) -> Result<(), Decision> {
        match answer.scope {
            Some(ApprovalScope::Run) => {
                let run = RunKey {
                    session,
                    principal: key.principal.clone(),
                };
                let approval = RunApproval {
                    pin: key.pin.clone(),
                    by: answer.giver(),
                };
                self.runs.with(&run, |run| run.approve(run_id, approval));
                Ok(())
            }
            // The command and the console store such an approval themselves, and it may have been
            // revoked since.
            Some(ApprovalScope::Always) if matches!(answer.via, Via::Client | Via::Terminal) => {
                let granted = self.approvals.grant(key, &answer.giver(), now()).await;
                granted.map_err(|error| unusable(&error))
            }
            _ => Ok(()),
        }
    }
}

pub(super) async fn ask_directly(
    channel: Channel<'_>,
    caller: &Caller,
    request: &ApprovalRequest,
) -> Option<ApprovalAnswer> {
    let Channel::ClientRequest(peer) = channel else {
        return terminal::ask_terminal(request).await;
    };
    let reply = peer
        .channel
        .ask(vec![form::approval_form(request)])
        .await
        .pop()?;
    if !reply.succeeded() {
        return None;
    }
    form::read_form_answer(&Object::new(reply.body())?, caller)
}

/// Whether such a call asks again, whatever the answer.
fn recurs<A: AsRef<Plan>>(needed: &ApprovalNeeded<A>, missing: &[ApprovalKey]) -> bool {
    let is_flow_settled = needed.action().as_ref().data_flow_yes_covers.is_some();
    let is_settled = |concern: &Decision| {
        (is_flow_settled && concern.is_by_check(Check::DataFlow))
            || (!missing.is_empty() && needed.is_about_unlisted(concern))
    };
    !needed.call_concerns.iter().all(is_settled)
}

/// Names what asks, so that a user's rule cannot pass for the built-in check of the same name.
fn source_label(concern: &Decision) -> String {
    match &concern.source {
        DecisionSource::Rule { name, .. } => format!("rule {}", quoted(name)),
        check => check.name().to_owned(),
    }
}

fn consent_from<A>(
    answer: ApprovalAnswer,
    ids: CallIds,
    needed: ApprovalNeeded<A>,
) -> Result<Consent<A>, NotApproved> {
    if answer.is_no() {
        return Err(declined(&ids.question, &answer, &needed.reasons()));
    }
    let mut record = answer.record(&ids.question);
    record.asked = Some(needed.reasons());
    let permit = needed.approve(format!("{} approved it", answer.giver()));
    let yes = Yes {
        record,
        answer,
        covers: ids.into_covered(),
    };
    Ok(Consent {
        permit,
        yes: Some(Box::new(yes)),
    })
}

fn declined(question: &str, no: &ApprovalAnswer, reasons: &[String]) -> NotApproved {
    let mut reason = format!("{} said no to this call", no.giver());
    let mut source = DecisionSource::Circumstance(Check::Approvals);
    if !reasons.is_empty() {
        reason += &format!(", which asked because {}", reasons.join("; "));
        source = DecisionSource::Builtin(Check::Approvals);
    }
    let denial = Decision::deny(
        source,
        reason,
        "do not repeat it; ask the user what to do instead",
    );
    let mut record = no.record(question);
    record.asked = Some(reasons.to_vec());
    NotApproved::Declined {
        denial: Box::new(denial),
        record: Box::new(record),
    }
}
