//! Gives a jail what its rules on git need to know of the project.

use ravenclaws_jail::GitRules;
use ravenclaws_policy::paths::{Access, Grant, GrantOrigin};
use ravenclaws_store::StateFolder;

use super::JailBuilder;
use crate::plan::{JailOwner, Planner, RecordedSources, SourceEntry};

impl JailBuilder<'_> {
    /// Grants writing in the work tree that the workdir is a subfolder of. The broker leaves that
    /// to git. The grant counts as named, so that `read_only_paths` inside it still hold.
    pub(super) fn allow_outer_work_tree(&mut self) {
        let planner = self.planner;
        // A named grant would lift a guard that covers the whole repository.
        if let Some(top) = &planner.outer_work_tree
            && planner
                .policy
                .paths
                .check(&top.join(".git"), Access::Read)
                .is_ok()
        {
            self.grants.push(Grant {
                path: top.clone(),
                write: true,
                origin: GrantOrigin::Named,
            });
        }
    }
}

pub(super) fn git_rules(planner: &Planner, owner: JailOwner) -> GitRules {
    let workdir = &planner.config.workdir;
    let recorded = RecordedSources::load(&StateFolder::new(&planner.places.state), workdir);
    let mut recorded_remotes = Vec::new();
    for entry in recorded.entries {
        if let SourceEntry::Remote(url) = entry {
            recorded_remotes.push(url);
        }
    }
    GitRules {
        workdir: workdir.clone(),
        outer_work_tree: match owner {
            JailOwner::Shell => planner.outer_work_tree.clone(),
            _ => None,
        },
        recorded_remotes,
    }
}
