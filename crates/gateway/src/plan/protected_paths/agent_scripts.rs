//! Finds the files that agents, editors and hook managers run although they lie outside the
//! protected folders: those that their settings name, and those that links in their folders lead
//! to.
//!
//! Settings change while we run, so the search is made for each jail and each write.

use std::collections::BTreeSet;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ravenclaws_config::UserDirs;
use ravenclaws_git::Repository;
use ravenclaws_policy::Plan;
use ravenclaws_policy::paths::{Access, Grant, PathRefusal, PathRules, ProtectedPaths};
use ravenclaws_policy::pattern::wildcard_matches;
use ravenclaws_protocol::{Decision, Effect};
use ravenclaws_provenance::FileVersion;
use ravenclaws_sys::files::entries_of;
use ravenclaws_sys::paths;

use super::agent_settings::{AGENTS, Mention, decode_text, mentions, mentions_in};
use super::command_scripts::{resolve_setting_path, scripts_in};
use super::{paths_in_work_tree, patterns_for};
use crate::plan::Planner;
use crate::plan::jail_rules::is_system;

/// How many files are read for one project, and how many entries of its protected folders are
/// checked for links.
const MAX_FILES: usize = 4096;
/// How far beneath the top of a project links are looked for, as in `.claude/skills/NAME/scripts`.
const MAX_LINK_DEPTH: usize = 4;
/// Folders inside protected ones that are large, and hold no settings.
const NOT_SEARCHED: [&str; 4] = ["node_modules", "worktrees", "projects", "sessions"];

impl Planner {
    /// The policy's protected paths, with the scripts that agents' settings name at this moment.
    pub fn current_protected_paths(&self) -> Arc<ProtectedPaths> {
        let protected = &self.policy.paths.protected_paths;
        let scripts = agent_scripts(self);
        if scripts.is_empty() {
            return protected.clone();
        }
        let mut work_tree_programs = protected.work_tree_programs.clone();
        let in_project = paths_in_work_tree(&self.config.workdir, &scripts);
        work_tree_programs.paths.extend(in_project);
        Arc::new(ProtectedPaths {
            agent_scripts: patterns_for(&scripts),
            work_tree_programs,
            ..ProtectedPaths::clone(protected)
        })
    }

    /// The files that would be run, were `file` to hold `version`, and that an agent may still write.
    pub(super) fn unguarded_scripts_of(
        &self,
        file: &Path,
        version: &FileVersion,
    ) -> BTreeSet<PathBuf> {
        let places = &self.places;
        let folder = file.parent().unwrap_or(file);
        let work_tree = Repository::around(folder).map(|repository| repository.work_tree);
        let mut projects = BTreeSet::from_iter(work_tree);
        if file.starts_with(&self.config.workdir)
            && !projects
                .iter()
                .any(|top| top.starts_with(&self.config.workdir))
        {
            projects.insert(self.config.workdir.clone());
        }

        let mut found = BTreeSet::new();
        for project in &projects {
            let named = match version.link_target() {
                Some(target) => Vec::from_iter(paths::real_path(&folder.join(target))),
                None => {
                    let mentions = mentions_in(file, decode_text(&version.content), project);
                    named_by(file, &mentions, project, places)
                }
            };
            found.extend(named.iter().cloned());
            add_named_scripts(named, project, places, &mut found);
        }
        if found.is_empty() {
            return found;
        }

        let current = PathRules {
            grants: self
                .policy
                .paths
                .grants
                .iter()
                .chain(self.server_grants())
                .cloned()
                .collect(),
            protected_paths: self.current_protected_paths(),
        };
        found.retain(|path| {
            let holds_a_grant = current
                .grants
                .iter()
                .any(|grant| grant.path.starts_with(path));
            let is_open = current
                .check(path, Access::Write)
                .is_ok_and(|grant| grant.path != *path);
            is_open && !holds_a_grant && !is_installed(path, &current)
        });
        found
    }

