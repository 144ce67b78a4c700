//! Names the shell's lasting home, and the folders of the programs that are installed there.
//!
//! The home lasts only under a policy that lets the agent write the workdir. What such an agent
//! leaves in the home for a later run, it could as well leave in the project. Under any other
//! policy the home is new for each run, so that policy neither sees what a wider one left, nor
//! leaves anything for it.

use std::path::PathBuf;

use ravenclaws_policy::pattern::PathPattern;
use ravenclaws_policy::profiles::FOLDERS;
use serde_json::json;

use super::JailOwner;
use crate::jail::LastingHome;
use crate::plan::Planner;

impl Planner {
    pub(in crate::plan) fn has_lasting_home(&self) -> bool {
        self.policy.paths.has_grant_for(&self.config.workdir, true)
    }

    /// Tells apart those in one project who must not share lasting files. A denial does not hold in
    /// a jail's own folders, and they may have a copy of what is denied, so it counts too.
    pub(super) fn lasting_owner(&self) -> String {
        let denied = self.config.denied_paths.iter();
        let mut denied: Vec<&str> = denied.map(PathPattern::as_str).collect();
        denied.sort_unstable();
        denied.dedup();
        json!(["home", self.principal.key(), denied]).to_string()
    }

    pub(super) fn lasting_shell_home(&self) -> Option<LastingHome> {
        if !self.has_lasting_home() {
            return None;
        }
        let owner = self.lasting_owner();
        Some(self.scratch.shell_home(&self.config.workdir, &owner))
    }

    /// The folders of the programs that commands have installed. There are none unless the agent's
    /// own programs may run, since one of them could take an allowed name that `PATH` lacks.
    pub(in crate::plan) fn installed_program_folders(&self) -> Vec<PathBuf> {
        if !self.policy.commands.allows_all_in(&self.config.workdir) {
            return Vec::new();
        }
        let private = self.private_folders(JailOwner::Shell);
        let home = private.home();
        let in_home = FOLDERS.home.programs.iter().map(|name| home.join(name));
        let in_cache = FOLDERS.home.cache_programs.iter();
        in_home
            .chain(in_cache.map(|name| private.cache.join(name)))
            .collect()
    }
}
