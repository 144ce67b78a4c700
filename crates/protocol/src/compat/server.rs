//! What differs between the eras in our dealings with a server.
//!
//! Nothing here does I/O. Whatever a client or a server wrote is passed on with its own bytes.

use serde_json::json;

use super::{
    CAPABILITIES_KEY, CHAINED_KEY, CLIENT_KEY, CONNECTION_KEYS, Era, HANDSHAKE_VERSIONS,
    INSTANCE_KEY, LOG_LEVEL_KEY, SERVER_KEY, STATELESS_VERSION, SUBSCRIPTION_KEY, TASKS_EXTENSION,
    VERSION_KEY,
};
use crate::text::quoted;
use crate::wire::{self, Object, ObjectWriter};
use crate::{Call, LogLevel, Raw, Reply};

/// What a server says about itself when we connect to it.
pub struct ServerHandshake {
    pub era: Era,
    /// The server's result for `initialize` or `server/discover`.
    pub result: Object,
    pub capabilities: Object,
    /// The server's id, if it is another instance of this program.
    pub instance: Option<String>,
}

impl ServerHandshake {
    /// Reads the result of `initialize`.
    pub fn initialized(result: Object) -> Self {
        Self::new(Era::HANDSHAKE, result)
    }

    /// Reads the result of `server/discover`.
    pub fn discovered(result: Object) -> Self {
        Self::new(Era::STATELESS, result)
    }

    fn new(era: Era, result: Object) -> Self {
        let meta = result.object_or_empty("_meta");
        Self {
            era,
            capabilities: result.object_or_empty("capabilities"),
            instance: meta.string(INSTANCE_KEY).map(String::from),
            result,
        }
    }

    /// Whether the server declares this capability.
    pub fn offers(&self, capability: &str) -> bool {
        self.capabilities.object(capability).is_some()
    }

    /// Whether the server declares tasks, in the way of its era.
    pub fn has_tasks(&self) -> bool {
        if self.era.has_core_tasks() {
            return self.offers("tasks");
        }
        let extensions = self.capabilities.object_or_empty("extensions");
        extensions.object(TASKS_EXTENSION).is_some()
    }

    /// Whether the server takes `logging/setLevel`.
    pub fn has_session_log_level(&self) -> bool {
        self.era.has_sessions() && self.offers("logging")
    }

    /// The server's name and version, wherever its era puts them.
    pub fn identity(&self) -> Option<Raw> {
        if let Some(identity) = self.result.get("serverInfo") {
            return Some(identity);
        }
        self.result.object("_meta")?.get(SERVER_KEY)
    }

    /// Whether a result of `server/discover` lists the stateless revision that we speak.
    pub fn lists_stateless_version(&self) -> bool {
        SupportedVersions::at(&self.result, "supportedVersions").has_stateless()
    }
}

/// The revisions that a server says it speaks.
pub struct SupportedVersions(Vec<String>);

impl SupportedVersions {
    /// The revisions that `reply` lists, if it refuses a request for its revision.
    pub fn in_refusal(reply: &Reply) -> Option<Self> {
        if wire::error_code(reply) != Some(wire::UNSUPPORTED_VERSION) {
            return None;
        }
        let data = Object::or_empty(Some(reply.body())).object_or_empty("data");
        Some(Self::at(&data, "supported"))
    }

    /// Anything but a list of strings counts as an empty list.
    fn at(holder: &Object, key: &str) -> Self {
        let versions = holder.get(key).and_then(|list| list.decode().ok());
        Self(versions.unwrap_or_default())
    }

    /// Whether they include the stateless revision that we speak.
    pub fn has_stateless(&self) -> bool {
        self.0.iter().any(|version| version == STATELESS_VERSION)
    }

    /// Whether they include a revision that we speak and that opens with `initialize`.
    pub fn has_initialize(&self) -> bool {
        self.0
            .iter()
            .any(|version| HANDSHAKE_VERSIONS.contains(&version.as_str()))
    }
}

/// Whether a server may answer `initialize` with this revision. An unknown one is accepted.
pub fn may_answer_initialize_with(version: &str) -> bool {
    version != STATELESS_VERSION
}

/// The revision that each HTTP request names in a header. A session has agreed on its own instead.
pub fn version_header(era: Era) -> Option<&'static str> {
    if era.describes_each_request() {
        Some(STATELESS_VERSION)
    } else {
        None
    }
}

/// Whether closing a request's own HTTP stream cancels it, so that no notification is needed.
pub fn closing_stream_cancels(era: Era) -> bool {
    !era.has_sessions()
}

