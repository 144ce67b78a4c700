//! A server's questions to a client: sampling, input and roots. Each is decided and logged as a call of its own.

use std::time::Duration;

use ravenclaws_audit::{Intent, Ticket};
use ravenclaws_policy::{ELICITATION, Plan, ROOTS, SAMPLING, Traffic};
use ravenclaws_protocol::text::{quoted, truncate};
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Caller, Check, Decision, NO_SESSION, Question, Reply, wire};

use super::Gate;
use super::admission::{Case, Halt};
use super::consent::{Channel, PriorApproval};
use super::forward::Questions;
use crate::approval;
use crate::catalog::Entry;
use crate::upstream::{Asked, Attribution};

/// Each question that is understood, and the capability that a client needs for it.
const QUESTIONS: [(&str, &str); 6] = [
    (SAMPLING, "sampling"),
    (ELICITATION, "elicitation"),
    (ROOTS, "roots"),
    ("tasks/get", "tasks"),
    ("tasks/result", "tasks"),
    ("tasks/cancel", "tasks"),
];
/// After this, a server gets its own folders in place of the client's roots.
const ROOTS_WAIT: Duration = Duration::from_secs(5);

fn capability_for(question: &Question) -> Option<&'static str> {
    QUESTIONS
        .iter()
        .find(|(method, _)| *method == question.method)
        .map(|(_, capability)| *capability)
}

fn can_answer(question: &Question, cause: Option<&Attribution>) -> bool {
    let declared =
        Object::or_empty(cause.and_then(|cause| Some(&cause.peer.as_ref()?.capabilities)));
    capability_for(question).is_some_and(|capability| declared.object(capability).is_some())
}

/// Why a question cannot be put, if it cannot. One that is `passed` on as part of a result is the client's to refuse.
fn obstacle_to(
    question: &Question,
    cause: Option<&Attribution>,
    is_passed: bool,
) -> Option<Decision> {
    let (reason, fix) = match (
        capability_for(question),
        cause.and_then(|cause| cause.peer.as_ref()),
    ) {
        (None, _) => (
            format!(
                "a client has no method `{}`",
                truncate(&question.method, 100)
            ),
            "correct the server",
        ),
        _ if is_passed || question.method == ROOTS || can_answer(question, cause) => return None,
        (Some(capability), Some(_)) => (
            format!("the client does not offer {capability}"),
            "use a client that does",
        ),
        (Some(_), None) => (
            "there is no client to ask".into(),
            "make the call from a client that can answer",
        ),
    };
    Some(Decision::deny(Check::Client, reason, fix))
}

/// The older era wants an id with each request to visit a page.
fn with_elicitation_id(question: Question, ticket: &Ticket) -> Question {
    let params = Object::or_empty(Some(&question.params));
    if question.method != ELICITATION
        || params.string("mode").as_deref() != Some("url")
        || params.text("elicitationId").is_some()
    {
        return question;
    }
    Question {
        params: params
            .set(
                "elicitationId",
                &quoted(format!("ravenclaws/{}", ticket.seq())),
            )
            .into(),
        ..question
    }
}

impl Gate {
    pub(super) fn gives_roots_alone(&self, question: &Question, cause: &Attribution) -> bool {
        question.method == ROOTS && !can_answer(question, Some(cause))
    }

