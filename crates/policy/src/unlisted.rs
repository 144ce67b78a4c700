//! What a call lacks that only misses an allowlist. A lasting yes is remembered for that.

use std::fmt;
use std::path::{Path, PathBuf};

/// One thing that an allowlist could have.
#[derive(Clone, Debug, PartialEq)]
pub enum Unlisted {
    /// A program's name or path, with the words that its other entries have.
    Command(String),
    Read(PathBuf),
    Write(PathBuf),
    /// As it would be written in `allowed_domains`.
    Host(String),
}

impl Unlisted {
    /// All that would cover this, itself first. As in a config, a folder covers what it holds, and
    /// writing covers reading.
    pub fn covered_by(&self) -> Vec<Self> {
        let writing = |path: &Path| Self::Write(path.into());
        match self {
            Self::Read(path) => {
                let reading = path.ancestors().map(|folder| Self::Read(folder.into()));
                reading.chain(path.ancestors().map(writing)).collect()
            }
            Self::Write(path) => path.ancestors().map(writing).collect(),
            Self::Command(_) | Self::Host(_) => vec![self.clone()],
        }
    }
}

/// Approvals are stored under a digest of this text, so a change to it revokes them.
impl fmt::Display for Unlisted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command(entry) => write!(f, "running {entry}"),
            Self::Read(path) => write!(f, "reading {}", path.display()),
            Self::Write(path) => write!(f, "writing {}", path.display()),
            Self::Host(entry) => write!(f, "reaching {entry}"),
        }
    }
}
