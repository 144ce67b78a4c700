//! Turns the claims of a JWT, whose signature has been verified, into a principal.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ravenclaws_config::http::JwtConfig;
use ravenclaws_protocol::Principal;
use ravenclaws_protocol::text::hidden_characters;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{InvalidJwt, lenient};
use crate::access::is_provider_user_name;

const MAX_NAME_BYTES: usize = 256;
pub(super) const MAX_GROUPS: usize = 256;

/// What a valid JWT says of its bearer.
pub struct VerifiedJwt {
    /// Its tenure is not set.
    pub principal: Principal,
    pub issued: Option<SystemTime>,
    pub expires: SystemTime,
    /// Whether the token has every scope that the config demands.
    pub has_required_scopes: bool,
}

/// The claims whose names are fixed. The config names those for the principal and its groups.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StandardClaims {
    #[serde(deserialize_with = "lenient::member")]
    iat: Option<f64>,
    #[serde(deserialize_with = "lenient::member")]
    exp: Option<f64>,
    #[serde(deserialize_with = "lenient::member")]
    scope: OneOrMany,
    /// Some providers' name for `scope`.
    #[serde(deserialize_with = "lenient::member")]
    scp: OneOrMany,
    /// A boolean, or with some providers a string.
    email_verified: Value,
    /// The claims that the provider has left out of the token, and keeps elsewhere.
    #[serde(rename = "_claim_names", deserialize_with = "lenient::member")]
    distributed: Map<String, Value>,
}

impl StandardClaims {
    fn is_email_unverified(&self) -> bool {
        self.email_verified == false || self.email_verified == "false"
    }

    fn is_distributed(&self, claim: &str) -> bool {
        let source = self.distributed.get(claim);
        source.is_some_and(|source| !source.is_null())
    }

    fn has_scopes(&self, required: &[String]) -> bool {
        let granted = format!("{} {}", self.scope.joined(), self.scp.joined());
        required
            .iter()
            .all(|required| granted.split(' ').any(|scope| scope == required))
    }
}

/// A claim that holds a string, a list of strings, or null.
#[derive(Default, Deserialize)]
#[serde(untagged)]
enum OneOrMany {
    #[default]
    Null,
    One(String),
    Many(Vec<String>),
}

impl OneOrMany {
    /// The strings, separated by spaces.
    fn joined(&self) -> String {
        match self {
            Self::Null => String::new(),
            Self::One(one) => one.clone(),
            Self::Many(many) => many.join(" "),
        }
    }

    fn into_vec(self) -> Vec<String> {
        match self {
            Self::Null => Vec::new(),
            Self::One(one) => vec![one],
            Self::Many(many) => many,
        }
    }
}

/// Checks that `claims` describe a principal that can be used.
pub(super) fn check(claims: &Value, config: &JwtConfig) -> Result<VerifiedJwt, InvalidJwt> {
    let standard: StandardClaims = lenient::document(claims);
    if config.principal_claim == "email" && standard.is_email_unverified() {
        return Err(InvalidJwt::UnverifiedEmail);
    }

    // A rule may deny by group, so a list that is truncated, or that the provider keeps elsewhere,
    // must not pass for a complete one.
    let Ok(groups) = OneOrMany::deserialize(find_claim(claims, &config.groups_claim)) else {
        return Err(InvalidJwt::UnusableGroups);
    };
    let mut groups = groups.into_vec();
    if groups.len() > MAX_GROUPS || standard.is_distributed(&config.groups_claim) {
        return Err(InvalidJwt::UnusableGroups);
    }
    groups.sort();

    let name = match find_claim(claims, &config.principal_claim) {
        Value::String(name) if is_usable_name(name) => name,
        _ => return Err(InvalidJwt::UnusablePrincipal),
    };
    let Some(expires) = standard.exp.and_then(time_from_seconds) else {
        return Err(InvalidJwt::UnusableExpiry);
    };

    Ok(VerifiedJwt {
        principal: Principal::new(name, groups),
        issued: standard.iat.and_then(time_from_seconds),
        expires,
        has_required_scopes: standard.has_scopes(&config.scopes),
    })
}

/// The claim of this name, or null. Dots in a name lead into nested objects, but the whole name is
/// tried first, because some providers use URLs as names.
fn find_claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    if let Some(claim) = claims.get(name) {
        return claim;
    }

    let mut claim = claims;
    for key in name.split('.') {
        claim = &claim[key];
    }
    claim
}

fn is_usable_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.contains('\n')
        && hidden_characters(name).next().is_none()
        && is_provider_user_name(name)
}

fn time_from_seconds(seconds: f64) -> Option<SystemTime> {
    let since_epoch = Duration::try_from_secs_f64(seconds).ok()?;
    UNIX_EPOCH.checked_add(since_epoch)
}
