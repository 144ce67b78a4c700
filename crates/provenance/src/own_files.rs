//! Environment files that an agent has made. Each has a record with the digest of what it last wrote.

use std::fs;
use std::io;
use std::path::Path;

use ravenclaws_protocol::sha256_hex;

use crate::Provenance;

fn record_name(path: &Path) -> String {
    format!("own-{}", sha256_hex(path.as_os_str().as_encoded_bytes()))
}

impl Provenance {
    /// Whether an agent has ever written the file at `path`. If not, it need not be read.
    pub fn may_be_own(&self, path: &Path) -> bool {
        self.folder.join(record_name(path)).exists()
    }

    /// Whether `content`, which the file at `path` holds, is what an agent last wrote there.
    pub fn is_own(&self, path: &Path, content: &[u8]) -> bool {
        let recorded = fs::read_to_string(self.folder.join(record_name(path)));
        recorded.is_ok_and(|digest| digest == sha256_hex(content))
    }

    /// Notes that an agent has just written `content` to the file at `path`.
    pub fn record_own(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let _lock = self.lock()?;
        self.save(&record_name(path), sha256_hex(content).as_bytes())
    }
}
