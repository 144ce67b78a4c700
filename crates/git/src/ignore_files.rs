//! Says whether git ignores a path, by the repository's `.gitignore` files and its `info/exclude`.
//!
//! The user's own ignore file is not read, because only a config says where that is.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::Repository;
use crate::repository::read_file;

/// The characters that need a backslash in a gitignore pattern.
const GITIGNORE_SPECIAL: &str = "\\*?[ ";
const IGNORE_FILE: &str = ".gitignore";
const MAX_IGNORE_FILE_BYTES: u64 = 1 << 20;

/// Ignore files, each as it was when it was first read.
#[derive(Default)]
pub struct IgnoreFiles {
    texts: HashMap<PathBuf, String>,
    compiled: HashMap<PathBuf, Gitignore>,
}

impl IgnoreFiles {
    /// Reads the ignore file at `path` now, so that a later change to it does not count.
    pub fn remember(&mut self, path: &Path) {
        self.text_of(path);
    }

    /// Whether git ignores all that `folder` holds. The folder need not exist.
    pub fn ignores_folder(&mut self, repository: &Repository, folder: &Path) -> bool {
        for candidate in folder.ancestors() {
            if candidate == repository.work_tree {
                break;
            }
            if self.matches(repository, candidate, true) {
                return true;
            }
        }

        // A Python environment, like several caches, has an ignore file that ignores everything.
        let own_text = self.text_of(&folder.join(IGNORE_FILE));
        let last_pattern = own_text
            .lines()
            .rfind(|line| !line.trim().is_empty() && !line.starts_with('#'));
        last_pattern == Some("*")
    }

    pub fn ignores_file(&mut self, repository: &Repository, file: &Path) -> bool {
        let folder = file.parent().unwrap_or(file);
        self.ignores_folder(repository, folder) || self.matches(repository, file, false)
    }

    /// The nearest file that has a pattern for `path` decides.
    fn matches(&mut self, repository: &Repository, path: &Path, is_folder: bool) -> bool {
        let mut files = Vec::new();
        for above in path.ancestors().skip(1) {
            files.push((above.join(IGNORE_FILE), above));
            if above == repository.work_tree {
                break;
            }
        }
        files.push((repository.exclude_file(), &repository.work_tree));

        for (file, base) in files {
            let relative = path.strip_prefix(base).unwrap_or(path);
            match self.patterns_of(&file).matched(relative, is_folder) {
                Match::None => {}
                Match::Ignore(_) => return true,
                Match::Whitelist(_) => return false,
            }
        }
        false
    }

    fn patterns_of(&mut self, file: &Path) -> &Gitignore {
        if !self.compiled.contains_key(file) {
            let patterns = compile(self.text_of(file));
            self.compiled.insert(file.into(), patterns);
        }
        &self.compiled[file]
    }

    /// A file that cannot be read ignores nothing.
    fn text_of(&mut self, file: &Path) -> &str {
        self.texts.entry(file.into()).or_insert_with(|| {
            let bytes = read_file(file, MAX_IGNORE_FILE_BYTES).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        })
    }
}

/// A line break, and a pattern that is `prefix` and then exactly `name`.
pub fn gitignore_line(prefix: &str, name: &Path) -> String {
    let mut line = format!("\n{prefix}");
    for character in name.to_string_lossy().chars() {
        if GITIGNORE_SPECIAL.contains(character) {
            line.push('\\');
        }
        line.push(character);
    }
    line
}

fn compile(text: &str) -> Gitignore {
    let mut builder = GitignoreBuilder::new(".");
    // Git skips a byte order mark, and passes over a pattern that is malformed.
    for line in text.trim_start_matches('\u{feff}').lines() {
        let _ = builder.add_line(None, line);
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
