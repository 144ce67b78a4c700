//! The files that could switch our guard off, from `policies/checkout.toml`, which explains the fields.

use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use super::parse_embedded;
use crate::pattern::matches_any;

pub static CHECKOUT: LazyLock<CheckoutProfile> =
    LazyLock::new(|| parse_embedded(include_str!("../../../../policies/checkout.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CheckoutProfile {
    switches: Vec<String>,
    words: Vec<String>,
    pub own_files: Vec<String>,
    rewritten: Vec<String>,
    rewritten_after_removal: Vec<String>,
    settings: Vec<SwitchingKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SwitchingKeys {
    files: Vec<String>,
    keys: Vec<String>,
}

fn has_pattern_for(patterns: &[String], path: &Path) -> bool {
    matches_any(patterns, &path.to_string_lossy().to_lowercase())
}

impl CheckoutProfile {
    /// Whether any change to the file at `path` could switch our guard off.
    pub fn is_switch(&self, path: &Path) -> bool {
        has_pattern_for(&self.switches, path)
    }

    /// The keys that could switch our guard off, if the file at `path` can have any.
    pub fn switching_keys(&self, path: &Path) -> Option<&[String]> {
        let mut settings = self.settings.iter();
        let found = settings.find(|entry| has_pattern_for(&entry.files, path))?;
        Some(&found.keys)
    }

    pub fn names_us(&self, content: &[u8]) -> bool {
        let text = String::from_utf8_lossy(content).to_lowercase();
        self.words.iter().any(|word| text.contains(word))
    }

    pub fn is_rewritten(&self, path: &Path) -> bool {
        has_pattern_for(&self.rewritten, path)
    }

    pub fn is_rewritten_after_removal(&self, path: &Path) -> bool {
        has_pattern_for(&self.rewritten_after_removal, path)
    }
}
