//! Who the client of a session is, and what it has declared. Each [`Call`] and [`Peer`] that the
//! front makes is made here, so each carries the session's own principal.

use std::sync::{Arc, Mutex, OnceLock};

use ravenclaws_protocol::compat::client::{DEFAULT_VERSION, log_level_at, negotiate_version};
use ravenclaws_protocol::compat::rounds::{RESPONSES, STATE};
use ravenclaws_protocol::compat::{self, Era};
use ravenclaws_protocol::wire::{Object, ObjectWriter};
use ravenclaws_protocol::{Call, Caller, ClientChannel, Method, Peer, Principal, Raw, lock};
use tokio::sync::watch;

use super::Front;
use super::link::ClientLink;
use crate::pipeline::Gate;
use crate::upstream::Clients;

/// What a client declared in `initialize`.
pub(super) struct ClientHandshake {
    /// The revision that was negotiated.
    pub version: &'static str,
    caller: Arc<Caller>,
    pub capabilities: Object,
}

impl ClientHandshake {
    /// What is assumed of a client that has not sent `initialize`.
    fn missing(principal: &Arc<Principal>) -> Self {
        Self {
            version: DEFAULT_VERSION,
            caller: Caller::new(principal, ""),
            capabilities: Object::empty(),
        }
    }

    /// Reads the parameters of `initialize`.
    pub fn parse(principal: &Arc<Principal>, params: &Object) -> Self {
        let requested_version = params.string("protocolVersion");
        let caller = named_caller(principal, params, "clientInfo");
        Self {
            version: negotiate_version(requested_version.as_deref()),
            caller: caller.unwrap_or_else(|| Caller::new(principal, "")),
            capabilities: params.object_or_empty("capabilities"),
        }
    }
}

/// The client of one session.
pub(super) struct ClientState {
    pub front: Arc<Front>,
    pub principal: Arc<Principal>,
    /// Unique among the clients of this process.
    pub id: u64,
    /// The key under which facts about this client's calls are remembered.
    pub run: u64,
    handshake: Mutex<ClientHandshake>,
    has_hung_up: watch::Sender<bool>,
}

impl ClientState {
    pub fn new(front: &Arc<Front>, principal: &Arc<Principal>, id: u64, run: u64) -> Self {
        Self {
            front: Arc::clone(front),
            principal: Arc::clone(principal),
            id,
            run,
            handshake: Mutex::new(ClientHandshake::missing(principal)),
            has_hung_up: watch::Sender::new(false),
        }
    }

    /// The gate that is in force for this client at this moment. A reload replaces it.
    pub fn gate(&self) -> Arc<Gate> {
        self.front.instance.gate().for_principal(&self.principal)
    }

    /// All the clients of this instance, as its servers see them.
    pub fn all_clients(&self) -> &Arc<Clients> {
        &self.front.instance.shared.clients
    }

    pub fn set_initialize_params(&self, params: &Object) {
        *lock(&self.handshake) = ClientHandshake::parse(&self.principal, params);
    }

    /// The revision that `initialize` negotiated.
    pub fn version(&self) -> &'static str {
        lock(&self.handshake).version
    }

    /// The principal, with the name that the client gave itself in `initialize`.
    pub fn caller(&self) -> Arc<Caller> {
        Arc::clone(&lock(&self.handshake).caller)
    }

    /// Whether the client declared the `roots` capability in `initialize`.
    pub fn has_roots(&self) -> bool {
        lock(&self.handshake).capabilities.object("roots").is_some()
    }

    pub fn mark_hung_up(&self) {
        self.has_hung_up.send_replace(true);
    }

    pub async fn wait_for_hang_up(&self) {
        let mut has_hung_up = self.has_hung_up.subscribe();
        let _ = has_hung_up.wait_for(|has_hung_up| *has_hung_up).await;
    }

    /// Describes this client to the pipeline, for a request that has this `era` and `meta`.
    pub fn peer(
        &self,
        client_id: u64,
        era: Era,
        meta: Option<&Object>,
        link: &ClientLink,
        channel: Box<dyn ClientChannel>,
    ) -> Arc<Peer> {
        let capabilities;
        let log_level;
        if era.describes_each_request()
            && let Some(meta) = meta
        {
            capabilities = meta.object_or_empty(compat::CAPABILITIES_KEY).raw();
            log_level = log_level_at(meta, compat::LOG_LEVEL_KEY);
        } else {
            capabilities = lock(&self.handshake).capabilities.raw();
            log_level = link.log_level();
        }

        Arc::new(Peer {
            client: client_id,
            session: self.run,
            era,
            capabilities,
            log_level,
            wants_progress: meta.is_some_and(|meta| meta.json("progressToken").is_some()),
            cancellation: OnceLock::new(),
            approval: OnceLock::new(),
            notification_filter: OnceLock::new(),
            channel,
        })
    }

    /// Makes the call that a request's parameters describe, as far as they describe one. Its target
    /// is empty if they name none.
    pub fn parse_call(&self, method: Method, params: &Object, meta: Option<&Object>) -> Call {
        let (arguments, other_params) = split_arguments(method, params);
        let other_params = if other_params.is_empty() {
            None
        } else {
            Some(other_params.into())
        };
        let caller = meta.and_then(|meta| named_caller(&self.principal, meta, compat::CLIENT_KEY));

        Call {
            caller: caller.unwrap_or_else(|| self.caller()),
            method,
            target: target_of(method, params).unwrap_or_default(),
            arguments,
            params: other_params,
            meta: meta.map(Object::raw),
            peer: None,
            nested: None,
            trace: None,
        }
    }
}

/// Returns `principal` with the client's name, if the object at `key` gives one.
fn named_caller(principal: &Arc<Principal>, holder: &Object, key: &str) -> Option<Arc<Caller>> {
    let client_info = holder.object(key)?;
    let name = client_info.string("name")?;
    Some(Caller::new(principal, &name))
}

/// Splits a request's parameters into the call's arguments, and the others that are passed on.
fn split_arguments(method: Method, params: &Object) -> (Raw, ObjectWriter) {
    if method == Method::CallTool {
        let arguments = match params.get("arguments") {
            Some(arguments) if arguments.as_str() != "null" => arguments,
            _ => Object::empty().raw(),
        };
        return (arguments, params.without(&["name", "arguments", "_meta"]));
    }

    // A client's answers and a server's state are passed on, but are not recorded as arguments.
    let other_params = ObjectWriter::new()
        .with_optional(RESPONSES, params.json(RESPONSES))
        .with_optional(STATE, params.json(STATE));
    let arguments = params.without(&[RESPONSES, STATE, "_meta", "task"]);
    (arguments.into(), other_params)
}

/// Returns the tool, prompt, resource or task that a request is about, if it names one clearly.
pub(super) fn target_of(method: Method, params: &Object) -> Option<String> {
    if method != Method::Complete {
        return params.string(method.target_key()).map(String::from);
    }

    let reference = params.object("ref")?;
    let lookalike = reference.find_lookalike_key(&["type", "name", "uri"]);
    if lookalike.is_some() {
        return None;
    }
    if reference.string("type")? == "ref/resource" {
        return reference.string("uri").map(String::from);
    }
    // A server goes by the type. A `uri` must not be there to be decided on in place of the name.
    if reference.json("uri").is_some() {
        return None;
    }
    reference.string("name").map(String::from)
}
