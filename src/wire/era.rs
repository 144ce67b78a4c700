//! The two eras of MCP. Revisions up to 2025 open with `initialize`; 2026-07-28 is stateless and
//! marks each request in `_meta`. Each side of the proxy settles its own era.

use serde_json::{Value, json};

use super::Object;
use crate::model::{Raw, Reply, VERSION};

pub const MODERN: &str = "2026-07-28";
/// Newest first.
pub const HANDSHAKE_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", BATCHING_VERSION, "2024-11-05"];
/// The only revision that has batches.
pub const BATCHING_VERSION: &str = "2025-03-26";

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";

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

impl Era {
    /// `reply` as a client of this era expects it.
    pub fn dress(self, reply: Reply) -> Reply {
        let Reply::Result { body, failed } = &reply else { return reply };
        match (self == Self::Modern).then(|| Object::new(body)).flatten() {
            Some(result) if result.text("resultType").is_none() => {
                let body = Raw::new(result.without(&[]).with("resultType", "\"complete\"").finish());
                Reply::Result { body, failed: *failed }
            }
            _ => reply,
        }
    }

    /// The `_meta` for a server of this era: the client's own keys, less those that describe its connection to us.
    pub fn request_meta(self, from_client: Option<&Object>, progress_token: Option<&str>) -> Option<String> {
        if self == Self::Handshake && from_client.is_none() && progress_token.is_none() {
            return None;
        }
        let ours = [VERSION_KEY, CAPABILITIES_KEY, CLIENT_KEY, LOG_LEVEL_KEY, "progressToken"];
        let mut meta = from_client.map_or_else(super::ObjectWriter::new, |meta| meta.without(&ours));
        if let Some(token) = progress_token {
            meta = meta.with("progressToken", token);
        }
        if self == Self::Modern {
            meta = meta.with(VERSION_KEY, &json!(MODERN).to_string()).with(CAPABILITIES_KEY, "{}");
            meta = meta.with(CLIENT_KEY, &identity().to_string());
        }
        (!meta.is_empty()).then(|| meta.finish())
    }
}
