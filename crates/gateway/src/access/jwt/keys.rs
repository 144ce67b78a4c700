//! Fetches and caches the public keys of an identity provider.
//!
//! Only one fetch runs at a time, and clients cannot make fetches frequent.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header};
use ravenclaws_config::http::JwtConfig;
use ravenclaws_protocol::lock;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex as AsyncMutex;
use url::Url;

use super::lenient;
use crate::egress::{FetchError, HttpClient};

/// Keys of this age are fetched again.
const REFRESH_AGE: Duration = Duration::from_secs(600);
/// While fetching fails, keys are used until they have this age.
const MAX_AGE: Duration = Duration::from_secs(24 * 3600);
/// The least time between fetches, because anyone can send a token that names an unknown key.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);

/// What is used of the provider's discovery document.
#[derive(Default, Deserialize)]
#[serde(default)]
struct DiscoveryDocument {
    #[serde(deserialize_with = "lenient::member")]
    jwks_uri: Option<String>,
}

/// A JSON Web Key Set. Its keys are parsed one by one, so that a key of an unknown kind does not
/// spoil the others.
#[derive(Default, Deserialize)]
#[serde(default)]
struct KeySetDocument {
    #[serde(deserialize_with = "lenient::member")]
    keys: Vec<Value>,
}

/// The members of a JSON Web Key that say which tokens it is for, as the provider spelled them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct KeyParameters {
    #[serde(deserialize_with = "lenient::member")]
    kid: Option<String>,
    #[serde(deserialize_with = "lenient::member")]
    alg: Option<String>,
    #[serde(rename = "use", deserialize_with = "lenient::member")]
    usage: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum KeyFetchError {
    #[error("{0}")]
    Request(FetchError),
    #[error("{0}")]
    NoTicket(String),
    #[error("its metadata has no jwks_uri")]
    NoJwksUri,
    #[error("it publishes no key set")]
    NoKeySet,
}

/// A public key with which the provider's signatures are verified.
pub(super) struct ProviderKey {
    id: Option<String>,
    algorithm: Option<String>,
    pub key: DecodingKey,
}

impl ProviderKey {
    /// Returns `None` for a key of an unknown kind, and for one that must not verify tokens.
    fn parse(json: &Value) -> Option<Self> {
        let jwk = Jwk::deserialize(json).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        let parameters: KeyParameters = lenient::document(json);

        // Anyone could sign with a shared secret that has been published.
        let is_shared_secret = key.family() == AlgorithmFamily::Hmac;
        let is_for_encryption = parameters.usage.as_deref() == Some("enc");
        if is_shared_secret || is_for_encryption {
            return None;
        }

        Some(Self {
            id: parameters.kid,
            algorithm: parameters.alg,
            key,
        })
    }

    /// Whether a token with this header may be verified with this key.
    pub fn matches(&self, header: &Header) -> bool {
        if header.kid.is_some() && self.id != header.kid {
            return false;
        }
        match &self.algorithm {
            Some(algorithm) => json!(header.alg) == *algorithm,
            None => true,
        }
    }
}

struct FetchedKeys {
    keys: Arc<[ProviderKey]>,
    time: Instant,
}

pub(super) struct KeyCache {
    issuer: String,
    /// If the config has none, the issuer's discovery document names it.
    jwks_url: Option<Url>,
    fetched: Mutex<Option<FetchedKeys>>,
    /// When the last attempt to fetch ended. This is locked for as long as an attempt runs.
    last_attempt: Arc<AsyncMutex<Option<Instant>>>,
}

impl KeyCache {
    pub fn new(config: &JwtConfig) -> Self {
        Self {
            issuer: config.issuer.clone(),
            jwks_url: config.jwks_url.clone(),
            fetched: Mutex::default(),
            last_attempt: Arc::default(),
        }
    }

    /// The provider's keys, which are fetched first if they are old or lack `key_id`. Returns
    /// `None` if there are no keys that may still be used.
    pub async fn get(
        self: &Arc<Self>,
        key_id: Option<&str>,
        http_client: impl AsyncFnOnce() -> Result<HttpClient, String>,
    ) -> Option<Arc<[ProviderKey]>> {
        if let Some(keys) = self.cached(REFRESH_AGE, key_id) {
            return Some(keys);
        }

        let mut last_attempt = match Arc::clone(&self.last_attempt).try_lock_owned() {
            Ok(guard) => guard,
            Err(_) => {
                // Another request is fetching. This one waits only if the old keys will not do.
                if let Some(keys) = self.cached(MAX_AGE, key_id) {
                    return Some(keys);
                }
                Arc::clone(&self.last_attempt).lock_owned().await
            }
        };

        if last_attempt.is_none_or(|time| time.elapsed() > MIN_FETCH_INTERVAL) {
            let cache = Arc::clone(self);
            let client = http_client().await;
            // The fetch has a task of its own, so that it finishes even if the client hangs up.
            let fetch = tokio::spawn(async move {
                cache.refresh(client).await;
                *last_attempt = Some(Instant::now());
            });
            let _ = fetch.await;
        }
        self.cached(MAX_AGE, None)
    }

    /// The cached keys, if they are younger than `max_age` and include any `key_id` that is given.
    fn cached(&self, max_age: Duration, key_id: Option<&str>) -> Option<Arc<[ProviderKey]>> {
        let fetched = lock(&self.fetched);
        let FetchedKeys { keys, time } = fetched.as_ref()?;
        if time.elapsed() >= max_age {
            return None;
        }
        if key_id.is_some() && !keys.iter().any(|key| key.id.as_deref() == key_id) {
            return None;
        }
        Some(Arc::clone(keys))
    }

    /// Replaces the cached keys. If new ones cannot be fetched, the old ones stay.
    async fn refresh(&self, client: Result<HttpClient, String>) {
        let keys = match client {
            Ok(client) => self.fetch(&client).await,
            Err(why) => Err(KeyFetchError::NoTicket(why)),
        };
        match keys {
            Ok(keys) => {
                let time = Instant::now();
                *lock(&self.fetched) = Some(FetchedKeys { keys, time });
            }
            Err(why) => {
                let issuer = &self.issuer;
                tracing::warn!("warning: the keys of {issuer} cannot be fetched: {why}");
            }
        }
    }

    async fn fetch(&self, client: &HttpClient) -> Result<Arc<[ProviderKey]>, KeyFetchError> {
        let url = self.key_set_url(client).await?;
        let json = client
            .first_document(&[url])
            .await
            .map_err(KeyFetchError::Request)?;
        let json = json.ok_or(KeyFetchError::NoKeySet)?;

        let key_set: KeySetDocument = lenient::document(&json);
        Ok(key_set.keys.iter().filter_map(ProviderKey::parse).collect())
    }

    async fn key_set_url(&self, client: &HttpClient) -> Result<String, KeyFetchError> {
        if let Some(url) = &self.jwks_url {
            return Ok(url.to_string());
        }

        let json = client
            .issuer_metadata(&self.issuer)
            .await
            .map_err(KeyFetchError::Request)?;
        let discovery: DiscoveryDocument = lenient::document(&json);
        discovery.jwks_uri.ok_or(KeyFetchError::NoJwksUri)
    }
}
