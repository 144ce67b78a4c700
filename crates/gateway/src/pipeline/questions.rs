//! A server's questions to a client: sampling, input and roots.
//!
//! Each question is decided, approved and recorded like a call, before the client sees it.

use std::time::Duration;

use ravenclaws_audit::{CallIntent, Ticket};
use ravenclaws_config::ServerId;
use ravenclaws_policy::{ELICITATION, Plan, ROOTS, SAMPLING, Traffic};
use ravenclaws_protocol::compat::rounds::KeyedQuestion;
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::wire::{self, Object};
use ravenclaws_protocol::{Caller, Check, Decision, NO_SESSION, Peer, Question, Reply, compat};

use super::Gate;
use super::admission::{Admission, Halt};
use crate::approval::{self, ApprovalCase, Channel, PriorApproval};
use crate::catalog::CatalogEntry;
use crate::plan;
use crate::upstream::{Attribution, IncomingQuestion};

/// Each question that is understood, and the capability that a client needs for it.
const CAPABILITIES: [(&str, &str); 6] = [
    (SAMPLING, "sampling"),
    (ELICITATION, "elicitation"),
    (ROOTS, "roots"),
    ("tasks/get", "tasks"),
    ("tasks/result", "tasks"),
    ("tasks/cancel", "tasks"),
];
/// After this, a server gets its own folders in place of the client's roots.
const ROOTS_WAIT: Duration = Duration::from_secs(5);
const MAX_METHOD_BYTES: usize = 100;

/// The action of putting one question to a client.
struct Asking<'a> {
    question: &'a Question,
    plan: &'a Plan,
}

impl AsRef<Plan> for Asking<'_> {
    fn as_ref(&self) -> &Plan {
        self.plan
    }
}

/// The questions of one server.
pub(super) struct ServerQuestions<'a> {
    gate: &'a Gate,
    server: ServerId,
}

fn capability_for(question: &Question) -> Option<&'static str> {
    let (_, capability) = CAPABILITIES
        .iter()
        .find(|(method, _)| *method == question.method)?;
    Some(capability)
}

fn can_answer(question: &Question, client: Option<&Peer>) -> bool {
    let (Some(client), Some(capability)) = (client, capability_for(question)) else {
        return false;
    };
    Object::or_empty(Some(&client.capabilities))
        .object(capability)
        .is_some()
}

/// Whether a question is for roots that the client cannot give, so that we answer it ourselves.
pub(super) fn is_ours_to_answer(question: &Question, client: Option<&Peer>) -> bool {
    question.method == ROOTS && !can_answer(question, client)
}

fn unknown_method(question: &Question) -> Option<Decision> {
    if capability_for(question).is_some() {
        return None;
    }
    let reason = format!(
        "a client has no method `{}`",
        truncate(&question.method, MAX_METHOD_BYTES)
    );
    Some(Decision::deny(Check::Client, reason, "correct the server"))
}

/// Why we cannot get an answer to a question, if we cannot.
fn unanswerable(question: &Question, client: Option<&Peer>) -> Option<Decision> {
    let Some(capability) = capability_for(question) else {
        return unknown_method(question);
    };
    if question.method == ROOTS || can_answer(question, client) {
        return None;
    }
    Some(match client {
        Some(_) => Decision::deny(
            Check::Client,
            format!("the client does not offer {capability}"),
            "use a client that does",
        ),
        None => Decision::deny(
            Check::Client,
            "there is no client to ask",
            "make the call from a client that can answer",
        ),
    })
}

fn client_of(attribution: Option<&Attribution>) -> Option<&Peer> {
    attribution?.peer.as_deref()
}

impl<'a> ServerQuestions<'a> {
    pub fn new(gate: &'a Gate, server: ServerId) -> Self {
        Self { gate, server }
    }

    /// Answers a request that the server has sent by itself.
    pub async fn answer_request(&self, asked: IncomingQuestion) -> Reply {
        let questions = [asked.question];
        match self
            .consult(&questions, asked.attribution.as_ref(), asked.denial)
            .await
        {
            Ok(mut replies) => replies.remove(0),
            Err(denial) => {
                let code = if denial.is_by_check(Check::Client) {
                    wire::METHOD_NOT_FOUND
                } else {
                    wire::DENIED
                };
                Reply::denial_error(code, &denial.to_string(), &denial)
            }
        }
    }

    /// Admits the questions of a `reply` that goes to the client as it is. Whether the client can
    /// answer them is then its own business.
    pub async fn admit_in_reply(
        &self,
        questions: &[KeyedQuestion],
        attribution: &Attribution,
        reply: &Reply,
    ) -> Result<(), Decision> {
        let mut plans = Vec::new();
        for KeyedQuestion { question, .. } in questions {
            plans.push(self.plan(question, Some(attribution), unknown_method(question)));
        }
        let mut tickets = Vec::new();
        for (keyed, plan) in questions.iter().zip(&plans) {
            tickets.push(self.admit(&keyed.question, plan, Some(attribution)).await?);
        }
        for ticket in tickets {
            ticket.finish(reply, None);
        }
        Ok(())
    }

