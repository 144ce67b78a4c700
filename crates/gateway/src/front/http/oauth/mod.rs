//! Our own authorization server, at which the owner gives apps access.
//!
//! Nothing is stored or fetched for a stranger. A `client_id` holds its own registration, and an
//! app's metadata document is read only after the owner has proved who they are.

mod authorize;
mod consent;
mod error;
mod metadata;
mod parameters;
mod registration;
mod token;

use bytes::Bytes;
use error::OAuthError;
use hyper::{Method, Request, Response, StatusCode};
use metadata::{AuthorizationServerMetadata, ProtectedResourceMetadata};
use parameters::OAuthParameters;
use ravenclaws_net::site;
use serde::Serialize;

use super::auth::{Authenticator, RESOURCE_METADATA_PATH};
use crate::instance::Instance;

const SERVER_METADATA_PATH: &str = "/.well-known/oauth-authorization-server";
const REGISTER_PATH: &str = "/oauth/register";
const AUTHORIZE_PATH: &str = "/oauth/authorize";
const TOKEN_PATH: &str = "/oauth/token";
const REVOKE_PATH: &str = "/oauth/revoke";

const CODE_RESPONSE_TYPE: &str = "code";
const AUTHORIZATION_CODE_GRANT: &str = "authorization_code";
const REFRESH_TOKEN_GRANT: &str = "refresh_token";
const GRANT_TYPES: [&str; 2] = [AUTHORIZATION_CODE_GRANT, REFRESH_TOKEN_GRANT];
const PKCE_METHOD: &str = "S256";
/// Apps are public clients, which have no secret to authenticate with.
const CLIENT_AUTH_METHOD: &str = "none";

/// Answers a request for a path under `/.well-known/` or `/oauth/`.
pub(super) async fn respond(
    auth: &Authenticator,
    instance: &Instance,
    request: Request<Bytes>,
) -> Response<String> {
    match dispatch(auth, instance, &request).await {
        Ok(response) => response,
        // A person reads this one in a browser.
        Err(error) if request.uri().path() == AUTHORIZE_PATH => {
            let text = format!("No access can be given: {error}.\n");
            site::response(error.status(), site::PLAIN_TEXT, text)
        }
        Err(error) => json_response(error.status(), &error),
    }
}

async fn dispatch(
    auth: &Authenticator,
    instance: &Instance,
    request: &Request<Bytes>,
) -> Result<Response<String>, OAuthError> {
    let method = request.method();
    let query = request.uri().query().unwrap_or_default();
    let body = request.body();
    // A client may append the resource's path to a well-known one.
    let path = request.uri().path();
    let path = path.strip_suffix("/mcp").unwrap_or(path);

    if method == Method::GET && path == RESOURCE_METADATA_PATH {
        let metadata = ProtectedResourceMetadata::new(auth);
        return Ok(json_response(StatusCode::OK, &metadata));
    }
    if !auth.config.has_approval_page() {
        return Err(OAuthError::not_found());
    }

    match (method, path) {
        (&Method::GET, SERVER_METADATA_PATH) => {
            let metadata = AuthorizationServerMetadata::new(&auth.origin);
            Ok(json_response(StatusCode::OK, &metadata))
        }
        (&Method::POST, REGISTER_PATH) => registration::register(body),
        (&Method::GET, AUTHORIZE_PATH) => authorize::show_page(auth, query),
        (&Method::POST, AUTHORIZE_PATH) => {
            let form = OAuthParameters::parse(body)?;
            authorize::approve(auth, instance, query, &form).await
        }
        (&Method::POST, TOKEN_PATH) => {
            let form = OAuthParameters::parse(body)?;
            token::issue(auth, instance, &form).await
        }
        (&Method::POST, REVOKE_PATH) => {
            let form = OAuthParameters::parse(body)?;
            token::revoke(auth, instance, &form).await
        }
        _ => Err(OAuthError::not_found()),
    }
}

fn json_response(status: StatusCode, document: &impl Serialize) -> Response<String> {
    site::response(status, "application/json", to_json(document))
}

fn to_json(document: &impl Serialize) -> String {
    serde_json::to_string(document).expect("an OAuth document has only strings as keys")
}
