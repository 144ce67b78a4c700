//! Changes to files that people keep. Their comments, order, encoding and line endings stay as they are.

mod document;
mod draft;
mod restore;
mod values;

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub use document::Document;
pub use draft::Draft;
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use ravenclaws_config::saving::{Attempt, is_being_saved, once_saved};
use ravenclaws_config::{ConfigError, read_text};
use ravenclaws_policy::redact::Redactor;
use ravenclaws_protocol::text::difference;
use ravenclaws_sys::paths;
pub use restore::restored;

/// A file as it is, and as it is to be.
pub struct Revision {
    pub path: PathBuf,
    /// `None` if there is no such file yet.
    pub before: Option<Vec<u8>>,
    old: String,
    pub text: String,
    has_crlf: bool,
    /// Whether a new file is for its owner alone.
    pub is_private: bool,
}

impl Revision {
    pub fn open(path: &Path) -> Result<Self, ConfigError> {
        // An edit to a file that is half saved would take the place of the whole.
        let read = once_saved(|| {
            let was_being_saved = is_being_saved(path);
            let result = path.exists().then(|| read_text(path));
            Attempt {
                result,
                met_a_save: was_being_saved || is_being_saved(path),
            }
        });
        let (before, text) = read.transpose()?.unzip();
        let text = text.unwrap_or_default();
        let has_crlf =
            text.contains('\n') && text.matches("\r\n").count() == text.matches('\n').count();
        let old = if has_crlf {
            text.replace("\r\n", "\n")
        } else {
            text
        };
        Ok(Self {
            path: path.into(),
            before,
            text: old.clone(),
            old,
            has_crlf,
            is_private: false,
        })
    }

    pub fn changes(&self) -> bool {
        self.old != self.text
    }

    /// With `secrets`, and all that looks like a token, hidden.
    pub fn diff(&self, secrets: &[String]) -> String {
        let (path, screen) = (self.path.display(), Redactor::new(secrets.into()));
        let old = if self.before.is_some() {
            path.to_string()
        } else {
            "/dev/null".into()
        };
        format!(
            "--- {old}\n+++ {path}\n{}",
            screen.text(&difference(&self.old, &self.text))
        )
    }

    pub fn bytes(&self) -> Vec<u8> {
        let text = if self.has_crlf {
            self.text.replace('\n', "\r\n")
        } else {
            self.text.clone()
        };
        let Some((encoding, _)) = self.before.as_deref().and_then(Encoding::for_bom) else {
            return text.into();
        };
        let text = format!("\u{feff}{text}");
        match encoding {
            _ if encoding == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ if encoding == UTF_16BE => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => text.into(),
        }
    }

    /// An error if the file is no longer what was read.
    pub fn check(&self) -> io::Result<()> {
        let checked = check(&self.path, self.before.as_deref());
        checked.map_err(|error| {
            io::Error::other(format!(
                "{} cannot be written: {error}",
                self.path.display()
            ))
        })
    }

    pub fn save(&self) -> io::Result<()> {
        if self.is_private && self.before.is_none() {
            replace_unchanged(&self.path, None, b"")?;
            std::fs::set_permissions(&self.path, PermissionsExt::from_mode(0o600))?;
            return replace_unchanged(&self.path, Some(b""), &self.bytes());
        }
        replace_unchanged(&self.path, self.before.as_deref(), &self.bytes())
    }
}

fn check(path: &Path, before: Option<&[u8]>) -> io::Result<()> {
    if std::fs::read(path).ok().as_deref() == before {
        return Ok(());
    }
    Err(io::Error::other("it has changed meanwhile; try again"))
}

/// Like [`replace`], but only if the file still holds what it did `before`. `None` means that there was no such file.
pub fn replace_unchanged(path: &Path, before: Option<&[u8]>, bytes: &[u8]) -> io::Result<()> {
    let written = paths::real(path)
        .and_then(|real| crate::tools::replace_if(&real, bytes, || check(&real, before)));
    written
        .map_err(|error| io::Error::other(format!("{} cannot be written: {error}", path.display())))
}

/// Writes a file whole or not at all. If it is a link, as in a repository of dotfiles, it stays one.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let written = paths::real(path).and_then(|real| crate::tools::replace(&real, bytes));
    written
        .map_err(|error| io::Error::other(format!("{} cannot be written: {error}", path.display())))
}
