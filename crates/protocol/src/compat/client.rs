//! What differs between the eras in our dealings with a client: which era a request is of, which
//! methods that era has, which revision a session speaks, and how capabilities are declared.
//!
//! Every function here is pure. The gateway's front does the I/O.

use serde_json::{Map, Value, json};

use super::{
    BATCHING_VERSION, Bridge, CAPABILITIES_KEY, Era, HANDSHAKE_VERSIONS, LOG_LEVEL_KEY,
    STATELESS_VERSION, TASKS_EXTENSION, VERSION_KEY, supported_versions,
};
use crate::wire::{self, Object};
use crate::{ListKind, LogLevel, Method, Raw, Reply};

/// The revision of a client that has asked for none, or for one that we do not know.
pub const DEFAULT_VERSION: &str = HANDSHAKE_VERSIONS[0];

/// Returns the era of a request that has this `_meta`. A request that names no revision is of the
/// handshake era.
///
/// Fails with the error for the client if the revision is unknown, or if `_meta` is not as that
/// revision requires.
pub fn era_of(meta: Option<&Object>) -> Result<Era, Reply> {
    let Some(meta) = meta else {
        return Ok(Era::HANDSHAKE);
    };
    let Some(version) = meta.string(VERSION_KEY) else {
        return Ok(Era::HANDSHAKE);
    };
    if HANDSHAKE_VERSIONS.contains(&version.as_ref()) {
        return Ok(Era::HANDSHAKE);
    }

    if version != STATELESS_VERSION {
        return Err(unsupported_version(&version));
    }
    if meta.object(CAPABILITIES_KEY).is_none() {
        return Err(missing_meta_key(CAPABILITIES_KEY));
    }
    if meta.json(LOG_LEVEL_KEY).is_some() && log_level_at(meta, LOG_LEVEL_KEY).is_none() {
        return Err(invalid_log_level(LOG_LEVEL_KEY));
    }
    Ok(Era::STATELESS)
}

/// Returns the revision that a session speaks, given the one that `initialize` asked for.
pub fn negotiate_version(requested: Option<&str>) -> &'static str {
    HANDSHAKE_VERSIONS
        .into_iter()
        .find(|known| Some(*known) == requested)
        .unwrap_or(DEFAULT_VERSION)
}

/// Whether a client that speaks this revision may send batches.
pub fn has_batches(version: &str) -> bool {
    version == BATCHING_VERSION
}

/// Returns the value at `key`, if that is a log level.
pub fn log_level_at(object: &Object, key: &str) -> Option<LogLevel> {
    object.get(key)?.decode().ok()
}

/// The error for a request whose value at `key` is not a log level.
pub fn invalid_log_level(key: &str) -> Reply {
    let message = format!("`{key}` must be a log level, from \"debug\" to \"emergency\"");
    Reply::error(wire::INVALID_PARAMS, message)
}

/// The error for a request of a revision that we do not speak. It lists those that we do.
pub fn unsupported_version(version: &str) -> Reply {
    let error = json!({
        "code": wire::UNSUPPORTED_VERSION,
        "message": "this protocol version is not supported",
        "data": {"supported": supported_versions(), "requested": version},
    });
    Reply::Error(error.into())
}

/// The error for a stateless request whose `_meta` lacks `key`.
pub fn missing_meta_key(key: &str) -> Reply {
    let message = format!("a {STATELESS_VERSION} request needs `{key}` in its `_meta`");
    Reply::error(wire::INVALID_PARAMS, message)
}

/// A method that a client may request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClientMethod {
    Inline(InlineMethod),
    Concurrent(ConcurrentMethod),
}

/// A method that is answered before the client's next frame is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InlineMethod {
    Initialize,
    Discover,
    Ping,
    SetLogLevel,
}

/// A method that may take a while, and so runs beside the client's other requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConcurrentMethod {
    Call(Method),
    List(ListKind),
    ListTasks,
    Listen,
}

impl ClientMethod {
    /// Returns the method of this name, if we offer it to a client of `era`.
    pub fn offered(name: &str, era: Era) -> Option<Self> {
        Self::from_name(name).filter(|method| method.is_offered_in(era))
    }

    fn from_name(name: &str) -> Option<Self> {
        if let Some(method) = Method::from_name(name) {
            return Some(Self::Concurrent(ConcurrentMethod::Call(method)));
        }
        if let Some(list) = ListKind::from_method(name) {
            return Some(Self::Concurrent(ConcurrentMethod::List(list)));
        }
        match name {
            "tasks/list" => Some(Self::Concurrent(ConcurrentMethod::ListTasks)),
            "subscriptions/listen" => Some(Self::Concurrent(ConcurrentMethod::Listen)),
            "initialize" => Some(Self::Inline(InlineMethod::Initialize)),
            "server/discover" => Some(Self::Inline(InlineMethod::Discover)),
            "ping" => Some(Self::Inline(InlineMethod::Ping)),
            "logging/setLevel" => Some(Self::Inline(InlineMethod::SetLogLevel)),
            _ => None,
        }
    }

    fn is_offered_in(self, era: Era) -> bool {
        use ConcurrentMethod::{Call, List, ListTasks, Listen};
        use InlineMethod::{Discover, Initialize, Ping, SetLogLevel};

        match self {
            Self::Inline(Initialize | Ping | SetLogLevel)
            | Self::Concurrent(Call(Method::Subscribe | Method::Unsubscribe)) => era.has_sessions(),
            Self::Concurrent(Call(Method::TaskResult) | ListTasks) => era.has_core_tasks(),
            Self::Concurrent(Call(Method::UpdateTask)) => !era.has_core_tasks(),
            Self::Inline(Discover) | Self::Concurrent(Call(_) | List(_) | Listen) => true,
        }
    }
}

/// The members of our capabilities that declare tasks to a client of `era`. Our other capabilities
/// are the same in both eras.
pub fn task_capabilities(era: Era) -> Map<String, Value> {
    let mut members = Map::new();
    if era.has_core_tasks() {
        let tasks = json!({"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}});
        members.insert("tasks".into(), tasks);
    } else {
        members.insert("extensions".into(), json!({TASKS_EXTENSION: {}}));
    }
    members
}

/// The capabilities that a wrapped server has `declared`, as its client is to see them. Members
/// that need no change keep their bytes.
pub fn wrapped_capabilities(bridge: Bridge, declared: &Object) -> Raw {
    let mut capabilities = declared.clone();
    // A reload or a restart can change the tools, even of a server that never changes them itself.
    if declared.object("tools").is_some() {
        capabilities = capabilities.set_in("tools", "listChanged", "true").into();
    }
    if bridge.client.has_core_tasks() == bridge.server.has_core_tasks() {
        return capabilities.raw();
    }

    // The two eras' tasks are not alike, so a client of the other era is offered none.
    let other_extensions = capabilities
        .object("extensions")
        .map(|extensions| extensions.without(&[TASKS_EXTENSION]).finish());
    capabilities
        .without(&["tasks", "extensions"])
        .with_optional("extensions", other_extensions.as_deref())
        .into()
}
