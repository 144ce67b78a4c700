//! `[state]` and `[telemetry]`: what replicas share, and what they report.
//!
//! Each section needs trust as a whole, and a found config cannot replace the user's own.

use std::collections::BTreeMap;

use http::header::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;
use url::Url;

use crate::context::LayerContext;
use crate::layers::LayerRole;
use crate::trust::mask_literal;
use crate::user_settings::{UserSettings, report_overruled};
use crate::variables::{Expansion, expand, try_expand};
use crate::{ConfigError, RemoteEndpoint};

const DEFAULT_KEY_PREFIX: &str = "ravenclaws:";
const DEFAULT_SERVICE_NAME: &str = "ravenclaws";

#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct StateSection {
    /// redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS.
    url: String,
    /// What every key starts with. By default, "ravenclaws:".
    prefix: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct TelemetrySection {
    /// An OTLP/HTTP collector, such as http://127.0.0.1:4318.
    endpoint: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    service_name: Option<String>,
    /// With false, only traces are sent, and no line of the log.
    records: Option<bool>,
}

/// The Redis or Valkey server in which replicas share their state.
#[derive(Clone, Debug, PartialEq)]
pub struct StoreConfig {
    pub url: Url,
    /// What every key starts with.
    pub prefix: String,
}

impl StoreConfig {
    /// The host and any port, which unlike the whole URL are safe to show.
    pub fn address(&self) -> String {
        let host = self.url.host_str().unwrap_or_default();
        match self.url.port() {
            Some(port) => format!("{host}:{port}"),
            None => host.to_owned(),
        }
    }
}

impl Serialize for StoreConfig {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.address())
    }
}

/// Where traces and records are sent.
#[derive(Clone, Debug, Serialize)]
pub struct TelemetryConfig {
    pub collector: RemoteEndpoint,
    pub service_name: String,
    /// Whether the lines of the audit log are sent as well as traces.
    pub sends_records: bool,
}

pub(crate) fn apply_store(
    context: &mut LayerContext<'_>,
    user: &mut UserSettings,
) -> Result<(), ConfigError> {
    const URL_KEY: &str = "[state] url";
    let layer = context.layer;
    let Some(section) = &layer.file.state else {
        return Ok(());
    };

    let may_hold_password = section.url.contains('@');
    let shown_url = if may_hold_password {
        mask_literal(&section.url)
    } else {
        section.url.clone()
    };
    if !context.permits(
        "[state]",
        json!({"url": shown_url, "prefix": section.prefix}),
    ) {
        return Ok(());
    }
    // A config that the user names may describe another deployment, with a store of its own.
    if user.sets_store && layer.role == LayerRole::Found {
        report_overruled(context, "[state]");
        return Ok(());
    }
    user.sets_store = layer.is_user_config;

    let url = match try_expand(context, URL_KEY, &section.url)? {
        Expansion::Complete(url) => url,
        Expansion::Missing(missing) => return Err(layer.invalid(URL_KEY, &shown_url, missing)),
    };
    let Some(url) = parse_store_url(&url) else {
        return Err(layer.invalid(URL_KEY, &shown_url, "write it like redis://127.0.0.1:6379"));
    };
    let prefix = section.prefix.as_deref().unwrap_or(DEFAULT_KEY_PREFIX);
    if !prefix
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || ":-_./".contains(c))
    {
        return Err(layer.invalid(
            "[state] prefix",
            prefix,
            "use letters, digits and : - _ . /",
        ));
    }

    if let Some(password) = url.password() {
        context.config.secrets.push(password.into());
    }
    context.config.store = Some(StoreConfig {
        url,
        prefix: prefix.into(),
    });
    Ok(())
}

/// Parses a `redis://` or `rediss://` URL. Valkey's schemes are other names for those.
fn parse_store_url(text: &str) -> Option<Url> {
    let url = match text.strip_prefix("valkey") {
        Some(rest) => Url::parse(&format!("redis{rest}")).ok()?,
        None => Url::parse(text).ok()?,
    };
    let is_valid =
        matches!(url.scheme(), "redis" | "rediss") && url.has_host() && url.fragment().is_none();
    is_valid.then_some(url)
}

pub(crate) fn apply_telemetry(
    context: &mut LayerContext<'_>,
    user: &mut UserSettings,
) -> Result<(), ConfigError> {
    let layer = context.layer;
    let Some(section) = &layer.file.telemetry else {
        return Ok(());
    };

    if !context.permits("[telemetry]", section.masked()) {
        return Ok(());
    }
    if user.sets_telemetry && !layer.is_user_config {
        report_overruled(context, "[telemetry]");
        return Ok(());
    }
    user.sets_telemetry = layer.is_user_config;

    let collector = resolve_collector(context, section)?;
    context.config.secrets.extend(collector.secrets());
    let service_name = section
        .service_name
        .as_deref()
        .unwrap_or(DEFAULT_SERVICE_NAME);
    context.config.telemetry = Some(TelemetryConfig {
        collector,
        service_name: service_name.into(),
        sends_records: section.records.unwrap_or(true),
    });
    Ok(())
}

impl TelemetrySection {
    /// The section as it may be shown, with a digest in place of each literal header value.
    fn masked(&self) -> Self {
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| (name.clone(), mask_literal(value)))
            .collect();
        Self {
            endpoint: self.endpoint.clone(),
            headers,
            service_name: self.service_name.clone(),
            records: self.records,
        }
    }
}

fn resolve_collector(
    context: &mut LayerContext<'_>,
    section: &TelemetrySection,
) -> Result<RemoteEndpoint, ConfigError> {
    const ENDPOINT_KEY: &str = "[telemetry] endpoint";
    const HEADERS_KEY: &str = "[telemetry] headers";
    let layer = context.layer;

    let endpoint = expand(context, ENDPOINT_KEY, &section.endpoint)?;
    let mut collector = RemoteEndpoint::parse(&endpoint)
        .map_err(|error| layer.invalid(ENDPOINT_KEY, &section.endpoint, error))?;

    for (name, text) in &section.headers {
        let value = match try_expand(context, HEADERS_KEY, text)? {
            Expansion::Complete(value) => value,
            Expansion::Missing(missing) => return Err(layer.invalid(HEADERS_KEY, name, missing)),
        };
        if HeaderName::try_from(name).is_err() || value.parse::<HeaderValue>().is_err() {
            let reason = "that is not a header's name, or its value is not one line of ASCII";
            return Err(layer.invalid(HEADERS_KEY, name, reason));
        }
        collector.headers.insert(name.to_ascii_lowercase(), value);
    }
    Ok(collector)
}
