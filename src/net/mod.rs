//! The only dialler. A name is resolved once, each address is checked, and the connection goes to
//! those addresses, so a second lookup can never lead somewhere else.

use std::net::SocketAddr;
use std::time::Duration;

use url::Url;

use crate::model::Decision;
use crate::model::text::with_causes;
use crate::policy::hosts::{Destination, Host, HostRules};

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
        // The URL may hold a token.
        Self::Failed(with_causes(&error.without_url()))
    }
}

/// The addresses of `destination`, if the rules allow it and every one of them.
pub async fn resolve(destination: &Destination, rules: &HostRules) -> Result<Vec<SocketAddr>, NetError> {
    rules.check(destination).map_err(NetError::Denied)?;
    let addresses: Vec<SocketAddr> = match &destination.host {
        Host::Address(address) => return Ok(vec![SocketAddr::new(*address, destination.port)]),
        Host::Name(name) => tokio::net::lookup_host((name.as_str(), destination.port))
            .await
            .map_err(|error| NetError::Failed(format!("cannot resolve {name}: {error}")))?
            .collect(),
    };
    addresses
        .iter()
        .try_for_each(|address| rules.check_address(destination, address.ip()))
        .map_err(NetError::Denied)?;
    Ok(addresses)
}

/// A client for the origin of `url` alone. It follows no redirect, so that the caller checks each hop.
#[allow(clippy::disallowed_methods)]
pub async fn http_client(url: &Url, rules: &HostRules) -> Result<reqwest::Client, NetError> {
    let destination =
        Destination::of(url).ok_or_else(|| NetError::Failed("only http and https URLs can be fetched".into()))?;
    let addresses = resolve(&destination, rules).await?;
    let builder = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(concat!("ravenclaws/", env!("CARGO_PKG_VERSION")))
        .resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses);
    // Plain HTTP needs no roots, and must work on a machine that has none.
    Ok(if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }.build()?)
}
