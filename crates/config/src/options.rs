//! The command-line flags that affect how a config is loaded.

use std::path::PathBuf;

use serde::Serialize;

use crate::{FILE_NAME, UserDirs, llm};

// Which tools a client is shown. The variants' doc comments are part of `--help`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Listing {
    /// Only the tools that the policy could allow
    #[default]
    Curated,
    /// Every tool, with the policy unchanged
    Full,
    /// `search`, `read` and `run`, whose JavaScript calls the curated tools
    Code,
}

/// What the command line asks for.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The config files that the user named.
    pub configs: Vec<PathBuf>,
    pub workdir: Option<PathBuf>,
    pub allow_write: bool,
    pub allow_sampling: bool,
    pub require_approval: bool,
    pub no_pins: bool,
    pub listing: Listing,
    pub excluded_tools: Vec<String>,
    /// The servers that `--mcp` selects. The list is empty for `--no-mcp`.
    pub only_servers: Option<Vec<String>>,
    /// Each `--mcp-client`, as `[NAME=]COMMAND`.
    pub mcp_clients: Vec<String>,
    /// The command line or the URL of the server that `wrap` runs.
    pub wrapped: Option<Vec<String>>,
    /// The client's first root, which replaces a workdir that nobody chose.
    pub root: Option<PathBuf>,
    /// The flags that choose a model, if this run has an agent.
    pub agent: Option<llm::LlmSection>,
    pub task: Option<String>,
    pub public_url: Option<String>,
    /// Whether the config is only being tried out, so that its notices do not concern the user.
    pub is_trial: bool,
    /// Pairs of a config file's path and the text that is used in place of its content.
    pub file_overrides: Vec<(PathBuf, String)>,
}

impl Options {
    /// The absolute path that `--workdir` names.
    pub fn explicit_workdir(&self, places: &UserDirs) -> Option<PathBuf> {
        let workdir = self.workdir.as_ref()?;
        Some(places.absolute(&workdir.to_string_lossy(), &places.current))
    }

    /// The paths at which a project's config is looked for, in order.
    pub fn project_configs(&self, places: &UserDirs) -> Vec<PathBuf> {
        let mut candidates = Vec::new();
        if let Some(workdir) = self.explicit_workdir(places) {
            candidates.push(workdir.join(FILE_NAME));
        }
        if let Some(root) = &self.root {
            candidates.push(root.join(FILE_NAME));
        }
        candidates.push(places.current.join(FILE_NAME));
        candidates
    }
}
