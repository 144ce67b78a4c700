//! What each era of MCP has, feature by feature.

use super::{RESOURCE_NOT_FOUND, uncached};
use crate::wire::{self, Object, ObjectWriter};
use crate::{Method, Reply};

/// The family of revisions that a client or a server speaks. It cannot be compared or matched on.
#[derive(Clone, Copy, Debug)]
pub struct Era {
    is_stateless: bool,
}

impl Era {
    /// The revisions up to 2025.
    pub const HANDSHAKE: Self = Self {
        is_stateless: false,
    };
    /// Revision 2026-07-28.
    pub const STATELESS: Self = Self { is_stateless: true };

    /// The name under which pins record what a server showed in this era.
    pub fn name(self) -> &'static str {
        if self.is_stateless {
            "stateless"
        } else {
            "handshake"
        }
    }

    /// Whether `initialize` opens a session, which then holds the client's capabilities, its log
    /// level and its subscriptions.
    pub fn has_sessions(self) -> bool {
        !self.is_stateless
    }

    /// Whether each request carries its revision, capabilities and log level in `_meta`.
    pub fn describes_each_request(self) -> bool {
        self.is_stateless
    }

    /// Whether a server may send requests of its own to its client.
    pub fn has_server_requests(self) -> bool {
        !self.is_stateless
    }

    /// Whether a server asks its client by replying `input_required`, after which the client makes
    /// the call again with the answers.
    pub fn has_rounds(self) -> bool {
        self.is_stateless
    }

    /// Whether a server can ask its client something during a call of this method.
    pub fn can_ask_during(self, method: Method) -> bool {
        self.has_server_requests() || method.may_require_input()
    }

    /// Whether a client opens `subscriptions/listen` to be notified of changes.
    pub fn has_listen_streams(self) -> bool {
        self.is_stateless
    }

    /// Whether an HTTP request repeats its method, target and some arguments in headers.
    pub fn mirrors_headers(self) -> bool {
        self.is_stateless
    }

    /// Whether a JSON-RPC error over HTTP also has an HTTP status of its own.
    pub fn has_error_statuses(self) -> bool {
        self.is_stateless
    }

    /// Whether tasks are part of the core protocol, where a client asks for one with the `task`
    /// parameter. Otherwise they are an extension, and the server decides.
    pub fn has_core_tasks(self) -> bool {
        !self.is_stateless
    }

    /// Whether listings and resources say how long they may be cached.
    pub fn has_cache_hints(self) -> bool {
        self.is_stateless
    }

    /// A listing or a resource as a client of this era expects it, with any cache turned off.
    pub fn without_caching(self, result: &Object) -> ObjectWriter {
        if self.has_cache_hints() {
            uncached(result)
        } else {
            result.without(&["ttlMs", "cacheScope"])
        }
    }

    /// Whether a tool's structured content may be something other than an object.
    pub fn has_any_structured_content(self) -> bool {
        self.is_stateless
    }

    /// How a tool of a server of this era is defined for a client that takes only objects as
    /// structured content. Returns `None` if its definition needs no change.
    pub fn object_only_definition(self, tool: &Object) -> Option<String> {
        if !self.has_any_structured_content() {
            return None;
        }
        let schema = tool.object("outputSchema")?;
        if schema.string("type").as_deref() == Some("object") {
            return None;
        }
        Some(tool.without(&["outputSchema"]).finish())
    }

    /// `reply` as a client of this era expects it.
    pub fn adapt_reply(self, reply: Reply) -> Reply {
        if !self.is_stateless {
            return reply;
        }
        let Some(body) = Object::new(reply.body()) else {
            return reply;
        };
        match reply {
            Reply::Result { .. } if body.json("resultType").is_none() => {
                reply.with_body(body.set("resultType", "\"complete\"").into())
            }
            Reply::Error(_) if wire::error_code(&reply) == Some(RESOURCE_NOT_FOUND) => {
                reply.with_body(body.set("code", &wire::INVALID_PARAMS.to_string()).into())
            }
            _ => reply,
        }
    }
}
