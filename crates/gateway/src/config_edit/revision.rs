//! Reads a file for editing, and writes it back in the encoding and line endings that it had.
//!
//! Every write is atomic, and a symbolic link stays a link. Saving a revision fails if the file
//! no longer holds the bytes that were read.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use ravenclaws_config::saving::{ReadAttempt, is_being_saved, retry_until_saved};
use ravenclaws_config::{ConfigError, read_text};
use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::text::unified_diff;
use ravenclaws_sys::paths;

use crate::tools;

const OWNER_ONLY_MODE: u32 = 0o600;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// A file as it was read, together with the text that it is to have.
pub struct FileRevision {
    pub path: PathBuf,
    /// The bytes that were read, or `None` if there is no such file yet.
    pub original_bytes: Option<Vec<u8>>,
    original_text: String,
    /// The text to save. If all of the file's lines end in CRLF, they end in LF here.
    pub text: String,
    has_crlf: bool,
    /// Whether only its owner may read the file, if saving creates it.
    pub is_private: bool,
}

impl FileRevision {
    /// Reads the file at `path`. A missing file has an empty text.
    pub fn open(path: &Path) -> Result<Self, ConfigError> {
        // Wait for a save that is under way. An edit of a half-written file would be saved in place
        // of the whole file.
        let contents = retry_until_saved(|| {
            let was_being_saved = is_being_saved(path);
            let result = read_if_exists(path);
            ReadAttempt {
                result,
                save_in_progress: was_being_saved || is_being_saved(path),
            }
        })?;
        let (original_bytes, mut text) = match contents {
            Some((bytes, text)) => (Some(bytes), text),
            None => (None, String::new()),
        };

        let has_crlf = has_only_crlf(&text);
        if has_crlf {
            text = text.replace("\r\n", "\n");
        }

        Ok(Self {
            path: path.into(),
            original_bytes,
            original_text: text.clone(),
            text,
            has_crlf,
            is_private: false,
        })
    }

    /// Whether the text differs from what was read.
    pub fn is_modified(&self) -> bool {
        self.original_text != self.text
    }

    /// The edit as a unified diff, in which `secrets` and all that looks like a token are redacted.
    pub fn diff(&self, secrets: &[String]) -> String {
        let path = self.path.display();
        let old_path = if self.original_bytes.is_some() {
            path.to_string()
        } else {
            "/dev/null".into()
        };

        let redactor = Redactor::new(secrets.into());
        let hunks = unified_diff(&self.original_text, &self.text);
        format!(
            "--- {old_path}\n+++ {path}\n{}",
            redactor.redact_text(&hunks)
        )
    }

    /// The text with the line endings, byte order mark and encoding of the original file.
    pub fn bytes(&self) -> Vec<u8> {
        let text = if self.has_crlf {
            self.text.replace('\n', "\r\n")
        } else {
            self.text.clone()
        };
        let Some((encoding, _)) = self.original_bytes.as_deref().and_then(Encoding::for_bom) else {
            return text.into_bytes();
        };

        let text = format!("{BYTE_ORDER_MARK}{text}");
        if encoding == UTF_16LE {
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else if encoding == UTF_16BE {
            text.encode_utf16().flat_map(u16::to_be_bytes).collect()
        } else {
            text.into_bytes()
        }
    }

    /// Fails if the file no longer holds what was read.
    pub fn check_unchanged(&self) -> io::Result<()> {
        check_contents(&self.path, self.original_bytes.as_deref())
            .map_err(|error| write_error(&self.path, &error))
    }

    /// Writes the text, unless the file has changed since it was read.
    pub fn save(&self) -> io::Result<()> {
        if self.is_private && self.original_bytes.is_none() {
            // The file starts out empty, so that its text is never readable by others.
            replace_unchanged(&self.path, None, b"")?;
            fs::set_permissions(&self.path, Permissions::from_mode(OWNER_ONLY_MODE))?;
            return replace_unchanged(&self.path, Some(b""), &self.bytes());
        }
        replace_unchanged(&self.path, self.original_bytes.as_deref(), &self.bytes())
    }
}

/// Writes a file whole or not at all. A symbolic link, as in a repository of dotfiles, stays one.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let target = paths::real_path(path).map_err(|error| write_error(path, &error))?;
    tools::replace_file(&target, bytes).map_err(|error| write_error(path, &error))
}

/// Like [`replace`], but only if the file still holds the `expected` bytes. `None` expects that
/// there is no such file.
pub fn replace_unchanged(path: &Path, expected: Option<&[u8]>, bytes: &[u8]) -> io::Result<()> {
    let target = paths::real_path(path).map_err(|error| write_error(path, &error))?;
    tools::replace_file_if(&target, bytes, || check_contents(&target, expected))
        .map_err(|error| write_error(path, &error))
}

/// The file's bytes and their decoded text.
fn read_if_exists(path: &Path) -> Result<Option<(Vec<u8>, String)>, ConfigError> {
    if !path.exists() {
        return Ok(None);
    }
    read_text(path).map(Some)
}

/// Whether the text has line breaks, and all of them are CRLF.
fn has_only_crlf(text: &str) -> bool {
    text.contains('\n') && text.matches("\r\n").count() == text.matches('\n').count()
}

fn check_contents(path: &Path, expected: Option<&[u8]>) -> io::Result<()> {
    if fs::read(path).ok().as_deref() != expected {
        return Err(io::Error::other("it has changed meanwhile; try again"));
    }
    Ok(())
}

fn write_error(path: &Path, cause: &io::Error) -> io::Error {
    io::Error::other(format!("{} cannot be written: {cause}", path.display()))
}