    /// Gets one reply for each question, unless one of them is denied. An `obstacle` denies all.
    pub async fn consult(
        &self,
        questions: &[Question],
        attribution: Option<&Attribution>,
        obstacle: Option<Decision>,
    ) -> Result<Vec<Reply>, Decision> {
        let client = client_of(attribution);
        let mut plans = Vec::new();
        for question in questions {
            let obstacle = obstacle.clone().or_else(|| unanswerable(question, client));
            plans.push(self.plan(question, attribution, obstacle));
        }
        let mut tickets = Vec::new();
        for (question, plan) in questions.iter().zip(&plans) {
            tickets.push(self.admit(question, plan, attribution).await?);
        }

        let mut answers = ask_client(client, &tickets).await.into_iter();

        let mut replies = Vec::new();
        for ticket in tickets {
            let question = ticket.action().question;
            let answer = if can_answer(question, client) {
                answers.next()
            } else {
                None
            };
            let reply = self.reply_to(question, answer);
            ticket.finish(&reply, None);
            replies.push(reply);
        }
        Ok(replies)
    }

    /// A server is told only of the roots that it is granted.
    fn reply_to(&self, question: &Question, answer: Option<Reply>) -> Reply {
        if question.method == ROOTS {
            let answer = answer.filter(Reply::succeeded);
            let offered = Object::or_empty(answer.as_ref().map(Reply::body));
            return Reply::success(self.gate.planner.filter_roots(self.server, &offered));
        }
        answer.unwrap_or_else(|| Reply::error(wire::INTERNAL_ERROR, "the client gave no answer"))
    }

    fn plan(
        &self,
        question: &Question,
        attribution: Option<&Attribution>,
        obstacle: Option<Decision>,
    ) -> Plan {
        let mut plan = Plan::default();
        plan.obstacles.extend(obstacle);

        // A chained instance takes all our calls for the owner's, so it would let anyone answer
        // its approval form.
        let principal = attribution.map_or(&self.gate.planner.principal, |attribution| {
            &attribution.caller.principal
        });
        if question.method == ELICITATION
            && approval::is_approval_form(question)
            && !self.gate.approver.may_approve_itself(principal)
        {
            plan.obstacles.push(Decision::deny(
                Check::SelfApproval,
                "the call needs approval, and only the owner of this server can answer",
                "have the owner answer with `ravenclaws approvals`, then make the same call again",
            ));
        }
        plan
    }

    /// Decides, approves and records one question.
    async fn admit<'q>(
        &self,
        question: &'q Question,
        plan: &'q Plan,
        attribution: Option<&Attribution>,
    ) -> Result<Ticket<Asking<'q>>, Decision> {
        let gate = self.gate;
        let method = truncate(&question.method, MAX_METHOD_BYTES);
        let traffic = if method == SAMPLING {
            Traffic::Sampling
        } else {
            Traffic::FollowUp
        };
        let config = &gate.planner.config.servers[self.server];
        let entry = CatalogEntry::for_method(self.server, config, traffic, method, String::new());

        let caller = match attribution {
            Some(attribution) => attribution.caller.clone(),
            None => Caller::new(&gate.planner.principal, ""),
        };
        let logged_params = gate
            .secret_writes()
            .arguments_for_log(&question.params, plan);
        let intent = CallIntent {
            caller: &caller,
            tool: &entry.name,
            method: Some(method),
            parent: attribution.and_then(|attribution| attribution.seq),
            server: Some(&config.name),
            trace: None,
            arguments: &question.params,
            redacted_arguments: logged_params.as_ref(),
            never_abridge: false,
            plan: &plan::describe(plan),
            jail: &gate.servers.get(self.server).upstream.jail(),
        };

        let client = client_of(attribution);
        let mut prior = PriorApproval::None;
        loop {
            let case = ApprovalCase {
                entry: &entry,
                server_key: gate.server_key(&entry),
                caller: &caller,
                method: Some(method),
                arguments: &question.params,
                session: client.map_or(NO_SESSION, |client| client.session),
                channel: Channel::to_client(client),
                prior: &prior,
            };
            let admission = Admission {
                gate,
                intent,
                case,
                is_pausable: true,
                follows_reloads: false,
                snippet: None,
            };
            let verdict = admission.decide(Asking { question, plan });
            let admitted = match admission.approve(verdict).await {
                Ok(consent) => admission.record(consent).await,
                Err(halt) => Err(halt),
            };
            match admitted {
                Ok(admitted) => return Ok(admitted.ticket),
                Err(Halt::Retry(answered)) => prior = answered,
                Err(Halt::Denied { denial, .. }) => return Err(*denial),
                Err(Halt::Asked { .. }) => {
                    return Err(Decision::deny(
                        Check::Client,
                        "it has no rounds",
                        "approve it for always",
                    ));
                }
            }
        }
    }
}

/// Puts to the client those of the admitted questions that it can answer.
async fn ask_client(client: Option<&Peer>, tickets: &[Ticket<Asking<'_>>]) -> Vec<Reply> {
    let Some(peer) = client else {
        return Vec::new();
    };
    let mut questions = Vec::new();
    for ticket in tickets {
        let question = ticket.action().question;
        if can_answer(question, client) {
            questions.push(compat::rounds::with_elicitation_id(question, ticket.seq()));
        }
    }
    if questions.is_empty() {
        return Vec::new();
    }

    let are_all_roots = questions.iter().all(|question| question.method == ROOTS);
    let answers = peer.channel.ask(questions);
    if are_all_roots && peer.era.has_server_requests() {
        return tokio::time::timeout(ROOTS_WAIT, answers)
            .await
            .unwrap_or_default();
    }
    answers.await
}
