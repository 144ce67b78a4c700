//! Reads config files and secret files as text. No more than a size limit is ever read.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::ConfigError;

pub(crate) const MIB: u64 = 1 << 20;

/// A file cannot set its own size limit, so this environment variable does.
const SIZE_VARIABLE: &str = "RAVENCLAWS_CONFIG_MB";
const DEFAULT_LIMIT_MB: u64 = 4;

/// Reads a config file, and returns its raw bytes and its decoded text.
pub fn read_text(path: &Path) -> Result<(Vec<u8>, String), ConfigError> {
    let name = path.display();
    let limit_mb = size_limit_mb();
    let max_bytes = limit_mb * MIB;

    let bytes = read_one_past(path, max_bytes)
        .map_err(|error| ConfigError(format!("{name}: cannot read this config: {error}")))?;
    if bytes.len() as u64 > max_bytes {
        return Err(ConfigError(format!(
            "{name}: a config file is limited to {limit_mb} MiB; set {SIZE_VARIABLE} to raise that"
        )));
    }

    let Some(text) = decode(&bytes) else {
        return Err(ConfigError(format!(
            "{name}: it is not UTF-8; save it as UTF-8"
        )));
    };
    Ok((bytes, text))
}

fn size_limit_mb() -> u64 {
    let Ok(setting) = std::env::var(SIZE_VARIABLE) else {
        return DEFAULT_LIMIT_MB;
    };
    setting.parse::<u32>().map_or(DEFAULT_LIMIT_MB, u64::from)
}

/// Reads at most one byte more than `max_bytes`, so that the caller can tell a file is too large.
pub(crate) fn read_one_past(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = File::open(path)?;
    file.take(max_bytes + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Decodes UTF-8, or what a byte order mark announces. Malformed text and NULs give `None`.
pub(crate) fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') {
        return None;
    }
    Some(text.into_owned())
}
