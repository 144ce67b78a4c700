//! The way out to the network, for jails and for our own requests.
//!
//! Every connection passes [`admit`], which decides it and logs the decision before it is dialled.
//!
//! The proxy for jails is transparent, so programs need no proxy settings. A jail's only name
//! server is ours, which gives each allowed name a stand-in address and looks nothing up. The
//! jail's broker hands every `connect` to [`Egress::serve`], which turns that address back into the
//! name.

mod authority;
mod dns;
mod http_client;
mod intercept;
mod names;
mod proxy;
mod secret;

use std::fmt::Debug;
use std::sync::Arc;

pub use authority::certificate_pem;
pub use dns::parse_dns_question;
pub use http_client::{FetchError, HttpClient, JsonReply};
pub use names::resolver_files;
pub use proxy::Egress;
use ravenclaws_audit::record::{ConnectionRecord, Record};
use ravenclaws_audit::{Recorder, TicketRef};
use ravenclaws_config::RemoteEndpoint;
use ravenclaws_net as net;
use ravenclaws_net::{NetError, Route};
use ravenclaws_policy::hosts::{Destination, HostPattern, HostRules};
use ravenclaws_protocol::Decision;
pub use secret::{ProxiedSecret, Scrubber};
use url::Url;

/// What one jail or one request may reach, and the secrets that are added on the way.
#[derive(Clone, Debug, Default)]
pub struct NetworkAccess {
    pub hosts: HostRules,
    pub secrets: Vec<ProxiedSecret>,
    pub guard: Option<Arc<dyn ConnectionGuard>>,
}

/// A further check on each connection that the host rules allow.
pub trait ConnectionGuard: Send + Sync + Debug {
    /// Returns the denial, if the connection must not be made.
    fn connecting(&self, to: &Destination) -> Result<(), Decision>;
}

impl From<HostRules> for NetworkAccess {
    fn from(hosts: HostRules) -> Self {
        Self {
            hosts,
            ..Self::default()
        }
    }
}

/// Decides a connection and logs the decision. If the decision cannot be logged, there is no route.
pub async fn admit(
    recorder: &Recorder,
    to: &Destination,
    network: &NetworkAccess,
) -> Result<Route, NetError> {
    let route = decide(to, network).await;

    let denial = match &route {
        Err(NetError::Denied(decision)) => Some(decision),
        Ok(_) | Err(NetError::Failed(_)) => None,
    };
    record_connection(recorder, to.to_string(), denial).await?;

    route
}

async fn decide(to: &Destination, network: &NetworkAccess) -> Result<Route, NetError> {
    // The guard is asked before the name is looked up, because a lookup itself carries data out.
    if let Some(guard) = &network.guard
        && network.hosts.check(to).is_ok()
    {
        guard.connecting(to).map_err(NetError::Denied)?;
    }
    net::route(to, &network.hosts).await
}

async fn record_connection(
    recorder: &Recorder,
    to: String,
    denial: Option<&Decision>,
) -> Result<(), NetError> {
    let record = Record::Connection(ConnectionRecord {
        to,
        allowed: denial.is_none(),
        decision: denial.cloned(),
    });
    recorder
        .record(&record)
        .await
        .map_err(|error| NetError::Failed(error.to_string()))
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

impl Endpoint for RemoteEndpoint {
    fn url(&self) -> &Url {
        &self.url
    }
}

/// Returns an HTTP client for the one endpoint that a ticket names. The connection is recorded like
/// any other.
pub async fn connect_to_endpoint(
    ticket: TicketRef<'_, impl Endpoint>,
) -> Result<reqwest::Client, NetError> {
    let url = ticket.action().url();
    let Some(to) = Destination::from_url(url) else {
        return Err(NetError::Failed("its URL has no host".into()));
    };

    let only_endpoint = NetworkAccess::from(HostRules {
        endpoints: vec![HostPattern::exactly(to.clone())],
        ..HostRules::default()
    });
    let route = admit(&ticket, &to, &only_endpoint).await?;
    route.http_client(url)
}
