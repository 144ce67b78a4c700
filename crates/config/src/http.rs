//! `[http]`: how the HTTP front is reached from other machines, and who may use it.
//!
//! Once any layer has this section, every request must authenticate, even if the section's settings
//! still wait for trust.

use std::path::PathBuf;

use ravenclaws_policy::hosts::Destination;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::context::LayerContext;
use crate::variables::{expand, expand_path, read_secret_file};
use crate::{Config, ConfigError};

const DEFAULT_PRINCIPAL_CLAIM: &str = "sub";
const DEFAULT_GROUPS_CLAIM: &str = "groups";
const JWT_KEY: &str = "[http.jwt]";

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(default, deny_unknown_fields)]
#[serde(rename = "Section", expecting = "struct Section")]
pub struct HttpSection {
    /// Where clients reach us, such as https://mcp.example.com.
    public_url: Option<String>,
    tls: Option<Tls<String>>,
    /// A proxy in front provides TLS.
    behind_proxy: bool,
    /// Whether apps can ask the owner for access. By default they can, unless `jwt` is set.
    approval_page: Option<bool>,
    /// With true, a principal's own client answers a call that asks. By default, only the owner does.
    self_approval: Option<bool>,
    jwt: Option<JwtSection>,
}

/// Files in PEM.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Tls<Path = PathBuf> {
    pub certificate: Path,
    pub key: Path,
}

#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct JwtSection {
    issuer: String,
    /// By default, our own URL with /mcp.
    audience: Option<String>,
    /// By default, the one in the issuer's metadata.
    jwks_url: Option<String>,
    /// By default, "sub".
    principal_claim: Option<String>,
    /// By default, "groups". Dots lead into objects, as in "realm_access.roles".
    groups_claim: Option<String>,
    /// Scopes that a token must have.
    #[serde(default)]
    scopes: Vec<String>,
}

/// Which tokens of an identity provider are accepted, and how they name a principal.
#[derive(Clone, Debug, Serialize)]
pub struct JwtConfig {
    pub issuer: String,
    pub audience: Option<String>,
    pub jwks_url: Option<Url>,
    pub principal_claim: String,
    pub groups_claim: String,
    /// The scopes that a token must have.
    pub scopes: Vec<String>,
}

/// The settings of the HTTP front. If a config has these, every request must authenticate.
#[derive(Clone, Debug, Default, Serialize)]
pub struct HttpConfig {
    /// The origin at which clients reach us.
    pub public_url: Option<String>,
    pub tls: Option<Tls>,
    /// Whether a proxy in front provides TLS.
    pub is_behind_proxy: bool,
    approval_page: Option<bool>,
    /// Whether a principal's own client may answer a call that asks for approval.
    pub allows_self_approval: bool,
    pub jwt: Option<JwtConfig>,
}

impl HttpConfig {
    /// Whether apps can ask the owner for access. By default they can, unless `jwt` is set.
    pub fn has_approval_page(&self) -> bool {
        self.approval_page.unwrap_or(self.jwt.is_none())
    }
}

/// Parses a URL to which credentials will be sent, so that it needs TLS unless it is on this
/// machine.
pub fn parse_secure_url(text: &str) -> Result<Url, &'static str> {
    match Url::parse(text) {
        Ok(url) if is_secure(&url) => Ok(url),
        _ => Err("it must start with https://, or with http:// on loopback"),
    }
}

fn is_secure(url: &Url) -> bool {
    if !url.username().is_empty() || url.password().is_some() {
        return false;
    }
    let Some(destination) = Destination::from_url(url) else {
        return false;
    };
    url.scheme() == "https" || destination.host.is_loopback()
}

/// Parses the URL at which clients reach us, with or without `/mcp`, and returns its origin.
pub fn parse_public_origin(text: &str) -> Result<String, &'static str> {
    let url = parse_secure_url(text)?;
    let path = url.path().trim_end_matches('/');
    if !matches!(path, "" | "/mcp") || url.query().is_some() {
        return Err("give it no path; we serve /mcp at the top of a host");
    }
    Ok(url.origin().ascii_serialization())
}

