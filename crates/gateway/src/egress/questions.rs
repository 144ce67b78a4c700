//! The questions and the records of one jail's requests.
//!
//! One question is open at a time. Each decision is in the log before anything is sent, and each
//! refusal is told to the caller.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::FutureExt;
use ravenclaws_audit::Recorder;
use ravenclaws_audit::record::{Record, RequestRecord};
use ravenclaws_policy::requests::Source;
use ravenclaws_protocol::{Check, Decision, Effect};
use tokio::sync::{Mutex, watch};

use super::{QuestionSubject, RequestAsker, RequestQuestion};

const MAX_REMEMBERED_ANSWERS: usize = 256;

/// Takes a message for the call's result.
pub(super) type Report = Box<dyn Fn(String) + Send + Sync>;

/// The record of something that a running program wants, before it is decided.
pub(super) trait Decided: Sync {
    fn with_decision(&self, decision: &Decision) -> Record;
}

impl Decided for RequestRecord {
    fn with_decision(&self, decision: &Decision) -> Record {
        Record::Request(Self {
            allowed: decision.effect == Effect::Allow,
            decision: Some(decision.clone()),
            ..self.clone()
        })
    }
}

pub(super) struct RequestDesk {
    pub recorder: Recorder,
    asker: Option<Arc<dyn RequestAsker>>,
    report: Report,
    /// The answers that hold for the rest of the jail's life. The lock is held while asking.
    answers: Mutex<HashMap<QuestionSubject, Decision>>,
    is_asking: watch::Sender<bool>,
    has_outlasted_call: AtomicBool,
}

/// Says that a question is open, for as long as it lives.
struct OpenQuestion<'a>(&'a watch::Sender<bool>);

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        self.0.send_replace(false);
    }
}

impl RequestDesk {
    pub fn new(recorder: Recorder, asker: Option<Arc<dyn RequestAsker>>, report: Report) -> Self {
        Self {
            recorder,
            asker,
            report,
            answers: Mutex::default(),
            is_asking: watch::Sender::new(false),
            has_outlasted_call: AtomicBool::new(false),
        }
    }

    /// The jail's command has ended, and what it left goes on as a job.
    pub fn outlast_call(&self) {
        self.has_outlasted_call.store(true, Ordering::Relaxed);
    }

    fn is_lasting(&self, asker: &dyn RequestAsker) -> bool {
        asker.is_lasting() || self.has_outlasted_call.load(Ordering::Relaxed)
    }

    pub fn watch_asking(&self) -> watch::Receiver<bool> {
        self.is_asking.subscribe()
    }

    pub fn report(&self, message: String) {
        (self.report)(message);
    }

    pub fn report_denial(&self, decision: &Decision) {
        self.report(refusal_text(decision));
    }

    /// Records the last word on a request, and returns it if it is a refusal. If it cannot be
    /// recorded, the request is refused.
    pub async fn conclude(
        &self,
        record: &impl Decided,
        decision: Decision,
    ) -> Result<(), Decision> {
        let recorded = self.record(record, &decision).await;
        let denial = match recorded {
            Ok(()) if decision.effect == Effect::Allow => return Ok(()),
            Ok(()) => decision,
            Err(unrecorded) => unrecorded,
        };
        self.report_denial(&denial);
        Err(denial)
    }

    async fn record(&self, record: &impl Decided, decision: &Decision) -> Result<(), Decision> {
        let record = record.with_decision(decision);
        self.recorder.record(&record).await.map_err(|error| {
            Decision::deny(
                Check::Audit,
                error.to_string(),
                "free the disk or mend the file",
            )
        })
    }

    /// Gets a person's answer, as a decision that allows or denies.
    pub async fn ask(&self, record: &impl Decided, question: &RequestQuestion) -> Decision {
        let Some(asker) = &self.asker else {
            let mut denial = question.decision.clone();
            denial.effect = Effect::Deny;
            denial.reason = format!("{}, and this jail cannot ask", denial.reason).into();
            return denial;
        };

        let mut answers = self.answers.lock().await;
        let is_for_source = matches!(question.subject, QuestionSubject::Source(_));
        if let Some(answer) = answers.get(&question.subject).cloned() {
            if answer.effect == Effect::Allow && !is_for_source {
                answers.remove(&question.subject);
            }
            return answer;
        }

        self.is_asking.send_replace(true);
        let _open = OpenQuestion(&self.is_asking);
        let announce = |id| {
            self.announce(record, question, id, self.is_lasting(asker.as_ref()))
                .boxed()
        };
        let answer = asker
            .ask(question, &self.recorder, Box::new(announce))
            .await;

        // A command's retries get the same no. A server or a job may mean a new request by then.
        let is_kept = match answer.effect {
            Effect::Allow => is_for_source,
            Effect::Ask | Effect::Deny => !self.is_lasting(asker.as_ref()),
        };
        if is_kept && answers.len() < MAX_REMEMBERED_ANSWERS {
            answers.insert(question.subject.clone(), answer.clone());
        }
        answer
    }

    async fn announce(
        &self,
        record: &impl Decided,
        question: &RequestQuestion,
        id: String,
        is_lasting: bool,
    ) -> Result<(), Decision> {
        if is_lasting {
            self.report(format!(
                "A request was held, because {}. If it still waits, the user can answer with \
                 `ravenclaws approvals approve {id}`.",
                question.decision.reason
            ));
        }
        let decision = Decision {
            approval: Some(id),
            ..question.decision.clone()
        };
        self.record(record, &decision).await
    }

    /// Lets a yes cover its request once more, because the server wanted a login first.
    pub async fn keep_yes(&self, subject: QuestionSubject, yes: Decision) {
        let mut answers = self.answers.lock().await;
        if answers.len() < MAX_REMEMBERED_ANSWERS {
            answers.insert(subject, yes);
        }
    }

    /// Asks whether the jail may use a registry or a remote that nobody has vouched for.
    pub async fn ask_about_source(&self, record: &RequestRecord, source: &Source) -> Decision {
        let reason = format!(
            "{} was not recorded by `ravenclaws init` or `trust`, so an agent may have added it",
            source.description()
        );
        let fix = "if it is the user's own, have them run `ravenclaws trust` in the project";
        let question = RequestQuestion {
            decision: Decision::ask(Check::Sources, reason, fix),
            subject: QuestionSubject::Source(source.url.to_string()),
            details: format!(
                "Fetching from {}, with any login that you have for it.",
                source.url
            ),
        };
        self.ask(record, &question).await
    }

    /// Asks whether the jail may reach another repository at a remote's host. `unlisted` is the
    /// denial of that host as a whole.
    pub async fn ask_about_repository(
        &self,
        record: &RequestRecord,
        repository: &Source,
        unlisted: Decision,
    ) -> Decision {
        let url = &repository.url;
        let reason = format!("{url} is none of the project's remotes");
        let question = RequestQuestion {
            decision: Decision::ask(Check::Sources, reason, unlisted.fix.unwrap_or_default()),
            // A yes to this must not cover the login that the same URL would get as a remote.
            subject: QuestionSubject::Source(format!("{url} with no login")),
            details: format!("Fetching from {url}, with no login."),
        };
        self.ask(record, &question).await
    }
}

/// A refusal, as the program and the caller are told of it.
pub(super) fn refusal_text(decision: &Decision) -> String {
    let fix = decision.fix.as_deref().unwrap_or_default();
    format!("Refused: {}. Fix: {fix}.", decision.reason)
}
