//! The only dialler. A name is resolved once, each address is checked, and the connection goes to
//! those addresses, so a second lookup can never lead somewhere else.

mod listen;
mod outer;
pub mod site;
mod store;
mod tls;

use std::net::SocketAddr;
use std::time::Duration;

pub use listen::{listen, listen_apart, owner_of};
pub use outer::is_proxied;
use ravenclaws_policy::hosts::{Destination, Host, HostRules};
use ravenclaws_protocol::text::with_causes;
use ravenclaws_protocol::{Check, Decision};
pub use store::connect_to_store;
pub use tls::Certificate;
use tokio::net::TcpStream;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum NetError {
    #[error("{0}")]
    Denied(Decision),
    #[error("{0}")]
    Failed(String),
}

impl From<reqwest::Error> for NetError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_connect() && error.is_timeout() {
            return Self::Failed(format!(
                "it took no connection in {} s",
                CONNECT_TIMEOUT.as_secs()
            ));
        }
        // The URL may hold a token.
        Self::Failed(with_causes(&error.without_url()))
    }
}

impl From<std::io::Error> for NetError {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// An allowed destination, and the way there. Only [`route`] makes one.
#[derive(Clone)]
pub struct Route {
    destination: Destination,
    addresses: Vec<SocketAddr>,
}

/// Checks `destination` and every address that it resolves to.
pub async fn route(destination: &Destination, rules: &HostRules) -> Result<Route, NetError> {
    rules.check(destination).map_err(NetError::Denied)?;
    let addresses: Vec<SocketAddr> = match &destination.host {
        Host::Address(address) => vec![SocketAddr::new(*address, destination.port)],
        Host::Name(name) => {
            match tokio::net::lookup_host((name.as_str(), destination.port)).await {
                Ok(found) => found.collect(),
                // Behind a company's proxy, often only the proxy can resolve outside names.
                Err(_) if is_proxied(destination) => Vec::new(),
                Err(error) => {
                    return Err(NetError::Failed(format!("cannot resolve {name}: {error}")));
                }
            }
        }
    };
    addresses
        .iter()
        .try_for_each(|address| rules.check_address(destination, address.ip()))
        .map_err(NetError::Denied)?;
    if addresses.iter().any(listen::is_own) {
        let reason = format!(
            "{destination} is this instance's own address, so a connection would go round in a circle"
        );
        return Err(NetError::Denied(Decision::deny(
            Check::Http,
            reason,
            "no setting allows this; name another address",
        )));
    }
    if addresses.iter().any(listen::is_apart) {
        let reason = format!("{destination} is a page of ravenclaws' own, which no tool may reach");
        return Err(NetError::Denied(Decision::deny(
            Check::Console,
            reason,
            "no setting allows this; ask the user",
        )));
    }
    if addresses.iter().any(store::is_store) {
        let reason = format!("{destination} is ravenclaws' own state store");
        return Err(NetError::Denied(Decision::deny(
            Check::State,
            reason,
            "no setting allows this; use another server",
        )));
    }
    Ok(Route {
        destination: destination.clone(),
        addresses,
    })
}

#[allow(clippy::disallowed_methods)]
impl Route {
    pub async fn dial(&self) -> Result<TcpStream, NetError> {
        let dialled = async {
            match outer::proxy_for(&self.destination) {
                Some(proxy) => outer::tunnel(&proxy, &self.destination).await,
                None => TcpStream::connect(&self.addresses[..]).await,
            }
        };
        let stream = tokio::time::timeout(CONNECT_TIMEOUT, dialled)
            .await
            .map_err(std::io::Error::from)??;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// A client for `url`, which must lie at this destination. It follows no redirect, so that the caller checks each hop.
    pub fn http_client(&self, url: &Url) -> Result<reqwest::Client, NetError> {
        let builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(concat!("ravenclaws/", env!("CARGO_PKG_VERSION")))
            .resolve_to_addrs(url.host_str().unwrap_or_default(), &self.addresses);
        let builder = match outer::proxy_for(&self.destination) {
            Some(proxy) => builder.proxy(outer::for_client(&proxy)?),
            None => builder.no_proxy(),
        };
        // Plain HTTP needs no roots, and must work on a machine that has none.
        Ok(if url.scheme() == "http" {
            builder.tls_certs_only([])
        } else {
            builder
        }
        .build()?)
    }
}
