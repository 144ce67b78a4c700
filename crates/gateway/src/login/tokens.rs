//! A stored login, and its dealings with the token endpoint.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, SystemTime};

use hyper::StatusCode;
use ravenclaws_protocol::text::truncate;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::form_urlencoded::{Serializer, byte_serialize};

use crate::egress::HttpClient;

pub const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub id: String,
    pub secret: Option<String>,
    /// Whether the secret goes in the form, and not in a header.
    pub posts_secret: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub format: u32,
    pub issuer: String,
    pub token_endpoint: String,
    pub revocation_endpoint: Option<String>,
    pub resource: String,
    pub client: Client,
    /// Those that were asked for.
    pub scopes: BTreeSet<String>,
    pub access_token: String,
    pub refresh_token: Option<String>,
    /// A little before it expires.
    pub stale_at: Option<SystemTime>,
}

/// An OAuth error, in words.
pub fn complaint(status: StatusCode, reply: &Value) -> String {
    let said = [&reply["error"], &reply["error_description"]]
        .map(|part| truncate(part.as_str().unwrap_or_default(), 300));
    format!("it answered HTTP {status} {}", said.join(" "))
        .trim_end()
        .into()
}

impl Login {
    pub fn checked(self) -> io::Result<Self> {
        (self.format == FORMAT)
            .then_some(self)
            .ok_or_else(|| io::Error::other("a newer ravenclaws stored it; upgrade this one"))
    }

    pub fn is_stale(&self) -> bool {
        self.stale_at.is_some_and(|time| time <= SystemTime::now())
    }

    async fn post(
        &self,
        errands: &HttpClient,
        url: &str,
        fields: &[(&str, &str)],
    ) -> Result<(StatusCode, Value), String> {
        let Client {
            id,
            secret,
            posts_secret,
        } = &self.client;
        let in_header = secret.as_ref().filter(|_| !posts_secret);
        let own = [
            ("client_id", Some(id).filter(|_| in_header.is_none())),
            ("client_secret", secret.as_ref().filter(|_| *posts_secret)),
        ];
        let own = own
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?.as_str())));
        let form = Serializer::new(String::new())
            .extend_pairs(fields.iter().copied().chain(own))
            .finish();
        let encoded = |text: &String| byte_serialize(text.as_bytes()).collect::<String>();
        let request = |client: &reqwest::Client, url| {
            let request = client
                .post(url)
                .header("content-type", "application/x-www-form-urlencoded")
                .body(form);
            in_header.into_iter().fold(request, |request, secret| {
                request.basic_auth(encoded(id), Some(encoded(secret)))
            })
        };
        errands.send(url, request).await
    }

    /// The inner error is a refusal of the grant itself.
    pub async fn exchange(
        &self,
        errands: &HttpClient,
        grant: &[(&str, &str)],
    ) -> Result<Result<Self, String>, String> {
        let (status, reply) = self
            .post(
                errands,
                &self.token_endpoint,
                &[grant, &[("resource", &self.resource)]].concat(),
            )
            .await?;
        let is_bearer = reply["token_type"]
            .as_str()
            .is_none_or(|kind| kind.eq_ignore_ascii_case("bearer"));
        let token = reply["access_token"]
            .as_str()
            .filter(|it| !it.is_empty() && it.bytes().all(|c| c.is_ascii_graphic()));
        let Some(token) = token.filter(|_| status.is_success() && is_bearer) else {
            let secrets = grant
                .iter()
                .map(|(_, value)| *value)
                .skip(1)
                .chain(self.client.secret.as_deref());
            let why = ravenclaws_policy::redact::Redactor::new(secrets.map(String::from).collect())
                .redact_text(&complaint(status, &reply))
                .into_owned();
            let is_final = matches!(
                reply["error"].as_str(),
                Some("invalid_grant" | "invalid_client" | "unauthorized_client")
            );
            return if is_final { Ok(Err(why)) } else { Err(why) };
        };
        let life = reply["expires_in"]
            .as_u64()
            .or_else(|| reply["expires_in"].as_str()?.parse().ok());
        Ok(Ok(Self {
            access_token: token.into(),
            refresh_token: reply["refresh_token"]
                .as_str()
                .map(String::from)
                .or(self.refresh_token.clone()),
            stale_at: life.and_then(|secs| {
                SystemTime::now().checked_add(Duration::from_secs(secs - (secs / 10).min(60)))
            }),
            ..self.clone()
        }))
    }

    /// Only a refusal ends a login: an outage does not.
    pub async fn refreshed(self, errands: &HttpClient) -> Result<Self, String> {
        let grant = [
            ("grant_type", "refresh_token"),
            (
                "refresh_token",
                self.refresh_token.as_deref().unwrap_or_default(),
            ),
        ];
        Ok(self.exchange(errands, &grant).await?.unwrap_or(Self {
            refresh_token: None,
            ..self
        }))
    }

    pub async fn revoke(&self, errands: &HttpClient) -> bool {
        let Some(url) = &self.revocation_endpoint else {
            return false;
        };
        let token = self.refresh_token.as_ref().unwrap_or(&self.access_token);
        self.post(errands, url, &[("token", token)])
            .await
            .is_ok_and(|(status, _)| status.is_success())
    }
}
