//! The HTTP clients with which one jail's requests are sent on. They are shared by its connections,
//! so that a new connection from the jail need not mean a new handshake with the server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use ravenclaws_net::{CertificateCheck, NetError, Route, TrustedCertificates};
use ravenclaws_policy::requests::HttpRequest;
use ravenclaws_protocol::lock;
use reqwest::Client;
use url::Origin;

use super::JailCertificates;

const MAX_CLIENTS: usize = 64;
/// A client keeps the addresses that its host had, and those may change.
const CLIENT_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct RelayClients {
    trusted: OnceLock<Arc<TrustedCertificates>>,
    clients: Mutex<HashMap<ClientKey, MadeClient>>,
}

#[derive(PartialEq, Eq, Hash)]
struct ClientKey {
    origin: Origin,
    decompresses: bool,
}

struct MadeClient {
    client: Client,
    at: Instant,
}

impl RelayClients {
    /// A client for the origin of `request`, which `route` leads to.
    pub fn get(
        &self,
        request: &HttpRequest,
        route: &Route,
        certificates: &JailCertificates,
        decompresses: bool,
    ) -> Result<Client, NetError> {
        let key = ClientKey {
            origin: request.url.origin(),
            decompresses,
        };
        let mut clients = lock(&self.clients);
        clients.retain(|_, made| made.at.elapsed() < CLIENT_LIFETIME);
        if let Some(made) = clients.get(&key) {
            return Ok(made.client.clone());
        }

        let check = self.check_for(request, certificates);
        let route = route.clone().or_other_localhost();
        let client = route.relay_client(&request.url, check, decompresses)?;
        if clients.len() < MAX_CLIENTS {
            let made = MadeClient {
                client: client.clone(),
                at: Instant::now(),
            };
            clients.insert(key, made);
        }
        Ok(client)
    }

    fn check_for(
        &self,
        request: &HttpRequest,
        certificates: &JailCertificates,
    ) -> CertificateCheck {
        let mut unchecked = certificates.unchecked_hosts.iter();
        if request.url.scheme() == "http" || unchecked.any(|host| host.matches(&request.to)) {
            return CertificateCheck::Off;
        }
        let trusted = self.trusted.get_or_init(|| {
            let named = [certificates.named(), certificates.in_java()].concat();
            Arc::new(TrustedCertificates::new(named))
        });
        CertificateCheck::Against(trusted.clone())
    }
}
