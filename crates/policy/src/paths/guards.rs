//! The built-in guards on secret files and on files that run code later, from
//! `policies/files.toml`.
//!
//! A guard holds inside a granted folder, unless an allowlist names the guarded path itself.
//! Positions in a path are given as depths: a depth is a number of leading components.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::pattern::{PathComponents, PathPattern};
use crate::profiles::parse_embedded;

static GUARD_FILE: LazyLock<GuardFile> =
    LazyLock::new(|| parse_embedded(include_str!("../../../../policies/files.toml")));

/// Parses the built-in guards at once, and not at their first use.
pub fn load_guards() {
    LazyLock::force(&GUARD_FILE);
}

/// The folders whose guards follow them if the user puts them elsewhere.
pub fn movable_folders() -> &'static [MovableFolder] {
    &GUARD_FILE.movable
}

#[derive(Deserialize)]
struct GuardFile {
    /// Folders of installed packages, whose fixtures often have guarded names.
    third_party: Vec<String>,
    movable: Vec<MovableFolder>,
    #[serde(rename = "guard")]
    guards: Vec<GuardDefinition>,
}

/// A `[[guard]]` table. [`Guard`] describes the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GuardDefinition {
    what: String,
    #[serde(default)]
    secret: bool,
    #[serde(default)]
    asks: bool,
    #[serde(default)]
    creatable: bool,
    checkouts_in: Option<String>,
    #[serde(default)]
    match_case: bool,
    #[serde(default)]
    in_third_party: bool,
    paths: Vec<String>,
    #[serde(default)]
    except: Vec<String>,
}

/// A folder in the home folder that some users put elsewhere.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MovableFolder {
    /// Its usual path from the home folder.
    pub usual: String,
    /// The environment variable that names another place for it.
    pub variable: Option<String>,
}

/// A folder of the user's that a variable or a link has put elsewhere. Its guards hold there too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MovedFolder {
    /// Its usual path from the home folder, such as `.codex`.
    pub usual: String,
    pub actual: PathBuf,
}

impl MovedFolder {
    /// The part of `glob` that lies inside this folder, if `glob` names the folder.
    fn glob_inside<'a>(&self, glob: &'a str) -> Option<&'a str> {
        let relative = glob
            .strip_prefix("~/")
            .or_else(|| glob.strip_prefix("**/"))?;
        relative.strip_prefix(&self.usual)?.strip_prefix('/')
    }
}

/// Which guards an access has to pass.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum GuardScope {
    Reading,
    Writing,
    /// A file tool's write that a person has approved.
    ApprovedWriting,
    /// A write to a file that does not exist, or that holds only what an agent has written.
    Creating,
}

/// A pattern for files or, if its glob ends in `/`, for a folder and all that the folder holds.
#[derive(Clone, Debug)]
struct GuardPattern {
    pattern: PathPattern,
    is_folder: bool,
}

impl GuardPattern {
    /// Makes a pattern for each glob at its usual place, and in each moved folder that it names.
    fn compile_all(
        globs: &[String],
        match_case: bool,
        home: &Path,
        moved_folders: &[MovedFolder],
    ) -> Vec<Self> {
        let mut patterns = Vec::new();
        for glob in globs {
            let is_folder = glob.ends_with('/');
            let mut add = |base: &Path, relative: &str| {
                if let Ok(pattern) = PathPattern::new(base, relative, match_case) {
                    patterns.push(Self { pattern, is_folder });
                }
            };

            for folder in moved_folders {
                if let Some(relative) = folder.glob_inside(glob) {
                    add(&folder.actual, relative);
                }
            }
            match glob.strip_prefix("~/") {
                Some(relative) => add(home, relative),
                None => add(Path::new("/"), glob),
            }
        }
        patterns
    }

    fn matches(&self, path: &PathComponents) -> bool {
        self.deepest_match(path).is_some()
    }

    fn deepest_match(&self, path: &PathComponents) -> Option<usize> {
        if self.is_folder {
            self.pattern.deepest_match(path)
        } else if self.pattern.matches(path) {
            Some(path.depth())
        } else {
            None
        }
    }

    /// Every depth at which the pattern matches. A folder's name can occur in a path more than
    /// once, and an exception for one occurrence is no exception for the others.
    fn matching_depths(&self, path: &PathComponents) -> Vec<usize> {
        if self.is_folder {
            self.pattern.matching_depths(path)
        } else if self.pattern.matches(path) {
            vec![path.depth()]
        } else {
            Vec::new()
        }
    }

    /// Whether something beneath `path` could match because of where `path` is.
    fn leads_through(&self, path: &PathComponents) -> bool {
        // A whole match of a file's pattern does not count: a folder of that name is not guarded.
        self.pattern.leads_through(path) && (self.is_folder || !self.pattern.matches(path))
    }
}

/// One kind of guarded file.
#[derive(Clone, Debug)]
pub(super) struct Guard {
    /// Completes the sentence "it is ...".
    pub description: String,
    /// A secret file is neither read nor written. Any other guarded file may be read.
    pub is_secret: bool,
    /// Whether a person can let a file tool write here.
    is_approvable: bool,
    /// Whether an agent may make such a file where there is none.
    is_creatable: bool,
    /// The name of a folder, directly in a guarded one, that holds whole checkouts. What it holds
    /// is not guarded for lying there.
    checkouts_folder: Option<String>,
    /// Whether the guard holds among installed packages too.
    holds_in_third_party: bool,
    patterns: Vec<GuardPattern>,
    /// A path that matches one of these is free of the whole guard.
    exceptions: Vec<GuardPattern>,
}

