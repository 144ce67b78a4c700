//! `[audit] witnesses`: the services that cosign the log's checkpoints.
//!
//! The witnesses in the user's own config apply under any other, so a project cannot turn them off.

use ravenclaws_policy::hosts::Destination;
use ravenclaws_protocol::text::truncate;
use serde::{Deserialize, Serialize, Serializer};
use url::Url;

use super::Vkey;
use crate::ConfigError;
use crate::context::LayerContext;
use crate::variables::expand;

const KEY: &str = "[audit] witnesses";
const MAX_WITNESSES: usize = 16;
const MAX_QUOTED_KEY_BYTES: usize = 80;

#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct WitnessEntry {
    url: String,
    keys: Vec<String>,
}

/// A service that cosigns checkpoints.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Witness {
    pub url: Url,
    /// There is at least one key, and the witness must cosign with each.
    #[serde(serialize_with = "serialize_names_and_ids")]
    pub keys: Vec<Vkey>,
}

/// Leaves out the keys themselves, because an ML-DSA key would be most of every `start` record.
fn serialize_names_and_ids<S: Serializer>(keys: &[Vkey], serializer: S) -> Result<S::Ok, S::Error> {
    let labels = keys
        .iter()
        .map(|key| format!("{}+{}", key.name, hex::encode(key.id)));
    serializer.collect_seq(labels)
}

impl Witness {
    /// The name of the witness's first key.
    pub fn name(&self) -> &str {
        &self.keys[0].name
    }

    /// Parses a witness's address. The error is advice for the user.
    pub fn parse_url(text: &str) -> Result<Url, &'static str> {
        match Url::parse(text) {
            Ok(url) if Destination::from_url(&url).is_some() => Ok(url),
            _ => Err("give the witness's address, starting with http:// or https://"),
        }
    }
}

/// Adds the layer's witnesses. Each needs trust, and replaces an earlier one with the same URL.
pub(crate) fn apply_witnesses(context: &mut LayerContext<'_>) -> Result<(), ConfigError> {
    let layer = context.layer;
    for entry in &layer.file.audit.witnesses {
        if !context.permits(KEY, entry) {
            continue;
        }
        let witness = resolve(context, entry)?;

        let witnesses = &mut context.config.audit.witnesses;
        witnesses.retain(|earlier| earlier.url != witness.url);
        witnesses.push(witness);
        if witnesses.len() > MAX_WITNESSES {
            let reason = format!("a log may have {MAX_WITNESSES} witnesses");
            return Err(layer.invalid(KEY, &entry.url, reason));
        }
    }
    Ok(())
}

fn resolve(context: &mut LayerContext<'_>, entry: &WitnessEntry) -> Result<Witness, ConfigError> {
    let layer = context.layer;
    let url = expand(context, KEY, &entry.url)?;
    let url = Witness::parse_url(&url).map_err(|reason| layer.invalid(KEY, &entry.url, reason))?;

    let mut keys = Vec::new();
    for text in &entry.keys {
        let key = Vkey::parse_witness_key(text)
            .map_err(|reason| layer.invalid(KEY, truncate(text, MAX_QUOTED_KEY_BYTES), reason))?;
        keys.push(key);
    }
    if keys.is_empty() {
        let reason = "`keys` is empty; give the keys that the witness's operator publishes";
        return Err(layer.invalid(KEY, &entry.url, reason));
    }
    Ok(Witness { url, keys })
}
