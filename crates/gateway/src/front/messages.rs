//! The messages that we originate for a client, built from the types of the `rmcp` crate.
//!
//! Nothing that a peer wrote is parsed into those types, because they drop unknown fields and round
//! long numbers. A message that holds a peer's JSON is written from raw bytes where it is sent, and
//! takes at most its method's name from here.

use ravenclaws_protocol::compat::client::task_capabilities;
use ravenclaws_protocol::compat::{self, Era};
use ravenclaws_protocol::{Raw, Reply};
use rmcp::model::{
    CancelledNotificationMethod, CancelledNotificationParam, ConstString, DiscoverResult,
    EmptyResult, Implementation, InitializeResult, InitializeResultMethod,
    InitializedNotificationMethod, InputRequest, InputRequests, InputRequiredResult, JsonObject,
    ListRootsRequestMethod, LoggingMessageNotificationMethod, MetaObject, PingRequestMethod,
    PromptsCapability, ProtocolVersion, RequestId, RequestNoParam,
    ResourceUpdatedNotificationMethod, ResourcesCapability, RootsListChangedNotificationMethod,
    ServerCapabilities, SubscriptionsAcknowledgedNotificationMethod, TaskStatusNotificationMethod,
    ToolsCapability,
};
use serde::Serialize;

pub(super) const INITIALIZE: &str = InitializeResultMethod::VALUE;
pub(super) const PING: &str = PingRequestMethod::VALUE;
pub(super) const LIST_ROOTS: &str = ListRootsRequestMethod::VALUE;

pub(super) const CANCELLED: &str = CancelledNotificationMethod::VALUE;
pub(super) const INITIALIZED: &str = InitializedNotificationMethod::VALUE;
pub(super) const LOG_MESSAGE: &str = LoggingMessageNotificationMethod::VALUE;
pub(super) const RESOURCE_UPDATED: &str = ResourceUpdatedNotificationMethod::VALUE;
pub(super) const ROOTS_CHANGED: &str = RootsListChangedNotificationMethod::VALUE;
pub(super) const SUBSCRIPTIONS_ACKNOWLEDGED: &str =
    SubscriptionsAcknowledgedNotificationMethod::VALUE;
pub(super) const TASK_STATUS: &str = TaskStatusNotificationMethod::VALUE;

/// The result of `ping` and of `logging/setLevel`.
pub(super) fn empty_result() -> Reply {
    success(&EmptyResult {})
}

/// The result of `initialize`, when no server is wrapped.
pub(super) fn initialize_result(
    version: &str,
    instructions: Option<String>,
    instance_id: &str,
) -> Reply {
    let mut result = InitializeResult::new(capabilities(Era::HANDSHAKE))
        .with_protocol_version(protocol_version(version))
        .with_server_info(identity());
    result.instructions = instructions;
    result.meta = Some(instance_meta(instance_id));
    success(&result)
}

/// The result of `server/discover`, when no server is wrapped. It may not be cached.
pub(super) fn discover_result(instructions: Option<String>, instance_id: &str) -> Reply {
    let versions = compat::supported_versions();
    let versions = versions.into_iter().map(protocol_version).collect();

    let mut result = DiscoverResult::new(versions, capabilities(Era::STATELESS));
    result.instructions = instructions;
    result.meta = Some(instance_meta(instance_id));
    result.set_server_info(identity());
    success(&result)
}

/// The interim result that asks a client for its roots, under `key`.
pub(super) fn roots_required(key: &str) -> Reply {
    let request = InputRequest::ListRoots(RequestNoParam::default());
    let requests = InputRequests::from([(key.to_owned(), request)]);
    success(&InputRequiredResult::from_input_requests(requests))
}

/// The parameters of the notification that withdraws a request of ours.
pub(super) fn cancellation_params(request_id: &str) -> Raw {
    let request_id = RequestId::String(request_id.into());
    to_raw(&CancelledNotificationParam::new(Some(request_id), None))
}

/// A server that is added later may have any capability, so all are declared from the start.
fn capabilities(era: Era) -> ServerCapabilities {
    let mut tools = ToolsCapability::default();
    tools.list_changed = Some(true);

    let mut prompts = PromptsCapability::default();
    prompts.list_changed = Some(true);

    let mut resources = ResourcesCapability::default();
    resources.subscribe = Some(true);
    resources.list_changed = Some(true);

    let mut capabilities = ServerCapabilities::default();
    capabilities.tools = Some(tools);
    capabilities.prompts = Some(prompts);
    capabilities.resources = Some(resources);
    capabilities.completions = Some(JsonObject::new());
    capabilities.logging = Some(JsonObject::new());
    capabilities.extra = task_capabilities(era);
    capabilities
}

fn identity() -> Implementation {
    serde_json::from_value(compat::identity()).expect("our identity has a name and a version")
}

fn protocol_version(version: &str) -> ProtocolVersion {
    serde_json::from_value(version.into()).expect("rmcp takes any string as a version")
}

fn instance_meta(instance_id: &str) -> MetaObject {
    let mut meta = MetaObject::default();
    meta.insert(compat::INSTANCE_KEY.into(), instance_id.into());
    meta
}

fn success(result: &impl Serialize) -> Reply {
    Reply::success(to_raw(result))
}

fn to_raw(message: &impl Serialize) -> Raw {
    Raw::new(serde_json::to_string(message).expect("a message's maps have strings as keys"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn value_of(reply: &Reply) -> Value {
        reply.body().decode().unwrap()
    }

    fn common_capabilities() -> Value {
        json!({
            "tools": {"listChanged": true},
            "prompts": {"listChanged": true},
            "resources": {"subscribe": true, "listChanged": true},
            "completions": {},
            "logging": {},
        })
    }

    #[test]
    fn initialize_declares_core_tasks() {
        let mut capabilities = common_capabilities();
        capabilities["tasks"] =
            json!({"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}});
        let expected = json!({
            "protocolVersion": "2025-03-26",
            "capabilities": capabilities,
            "serverInfo": compat::identity(),
            "_meta": {compat::INSTANCE_KEY: "id"},
        });
        assert_eq!(
            value_of(&initialize_result("2025-03-26", None, "id")),
            expected
        );
    }

    #[test]
    fn discover_declares_the_tasks_extension_and_is_not_cached() {
        let mut capabilities = common_capabilities();
        capabilities["extensions"] = json!({compat::TASKS_EXTENSION: {}});
        let expected = json!({
            "resultType": "complete",
            "supportedVersions": compat::supported_versions(),
            "capabilities": capabilities,
            "instructions": "text",
            "ttlMs": 0,
            "cacheScope": "private",
            "_meta": {compat::INSTANCE_KEY: "id", compat::SERVER_KEY: compat::identity()},
        });
        assert_eq!(
            value_of(&discover_result(Some("text".into()), "id")),
            expected
        );
    }

    #[test]
    fn short_messages_have_no_extra_members() {
        assert_eq!(empty_result().body().as_str(), "{}");
        assert_eq!(
            cancellation_params("a/1").as_str(),
            r#"{"requestId":"a/1"}"#
        );
        assert_eq!(
            roots_required("key").body().as_str(),
            r#"{"resultType":"input_required","inputRequests":{"key":{"method":"roots/list"}}}"#
        );
    }
}
