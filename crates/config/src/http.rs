//! `[http]`: how the HTTP front is reached from other machines, and who may use it.

use std::path::PathBuf;

use ravenclaws_policy::hosts::Destination;
use serde::{Deserialize, Serialize};
use url::Url;

use super::ConfigError;
use super::builder::{Builder, fault};
use super::layers::Layer;

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(default, deny_unknown_fields)]
pub struct Section {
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

#[derive(Clone, Debug, Serialize)]
pub struct Jwt {
    pub issuer: String,
    pub audience: Option<String>,
    pub jwks_url: Option<Url>,
    pub principal_claim: String,
    pub groups_claim: String,
    pub scopes: Vec<String>,
}

/// If there is one, every request authenticates.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Http {
    /// An origin.
    pub public_url: Option<String>,
    pub tls: Option<Tls>,
    pub is_behind_proxy: bool,
    approval_page: Option<bool>,
    pub allows_self_approval: bool,
    pub jwt: Option<Jwt>,
}

impl Http {
    pub fn has_approval_page(&self) -> bool {
        self.approval_page.unwrap_or(self.jwt.is_none())
    }
}

/// Credentials go there, so it needs TLS unless it is on this machine.
pub fn secure_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| url.username().is_empty() && url.password().is_none());
    let is_secure = |url: &Url| {
        Destination::of(url).is_some_and(|to| url.scheme() == "https" || to.host.is_loopback())
    };
    url.filter(is_secure)
        .ok_or("it must start with https://, or with http:// on loopback")
}

pub fn public_origin(text: &str) -> Result<String, &'static str> {
    let url = secure_url(text)?;
    let is_origin =
        matches!(url.path().trim_end_matches('/'), "" | "/mcp") && url.query().is_none();
    is_origin
        .then(|| url.origin().ascii_serialization())
        .ok_or("give it no path; we serve /mcp at the top of a host")
}

impl Builder<'_> {
    pub(super) fn http(&mut self, layer: &Layer) -> Result<(), ConfigError> {
        let Some(section) = &layer.file.http else {
            return Ok(());
        };
        // If it were only left out, a front that its author took for guarded would take no credentials.
        self.config.http.get_or_insert_default();
        if !self.permits_value(layer, "[http]", section) {
            return Ok(());
        }
        let mut http = self.config.http.take().unwrap_or_default();
        if let Some(text) = &section.public_url {
            let origin = public_origin(&self.substitute(layer, "[http] public_url", text)?);
            http.public_url =
                Some(origin.map_err(|why| fault(layer, "[http] public_url", text, why))?);
        }
        if let Some(Tls { certificate, key }) = &section.tls {
            let tls = Tls {
                certificate: self.place(layer, "[http] tls", certificate)?,
                key: self.place(layer, "[http] tls", key)?,
            };
            self.private_text(layer, &tls.key.to_string_lossy())
                .map_err(|why| fault(layer, "[http] tls", key, why))?;
            http.tls = Some(tls);
        }
        http.jwt = section
            .jwt
            .as_ref()
            .map(|jwt| self.jwt(layer, jwt))
            .transpose()?
            .or(http.jwt);
        http.is_behind_proxy |= section.behind_proxy;
        http.approval_page = section.approval_page.or(http.approval_page);
        http.allows_self_approval = section.self_approval.unwrap_or(http.allows_self_approval);
        self.config.http = Some(http);
        Ok(())
    }

    fn jwt(&mut self, layer: &Layer, section: &JwtSection) -> Result<Jwt, ConfigError> {
        const KEY: &str = "[http.jwt]";
        let mut filled = |text: &Option<String>| {
            text.as_ref()
                .map(|text| self.substitute(layer, KEY, text))
                .transpose()
        };
        let (audience, jwks_url) = (filled(&section.audience)?, filled(&section.jwks_url)?);
        let issuer = self.substitute(layer, KEY, &section.issuer)?;
        let url = |text: &String| secure_url(text).map_err(|why| fault(layer, KEY, text, why));
        if let Some(scope) = section.scopes.iter().find(|it| {
            !it.bytes()
                .all(|c| c.is_ascii_graphic() && !b"\"\\".contains(&c))
        }) {
            return Err(fault(
                layer,
                "[http.jwt] scopes",
                scope,
                "a scope is one word",
            ));
        }
        Ok(Jwt {
            jwks_url: url(&issuer).and_then(|_| jwks_url.as_ref().map(url).transpose())?,
            issuer,
            audience,
            principal_claim: section.principal_claim.clone().unwrap_or("sub".into()),
            groups_claim: section.groups_claim.clone().unwrap_or("groups".into()),
            scopes: section.scopes.clone(),
        })
    }

    /// `--public-url` says that a proxy or a tunnel is in front, unless we have a certificate.
    pub(super) fn given_public_url(&mut self) {
        if let Some(origin) = &self.options.public_url {
            let http = self.config.http.get_or_insert_default();
            (http.public_url, http.is_behind_proxy) = (
                Some(origin.clone()),
                http.is_behind_proxy || http.tls.is_none(),
            );
        }
    }
}
