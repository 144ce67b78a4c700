//! The tasks that servers have started: whose each one is, and which server has it.
//!
//! A client finds only its own tasks, and never has two under the same id.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ravenclaws_protocol::compat::RELATED_TASK_KEY;
use ravenclaws_protocol::text::quoted;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Principal, Raw, lock};

use super::{Attribution, ServerSettings};

/// Past this many tasks, the oldest is forgotten.
const MAX_TASKS: usize = 4096;
const DEFAULT_POLL_MILLIS: u64 = 1000;
const MIN_POLL_MILLIS: u64 = 100;
const MAX_POLL_MILLIS: u64 = 5000;

/// A task that a server runs for a client.
pub struct ServerTask {
    pub server: String,
    /// The server's id for the task.
    pub upstream_id: String,
    /// The client's id for the task. It is the server's, unless the client already has a task of
    /// that id on another server.
    pub exposed_id: String,
    /// The call that started the task.
    pub attribution: Attribution,
}

impl ServerTask {
    /// A server's result or parameters, with this task's id as its client knows it.
    pub fn with_exposed_id(&self, message: Raw) -> Raw {
        if self.exposed_id == self.upstream_id {
            return message;
        }
        let Some(mut object) = Object::new(&message) else {
            return message;
        };

        let id = quoted(&self.exposed_id);
        if object.json("taskId").is_some() {
            object = object.set("taskId", &id).into();
        }
        if let Some(task) = object.object("task")
            && task.json("taskId").is_some()
        {
            object = object.set_in("task", "taskId", &id).into();
        }
        if let Some(meta) = object.object("_meta")
            && meta.json(RELATED_TASK_KEY).is_some()
        {
            let meta = meta.set_in(RELATED_TASK_KEY, "taskId", &id).finish();
            object = object.set("_meta", &meta).into();
        }
        object.raw()
    }

    fn belongs_to(&self, owner: &TaskOwner<'_>) -> bool {
        TaskOwner::of(&self.attribution) == *owner
    }
}

/// Who may use a task.
#[derive(PartialEq)]
struct TaskOwner<'a> {
    principal: &'a Principal,
    /// `None` where tasks are an extension. That era has no sessions, so any client of the
    /// principal that knows a task's id may use it.
    client: Option<u64>,
}

impl<'a> TaskOwner<'a> {
    fn of(attribution: &'a Attribution) -> Self {
        let client = match &attribution.peer {
            Some(peer) if peer.era.has_core_tasks() => Some(peer.client),
            _ => None,
        };
        Self {
            principal: &attribution.caller.principal,
            client,
        }
    }
}

/// The tasks of all servers, newest first.
#[derive(Default)]
pub struct TaskRegistry(Mutex<VecDeque<Arc<ServerTask>>>);

impl TaskRegistry {
    /// Notes that a call has started the task `id` on `server`. It replaces the same owner's
    /// earlier task of that id there.
    pub fn add(&self, server: &str, id: &str, attribution: Attribution) -> Arc<ServerTask> {
        let mut tasks = lock(&self.0);
        let owner = TaskOwner::of(&attribution);
        tasks.retain(|task| {
            !(task.belongs_to(&owner) && task.server == server && task.upstream_id == id)
        });
        let is_taken = tasks
            .iter()
            .any(|task| task.belongs_to(&owner) && task.exposed_id == id);
        let exposed_id = if is_taken {
            format!("{id}~{server}")
        } else {
            id.into()
        };

        let task = Arc::new(ServerTask {
            server: server.into(),
            upstream_id: id.into(),
            exposed_id,
            attribution,
        });
        tasks.push_front(task.clone());
        tasks.truncate(MAX_TASKS);
        task
    }

    /// The tasks that this client may use, newest first.
    pub fn owned_by(&self, client: &Attribution) -> Vec<Arc<ServerTask>> {
        let owner = TaskOwner::of(client);
        lock(&self.0)
            .iter()
            .filter(|task| task.belongs_to(&owner))
            .cloned()
            .collect()
    }

    /// The newest task that `server` knows as `id`, whoever owns it.
    pub fn find_on_server(&self, server: &str, id: &str) -> Option<Arc<ServerTask>> {
        lock(&self.0)
            .iter()
            .find(|task| task.server == server && task.upstream_id == id)
            .cloned()
    }

    /// The task that a server's message is about.
    pub(super) fn named_in(
        &self,
        server: &ServerSettings,
        params: &Object,
    ) -> Option<Arc<ServerTask>> {
        let related = params
            .object("_meta")
            .and_then(|meta| meta.object(RELATED_TASK_KEY));
        let id = related.as_ref().unwrap_or(params).string("taskId")?;
        lock(&self.0)
            .iter()
            .find(|task| {
                server.serves(&task.server, &task.attribution.caller.principal)
                    && task.upstream_id == id
            })
            .cloned()
    }
}

/// How long to wait before asking after an extension task again. The server's wish is followed
/// within bounds.
pub fn poll_interval(task: &Object) -> Duration {
    let wanted = task
        .json("pollIntervalMs")
        .and_then(|text| text.parse().ok());
    let millis = wanted.unwrap_or(DEFAULT_POLL_MILLIS);
    Duration::from_millis(millis.clamp(MIN_POLL_MILLIS, MAX_POLL_MILLIS))
}
