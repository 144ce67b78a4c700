//! Checks a destination against the host rules, and connects to it.
//!
//! A connection needs a [`Route`], and only a passed check makes one. Whatever the rules allow, no
//! route leads to our own listeners or to the state store.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use ravenclaws_policy::hosts::{Destination, Host, HostRules};
use ravenclaws_protocol::text::with_causes;
use ravenclaws_protocol::{Check, Decision};
use reqwest::{Client, ClientBuilder, redirect, retry};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use url::Url;

use crate::{CertificateCheck, listen, outer_proxy, store};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A local service answers at once. A jail's private listener never does.
const LOCAL_CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const NO_CONNECTION: &str = "it took no connection in time. If a jailed program listens there, it takes only its own \
     run's connections, unless its listen_ports has that port";
pub(crate) const USER_AGENT: &str = concat!("ravenclaws/", env!("CARGO_PKG_VERSION"));

/// Why a connection was not made.
#[derive(Debug, thiserror::Error)]
pub enum NetError {
    /// The policy forbids the destination.
    #[error("{0}")]
    Denied(Decision),
    /// The destination is allowed, but could not be reached.
    #[error("{0}")]
    Failed(String),
}

impl From<reqwest::Error> for NetError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_connect() && error.is_timeout() {
            let destination = error.url().and_then(Destination::from_url);
            return timed_out(destination.is_some_and(|it| it.host.is_loopback()));
        }
        // The URL is left out because it may hold a token.
        Self::Failed(with_causes(&error.without_url()))
    }
}

fn timed_out(is_local: bool) -> NetError {
    if is_local {
        return NetError::Failed(NO_CONNECTION.into());
    }
    let secs = CONNECT_TIMEOUT.as_secs();
    NetError::Failed(format!("it took no connection in {secs} s"))
}

impl From<io::Error> for NetError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// An allowed destination with its checked addresses. Only [`route`] makes one.
#[derive(Clone)]
pub struct Route {
    destination: Destination,
    /// Empty if only the outer proxy can resolve the name.
    addresses: Vec<SocketAddr>,
}

/// Checks `destination` and every address that it resolves to.
pub async fn route(destination: &Destination, rules: &HostRules) -> Result<Route, NetError> {
    rules.check(destination).map_err(NetError::Denied)?;

    let addresses = resolve(destination).await?;
    for address in &addresses {
        rules
            .check_address(destination, address.ip())
            .map_err(NetError::Denied)?;
    }
    check_not_ours(destination, &addresses).map_err(NetError::Denied)?;

    Ok(Route {
        destination: destination.clone(),
        addresses,
    })
}

async fn resolve(destination: &Destination) -> Result<Vec<SocketAddr>, NetError> {
    let name = match &destination.host {
        Host::Address(address) => return Ok(vec![SocketAddr::new(*address, destination.port)]),
        Host::Name(name) => name,
    };
    match lookup_host((name.as_str(), destination.port)).await {
        Ok(addresses) => Ok(addresses.collect()),
        // Behind a company's proxy, often only the proxy can resolve outside names.
        Err(_) if outer_proxy::is_proxied(destination) => Ok(Vec::new()),
        Err(error) => Err(NetError::Failed(format!("cannot resolve {name}: {error}"))),
    }
}

/// Refuses the addresses of ravenclaws' own services, which no setting can allow.
fn check_not_ours(destination: &Destination, addresses: &[SocketAddr]) -> Result<(), Decision> {
    if addresses.iter().any(listen::is_own_listener) {
        let reason = format!(
            "{destination} is this instance's own address, so a connection would go round in a circle"
        );
        let advice = "no setting allows this; name another address";
        return Err(Decision::deny(Check::Http, reason, advice));
    }
    if addresses.iter().any(listen::is_protected_listener) {
        let reason = format!("{destination} is a page of ravenclaws' own, which no tool may reach");
        let advice = "no setting allows this; ask the user";
        return Err(Decision::deny(Check::Console, reason, advice));
    }
    if addresses.iter().any(store::is_store) {
        let reason = format!("{destination} is ravenclaws' own state store");
        let advice = "no setting allows this; use another server";
        return Err(Decision::deny(Check::State, reason, advice));
    }
    Ok(())
}

#[allow(clippy::disallowed_methods)]
impl Route {
    /// Opens a TCP connection, through the outer proxy if one applies.
    pub async fn dial(&self) -> Result<TcpStream, NetError> {
        let Ok(connected) = timeout(self.connect_timeout(), self.connect()).await else {
            return Err(timed_out(self.destination.host.is_loopback()));
        };
        let stream = connected?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    fn connect_timeout(&self) -> Duration {
        if self.destination.host.is_loopback() {
            LOCAL_CONNECT_TIMEOUT
        } else {
            CONNECT_TIMEOUT
        }
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        match outer_proxy::proxy_for(&self.destination) {
            Some(proxy) => outer_proxy::tunnel(&proxy, &self.destination).await,
            None => TcpStream::connect(self.addresses.as_slice()).await,
        }
    }

    /// Makes an HTTP client for `url`, which must lie at this route's destination.
    ///
    /// The client follows no redirect, so that the caller checks each hop.
    pub fn http_client(&self, url: &Url) -> Result<Client, NetError> {
        let mut builder = self.client_builder(url)?.user_agent(USER_AGENT);
        // Plain HTTP needs no root certificates, and must work on a machine that has none.
        if url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        Ok(builder.build()?)
    }

    /// Like [`Self::http_client`], for passing on a jailed program's requests. Unless it
    /// `decompresses`, replies come as the server sent them.
    pub fn relay_client(
        &self,
        url: &Url,
        check: CertificateCheck,
        decompresses: bool,
    ) -> Result<Client, NetError> {
        let tls = check.into_config().map_err(io::Error::other)?;
        let builder = self.client_builder(url)?.gzip(decompresses);
        Ok(builder.tls_backend_preconfigured(tls).build()?)
    }

    /// Lets a route to one of `localhost`'s addresses try the other too. A program that is accepted
    /// before the server is dialled cannot do that by itself.
    pub fn or_other_localhost(mut self) -> Self {
        if !self.destination.host.is_localhost() {
            return self;
        }
        for ip in [IpAddr::V4(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            let address = SocketAddr::new(ip, self.destination.port);
            if !self.addresses.contains(&address)
                && check_not_ours(&self.destination, &[address]).is_ok()
            {
                self.addresses.push(address);
            }
        }
        self
    }

    fn client_builder(&self, url: &Url) -> Result<ClientBuilder, NetError> {
        let builder = Client::builder()
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            .connect_timeout(self.connect_timeout())
            .resolve_to_addrs(url.host_str().unwrap_or_default(), &self.addresses);

        Ok(match outer_proxy::proxy_for(&self.destination) {
            Some(proxy) => builder.proxy(outer_proxy::to_reqwest(&proxy)?),
            None => builder.no_proxy(),
        })
    }
}
