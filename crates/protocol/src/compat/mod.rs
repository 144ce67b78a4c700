//! The differences between revisions of MCP.
//!
//! The revisions fall into two eras. Those up to 2025 open a session with `initialize`. Revision
//! 2026-07-28 is stateless: each request describes its sender in `_meta`. Each side of the proxy
//! settles its own era.
//!
//! No other module can ask which era a peer is of. It asks [`Era`] for the feature that it cares
//! about, and leaves it to [`Bridge`] to rewrite what one era cannot take from the other.

mod bridge;
pub mod client;
mod era;
pub mod rounds;
pub mod server;

pub use bridge::{Bridge, uncached};
pub use era::Era;
use serde_json::{Value, json};

use crate::VERSION;

/// The revision of the stateless era.
pub const STATELESS_VERSION: &str = "2026-07-28";
/// The revisions that open with `initialize`, newest first.
pub const HANDSHAKE_VERSIONS: [&str; 4] =
    ["2025-11-25", "2025-06-18", BATCHING_VERSION, "2024-11-05"];
/// The only revision that has batches.
pub const BATCHING_VERSION: &str = "2025-03-26";

// The keys of `_meta` that MCP defines.
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
pub const RELATED_TASK_KEY: &str = "io.modelcontextprotocol/related-task";
/// The extension through which the stateless era has tasks.
pub const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// In the `_meta` of our handshake. An instance that finds it there marks its requests with
/// [`CHAINED_KEY`].
pub const INSTANCE_KEY: &str = "ravenclaws/instance";
/// In a request that one instance sends to another.
pub const CHAINED_KEY: &str = "ravenclaws/chained";
/// In the reply to a chained call: where the call was recorded.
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

/// An error code of the handshake era. [`Era::adapt_reply`] translates it for the other.
pub const RESOURCE_NOT_FOUND: i32 = -32002;

/// How this program names itself to clients and servers.
pub fn identity() -> Value {
    json!({"name": "ravenclaws", "version": VERSION})
}

/// Every revision that we speak, newest first.
pub fn supported_versions() -> Vec<&'static str> {
    std::iter::once(STATELESS_VERSION)
        .chain(HANDSHAKE_VERSIONS)
        .collect()
}