    /// Adds an obstacle for each agent's script that `plan` would write and that `rules` alone
    /// would let it write. `section` is the part of the config that the rules come from.
    pub(in crate::plan) fn protect_agent_scripts(
        &self,
        plan: &mut Plan,
        rules: &PathRules,
        section: &str,
    ) {
        if !plan.paths.iter().any(|(_, access)| access.writes()) {
            return;
        }
        let current = PathRules {
            grants: rules.grants.clone(),
            protected_paths: self.current_protected_paths(),
        };
        let effect = if plan.is_file_tool {
            Effect::Ask
        } else {
            Effect::Deny
        };

        for (path, access) in &plan.paths {
            if let Err(refusal @ PathRefusal::Protected(_)) = current.check(path, *access)
                && rules.check(path, *access).is_ok()
            {
                plan.obstacles.push(Decision {
                    effect,
                    ..refusal.decision(path, *access, section)
                });
            }
        }
    }
}

fn agent_scripts(planner: &Planner) -> BTreeSet<PathBuf> {
    let rules = &planner.policy.paths;
    let grants = rules.grants.iter().chain(planner.server_grants());
    let writable: BTreeSet<&Path> = grants
        .filter(|grant| grant.write)
        .map(|grant| grant.path.as_path())
        .collect();
    if writable.is_empty() {
        return BTreeSet::new();
    }

    let workdir = planner.config.workdir.as_path();
    let mut projects = writable.clone();
    projects.insert(workdir);
    if let Some(work_tree) = workdir.ancestors().find(|top| top.join(".git").exists()) {
        projects.insert(work_tree);
    }

    // The user's own settings run their commands in whichever project is open.
    let places = &planner.places;
    let mut found = named_scripts(&places.home, workdir, places);
    let by_name = PathRules {
        grants: vec![Grant::derived("/", true)],
        protected_paths: rules.protected_paths.clone(),
    };
    for project in projects {
        found.extend(named_scripts(project, project, places));
        found.extend(link_targets(project, &by_name));
    }

    found.retain(|path| {
        let holds_a_grant = writable.iter().any(|folder| folder.starts_with(path));
        !is_installed(path, &by_name) && !holds_a_grant && !path.starts_with("/dev")
    });
    found
}

fn is_installed(path: &Path, rules: &PathRules) -> bool {
    is_system(path) || rules.is_third_party(path) || is_in_virtual_environment(path)
}

/// Whether `path` is a program of a Python environment, as `.venv/bin/ruff` is.
fn is_in_virtual_environment(path: &Path) -> bool {
    let Some(top) = path.parent().and_then(Path::parent) else {
        return false;
    };
    top.ends_with(".venv") || top.ends_with("venv") || top.join("pyvenv.cfg").exists()
}

/// The files that the settings beneath `top` run in `project`, and the files that the shell
/// scripts among those run in turn.
fn named_scripts(top: &Path, project: &Path, places: &UserDirs) -> BTreeSet<PathBuf> {
    let pending = settings_files(top);
    let mut found = BTreeSet::new();

    // A settings file is often a link into a repository of dotfiles.
    for file in &pending {
        if let Ok(real) = paths::real_path(file)
            && real != *file
        {
            found.insert(real);
        }
    }

    add_named_scripts(pending, project, places, &mut found);
    found
}

/// Adds what the `pending` files run, and what that runs in turn.
fn add_named_scripts(
    mut pending: Vec<PathBuf>,
    project: &Path,
    places: &UserDirs,
    found: &mut BTreeSet<PathBuf>,
) {
    for _ in 0..MAX_FILES {
        let Some(file) = pending.pop() else { break };
        for path in named_by(&file, &mentions(&file, project), project, places) {
            if found.insert(path.clone()) && !is_system(&path) {
                pending.push(path);
            }
        }
    }
}

