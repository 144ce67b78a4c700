//! Reads an `.npmrc`, which npm, pnpm, Yarn 1 and Bun share.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ravenclaws_policy::hosts::{Destination, HostPattern};
use url::Url;

use super::findings::{Expanded, Findings, FoundLogin, registry_kind};
use crate::egress::Authorization;
use crate::plan::text_file::read_small_text;

/// Adds what the file at `path` says. `name` is what messages call it.
pub fn read(findings: &mut Findings, path: &Path, name: &str) {
    let text = read_small_text(path);
    let settings = settings_in(&text);
    let kind = registry_kind("npm");

    let mut registries = Vec::new();
    for (key, value) in &settings {
        if *key == "registry" || key.ends_with(":registry") {
            registries.extend(findings.add_registry(kind, value, name));
        }
    }
    for place in login_places(&text) {
        let field = |field: &str| settings.get(format!("{place}:{field}").as_str()).copied();
        if let Ok(url) = Url::parse(&format!("https:{place}"))
            && let Some((authorization, expanded)) = authorization_of(field)
        {
            let login = FoundLogin::written(kind, url, authorization, name);
            findings.logins.push(login.with_variables(&expanded));
        }
    }

    if settings.get("strict-ssl") == Some(&"false") {
        let hosts = registries.iter().filter_map(Destination::from_url);
        findings
            .unchecked_hosts
            .extend(hosts.map(HostPattern::exactly));
    }
    findings.replaces_npm_certificates |=
        ["ca", "ca[]"].iter().any(|key| settings.contains_key(key));
    if let Some(file) = settings.get("cafile") {
        findings.certificate_files.push(path.with_file_name(file));
        findings.replaces_npm_certificates |= !file.starts_with('/');
    }
}

/// The places, such as `//npm.example.com/`, for which the text of an `.npmrc` has a credential.
pub fn login_places(text: &str) -> Vec<&str> {
    let mut places = Vec::new();
    for key in settings_in(text).into_keys() {
        if let Some((place, "_authToken" | "_auth" | "_password")) = key.rsplit_once(':')
            && place.starts_with("//")
            && !places.contains(&place)
        {
            places.push(place);
        }
    }
    places
}

/// A later line replaces an earlier one.
fn settings_in(text: &str) -> BTreeMap<&str, &str> {
    let mut settings = BTreeMap::new();
    for line in text.split(['\r', '\n']) {
        if let Some((key, value)) = line.split_once('=')
            && !key.trim_start().starts_with(['#', ';'])
        {
            settings.insert(unquoted(key), unquoted(value));
        }
    }
    settings
}

/// Outside quotes, a `;` or a `#` starts a comment.
fn unquoted(text: &str) -> &str {
    let text = text.trim();
    for quote in ['"', '\''] {
        if let Some(inside) = text.strip_prefix(quote) {
            return inside.split(quote).next().unwrap_or_default();
        }
    }
    text.split([';', '#']).next().unwrap_or_default().trim()
}

/// The header that npm makes of one place's fields, and the text that it came from.
fn authorization_of<'a>(
    field: impl Fn(&str) -> Option<&'a str>,
) -> Option<(Authorization, Expanded)> {
    if let Some(token) = field("_authToken") {
        let token = Expanded::of(token);
        return Some((Authorization::with_scheme("Bearer", &token.text), token));
    }
    if let Some(encoded) = field("_auth") {
        let encoded = Expanded::of(encoded);
        return Some((Authorization::with_scheme("Basic", &encoded.text), encoded));
    }

    let both = Expanded::of(&format!("{}:{}", field("username")?, field("_password")?));
    let (user, encoded) = both.text.rsplit_once(':')?;
    let password = STANDARD.decode(encoded).ok()?;
    let authorization = Authorization::basic(user, &String::from_utf8_lossy(&password));
    Some((authorization, both))
}
