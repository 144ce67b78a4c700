//! JWTs from the team's identity provider, checked against the keys that it publishes.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use ravenclaws_config::http::JwtConfig;
use ravenclaws_protocol::text::{hidden_characters, say};
use ravenclaws_protocol::{Principal, lock};
use serde_json::Value;

use super::is_providers_name;
use crate::egress::HttpClient;

/// Keys are fetched again once they are this old, and serve until this old if that fails.
const FRESH: Duration = Duration::from_secs(600);
const USABLE: Duration = Duration::from_secs(24 * 3600);
/// Anyone can send a token that names an unknown key.
const FETCH_GAP: Duration = Duration::from_secs(5);
const CLOCK_SKEW_SECS: u64 = 5;
const NAME_BYTES: usize = 256;
const MAX_GROUPS: usize = 256;

struct Key {
    id: Option<String>,
    algorithm: Option<String>,
    key: DecodingKey,
}

pub struct Provider {
    pub settings: JwtConfig,
    audience: String,
    keys: Mutex<Option<(Arc<Vec<Key>>, Instant)>>,
    last_try: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

pub struct Claimed {
    pub principal: Principal,
    pub issued: Option<SystemTime>,
    pub until: SystemTime,
    pub has_scopes: bool,
}

/// A name with dots in it is tried whole first, since some providers use URLs as names.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims
        .get(name)
        .unwrap_or_else(|| name.split('.').fold(claims, |value, key| &value[key]))
}

fn time(seconds: &Value) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds.as_f64()?).ok()?)
}

fn words(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Null => Some(Vec::new()),
        Value::String(one) => Some(vec![one.clone()]),
        other => serde_json::from_value(other.clone()).ok(),
    }
}

impl Provider {
    pub fn new(settings: &JwtConfig, resource: &str) -> Arc<Self> {
        let audience = settings.audience.clone().unwrap_or(resource.into());
        Arc::new(Self {
            settings: settings.clone(),
            audience,
            keys: Mutex::default(),
            last_try: Default::default(),
        })
    }

