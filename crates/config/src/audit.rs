//! The `[audit]` section.

mod vkey;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use ravenclaws_policy::hosts::Destination;
use ravenclaws_protocol::text::truncate;
use serde::{Deserialize, Serialize, Serializer};
use url::Url;
pub use vkey::{Scheme, Vkey};

use super::ConfigError;
use super::builder::{Builder, fault};
use super::layers::{Layer, Standing};

const MAX_WITNESSES: usize = 16;

#[derive(Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(default, deny_unknown_fields)]
pub struct Section {
    pub path: Option<String>,
    pub durability: Option<Durability>,
    pub segment_kb: Option<NonZeroU32>,
    pub keep_segments: Option<u32>,
    pub witnesses: Vec<WitnessEntry>,
    pub witness_secs: Option<NonZeroU32>,
}

#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct WitnessEntry {
    url: String,
    keys: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Durability {
    #[default]
    Batched,
    Sync,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Witness {
    pub url: Url,
    /// At least one. It must cosign with each.
    #[serde(serialize_with = "names_and_ids")]
    pub keys: Vec<Vkey>,
}

/// An ML-DSA key would be most of every `start` record.
fn names_and_ids<S: Serializer>(keys: &[Vkey], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(
        keys.iter()
            .map(|key| format!("{}+{}", key.name, hex::encode(key.id))),
    )
}

impl Witness {
    pub fn name(&self) -> &str {
        &self.keys[0].name
    }

    pub fn url(text: &str) -> Result<Url, &'static str> {
        let url = Url::parse(text)
            .ok()
            .filter(|url| Destination::of(url).is_some());
        url.ok_or("give the witness's address, starting with http:// or https://")
    }
}

/// How the log is kept.
#[derive(Clone, Debug, Serialize)]
pub struct Keeping {
    pub durability: Durability,
    pub segment_kb: u32,
    /// How many full segments stay; `None` keeps them all.
    pub keep_segments: Option<u32>,
    pub witnesses: Vec<Witness>,
    /// The least time between two submissions.
    pub witness_secs: u32,
}

impl Default for Keeping {
    fn default() -> Self {
        let (durability, keep_segments, witnesses) = Default::default();
        Self {
            durability,
            segment_kb: 64 << 10,
            keep_segments,
            witnesses,
            witness_secs: 10,
        }
    }
}

impl Builder<'_> {
    /// What the user's own config sets holds under every other. Any config may ask for `durability = "sync"`.
    pub(super) fn audit(&mut self, layer: &Layer) -> Result<(), ConfigError> {
        let section = &layer.file.audit;
        let is_for_another_log = self.names_log_of_its_own_runs(layer)?;
        if let Some(path) = &section.path
            && !is_for_another_log
            && self.permits_value(layer, "[audit] path", path)
        {
            let log = self.place(layer, "[audit] path", path)?;
            self.choose_log(layer, log);
        }
        if let Some(durability) = section.durability {
            if layer.is_own {
                self.fixed.syncs = durability == Durability::Sync;
            }
            if self.fixed.syncs && durability != Durability::Sync {
                self.overrule(layer, "[audit] durability");
            } else {
                self.config.keeping.durability = durability;
            }
        }
        // Whoever names the log also says how much of it is kept.
        if !is_for_another_log {
            self.segments(layer);
        }
        let is_fixed = self.fixed.witness_secs;
        if let Some(secs) = self.number(
            layer,
            "[audit] witness_secs",
            section.witness_secs.map(u32::from),
            is_fixed,
        ) {
            self.config.keeping.witness_secs = secs;
            self.fixed.witness_secs = layer.is_own;
        }
        Ok(())
    }

    /// Whether `layer` is the user's own config while another is in use, and its `path` starts at the workdir. To follow
    /// that would put a log into the work tree of every project.
    fn names_log_of_its_own_runs(&mut self, layer: &Layer) -> Result<bool, ConfigError> {
        let Some(path) = &layer.file.audit.path else {
            return Ok(false);
        };
        if layer.standing != Standing::DenialsOnly {
            return Ok(false);
        }
        let expanded = self.substitute(layer, "[audit] path", path)?;
        let is_relative = self.places.absolute(&expanded, Path::new("")).is_relative();
        Ok(path.starts_with("${workdir}") || (is_relative && layer.base.is_none()))
    }

    fn segments(&mut self, layer: &Layer) {
        let section = &layer.file.audit;
        let is_fixed = self.fixed.log || self.fixed.segment_kb;
        if let Some(size) = self.number(
            layer,
            "[audit] segment_kb",
            section.segment_kb.map(u32::from),
            is_fixed,
        ) {
            self.config.keeping.segment_kb = size;
            self.fixed.segment_kb = layer.is_own;
        }
        let is_fixed = self.fixed.log || self.fixed.keep_segments;
        if let Some(count) = self.number(
            layer,
            "[audit] keep_segments",
            section.keep_segments,
            is_fixed,
        ) {
            self.config.keeping.keep_segments = Some(count);
            self.fixed.keep_segments = layer.is_own;
        }
    }

    fn choose_log(&mut self, layer: &Layer, log: PathBuf) {
        if layer.is_own {
            self.fixed.log = true;
        } else if log == self.config.log {
            return;
        } else if self.fixed.log {
            return self.overrule(layer, "[audit] path");
        } else {
            // The user's `keep_segments` is about the default log, and must not delete parts of another.
            if std::mem::take(&mut self.fixed.keep_segments) {
                self.config.keeping.keep_segments = None;
            }
            self.fixed.segment_kb = false;
        }
        self.config.log = log;
    }

    /// The `value` of `key`, if `layer` may set it.
    fn number(
        &mut self,
        layer: &Layer,
        key: &str,
        value: Option<u32>,
        is_fixed: bool,
    ) -> Option<u32> {
        let value = value.filter(|value| self.permits_value(layer, key, value))?;
        if is_fixed && !layer.is_own {
            self.overrule(layer, key);
            return None;
        }
        Some(value)
    }

    /// Those of the user's own config apply under any other, so that a project cannot turn them off.
    pub(super) fn witnesses(&mut self, layer: &Layer) -> Result<(), ConfigError> {
        layer
            .file
            .audit
            .witnesses
            .iter()
            .try_for_each(|entry| self.witness(layer, entry))
    }

    fn witness(&mut self, layer: &Layer, entry: &WitnessEntry) -> Result<(), ConfigError> {
        const KEY: &str = "[audit] witnesses";
        if !self.permits_value(layer, KEY, entry) {
            return Ok(());
        }
        let wrong = |why| fault(layer, KEY, &entry.url, why);
        let url = Witness::url(&self.substitute(layer, KEY, &entry.url)?).map_err(wrong)?;
        let key = |text: &String| {
            Vkey::of_witness(text).map_err(|why| fault(layer, KEY, truncate(text, 80), why))
        };
        let keys: Vec<Vkey> = entry.keys.iter().map(key).collect::<Result<_, _>>()?;
        if keys.is_empty() {
            return Err(wrong(
                "`keys` is empty; give the keys that the witness's operator publishes",
            ));
        }
        let witnesses = &mut self.config.keeping.witnesses;
        witnesses.retain(|earlier| earlier.url != url);
        witnesses.push(Witness { url, keys });
        if witnesses.len() > MAX_WITNESSES {
            return Err(fault(
                layer,
                KEY,
                &entry.url,
                format!("a log may have {MAX_WITNESSES} witnesses"),
            ));
        }
        Ok(())
    }
}