fn named_by(file: &Path, mentions: &[Mention], project: &Path, places: &UserDirs) -> Vec<PathBuf> {
    let mut all = Vec::new();
    for mention in mentions {
        let mut named = paths_in(mention, project, places);
        // A script's variables may stand for any folder, so there only existing files count.
        if !matches!(mention, Mention::Command { .. }) {
            named.retain(|path| path.exists());
        }
        all.extend(named);
        let beside_file = paths_in(mention, file.parent().unwrap_or(project), places);
        all.extend(beside_file.into_iter().filter(|path| path.exists()));
    }
    all
}

fn paths_in(mention: &Mention, base: &Path, places: &UserDirs) -> Vec<PathBuf> {
    match mention {
        Mention::Command {
            line,
            folder: Some(folder),
        } => scripts_in(line, &resolve_setting_path(folder, base, places), places),
        Mention::Command { line, folder: None } | Mention::Script(line) => {
            scripts_in(line, base, places)
        }
        Mention::Path(text) => vec![resolve_setting_path(text, base, places)],
    }
}

/// The settings files beneath `top`. The most important come last, since the caller pops them.
pub(super) fn settings_files(top: &Path) -> Vec<PathBuf> {
    // One listing of the top saves a look-up for each pattern, nearly all of which find nothing.
    let top_listing = FolderListing::of(top);
    let mut files = Vec::new();
    for pattern in &AGENTS.settings {
        let mut names = pattern.split('/');
        let mut matches = top_listing.matching(names.next().unwrap_or_default());
        for name in names {
            matches = matches
                .iter()
                .flat_map(|folder| children_named(folder, name))
                .take(MAX_FILES)
                .collect();
        }
        files.extend(matches.into_iter().filter(|path| path.is_file()));
    }
    files.reverse();
    files
}

/// The paths in `folder` that `pattern` stands for. Without a `*`, the path need not exist.
fn children_named(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    if pattern.contains('*') {
        FolderListing::of(folder).matching(pattern)
    } else {
        vec![folder.join(pattern)]
    }
}

/// The entries of a folder whose names are UTF-8.
struct FolderListing {
    paths_by_name: Vec<(String, PathBuf)>,
}

impl FolderListing {
    fn of(folder: &Path) -> Self {
        let mut paths_by_name = Vec::new();
        for entry in entries_of(folder) {
            if let Ok(name) = entry.file_name().into_string() {
                paths_by_name.push((name, entry.path()));
            }
        }
        Self { paths_by_name }
    }

    fn matching(&self, pattern: &str) -> Vec<PathBuf> {
        self.paths_by_name
            .iter()
            .filter(|(name, _)| wildcard_matches(pattern, name))
            .map(|(_, path)| path.clone())
            .collect()
    }
}

/// The targets of the links among a project's protected settings. For example,
/// `.claude/skills/NAME` may lead to a shared folder.
fn link_targets(project: &Path, by_name: &PathRules) -> Vec<PathBuf> {
    let mut targets = Vec::new();
    let mut next_level = vec![project.to_path_buf()];
    let mut entries_left = MAX_FILES;

    for depth in 0..MAX_LINK_DEPTH {
        let is_top = depth == 0;
        let folders = mem::take(&mut next_level);
        for entry in folders.iter().flat_map(|folder| entries_of(folder)) {
            let Ok(kind) = entry.file_type() else {
                continue;
            };
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            let path = entry.path();

            if kind.is_symlink() && by_name.is_writable_with_approval(&path) {
                targets.extend(paths::real_path(&path).ok());
            } else if kind.is_dir() && (is_hidden || !is_top) && may_hold_settings(&path, by_name) {
                next_level.push(path);
            }

            if !is_top {
                entries_left -= 1;
                if entries_left == 0 {
                    return targets;
                }
            }
        }
    }
    targets
}

fn may_hold_settings(folder: &Path, by_name: &PathRules) -> bool {
    if NOT_SEARCHED.iter().any(|name| folder.ends_with(name)) {
        return false;
    }
    // `.github` is not protected, but some of the folders in it are.
    folder.ends_with(".github") || by_name.is_writable_with_approval(folder)
}
