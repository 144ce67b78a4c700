//! Which files are secret: those that no tool may read unless the config names them.

use std::path::{Path, PathBuf};

use ravenclaws_policy::Plan;
use ravenclaws_policy::paths::{Access, PathRefusal, PathRules};
use ravenclaws_sys::paths;

use crate::plan::Planner;

/// The ways in which a shell command starts a path in the home folder.
const HOME_PREFIXES: [&str; 3] = ["~/", "$HOME/", "${HOME}/"];

/// The secret files of one policy.
#[derive(Clone, Copy)]
pub struct SecretFiles<'a> {
    planner: &'a Planner,
}

impl<'a> SecretFiles<'a> {
    pub fn new(planner: &'a Planner) -> Self {
        Self { planner }
    }

    /// The secret files that `plan` writes.
    pub fn written_by(self, plan: &Plan) -> impl Iterator<Item = &Path> {
        plan.paths
            .iter()
            .filter(move |(path, access)| access.writes() && self.contains(path))
            .map(|(path, _access)| path.as_path())
    }

    /// Whether a path, as a caller wrote it, names a secret file either directly or through links.
    pub fn is_named_by(self, written_path: &str) -> bool {
        let path = self.absolute(written_path);
        if self.contains(&paths::normalize(&path)) {
            return true;
        }
        paths::real_path(&path).is_ok_and(|real_path| self.contains(&real_path))
    }

    /// Whether a path from the workdir names a secret file. Links are not followed.
    pub fn contains_relative(self, path: &str) -> bool {
        self.contains(&self.planner.config.workdir.join(path))
    }

    fn contains(self, path: &Path) -> bool {
        // The grants are left out, because a file is still secret when tools may use it.
        let rules = PathRules {
            grants: Vec::new(),
            protected_paths: self.planner.policy.paths.protected_paths.clone(),
        };
        matches!(
            rules.check(path, Access::Read),
            Err(PathRefusal::Secret(_) | PathRefusal::Denied(_))
        )
    }

    fn absolute(self, written_path: &str) -> PathBuf {
        for prefix in HOME_PREFIXES {
            if let Some(in_home) = written_path.strip_prefix(prefix) {
                return self.planner.policy.paths.protected_paths.home.join(in_home);
            }
        }
        self.planner.config.workdir.join(written_path)
    }
}
