//! A small request of our own, such as for a key set or a token. Its connection is decided and logged like any other.

use std::time::Duration;

use hyper::StatusCode;
use ravenclaws_audit::Recorder;
use ravenclaws_net::NetError;
use ravenclaws_policy::hosts::{Destination, HostPattern, HostRules};
use serde_json::Value;
use url::Url;

const WAIT: Duration = Duration::from_secs(20);
const REPLY_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct HttpClient {
    recorder: Recorder,
    hosts: HostRules,
}

impl HttpClient {
    /// They may go to any public host, to the origins that the user has `named`, and to `more`.
    pub fn new<'a>(
        recorder: &Recorder,
        named: impl IntoIterator<Item = &'a Url>,
        more: &HostRules,
    ) -> Self {
        let named: Vec<_> = named
            .into_iter()
            .filter_map(Destination::from_url)
            .collect();
        // What is on this machine may lead to its other ports.
        let near = named
            .iter()
            .any(|to| to.host.is_loopback())
            .then_some("localhost:*");
        let allowed = ["*:*"]
            .into_iter()
            .chain(near)
            .filter_map(|host| HostPattern::parse(host).ok())
            .collect();
        let endpoints = named
            .into_iter()
            .map(HostPattern::exactly)
            .chain(more.patterns().filter(|it| it.is_single_host()).cloned())
            .collect();
        Self {
            recorder: recorder.clone(),
            hosts: HostRules {
                allowed,
                endpoints,
                section: more.section.clone(),
            },
        }
    }

    /// Follows no redirect. The value is null if the reply is not JSON.
    pub async fn send(
        &self,
        url: &str,
        request: impl FnOnce(&reqwest::Client, Url) -> reqwest::RequestBuilder,
    ) -> Result<(StatusCode, Value), String> {
        let shown =
            ravenclaws_protocol::text::truncate(url.split('?').next().unwrap_or_default(), 200);
        let url = ravenclaws_config::http::parse_secure_url(url)
            .map_err(|why| format!("{shown} is refused: {why}"))?;
        let to = Destination::from_url(&url).ok_or("its URL has no host")?;
        let exchange = async {
            let client = super::admit(&self.recorder, &to, &self.hosts.clone().into())
                .await?
                .http_client(&url)?;
            let (mut response, mut body) = (
                request(&client, url)
                    .header("accept", "application/json")
                    .send()
                    .await?,
                Vec::new(),
            );
            while let Some(chunk) = response.chunk().await? {
                body.extend_from_slice(&chunk);
                if body.len() > REPLY_BYTES {
                    return Err(NetError::Failed(format!(
                        "its reply is larger than {} MiB",
                        REPLY_BYTES >> 20
                    )));
                }
            }
            Ok((
                response.status(),
                serde_json::from_slice(&body).unwrap_or_default(),
            ))
        };
        let outcome = tokio::time::timeout(WAIT, exchange).await;
        let outcome = outcome.unwrap_or_else(|_| {
            Err(NetError::Failed(format!(
                "it gave no answer in {} s",
                WAIT.as_secs()
            )))
        });
        outcome.map_err(|error| format!("{shown} cannot be reached: {error}"))
    }

    /// The first of these addresses that has a JSON object.
    pub async fn first(&self, urls: &[String]) -> Result<Option<Value>, String> {
        for url in urls {
            match self.send(url, |client, url| client.get(url)).await? {
                (StatusCode::OK, document) if document.is_object() => return Ok(Some(document)),
                (status, _) if status.is_server_error() => {
                    return Err(format!("{url} answered HTTP {status}"));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// An authorization server's metadata, by RFC 8414 or OpenID Connect. It must name that same issuer.
    pub async fn metadata_of(&self, issuer: &str) -> Result<Value, String> {
        let url = Url::parse(issuer).map_err(|error| format!("its issuer is no URL: {error}"))?;
        let (origin, path) = (
            url.origin().ascii_serialization(),
            url.path().trim_end_matches('/'),
        );
        let mut urls = ["oauth-authorization-server", "openid-configuration"]
            .map(|it| format!("{origin}/.well-known/{it}{path}"))
            .to_vec();
        urls.extend(
            (!path.is_empty()).then(|| format!("{origin}{path}/.well-known/openid-configuration")),
        );
        let metadata = self
            .first(&urls)
            .await?
            .ok_or_else(|| format!("{issuer} has no OAuth metadata"))?;
        // A bare origin is the same with or without its slash.
        match metadata["issuer"].as_str() {
            Some(named)
                if named == issuer
                    || (path.is_empty()
                        && named.trim_end_matches('/') == issuer.trim_end_matches('/')) =>
            {
                Ok(metadata)
            }
            _ => Err(format!(
                "the metadata of {issuer} is for another issuer: {}",
                metadata["issuer"]
            )),
        }
    }
}
