//! The way out to the network, for jails and for our own requests.
//!
//! Every connection passes [`admit`], which decides it and logs the decision before it is dialled.
//!
//! The proxy for jails is transparent, so programs need no proxy settings. A jail's only name
//! server is ours, which gives each allowed name a stand-in address and looks nothing up. The
//! jail's broker hands every `connect` to [`Egress::serve`], which turns that address back into the
//! name.
//!
//! A connection that needs it is inspected: `intercept` reads its requests, and each goes through an
//! `exchange`, which decides it, asks about it, records it, and adds the user's credentials.

mod authority;
mod body;
mod certificates;
mod checkouts;
mod clients;
mod contents;
mod dns;
mod exchange;
mod helper;
mod http_client;
mod intercept;
mod login;
mod loopback;
mod names;
mod opening;
mod proxy;
mod questions;
mod secret;
mod ssh;
mod supervision;

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

pub use certificates::JailCertificates;
pub use dns::parse_dns_question;
pub use http_client::{FetchError, HttpClient, JsonReply};
pub use login::{Authorization, Login, LoginScope};
pub use loopback::{HelperLink, Loopbacks, RunAccess};
pub use names::resolver_files;
pub use proxy::Egress;
use ravenclaws_audit::record::{ConnectionRecord, Record};
use ravenclaws_audit::{Recorder, TicketRef};
use ravenclaws_config::RemoteEndpoint;
use ravenclaws_net as net;
use ravenclaws_net::{NetError, Route};
use ravenclaws_policy::hosts::{Destination, HostPattern, HostRules};
use ravenclaws_policy::requests::RequestPolicy;
use ravenclaws_protocol::Decision;
pub use secret::{ProxiedSecret, Scrubber, SecretValue};
pub use ssh::{SshRemote, SshRepository, SshSession};
pub use supervision::{
    Announce, CheckoutReview, CredentialHelper, QuestionSubject, RequestAsker, RequestQuestion,
    UserPrograms,
};
use url::Url;

/// What one jail or one request may reach, and the credentials that are added on the way.
#[derive(Clone, Debug, Default)]
pub struct NetworkAccess {
    pub hosts: HostRules,
    pub requests: RequestPolicy,
    pub secrets: Vec<ProxiedSecret>,
    pub logins: Vec<Login>,
    pub ssh_remotes: Vec<SshRemote>,
    /// The project's git folder.
    pub repository: Option<PathBuf>,
    pub certificates: JailCertificates,
    pub guard: Option<Arc<dyn ConnectionGuard>>,
    /// Without one, a request that would ask is refused.
    pub asker: Option<Arc<dyn RequestAsker>>,
    pub user_programs: Option<Arc<dyn UserPrograms>>,
    /// Present for a command or a fetch, which reach the listeners of their run.
    pub run: Option<RunAccess>,
}

impl NetworkAccess {
    /// The allowed hosts, and those at which only the project's sources may be reached.
    pub fn resolvable_hosts(&self) -> HostRules {
        let mut hosts = self.hosts.clone();
        for source in &self.requests.sources {
            let pattern = HostPattern::exactly(source.to.clone());
            let is_new = !hosts.endpoints.contains(&pattern);
            let is_needed = source.is_recorded || hosts.check(&source.to).is_err();
            if source.is_granted && is_needed && is_new {
                hosts.endpoints.push(pattern);
            }
        }
        hosts
    }

    /// The URLs that may be reached with no question, although their hosts are not allowed.
    pub fn recorded_sources(&self) -> Vec<&str> {
        let mut urls = Vec::new();
        for source in &self.requests.sources {
            if source.is_granted && source.is_recorded && self.hosts.check(&source.to).is_err() {
                urls.push(source.url.as_str());
            }
        }
        urls
    }

    /// The stricter of `decision` and what data flow says about writing to a host.
    fn with_data_flow(&self, decision: Decision, to: &Destination) -> Decision {
        let objection = self.guard.as_ref().and_then(|guard| guard.writing(to));
        match objection {
            Some(objection) if objection.effect > decision.effect => objection,
            _ => decision,
        }
    }

    pub fn reaches_any_host(&self) -> bool {
        let mut sources = self.requests.sources.iter();
        self.hosts.patterns().next().is_some()
            || sources.any(|source| source.is_granted)
            || !self.ssh_remotes.is_empty()
    }
}

/// A further check on each connection that the host rules allow.
pub trait ConnectionGuard: Send + Sync + Debug {
    /// Returns the denial, if the connection must not be made.
    fn connecting(&self, to: &Destination) -> Result<(), Decision>;

    /// The question or the denial, if any, for an inspected request that does more than read.
    fn writing(&self, to: &Destination) -> Option<Decision>;

    /// The call has ended, and its processes go on.
    fn outlast_call(&self);

    /// Another call of the run has reached one of this call's sockets.
    fn note_visit(&self);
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

/// Logs a connection. It is allowed unless there is a `denial`.
pub async fn record_connection(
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
