//! The authorization endpoint: shows the approval page, and gives the app a code once the owner has
//! approved.
//!
//! An error is shown in the browser and never sent to the app's `redirect_uri`, or a stranger could
//! use this endpoint as an open redirect.

use std::io;

use hyper::header::{HeaderValue, LOCATION};
use hyper::{Response, StatusCode};
use ravenclaws_config::http::parse_secure_url;
use ravenclaws_net::site;
use ravenclaws_protocol::Principal;
use ravenclaws_protocol::text::truncate;
use url::Url;

use super::consent::ConsentPage;
use super::error::OAuthError;
use super::parameters::OAuthParameters;
use super::registration::{App, MAX_CLIENT_ID_BYTES, parse_redirect_uri};
use super::{CODE_RESPONSE_TYPE, PKCE_METHOD};
use crate::access::{APP_PREFIX, AccessGrant, AuthorizationCode, Grants};
use crate::catalog;
use crate::front::http::auth::Authenticator;
use crate::instance::Instance;

/// The length of a SHA-256 digest in base64 without padding.
const CODE_CHALLENGE_LENGTH: usize = 43;
/// The name of an app's principal has this much of the app's name.
const MAX_NAME_BYTES_IN_PRINCIPAL: usize = 32;
/// The name of an app's principal ends with this much of its grant's id.
const ID_DIGITS_IN_PRINCIPAL: usize = 6;

/// An app's request for access, whose parameters have been checked.
struct AuthorizationRequest {
    client_id: String,
    /// The name that the app claims, or the host of its metadata document.
    app_name: String,
    /// Whether `client_id` is the URL of a metadata document, against which `redirect_uri` has
    /// still to be checked.
    has_metadata_document: bool,
    /// As the app has spelled it.
    redirect_uri: String,
    redirect_url: Url,
    code_challenge: String,
    state: Option<String>,
}

impl AuthorizationRequest {
    fn parse(auth: &Authenticator, query: &str) -> Result<Self, OAuthError> {
        let parameters = OAuthParameters::parse(query.as_bytes())?;

        let code_challenge = parameters.get_or_empty("code_challenge");
        if parameters.get("response_type") != Some(CODE_RESPONSE_TYPE)
            || parameters.get("code_challenge_method") != Some(PKCE_METHOD)
            || code_challenge.len() != CODE_CHALLENGE_LENGTH
        {
            let why = "the app must ask for a code, with an S256 code_challenge";
            return Err(OAuthError::invalid_request(why));
        }
        parameters.check_resource(auth)?;

        let redirect_uri = parameters.get_or_empty("redirect_uri");
        let Some(redirect_url) = parse_redirect_uri(redirect_uri) else {
            let why = "the app's redirect_uri is missing, or is not safe";
            return Err(OAuthError::invalid_request(why));
        };

        let client_id = parameters.get_or_empty("client_id");
        if client_id.len() > MAX_CLIENT_ID_BYTES {
            let why = "the app's client_id is too long";
            return Err(OAuthError::invalid_request(why));
        }
        let registered = App::from_client_id(client_id);
        let has_metadata_document = registered.is_none();
        let app_name = match registered {
            Some(app) => {
                app.check_redirect_uri(redirect_uri)?;
                app.client_name
            }
            None => metadata_document_host(client_id)?,
        };

        Ok(Self {
            client_id: client_id.into(),
            app_name,
            has_metadata_document,
            redirect_uri: redirect_uri.into(),
            redirect_url,
            code_challenge: code_challenge.into(),
            state: parameters.get("state").map(String::from),
        })
    }

    fn page<'a>(&'a self, auth: &'a Authenticator) -> ConsentPage<'a> {
        ConsentPage {
            app_name: &self.app_name,
            redirect_url: &self.redirect_url,
            resource: &auth.resource,
        }
    }

