//! Decides which home `~` stands for, in a path that is given to the shell or to a file tool.
//!
//! For a command, `~` is always the jail's home, where the user's granted folders appear as links. The
//! file tools follow that. But an agent that names one of the user's own files means that file, and
//! must not be led to think that it has read or changed it. Such a path is judged as the user's.

use std::path::{Component, Path, PathBuf};

use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_policy::profiles::FOLDERS;
use ravenclaws_policy::shell::ScriptAnalysis;

use super::JailOwner;
use super::sources::CachedStore;
use crate::plan::Planner;

impl Planner {
    /// The folder that stands for `~` while a command is analysed.
    pub(in crate::plan) fn home_for_analysis(&self) -> PathBuf {
        if self.has_lasting_home() {
            return self.private_folders(JailOwner::Shell).home();
        }
        self.places.home.clone()
    }

    /// Replaces each path in `home`, which is [`Self::home_for_analysis`], by the one that it means.
    pub(in crate::plan) fn resolve_homes(&self, script: &mut ScriptAnalysis, home: &Path) {
        for file in &mut script.files {
            if let Ok(inside) = file.path.strip_prefix(home) {
                file.path = self.meant_in_home(inside, file.writes);
            }
        }
        for command in &mut script.commands {
            if let Some(cwd) = &command.cwd
                && let Ok(inside) = cwd.strip_prefix(home)
            {
                command.cwd = Some(self.meant_in_home(inside, false));
            }
        }
    }

    /// The path that `~/INSIDE` means.
    pub(in crate::plan) fn meant_in_home(&self, inside: &Path, writes: bool) -> PathBuf {
        let users = self.places.home.join(inside);
        let climbs = inside.components().any(|it| it == Component::ParentDir);
        if !self.has_lasting_home() || climbs || self.policy.paths.has_grant_for(&users, false) {
            return users;
        }

        let private = self.private_folders(JailOwner::Shell);
        for store in CachedStore::all(self, &private.cache) {
            if let Ok(rest) = inside.strip_prefix(&store.usual) {
                return store.current().join(rest);
            }
        }
        let home = private.home();
        if means_users_file(self, inside, &home, writes) {
            return users;
        }
        home.join(inside)
    }
}

fn means_users_file(planner: &Planner, inside: &Path, jails_home: &Path, writes: bool) -> bool {
    let users_home = &planner.places.home;
    let users = users_home.join(inside);
    let is_among = |names: &[String]| names.iter().any(|name| inside.starts_with(name));
    let exists = |path: &Path| path.symlink_metadata().is_ok();
    let Some(top) = inside.iter().next() else {
        // Nobody who writes `rm -r ~` means a scratch folder.
        return writes;
    };

    let access = Access::new(writes, users.is_dir());
    let verdict = planner.own_rules().check(&users, access);
    match verdict {
        Ok(_) | Err(PathRefusal::Outside | PathRefusal::ReadOnly | PathRefusal::Taken(_)) => {}
        Err(PathRefusal::Reserved(_)) => {}
        Err(PathRefusal::Protected(_)) if is_among(&FOLDERS.home.programs) => return false,
        Err(_) => return true,
    }
    if exists(&jails_home.join(inside)) || is_among(&FOLDERS.home.settings) {
        return false;
    }
    if users.is_file() || (verdict.is_ok() && users.is_dir()) {
        return true;
    }

    // Programs make hidden folders, and `~/go`, in any home. One such as `~/Documents` is the user's.
    let mut program_folders = FOLDERS.home.programs.iter();
    let is_made_by_programs = top.as_encoded_bytes().starts_with(b".")
        || program_folders.any(|folder| Path::new(folder).starts_with(top));
    !is_made_by_programs && exists(&users_home.join(top)) && !exists(&jails_home.join(top))
}
