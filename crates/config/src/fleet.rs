//! `[state]` and `[telemetry]`: what replicas share, and what they report.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;
use url::Url;

use super::builder::{Builder, fault};
use super::layers::{Layer, Standing};
use super::remote::described;
use super::{ConfigError, Remote};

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

#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    pub url: Url,
    pub prefix: String,
}

impl Store {
    pub fn address(&self) -> String {
        format!(
            "{}{}",
            self.url.host_str().unwrap_or_default(),
            self.url
                .port()
                .map(|it| format!(":{it}"))
                .unwrap_or_default()
        )
    }
}

impl Serialize for Store {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.address())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Telemetry {
    pub collector: Remote,
    pub service_name: String,
    pub sends_records: bool,
}

impl Builder<'_> {
    pub(super) fn store(&mut self, layer: &Layer) -> Result<(), ConfigError> {
        let Some(StateSection { url, prefix }) = &layer.file.state else {
            return Ok(());
        };
        let shown = if url.contains('@') {
            described(url)
        } else {
            url.clone()
        };
        if !self.permits_value(layer, "[state]", json!({"url": shown, "prefix": prefix})) {
            return Ok(());
        }
        // A named config may describe another deployment, with a store of its own.
        if self.fixed.store && layer.standing == Standing::Found {
            self.overrule(layer, "[state]");
            return Ok(());
        }
        self.fixed.store = layer.is_own;
        let filled = self
            .fill(layer, "[state] url", url)?
            .map_err(|missing| fault(layer, "[state] url", &shown, missing))?;
        let url = Url::parse(&filled.replacen(
            "valkey",
            "redis",
            usize::from(filled.starts_with("valkey")),
        ))
        .ok();
        let url = url.filter(|url| {
            matches!(url.scheme(), "redis" | "rediss") && url.has_host() && url.fragment().is_none()
        });
        let url = url.ok_or_else(|| {
            fault(
                layer,
                "[state] url",
                &shown,
                "write it like redis://127.0.0.1:6379",
            )
        })?;
        let prefix = prefix.clone().unwrap_or("ravenclaws:".into());
        if !prefix
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ":-_./".contains(c))
        {
            return Err(fault(
                layer,
                "[state] prefix",
                &prefix,
                "use letters, digits and : - _ . /",
            ));
        }
        self.config.secrets.extend(url.password().map(String::from));
        self.config.store = Some(Store { url, prefix });
        Ok(())
    }

    pub(super) fn telemetry(&mut self, layer: &Layer) -> Result<(), ConfigError> {
        const KEY: &str = "[telemetry] endpoint";
        let Some(TelemetrySection {
            endpoint,
            headers,
            service_name,
            records,
        }) = &layer.file.telemetry
        else {
            return Ok(());
        };
        let shown: BTreeMap<_, _> = headers
            .iter()
            .map(|(name, value)| (name, described(value)))
            .collect();
        let shown = json!({"endpoint": endpoint, "headers": shown, "service_name": service_name, "records": records});
        if !self.permits_value(layer, "[telemetry]", shown) {
            return Ok(());
        }
        if self.fixed.telemetry && !layer.is_own {
            self.overrule(layer, "[telemetry]");
            return Ok(());
        }
        self.fixed.telemetry = layer.is_own;
        let mut collector = Remote::at(&self.substitute(layer, KEY, endpoint)?)
            .map_err(|why| fault(layer, KEY, endpoint, why))?;
        for (name, text) in headers {
            let wrong = |why: &str| fault(layer, "[telemetry] headers", name, why);
            let value = self
                .fill(layer, "[telemetry] headers", text)?
                .map_err(|missing| wrong(&missing))?;
            let is_valid = http::header::HeaderName::try_from(name).is_ok()
                && value.parse::<http::header::HeaderValue>().is_ok();
            is_valid.then_some(()).ok_or_else(|| {
                wrong("that is not a header's name, or its value is not one line of ASCII")
            })?;
            collector.headers.insert(name.to_ascii_lowercase(), value);
        }
        self.config.secrets.extend(collector.secrets());
        let service_name = service_name.clone().unwrap_or("ravenclaws".into());
        self.config.telemetry = Some(Telemetry {
            collector,
            service_name,
            sends_records: *records != Some(false),
        });
        Ok(())
    }
}
