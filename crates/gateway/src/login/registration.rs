//! Chooses the OAuth client that we act as.
//!
//! A configured `client_id` comes first. Next is a configured `client_metadata_url`, if the
//! authorization server takes such documents. Otherwise we register dynamically.

use ravenclaws_config::OAuth;
use serde_json::json;

use super::documents::{
    self, AuthorizationServerMetadata, ErrorDocument, RegistrationRequest, RegistrationResponse,
};
use super::error::LoginError;
use super::stored::{ClientCredentials, StoredLogin};
use crate::egress::HttpClient;

// The ways in which a client can authenticate at the token endpoint.
const NO_SECRET: &str = "none";
const SECRET_IN_HEADER: &str = "client_secret_basic";
const SECRET_IN_FORM: &str = "client_secret_post";

/// Returns the credentials for a login. `earlier` is the login that this one will replace.
pub(super) async fn choose_client(
    http: &HttpClient,
    settings: &OAuth,
    metadata: &AuthorizationServerMetadata,
    redirect_uri: &str,
    earlier: Option<&StoredLogin>,
) -> Result<ClientCredentials, LoginError> {
    if let Some(id) = &settings.client_id {
        // A server must not be able to send the user's credentials to another issuer just by
        // naming one.
        if let Some(earlier) = earlier
            && earlier.client.id == *id
            && earlier.issuer != metadata.issuer
            && settings.issuer.is_none()
        {
            return Err(LoginError::IssuerChanged {
                earlier: earlier.issuer.clone(),
                current: metadata.issuer.clone(),
            });
        }
        return Ok(ClientCredentials {
            id: id.clone(),
            secret: settings.client_secret.clone(),
            posts_secret: takes_secret_only_in_form(metadata),
        });
    }

    if let Some(url) = &settings.client_metadata_url
        && metadata.client_id_metadata_document_supported
    {
        return Ok(ClientCredentials {
            id: url.clone(),
            secret: None,
            posts_secret: takes_secret_only_in_form(metadata),
        });
    }

    register(http, metadata, redirect_uri).await
}

async fn register(
    http: &HttpClient,
    metadata: &AuthorizationServerMetadata,
    redirect_uri: &str,
) -> Result<ClientCredentials, LoginError> {
    let Some(endpoint) = &metadata.registration_endpoint else {
        return Err(LoginError::NoRegistration {
            redirect_uri: redirect_uri.to_owned(),
        });
    };

    let request = RegistrationRequest {
        client_name: "RavenClaws",
        application_type: "native",
        redirect_uris: &[redirect_uri],
        response_types: &["code"],
        grant_types: &["authorization_code", "refresh_token"],
        token_endpoint_auth_method: preferred_auth_method(metadata),
    };
    let reply = http
        .fetch(endpoint, |client, url| {
            client
                .post(url)
                .header("content-type", "application/json")
                .body(json!(request).to_string())
        })
        .await?;

    let response: RegistrationResponse = documents::read(&reply.body);
    let Some(id) = response.client_id else {
        let error: ErrorDocument = documents::read(&reply.body);
        return Err(LoginError::RegistrationRefused {
            report: error.report(reply.status),
            redirect_uri: redirect_uri.to_owned(),
        });
    };

    // The server may have chosen another method than the one that we asked for.
    let method = response.token_endpoint_auth_method.as_deref();
    let secret = match method {
        Some(NO_SECRET) => None,
        _ => response.client_secret,
    };
    let posts_secret = match method {
        Some(method) => method == SECRET_IN_FORM,
        None => takes_secret_only_in_form(metadata),
    };
    Ok(ClientCredentials {
        id,
        secret,
        posts_secret,
    })
}

fn preferred_auth_method(metadata: &AuthorizationServerMetadata) -> &'static str {
    let supported = &metadata.token_endpoint_auth_methods_supported;
    [NO_SECRET, SECRET_IN_HEADER, SECRET_IN_FORM]
        .into_iter()
        .find(|method| supported.contains(*method))
        .unwrap_or(NO_SECRET)
}

fn takes_secret_only_in_form(metadata: &AuthorizationServerMetadata) -> bool {
    let supported = &metadata.token_endpoint_auth_methods_supported;
    supported.contains(SECRET_IN_FORM) && !supported.contains(SECRET_IN_HEADER)
}