    async fn admit_question(
        &self,
        server: usize,
        question: &Question,
        cause: Option<&Attribution>,
        obstacle: Option<Decision>,
    ) -> Result<Ticket, Decision> {
        let (method, nobody) = (
            truncate(&question.method, 100),
            Caller::new(&self.planner.principal, ""),
        );
        let traffic = if method == SAMPLING {
            Traffic::Sampling
        } else {
            Traffic::Sequel
        };
        let entry = Entry::for_method(
            server,
            &self.planner.config.servers[server],
            traffic,
            method,
            String::new(),
        );
        let jail = self.servers[server].upstream.jail();
        let intent = Intent {
            caller: cause.map_or(&nobody, |cause| &cause.caller),
            tool: &entry.name,
            method: Some(method),
            parent: cause.and_then(|cause| cause.seq),
            server: None,
            trace: None,
            arguments: &question.params,
            screened: None,
            whole: false,
            plan: "{}",
            jail: &jail,
        };
        let mut plan = Plan {
            obstacles: obstacle.into_iter().collect(),
            ..Plan::default()
        };
        // A chained instance takes all our calls for the owner's own, so it would let anyone answer.
        if method == ELICITATION
            && approval::is_form(question)
            && !self.may_approve_itself(&intent.caller.principal)
        {
            plan.obstacles.push(Decision::deny(
                Check::SelfApproval,
                "the call needs approval, and only the owner of this server can answer",
                "have the owner answer with `ravenclaws approvals`, then make the same call again",
            ));
        }
        let (peer, mut grounds) = (
            cause.and_then(|cause| cause.peer.as_deref()),
            PriorApproval::None,
        );
        let run = peer.map_or(NO_SESSION, |peer| peer.run);
        loop {
            let case = Case {
                entry: &entry,
                plan: &plan,
                intent,
                run,
                channel: Channel::to(peer),
                grounds,
            };
            match self.admit(case).await {
                Ok(admitted) => return Ok(admitted.ticket),
                Err(Halt::Answered(answered)) => grounds = answered,
                Err(Halt::Denied(refusal, _)) => return Err(refusal),
                Err(Halt::Asked(..)) => {
                    return Err(Decision::deny(
                        Check::Client,
                        "it has no rounds",
                        "approve it for always",
                    ));
                }
            }
        }
    }

    /// Admits the questions in a `reply` that goes to the client as it is.
    pub(super) async fn pass_questions(
        &self,
        server: usize,
        questions: &Questions,
        cause: &Attribution,
        reply: &Reply,
    ) -> Result<(), Decision> {
        let mut tickets = Vec::new();
        for (_, question) in questions {
            tickets.push(
                self.admit_question(
                    server,
                    question,
                    Some(cause),
                    obstacle_to(question, Some(cause), true),
                )
                .await?,
            );
        }
        tickets
            .into_iter()
            .for_each(|ticket| ticket.finish(reply, None));
        Ok(())
    }

    /// Gets an answer to each question, unless one of them is denied.
    pub(super) async fn consult(
        &self,
        server: usize,
        questions: Vec<Question>,
        cause: Option<&Attribution>,
        obstacle: Option<Decision>,
    ) -> Result<Vec<Reply>, Decision> {
        let (mut tickets, mut put) = (Vec::new(), Vec::new());
        for question in &questions {
            let obstacle = obstacle
                .clone()
                .or_else(|| obstacle_to(question, cause, false));
            let ticket = self
                .admit_question(server, question, cause, obstacle)
                .await?;
            put.extend(
                can_answer(question, cause).then(|| with_elicitation_id(question.clone(), &ticket)),
            );
            tickets.push(ticket);
        }
        let mut answers = match cause
            .and_then(|cause| cause.peer.as_ref())
            .filter(|_| !put.is_empty())
        {
            None => Vec::new(),
            Some(peer)
                if !peer.is_modern && put.iter().all(|question| question.method == ROOTS) =>
            {
                tokio::time::timeout(ROOTS_WAIT, peer.way.ask(put))
                    .await
                    .unwrap_or_default()
            }
            Some(peer) => peer.way.ask(put).await,
        }
        .into_iter();
        let replies = questions.iter().zip(tickets).map(|(question, ticket)| {
            let answer = can_answer(question, cause)
                .then(|| answers.next())
                .flatten();
            let reply = if question.method == ROOTS {
                let offered = answer
                    .as_ref()
                    .filter(|answer| answer.succeeded())
                    .map(Reply::body);
                Reply::of(self.planner.roots(server, &Object::or_empty(offered)))
            } else {
                answer.unwrap_or_else(|| {
                    Reply::error(wire::INTERNAL_ERROR, "the client gave no answer")
                })
            };
            ticket.finish(&reply, None);
            reply
        });
        Ok(replies.collect())
    }

    /// Answers a request that a server of the older era sends by itself.
    pub(super) async fn answer(
        &self,
        server: usize,
        Asked {
            question,
            cause,
            obstacle,
        }: Asked,
    ) -> Reply {
        match self
            .consult(server, vec![question], cause.as_ref(), obstacle)
            .await
        {
            Ok(mut replies) => replies.remove(0),
            Err(refusal) => {
                let code = if refusal.is_by_check(Check::Client) {
                    wire::METHOD_NOT_FOUND
                } else {
                    wire::DENIED
                };
                Reply::refusal(code, &refusal.to_string(), &refusal)
            }
        }
    }
}