    async fn fetch(&self, errands: &HttpClient) -> Result<Vec<Key>, String> {
        let url = match &self.settings.jwks_url {
            Some(url) => url.to_string(),
            None => errands.metadata_of(&self.settings.issuer).await?["jwks_uri"]
                .as_str()
                .ok_or("its metadata has no jwks_uri")?
                .into(),
        };
        let set = errands
            .first(&[url])
            .await?
            .ok_or("it publishes no key set")?;
        // One key of a kind that we do not know must not spoil the others. A shared secret is no public key.
        let key = |jwk: &Value| {
            let key = DecodingKey::from_jwk(&serde_json::from_value(jwk.clone()).ok()?).ok()?;
            let (id, algorithm) = (
                jwk["kid"].as_str().map(String::from),
                jwk["alg"].as_str().map(String::from),
            );
            (key.family() != AlgorithmFamily::Hmac && jwk["use"] != "enc").then_some(Key {
                id,
                algorithm,
                key,
            })
        };
        Ok(set["keys"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(key)
            .collect())
    }

    /// `None` if there are none to be had.
    async fn keys(
        self: &Arc<Self>,
        header: &Header,
        errands: impl AsyncFnOnce() -> Result<HttpClient, String>,
    ) -> Option<Arc<Vec<Key>>> {
        let within = |age| {
            lock(&self.keys)
                .clone()
                .filter(|(_, at)| at.elapsed() < age)
                .map(|(keys, _)| keys)
        };
        let with_its_key = |age| {
            within(age)
                .filter(|keys| header.kid.is_none() || keys.iter().any(|key| key.id == header.kid))
        };
        // One request fetches, and the others wait for that only if they must.
        let mut last_try = match (
            with_its_key(FRESH),
            self.last_try.clone().try_lock_owned(),
            with_its_key(USABLE),
        ) {
            (Some(keys), ..) | (_, Err(_), Some(keys)) => return Some(keys),
            (_, Ok(turn), _) => turn,
            _ => self.last_try.clone().lock_owned().await,
        };
        if last_try.is_none_or(|at| at.elapsed() > FETCH_GAP) {
            // In a task of its own, since the client may hang up.
            let (provider, errands) = (self.clone(), errands().await);
            let _ = tokio::spawn(async move {
                match async { provider.fetch(&errands?).await }.await {
                    Ok(keys) => *lock(&provider.keys) = Some((keys.into(), Instant::now())),
                    Err(why) => say(format!(
                        "warning: the keys of {} cannot be fetched: {why}",
                        provider.settings.issuer
                    )),
                }
                *last_try = Some(Instant::now());
            })
            .await;
        }
        within(USABLE)
    }

    /// `None` if the provider's keys cannot be had, so that nothing is known of the token.
    pub async fn verify(
        self: &Arc<Self>,
        token: &str,
        errands: impl AsyncFnOnce() -> Result<HttpClient, String>,
    ) -> Option<Result<Claimed, &'static str>> {
        let Ok(header) = jsonwebtoken::decode_header(token) else {
            return Some(Err("the token is not a signed JWT"));
        };
        let (keys, mut validation) = (
            self.keys(&header, errands).await?,
            Validation::new(header.alg),
        );
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        (validation.leeway, validation.validate_nbf) = (CLOCK_SKEW_SECS, true);
        let suits = |key: &&Key| {
            (header.kid.is_none() || key.id == header.kid)
                && key
                    .algorithm
                    .as_ref()
                    .is_none_or(|it| serde_json::json!(header.alg) == **it)
        };
        let mut why = "the token is not signed by the identity provider";
        for Key { key, .. } in keys.iter().filter(suits) {
            why = match jsonwebtoken::decode::<Value>(token, key, &validation)
                .map_err(|error| error.into_kind())
            {
                Ok(decoded) => return Some(self.claimed(&decoded.claims)),
                Err(ErrorKind::ExpiredSignature) => "the token has expired",
                Err(ErrorKind::ImmatureSignature) => "the token is not valid yet",
                Err(ErrorKind::InvalidAudience) => "the token is for another audience",
                Err(ErrorKind::InvalidIssuer) => "the token is from another issuer",
                Err(ErrorKind::MissingRequiredClaim(_)) => "the token lacks exp, iss or aud",
                Err(_) => why,
            };
        }
        Some(Err(why))
    }

    fn claimed(&self, claims: &Value) -> Result<Claimed, &'static str> {
        let is_name = |name: &&str| {
            (1..=NAME_BYTES).contains(&name.len())
                && !name.contains('\n')
                && hidden_characters(name).next().is_none()
        };
        let is_free = |name: &&str| is_providers_name(name);
        let name = claim(claims, &self.settings.principal_claim)
            .as_str()
            .filter(is_name)
            .filter(is_free);
        if self.settings.principal_claim == "email"
            && matches!(
                &*claims["email_verified"].to_string(),
                "false" | "\"false\""
            )
        {
            return Err("the token's email is not verified");
        }
        // A rule may deny by group, so a list that is cut short, or kept elsewhere, must not pass for a whole one.
        let is_elsewhere = !claims["_claim_names"][&self.settings.groups_claim].is_null();
        let groups = words(claim(claims, &self.settings.groups_claim))
            .filter(|all| all.len() <= MAX_GROUPS && !is_elsewhere);
        let mut groups = groups.ok_or("the token's groups are not a list of at most 256 names")?;
        groups.sort();
        let scopes = ["scope", "scp"]
            .map(|key| words(&claims[key]).unwrap_or_default().join(" "))
            .join(" ");
        Ok(Claimed {
            principal: Principal::new(
                name.ok_or("the token names no principal that can be used")?,
                groups,
            ),
            issued: time(&claims["iat"]),
            until: time(&claims["exp"]).ok_or("the token's exp is no time")?,
            has_scopes: self
                .settings
                .scopes
                .iter()
                .all(|wanted| scopes.split(' ').any(|scope| scope == wanted)),
        })
    }
}
