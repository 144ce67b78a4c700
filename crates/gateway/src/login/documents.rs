//! The JSON documents that we exchange with OAuth servers.
//!
//! Reading a document never fails. A member of the wrong type counts as absent, so an oddity in one
//! member does not spoil the others. The code that needs a member reports its absence.

use std::collections::BTreeSet;

use hyper::StatusCode;
use ravenclaws_protocol::text::truncate;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// How much of a server's `error`, and of its `error_description`, is shown.
const MAX_SHOWN_ERROR_LENGTH: usize = 300;

/// Reads a document. Anything but an object gives a document with no members.
pub(super) fn read<T: DeserializeOwned + Default>(json: &Value) -> T {
    // Serde would otherwise fill a struct's fields from an array, by position.
    if !json.is_object() {
        return T::default();
    }
    T::deserialize(json).unwrap_or_default()
}

/// Protected resource metadata (RFC 9728).
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ResourceMetadata {
    /// This should be a URL. It stays JSON so that an error can show whatever was there.
    pub resource: Value,
    #[serde(deserialize_with = "strings")]
    pub authorization_servers: Vec<String>,
    #[serde(deserialize_with = "strings")]
    pub scopes_supported: BTreeSet<String>,
}

/// Authorization server metadata (RFC 8414), or its OpenID Connect counterpart.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AuthorizationServerMetadata {
    #[serde(deserialize_with = "or_default")]
    pub issuer: String,
    #[serde(deserialize_with = "or_default")]
    pub authorization_endpoint: String,
    #[serde(deserialize_with = "or_default")]
    pub token_endpoint: String,
    #[serde(deserialize_with = "or_default")]
    pub registration_endpoint: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub revocation_endpoint: Option<String>,
    #[serde(deserialize_with = "strings")]
    pub scopes_supported: BTreeSet<String>,
    #[serde(deserialize_with = "strings")]
    pub code_challenge_methods_supported: BTreeSet<String>,
    #[serde(deserialize_with = "strings")]
    pub token_endpoint_auth_methods_supported: BTreeSet<String>,
    #[serde(deserialize_with = "or_default")]
    pub client_id_metadata_document_supported: bool,
    #[serde(deserialize_with = "or_default")]
    pub authorization_response_iss_parameter_supported: bool,
}

/// A request for dynamic client registration (RFC 7591).
#[derive(Serialize)]
pub(super) struct RegistrationRequest<'a> {
    pub client_name: &'a str,
    pub application_type: &'a str,
    pub redirect_uris: &'a [&'a str],
    pub response_types: &'a [&'a str],
    pub grant_types: &'a [&'a str],
    pub token_endpoint_auth_method: &'a str,
}

/// The reply to a successful [`RegistrationRequest`].
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RegistrationResponse {
    #[serde(deserialize_with = "or_default")]
    pub client_id: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub client_secret: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub token_endpoint_auth_method: Option<String>,
}

/// The token endpoint's reply to a successful request (RFC 6749, section 5.1).
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TokenResponse {
    #[serde(deserialize_with = "or_default")]
    access_token: String,
    #[serde(deserialize_with = "or_default")]
    token_type: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub refresh_token: Option<String>,
    #[serde(deserialize_with = "seconds")]
    pub expires_in: Option<u64>,
}

impl TokenResponse {
    /// The access token, if it can be sent in a `Bearer` header. A token with no type is taken to
    /// be a bearer token.
    pub fn bearer_token(&self) -> Option<&str> {
        if let Some(token_type) = &self.token_type
            && !token_type.eq_ignore_ascii_case("bearer")
        {
            return None;
        }

        let token = &self.access_token;
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return None;
        }
        Some(token)
    }
}

/// An OAuth error (RFC 6749, sections 4.1.2.1 and 5.2). An absent member is empty.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ErrorDocument {
    #[serde(deserialize_with = "or_default")]
    pub error: String,
    #[serde(deserialize_with = "or_default")]
    pub error_description: String,
}

impl ErrorDocument {
    /// Whether the grant or the client itself was rejected, so that trying again cannot help.
    pub fn is_final(&self) -> bool {
        matches!(
            self.error.as_str(),
            "invalid_grant" | "invalid_client" | "unauthorized_client"
        )
    }

    /// The error's code and description, each cut to a length that can be shown.
    pub fn summary(&self) -> String {
        let code = truncate(&self.error, MAX_SHOWN_ERROR_LENGTH);
        let description = truncate(&self.error_description, MAX_SHOWN_ERROR_LENGTH);
        format!("{code} {description}")
    }

    /// Describes, for the user, the reply that had this error and `status`.
    pub fn report(&self, status: StatusCode) -> String {
        let report = format!("it answered HTTP {status} {}", self.summary());
        report.trim_end().to_owned()
    }
}

/// Reads a member as a `T`, or gives the default if it has another type.
fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    let member = Value::deserialize(deserializer)?;
    Ok(T::deserialize(member).unwrap_or_default())
}

/// Reads the strings of an array, and skips its other items. Anything but an array has none.
fn strings<'de, D, C>(deserializer: D) -> Result<C, D::Error>
where
    D: Deserializer<'de>,
    C: FromIterator<String>,
{
    let items: Vec<Value> = or_default(deserializer)?;
    let strings = items.iter().filter_map(Value::as_str).map(String::from);
    Ok(strings.collect())
}

/// Reads a whole number of seconds, which may be written as a string.
fn seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Number(number) => Ok(number.as_u64()),
        Value::String(text) => Ok(text.parse().ok()),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_member_of_the_wrong_type_counts_as_absent() {
        let metadata: AuthorizationServerMetadata = read(&json!({
            "issuer": "https://example.com",
            "registration_endpoint": 7,
            "scopes_supported": "read",
            "code_challenge_methods_supported": [null, "S256"],
            "client_id_metadata_document_supported": "true",
        }));

        assert_eq!(metadata.issuer, "https://example.com");
        assert_eq!(metadata.registration_endpoint, None);
        assert!(metadata.scopes_supported.is_empty());
        assert!(metadata.code_challenge_methods_supported.contains("S256"));
        assert!(!metadata.client_id_metadata_document_supported);
    }

    #[test]
    fn only_a_bearer_token_that_fits_a_header_is_taken() {
        let cases = [
            (json!({"access_token": "t"}), Some("t")),
            (
                json!({"access_token": "t", "token_type": "BEARER"}),
                Some("t"),
            ),
            (json!({"access_token": "t", "token_type": "DPoP"}), None),
            (json!({"access_token": "t\r\n"}), None),
            (json!({"access_token": ""}), None),
            (json!(["t"]), None),
        ];
        for (reply, expected) in cases {
            let response: TokenResponse = read(&reply);
            assert_eq!(response.bearer_token(), expected, "{reply}");
        }
    }

    #[test]
    fn a_lifetime_may_be_a_number_or_a_string() {
        let cases = [
            (json!(60), Some(60)),
            (json!("60"), Some(60)),
            (json!(-1), None),
            (json!(1.5), None),
        ];
        for (lifetime, expected) in cases {
            let response: TokenResponse = read(&json!({"expires_in": lifetime}));
            assert_eq!(response.expires_in, expected, "{lifetime}");
        }
    }
}
