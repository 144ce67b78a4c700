//! Tells the records of provenance which repositories this jail changes, so that no key that it
//! commits is taken for the user's.

use std::collections::VecDeque;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use ravenclaws_protocol::lock;
use ravenclaws_provenance::RepositoryChange;

use crate::broker::to_errno;
use crate::spec::JailRules;

/// Each takes one of the helper's descriptors. The oldest is ended, and begun again when it is needed.
const MAX_REPOSITORIES: usize = 64;

/// The changes that are under way, oldest first.
#[derive(Default)]
pub struct CommitWatch(Mutex<VecDeque<(GitDirectory, RepositoryChange)>>);

/// A path with its inode and time of birth, since another directory may come to have that path.
type GitDirectory = (PathBuf, u64, Option<SystemTime>);

impl CommitWatch {
    /// Call this before `path` is changed. `git_dir` is the outermost git directory around it.
    pub fn before_change(&self, rules: &JailRules, git_dir: &Path, path: &Path) -> nix::Result<()> {
        // `git status` saves the index, which has no say in what is committed.
        if path == git_dir.join("index") || path == git_dir.join("index.lock") {
            return Ok(());
        }
        self.begin(rules, git_dir)?;

        // A submodule's repository lies in its parent's, under a name of any depth.
        let modules = git_dir.join("modules");
        for folder in path.ancestors().skip(1) {
            let objects = folder.join("objects");
            if folder.starts_with(&modules) && (path == objects || objects.exists()) {
                self.begin(rules, folder)?;
            }
        }
        Ok(())
    }

    fn begin(&self, rules: &JailRules, git_dir: &Path) -> nix::Result<()> {
        // The directory itself is about to be made, or `.git` is a file that names one.
        let Some(metadata) = git_dir.metadata().ok().filter(Metadata::is_dir) else {
            return Ok(());
        };
        let identity = (git_dir.to_owned(), metadata.ino(), metadata.created().ok());
        let mut changes = lock(&self.0);
        if changes.iter().any(|(known, _)| *known == identity) {
            return Ok(());
        }

        if changes.len() == MAX_REPOSITORIES
            && let Some((_, oldest)) = changes.pop_front()
        {
            oldest.end();
        }
        let change = rules.provenance.begin_change(git_dir).map_err(to_errno)?;
        changes.push_back((identity, change));
        Ok(())
    }

    /// Call this once every process of the jail has ended.
    pub fn finish(&self) {
        for (_, change) in lock(&self.0).drain(..) {
            change.end();
        }
    }
}
