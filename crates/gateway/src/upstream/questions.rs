//! The requests that a server with a session sends to its client, which we call questions.
//!
//! They are read at a limited pace, attributed to the call that caused them, and ended with that
//! call. Each one but `ping` goes through the pipeline, even if it is bound to be denied.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use ravenclaws_policy::ROOTS;
use ravenclaws_protocol::text::truncate;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Check, Decision, Question, Raw, Reply, lock, wire};
use serde_json::json;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until, timeout};

use super::attribution::{AmbiguousCause, Arrival, AttributedQuestion, attribute_question};
use super::recent::RecentItems;
use super::{Attribution, Connection, messages};

/// How many questions of one server may wait for an answer.
const MAX_OPEN: usize = 256;
/// Each question is a record in the log, so after a burst they are read at this pace.
const PACE: Duration = Duration::from_millis(5);
/// How far ahead of that pace a burst may get.
const BURST: Duration = Duration::from_secs(1);
/// How long an ambiguous question waits for the calls of other clients to end.
const ATTRIBUTION_WAIT: Duration = Duration::from_secs(10);
const MAX_QUOTED_ID_BYTES: usize = 100;

/// Takes a server's question through the pipeline.
pub type QuestionHandler = Arc<dyn Fn(IncomingQuestion) -> BoxFuture<'static, Reply> + Send + Sync>;

/// A server's question, on its way to the policy.
pub struct IncomingQuestion {
    pub question: Question,
    /// The client that the question is for, if one was found.
    pub attribution: Option<Attribution>,
    /// Why the question must be denied whatever the policy says, if it must.
    pub denial: Option<Decision>,
}

impl IncomingQuestion {
    fn new(question: Question, attribution: Option<Attribution>) -> Self {
        Self {
            question,
            attribution,
            denial: None,
        }
    }

    fn denied(question: Question, why: impl Into<String>, fix: &str) -> Self {
        Self {
            question,
            attribution: None,
            denial: Some(Decision::deny(Check::Protocol, why, fix)),
        }
    }
}

/// A server's request, as it was read.
pub(super) struct ReceivedRequest {
    pub id: Raw,
    pub method: String,
    pub params: Object,
    /// Why two parsers might read the frame differently, if they might.
    pub ambiguity: Option<String>,
    pub arrival: Arrival,
}

/// A task that a client runs for the server.
#[derive(Clone)]
struct ClientTask {
    id: String,
    attribution: Attribution,
}

/// The questions of one connection that are being answered.
pub(super) struct OpenQuestions {
    answerer: QuestionHandler,
    /// The task that answers each question, by the JSON text of the question's id.
    by_id: Mutex<HashMap<String, AbortHandle>>,
    /// When the last question would have been read, had all of them kept to the pace.
    paced_until: Mutex<Instant>,
    client_tasks: RecentItems<ClientTask>,
}

impl OpenQuestions {
    pub fn new(answerer: QuestionHandler) -> Self {
        Self {
            answerer,
            by_id: Mutex::default(),
            paced_until: Mutex::new(Instant::now()),
            client_tasks: RecentItems::default(),
        }
    }

    /// Stops answering the question whose id has this JSON text.
    pub fn withdraw(&self, id: &str) {
        if let Some(answering) = lock(&self.by_id).remove(id) {
            answering.abort();
        }
    }

    pub fn withdraw_all(&self) {
        for (_, answering) in lock(&self.by_id).drain() {
            answering.abort();
        }
    }

    async fn pace(&self) {
        let due = {
            let mut paced_until = lock(&self.paced_until);
            *paced_until = Instant::now().max(*paced_until + PACE);
            *paced_until
        };
        if due > Instant::now() + BURST {
            sleep_until(due - BURST).await;
        }
    }

    /// Why no question with this id can be opened, if none can.
    fn why_unavailable(&self, id: &Raw) -> Option<String> {
        let open = lock(&self.by_id);
        if open.len() < MAX_OPEN && !open.contains_key(id.as_str()) {
            return None;
        }
        Some(format!(
            "its id is in use, or {MAX_OPEN} requests are waiting"
        ))
    }

