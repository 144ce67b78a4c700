//! Places the one file in which some well-known servers keep their data.
//!
//! Version 0.1.0 kept that file in each project's cache. Such a legacy file is copied into the
//! server's persistent home.

use std::io;
use std::path::{Path, PathBuf};

use ravenclaws_config::ServerId;
use ravenclaws_store::key_for;

use super::project_folders;
use crate::jail::copy_file;
use crate::plan::{JailOwner, Planner};

/// The data file of one server.
pub struct ProfileDataFile<'a> {
    planner: &'a Planner,
    server_id: ServerId,
    /// The environment variable that tells the server where the file is.
    pub variable: &'static str,
    /// The file's default name.
    pub name: &'static str,
}

impl<'a> ProfileDataFile<'a> {
    /// Returns `None` unless the server's profile names a data file.
    pub fn of(planner: &'a Planner, server_id: ServerId) -> Option<Self> {
        let file = planner.servers[server_id].profile?.data_file.as_ref()?;
        Some(Self {
            planner,
            server_id,
            variable: &file.variable,
            name: &file.default,
        })
    }

    /// Where the file is by default. A project that shares the server's home with others, and has
    /// a legacy file, goes on with a file of its own.
    pub fn path(&self) -> PathBuf {
        let workdir = &self.planner.config.workdir;
        let home = self.home();
        let of_project = home.join(format!("{}-{}", key_for(workdir), self.name));

        let project_has_file = of_project.exists() || self.legacy_path(workdir).is_file();
        if project_has_file && workdir != self.project_of_home() {
            of_project
        } else {
            home.join(self.name)
        }
    }

    /// Copies the legacy files into the home. The originals stay, since the servers of that name
    /// in all of a project's configs shared them.
    pub(super) fn migrate(&self) -> io::Result<()> {
        let shared = self.home().join(self.name);
        copy_file(&self.legacy_path(self.project_of_home()), &shared)?;
        copy_file(
            &self.legacy_path(&self.planner.config.workdir),
            &self.path(),
        )
    }

    fn home(&self) -> PathBuf {
        let owner = JailOwner::Server(self.server_id);
        self.planner.private_folders(owner).home()
    }

    fn legacy_path(&self, project: &Path) -> PathBuf {
        let folders = project_folders(self.planner, project, JailOwner::Server(self.server_id));
        folders.cache.join(self.name)
    }

    /// The project that the server's home belongs to. For a config that serves many projects,
    /// this is merely the config's folder.
    fn project_of_home(&self) -> &Path {
        let config = &self.planner.config;
        let Some(definition) = &config.servers[self.server_id].definition else {
            return &config.workdir;
        };
        match &definition.project {
            Some(project) => project,
            None => definition.file.parent().unwrap_or(&config.workdir),
        }
    }
}
