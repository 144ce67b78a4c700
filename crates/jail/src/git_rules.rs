//! What a jail's broker is told of the project, for its rules on git.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GitRules {
    /// No jail may take the workdir's repository away, or give it another.
    pub workdir: PathBuf,
    /// The work tree that the workdir is a subfolder of, if it is granted only for git's sake.
    pub outer_work_tree: Option<PathBuf>,
    /// The URLs of the remotes and submodules that `init` or `trust` has recorded.
    pub recorded_remotes: Vec<String>,
}
