//! What is needed to keep secrets out of a command's output.

use std::path::PathBuf;
use std::sync::Arc;

use ravenclaws_secrets::{GitOutput, Screen};

use crate::secrets::ProjectSecrets;
use crate::tools::read_whole_file;

const MAX_SHOWN_MB: u64 = 1;

pub struct OutputScreening {
    pub secrets: Arc<ProjectSecrets>,
    pub git: GitOutput,
    /// The files that the command names, and that the user has granted as they are.
    pub shown_files: Vec<PathBuf>,
}

impl OutputScreening {
    /// The screen for a command that starts now.
    pub(super) fn screen(&self) -> Arc<Screen> {
        let mut screen = self.secrets.screen();
        for path in &self.shown_files {
            if let Ok(content) = read_whole_file(path, MAX_SHOWN_MB) {
                screen = Arc::new(screen.showing(&content));
            }
        }
        screen
    }
}