    /// A grant for this app, under a principal of its own.
    fn new_grant(&self, auth: &Authenticator, access: AccessLevel) -> io::Result<AccessGrant> {
        // The principal's name depends on the grant's id.
        let unnamed = Principal::new("", Vec::new());
        let mut grant = AccessGrant::new(unnamed, Some(auth.resource.clone()))?;

        let app_name = truncate(&self.app_name, MAX_NAME_BYTES_IN_PRINCIPAL);
        let app_name = catalog::sanitize_name(app_name).to_lowercase();
        let short_id = &grant.id[..ID_DIGITS_IN_PRINCIPAL];
        grant.principal.name = format!("{APP_PREFIX}{app_name}-{short_id}");
        grant.principal.is_read_only = access == AccessLevel::ReadOnly;
        grant.client = Some((self.client_id.clone(), self.redirect_uri.clone()));
        Ok(grant)
    }

    /// Sends the browser back to the app, with `code`.
    fn redirect_with_code(self, auth: &Authenticator, code: &str) -> Response<String> {
        let mut url = self.redirect_url;
        url.query_pairs_mut()
            .append_pair("code", code)
            .append_pair("iss", &auth.origin);
        if let Some(state) = &self.state {
            url.query_pairs_mut().append_pair("state", state);
        }

        let mut response = site::response(StatusCode::SEE_OTHER, site::PLAIN_TEXT, "");
        if let Ok(location) = HeaderValue::try_from(url.as_str()) {
            response.headers_mut().insert(LOCATION, location);
        }
        response
    }
}

/// The host of a `client_id` that can be the URL of a metadata document.
fn metadata_document_host(client_id: &str) -> Result<String, OAuthError> {
    match parse_secure_url(client_id) {
        Ok(url) if url.path() != "/" => Ok(url.host_str().unwrap_or_default().into()),
        _ => Err(OAuthError::invalid_request("the app is not registered")),
    }
}

/// What the owner has chosen on the approval page.
#[derive(Clone, Copy, PartialEq)]
enum AccessLevel {
    Full,
    ReadOnly,
}

/// Shows the approval page for the request in `query`.
pub(super) fn show_page(auth: &Authenticator, query: &str) -> Result<Response<String>, OAuthError> {
    let request = AuthorizationRequest::parse(auth, query)?;
    Ok(request.page(auth).show())
}

/// Takes the approval page's `form` for the request in `query`.
pub(super) async fn approve(
    auth: &Authenticator,
    instance: &Instance,
    query: &str,
    form: &OAuthParameters,
) -> Result<Response<String>, OAuthError> {
    let request = AuthorizationRequest::parse(auth, query)?;
    let grants = Grants(&instance.shared.store);

    let Some(access) = take_owner_approval(&grants, form).await? else {
        if let Some(metrics) = instance.shared.metrics.get() {
            metrics.refused(StatusCode::UNAUTHORIZED.as_u16());
        }
        return Ok(request.page(auth).show_wrong_code());
    };

    if request.has_metadata_document {
        let app = App::fetch(instance, &request.client_id).await?;
        app.check_redirect_uri(&request.redirect_uri)?;
    }

    let approved = AuthorizationCode {
        grant: request.new_grant(auth, access)?,
        challenge: request.code_challenge.clone(),
    };
    let code = grants.issue_code(&approved).await?;
    Ok(request.redirect_with_code(auth, &code))
}

/// The access that `form` approves, if it has a valid code of the owner's, which this uses up. A
/// form that chooses no access does not use up its code.
async fn take_owner_approval(
    grants: &Grants<'_>,
    form: &OAuthParameters,
) -> io::Result<Option<AccessLevel>> {
    let access = match form.get("access") {
        Some("all") => AccessLevel::Full,
        Some("read") => AccessLevel::ReadOnly,
        _ => return Ok(None),
    };
    if !grants.take_owner_code(form.get_or_empty("code")).await? {
        return Ok(None);
    }
    Ok(Some(access))
}
