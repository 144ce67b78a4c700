//! The file that lists the logs which a witness knows.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use ravenclaws_config::audit::Vkey;

use crate::note::normalize_text;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// The path of a file with a line `ORIGIN VKEY` for each log. The file is read for each request,
/// so an edit needs no restart.
pub struct WitnessRegistry(pub PathBuf);

/// A key that may sign the checkpoints of an origin.
pub struct RegisteredLog {
    pub origin: String,
    pub key: Vkey,
}

impl WitnessRegistry {
    /// The logs in the file, or else the reason to show the operator.
    pub fn read(&self) -> Result<Vec<RegisteredLog>, String> {
        let path = self.0.display();
        let mut bytes = Vec::new();
        File::open(&self.0)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot read {path}: {error}"))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(format!(
                "{path} is larger than {} MiB",
                MAX_FILE_BYTES >> 20
            ));
        }

        let mut logs = Vec::new();
        for (index, line) in normalize_text(&bytes).lines().enumerate() {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (origin, key) = line.rsplit_once(char::is_whitespace).unwrap_or_default();
            let key = Vkey::parse_log_key(key).map_err(|reason| {
                format!(
                    "{path}, line {}: {reason}; \
                     write the line that `ravenclaws audit identity` prints: ORIGIN VKEY",
                    index + 1
                )
            })?;
            logs.push(RegisteredLog {
                origin: origin.trim_end().to_owned(),
                key,
            });
        }
        Ok(logs)
    }
}
