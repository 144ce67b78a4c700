//! How we present ourselves to a server, as its client.

use ravenclaws_config::HandshakeMethod;
use ravenclaws_protocol::wire::Object;
use ravenclaws_protocol::{Raw, compat};

use super::messages;

/// What we tell a server about its client in the handshake.
#[derive(Clone)]
pub struct ClientOffer {
    /// The request with which our own client opened, if there is a client to follow.
    pub handshake_method: Option<HandshakeMethod>,
    /// The revision that `initialize` asks for.
    pub version: &'static str,
    pub capabilities: Object,
    /// The client's name and version, as JSON.
    pub identity: Raw,
}

impl ClientOffer {
    /// For a client that can answer none of a server's questions.
    pub fn nothing() -> Self {
        Self {
            handshake_method: None,
            version: compat::HANDSHAKE_VERSIONS[0],
            capabilities: Object::empty(),
            identity: compat::identity().into(),
        }
    }

    /// For clients that are not known yet, and so might answer any question.
    pub fn everything() -> Self {
        Self {
            capabilities: messages::all_client_capabilities(),
            ..Self::nothing()
        }
    }
}
