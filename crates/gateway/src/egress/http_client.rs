//! Small requests of our own, such as for a key set or a token.
//!
//! Each request is decided and logged like any other connection, and goes only to an address that
//! was checked. It needs TLS unless it stays on this machine, follows no redirect, and is bounded
//! in time and in the size of its reply.

use std::time::Duration;

use hyper::StatusCode;
use ravenclaws_audit::Recorder;
use ravenclaws_config::http::parse_secure_url;
use ravenclaws_net::NetError;
use ravenclaws_policy::hosts::{Destination, HostPattern, HostRules};
use ravenclaws_protocol::text::truncate;
use reqwest::{Client, RequestBuilder, Response};
use serde_json::Value;
use thiserror::Error;
use url::Url;

use super::{NetworkAccess, admit};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPLY_MIB: usize = 1;
const MAX_REPLY_BYTES: usize = MAX_REPLY_MIB * 1024 * 1024;
const MAX_SHOWN_URL_LENGTH: usize = 200;

/// Makes requests whose replies are JSON, and records their connections under one call or launch.
#[derive(Clone)]
pub struct HttpClient {
    recorder: Recorder,
    network: NetworkAccess,
}

/// A reply of any status.
pub struct JsonReply {
    pub status: StatusCode,
    /// This is null if the reply's body is not JSON.
    pub body: Value,
}

/// Why an [`HttpClient`] got no reply, or not the document that it looked for.
#[derive(Debug, Error)]
pub enum FetchError {
    #[error("{url} is refused: {reason}")]
    InsecureUrl { url: String, reason: &'static str },
    #[error("its URL has no host")]
    NoHost,
    #[error("{url} cannot be reached: {error}")]
    Unreachable { url: String, error: Box<NetError> },
    #[error("{url} answered HTTP {status}")]
    ServerError { url: String, status: StatusCode },
    #[error("its issuer is no URL: {0}")]
    InvalidIssuer(url::ParseError),
    #[error("{issuer} has no OAuth metadata")]
    NoMetadata { issuer: String },
    /// `named` is the JSON of the document's `issuer`.
    #[error("the metadata of {issuer} is for another issuer: {named}")]
    WrongIssuer { issuer: String, named: String },
}

impl HttpClient {
    /// Makes a client that may reach any public host, the origins of the URLs that the user has
    /// `configured`, and each single host that is listed in `granted`.
    pub fn new<'a>(
        recorder: &Recorder,
        configured: impl IntoIterator<Item = &'a Url>,
        granted: &HostRules,
    ) -> Self {
        let configured: Vec<Destination> = configured
            .into_iter()
            .filter_map(Destination::from_url)
            .collect();

        let mut wildcards = vec!["*:*"];
        // A service on this machine may refer us to another port of this machine.
        if configured.iter().any(|to| to.host.is_loopback()) {
            wildcards.push("localhost:*");
        }
        let allowed = wildcards
            .into_iter()
            .filter_map(|pattern| HostPattern::parse(pattern).ok())
            .collect();

        let mut endpoints: Vec<_> = configured.into_iter().map(HostPattern::exactly).collect();
        for pattern in granted.patterns() {
            if pattern.is_single_host() {
                endpoints.push(pattern.clone());
            }
        }

        Self {
            recorder: recorder.clone(),
            network: NetworkAccess::from(HostRules {
                allowed,
                endpoints,
                section: granted.section.clone(),
            }),
        }
    }

    /// Checks `url`, and sends the request that `build` makes for it.
    pub async fn fetch(
        &self,
        url: &str,
        build: impl FnOnce(&Client, Url) -> RequestBuilder,
    ) -> Result<JsonReply, FetchError> {
        let checked_url = parse_secure_url(url).map_err(|reason| FetchError::InsecureUrl {
            url: shown_url(url),
            reason,
        })?;
        let to = Destination::from_url(&checked_url).ok_or(FetchError::NoHost)?;

        let exchange = self.exchange(&to, checked_url, build);
        let error = match tokio::time::timeout(TIMEOUT, exchange).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => error,
            Err(_) => NetError::Failed(format!("it gave no answer in {} s", TIMEOUT.as_secs())),
        };
        Err(FetchError::Unreachable {
            url: shown_url(url),
            error: Box::new(error),
        })
    }

    async fn exchange(
        &self,
        to: &Destination,
        url: Url,
        build: impl FnOnce(&Client, Url) -> RequestBuilder,
    ) -> Result<JsonReply, NetError> {
        let route = admit(&self.recorder, to, &self.network).await?;
        let client = route.http_client(&url)?;

        let request = build(&client, url).header("accept", "application/json");
        let mut response = request.send().await?;
        let body = read_bounded(&mut response).await?;

        Ok(JsonReply {
            status: response.status(),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }

    /// Returns the JSON object at the first of `urls` that has one. A failed request or a server
    /// error ends the search.
    pub async fn first_document(&self, urls: &[String]) -> Result<Option<Value>, FetchError> {
        for url in urls {
            let JsonReply { status, body } = self.fetch(url, |client, url| client.get(url)).await?;
            if status == StatusCode::OK && body.is_object() {
                return Ok(Some(body));
            }
            if status.is_server_error() {
                let url = url.clone();
                return Err(FetchError::ServerError { url, status });
            }
        }
        Ok(None)
    }

    /// Returns an authorization server's metadata, by RFC 8414 or OpenID Connect. The document must
    /// name that same issuer.
    pub async fn issuer_metadata(&self, issuer: &str) -> Result<Value, FetchError> {
        let url = Url::parse(issuer).map_err(FetchError::InvalidIssuer)?;
        let origin = url.origin().ascii_serialization();
        let path = url.path().trim_end_matches('/');

        let mut urls = vec![
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
            format!("{origin}/.well-known/openid-configuration{path}"),
        ];
        if !path.is_empty() {
            urls.push(format!("{origin}{path}/.well-known/openid-configuration"));
        }
        let Some(metadata) = self.first_document(&urls).await? else {
            let issuer = issuer.to_owned();
            return Err(FetchError::NoMetadata { issuer });
        };

        let is_same_issuer = match metadata["issuer"].as_str() {
            // A bare origin is the same with or without its slash.
            Some(named) if path.is_empty() => {
                named.trim_end_matches('/') == issuer.trim_end_matches('/')
            }
            Some(named) => named == issuer,
            None => false,
        };
        if !is_same_issuer {
            return Err(FetchError::WrongIssuer {
                issuer: issuer.to_owned(),
                named: metadata["issuer"].to_string(),
            });
        }
        Ok(metadata)
    }
}

async fn read_bounded(response: &mut Response) -> Result<Vec<u8>, NetError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(NetError::Failed(format!(
                "its reply is larger than {MAX_REPLY_MIB} MiB"
            )));
        }
    }
    Ok(body)
}

/// A URL as an error shows it. The query is left out, because it may hold a secret.
fn shown_url(url: &str) -> String {
    let without_query = url.split('?').next().unwrap_or_default();
    truncate(without_query, MAX_SHOWN_URL_LENGTH).to_owned()
}
