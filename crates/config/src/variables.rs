//! Expands `${VAR}`, `${VAR:-default}`, `${file:PATH}`, `${workdir}` and `${$}` in a config's
//! strings.
//!
//! A secret that is read here is added to the values that are kept out of records, and the file
//! that holds it is denied to every tool.

use std::io;
use std::path::{Path, PathBuf};

use ravenclaws_policy::redact::is_secret_variable;

use crate::ConfigError;
use crate::context::LayerContext;
use crate::read::{MIB, decode, read_one_past};

/// The size limit of a file that holds a secret, or a server's variables.
const MAX_SECRET_FILE_MB: u64 = 1;
const MAX_SECRET_FILE_BYTES: u64 = MAX_SECRET_FILE_MB * MIB;

/// How a config writes a `${` that starts no variable.
pub const ESCAPED_DOLLAR_BRACE: &str = "${$}{";

/// Why a variable or a secret file has no value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MissingValue {
    #[error("the variable {0} is not set")]
    UnsetVariable(String),
    #[error("the file {0} is missing")]
    NoSuchFile(PathBuf),
    #[error("the file {0} cannot be read: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("the file {0} is larger than {MAX_SECRET_FILE_MB} MiB")]
    TooLarge(PathBuf),
    #[error("the file {0} is not UTF-8; save it as UTF-8")]
    NotUtf8(PathBuf),
}

/// The outcome of expanding a well-formed string.
pub(crate) enum Expansion {
    Complete(String),
    /// The first variable or file that has no value.
    Missing(MissingValue),
}

/// Like [`expand`], but returns `None` while reading the variables waits for trust.
///
/// `${workdir}` reveals nothing, so it needs no trust.
pub(crate) fn expand_if_trusted(
    context: &mut LayerContext<'_>,
    key: &str,
    text: &str,
) -> Result<Option<String>, ConfigError> {
    let needs_trust = text.replace("${workdir}", "").contains("${");
    if needs_trust && !context.permits(key, text) {
        return Ok(None);
    }
    expand(context, key, text).map(Some)
}

/// Expands `text`, the value of `key`. The caller must have checked that the layer may set it.
pub(crate) fn expand(
    context: &mut LayerContext<'_>,
    key: &str,
    text: &str,
) -> Result<String, ConfigError> {
    match try_expand(context, key, text)? {
        Expansion::Complete(expanded) => Ok(expanded),
        Expansion::Missing(missing) => Err(context.layer.invalid(key, text, missing)),
    }
}

/// Like [`expand`], and makes the result an absolute path.
pub(crate) fn expand_path(
    context: &mut LayerContext<'_>,
    key: &str,
    text: &str,
) -> Result<PathBuf, ConfigError> {
    let expanded = expand(context, key, text)?;
    Ok(context.absolute(&expanded))
}

/// Like [`expand`], but leaves it to the caller what a missing value means.
pub(crate) fn try_expand(
    context: &mut LayerContext<'_>,
    key: &str,
    text: &str,
) -> Result<Expansion, ConfigError> {
    let mut pieces = text.split("${");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();

    for piece in pieces {
        let Some((reference, literal)) = piece.split_once('}') else {
            let reason = "a `${` is not closed; write `${$}{` for those two characters";
            return Err(context.layer.invalid(key, text, reason));
        };
        match resolve(context, reference) {
            Ok(value) => expanded.push_str(&value),
            Err(missing) => return Ok(Expansion::Missing(missing)),
        }
        expanded.push_str(literal);
    }
    Ok(Expansion::Complete(expanded))
}

/// The value of `reference`, which is the text between `${` and `}`.
fn resolve(context: &mut LayerContext<'_>, reference: &str) -> Result<String, MissingValue> {
    if reference == "$" {
        return Ok("$".into());
    }
    if let Some(path) = reference.strip_prefix("file:") {
        return resolve_file(context, path);
    }
    match reference.split_once(":-") {
        Some((name, default)) => resolve_variable(context, name, Some(default)),
        None => resolve_variable(context, reference, None),
    }
}

fn resolve_file(context: &mut LayerContext<'_>, path: &str) -> Result<String, MissingValue> {
    let text = read_secret_file(context, path)?;
    context.config.secrets.push(text.trim().to_owned());

    // An editor ends a file with a line break. In a token that `import` stored, any line break
    // belongs to the token.
    let is_imported = Path::new(path).starts_with(context.places.state.join("tokens"));
    if is_imported {
        return Ok(text);
    }
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

fn resolve_variable(
    context: &mut LayerContext<'_>,
    name: &str,
    default: Option<&str>,
) -> Result<String, MissingValue> {
    if name == "workdir" {
        return Ok(context.config.workdir.to_string_lossy().into_owned());
    }

    let value = std::env::var(name).ok();
    // As in a shell, `:-` also replaces an empty value.
    if let Some(default) = default
        && value.as_ref().is_none_or(String::is_empty)
    {
        return Ok(default.into());
    }
    let Some(value) = value else {
        return Err(MissingValue::UnsetVariable(name.into()));
    };

    let is_path = value.starts_with('/');
    if is_secret_variable(name) && !is_path {
        context.config.secrets.push(value.clone());
    }
    Ok(value)
}

/// Reads a file that holds secrets, and keeps every tool from reading or writing it.
pub(crate) fn read_secret_file(
    context: &mut LayerContext<'_>,
    path: &str,
) -> Result<String, MissingValue> {
    let path = context.absolute(path);
    let real = match path.canonicalize() {
        Ok(real) if real.is_file() => real,
        _ => return Err(MissingValue::NoSuchFile(path)),
    };
    // The state folder is protected as a whole.
    if !real.starts_with(&context.places.state) {
        context.deny_file(&real);
    }

    let bytes = match read_one_past(&real, MAX_SECRET_FILE_BYTES) {
        Ok(bytes) => bytes,
        Err(error) => return Err(MissingValue::Unreadable(path, error)),
    };
    if bytes.len() as u64 > MAX_SECRET_FILE_BYTES {
        return Err(MissingValue::TooLarge(path));
    }
    decode(&bytes).ok_or(MissingValue::NotUtf8(path))
}
