//! How an address is served. Off loopback there are always credentials, and TLS of our own or of a
//! proxy.

use std::net::SocketAddr;

use ravenclaws_config::ConfigError;
use ravenclaws_config::http::HttpConfig;
use ravenclaws_net::ServerCertificate;

use super::auth::Authenticator;

/// The URLs of an address, and the credentials and the certificate with which it is served.
pub struct HttpExposure {
    /// The URL of `/mcp` at the address itself.
    pub local_url: String,
    /// The URL of `/mcp` that clients use, if the address takes credentials.
    pub public_url: Option<String>,
    pub(super) authenticator: Option<Authenticator>,
    pub(super) certificate: Option<ServerCertificate>,
}

impl HttpExposure {
    /// Checks that `address` may be served with this config. Call this before listening there.
    pub fn check(address: SocketAddr, config: Option<&HttpConfig>) -> Result<(), ConfigError> {
        let not_served = |why| ConfigError(format!("{address} is not served: {why}"));
        let default = HttpConfig::default();
        let config = config.unwrap_or(&default);

        let has_tls = config.tls.is_some() || config.is_behind_proxy;
        if !address.ip().is_loopback() && !has_tls {
            return Err(not_served(
                "off loopback it needs TLS: set [http] tls = { certificate, key }, \
                 or behind_proxy = true if a proxy provides it",
            ));
        }

        let needs_public_url = config.is_behind_proxy || address.ip().is_unspecified();
        if needs_public_url && config.public_url.is_none() {
            return Err(not_served(
                "clients need to be told its address: set [http] public_url",
            ));
        }
        Ok(())
    }

    /// The exposure of an address that has been bound. With a `config`, it takes credentials.
    pub fn new(address: SocketAddr, config: Option<&HttpConfig>) -> Result<Self, ConfigError> {
        let certificate = match config.and_then(|config| config.tls.as_ref()) {
            Some(tls) => Some(ServerCertificate::open(tls).map_err(ConfigError)?),
            None => None,
        };
        let local_origin = match certificate {
            Some(_) => format!("https://{address}"),
            None => format!("http://{address}"),
        };

        let authenticator = config.map(|config| {
            let origin = config.public_url.as_ref().unwrap_or(&local_origin);
            Authenticator::new(config.clone(), origin.clone())
        });
        Ok(Self {
            local_url: format!("{local_origin}/mcp"),
            public_url: authenticator.as_ref().map(|auth| auth.resource.clone()),
            authenticator,
            certificate,
        })
    }
}
