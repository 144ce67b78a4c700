//! Works out what the built-in tools may use beyond the policy's grants: the shell's private folders,
//! dependencies' sources, and the agent's entries in `/tmp`.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, OnceLock};
use std::thread;

use ravenclaws_policy::paths::{
    Access, CheckTime, Grant, GrantOrigin, PathRules, ProtectedPaths, SharedTemp, TMP,
};
use ravenclaws_policy::pattern::PathPattern;
use ravenclaws_provenance::TempEntries;
use ravenclaws_store::key_for;
use ravenclaws_sys::paths;

use super::{JailOwner, sources};
use crate::plan::Planner;

/// What one principal's planner has worked out so far.
#[derive(Default)]
pub struct OwnPaths {
    temp: OnceLock<Option<(TempEntries, SharedTemp)>>,
    sources: OnceLock<Vec<PathBuf>>,
    rules: OnceLock<Arc<PathRules>>,
}

impl Planner {
    /// The policy's path rules, with all that the built-in tools may use without a grant.
    pub(in crate::plan) fn own_rules(&self) -> &Arc<PathRules> {
        self.own_paths.rules.get_or_init(|| {
            let mut rules = self.policy.paths.clone();
            let private = self.private_folders(JailOwner::Shell);
            rules.grants.push(private_grant(private.tmp(), true));
            if self.has_lasting_home() {
                rules.grants.push(private_grant(private.home(), true));
                rules.grants.push(private_grant(private.cache, false));
            }
            for folder in self.source_folders() {
                rules.grants.push(Grant::derived(folder, false));
            }
            if let Some((_, temp)) = self.shared_temp() {
                let protected = Arc::make_mut(&mut rules.protected_paths);
                protected.shared_temp = Some(temp.clone());
                self.protect_search_path_in_temp(protected);
            }
            Arc::new(rules)
        })
    }

    /// The folders of dependencies' sources that the shell and the file tools may read.
    pub(in crate::plan) fn source_folders(&self) -> &[PathBuf] {
        self.own_paths.sources.get_or_init(|| sources::find(self))
    }

    pub(in crate::plan) fn temp_entries(&self) -> Option<&TempEntries> {
        self.shared_temp().map(|(entries, _)| entries)
    }

    /// Whether the agent has made, or could make, the entry of `/tmp` that `path` lies in.
    pub(in crate::plan) fn is_writable_in_temp(&self, path: &Path) -> bool {
        self.shared_temp().is_some_and(|(_, temp)| {
            temp.entry_of(path).is_some() && temp.check(path, Access::Write).is_ok()
        })
    }

    /// A folder on the user's `PATH` may lie in `/tmp` and be missing. The agent must not make it.
    pub(in crate::plan) fn protect_search_path_in_temp(&self, protected: &mut ProtectedPaths) {
        for folder in self.search_folders_in_temp() {
            protected
                .immutable
                .extend(PathPattern::new(&folder, "", false));
        }
    }

    pub(in crate::plan) fn search_folders_in_temp(&self) -> Vec<PathBuf> {
        let Some((_, temp)) = self.shared_temp() else {
            return Vec::new();
        };
        let mut folders = paths::search_path();
        folders.retain(|folder| {
            temp.entry_of(folder).is_some() && !self.policy.paths.has_grant_for(folder, true)
        });
        folders
    }

    /// Removes the records of entries that are gone, once in this process.
    pub(super) fn sweep_temp_records(&self) {
        static SWEPT: Once = Once::new();
        if let Some(entries) = self.temp_entries() {
            SWEPT.call_once(|| {
                let entries = entries.clone();
                thread::spawn(move || entries.sweep());
            });
        }
    }

    fn shared_temp(&self) -> Option<&(TempEntries, SharedTemp)> {
        let find = || {
            // Without a jail, nothing would record what a command makes.
            if !self.config.allow_tmp || !self.config.sandbox_enabled {
                return None;
            }
            let entries = self.find_temp_entries();
            let owners = Arc::new(entries.clone());
            let temp = SharedTemp::new(&entries.folders, owners, CheckTime::Planning);
            Some((entries, temp))
        };
        self.own_paths.temp.get_or_init(find).as_ref()
    }

    fn find_temp_entries(&self) -> TempEntries {
        let mut folders = Vec::new();
        for listed in &TMP.folders {
            if let Ok(folder) = Path::new(listed).canonicalize()
                && folder != self.places.home
                && !folders.contains(&folder)
            {
                folders.push(folder);
            }
        }
        let owner = format!("{} {}", self.has_lasting_home(), self.lasting_owner());
        let owner = key_for(&self.config.workdir.join(owner));
        TempEntries::new(&self.secrets.provenance, &owner, folders)
    }
}

pub fn private_grant(path: PathBuf, write: bool) -> Grant {
    Grant {
        path,
        write,
        origin: GrantOrigin::Private,
    }
}
