//! Judges a file by its path, for the gateway. A jail's broker holds the file open, and asks about
//! its content.

use std::io;
use std::path::{Path, PathBuf};

use ravenclaws_git::read_file;
use ravenclaws_policy::paths::{Access, PathRules};

use crate::{MAX_FILE_BYTES, Provenance, may_be_fixture};

#[derive(Clone, Copy)]
enum Reason {
    Fixture,
    /// It is to be read.
    Own,
    /// It is to be written.
    MissingOrOwn,
}

/// A file that would be taken to hold a secret, and was found to hold none.
#[derive(Clone)]
pub struct HarmlessFile {
    provenance: Provenance,
    path: PathBuf,
    reason: Reason,
}

impl Provenance {
    /// Returns `None` unless the file at `path` is harmless, and `rules` allow this access otherwise.
    pub fn harmless_file(
        &self,
        rules: &PathRules,
        path: &Path,
        access: Access,
    ) -> Option<HarmlessFile> {
        let reason = if access == Access::Read
            && may_be_fixture(path)
            && rules.is_readable_unguarded(path)
        {
            Reason::Fixture
        } else if rules.is_open_if_own(path, access) {
            if access.writes() {
                Reason::MissingOrOwn
            } else {
                Reason::Own
            }
        } else {
            return None;
        };
        let file = HarmlessFile {
            provenance: self.clone(),
            path: path.into(),
            reason,
        };
        file.is_still_harmless().then_some(file)
    }
}

impl HarmlessFile {
    pub fn is_fixture(&self) -> bool {
        matches!(self.reason, Reason::Fixture)
    }

    /// The user may have saved the file since, as while a call waits for approval.
    pub fn is_still_harmless(&self) -> bool {
        let Self {
            provenance, path, ..
        } = self;
        match (self.reason, read_file(path, MAX_FILE_BYTES)) {
            (Reason::Fixture, Ok(content)) => provenance.is_fixture(path, &content),
            (Reason::Own | Reason::MissingOrOwn, Ok(content)) => provenance.is_own(path, &content),
            (Reason::MissingOrOwn, Err(error)) => error.kind() == io::ErrorKind::NotFound,
            (Reason::Fixture | Reason::Own, Err(_)) => false,
        }
    }

    /// Call this right after a file tool has written the file. If it cannot be recorded, the file is
    /// secret from then on.
    pub fn record_write(&self) {
        if let Ok(content) = read_file(&self.path, MAX_FILE_BYTES) {
            let _ = self.provenance.record_own(&self.path, &content);
        }
    }
}
