//! Finds the repositories that pre-commit clones for the project's hooks.

use std::path::Path;

use url::Url;

use crate::plan::jail_rules::urls_in;
use crate::plan::text_file::read_small_text;

pub const PRE_COMMIT_CONFIG: &str = ".pre-commit-config.yaml";

const MAX_REPOSITORIES: usize = 64;

/// The HTTP URL of each `repo` in pre-commit's config.
pub fn repositories_in(config: &Path) -> Vec<Url> {
    let mut repositories = Vec::new();
    for line in read_small_text(config).lines() {
        let setting = line.trim_start_matches([' ', '-']);
        if setting.starts_with("repo:")
            && let Some(text) = urls_in(setting).first()
            && let Ok(url) = Url::parse(text)
            && repositories.len() < MAX_REPOSITORIES
        {
            repositories.push(url);
        }
    }
    repositories
}
