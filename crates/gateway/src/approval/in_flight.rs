//! Questions about what a program wants to do while it runs, such as a push or a checkout.
//!
//! The program waits for the answer. Where nobody can be asked directly it waits only briefly, and
//! its question stays open, so that a later yes lets the same request pass when it is made again.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ravenclaws_audit::record::Record;
use ravenclaws_audit::{Recorder, now};
use ravenclaws_jail::GuardedCheckout;
use ravenclaws_policy::redact::QuestionRedactor;
use ravenclaws_policy::{SECURITY_SECTION, server_section};
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::{Caller, Check, Decision, Effect, NestedCallContext, Peer};
use tokio::task::spawn_blocking;

use super::approver::ask_directly;
use super::{ApprovalAnswer, ApprovalKey, ApprovalRequest, Approver, Channel, Yes, unusable};
use crate::egress::{Announce, CheckoutReview, QuestionSubject, RequestAsker, RequestQuestion};

/// How long a call is held up for an answer from `ravenclaws approvals` or the console, when its
/// client cannot show the question. After that, its caller is told to fetch the user.
const UNATTENDED_WAIT: Duration = Duration::from_secs(15);
const MAX_SHOWN_BYTES: usize = 32 * 1024;

/// Whose jail makes the requests.
#[derive(Clone, Copy, PartialEq)]
pub enum JailKind {
    Command,
    /// Nobody waits for a background job, so it can wait for as long as a question lasts.
    Job,
    Server,
}

/// On whose behalf a request is made.
pub struct Requester {
    pub caller: Arc<Caller>,
    /// The client that waits for the call, if one does.
    pub peer: Option<Arc<Peer>>,
    pub session: u64,
    /// The snippet that made the call. Its clock does not run while a person is asked.
    pub snippet: Option<Arc<NestedCallContext>>,
}

/// Asks about the requests of one jail.
pub struct InFlightApprover {
    pub approver: Approver,
    pub kind: JailKind,
    /// The name of the tool or the server.
    pub name: String,
    /// The shell's command, if the jail runs one.
    pub command: Option<String>,
    /// Finds the requester when a question arises. A server's changes from call to call.
    pub requester: Box<dyn Fn() -> Requester + Send + Sync>,
}

impl fmt::Debug for InFlightApprover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl RequestAsker for InFlightApprover {
    fn ask<'a>(
        &'a self,
        question: &'a RequestQuestion,
        recorder: &'a Recorder,
        announce: Announce<'a>,
    ) -> BoxFuture<'a, Decision> {
        let answer = self.seek_answer(question, recorder, announce);
        answer
            .map(|outcome| outcome.unwrap_or_else(|denial| denial))
            .boxed()
    }

    fn review_checkout(&self, checkout: GuardedCheckout) -> BoxFuture<'_, Option<CheckoutReview>> {
        let planner = Arc::clone(&self.approver.planner);
        let section = match self.kind {
            JailKind::Command | JailKind::Job => SECURITY_SECTION.into(),
            JailKind::Server => server_section(&self.name),
        };
        let review = spawn_blocking(move || planner.review_checkout(&checkout, &section));
        review.map(Result::ok).boxed()
    }

    fn is_lasting(&self) -> bool {
        self.kind != JailKind::Command
    }
}

fn store_failure(error: io::Error) -> Decision {
    unusable(&error)
}

impl InFlightApprover {
    async fn seek_answer(
        &self,
        question: &RequestQuestion,
        recorder: &Recorder,
        announce: Announce<'_>,
    ) -> Result<Decision, Decision> {
        let approvals = &self.approver.approvals;
        let requester = (self.requester)();
        let request = self.request_for(question, &requester).await;
        let request = request.map_err(store_failure)?;

        let mut answer = approvals
            .take_answer(&request.id)
            .await
            .map_err(store_failure)?;
        if answer.is_none() && !request.recurs {
            let key = &request.key;
            let earlier = self.approver.tool_approval(key, &key.id, requester.session);
            if let Some(reason) = earlier.await.map_err(store_failure)? {
                return Ok(Decision::allow(Check::Approvals, reason));
            }
        }
        if answer.is_none() {
            approvals.post(&request).await.map_err(store_failure)?;
            announce(request.id.clone()).await?;
            answer = self
                .wait(&request, &requester)
                .await
                .map_err(store_failure)?;
        }
        let Some(answer) = answer else {
            return Err(unanswered(&question.decision, &request.id));
        };

        approvals
            .withdraw(&request.id)
            .await
            .map_err(store_failure)?;
        self.apply(answer, request, recorder, requester.session)
            .await
    }

