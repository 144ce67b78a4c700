//! Loads `policies/tokens.toml`, which describes what secrets look like and what they are called.

use std::sync::LazyLock;

use serde::Deserialize;

use super::named::NameRule;

pub(super) const PATTERNS_FILE: &str = include_str!("../../../../policies/tokens.toml");

/// The file is compiled in and the tests read it, so a mistake in it cannot reach a user.
pub(super) static PATTERNS: LazyLock<SecretPatterns> =
    LazyLock::new(|| toml::from_str(PATTERNS_FILE).expect("policies/tokens.toml"));

#[derive(Deserialize)]
pub(super) struct SecretPatterns {
    /// A variable holds a secret if its name, in upper case, contains one of these.
    pub variable_words: Vec<String>,
    /// A regular expression for how the name of a JSON member that holds a secret ends.
    pub member_names: String,
    /// What `{password}` stands for in the pattern of a [`NameRule`].
    pub password_names: String,
    /// What `{token}` stands for in the pattern of a [`NameRule`].
    pub token_names: String,
    /// What `{search}` stands for in the pattern of a [`NameRule`].
    pub search_commands: String,
    /// Words that are no secrets even after a secret's name, such as `null` and `string`.
    pub plain_values: Vec<String>,
    /// A regular expression for each kind of token that has a recognisable shape.
    #[serde(rename = "patterns")]
    pub shapes: Vec<String>,
    #[serde(rename = "named")]
    pub name_rules: Vec<NameRule>,
}
