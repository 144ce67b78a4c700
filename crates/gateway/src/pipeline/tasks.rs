//! Tasks. The two eras' are not alike, so a task passes only between a client and a server of the same one.
//! For any other client, and where a hook must have the result, we see it through, and the call returns that.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use ravenclaws_protocol::wire::era::{self, Era};
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Method, Reply};

use super::forward::{ForwardedCall, questions_in};
use crate::upstream::{Connection, Lost, Request, Task, poll_interval};

const CANCEL_WAIT: Duration = Duration::from_secs(5);

/// Cancels a task that its call has stopped waiting for.
struct Unfinished(Arc<Connection>, Option<String>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        let (connection, Some(id)) = (self.0.clone(), self.1.take()) else {
            return;
        };
        let cancel = async move {
            connection
                .request(Request::about(Method::CancelTask, &id, ObjectWriter::new()))
                .await
        };
        tokio::spawn(tokio::time::timeout(CANCEL_WAIT, cancel));
    }
}

impl ForwardedCall<'_> {
    pub fn client_has_older_tasks(&self) -> bool {
        self.call.peer.is_some()
            && !self.call.is_modern()
            && !self.behind.is_hooked
            && self.call.within.is_none()
    }

    /// The id of the task that a result starts. `beside` is what the request had beside its arguments.
    fn started_task(&self, result: &Object, beside: &Object) -> Option<String> {
        let task = match self.connection.era() {
            Era::Modern => (result.string("resultType")? == "task").then(|| result.clone()),
            Era::Handshake => beside.text("task").and(result.object("task")),
        };
        Some(task?.string("taskId")?.into())
    }

    pub fn task_to_see_through(&self, result: &Object, beside: &Object) -> Option<String> {
        let id = self.started_task(result, beside)?;
        let declared = Object::or_empty(self.call.peer.as_ref().map(|peer| &peer.capabilities))
            .object_or_empty("extensions");
        let can_follow = match self.connection.era() {
            Era::Modern => {
                self.call.is_modern()
                    && declared.text(era::TASKS_EXTENSION).is_some()
                    && !self.behind.is_hooked
            }
            Era::Handshake => self.client_has_older_tasks(),
        };
        (!can_follow).then_some(id)
    }

    /// The client's task that a result starts, which is then noted, or is about.
    pub fn task_of(&self, result: &Object, beside: &Object) -> Option<Arc<Task>> {
        let tasks = &self.gate.commons.audience.tasks;
        if self.call.method.is_about_task() {
            let is_meant = |task: &Arc<Task>| task.exposed == self.call.target;
            return tasks.of(&self.cause()).into_iter().find(is_meant);
        }
        Some(tasks.add(
            self.server(),
            &self.started_task(result, beside)?,
            self.cause(),
        ))
    }

    async fn about_task(
        &self,
        method: Method,
        id: &str,
        params: ObjectWriter,
    ) -> Result<Reply, Lost> {
        self.connection
            .request(Request {
                during: Some((self.call, self.seq)),
                ..Request::about(method, id, params)
            })
            .await
    }

    pub async fn see_through(&self, id: &str, task: Object) -> Result<Reply, Lost> {
        let mut unfinished = Unfinished(self.connection.clone(), Some(id.into()));
        let reply = match self.connection.era() {
            Era::Handshake => {
                self.about_task(Method::TaskResult, id, ObjectWriter::new())
                    .await?
            }
            Era::Modern => match self.poll(id, task).await? {
                Ok(reply) => reply,
                Err(abandoned) => return Ok(abandoned),
            },
        };
        unfinished.1 = None;
        match questions_in(&Object::or_empty(Some(reply.body())))?.is_empty() {
            true => Ok(reply),
            false => Err("the result of its task asks for input".into()),
        }
    }

    /// The inner error is the reply for a task that is still running, but cannot be answered.
    async fn poll(&self, id: &str, mut task: Object) -> Result<Result<Reply, Reply>, Lost> {
        let mut answered = HashSet::new();
        loop {
            match (
                task.string("status").as_deref(),
                task.object("result"),
                task.get("error"),
            ) {
                (Some("completed"), Some(result), _) => {
                    return Ok(Ok(Reply::Result {
                        body: era::older_result(&result),
                        failed: result.is_true("isError"),
                    }));
                }
                (Some("failed"), _, Some(error)) => return Ok(Ok(Reply::Error(error))),
                (Some("cancelled"), ..) => {
                    return Ok(Ok(self.given_up("The server cancelled the task.".into())));
                }
                _ => {}
            }
            let mut questions = questions_in(&task)?;
            questions.retain(|(key, _)| answered.insert(key.clone()));
            match self.responses(questions).await {
                Ok(None) => {}
                Ok(Some(responses)) => {
                    self.about_task(
                        Method::UpdateTask,
                        id,
                        ObjectWriter::new().with("inputResponses", &responses),
                    )
                    .await?;
                }
                Err(abandoned) => return Ok(Err(abandoned)),
            }
            tokio::time::sleep(poll_interval(&task)).await;
            task = match self
                .about_task(Method::GetTask, id, ObjectWriter::new())
                .await?
            {
                Reply::Result { body, .. } => Object::or_empty(Some(&body)),
                error => return Ok(Ok(error)),
            };
        }
    }
}
