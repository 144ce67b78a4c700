//! Follows a running container's mounts, whose covers hold only for the files that were there at its
//! start, and explains what the container is denied.

mod survey;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ravenclaws_policy::server_section;
use ravenclaws_protocol::lock;

pub use self::survey::{Cover, MountSurvey};

/// How programs report a read of a masked file, in lower case.
const READ_ERRORS: [&str; 2] = ["permission denied", "eacces"];
/// How programs report a change to a read-only mount or to a mount point, in lower case.
const WRITE_ERRORS: [&str; 4] = ["read-only file system", "erofs", "resource busy", "ebusy"];
/// How many paths a note names.
const MAX_NAMED_PATHS: usize = 5;

/// What is known about one start of a container.
pub struct ContainerWatch {
    surveys: Mutex<Vec<MountSurvey>>,
    /// How a suggested fix names the server's entry in the config.
    config_section: String,
    /// Set if the container has no network, and its arguments did not ask for that.
    network_note: Option<String>,
}

impl fmt::Debug for ContainerWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContainerWatch").finish_non_exhaustive()
    }
}

impl ContainerWatch {
    /// `network_fix` says how to give the container a network, if it is denied one.
    pub fn new(server: &str, surveys: Vec<MountSurvey>, network_fix: Option<String>) -> Self {
        let note = |fix| format!("Its container has no network. If that is the cause, {fix}.");
        Self {
            surveys: Mutex::new(surveys),
            config_section: server_section(server),
            network_note: network_fix.map(note),
        }
    }

    /// A folder that may have moved while the engine made the mounts. Ask once the server answers.
    pub fn moved_folder(&self) -> Option<PathBuf> {
        let surveys = lock(&self.surveys);
        surveys
            .iter()
            .find_map(MountSurvey::moved_folder)
            .map(PathBuf::from)
    }

    /// A guarded path that has been made or replaced since the last look, and so has no cover.
    pub fn uncovered_path(&self) -> Option<PathBuf> {
        lock(&self.surveys)
            .iter_mut()
            .find_map(MountSurvey::uncovered_path)
    }

    /// What the container is denied that could be the cause of `failure`, with the way to allow it.
    pub fn explain(&self, failure: &str) -> Vec<String> {
        let failure = failure.to_lowercase();
        let mentions = |errors: &[&str]| errors.iter().any(|error| failure.contains(error));
        let section = &self.config_section;

        let mut notes = Vec::new();
        if mentions(&READ_ERRORS)
            && let Some(paths) = self.list(Cover::Mask, &failure)
        {
            notes.push(format!(
                "Its container cannot read these secret files: {paths}. \
                 If it needs one, add that to {section} read_only_paths."
            ));
        }
        if mentions(&WRITE_ERRORS)
            && let Some(paths) = self.list(Cover::ReadOnly, &failure)
        {
            notes.push(format!(
                "Its container cannot change or move these guarded paths: {paths}. \
                 If it needs to, add that path to {section} allowed_paths."
            ));
        }
        if notes.is_empty() {
            notes.extend(self.network_note.clone());
        }
        notes
    }

    /// Some of the paths with this cover, beginning with those whose names are in `failure`.
    fn list(&self, cover: Cover, failure: &str) -> Option<String> {
        let surveys = lock(&self.surveys);
        let mut paths: Vec<&Path> = surveys
            .iter()
            .flat_map(|survey| survey.covered_by(cover))
            .collect();
        if paths.is_empty() {
            return None;
        }
        paths.sort_by_key(|path| {
            let name = path.file_name().unwrap_or_default();
            !failure.contains(&name.to_string_lossy().to_lowercase())
        });

        let named = paths.iter().take(MAX_NAMED_PATHS);
        let mut names: Vec<String> = named.map(|path| path.display().to_string()).collect();
        if paths.len() > names.len() {
            names.push(format!("{} more", paths.len() - names.len()));
        }
        Some(names.join(", "))
    }
}
