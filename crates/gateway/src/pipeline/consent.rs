//! A call that needs a person: an earlier yes that covers it, or else the question, by the best way that there is.

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ravenclaws_audit::{Ticket, now};
use ravenclaws_policy::redact::{MARK, QuestionRedactor};
use ravenclaws_policy::{Permit, Plan, Query, Traffic};
use ravenclaws_protocol::text::{quoted, truncate};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{
    Call, Caller, Check, Decision, DecisionSource, Effect, Method, Peer, Principal,
};
use serde_json::{Value, json};

use super::Gate;
use super::admission::{Case, Halt};
use crate::approval::{Answer, ApprovalKey, ApprovalRequest, Scope, Via};
use crate::catalog::Entry;
use crate::{approval, plan};

/// How often a call that waits looks for an answer from `ravenclaws approvals`.
const POLL: Duration = Duration::from_millis(100);

/// A long list of files must not push the command out of sight.
const NOTED_FILES_BYTES: usize = 8 * 1024;

/// What a call brings with it.
pub(super) enum PriorApproval {
    None,
    /// The question with this id has been put. There is no answer if it was dismissed, or its time ran out.
    Asked(String, Option<Answer>),
    /// It is a later round of a call that was let through.
    Underway {
        is_approved: bool,
    },
}