    /// Waits for an answer from the client, the terminal or the store. A no in the store wins.
    async fn wait(
        &self,
        request: &ApprovalRequest,
        requester: &Requester,
    ) -> io::Result<Option<ApprovalAnswer>> {
        let approver = &self.approver;
        let channel = Channel::to_client(requester.peer.as_deref());
        let has_channel = match channel {
            Channel::ClientRequest(_) => true,
            _ => approver.approvals.has_terminal(),
        };
        let is_direct = has_channel
            && self.kind != JailKind::Job
            && approver.may_approve_itself(&requester.caller.principal);

        let mut limit = approver.planner.config.limits.approval_timeout();
        if !is_direct && self.kind != JailKind::Job {
            limit = limit.min(UNATTENDED_WAIT);
        }
        let asked = async {
            if !is_direct {
                return std::future::pending().await;
            }
            ask_directly(channel, &requester.caller, request).await
        };

        let snippet = requester.snippet.as_deref();
        let _clock = snippet.map(NestedCallContext::pause_clock);
        let direct = approver.wait_for_answer(&request.id, asked, limit).await;
        let stored = approver.approvals.take_answer(&request.id).await?;
        Ok(match stored {
            Some(no) if no.is_no() => Some(no),
            stored => direct.or(stored),
        })
    }

    /// Records an answer, and turns it into a decision.
    async fn apply(
        &self,
        answer: ApprovalAnswer,
        request: ApprovalRequest,
        recorder: &Recorder,
        session: u64,
    ) -> Result<Decision, Decision> {
        let mut record = answer.record(&request.id);
        record.asked = Some(request.reasons.clone());
        let recorded = recorder.record(&Record::Approval(record.clone())).await;
        recorded
            .map_err(|error| Decision::deny(Check::Audit, error.to_string(), "mend the log"))?;

        let giver = answer.giver();
        if answer.is_no() {
            let reason = format!(
                "{giver} said no, when asked because {}",
                request.reasons.join("; ")
            );
            let fix = "do not repeat it; ask the user what to do instead";
            return Err(Decision::deny(Check::Approvals, reason, fix));
        }
        if !request.recurs {
            let yes = Yes {
                record,
                answer,
                covers: vec![(request.key.id.clone(), request.key)],
            };
            self.approver.remember(&yes, session).await?;
        }
        Ok(Decision {
            approval: Some(request.id),
            ..Decision::allow(Check::Approvals, format!("{giver} approved it"))
        })
    }

    async fn request_for(
        &self,
        question: &RequestQuestion,
        requester: &Requester,
    ) -> io::Result<ApprovalRequest> {
        let config = &self.approver.planner.config;
        let principal = &requester.caller.principal;
        let project = config.workdir.display().to_string();

        let title = match question.subject {
            QuestionSubject::Request(_) | QuestionSubject::Source(_) => "It would send",
            QuestionSubject::Checkout(_) => "Git would",
        };
        let mut preview = indented(title, &question.details);
        if let Some(command) = &self.command {
            preview += &indented("Command", command);
        }
        let redactor = QuestionRedactor::new(&self.approver.redactor, &preview, false);

        // A yes for always is stored under the key, so a request's key stands for no tool.
        let signer = self.approver.approvals.signer().await?;
        let id_of = |parts: [&str; 2]| {
            signer.id(&[parts[0], parts[1], &self.name, &principal.key(), &project])
        };
        let mut covers = Vec::new();
        let (key_id, tool) = match &question.subject {
            QuestionSubject::Request(fingerprint) => {
                (id_of(["request", fingerprint]), self.name.clone())
            }
            QuestionSubject::Checkout(fingerprint) => {
                (id_of(["checkout", fingerprint]), self.name.clone())
            }
            QuestionSubject::Source(url) => {
                covers.push("A yes covers only fetching from there.".into());
                let tool = format!("{}, fetching from {url}", self.name);
                (id_of(["source", url]), redactor.redact_sentence(&tool))
            }
        };

        let id = signer.id(&["question", &key_id]);
        Ok(ApprovalRequest {
            call: id.clone(),
            id,
            time: now(),
            key: ApprovalKey {
                id: key_id,
                tool,
                principal: principal.name.clone(),
                project,
                pin: String::new(),
            },
            missing: Vec::new(),
            client: redactor.redact_sentence(&requester.caller.client),
            reasons: vec![redactor.redact_sentence(&question.decision.reason)],
            recurs: !matches!(question.subject, QuestionSubject::Source(_)),
            is_underway: true,
            covers,
            preview: redactor.redact_preview(&preview),
            life_secs: config.limits.approval_secs,
        })
    }
}

/// Whatever a program wrote is indented, so that it cannot pass for our own text.
fn indented(title: &str, text: &str) -> String {
    let shown = truncate(text, MAX_SHOWN_BYTES);
    let mut section = crate::plan::preview_section(title, shown);
    if shown.len() < text.len() {
        section += &format!("NOT SHOWN: {} more bytes.\n", text.len() - shown.len());
    }
    section
}

fn unanswered(question: &Decision, id: &str) -> Decision {
    let otherwise = question.fix.as_deref().unwrap_or_default();
    Decision {
        effect: Effect::Deny,
        reason: format!("{}, and nobody has approved that", question.reason).into(),
        fix: Some(format!(
            "have the user run `ravenclaws approvals approve {id}`, then make the same call again; or {otherwise}"
        )),
        approval: Some(id.into()),
        ..question.clone()
    }
}
