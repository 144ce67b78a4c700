//! A server's tasks.
//!
//! A task is handed to the client only if the client can follow it and no hook needs its result.
//! Otherwise we see it through, and the call returns the task's result.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use ravenclaws_protocol::compat::rounds::RESPONSES;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Method, Reply};

use super::forward::{Consulted, ForwardedCall, questions_in};
use crate::upstream::{Connection, ServerTask, TransportError, UpstreamRequest, poll_interval};

const CANCEL_WAIT: Duration = Duration::from_secs(5);

/// Cancels a task if its call stops waiting before the task has ended.
struct CancelOnDrop {
    connection: Arc<Connection>,
    /// `None` once the task has ended.
    task: Option<String>,
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        let Some(id) = self.task.take() else {
            return;
        };
        let connection = self.connection.clone();
        let cancel = async move {
            let request = UpstreamRequest::about(Method::CancelTask, &id, ObjectWriter::new());
            connection.request(request).await
        };
        tokio::spawn(tokio::time::timeout(CANCEL_WAIT, cancel));
    }
}

/// How polling a task ended.
enum Polled {
    Ended(Reply),
    /// The task still runs, but one of its questions was denied or not answered.
    Abandoned(Reply),
}

fn client_follows_tasks(forwarded: &ForwardedCall<'_>) -> bool {
    let ForwardedCall {
        call,
        target,
        bridge,
        ..
    } = forwarded;
    let Some(client) = &call.peer else {
        return false;
    };
    !target.hook_needs_result && call.nested.is_none() && bridge.client_can_follow_task(client)
}

/// The `task` parameter for a server that has core tasks: the client's own, or ours if the tool
/// runs only as a task.
pub(super) fn task_param<'a>(forwarded: &ForwardedCall<'_>, given: &'a Object) -> Option<&'a str> {
    if !forwarded.connection.handshake()?.has_tasks() {
        return None;
    }
    if client_follows_tasks(forwarded) {
        return given.json("task");
    }
    forwarded.target.needs_task.then_some("{}")
}

/// The id of the task that a result starts, if that is not for the client to follow.
pub(super) fn to_see_through(
    forwarded: &ForwardedCall<'_>,
    extra_params: &Object,
    result: &Object,
) -> Option<String> {
    let id = forwarded.bridge.started_task(extra_params, result)?;
    if client_follows_tasks(forwarded) {
        return None;
    }
    Some(id)
}

/// The client's task that a result is about. A task that the result starts is noted as the client's.
pub(super) fn of_client(
    forwarded: &ForwardedCall<'_>,
    extra_params: &Object,
    result: &Object,
) -> Option<Arc<ServerTask>> {
    let tasks = &forwarded.gate.shared.clients.tasks;
    let call = forwarded.call;
    if call.method.is_about_task() {
        let known = tasks.owned_by(&forwarded.attribution());
        return known
            .into_iter()
            .find(|task| task.exposed_id == call.target);
    }
    let id = forwarded.bridge.started_task(extra_params, result)?;
    Some(tasks.add(forwarded.server_name(), &id, forwarded.attribution()))
}

/// Waits for the task that `result` started, and returns the task's own result.
pub(super) async fn see_through(
    forwarded: &ForwardedCall<'_>,
    id: &str,
    result: Object,
) -> Result<Reply, TransportError> {
    let mut cancel = CancelOnDrop {
        connection: forwarded.connection.clone(),
        task: Some(id.into()),
    };
    let reply = if forwarded.bridge.server.has_core_tasks() {
        request(forwarded, Method::TaskResult, id, ObjectWriter::new()).await?
    } else {
        match poll(forwarded, id, result).await? {
            Polled::Ended(reply) => reply,
            Polled::Abandoned(reply) => return Ok(reply),
        }
    };
    cancel.task = None;

    if !questions_in(&Object::or_empty(Some(reply.body())))?.is_empty() {
        return Err("the result of its task asks for input".into());
    }
    Ok(reply)
}

async fn request(
    forwarded: &ForwardedCall<'_>,
    method: Method,
    id: &str,
    params: ObjectWriter,
) -> Result<Reply, TransportError> {
    let request = UpstreamRequest {
        during: Some((forwarded.call, forwarded.seq)),
        ..UpstreamRequest::about(method, id, params)
    };
    forwarded.connection.request(request).await
}

/// Polls an extension task, and answers each of its questions once.
async fn poll(
    forwarded: &ForwardedCall<'_>,
    id: &str,
    mut task: Object,
) -> Result<Polled, TransportError> {
    let mut answered = HashSet::new();
    loop {
        if let Some(reply) = final_reply(forwarded, &task) {
            return Ok(Polled::Ended(reply));
        }

        let mut questions = questions_in(&task)?;
        questions.retain(|keyed| answered.insert(keyed.key.clone()));
        match forwarded.consult(questions).await {
            Consulted::Nothing => {}
            Consulted::Answered(responses) => {
                let params = ObjectWriter::new().with(RESPONSES, &responses);
                request(forwarded, Method::UpdateTask, id, params).await?;
            }
            Consulted::Abandoned(reply) => return Ok(Polled::Abandoned(reply)),
        }

        tokio::time::sleep(poll_interval(&task)).await;
        task = match request(forwarded, Method::GetTask, id, ObjectWriter::new()).await? {
            Reply::Result { body, .. } => Object::or_empty(Some(&body)),
            error @ Reply::Error(_) => return Ok(Polled::Ended(error)),
        };
    }
}

/// The reply for a task that has ended.
fn final_reply(forwarded: &ForwardedCall<'_>, task: &Object) -> Option<Reply> {
    match &*task.string("status")? {
        "completed" => Some(forwarded.bridge.task_result(&task.object("result")?)),
        "failed" => Some(Reply::Error(task.get("error")?)),
        "cancelled" => Some(forwarded.failure("The server cancelled the task.".into())),
        _ => None,
    }
}