pub(super) enum Channel<'a> {
    /// The client takes a request while the call waits.
    Request(&'a Peer),
    /// The client takes `input_required`, and calls again.
    Round(&'a Call),
    /// The terminal, if this run has one, and `ravenclaws approvals`.
    Aside,
    /// It comes with each key that is typed, or only ends something, so it is no matter for a question.
    Never,
}

impl<'a> Channel<'a> {
    pub fn to(peer: Option<&'a Peer>) -> Self {
        peer.filter(|peer| approval::can_show_form(peer))
            .map_or(Self::Aside, Self::Request)
    }

    pub fn of(call: &'a Call) -> Self {
        match Self::to(call.peer.as_deref()) {
            _ if matches!(call.method, Method::Complete | Method::Unsubscribe) => Self::Never,
            Self::Request(peer) if peer.is_modern && call.method.has_rounds() => Self::Round(call),
            Self::Request(peer) if peer.is_modern => Self::Aside,
            channel => channel,
        }
    }
}

pub(super) struct Consent {
    pub permit: Permit,
    /// If a person answered for this very call.
    pub yes: Option<Box<Yes>>,
}

pub(super) struct Yes {
    record: Value,
    answer: Answer,
    cover: ApprovalKey,
}

/// What is known before anyone is asked.
enum Finding {
    Covered(String),
    Answered(String, Answer, ApprovalKey),
    Open(Box<ApprovalRequest>),
}

pub(super) fn unusable(error: io::Error) -> Decision {
    Decision::deny(
        Check::Approvals,
        format!("approvals cannot be kept: {error}"),
        "mend the state folder or its store",
    )
}

/// A word that passes for a secret could be a program or a file, so these are named apart from the command.
fn redaction_note(plan: &Plan) -> String {
    let mut note =
        format!("{MARK} stands for what looks like a secret. The call runs with the real text.\n");
    if let Some(programs) = &plan.programs {
        let files: Vec<_> = plan.paths.iter().map(|(path, _)| path).collect();
        let files = format!("{files:?}");
        note += &format!(
            "It starts {programs:?}, and names the files {}.\n",
            truncate(&files, NOTED_FILES_BYTES)
        );
    }
    note
}

impl Gate {
    /// Whether a principal may answer the questions about its own calls. If not, only the owner does.
    pub(super) fn may_approve_itself(&self, principal: &Principal) -> bool {
        principal.is_local()
            || self
                .planner
                .config
                .http
                .as_ref()
                .is_some_and(|http| http.allows_self_approval)
    }

    pub(super) fn cover(&self, entry: &Entry, caller: &Caller) -> io::Result<ApprovalKey> {
        let (config, principal) = (&self.planner.config, caller.principal.name.clone());
        let project = config.workdir.display().to_string();
        let (server, tool) = match entry.behind() {
            Some(behind) => {
                let kind = if behind.traffic == Traffic::Tool {
                    "tool"
                } else {
                    "method"
                };
                (
                    &*self.servers[behind.server].owner.key,
                    format!("{kind} {}", behind.approved_as),
                )
            }
            None => ("", entry.name.clone()),
        };
        let id = self.commons.approvals.id(&[
            "tool",
            &caller.principal.key(),
            &project,
            server,
            &tool,
        ])?;
        Ok(ApprovalKey {
            id,
            tool: entry.name.clone(),
            principal,
            project,
            pin: entry.pin.clone(),
        })
    }

    fn find(&self, case: &Case<'_>, query: &mut Query) -> io::Result<Finding> {
        let (
            Case {
                entry, intent, run, ..
            },
            approvals,
        ) = (case, &self.commons.approvals);
        let cover = self.cover(entry, intent.caller)?;
        // An answer is to the reasons that were given, so another reason is another question.
        let name_of = |concern: &Decision| match &concern.source {
            DecisionSource::Rule { name, .. } => format!("rule {}", quoted(name)),
            check => check.name().to_owned(),
        };
        let mut rules: Vec<String> = query.of_call.iter().map(name_of).collect();
        rules.dedup();
        let call = self.digest_of(&cover, intent.method, intent.arguments)?;
        let replaced = plan::replaced(case.plan, intent.arguments);
        let id = approvals.id(&["question", &call, intent.plan, &replaced, &rules.join("\n")])?;
        let brought = match &case.grounds {
            PriorApproval::Asked(asked, answer)
                if *asked == id && self.may_approve_itself(&intent.caller.principal) =>
            {
                answer.clone()
            }
            _ => None,
        };
        let answers = brought.into_iter().chain(approvals.take_answer(&id)?);
        if let Some(answer) = answers.min_by_key(|answer| answer.scope.is_some()) {
            approvals.withdraw(&id)?;
            return Ok(Finding::Answered(id, answer, cover));
        }
        if let Some(reason) = query
            .of_tool
            .as_ref()
            .map(|_| self.covered(&cover, *run))
            .transpose()?
            .flatten()
        {
            query.of_tool = None;
            if query.of_call.is_empty() {
                return Ok(Finding::Covered(reason));
            }
        }
        let preview = self.planner.preview(
            self.subject(entry),
            case.plan,
            intent.arguments,
            &self.screen,
        );
        let writes_secret_file = self
            .without_secret_content(intent.arguments, case.plan)
            .is_some();
        let screen = QuestionRedactor::new(&self.screen, &preview, writes_secret_file);
        let mut shown = screen.preview(&preview);
        if shown.contains(MARK) {
            shown.insert_str(0, &screen.sentence(&redaction_note(case.plan)));
        }
        Ok(Finding::Open(Box::new(ApprovalRequest {
            id,
            call: approvals.id(&[&call])?,
            time: now(),
            cover,
            client: screen.sentence(&intent.caller.client),
            reasons: query
                .reasons()
                .iter()
                .map(|reason| screen.sentence(reason))
                .collect(),
            recurs: !query.of_call.is_empty(),
            preview: ApprovalRequest::bounded(shown),
            life_secs: self.planner.config.limits.approval_secs,
        })))
    }

    fn covered(&self, cover: &ApprovalKey, run: u64) -> io::Result<Option<String>> {
        self.commons
            .runs
            .share(&self.commons.store, run, &cover.principal, true)?;
        let for_run = self.commons.runs.with(run, &cover.principal, |run| {
            run.approved.get(&cover.id).cloned()
        });
        if let Some((_, by)) = for_run.filter(|(pin, _)| *pin == cover.pin) {
            return Ok(Some(format!("{by} approved this tool for this run")));
        }
        let standing = self.commons.approvals.standing(cover)?;
        Ok(standing.map(|standing| {
            format!(
                "{} approved this tool for always ({})",
                standing.by, cover.id
            )
        }))
    }

    pub(super) async fn consent(&self, case: &Case<'_>, mut query: Query) -> Result<Consent, Halt> {
        let finding = match case.grounds {
            PriorApproval::Underway { is_approved: true } => Ok(Finding::Covered(
                "it continues a call that was approved".into(),
            )),
            _ => self.find(case, &mut query),
        };
        match finding {
            Err(error) => Err(self.deny(&case.intent, unusable(error)).await),
            Ok(Finding::Covered(reason)) => Ok(Consent {
                permit: query.approved(reason),
                yes: None,
            }),
            Ok(Finding::Open(petition)) => {
                let (Ok(halt) | Err(halt)) = self.ask(case, &query, &petition).await;
                Err(halt)
            }
            Ok(Finding::Answered(id, answer, _)) if answer.is_no() => {
                Err(self.refuse(case, &id, &answer, &query.reasons()).await)
            }
            Ok(Finding::Answered(id, answer, cover)) => {
                let mut record = answer.record(&id);
                record["asked"] = json!(query.reasons());
                let permit = query.approved(format!("{} approved it", answer.giver()));
                Ok(Consent {
                    permit,
                    yes: Some(Box::new(Yes {
                        record,
                        answer,
                        cover,
                    })),
                })
            }
        }
    }

    /// A yes covers other calls only once it is on record.
    pub(super) async fn keep_yes(
        &self,
        ticket: &Ticket,
        run: u64,
        Yes {
            record,
            answer,
            cover,
        }: &Yes,
    ) -> Result<(), Halt> {
        ticket.record("approval", record).await?;
        match answer.scope {
            Some(Scope::Run) => self.commons.runs.with(run, &cover.principal, |run| {
                run.approved
                    .insert(cover.id.clone(), (cover.pin.clone(), answer.giver()));
            }),
            // The command and the console have stored it already, and it may have been revoked since.
            Some(Scope::Always) if matches!(answer.via, Via::Client | Via::Terminal) => {
                let denied = |error| Halt::Denied(unusable(error), Some(ticket.seq()));
                self.commons
                    .approvals
                    .grant(cover, &answer.giver(), now())
                    .map_err(denied)?;
            }
            _ => {}
        }
        Ok(())
    }

    async fn ask(
        &self,
        case: &Case<'_>,
        query: &Query,
        petition: &ApprovalRequest,
    ) -> Result<Halt, Halt> {
        let (
            Case {
                intent, channel, ..
            },
            id,
        ) = (case, &petition.id);
        let is_for_owner = !self.may_approve_itself(&intent.caller.principal);
        let channel = if is_for_owner && !matches!(channel, Channel::Never) {
            &Channel::Aside
        } else {
            channel
        };
        let question = Decision {
            approval: Some(id.clone()),
            ..query.decision()
        };
        if matches!(
            (channel, &case.grounds),
            (Channel::Never, _) | (_, PriorApproval::Underway { .. })
        ) {
            return Ok(self
                .deny(
                    intent,
                    Decision {
                        effect: Effect::Deny,
                        approval: None,
                        ..question
                    },
                )
                .await);
        }
        if let Err(error) = self.commons.approvals.post(petition) {
            return Ok(self.deny(intent, unusable(error)).await);
        }
        let obstacle = match (&case.grounds, channel) {
            (PriorApproval::Asked(asked, _), _) if asked == id => Some(
                "the question was not answered, which it must be within [limits] approval_secs",
            ),
            (_, Channel::Aside) if is_for_owner => Some("only the owner of this server can answer"),
            (_, Channel::Aside) if !self.commons.has_terminal.load(Ordering::Relaxed) => {
                Some("there is no one to ask")
            }
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            let lasting = question.fix.as_deref().unwrap_or_default();
            let fix = format!(
                "have the user run `ravenclaws approvals approve {id}`, then make the same call again; or {lasting}"
            );
            let reason = format!("{}, and {obstacle}", question.reason).into();
            return Ok(self
                .deny(
                    intent,
                    Decision {
                        effect: Effect::Deny,
                        reason,
                        fix: Some(fix),
                        ..question
                    },
                )
                .await);
        }
        let seq = self.record_halt(intent, &question).await?;
        let heard = async {
            let Channel::Request(peer) = channel else {
                return approval::ask_terminal(petition).await;
            };
            let reply = peer
                .way
                .ask(vec![approval::form(petition)])
                .await
                .pop()
                .filter(|reply| reply.succeeded())?;
            approval::read_form(&Object::new(reply.body())?, intent.caller)
        };
        if let Channel::Round(call) = channel {
            let denied = |error| Halt::Denied(unusable(error), Some(seq));
            return self
                .question_for(call, petition)
                .map(|reply| Halt::Asked(reply, seq))
                .map_err(denied);
        }
        let left_aside = async {
            while !self.commons.approvals.is_answered(id) {
                tokio::time::sleep(POLL).await;
            }
        };
        let heard = std::pin::pin!(heard);
        let answer = tokio::select! {
            answer = self.unless_paused(Method::CallTool, heard) => answer.ok().flatten(),
            _ = tokio::time::timeout(self.planner.config.limits.approval(), left_aside) => None,
        };
        Ok(Halt::Answered(PriorApproval::Asked(id.clone(), answer)))
    }
}
