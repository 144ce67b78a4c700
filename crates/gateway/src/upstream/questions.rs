//! An older server's requests to its client: paced, tied to the call that caused them, and ended with it.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_policy::ROOTS;
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Check, Decision, Question, Raw, Reply, lock, wire};
use serde_json::json;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::Answerer;
use super::cause::{Ambiguous, Arrival, Attribution};
use super::connection::Connection;
use super::incoming::remember;

/// Questions of one server that wait for an answer.
const MAX_OPEN: usize = 256;
/// Each question is a record, so after a second's worth they are read at this pace.
const GAP: Duration = Duration::from_millis(5);
/// How long a question waits for the calls of other clients to end.
const PATIENCE: Duration = Duration::from_secs(10);

/// A server's question, on its way to the policy.
pub struct Asked {
    pub question: Question,
    pub cause: Option<Attribution>,
    pub obstacle: Option<Decision>,
}

pub(super) struct Questions {
    answerer: Answerer,
    /// By the id's JSON text.
    open: Mutex<HashMap<String, AbortHandle>>,
    next: Mutex<Instant>,
    /// The tasks that clients run for this server.
    client_tasks: Mutex<VecDeque<(String, Attribution)>>,
}

fn obstacle(why: impl Into<String>, fix: &str) -> Option<Decision> {
    Some(Decision::deny(Check::Protocol, why, fix))
}

impl Questions {
    pub fn new(answerer: Answerer) -> Self {
        Self {
            answerer,
            open: Mutex::default(),
            next: Mutex::new(Instant::now()),
            client_tasks: Mutex::default(),
        }
    }

    pub fn withdraw(&self, id: &str) {
        lock(&self.open)
            .remove(id)
            .iter()
            .for_each(AbortHandle::abort);
    }

    pub fn withdraw_all(&self) {
        lock(&self.open)
            .drain()
            .for_each(|(_, question)| question.abort());
    }

    async fn pace(&self) {
        let due = {
            let mut next = lock(&self.next);
            *next = Instant::now().max(*next + GAP);
            *next
        };
        if due > Instant::now() + Duration::from_secs(1) {
            tokio::time::sleep_until(due - Duration::from_secs(1)).await;
        }
    }
}

impl Connection {
    pub(super) async fn question(
        self: &Arc<Self>,
        id: Raw,
        method: String,
        params: Object,
        ambiguity: Option<String>,
        arrival: Arrival,
    ) {
        self.questions.pace().await;
        if method == "ping" {
            return self
                .tell(None, &wire::response(Some(&id), &Reply::result(json!({}))))
                .await;
        }
        let is_full =
            |open: &HashMap<_, _>| open.len() >= MAX_OPEN || open.contains_key(id.as_str());
        let full = is_full(&lock(&self.questions.open))
            .then(|| format!("its id is in use, or {MAX_OPEN} requests are waiting"));
        let question = Question {
            method,
            params: self.as_exposed(&params),
        };
        if let Some(why) = ambiguity.or(full) {
            let refusal = (self.questions.answerer)(Asked {
                question,
                cause: None,
                obstacle: obstacle(why, "correct the server"),
            })
            .await;
            return self.tell(None, &wire::response(Some(&id), &refusal)).await;
        }
        let (connection, key) = (self.clone(), id.as_str().to_owned());
        let task = tokio::spawn(async move {
            let reply = tokio::time::timeout(
                connection.terms.limits.timeout(),
                connection.answer(question, &params, arrival),
            )
            .await;
            let reply = reply.unwrap_or_else(|_| {
                Reply::error(
                    wire::INTERNAL_ERROR,
                    "the client gave no answer in time (timeout_secs)",
                )
            });
            connection
                .tell(None, &wire::response(Some(&id), &reply))
                .await;
            lock(&connection.questions.open).remove(id.as_str());
        });
        lock(&self.questions.open).insert(key, task.abort_handle());
    }

    async fn answer(
        self: &Arc<Self>,
        question: Question,
        params: &Object,
        arrival: Arrival,
    ) -> Reply {
        let (mut asked, mut asking) = (
            Asked {
                question,
                cause: None,
                obstacle: None,
            },
            None,
        );
        if asked.question.method.starts_with("tasks/") {
            let id = params.string("taskId").unwrap_or_default();
            let cause = lock(&self.questions.client_tasks)
                .iter()
                .find(|(known, _)| *known == id)
                .map(|(_, cause)| cause.clone());
            let unknown = || {
                obstacle(
                    format!("no client runs the task `{}` for it", truncate(&id, 100)),
                    "name one that it started",
                )
            };
            (asked.question.params, asked.obstacle, asked.cause) =
                (params.raw(), cause.is_none().then(unknown).flatten(), cause);
        } else {
            // Roots can be given without a client.
            let is_for_roots = asked.question.method == ROOTS;
            match self
                .asker(
                    arrival,
                    params,
                    if is_for_roots {
                        Duration::ZERO
                    } else {
                        PATIENCE
                    },
                )
                .await
            {
                Ok(found) => (asked.cause, asking) = found.unzip(),
                Err(Ambiguous) if is_for_roots => {}
                Err(Ambiguous) => {
                    let why = "calls of several clients are running, and nothing shows which one this question is for";
                    asked.obstacle =
                        obstacle(why, "try again, or reach this server by Streamable HTTP");
                }
            }
        }
        let cause = asked
            .cause
            .clone()
            .filter(|_| params.json("task").is_some());
        let reply = tokio::select! {
            biased;
            reply = (self.questions.answerer)(asked) => reply,
            Some(()) = async { asking.as_ref()?.orphaned().await } => Reply::error(wire::INTERNAL_ERROR, "the call was cancelled"),
        };
        let started = cause.and_then(|cause| {
            Some((
                Object::new(reply.body())?
                    .object("task")?
                    .string("taskId")?
                    .into(),
                cause,
            ))
        });
        started
            .into_iter()
            .for_each(|task| remember(&self.questions.client_tasks, task));
        reply
    }
}
