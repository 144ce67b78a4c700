//! Opens a connection, and so finds the server's era.
//!
//! A server that speaks both eras is spoken to in that of its client, where nothing needs
//! translating.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ravenclaws_config::HandshakeMethod;
use ravenclaws_protocol::Reply;
use ravenclaws_protocol::compat::Era;
use ravenclaws_protocol::compat::server::{SupportedVersions, may_answer_initialize_with};
use ravenclaws_protocol::wire::Object;
use tokio::time::timeout;

use super::link::ServerLink;
use super::{Connection, ServerHandshake, TransportError, messages};

/// Some older servers never answer a request that they do not know. When `server/discover` has gone
/// unanswered for this long, `initialize` is sent as well.
const PROBE_WAIT: Duration = Duration::from_secs(2);

/// The order in which the two handshakes are tried. If the first fails, the other is tried too.
#[derive(Clone, Copy)]
pub(super) enum HandshakeOrder {
    InitializeFirst,
    DiscoverFirst,
    /// A server that answers `server/discover` is still offered `initialize`, and that is
    /// preferred. Only HTTP allows this.
    DiscoverThenInitialize,
}

impl From<HandshakeMethod> for HandshakeOrder {
    fn from(first: HandshakeMethod) -> Self {
        match first {
            HandshakeMethod::Initialize => Self::InitializeFirst,
            HandshakeMethod::Discover => Self::DiscoverFirst,
        }
    }
}

/// A server's answer to `server/discover`.
struct DiscoveredServer {
    handshake: ServerHandshake,
    /// Whether the server may take `initialize` too. Only a refusal's list of revisions rules it
    /// out.
    may_take_initialize: bool,
}

/// Performs the handshake, within the server's time limit.
pub(super) async fn perform(
    connection: &Arc<Connection>,
    order: HandshakeOrder,
) -> Result<ServerHandshake, TransportError> {
    let settings = &connection.settings;
    let _ = connection.offer.set(settings.clients.offer().await);
    timeout(settings.limits.timeout(), negotiate(connection, order))
        .await
        .map_err(|_| settings.timed_out())?
}

async fn negotiate(
    connection: &Arc<Connection>,
    order: HandshakeOrder,
) -> Result<ServerHandshake, TransportError> {
    if matches!(order, HandshakeOrder::InitializeFirst) {
        return initialize_or_discover(connection).await;
    }

    let mut probe = pin!(probe(connection));
    let discovered = match timeout(PROBE_WAIT, &mut probe).await {
        Ok(Some(discovered)) => discovered,
        Ok(None) => return initialize_or_discover(connection).await,
        Err(_) => tokio::select! {
            biased;
            Some(discovered) = probe => discovered,
            outcome = initialize_or_discover(connection) => return outcome,
        },
    };

    if matches!(order, HandshakeOrder::DiscoverThenInitialize)
        && discovered.may_take_initialize
        && let Ok(handshake) = initialize(connection).await
    {
        return Ok(handshake);
    }
    Ok(discovered.handshake)
}

/// Returns `None` unless the server says that it speaks our stateless revision.
async fn probe(connection: &Arc<Connection>) -> Option<DiscoveredServer> {
    let discovered = discover(connection).await.ok()?;
    if !discovered.handshake.lists_stateless_version() {
        return None;
    }
    Some(discovered)
}

/// If both requests fail, the error is that of `initialize`.
async fn initialize_or_discover(
    connection: &Arc<Connection>,
) -> Result<ServerHandshake, TransportError> {
    let refusal = match initialize(connection).await {
        Ok(handshake) => return Ok(handshake),
        Err(refusal) => refusal,
    };
    match discover(connection).await {
        Ok(discovered) => Ok(discovered.handshake),
        Err(_) => Err(refusal),
    }
}

async fn discover(connection: &Arc<Connection>) -> Result<DiscoveredServer, TransportError> {
    let mut reply = connection
        .send(Era::STATELESS, messages::discover())
        .await?;
    let mut may_take_initialize = true;
    if let Some(supported) = SupportedVersions::in_refusal(&reply) {
        may_take_initialize = supported.has_initialize();
        if supported.has_stateless() {
            reply = connection
                .send(Era::STATELESS, messages::discover())
                .await?;
        }
    }
    Ok(DiscoveredServer {
        handshake: ServerHandshake::discovered(result_object(&reply, messages::DISCOVER)?),
        may_take_initialize,
    })
}

/// Opens a session, either the first or one that replaces an expired session.
pub(super) async fn initialize(
    connection: &Arc<Connection>,
) -> Result<ServerHandshake, TransportError> {
    let offer = connection.offer.get().ok_or("it was not greeted")?;
    let roots = connection.offers_roots().then(messages::roots_capability);
    let request = messages::initialize(offer, roots);
    let reply = connection.send(Era::HANDSHAKE, request).await?;
    let result = result_object(&reply, messages::INITIALIZE)?;

    let version = result
        .string("protocolVersion")
        .unwrap_or(offer.version.into());
    if !may_answer_initialize_with(&version) {
        return Err("it answered initialize with a version that has no such request".into());
    }
    if let ServerLink::Http(http) = &connection.link {
        http.session.set_version(&version);
    }

    connection.link.notify(&messages::initialized()).await;
    Ok(ServerHandshake::initialized(result))
}

/// The result of one of our own requests. An error, or a result that is no object, is a refusal.
pub(super) fn result_object(reply: &Reply, method: &str) -> Result<Object, TransportError> {
    if let Reply::Result { body, .. } = reply
        && let Some(result) = Object::new(body)
    {
        return Ok(result);
    }
    Err(TransportError::refused(method, reply))
}
