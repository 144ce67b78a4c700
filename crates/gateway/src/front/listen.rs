//! Answers `subscriptions/listen`, the request on which a stateless client is notified of changes.
//!
//! Each resource and each task that the client names passes the gate as a call of its own. The
//! acknowledgement names those that were granted, and the client hears of no others.

use std::sync::Arc;

use futures_util::future::join_all;
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Call, ListKind, Method, Peer, Raw, Reply, wire};
use serde_json::Value;

use super::calls::{ConcurrentRequest, call_concurrently};
use super::client_state::ClientState;
use super::notifications::{ChangeFeed, NotifiedVersions, with_subscription_id};
use super::{messages, outgoing};
use crate::upstream::poll_interval;

/// How many resources, and how many tasks, one request may name.
const MAX_TARGETS: usize = 1024;

// The members of a request's filter that name resources and tasks.
const RESOURCES_KEY: &str = "resourceSubscriptions";
const TASKS_KEY: &str = "taskIds";

/// A call about one resource or task that succeeded.
struct GrantedCall {
    call: Call,
    reply: Reply,
}

/// The part of a request's filter that the client will be notified of.
struct GrantedFilter {
    lists: Vec<ListKind>,
    tasks: Vec<GrantedCall>,
    /// The whole of it, as the acknowledgement states it.
    json: String,
}

/// Sends notifications until the client hangs up, and then returns the request's reply.
pub(super) async fn listen(
    client: &ClientState,
    request: &ConcurrentRequest,
    peer: &Arc<Peer>,
) -> Reply {
    let stream = ListenStream {
        client,
        request,
        peer,
    };
    // The seat holds the subscriptions, so it must exist before any is made.
    let seat = client.all_clients().register(peer.client);
    let granted = match stream.subscribe().await {
        Ok(granted) => granted,
        Err(error) => return error,
    };

    let catalog = client.gate().servers.catalog().await;
    let notified = NotifiedVersions::current(client.all_clients(), &catalog);
    let acknowledgement = with_subscription_id(&Object::empty(), &request.id)
        .with("notifications", &granted.json)
        .finish();
    stream
        .send(messages::SUBSCRIPTIONS_ACKNOWLEDGED, &acknowledgement)
        .await;

    let feed = ChangeFeed {
        client,
        seat: &seat,
        outbox: &request.sink.outbox,
        notified: &notified,
        lists: &granted.lists,
        subscription_id: Some(&request.id),
    };
    tokio::select! {
        () = feed.run() => {}
        () = stream.poll_tasks(granted.tasks) => {}
    }
    Reply::success(with_subscription_id(&Object::empty(), &request.id).into())
}

struct ListenStream<'a> {
    client: &'a ClientState,
    request: &'a ConcurrentRequest,
    peer: &'a Arc<Peer>,
}

impl ListenStream<'_> {
    /// Subscribes to what the request's filter names. Fails with the error for the client.
    async fn subscribe(&self) -> Result<GrantedFilter, Reply> {
        let filter = self.request.params.object_or_empty("notifications");
        let mut json = ObjectWriter::new();

        let mut lists = Vec::new();
        for list in ListKind::ANNOUNCED {
            let key = list.filter_key();
            if filter.is_true(&key) {
                json = json.with(&key, "true");
                lists.push(list);
            }
        }

        if let Some(uris) = filter.get(RESOURCES_KEY) {
            let uris = parse_targets(RESOURCES_KEY, &uris)?;
            let resources = self.call_each(Method::Subscribe, &uris).await?;
            json = json.with(RESOURCES_KEY, &targets_as_json(&resources));
        }

        let mut tasks = Vec::new();
        if let Some(ids) = filter.get(TASKS_KEY) {
            let ids = parse_targets(TASKS_KEY, &ids)?;
            tasks = self.call_each(Method::GetTask, &ids).await?;
            json = json.with(TASKS_KEY, &targets_as_json(&tasks));
        }

        Ok(GrantedFilter {
            lists,
            tasks,
            json: json.finish(),
        })
    }

    /// Calls `method` for each target, and returns the calls that succeeded. If one fails because
    /// the client lacks a capability, the whole request fails with that error.
    async fn call_each(
        &self,
        method: Method,
        targets: &[String],
    ) -> Result<Vec<GrantedCall>, Reply> {
        let Self {
            client,
            request,
            peer,
        } = self;
        let calls: Vec<Call> = targets
            .iter()
            .map(|target| request.derived_call(client, peer, method, target))
            .collect();
        let replies = call_concurrently(&client.gate(), &calls).await;

        let mut granted = Vec::new();
        for (call, reply) in calls.into_iter().zip(replies) {
            if wire::error_code(&reply) == Some(wire::MISSING_CAPABILITY) {
                return Err(reply);
            }
            if reply.succeeded() {
                granted.push(GrantedCall { call, reply });
            }
        }
        Ok(granted)
    }

    /// Polls all of `tasks`. This never returns, because the stream stays open after they end.
    async fn poll_tasks(&self, tasks: Vec<GrantedCall>) {
        let polls: Vec<_> = tasks.into_iter().map(|task| self.poll_task(task)).collect();
        join_all(polls).await;
        std::future::pending().await
    }

    /// Notifies the client of each new state of a task, until the task ends or a poll fails.
    ///
    /// A task's state can hold questions, which the policy must see. So we poll for the state
    /// through the gate, and do not pass on the server's own notifications.
    async fn poll_task(&self, task: GrantedCall) {
        let GrantedCall { call, mut reply } = task;
        let mut last_sent = String::new();
        while let Reply::Result { body, .. } = &reply {
            let state: Object = Object::or_empty(Some(body)).without(&["resultType"]).into();
            let params = with_subscription_id(&state, &self.request.id).finish();
            if params != last_sent {
                self.send(messages::TASK_STATUS, &params).await;
                last_sent = params;
            }

            let status = state.string("status");
            if !matches!(status.as_deref(), Some("working" | "input_required")) {
                return;
            }
            tokio::time::sleep(poll_interval(&state)).await;
            reply = self.client.gate().call(&call).await;
        }
    }

    async fn send(&self, method: &str, params: &str) {
        let outbox = &self.request.sink.outbox;
        outgoing::send(outbox, &wire::notification(method, params)).await;
    }
}

/// Reads the URIs or task ids that a filter has at `key`.
fn parse_targets(key: &str, json: &Raw) -> Result<Vec<String>, Reply> {
    match json.decode::<Vec<String>>() {
        Ok(targets) if targets.len() <= MAX_TARGETS => Ok(targets),
        _ => {
            let message = format!("`{key}` must be a list of at most {MAX_TARGETS} strings");
            Err(Reply::error(wire::INVALID_PARAMS, message))
        }
    }
}

fn targets_as_json(granted: &[GrantedCall]) -> String {
    let targets = granted.iter().map(|granted| granted.call.target.as_str());
    Value::from_iter(targets).to_string()
}
