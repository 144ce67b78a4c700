//! `${VAR}`, `${VAR:-default}`, `${file:PATH}`, `${workdir}` and `${$}` in a config's strings.

use std::io::Read;
use std::path::Path;

use ravenclaws_policy::pattern::PathPattern;
use ravenclaws_policy::redact::names_a_secret;

use super::ConfigError;
use super::builder::{Builder, fault};
use super::layers::Layer;

/// Of a file that holds a secret, or a server's variables.
const FILE_BYTES: u64 = 1 << 20;

/// Stands for a `${` that starts no variable.
pub const ESCAPED_OPENING: &str = "${$}{";

impl Builder<'_> {
    /// `text` with its variables filled in, or `None` while reading them waits for trust.
    pub fn expand(
        &mut self,
        layer: &Layer,
        key: &str,
        text: &str,
    ) -> Result<Option<String>, ConfigError> {
        if text.replace("${workdir}", "").contains("${") && !self.permits_value(layer, key, text) {
            return Ok(None);
        }
        self.substitute(layer, key, text).map(Some)
    }

    pub fn substitute(
        &mut self,
        layer: &Layer,
        key: &str,
        text: &str,
    ) -> Result<String, ConfigError> {
        self.fill(layer, key, text)?
            .map_err(|missing| fault(layer, key, text, missing))
    }

    /// The inner error names a variable or a file that is missing.
    pub(super) fn fill(
        &mut self,
        layer: &Layer,
        key: &str,
        text: &str,
    ) -> Result<Result<String, String>, ConfigError> {
        let mut pieces = text.split("${");
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (inside, after) = piece.split_once('}').ok_or_else(|| {
                fault(
                    layer,
                    key,
                    text,
                    "a `${` is not closed; write `${$}{` for those two characters",
                )
            })?;
            match self.value_of(layer, inside) {
                Ok(value) => filled.extend([&value, after]),
                missing => return Ok(missing),
            }
        }
        Ok(Ok(filled))
    }

    fn value_of(&mut self, layer: &Layer, inside: &str) -> Result<String, String> {
        if inside == "$" {
            return Ok(inside.into());
        }
        if let Some(path) = inside.strip_prefix("file:") {
            let text = self.private_text(layer, path)?;
            self.config.secrets.push(text.trim().to_owned());
            // An editor ends a file with a line break. A token that `import` stored has only those that belong to it.
            let is_imported = Path::new(path).starts_with(self.places.state.join("tokens"));
            return Ok(if is_imported {
                text
            } else {
                text.trim_end_matches(['\r', '\n']).to_owned()
            });
        }
        let (name, default) = inside
            .split_once(":-")
            .map_or((inside, None), |(name, default)| (name, Some(default)));
        let set = match name {
            "workdir" => Some(self.config.workdir.to_string_lossy().into_owned()),
            _ => std::env::var(name)
                .ok()
                .filter(|value| !value.is_empty() || default.is_none()),
        };
        self.config.secrets.extend(
            set.clone()
                .filter(|value| names_a_secret(name) && !value.starts_with('/')),
        );
        set.or(default.map(String::from))
            .ok_or_else(|| format!("the variable {name} is not set"))
    }

    /// A file of secrets, which no tool can then read or write.
    pub(super) fn private_text(&mut self, layer: &Layer, path: &str) -> Result<String, String> {
        let path = self.places.absolute(path, self.base(layer));
        let real = path.canonicalize().ok().filter(|real| real.is_file());
        let real = real.ok_or_else(|| format!("the file {} is missing", path.display()))?;
        if !real.starts_with(&self.places.state) {
            self.config
                .denied_paths
                .extend(PathPattern::new(&real, "", false).ok());
        }
        let mut bytes = Vec::new();
        let read = std::fs::File::open(&real)
            .and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut bytes));
        let length =
            read.map_err(|error| format!("the file {} cannot be read: {error}", path.display()))?;
        if length as u64 > FILE_BYTES {
            return Err(format!(
                "the file {} is larger than {} MiB",
                path.display(),
                FILE_BYTES >> 20
            ));
        }
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
        if is_damaged || text.contains('\0') {
            return Err(format!(
                "the file {} is not UTF-8; save it as UTF-8",
                path.display()
            ));
        }
        Ok(text.into_owned())
    }

    /// The variables in an `env_file`. An error never quotes the line.
    pub(super) fn variables_in(
        &mut self,
        layer: &Layer,
        path: &str,
    ) -> Result<Vec<(String, String)>, String> {
        let text = self.private_text(layer, path)?;
        super::env_file::parse(&text).map_err(|error| format!("in {path}, {error}"))
    }

    /// For a server's entry, where what is missing leaves out that server alone.
    pub(super) fn fill_for(
        &mut self,
        layer: &Layer,
        key: &str,
        text: &str,
        server: &mut super::Server,
    ) -> Result<String, ConfigError> {
        let filled = self.fill(layer, key, text)?;
        Ok(filled
            .inspect_err(|missing| server.lacks(missing.clone()))
            .unwrap_or_else(|_| "missing".into()))
    }
}
