//! Decides whether a key is a test's fixture.

use std::path::Path;

use ravenclaws_git::{ObjectKind, ObjectStore, Repository, file_in_commit, is_blob_id};
use ravenclaws_policy::profiles::FIXTURES;

use crate::Provenance;

/// Whether `path` is named like a fixture, in a folder that is named like a test's. It takes no I/O.
pub fn may_be_fixture(path: &Path) -> bool {
    FIXTURES.is_key(path) && FIXTURES.is_in_test_folder(path)
}

/// Whether a file that moves between these paths comes into a test folder of a repository.
pub fn becomes_test_file(from: &Path, to: &Path) -> bool {
    FIXTURES.is_in_test_folder(to) && is_test_file(to) && !is_test_file(from)
}

/// Whether `path` lies in a test folder of its repository.
pub fn is_test_file(path: &Path) -> bool {
    match locate(path) {
        Some((_, name)) => FIXTURES.is_in_test_folder(name),
        None => false,
    }
}

/// The repository of a file, and the file's path in it. A folder above the repository says nothing
/// about what is in it.
fn locate(path: &Path) -> Option<(Repository, &Path)> {
    let repository = Repository::around(path.parent()?)?;
    let name = path.strip_prefix(&repository.work_tree).ok()?;
    Some((repository, name))
}

impl Provenance {
    /// Whether `content`, which the file at `path` holds, is a key that the current commit has in a
    /// test folder, and that no jail put there. Whatever cannot be read makes the answer no.
    pub fn is_fixture(&self, path: &Path, content: &[u8]) -> bool {
        self.check_fixture(path, content).unwrap_or(false)
    }

    fn check_fixture(&self, path: &Path, content: &[u8]) -> Option<bool> {
        let (repository, name) = locate(path)?;
        if !may_be_fixture(name) {
            return None;
        }
        let common_folder = repository.common_folder().canonicalize().ok()?;
        let objects = ObjectStore::open(&common_folder);
        let blob_id = file_in_commit(&objects, &repository.head().ok()??, name)?;

        // Knowing a key's name as an object is not enough. The repository must hold its bytes, so a
        // fixture reveals nothing that the repository's readers lack.
        let committed = objects.read(ObjectKind::Blob, &blob_id)?;
        let is_unchanged = is_blob_id(&blob_id, content) || with_crlf(&committed) == content;
        Some(is_unchanged && self.is_users(&common_folder, name, &blob_id).ok()?)
    }
}

/// `text` as git checks it out under `core.autocrlf`.
pub(crate) fn with_crlf(text: &[u8]) -> Vec<u8> {
    let lines: Vec<&[u8]> = text.split(|byte| *byte == b'\n').collect();
    lines.join(&b"\r\n"[..])
}
