//! The two eras of MCP. Revisions up to 2025 open with `initialize`; 2026-07-28 is stateless and
//! marks each request in `_meta`. Each side of the proxy settles its own era, and this module
//! rewrites what one era cannot take from the other.

use serde_json::{Value, json};

use super::{Object, ObjectWriter};
use crate::{Raw, Reply, VERSION};

pub const MODERN: &str = "2026-07-28";
/// Newest first.
pub const HANDSHAKE_VERSIONS: [&str; 4] =
    ["2025-11-25", "2025-06-18", BATCHING_VERSION, "2024-11-05"];
/// The only revision that has batches.
pub const BATCHING_VERSION: &str = "2025-03-26";

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
pub const RELATED_TASK_KEY: &str = "io.modelcontextprotocol/related-task";
pub const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// In the `_meta` of our greeting. An instance that finds it there marks its requests with [`CHAINED_KEY`].
pub const INSTANCE_KEY: &str = "ravenclaws/instance";
pub const CHAINED_KEY: &str = "ravenclaws/chained";
/// In the reply to a chained call: where it was recorded.
pub const RECORD_KEY: &str = "ravenclaws/record";
/// In a chained call and its reply: what the run has taken in, as far as each instance knows.
pub const FLOW_KEY: &str = "ravenclaws/flow";
/// In a chained listing of tools: every instance that it draws on.
pub const INSTANCES_KEY: &str = "ravenclaws/instances";

/// The keys of a request's `_meta` that describe its own connection, and so are not passed on.
pub const CONNECTION_KEYS: [&str; 6] = [
    VERSION_KEY,
    CAPABILITIES_KEY,
    CLIENT_KEY,
    LOG_LEVEL_KEY,
    CHAINED_KEY,
    "progressToken",
];

/// Two error codes that only the older era has.
pub const RESOURCE_NOT_FOUND: i32 = -32002;
const URL_ELICITATION_REQUIRED: i32 = -32042;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Era {
    Handshake,
    Modern,
}

/// How this program names itself to clients and servers.
pub fn identity() -> Value {
    json!({"name": "ravenclaws", "version": VERSION})
}

pub fn supported_versions() -> Vec<&'static str> {
    std::iter::once(MODERN).chain(HANDSHAKE_VERSIONS).collect()
}

/// The policy decides each time, so no cache may answer in its place.
pub fn uncached(result: &Object) -> ObjectWriter {
    result
        .without(&["ttlMs", "cacheScope"])
        .with("ttlMs", "0")
        .with("cacheScope", "\"private\"")
}

/// A tool's definition for the older era, if it differs: there, structured content can only be an object.
pub fn older_definition(tool: &Object) -> Option<String> {
    let schema = tool.object("outputSchema")?;
    (schema.string("type").as_deref() != Some("object"))
        .then(|| tool.without(&["outputSchema"]).finish())
}

/// A 2026 server's result for a client of the older era.
pub fn older_result(result: &Object) -> Raw {
    let is_object = result
        .text("structuredContent")
        .is_none_or(|text| text.starts_with('{'));
    result
        .without(if is_object {
            &["resultType"]
        } else {
            &["resultType", "structuredContent"]
        })
        .into()
}

/// An older server's demand that the user visit some pages first, as the result that asks for the same in 2026.
pub fn visits_required(error: &Reply) -> Option<Reply> {
    let error = Object::new(error.body())
        .filter(|_| super::code_of(error) == Some(URL_ELICITATION_REQUIRED))?;
    let visits = error.object("data")?.items("elicitations")?;
    let requests =
        visits
            .iter()
            .enumerate()
            .fold(ObjectWriter::new(), |requests, (index, params)| {
                let request = ObjectWriter::new()
                    .with("method", "\"elicitation/create\"")
                    .with("params", params.as_str());
                requests.with(&format!("visit-{index}"), &request.finish())
            });
    let result = ObjectWriter::new()
        .with("resultType", "\"input_required\"")
        .with("inputRequests", &requests.finish());
    (!visits.is_empty()).then(|| Reply::of(result.into()))
}

impl Era {
    /// `reply` as a client of this era expects it.
    pub fn dress(self, reply: Reply) -> Reply {
        let Some(body) = (self == Self::Modern)
            .then(|| Object::new(reply.body()))
            .flatten()
        else {
            return reply;
        };
        match reply {
            Reply::Result { .. } if body.text("resultType").is_none() => {
                reply.with_body(body.set("resultType", "\"complete\"").into())
            }
            Reply::Error(_) if super::code_of(&reply) == Some(RESOURCE_NOT_FOUND) => {
                reply.with_body(body.set("code", &super::INVALID_PARAMS.to_string()).into())
            }
            _ => reply,
        }
    }
}
