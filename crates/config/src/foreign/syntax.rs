//! Tells the syntax of a config, and parses it into a JSON value.

use std::path::Path;

use serde_json::Value;

use super::json;
use crate::ConfigError;
use crate::error::toml_error;

/// The language in which a config is written.
#[derive(Clone, Copy, PartialEq)]
pub enum ConfigSyntax {
    Json,
    Toml,
    Yaml,
}

impl ConfigSyntax {
    /// Goes by the file's extension. A pipe or a pasted fragment has none, so there the text
    /// decides.
    pub fn detect(path: &Path, text: &str) -> Self {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str() {
            Some("yaml" | "yml") => Self::Yaml,
            Some("toml") => Self::Toml,
            Some("json" | "jsonc") => Self::Json,
            _ => Self::guess_from(text),
        }
    }

    fn guess_from(text: &str) -> Self {
        let text = text.trim_start();
        if text.starts_with(['{', '"', '/', '`']) && !text.starts_with("```toml") {
            Self::Json
        } else {
            Self::Toml
        }
    }

    /// Parses TOML, and anything else as JSON. `name` is what messages call the text.
    pub fn parse(self, text: &str, name: &str) -> Result<Value, ConfigError> {
        let text = without_code_fences(text);
        match self {
            Self::Toml => toml::from_str(&text).map_err(|error| toml_error(&text, name, &error)),
            Self::Json | Self::Yaml => json::parse(&text, name),
        }
    }
}

/// Blanks the fences around text that was pasted from a README. Every line keeps its number.
fn without_code_fences(text: &str) -> String {
    let mut lines = Vec::new();
    for line in text.split('\n') {
        let is_fence = line.trim_start().starts_with("```");
        lines.push(if is_fence { "" } else { line });
    }
    lines.join("\n")
}