/// The capabilities for `initialize`: those that the client `declared`, with our own `roots` in
/// place of the client's.
pub fn session_capabilities(declared: &Object, roots: Option<&str>) -> String {
    declared
        .without(&["roots"])
        .with_optional("roots", roots)
        .finish()
}

/// How a request describes its client when its call does not.
#[derive(Clone, Copy)]
pub struct DefaultClient<'a> {
    pub capabilities: &'a Object,
    pub identity: &'a Raw,
}

/// What the `_meta` of a request depends on, apart from its call.
#[derive(Clone, Copy)]
pub struct MetaContext<'a> {
    /// The era in which the request is sent.
    pub era: Era,
    /// `None` until the server has answered the handshake.
    pub handshake: Option<&'a ServerHandshake>,
    pub default_client: Option<DefaultClient<'a>>,
    /// Whether the server is offered roots even if the client has none.
    pub needs_roots: bool,
}

impl MetaContext<'_> {
    /// The `_meta` of a request, or `None` if it would be empty.
    ///
    /// The client's keys are passed on, except that those which describe a connection are made anew
    /// for this one. The request's `id` serves as its progress token.
    pub fn request_meta(self, call: Option<&Call>, id: &str) -> Option<String> {
        let given = call.and_then(|call| Object::new(call.meta.as_ref()?));
        let peer = call.and_then(|call| call.peer.as_ref());
        let wants_progress = peer.is_some_and(|peer| peer.wants_progress);
        let is_chained = self
            .handshake
            .is_some_and(|handshake| handshake.instance.is_some());
        let describes_client = self.era.describes_each_request();
        // The usual call has no `_meta`, and is spared an allocation.
        if !describes_client && given.is_none() && !is_chained && !wants_progress {
            return None;
        }

        let mut meta = match &given {
            Some(given) => given.without(&CONNECTION_KEYS),
            None => ObjectWriter::new(),
        };
        if wants_progress {
            meta = meta.with("progressToken", id);
        }
        if is_chained {
            meta = meta.with(CHAINED_KEY, "true");
        }
        if describes_client && let Some(default_client) = self.default_client {
            let identity = given.and_then(|given| given.get(CLIENT_KEY));
            let identity = identity.as_ref().unwrap_or(default_client.identity);
            let capabilities = self.request_capabilities(call, default_client);
            let level = call
                .and_then(log_level)
                .map(|level| json!(level).to_string());
            meta = meta
                .with(VERSION_KEY, &quoted(STATELESS_VERSION))
                .with(CLIENT_KEY, identity.as_str())
                .with(CAPABILITIES_KEY, &capabilities)
                .with_optional(LOG_LEVEL_KEY, level.as_deref());
        }

        if meta.is_empty() {
            return None;
        }
        Some(meta.finish())
    }

    /// What the client declared, and what we do in its place: give roots, and see a task through.
    fn request_capabilities(self, call: Option<&Call>, default_client: DefaultClient) -> String {
        let mut declared = match call {
            Some(call) => Object::or_empty(call.peer.as_ref().map(|peer| &peer.capabilities)),
            None => default_client.capabilities.clone(),
        };
        if self.needs_roots && declared.json("roots").is_none() {
            declared = declared.set("roots", "{}").into();
        }
        let lacks_task_extension = call.is_some_and(|call| call.era().has_core_tasks());
        if lacks_task_extension && self.handshake.is_some_and(ServerHandshake::has_tasks) {
            declared = declared.set_in("extensions", TASKS_EXTENSION, "{}").into();
        }
        declared.without(&["tasks"]).finish()
    }
}

/// The log level that a stateless server is asked for during `call`.
fn log_level(call: &Call) -> Option<LogLevel> {
    let peer = call.peer.as_ref()?;
    // A client with a session expects a server to log without being asked to.
    if peer.log_level.is_none() && peer.era.has_sessions() {
        return Some(LogLevel::Info);
    }
    peer.log_level
}

/// The id of the `subscriptions/listen` request that a notification belongs to.
pub fn subscription_id(params: &Object) -> Option<Raw> {
    params.object("_meta")?.get(SUBSCRIPTION_KEY)
}

/// A notification's parameters without the id of our subscription, which means nothing to a client.
pub fn without_subscription_id(params: &Object) -> Object {
    let Some(meta) = params.object("_meta") else {
        return params.clone();
    };
    let meta = meta.without(&[SUBSCRIPTION_KEY]);
    let mut params = params.without(&["_meta"]);
    if !meta.is_empty() {
        params = params.with("_meta", &meta.finish());
    }
    params.into()
}
