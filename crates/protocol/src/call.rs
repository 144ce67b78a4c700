//! A request on its way into the pipeline, in the same form whichever transport it came by.

use std::sync::Arc;

use crate::compat::Era;
use crate::{Caller, Method, NO_SESSION, NestedCallContext, Peer, Principal, Raw, TraceContext};

/// A request that reaches a tool or a server.
#[derive(Clone)]
pub struct Call {
    pub caller: Arc<Caller>,
    pub method: Method,
    /// The exposed name of a tool or prompt, a resource's URI, or a task's id.
    pub target: String,
    /// A JSON object: a tool's arguments, or the parameters of any other method.
    pub arguments: Raw,
    /// The request's other parameters, which an upstream server receives as they came.
    pub params: Option<Raw>,
    /// The request's `_meta` object.
    pub meta: Option<Raw>,
    /// The client. There is none for a call from the command line.
    pub peer: Option<Arc<Peer>>,
    /// Present if the call is made from inside, by a snippet or for a task. Such a call may use the
    /// tools that code mode does not list.
    pub nested: Option<Arc<NestedCallContext>>,
    /// The span that the call arrived in, until the gate gives the call a span of its own.
    pub trace: Option<Arc<TraceContext>>,
}

impl Call {
    /// Makes a tool call for the local user, with one of our own commands as the client's name.
    pub fn from_command(command: &str, tool: String, arguments: Raw) -> Self {
        Self {
            caller: Caller::new(Principal::local(), command),
            method: Method::CallTool,
            target: tool,
            arguments,
            params: None,
            meta: None,
            peer: None,
            nested: None,
            trace: None,
        }
    }

    /// Returns the id of the session that the call belongs to, or [`NO_SESSION`].
    pub fn session(&self) -> u64 {
        match &self.peer {
            Some(peer) => peer.session,
            None => NO_SESSION,
        }
    }

    /// The era of the call's client. Our own commands take replies as the handshake era has them.
    pub fn era(&self) -> Era {
        self.peer.as_ref().map_or(Era::HANDSHAKE, |peer| peer.era)
    }
}
