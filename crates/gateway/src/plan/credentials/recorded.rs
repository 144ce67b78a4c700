//! The remotes, registries and uses of the user's logins that `init` or `trust` found in a project.
//!
//! An agent can edit a project's settings, so only what is recorded here is used without a question.
//! The record is in the state folder, which no tool reaches, and holds no credential.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use ravenclaws_policy::hosts::HostPattern;
use ravenclaws_store::{IfExists, StateFolder, key_for};
use serde::{Deserialize, Serialize};
use url::Url;

use super::findings::FoundLogin;

const FORMAT: u32 = 1;

/// Something in a project's settings that the user must vouch for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceEntry {
    /// A remote's URL, without its login.
    Remote(String),
    Registry(Url),
    /// A repository that pre-commit's config names.
    Hooks(Url),
    /// A login of the user's that the project's settings send to this URL.
    Login {
        from: String,
        url: Url,
    },
    /// A host whose certificate the project's settings say not to check.
    UncheckedHost(String),
    /// The repository's `core.sshCommand`.
    SshCommand(String),
}

impl SourceEntry {
    pub(super) fn of_login(login: &FoundLogin) -> Self {
        Self::Login {
            from: login.kept_in.clone(),
            url: login.url.clone(),
        }
    }

    pub(super) fn of_unchecked_host(host: &HostPattern) -> Self {
        Self::UncheckedHost(host.to_string())
    }

    /// The entry as a person is shown it.
    pub fn description(&self) -> String {
        match self {
            Self::Remote(url) => format!("the remote {url}"),
            Self::Registry(url) => format!("the registry {url}"),
            Self::Hooks(url) => format!("the hooks in {url}"),
            Self::Login { from, url } => format!("{from}, for {url}"),
            Self::UncheckedHost(host) => format!("{host}, without checking its certificate"),
            Self::SshCommand(command) => format!("`{command}`, as ssh"),
        }
    }
}

/// What is recorded of one project.
#[derive(Default, Serialize, Deserialize)]
pub struct RecordedSources {
    format: u32,
    pub entries: BTreeSet<SourceEntry>,
    /// The folders below the workdir that have settings of their own.
    pub(super) folders: Vec<PathBuf>,
}

fn entry_name(project: &Path) -> String {
    format!("sources/{}", key_for(project))
}

impl RecordedSources {
    pub(super) fn new(entries: BTreeSet<SourceEntry>, folders: Vec<PathBuf>) -> Self {
        Self {
            format: FORMAT,
            entries,
            folders,
        }
    }

    /// A record that is missing, or cannot be read, vouches for nothing.
    pub fn load(state: &StateFolder, project: &Path) -> Self {
        match state.read_json::<Self>(&entry_name(project)) {
            Ok(Some(recorded)) if recorded.format == FORMAT => recorded,
            _ => Self::default(),
        }
    }

    /// Replaces the project's record.
    pub fn store(&self, state: &StateFolder, project: &Path) -> io::Result<()> {
        if self.entries.is_empty() && self.folders.is_empty() {
            return state.remove(&entry_name(project));
        }
        let text = serde_json::to_string(self)?;
        state.write(&entry_name(project), &text, IfExists::Replace)
    }
}
