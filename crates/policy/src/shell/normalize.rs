//! Normalises a path by its text alone, without touching the file system.

use std::path::{Component, Path, PathBuf};

/// Removes `.` and `..` from the absolute `path`.
///
/// Symbolic links are not resolved, so the result may name another file if `..` follows a link.
pub fn normalize_lexically(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    // `components` itself leaves out each `.` of an absolute path.
    for component in path.components() {
        if component == Component::ParentDir {
            normalized.pop();
        } else {
            normalized.push(component);
        }
    }
    normalized
}
