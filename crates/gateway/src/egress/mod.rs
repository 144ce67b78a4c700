//! The proxy through which a jail reaches the network. Each connection is decided and logged before it is dialled.
//!
//! It is transparent, so programs need no proxy settings. A jail's only name server is ours, which gives each
//! allowed name a stand-in address and looks nothing up. The jail's broker hands every `connect` to
//! [`Egress::serve`], which turns that address back into the name.

mod authority;
mod errand;
mod intercept;
mod names;
mod secret;

use std::net::SocketAddr;
use std::sync::Arc;

pub use authority::certificate_pem;
pub use errand::HttpClient;
use names::Names;
pub use names::{question, resolver_files};
use ravenclaws_audit::{Recorder, TicketRef};
use ravenclaws_net as net;
use ravenclaws_net::{NetError, Route};
use ravenclaws_policy::hosts::{Destination, Host, HostPattern, HostRules};
use ravenclaws_protocol::Decision;
pub use secret::{Scrubber, Secret};
use serde_json::json;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::watch;
use url::Url;

const BUFFER_BYTES: usize = 32 * 1024;

/// What one jail may reach.
#[derive(Clone, Debug, Default)]
pub struct Network {
    pub hosts: HostRules,
    pub secrets: Vec<Secret>,
    pub watch: Option<Arc<dyn Watch>>,
}

/// Has the last word on each connection that the hosts allow.
pub trait Watch: Send + Sync + std::fmt::Debug {
    fn connecting(&self, to: &Destination) -> Result<(), Decision>;
}

impl From<HostRules> for Network {
    fn from(hosts: HostRules) -> Self {
        Self {
            hosts,
            ..Self::default()
        }
    }
}

async fn record(
    recorder: &Recorder,
    to: String,
    refusal: Option<&Decision>,
) -> Result<(), NetError> {
    let details = json!({"to": to, "allowed": refusal.is_none(), "decision": refusal});
    recorder
        .record("connection", &details)
        .await
        .map_err(|error| NetError::Failed(error.to_string()))
}

/// Decides a connection and logs the decision. If that cannot be logged, there is no route.
pub async fn admit(
    recorder: &Recorder,
    to: &Destination,
    network: &Network,
) -> Result<Route, NetError> {
    // Before the name is looked up, which would itself carry data out.
    let watch = network
        .watch
        .as_ref()
        .filter(|_| network.hosts.check(to).is_ok());
    let route = match watch.map_or(Ok(()), |watch| watch.connecting(to)) {
        Ok(()) => net::route(to, &network.hosts).await,
        Err(refusal) => Err(NetError::Denied(refusal)),
    };
    let refusal = if let Err(NetError::Denied(decision)) = &route {
        Some(decision)
    } else {
        None
    };
    record(recorder, to.to_string(), refusal).await?;
    route
}

/// Something that is reached at one URL.
pub trait Endpoint {
    fn url(&self) -> &Url;
}

impl Endpoint for Url {
    fn url(&self) -> &Url {
        self
    }
}

impl Endpoint for ravenclaws_config::RemoteEndpoint {
    fn url(&self) -> &Url {
        &self.url
    }
}

/// An HTTP client for the one endpoint that a ticket names. The connection is recorded like any other.
pub async fn connect_to_endpoint(
    ticket: TicketRef<'_, impl Endpoint>,
) -> Result<reqwest::Client, NetError> {
    let url = ticket.action().url();
    let to =
        Destination::from_url(url).ok_or_else(|| NetError::Failed("its URL has no host".into()))?;
    let granted = HostRules {
        endpoints: vec![HostPattern::exactly(to.clone())],
        ..HostRules::default()
    };
    admit(&ticket, &to, &granted.into()).await?.http_client(url)
}

/// Copies one direction. How a connection ends is between its two ends.
async fn pass_on(from: ReadHalf<'_>, mut to: WriteHalf<'_>) {
    let _ = tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, from), &mut to).await;
    let _ = to.shutdown().await;
}

pub struct Egress {
    network: Network,
    names: Names,
    recorder: Recorder,
    /// Has a receiver for each connection that may still have bytes to send.
    sending: watch::Sender<()>,
    /// Told of each connection that was refused or failed, in words for the result.
    complain: Box<dyn Fn(String) + Send + Sync>,
}

impl Egress {
    pub fn new(
        network: Network,
        recorder: Recorder,
        complain: impl Fn(String) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            names: Names::new(&network.hosts),
            network,
            recorder,
            sending: watch::Sender::new(()),
            complain: Box::new(complain),
        })
    }

    /// Waits until all that the jail has sent has left.
    pub async fn flushed(&self) {
        self.sending.closed().await;
    }

    /// Serves one `connect` of a jailed program. If `accept` is not called, the program finds the connection refused.
    pub async fn serve<F>(self: Arc<Self>, address: SocketAddr, accept: impl FnOnce() -> F)
    where
        F: Future<Output = std::io::Result<TcpStream>>,
    {
        let mut to = Destination::from(address);
        if names::is_name_server(&to) {
            if let Ok(stream) = accept().await {
                let _ = names::serve(stream, &self).await;
            }
            return;
        }
        to.host = self.names.behind(&to.host).unwrap_or(to.host);
        match self.connect(&to, accept).await {
            Err(NetError::Denied(decision)) => self.complain_of(&decision),
            Err(NetError::Failed(why)) => {
                (self.complain)(format!("The connection to {to} failed: {why}."))
            }
            Ok(()) => {}
        }
    }

    fn complain_of(&self, decision: &Decision) {
        (self.complain)(format!(
            "Refused: {}. Fix: {}.",
            decision.reason,
            decision.fix.as_deref().unwrap_or_default()
        ));
    }

    /// Whether the jail may be told an address for `host`. A refusal is logged.
    async fn admits_name(&self, host: &Host) -> bool {
        let Err(refusal) = self.network.hosts.check_name(host) else {
            return true;
        };
        let _ = record(&self.recorder, host.to_string(), Some(&refusal)).await;
        self.complain_of(&refusal);
        false
    }

    async fn connect<F>(&self, to: &Destination, accept: impl FnOnce() -> F) -> Result<(), NetError>
    where
        F: Future<Output = std::io::Result<TcpStream>>,
    {
        let is_sending = self.sending.subscribe();
        let route = admit(&self.recorder, to, &self.network).await?;
        let secrets: Vec<Secret> = self
            .network
            .secrets
            .iter()
            .filter(|secret| secret.is_for(to))
            .cloned()
            .collect();
        // Company proxies often tunnel only TLS, and want plain HTTP as requests.
        if !secrets.is_empty() || (to.port == 80 && net::is_proxied(to)) {
            return intercept::serve(accept().await?, to, &route, secrets).await;
        }
        // The program waits, even on a socket that should not block, until it is accepted. A local service answers
        // at once, and scripts poll for it by connecting. A distant one is dialled afterwards.
        let (mut inside, mut outside) = if to.host.is_loopback() {
            let outside = route.dial().await?;
            (accept().await?, outside)
        } else {
            (accept().await?, route.dial().await?)
        };
        let ((from_inside, to_inside), (from_outside, to_outside)) =
            (inside.split(), outside.split());
        tokio::join!(
            async {
                pass_on(from_inside, to_outside).await;
                drop(is_sending);
            },
            pass_on(from_outside, to_inside)
        );
        Ok(())
    }
}
