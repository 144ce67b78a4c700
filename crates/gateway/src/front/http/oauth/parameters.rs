//! The parameters in a query or a form. Each has exactly one value.

use std::collections::HashMap;

use url::form_urlencoded;

use super::error::{OAuthError, OAuthErrorCode};
use crate::front::http::auth::Authenticator;

pub(super) struct OAuthParameters(HashMap<String, String>);

impl OAuthParameters {
    /// As RFC 6749 demands, a parameter without a value counts as absent, and none may be repeated.
    pub fn parse(encoded: &[u8]) -> Result<Self, OAuthError> {
        let mut parameters = HashMap::new();
        for (name, value) in form_urlencoded::parse(encoded).into_owned() {
            if value.is_empty() {
                continue;
            }
            if parameters.insert(name, value).is_some() {
                return Err(OAuthError::invalid_request("a parameter is repeated"));
            }
        }
        Ok(Self(parameters))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn get_or_empty(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    /// Checks that the `resource` parameter, if there is one, is our `/mcp` or our origin.
    pub fn check_resource(&self, auth: &Authenticator) -> Result<(), OAuthError> {
        let Some(resource) = self.get("resource") else {
            return Ok(());
        };

        let resource = resource.trim_end_matches('/');
        if resource.eq_ignore_ascii_case(&auth.resource)
            || resource.eq_ignore_ascii_case(&auth.origin)
        {
            return Ok(());
        }
        let why = format!("the only resource here is {}", auth.resource);
        Err(OAuthError::new(OAuthErrorCode::InvalidTarget, why))
    }
}
