//! A server at a URL. Its address is decided and logged as a jail's connection is, and resolved
//! once.
//!
//! Unless the config names a transport, Streamable HTTP is tried first, and then HTTP+SSE.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ravenclaws_audit::Ticket;
use ravenclaws_config::{HandshakeMethod, RemoteEndpoint, Transport};
use tokio::time::timeout;

use super::error::is_temporary_status;
use super::handshake::{self, HandshakeOrder};
use super::http::{self, HttpLink};
use super::link::ServerLink;
use super::{
    Connection, QuestionHandler, RestartPolicy, ServerExit, TransportError, Upstream, lifecycle,
};
use crate::egress;

/// How long an HTTP+SSE server may take to name its endpoint.
const ENDPOINT_WAIT: Duration = Duration::from_secs(10);

/// Talks to a server until it is lost or `stop` is ready.
pub(super) async fn connect(
    upstream: &Upstream,
    ticket: &Ticket<RemoteEndpoint>,
    answerer: QuestionHandler,
    stop: impl Future<Output = String>,
) -> ServerExit {
    upstream.state.set_jail("remote", ticket.seq());
    let mut connector = RemoteConnector {
        upstream,
        ticket,
        answerer,
        latest: None,
    };
    let error = tokio::select! {
        biased;
        why = stop => TransportError::from(why),
        Err(error) = connector.try_transports() => error,
    };

    let why = upstream.stderr.redact(&error.why);
    let had_connected = upstream.state.detach();
    if let Some(HttpConnection { connection, link }) = connector.latest {
        connection.tally.flush(ticket);
        connection.close(&why);
        link.end_session().await;
    }

    let next = if error.is_circle() {
        RestartPolicy::Never
    } else if had_connected || error.may_be_temporary() {
        RestartPolicy::AfterBackOff
    } else {
        RestartPolicy::IfItHasWorked
    };
    ServerExit::new(why, next)
}

/// A connection, and the HTTP link under it.
#[derive(Clone)]
struct HttpConnection {
    connection: Arc<Connection>,
    link: Arc<HttpLink>,
}

/// Opens a connection for each transport that is tried.
struct RemoteConnector<'a> {
    upstream: &'a Upstream,
    ticket: &'a Ticket<RemoteEndpoint>,
    answerer: QuestionHandler,
    /// The connection that was opened last, and that must be closed however the attempt ends.
    latest: Option<HttpConnection>,
}

impl RemoteConnector<'_> {
    async fn try_transports(&mut self) -> Result<Infallible, TransportError> {
        let transport = self.ticket.action().transport;
        let client = egress::connect_to_endpoint(self.ticket.by_ref())
            .await
            .map_err(|error| format!("it cannot be reached: {error}"))?;
        if transport == Some(Transport::Sse) {
            return self.talk_over_sse(client, None).await;
        }

        let connection = self.open(client.clone()).connection;
        let order = self.streamable_handshake_order().await;
        let refusal = match handshake::perform(&connection, order).await {
            Ok(handshake) => {
                return lifecycle::run(self.upstream, self.ticket, &connection, handshake).await;
            }
            Err(refusal) => refusal,
        };
        if transport.is_some() || connection.close_reason().is_some() || !may_mean_sse(&refusal) {
            return Err(refusal);
        }
        drop(connection);
        self.talk_over_sse(client, Some(refusal)).await
    }

    fn open(&mut self, client: reqwest::Client) -> HttpConnection {
        let settings = &self.upstream.settings;
        let link = HttpLink::new(client, self.ticket.by_ref(), settings);
        let connection = Connection::new(
            settings,
            ServerLink::Http(link.clone()),
            self.answerer.clone(),
        );
        let opened = HttpConnection { connection, link };
        self.latest = Some(opened.clone());
        opened
    }

    async fn streamable_handshake_order(&self) -> HandshakeOrder {
        let settings = &self.upstream.settings;
        if let Some(method) = settings.handshake_method {
            return method.into();
        }
        if settings.clients.offer().await.handshake_method == Some(HandshakeMethod::Initialize) {
            HandshakeOrder::DiscoverThenInitialize
        } else {
            HandshakeOrder::DiscoverFirst
        }
    }

    /// `streamable_refusal` is how the server refused Streamable HTTP, if that was tried.
    async fn talk_over_sse(
        &mut self,
        client: reqwest::Client,
        streamable_refusal: Option<TransportError>,
    ) -> Result<Infallible, TransportError> {
        let HttpConnection { connection, link } = self.open(client);
        let opening = http::open_single_stream(&link, &connection);
        let Ok(opened) = timeout(ENDPOINT_WAIT, opening).await else {
            return Err("its stream names no endpoint; is its `transport` right?".into());
        };
        let stream = match opened {
            Ok(stream) => stream,
            // Only a server that gave us a stream is taken to speak HTTP+SSE.
            Err(error) if error.status().is_some() => {
                return Err(streamable_refusal.unwrap_or(error));
            }
            Err(error) => return Err(error),
        };

        let talk = async {
            let configured = self.upstream.settings.handshake_method;
            let method = configured.unwrap_or(HandshakeMethod::Initialize);
            let handshake = handshake::perform(&connection, method.into()).await?;
            lifecycle::run(self.upstream, self.ticket, &connection, handshake).await
        };
        tokio::select! {
            error = http::relay_single_stream(stream, &connection) => Err(error),
            outcome = talk => outcome,
        }
    }
}

/// Whether a refusal of Streamable HTTP could come from a server that speaks HTTP+SSE. One that
/// wants credentials, or is down or busy, would refuse that transport too.
fn may_mean_sse(refusal: &TransportError) -> bool {
    let Some(status) = refusal.status() else {
        return true;
    };
    !http::is_auth_refusal(status) && !is_temporary_status(status)
}
