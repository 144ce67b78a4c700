//! What the config says about one server, in the form that its connections need.

use std::sync::Arc;

use ravenclaws_config::{EditAdvice, HandshakeMethod};
use ravenclaws_protocol::{Limits, Principal};

use super::{Clients, TransportError};
use crate::login::LoginAccount;

/// What holds for every connection to one server.
pub struct ServerSettings {
    pub name: String,
    pub limits: Limits,
    pub advice: Arc<EditAdvice>,
    pub clients: Arc<Clients>,
    /// The id of this instance, by which a circle of chained instances is found.
    pub instance_id: String,
    /// Whether the server is offered roots even if the client has none.
    pub needs_roots: bool,
    /// The request that opens a connection, if the config names one.
    pub handshake_method: Option<HandshakeMethod>,
    /// The principal that the server runs for. `None` if all principals share it.
    pub principal: Option<Arc<Principal>>,
    /// The login with which a remote server is reached.
    pub account: Option<Arc<LoginAccount>>,
}

impl ServerSettings {
    /// Whether this is the server to which `principal`'s calls of the server `name` go.
    pub(super) fn serves(&self, name: &str, principal: &Principal) -> bool {
        let owner = self.principal.as_deref();
        self.name == name && owner.is_none_or(|owner| owner == principal)
    }

    /// The error for a server that has let its time limit pass.
    pub(super) fn timed_out(&self) -> TransportError {
        let seconds = self.limits.timeout_secs;
        format!("it gave no answer in {seconds} s (timeout_secs)").into()
    }
}
