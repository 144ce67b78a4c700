//! Says which versions of a file the user has committed, in whichever repository the file lies.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ravenclaws_git::{ObjectStore, Repository, entry_in_commit};
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_provenance::{FileVersion, UsersHistory};

use crate::plan::Planner;

/// Git's mode for the entry that names a submodule's commit.
const GITLINK_MODE: u32 = 0o160_000;

pub struct CommittedVersions<'a> {
    planner: &'a Planner,
    /// The repository of the workdir.
    project: Option<Repository>,
    /// By their common folders. It is `None` where nothing is known.
    histories: HashMap<PathBuf, Option<UsersHistory>>,
}

/// The repository of a file, and the file's path in it.
fn locate(path: &Path) -> Option<(Repository, &Path)> {
    let repository = Repository::around(path.parent()?)?;
    let name = path.strip_prefix(&repository.work_tree).ok()?;
    Some((repository, name))
}

impl<'a> CommittedVersions<'a> {
    pub fn new(planner: &'a Planner) -> Self {
        Self {
            planner,
            project: Repository::around(&planner.config.workdir),
            histories: HashMap::new(),
        }
    }

    /// Whether a commit on the user's own branches, which no jail made, has `version` at `path`.
    pub fn is_users(&mut self, path: &Path, version: Option<&FileVersion>) -> bool {
        let Some((repository, name)) = locate(path) else {
            return false;
        };
        let has_version = |objects: &ObjectStore, commit: &[u8]| {
            FileVersion::is_in_commit(version, objects, commit, name)
        };
        self.has_users_commit(&repository, &has_version)
    }

    /// A submodule's commit is also the user's if one of theirs in the repository around it names it.
    fn has_users_commit(
        &mut self,
        repository: &Repository,
        is_wanted: &dyn Fn(&ObjectStore, &[u8]) -> bool,
    ) -> bool {
        if self
            .history_of(repository)
            .is_some_and(|history| history.has_commit(is_wanted))
        {
            return true;
        }
        let Some((outer, name)) = locate(&repository.work_tree) else {
            return false;
        };
        let objects = ObjectStore::open(&repository.common_folder());
        self.has_users_commit(&outer, &|outer_objects, commit| {
            let entry = entry_in_commit(outer_objects, commit, name).ok().flatten();
            entry.is_some_and(|entry| {
                entry.mode == GITLINK_MODE && is_wanted(&objects, &entry.blob_id)
            })
        })
    }

    /// Whether the current commit, whoever made it, has `version` at `path`.
    pub fn is_in_head(&self, path: &Path, version: &FileVersion) -> bool {
        let Some((repository, name)) = locate(path) else {
            return false;
        };
        let objects = ObjectStore::open(&repository.common_folder());
        let head = repository.head().ok().flatten();
        head.is_some_and(|head| FileVersion::is_in_commit(Some(version), &objects, &head, name))
    }

    /// Whether `path` lies in a work tree other than the project's, which has no index yet.
    pub fn is_in_new_work_tree(&self, path: &Path) -> bool {
        let Some((repository, _)) = locate(path) else {
            return false;
        };
        !self
            .planner
            .config
            .workdir
            .starts_with(&repository.work_tree)
            && repository.git_folder.is_dir()
            && !repository.git_folder.join("index").exists()
    }

    fn history_of(&mut self, repository: &Repository) -> Option<&mut UsersHistory> {
        let folder = repository.common_folder().canonicalize().ok()?;
        if !self.is_watched(&folder) {
            return None;
        }
        let provenance = &self.planner.secrets.provenance;
        let entry = self.histories.entry(folder);
        entry
            .or_insert_with_key(|folder| provenance.users_history(folder).ok())
            .as_mut()
    }

    /// Whether the brokers tell the records of each change to the repository in `folder`. They do
    /// not for one in a jail's own folders, nor for one that a jail has given another name.
    fn is_watched(&self, folder: &Path) -> bool {
        let projects = self
            .project
            .as_ref()
            .and_then(|it| it.common_folder().canonicalize().ok());
        let rules = &self.planner.policy.paths;
        let guard = rules.guard_against(&folder.join("config"), Access::Write);
        projects.is_some_and(|projects| projects == folder)
            || (folder.iter().any(|name| name == ".git")
                && matches!(guard, Some(PathRefusal::Protected(_))))
    }
}
