//! The documents under `/.well-known/`, from which a client learns how to get a token.

use serde::Serialize;

use super::{
    AUTHORIZE_PATH, CLIENT_AUTH_METHOD, CODE_RESPONSE_TYPE, GRANT_TYPES, PKCE_METHOD,
    REGISTER_PATH, REVOKE_PATH, TOKEN_PATH,
};
use crate::front::http::auth::Authenticator;

/// Describes `/mcp`, as RFC 9728 defines.
#[derive(Serialize)]
pub(super) struct ProtectedResourceMetadata<'a> {
    resource: &'a str,
    authorization_servers: Vec<&'a str>,
    bearer_methods_supported: &'a [&'a str],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    scopes_supported: &'a [String],
}

impl<'a> ProtectedResourceMetadata<'a> {
    pub fn new(auth: &'a Authenticator) -> Self {
        let mut authorization_servers = Vec::new();
        if let Some(jwt) = &auth.config.jwt {
            authorization_servers.push(jwt.issuer.as_str());
        }
        if auth.config.has_approval_page() {
            authorization_servers.push(auth.origin.as_str());
        }

        Self {
            resource: &auth.resource,
            authorization_servers,
            bearer_methods_supported: &["header"],
            scopes_supported: auth.required_scopes(),
        }
    }
}

/// Describes our own authorization server, as RFC 8414 defines.
#[derive(Serialize)]
pub(super) struct AuthorizationServerMetadata<'a> {
    issuer: &'a str,
    authorization_endpoint: String,
    token_endpoint: String,
    registration_endpoint: String,
    revocation_endpoint: String,
    response_types_supported: &'a [&'a str],
    grant_types_supported: &'a [&'a str],
    code_challenge_methods_supported: &'a [&'a str],
    token_endpoint_auth_methods_supported: &'a [&'a str],
    client_id_metadata_document_supported: bool,
    revocation_endpoint_auth_methods_supported: &'a [&'a str],
    authorization_response_iss_parameter_supported: bool,
}

impl<'a> AuthorizationServerMetadata<'a> {
    pub fn new(origin: &'a str) -> Self {
        Self {
            issuer: origin,
            authorization_endpoint: format!("{origin}{AUTHORIZE_PATH}"),
            token_endpoint: format!("{origin}{TOKEN_PATH}"),
            registration_endpoint: format!("{origin}{REGISTER_PATH}"),
            revocation_endpoint: format!("{origin}{REVOKE_PATH}"),
            response_types_supported: &[CODE_RESPONSE_TYPE],
            grant_types_supported: &GRANT_TYPES,
            code_challenge_methods_supported: &[PKCE_METHOD],
            token_endpoint_auth_methods_supported: &[CLIENT_AUTH_METHOD],
            client_id_metadata_document_supported: true,
            revocation_endpoint_auth_methods_supported: &[CLIENT_AUTH_METHOD],
            authorization_response_iss_parameter_supported: true,
        }
    }
}
