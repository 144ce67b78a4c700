//! The endpoints at which an app gets its tokens, and gives its access up.
//!
//! A grant is recorded in the log before it is stored, so no app has access that the log does not
//! show.

use std::time::Duration;

use hyper::{Response, StatusCode};
use ravenclaws_audit::Log;
use ravenclaws_audit::record::{AccessEvent, AccessRecord, Record};
use serde::Serialize;
use serde_json::json;

use super::error::{OAuthError, OAuthErrorCode};
use super::parameters::OAuthParameters;
use super::{AUTHORIZATION_CODE_GRANT, REFRESH_TOKEN_GRANT, json_response};
use crate::access::{AccessGrant, Grants, RedeemError, TokenError, TokenKind};
use crate::front::http::auth::Authenticator;
use crate::instance::Instance;

const ACCESS_TOKEN_LIFETIME: Duration = Duration::from_secs(3600);
const REFRESH_TOKEN_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Serialize)]
struct TokenResponse {
    access_token: String,
    token_type: &'static str,
    expires_in: u64,
    refresh_token: String,
}

/// Exchanges an authorization code or a refresh token for new tokens.
pub(super) async fn issue(
    auth: &Authenticator,
    instance: &Instance,
    form: &OAuthParameters,
) -> Result<Response<String>, OAuthError> {
    let grants = Grants(&instance.shared.store);
    let gate = instance.gate();
    form.check_resource(auth)?;

    let is_for_client = |grant: &AccessGrant| is_for_client(grant, auth, form);
    let grant = match form.get("grant_type") {
        Some(AUTHORIZATION_CODE_GRANT) => {
            let code = form.get_or_empty("code");
            let verifier = form.get_or_empty("code_verifier");
            let redeemed = grants.redeem_code(code, verifier, is_for_client).await;
            let grant = redeemed.map_err(|error| refuse(error, &gate.log))?;

            let record = access_record(AccessEvent::Granted, "page", &grant);
            gate.log.record(&record).await?;
            grants.add(&grant).await?;
            grant
        }
        Some(REFRESH_TOKEN_GRANT) => {
            let token = form.get_or_empty("refresh_token");
            let redeemed = grants
                .redeem_refresh_token(token, &auth.resource, is_for_client)
                .await;
            redeemed.map_err(|error| refuse(error, &gate.log))?
        }
        _ => {
            let why = "use authorization_code or refresh_token";
            return Err(OAuthError::new(OAuthErrorCode::UnsupportedGrantType, why));
        }
    };

    let tokens = TokenResponse {
        access_token: grant.issue_token(TokenKind::Access, Some(ACCESS_TOKEN_LIFETIME))?,
        token_type: "Bearer",
        expires_in: ACCESS_TOKEN_LIFETIME.as_secs(),
        refresh_token: grant.issue_token(TokenKind::Refresh, Some(REFRESH_TOKEN_LIFETIME))?,
    };
    Ok(json_response(StatusCode::OK, &tokens))
}

/// Whether `grant` was made at this address, for the app that has sent `form`.
fn is_for_client(grant: &AccessGrant, auth: &Authenticator, form: &OAuthParameters) -> bool {
    let Some((client_id, redirect_uri)) = &grant.client else {
        return false;
    };
    let given_redirect_uri = form.get("redirect_uri");

    client_id == form.get_or_empty("client_id")
        && given_redirect_uri.is_none_or(|given| given == redirect_uri)
        && grant.resource.as_ref() == Some(&auth.resource)
}

/// The error for a code or a token that was not redeemed. If that revoked a grant, this logs it.
fn refuse(error: RedeemError, log: &Log) -> OAuthError {
    match error {
        RedeemError::Store(error) => error.into(),
        RedeemError::Invalid(why) => OAuthError::new(OAuthErrorCode::InvalidGrant, why.to_string()),
        RedeemError::Replayed(grant) => {
            log.note(&access_record(AccessEvent::Revoked, "replay", &grant));
            let why = "it was used already, so its access is revoked";
            OAuthError::new(OAuthErrorCode::InvalidGrant, why)
        }
    }
}

/// Revokes the grant of the app whose access token or refresh token is in `form`. As RFC 7009
/// demands, an invalid token is no error.
pub(super) async fn revoke(
    auth: &Authenticator,
    instance: &Instance,
    form: &OAuthParameters,
) -> Result<Response<String>, OAuthError> {
    let grants = Grants(&instance.shared.store);
    let token = form.get_or_empty("token");

    for kind in [TokenKind::Access, TokenKind::Refresh] {
        let grant = match grants.verify_token(token, kind, &auth.resource).await {
            Ok(token) => token.grant,
            Err(TokenError::Invalid(_)) => continue,
            Err(TokenError::Store(error)) => return Err(error.into()),
        };
        // Only the owner can revoke a named token.
        if grant.client.is_none() {
            continue;
        }

        grants.revoke(&grant.id).await?;
        let record = access_record(AccessEvent::Revoked, "app", &grant);
        instance.gate().log.note(&record);
    }
    Ok(json_response(StatusCode::OK, &json!({})))
}

fn access_record(event: AccessEvent, cause: &str, grant: &AccessGrant) -> Record {
    Record::Access(AccessRecord {
        event,
        by: cause.into(),
        grant: grant.description(),
    })
}