impl Guard {
    fn new(definition: &GuardDefinition, home: &Path, moved_folders: &[MovedFolder]) -> Self {
        let compile = |globs: &[String]| {
            GuardPattern::compile_all(globs, definition.match_case, home, moved_folders)
        };
        Self {
            description: definition.what.clone(),
            is_secret: definition.secret,
            is_approvable: definition.asks,
            is_creatable: definition.creatable,
            checkouts_folder: definition.checkouts_in.clone(),
            holds_in_third_party: definition.in_third_party,
            patterns: compile(&definition.paths),
            exceptions: compile(&definition.except),
        }
    }

    fn is_in_scope(&self, scope: GuardScope) -> bool {
        match scope {
            GuardScope::Reading => self.is_secret,
            GuardScope::Writing => true,
            GuardScope::ApprovedWriting => !self.is_approvable,
            GuardScope::Creating => !self.is_creatable,
        }
    }

    fn has_exception_for(&self, path: &PathComponents) -> bool {
        self.exceptions.iter().any(|pattern| pattern.matches(path))
    }

    /// Whether `path` goes on from the guarded folder at `depth` into its folder of checkouts.
    fn is_in_checkout(&self, path: &PathComponents, depth: usize) -> bool {
        match &self.checkouts_folder {
            Some(name) => path.name_after(depth) == Some(name.as_str()),
            None => false,
        }
    }
}

/// The path that an access is for, as the guards see it.
pub(super) struct GuardTarget<'a> {
    pub path: &'a PathComponents,
    pub is_folder: bool,
    /// How many leading components an allowlist names. These raise no guard.
    pub named_depth: usize,
}

/// The built-in guards, compiled for one home folder.
#[derive(Clone, Debug)]
pub struct Guards {
    guards: Vec<Guard>,
    third_party: Vec<GuardPattern>,
}

impl Guards {
    pub(super) fn new(home: &Path, moved_folders: &[MovedFolder]) -> Self {
        let file = &*GUARD_FILE;
        let match_case = true;
        let third_party =
            GuardPattern::compile_all(&file.third_party, match_case, home, moved_folders);
        let guards = file
            .guards
            .iter()
            .map(|definition| Guard::new(definition, home, moved_folders))
            .collect();
        Self {
            guards,
            third_party,
        }
    }

    /// The first guard in `scope` that holds for `target`.
    pub(super) fn find(&self, target: &GuardTarget<'_>, scope: GuardScope) -> Option<&Guard> {
        self.guards.iter().find(|guard| {
            guard.is_in_scope(scope)
                && self.is_raised(guard, target)
                && !guard.has_exception_for(target.path)
        })
    }

    /// Whether a pattern of `guard` matches `target` at a depth where nothing lifts the guard.
    fn is_raised(&self, guard: &Guard, target: &GuardTarget<'_>) -> bool {
        for pattern in &guard.patterns {
            for depth in pattern.matching_depths(target.path) {
                if !self.is_lifted_at(depth, guard, target) {
                    return true;
                }
            }
        }
        false
    }

    fn is_lifted_at(&self, depth: usize, guard: &Guard, target: &GuardTarget<'_>) -> bool {
        let is_named_by_allowlist = depth <= target.named_depth;
        // Only a guarded folder above it holds a folder back. By itself, a folder holds no secret
        // and runs nothing.
        let is_the_folder_itself = target.is_folder && depth == target.path.depth();

        is_named_by_allowlist
            || is_the_folder_itself
            || guard.is_in_checkout(target.path, depth)
            || self.is_lifted_by_third_party(guard, target.path, target.named_depth, depth)
    }

    /// Whether `guard` is lifted by a folder of installed packages that lies strictly between the
    /// two depths of `path`.
    fn is_lifted_by_third_party(
        &self,
        guard: &Guard,
        path: &PathComponents,
        outer_depth: usize,
        inner_depth: usize,
    ) -> bool {
        if guard.holds_in_third_party {
            return false;
        }
        self.third_party
            .iter()
            .filter_map(|pattern| pattern.deepest_match(path))
            .any(|depth| outer_depth < depth && depth < inner_depth)
    }

    /// Whether `path` lies among installed packages.
    pub(super) fn is_third_party(&self, path: &PathComponents) -> bool {
        self.third_party.iter().any(|pattern| pattern.matches(path))
    }

    /// Whether something beneath `path` could be guarded because of where `path` is.
    pub(super) fn lead_through(&self, path: &PathComponents) -> bool {
        self.guards.iter().any(|guard| {
            let mut patterns = guard.patterns.iter();
            patterns.any(|pattern| pattern.leads_through(path))
                && !self.is_lifted_by_third_party(guard, path, 0, path.depth())
        })
    }

    /// Whether the exceptions for whole folders are the same at both paths.
    pub(super) fn have_same_exceptions(&self, from: &PathComponents, to: &PathComponents) -> bool {
        let exceptions = self.guards.iter().flat_map(|guard| &guard.exceptions);
        for pattern in self.third_party.iter().chain(exceptions) {
            if pattern.is_folder && pattern.matches(from) != pattern.matches(to) {
                return false;
            }
        }
        true
    }

    /// The secret files that may lie anywhere, as the lines of a git ignore file.
    pub(super) fn to_gitignore(&self) -> String {
        let mut lines = String::new();
        for guard in &self.guards {
            if guard.is_secret {
                push_gitignore_lines(&mut lines, "", &guard.patterns);
                push_gitignore_lines(&mut lines, "!", &guard.exceptions);
            }
        }
        lines
    }
}

/// Adds a line that starts with `prefix` for each pattern that can match in any folder.
fn push_gitignore_lines(lines: &mut String, prefix: &str, patterns: &[GuardPattern]) {
    for GuardPattern { pattern, .. } in patterns {
        let glob = pattern.as_str();
        if glob.starts_with("**/") {
            lines.push_str(&format!("{prefix}{glob}\n"));
        }
    }
}
