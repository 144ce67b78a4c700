//! The tasks that servers have started: whose each is, and which server has it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_protocol::compat::RELATED_TASK_KEY;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Principal, Raw, lock};

use super::ServerSettings;
use super::cause::Attribution;

/// Past this, the oldest is forgotten.
const MAX_TASKS: usize = 4096;

pub struct Task {
    pub server: String,
    /// The server's id for it.
    pub own: String,
    /// The same, unless its client already has such a task on another server.
    pub exposed: String,
    /// The call that started it.
    pub cause: Attribution,
}

#[derive(Default)]
pub struct Tasks(Mutex<VecDeque<Arc<Task>>>);

/// A 2026 client has no session: there, any client of its principal that knows a task's id may use it.
fn owner(Attribution { caller, peer, .. }: &Attribution) -> (&Principal, Option<u64>) {
    (
        &caller.principal,
        peer.as_ref()
            .filter(|peer| peer.era.has_core_tasks())
            .map(|peer| peer.client),
    )
}

/// How long a 2026 server wants us to wait before asking after this task again, from 0.1 s to 5 s.
pub fn poll_interval(task: &Object) -> Duration {
    let wanted = task
        .json("pollIntervalMs")
        .and_then(|text| text.parse().ok());
    Duration::from_millis(wanted.unwrap_or(1000u64).clamp(100, 5000))
}

impl Tasks {
    pub fn add(&self, server: &str, own: &str, cause: Attribution) -> Arc<Task> {
        let mut tasks = lock(&self.0);
        let is_theirs = |task: &Task| owner(&task.cause) == owner(&cause);
        tasks.retain(|task| !(is_theirs(task) && task.server == server && task.own == own));
        let is_taken = tasks
            .iter()
            .any(|task| is_theirs(task) && task.exposed == own);
        let exposed = if is_taken {
            format!("{own}~{server}")
        } else {
            own.into()
        };
        let task = Arc::new(Task {
            server: server.into(),
            own: own.into(),
            exposed,
            cause,
        });
        tasks.push_front(task.clone());
        tasks.truncate(MAX_TASKS);
        task
    }

    /// Newest first.
    pub fn of(&self, asker: &Attribution) -> Vec<Arc<Task>> {
        lock(&self.0)
            .iter()
            .filter(|task| owner(&task.cause) == owner(asker))
            .cloned()
            .collect()
    }

    pub fn on(&self, server: &str, own: &str) -> Option<Arc<Task>> {
        lock(&self.0)
            .iter()
            .find(|task| task.server == server && task.own == own)
            .cloned()
    }

    /// The task that a server's message is about.
    pub(super) fn named_in(&self, server: &ServerSettings, params: &Object) -> Option<Arc<Task>> {
        let related = params
            .object("_meta")
            .and_then(|meta| meta.object(RELATED_TASK_KEY));
        let own = related.as_ref().unwrap_or(params).string("taskId")?;
        lock(&self.0)
            .iter()
            .find(|task| server.is(&task.server, &task.cause.caller.principal) && task.own == own)
            .cloned()
    }
}

impl Task {
    /// A server's result or parameters, with this task's id as its client knows it.
    pub fn retag(&self, message: Raw) -> Raw {
        let Some(mut object) = (self.exposed != self.own)
            .then(|| Object::new(&message))
            .flatten()
        else {
            return message;
        };
        let id = quoted(&self.exposed);
        if object.json("taskId").is_some() {
            object = object.set("taskId", &id).into();
        }
        if object
            .object("task")
            .is_some_and(|task| task.json("taskId").is_some())
        {
            object = object.set_in("task", "taskId", &id).into();
        }
        if let Some(meta) = object
            .object("_meta")
            .filter(|meta| meta.json(RELATED_TASK_KEY).is_some())
        {
            object = object
                .set(
                    "_meta",
                    &meta.set_in(RELATED_TASK_KEY, "taskId", &id).finish(),
                )
                .into();
        }
        object.raw()
    }
}
