//! The names of tests' folders, and of the keys that tests ship with.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use super::parse_embedded;
use crate::pattern::matches_any;

pub static FIXTURES: LazyLock<FixtureNames> =
    LazyLock::new(|| parse_embedded(include_str!("../../../../policies/fixtures.toml")));

/// The contents of `policies/fixtures.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FixtureNames {
    folders: Vec<String>,
    keys: Vec<String>,
}

impl FixtureNames {
    /// Whether the last name of `path` is that of a key.
    pub fn is_key(&self, path: &Path) -> bool {
        path.file_name()
            .is_some_and(|name| is_among(&self.keys, name))
    }

    /// Whether a folder above the last name of `path` is a test's.
    pub fn is_in_test_folder(&self, path: &Path) -> bool {
        let mut folders = path.parent().into_iter().flatten();
        folders.any(|name| is_among(&self.folders, name))
    }
}

fn is_among(patterns: &[String], name: &OsStr) -> bool {
    matches_any(patterns, &name.to_string_lossy().to_ascii_lowercase())
}
