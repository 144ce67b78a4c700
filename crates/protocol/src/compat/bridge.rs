//! Rewrites one call and its result between a client and a server, whose eras may differ.

use super::rounds::{RESPONSES, STATE};
use super::{Era, TASKS_EXTENSION};
use crate::wire::{Object, ObjectWriter};
use crate::{Method, Peer, Raw, Reply};

/// The eras at the two ends of one call.
#[derive(Clone, Copy)]
pub struct Bridge {
    pub client: Era,
    pub server: Era,
}

/// A result that no client may cache, because the policy decides each time.
pub fn uncached(result: &Object) -> ObjectWriter {
    result
        .without(&["ttlMs", "cacheScope"])
        .with("ttlMs", "0")
        .with("cacheScope", "\"private\"")
}

/// A result of the stateless era without what the handshake era does not have.
fn downgraded(result: &Object) -> Raw {
    let is_object = result
        .json("structuredContent")
        .is_none_or(|text| text.starts_with('{'));
    if is_object {
        result.without(&["resultType"]).into()
    } else {
        result.without(&["resultType", "structuredContent"]).into()
    }
}

impl Bridge {
    /// Whether a plain call and its result can pass with no rewriting.
    pub fn is_direct(self) -> bool {
        !self.client.has_rounds() && !self.server.has_rounds()
    }

    /// The parameters beside a call's arguments, as far as the server can take them.
    ///
    /// `responses` are the answers for a server that has rounds, and `task` is the value of that
    /// parameter for a server that has core tasks.
    pub fn extra_params(
        self,
        given: &Object,
        responses: Option<&str>,
        task: Option<&str>,
    ) -> Object {
        if self.server.has_rounds() {
            given
                .without(&["task", RESPONSES])
                .with_optional(RESPONSES, responses)
                .into()
        } else {
            given
                .without(&["task", RESPONSES, STATE])
                .with_optional("task", task)
                .into()
        }
    }

    /// The id of the task that a result starts, if it starts one.
    pub fn started_task(self, extra_params: &Object, result: &Object) -> Option<String> {
        let task = if self.server.has_core_tasks() {
            extra_params.json("task")?;
            result.object("task")?
        } else if result.string("resultType")? == "task" {
            result.clone()
        } else {
            return None;
        };
        Some(task.string("taskId")?.into())
    }

    /// Whether the client could follow a task of this server. The two eras' tasks are not alike,
    /// so that takes a client of the same era.
    pub fn client_can_follow_task(self, client: &Peer) -> bool {
        if self.server.has_core_tasks() {
            return self.client.has_core_tasks();
        }
        let extensions = Object::or_empty(Some(&client.capabilities)).object_or_empty("extensions");
        !self.client.has_core_tasks() && extensions.json(TASKS_EXTENSION).is_some()
    }

    /// The result of a completed extension task, as the reply to the call that started it.
    pub fn task_result(self, result: &Object) -> Reply {
        Reply::Result {
            body: downgraded(result),
            failed: result.is_true("isError"),
        }
    }

    /// The server's last result for a call, as the client is to have it.
    pub fn final_result(self, method: Method, result: &Object) -> Raw {
        let is_complete = result
            .string("resultType")
            .is_none_or(|kind| kind == "complete");
        let has_hints = result.json("ttlMs").is_some() || result.json("cacheScope").is_some();
        let could_be_cached = self.client.has_cache_hints() || has_hints;

        let result = if method == Method::ReadResource && is_complete && could_be_cached {
            uncached(result).into()
        } else {
            result.clone()
        };
        if self.server.has_rounds() && !self.client.has_rounds() {
            downgraded(&result)
        } else {
            result.raw()
        }
    }
}