    /// A question about a task goes to the client that runs it. The task's id is that client's own,
    /// so `params` are passed on as the server wrote them.
    fn about_client_task(&self, method: String, params: &Object) -> IncomingQuestion {
        let question = Question {
            method,
            params: params.raw(),
        };
        let id = params.string("taskId").unwrap_or_default();
        if let Some(task) = self.client_tasks.find(|task| task.id == id) {
            return IncomingQuestion::new(question, Some(task.attribution));
        }
        let id = truncate(&id, MAX_QUOTED_ID_BYTES);
        let why = format!("no client runs the task `{id}` for it");
        IncomingQuestion::denied(question, why, "name one that it started")
    }
}

/// Takes a server's request. A question that can be asked is answered in the background.
pub(super) async fn receive(connection: &Arc<Connection>, request: ReceivedRequest) {
    let ReceivedRequest {
        id,
        method,
        params,
        ambiguity,
        arrival,
    } = request;
    let questions = &connection.questions;
    questions.pace().await;
    if method == messages::PING {
        let pong = Reply::result(json!({}));
        return connection.link.respond(&id, &pong).await;
    }

    let question = Question {
        method,
        params: connection.params_for_client(&params),
    };
    if let Some(why) = ambiguity.or_else(|| questions.why_unavailable(&id)) {
        let denied = IncomingQuestion::denied(question, why, "correct the server");
        let refusal = (questions.answerer)(denied).await;
        return connection.link.respond(&id, &refusal).await;
    }

    let key = id.as_str().to_owned();
    let connection = connection.clone();
    let answering = tokio::spawn(async move {
        let limit = connection.settings.limits.timeout();
        let reply = timeout(limit, answer(&connection, question, &params, arrival)).await;
        let reply = reply.unwrap_or_else(|_| {
            let message = "the client gave no answer in time (timeout_secs)";
            Reply::error(wire::INTERNAL_ERROR, message)
        });
        connection.link.respond(&id, &reply).await;
        lock(&connection.questions.by_id).remove(id.as_str());
    });
    lock(&questions.by_id).insert(key, answering.abort_handle());
}

/// Puts a question to the pipeline. `params` are as the server wrote them.
async fn answer(
    connection: &Connection,
    question: Question,
    params: &Object,
    arrival: Arrival,
) -> Reply {
    let questions = &connection.questions;
    let (incoming, attributed) = if question.method.starts_with("tasks/") {
        (questions.about_client_task(question.method, params), None)
    } else {
        address(connection, question, params, arrival).await
    };
    let task_owner = if params.json("task").is_some() {
        incoming.attribution.clone()
    } else {
        None
    };

    let answering = (questions.answerer)(incoming);
    let reply = match &attributed {
        Some(attributed) => tokio::select! {
            biased;
            reply = answering => reply,
            () = attributed.orphaned() => {
                Reply::error(wire::INTERNAL_ERROR, "the call was cancelled")
            }
        },
        None => answering.await,
    };

    if let Some(attribution) = task_owner
        && let Some(id) = started_task_id(&reply)
    {
        questions.client_tasks.push(ClientTask { id, attribution });
    }
    reply
}

/// Finds the client that a question is for. The second value ties the question to its call.
async fn address<'a>(
    connection: &'a Connection,
    question: Question,
    params: &Object,
    arrival: Arrival,
) -> (IncomingQuestion, Option<AttributedQuestion<'a>>) {
    // Roots can be given without a client.
    let needs_client = question.method != ROOTS;
    let patience = if needs_client {
        ATTRIBUTION_WAIT
    } else {
        Duration::ZERO
    };
    match attribute_question(connection, arrival, params, patience).await {
        Ok(Some(attributed)) => {
            let incoming = IncomingQuestion::new(question, Some(attributed.attribution().clone()));
            (incoming, Some(attributed))
        }
        Err(AmbiguousCause) if needs_client => {
            let why = "calls of several clients are running, \
                       and nothing shows which one this question is for";
            let fix = "try again, or reach this server by Streamable HTTP";
            (IncomingQuestion::denied(question, why, fix), None)
        }
        Ok(None) | Err(AmbiguousCause) => (IncomingQuestion::new(question, None), None),
    }
}

fn started_task_id(reply: &Reply) -> Option<String> {
    let task = Object::new(reply.body())?.object("task")?;
    Some(task.string("taskId")?.into())
}
