//! A server at a URL. Its address is decided and logged as a jail's connection is, and resolved once.

use std::sync::Arc;
use std::time::Duration;

use ravenclaws_audit::Ticket;
use ravenclaws_config::{HandshakeMethod, RemoteEndpoint, Transport};
use ravenclaws_protocol::lock;
use serde_json::json;
use tokio::time::timeout;

use super::connection::{Connection, Link, Lost};
use super::http::Http;
use super::streams::relay_events;
use super::{Answerer, Ended, Next, Upstream};
use crate::egress;

/// How long an HTTP+SSE server may take to name its endpoint.
const ENDPOINT_WAIT: Duration = Duration::from_secs(10);

impl Upstream {
    /// Talks to the server until it is lost or `stop` is ready.
    pub async fn connect(
        &self,
        ticket: &Ticket<RemoteEndpoint>,
        answerer: Answerer,
        stop: impl Future<Output = String>,
    ) -> Ended {
        *lock(&self.jail) = json!({"kind": "remote", "launch": ticket.seq()}).to_string();
        let mut opened = None;
        let outcome = tokio::select! {
            biased;
            why = stop => Err(why.into()),
            outcome = self.try_transports(ticket, answerer, &mut opened) => outcome,
        };
        let Err(lost) = outcome;
        let (why, had_connected) = (
            self.noise.screened(&lost.why),
            lock(&self.connection).take().is_some(),
        );
        if let Some((connection, http)) = opened {
            connection.incoming.record_tally(ticket);
            connection.close(&why);
            http.end_session().await;
        }
        Ended::new(
            why,
            if had_connected || lost.may_pass() {
                Next::Restart
            } else {
                Next::RestartIfItWorked
            },
        )
    }

    async fn try_transports(
        &self,
        ticket: &Ticket<RemoteEndpoint>,
        answerer: Answerer,
        opened: &mut Option<(Arc<Connection>, Arc<Http>)>,
    ) -> Result<std::convert::Infallible, Lost> {
        let remote = ticket.action();
        let client = egress::connect_to_endpoint(ticket.by_ref())
            .await
            .map_err(|error| format!("it cannot be reached: {error}"))?;
        let mut open = || {
            let http = Http::new(client.clone(), remote, &self.terms, ticket);
            opened
                .insert((
                    Connection::new(&self.terms, Link::Http(http.clone()), answerer.clone()),
                    http,
                ))
                .clone()
        };
        let mut refusal = None;
        if remote.transport != Some(Transport::Sse) {
            let (connection, _) = open();
            let prefers_older = self.terms.opening.is_none()
                && self.terms.audience.offer().await.opening == Some(HandshakeMethod::Initialize);
            match self
                .greet(
                    &connection,
                    self.terms.opening.unwrap_or(HandshakeMethod::Discover),
                    prefers_older,
                )
                .await
            {
                Ok(greeting) => return self.converse(ticket, &connection, greeting).await,
                Err(lost) if remote.transport.is_some() || connection.why_closed().is_some() => {
                    return Err(lost);
                }
                Err(
                    lost @ Lost {
                        status: Some(401 | 403 | 429 | 500..),
                        ..
                    },
                ) => return Err(lost),
                Err(lost) => refusal = Some(lost),
            }
        }
        let (connection, http) = open();
        let stream = timeout(ENDPOINT_WAIT, http.open_events(&connection)).await;
        let stream = stream.unwrap_or_else(|_| {
            Err("its stream names no endpoint; is its `transport` right?".into())
        });
        // Only a server that gave us a stream is taken to speak HTTP+SSE.
        let stream =
            stream.map_err(|lost| refusal.filter(|_| lost.status.is_some()).unwrap_or(lost))?;
        let talk = async {
            let greeting = self
                .greet(
                    &connection,
                    self.terms.opening.unwrap_or(HandshakeMethod::Initialize),
                    false,
                )
                .await?;
            self.converse(ticket, &connection, greeting).await
        };
        tokio::select! {
            lost = relay_events(stream, &connection) => Err(lost),
            outcome = talk => outcome,
        }
    }
}
