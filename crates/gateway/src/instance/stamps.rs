//! Tells whether the files that decide the policy have changed, without reading them.

use std::path::{Path, PathBuf};

use ravenclaws_store::FileStamp;

/// The stamps of the files that decide the policy. They differ after any change to a file.
#[derive(Clone, PartialEq)]
pub(super) struct ConfigStamps {
    files: Vec<StampedPath>,
}

#[derive(Clone, PartialEq)]
struct StampedPath {
    path: PathBuf,
    /// `None` if the path is missing, or is something other than a regular file, such as a pipe.
    stamp: Option<FileStamp>,
}

impl ConfigStamps {
    /// Stamps `paths` as they are at this moment.
    pub fn take(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut files = Vec::new();
        for path in paths {
            let stamp = match path.metadata() {
                Ok(metadata) if metadata.is_file() => Some(FileStamp::from_metadata(&metadata)),
                _ => None,
            };
            files.push(StampedPath { path, stamp });
        }
        Self { files }
    }

    /// Stamps the same paths again.
    pub fn retake(&self) -> Self {
        Self::take(self.files.iter().map(|file| file.path.clone()))
    }

    /// The stamps of `paths`. A path that is already among these keeps its earlier stamp, so that
    /// a change since then is still noticed. The others are stamped as they are at this moment.
    pub fn for_paths(&self, paths: Vec<PathBuf>) -> Self {
        let mut stamps = Self::take(paths);
        for file in &mut stamps.files {
            if let Some(earlier) = self.find(&file.path) {
                file.stamp = earlier.stamp;
            }
        }
        stamps
    }

    /// Whether `path` is the same file in both, so that any change to it was written in place.
    pub fn has_same_inode(&self, other: &Self, path: &Path) -> bool {
        self.inode_of(path) == other.inode_of(path)
    }

    fn inode_of(&self, path: &Path) -> Option<u64> {
        let stamp = self.find(path)?.stamp?;
        Some(stamp.inode())
    }

    fn find(&self, path: &Path) -> Option<&StampedPath> {
        self.files.iter().find(|file| file.path == path)
    }
}
