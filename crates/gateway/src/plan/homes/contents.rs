//! Works out what a jail finds in its private `HOME`: the user's settings that builds need, and
//! none of the user's credentials.

use std::path::{Path, PathBuf};

use ravenclaws_policy::paths::PathRules;

use super::sources;
use super::toolchains;
use crate::jail::{HomeFiles, PrivateFolders};
use crate::plan::{JailOwner, Planner, git};

/// The files and links to put in the `private` folders of `owner`.
pub fn home_files(planner: &Planner, owner: JailOwner, private: &PrivateFolders) -> HomeFiles {
    let mut home = HomeBuilder {
        planner,
        path: private.home(),
        contents: HomeFiles::default(),
    };
    let config = &planner.config;
    let has_logins =
        matches!(owner, JailOwner::Shell) && config.allow_registries && config.sandbox_enabled;
    home.add_registry_settings(&private.cache, has_logins);

    match owner {
        JailOwner::Shell => {
            home.add_git_settings(&planner.policy.paths, &planner.config.sockets);
            home.link_grants(&planner.policy.paths);
            sources::link_stores(&mut home.contents, planner, private);
        }
        JailOwner::Server(server_id) => {
            let server = &planner.config.servers[server_id];
            let plan = &planner.servers[server_id];
            if plan.profile.is_some_and(|profile| profile.uses_git) {
                home.add_git_settings(&plan.policy.paths, &server.sockets);
            }
            home.link_grants(&plan.policy.paths);
        }
        JailOwner::Installer(_) | JailOwner::Hook(_) | JailOwner::Snippet => {}
    }

    if !matches!(owner, JailOwner::Snippet) {
        toolchains::link_toolchains(&mut home.contents, planner, &home.path);
        toolchains::add_user_site_packages(&mut home.contents, planner, &home.path);
    }
    if matches!(owner, JailOwner::Shell) {
        toolchains::add_installer_settings(&mut home.contents, planner, private);
    }
    home.contents
}

struct HomeBuilder<'a> {
    planner: &'a Planner,
    /// The jail's `HOME`.
    path: PathBuf,
    contents: HomeFiles,
}

impl HomeBuilder<'_> {
    fn add_file(&mut self, path: PathBuf, text: String) {
        self.contents.files.push((path, text.into()));
    }

    /// The place in the jail's home that corresponds to a path inside the user's home.
    fn counterpart_of(&self, path: &Path) -> Option<PathBuf> {
        let inside = path.strip_prefix(&self.planner.places.home).ok()?;
        if inside == Path::new("") {
            return None;
        }
        Some(self.path.join(inside))
    }

    /// npm does not publish without a token. So where the proxy `has_logins`, it gets stand-ins.
    fn add_registry_settings(&mut self, cache: &Path, has_logins: bool) {
        let planner = self.planner;
        for file in &planner.registries().files {
            let folder = file.path.parent();
            if folder.is_some_and(|folder| folder.ends_with(".cargo")) {
                // Cargo also reads every folder above the project. If it already finds the user's
                // file there, a copy would count twice.
                if !planner.config.workdir.starts_with(&planner.places.home) {
                    self.add_file(cache.join("config.toml"), file.text.clone());
                }
            } else if let Some(copy) = self.counterpart_of(&file.path) {
                let mut text = file.text.clone();
                if has_logins {
                    for place in &file.login_places {
                        text += &format!("{place}:_authToken={}\n", planner.stand_in_for(place));
                    }
                }
                self.add_file(copy, text);
            }
        }
    }

    fn add_git_settings(&mut self, rules: &PathRules, sockets: &[PathBuf]) {
        let places = &self.planner.places;
        let workdir = &self.planner.config.workdir;
        let top = self.planner.outer_work_tree.as_ref().unwrap_or(workdir);
        let secrets = rules.secrets_as_gitignore(top);
        git::add_git_files(&mut self.contents, &self.path, places, &secrets);
        git::add_gpg_files(&mut self.contents, &self.path, places, sockets);
    }

    /// Makes a path such as `~/notes` work in the jail, if it is granted.
    fn link_grants(&mut self, rules: &PathRules) {
        for grant in &rules.grants {
            if let Some(link) = self.counterpart_of(&grant.path) {
                self.contents.links.push((link, grant.path.clone()));
            }
        }
    }
}
