//! Environment files that an agent has made. Each has a record: a line with the digest of what the
//! agent last wrote, and then the file's path.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ravenclaws_protocol::sha256_hex;

use crate::Provenance;

const RECORD_PREFIX: &str = "own-";
const MAX_LISTED_RECORDS: usize = 2000;

fn record_name(path: &Path) -> String {
    format!("{RECORD_PREFIX}{}", sha256_hex(path.as_os_str().as_bytes()))
}

fn record(path: &Path, content: &[u8]) -> Vec<u8> {
    let digest = sha256_hex(content);
    [digest.as_bytes(), b"\n", path.as_os_str().as_bytes()].concat()
}

impl Provenance {
    /// Whether an agent has ever written the file at `path`. If not, it need not be read.
    pub fn may_be_own(&self, path: &Path) -> bool {
        self.folder.join(record_name(path)).exists()
    }

    /// Whether `content`, which the file at `path` holds, is what an agent last wrote there.
    pub fn is_own(&self, path: &Path, content: &[u8]) -> bool {
        let recorded = fs::read(self.folder.join(record_name(path)));
        recorded.is_ok_and(|recorded| recorded == record(path, content))
    }

    /// The paths that an agent has ever written, in any project.
    pub fn own_paths(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        let entries = self.folder.read_dir().into_iter().flatten().flatten();
        for entry in entries.take(MAX_LISTED_RECORDS) {
            if entry
                .file_name()
                .to_string_lossy()
                .starts_with(RECORD_PREFIX)
                && let Ok(recorded) = fs::read(entry.path())
                && let Some(line_end) = recorded.iter().position(|byte| *byte == b'\n')
            {
                paths.push(OsStr::from_bytes(&recorded[line_end + 1..]).into());
            }
        }
        paths
    }

    /// Notes that an agent has just written `content` to the file at `path`.
    pub fn record_own(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let _lock = self.lock()?;
        self.save(&record_name(path), &record(path, content))
    }
}
