//! How an app says what it is called, and where its authorization codes may be sent.
//!
//! An app either registers, and gets a `client_id` in which its registration is encoded, or uses
//! the URL of its own metadata document as its `client_id`. Anyone can make up either, so neither
//! gives any access.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hyper::{Response, StatusCode};
use ravenclaws_config::http::parse_secure_url;
use ravenclaws_protocol::text::truncate;
use serde::{Deserialize, Serialize};
use url::Url;

use super::error::{OAuthError, OAuthErrorCode};
use super::{CLIENT_AUTH_METHOD, CODE_RESPONSE_TYPE, GRANT_TYPES, json_response, to_json};
use crate::front::http::auth::http_client;
use crate::instance::Instance;

pub(super) const MAX_CLIENT_ID_BYTES: usize = 2048;
const MAX_CLIENT_NAME_BYTES: usize = 100;
/// Starts a `client_id` that holds a registration.
const REGISTERED_ID_PREFIX: &str = "app.";
/// These do something in the browser itself, so none of them can be a native app's own scheme.
const BROWSER_SCHEMES: [&str; 8] = [
    "http",
    "https",
    "javascript",
    "data",
    "vbscript",
    "file",
    "blob",
    "about",
];

/// What an app says of itself: the members that we use of a registration request of RFC 7591.
#[derive(Serialize, Deserialize)]
pub(super) struct App {
    #[serde(default)]
    pub client_name: String,
    redirect_uris: Vec<String>,
}

#[derive(Serialize)]
struct RegistrationResponse<'a> {
    client_id: &'a str,
    client_name: &'a str,
    redirect_uris: &'a [String],
    response_types: &'a [&'a str],
    grant_types: &'a [&'a str],
    token_endpoint_auth_method: &'a str,
}

/// The document that an app publishes at the URL that is its `client_id`.
#[derive(Deserialize)]
struct ClientMetadataDocument {
    client_id: String,
    #[serde(flatten)]
    app: App,
}

impl App {
    /// The registration that `client_id` holds, if it holds one.
    pub fn from_client_id(client_id: &str) -> Option<Self> {
        let encoded = client_id.strip_prefix(REGISTERED_ID_PREFIX)?;
        let json = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?;
        serde_json::from_slice(&json).ok()
    }

    fn to_client_id(&self) -> String {
        let encoded = BASE64_URL_SAFE_NO_PAD.encode(to_json(self));
        format!("{REGISTERED_ID_PREFIX}{encoded}")
    }

    /// Fetches the metadata document whose URL is `client_id`. It must name that same `client_id`.
    pub async fn fetch(instance: &Instance, client_id: &str) -> Result<Self, OAuthError> {
        let invalid_client = |why: String| OAuthError::new(OAuthErrorCode::InvalidClient, why);
        let client = http_client(instance, &[]).await.map_err(invalid_client)?;
        let urls = [client_id.to_owned()];
        let json = client
            .first_document(&urls)
            .await
            .map_err(|error| invalid_client(error.to_string()))?;

        if let Some(json) = json
            && let Ok(document) = serde_json::from_value::<ClientMetadataDocument>(json)
            && document.client_id == client_id
        {
            return Ok(document.app);
        }
        let why = "the app's client_id is not its metadata document";
        Err(invalid_client(why.into()))
    }

    /// Checks that `redirect_uri` is one of the app's own.
    pub fn check_redirect_uri(&self, redirect_uri: &str) -> Result<(), OAuthError> {
        let mut registered = self.redirect_uris.iter();
        if registered.any(|registered| is_same_redirect(registered, redirect_uri)) {
            return Ok(());
        }
        let why = "the app has not registered that redirect_uri";
        Err(OAuthError::invalid_request(why))
    }

    fn has_usable_redirect_uris(&self) -> bool {
        let uris = &self.redirect_uris;
        !uris.is_empty() && uris.iter().all(|uri| parse_redirect_uri(uri).is_some())
    }
}

/// Answers a registration request. Nothing is stored.
pub(super) fn register(body: &[u8]) -> Result<Response<String>, OAuthError> {
    let mut app: App = serde_json::from_slice(body).map_err(|error| {
        OAuthError::new(OAuthErrorCode::InvalidClientMetadata, error.to_string())
    })?;
    app.client_name = truncate(&app.client_name, MAX_CLIENT_NAME_BYTES).into();

    let client_id = app.to_client_id();
    if !app.has_usable_redirect_uris() || client_id.len() > MAX_CLIENT_ID_BYTES {
        let why = "give a few short redirect_uris: https, loopback or an app's own scheme";
        return Err(OAuthError::new(OAuthErrorCode::InvalidRedirectUri, why));
    }

    let registration = RegistrationResponse {
        client_id: &client_id,
        client_name: &app.client_name,
        redirect_uris: &app.redirect_uris,
        response_types: &[CODE_RESPONSE_TYPE],
        grant_types: &GRANT_TYPES,
        token_endpoint_auth_method: CLIENT_AUTH_METHOD,
    };
    Ok(json_response(StatusCode::CREATED, &registration))
}

/// Parses a URI to which a code can safely be sent: one with HTTPS, on this machine, or with a
/// native app's own scheme. It must have no fragment.
pub(super) fn parse_redirect_uri(text: &str) -> Option<Url> {
    let url = match parse_secure_url(text) {
        Ok(url) => url,
        Err(_) => parse_native_app_uri(text)?,
    };
    if url.fragment().is_some() {
        return None;
    }
    Some(url)
}

fn parse_native_app_uri(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    if BROWSER_SCHEMES.contains(&url.scheme()) {
        return None;
    }
    Some(url)
}

/// The ports of `http` URIs may differ, because a native app listens on whichever port is free.
fn is_same_redirect(registered: &str, requested: &str) -> bool {
    if registered == requested {
        return true;
    }
    let Some(registered) = http_url_without_port(registered) else {
        return false;
    };
    http_url_without_port(requested) == Some(registered)
}

fn http_url_without_port(text: &str) -> Option<Url> {
    let mut url = Url::parse(text).ok()?;
    if url.scheme() != "http" {
        return None;
    }
    url.set_port(None).ok()?;
    Some(url)
}