pub(crate) fn apply(context: &mut LayerContext<'_>) -> Result<(), ConfigError> {
    let Some(section) = &context.layer.file.http else {
        return Ok(());
    };
    // If an untrusted section were only left out, a front that its author took for guarded would
    // ask for no credentials.
    context.config.http.get_or_insert_default();
    if !context.permits("[http]", section) {
        return Ok(());
    }

    let mut http = context.config.http.take().unwrap_or_default();
    if let Some(text) = &section.public_url {
        http.public_url = Some(resolve_public_url(context, text)?);
    }
    if let Some(tls) = &section.tls {
        http.tls = Some(resolve_tls(context, tls)?);
    }
    if let Some(jwt) = &section.jwt {
        http.jwt = Some(resolve_jwt(context, jwt)?);
    }
    http.is_behind_proxy |= section.behind_proxy;
    http.approval_page = section.approval_page.or(http.approval_page);
    if let Some(self_approval) = section.self_approval {
        http.allows_self_approval = self_approval;
    }
    context.config.http = Some(http);
    Ok(())
}

/// Applies `--public-url`, which implies a proxy or a tunnel in front unless we have a certificate.
pub(crate) fn apply_public_url_flag(config: &mut Config, origin: &str) {
    let http = config.http.get_or_insert_default();
    http.public_url = Some(origin.into());
    if http.tls.is_none() {
        http.is_behind_proxy = true;
    }
}

fn resolve_public_url(context: &mut LayerContext<'_>, text: &str) -> Result<String, ConfigError> {
    const KEY: &str = "[http] public_url";
    let url = expand(context, KEY, text)?;
    parse_public_origin(&url).map_err(|reason| context.layer.invalid(KEY, text, reason))
}

fn resolve_tls(context: &mut LayerContext<'_>, files: &Tls<String>) -> Result<Tls, ConfigError> {
    const KEY: &str = "[http] tls";
    let certificate = expand_path(context, KEY, &files.certificate)?;
    let key = expand_path(context, KEY, &files.key)?;

    // Reading the private key as a secret file denies it to every tool.
    read_secret_file(context, &key.to_string_lossy())
        .map_err(|missing| context.layer.invalid(KEY, &files.key, missing))?;
    Ok(Tls { certificate, key })
}

fn resolve_jwt(
    context: &mut LayerContext<'_>,
    section: &JwtSection,
) -> Result<JwtConfig, ConfigError> {
    let layer = context.layer;
    let audience = expand_jwt_option(context, section.audience.as_deref())?;
    let jwks_url = expand_jwt_option(context, section.jwks_url.as_deref())?;
    let issuer = expand(context, JWT_KEY, &section.issuer)?;

    if let Some(scope) = section.scopes.iter().find(|scope| !is_valid_scope(scope)) {
        return Err(layer.invalid("[http.jwt] scopes", scope, "a scope is one word"));
    }
    let check_url =
        |text: &str| parse_secure_url(text).map_err(|reason| layer.invalid(JWT_KEY, text, reason));
    check_url(&issuer)?;
    let jwks_url = jwks_url.as_deref().map(check_url).transpose()?;

    let principal_claim = section
        .principal_claim
        .as_deref()
        .unwrap_or(DEFAULT_PRINCIPAL_CLAIM);
    let groups_claim = section
        .groups_claim
        .as_deref()
        .unwrap_or(DEFAULT_GROUPS_CLAIM);
    Ok(JwtConfig {
        issuer,
        audience,
        jwks_url,
        principal_claim: principal_claim.into(),
        groups_claim: groups_claim.into(),
        scopes: section.scopes.clone(),
    })
}

fn expand_jwt_option(
    context: &mut LayerContext<'_>,
    text: Option<&str>,
) -> Result<Option<String>, ConfigError> {
    text.map(|text| expand(context, JWT_KEY, text)).transpose()
}

/// Whether `scope` has only the characters that RFC 6749 allows in one.
fn is_valid_scope(scope: &str) -> bool {
    scope
        .bytes()
        .all(|byte| byte.is_ascii_graphic() && byte != b'"' && byte != b'\\')
}
