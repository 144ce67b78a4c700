//! Loads `policies/secrets.toml`, which describes each field.

use std::sync::LazyLock;

use ravenclaws_policy::profiles::parse_embedded;
use serde::Deserialize;

use crate::kinds::FileKind;
use crate::shapes::{self, Shape};

pub(crate) static PROFILE: LazyLock<SecretsProfile> =
    LazyLock::new(|| parse_embedded(include_str!("../../../policies/secrets.toml")));

/// Parses the profile at once, and not at its first use.
pub fn load_profile() {
    LazyLock::force(&shapes::PREFIXES);
}

#[derive(Deserialize)]
pub(crate) struct SecretsProfile {
    pub names: NameLists,
    pub values: ValueLists,
    #[serde(rename = "shape")]
    pub shapes: Vec<Shape>,
    #[serde(rename = "file")]
    pub files: Vec<FileKind>,
    pub backups: Backups,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NameLists {
    pub secret_words: Vec<String>,
    pub secret_endings: Vec<String>,
    pub describing: Vec<String>,
    pub quantities: Vec<String>,
    pub identifying: Vec<String>,
    pub public_prefixes: Vec<String>,
    pub holders: Vec<String>,
    pub destinations: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ValueLists {
    pub harmless: Vec<String>,
    pub common: Vec<String>,
    pub example_marks: Vec<String>,
    pub reference_prefixes: Vec<String>,
    pub schemes: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Backups {
    pub endings: Vec<String>,
}

/// Whether `list` has `word`, in any case.
pub(crate) fn has_word(list: &[String], word: &str) -> bool {
    list.iter().any(|listed| listed.eq_ignore_ascii_case(word))
}
