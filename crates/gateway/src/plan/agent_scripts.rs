//! Finds the files that agents, editors and hook managers run although they lie outside the guarded folders: those
//! that their settings name, and those that links in their folders lead to.
//!
//! Settings change while we run, so the search is made for each jail and each write.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ravenclaws_config::Places;
use ravenclaws_policy::Plan;
use ravenclaws_policy::paths::{Grant, PathRules, ProtectedPaths, Refusal};
use ravenclaws_policy::pattern::wildcard;
use ravenclaws_protocol::{Decision, Effect};
use ravenclaws_sys::paths;

use super::Planner;
use super::agent_settings::{AGENTS, Mention, mentions};
use super::command_scripts::{path_from, scripts_in};
use super::fences::at_paths;
use super::installation::is_system;

/// How many files are read for one project, and how many entries of guarded folders are looked at for links.
const MAX_FILES: usize = 4096;
/// How far beneath the top of a project a link is looked for, as in `.claude/skills/NAME/scripts`.
const LINK_DEPTH: usize = 4;
/// Folders inside guarded ones that are large, and hold no settings.
const NOT_SEARCHED: [&str; 4] = ["node_modules", "worktrees", "projects", "sessions"];

impl Planner {
    /// The policy's fences, with the scripts that settings name at this moment.
    pub fn current_fences(&self) -> Arc<ProtectedPaths> {
        let fences = &self.policy.paths.fences;
        let scripts = self.agent_scripts();
        if scripts.is_empty() {
            return fences.clone();
        }
        Arc::new(ProtectedPaths {
            agent_scripts: at_paths(&scripts, ""),
            ..ProtectedPaths::clone(fences)
        })
    }

    /// Adds an obstacle for each such script that `plan` would write, where the `rules` of that `section` would let it.
    pub(super) fn guard_agent_scripts(&self, plan: &mut Plan, rules: &PathRules, section: &str) {
        if !plan.paths.iter().any(|(_, access)| access.writes()) {
            return;
        }
        let current = PathRules {
            grants: rules.grants.clone(),
            fences: self.current_fences(),
        };
        for (path, access) in &plan.paths {
            if let Err(refusal @ Refusal::Protected(_)) = current.check(path, *access)
                && rules.check(path, *access).is_ok()
            {
                let effect = if plan.is_file_tool {
                    Effect::Ask
                } else {
                    Effect::Deny
                };
                plan.obstacles.push(Decision {
                    effect,
                    ..refusal.decision(path, *access, section)
                });
            }
        }
    }

    fn agent_scripts(&self) -> BTreeSet<PathBuf> {
        let of_servers = self
            .servers
            .iter()
            .flat_map(|server| &server.policy.paths.grants);
        let grants = self.policy.paths.grants.iter().chain(of_servers);
        let writable: BTreeSet<&Path> = grants
            .filter(|grant| grant.write)
            .map(|grant| &*grant.path)
            .collect();
        if writable.is_empty() {
            return BTreeSet::new();
        }
        let workdir = self.config.workdir.as_path();
        let mut projects = writable.clone();
        projects.insert(workdir);
        projects.extend(
            workdir
                .ancestors()
                .find(|folder| folder.join(".git").exists()),
        );

        // The user's own settings run their commands in whichever project is open.
        let mut found = named_scripts(&self.places.home, workdir, &self.places);
        let by_name = PathRules {
            grants: vec![Grant::derived("/", true)],
            fences: self.policy.paths.fences.clone(),
        };
        for project in projects {
            found.extend(named_scripts(project, project, &self.places));
            found.extend(link_targets(project, &by_name));
        }
        found.retain(|path| {
            let is_installed =
                is_system(path) || by_name.is_third_party(path) || is_in_virtual_environment(path);
            let holds_a_grant = writable.iter().any(|folder| folder.starts_with(path));
            !is_installed && !holds_a_grant && !path.starts_with("/dev")
        });
        found
    }
}

fn is_in_virtual_environment(path: &Path) -> bool {
    path.ancestors().nth(2).is_some_and(|top| {
        top.ends_with(".venv") || top.ends_with("venv") || top.join("pyvenv.cfg").exists()
    })
}

/// What the settings beneath `top` run in `project`, and what the shell scripts among those run in turn.
fn named_scripts(top: &Path, project: &Path, places: &Places) -> BTreeSet<PathBuf> {
    let mut ahead = settings_files(top);
    let mut found = BTreeSet::new();
    // A file of settings is often a link into a repository of dotfiles.
    for file in &ahead {
        found.extend(paths::real(file).ok().filter(|real| real != file));
    }
    for _ in 0..MAX_FILES {
        let Some(file) = ahead.pop() else { break };
        for mention in mentions(&file, project).iter() {
            let mut named = paths_in(mention, project, places);
            // A script's variables may stand for any folder, so there only a file that exists counts.
            if !matches!(mention, Mention::Command { .. }) {
                named.retain(|path| path.exists());
            }
            let beside = paths_in(mention, file.parent().unwrap_or(top), places);
            named.extend(beside.into_iter().filter(|path| path.exists()));
            for path in named {
                if found.insert(path.clone()) && !is_system(&path) {
                    ahead.push(path);
                }
            }
        }
    }
    found
}

fn paths_in(mention: &Mention, base: &Path, places: &Places) -> Vec<PathBuf> {
    match mention {
        Mention::Command {
            line,
            folder: Some(folder),
        } => scripts_in(line, &path_from(folder, base, places), places),
        Mention::Command { line, folder: None } | Mention::Script(line) => {
            scripts_in(line, base, places)
        }
        Mention::Path(text) => vec![path_from(text, base, places)],
    }
}

fn settings_files(top: &Path) -> Vec<PathBuf> {
    // One listing of the top saves a look-up for each pattern, nearly all of which find nothing.
    let at_top = entries(top);
    let mut files = Vec::new();
    for pattern in &AGENTS.settings {
        let mut names = pattern.split('/');
        let mut matches = matching(&at_top, names.next().unwrap_or_default());
        for name in names {
            let inside = |folder: &PathBuf| {
                if name.contains('*') {
                    matching(&entries(folder), name)
                } else {
                    vec![folder.join(name)]
                }
            };
            matches = matches.iter().flat_map(inside).take(MAX_FILES).collect();
        }
        files.extend(matches.into_iter().filter(|path| path.is_file()));
    }
    // They are read from the end, and those that are listed first matter most.
    files.reverse();
    files
}

/// The entries of `folder`, by name.
fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let Ok(listing) = std::fs::read_dir(folder) else {
        return Vec::new();
    };
    let mut entries = Vec::new();
    for entry in listing.flatten() {
        entries.extend(
            entry
                .file_name()
                .into_string()
                .ok()
                .map(|name| (name, entry.path())),
        );
    }
    entries
}

fn matching(entries: &[(String, PathBuf)], pattern: &str) -> Vec<PathBuf> {
    entries
        .iter()
        .filter(|(name, _)| wildcard(pattern, name))
        .map(|(_, path)| path.clone())
        .collect()
}

/// Where the links among a project's guarded settings lead, as `.claude/skills/NAME` does to a shared folder.
fn link_targets(project: &Path, by_name: &PathRules) -> Vec<PathBuf> {
    let mut targets = Vec::new();
    let mut folders = vec![project.to_path_buf()];
    let mut left = MAX_FILES;
    for depth in 0..LINK_DEPTH {
        let listings = std::mem::take(&mut folders)
            .into_iter()
            .flat_map(std::fs::read_dir);
        for entry in listings.flatten().flatten() {
            let Ok(kind) = entry.file_type() else {
                continue;
            };
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            let path = entry.path();
            if kind.is_symlink() && by_name.asks_to_write(&path) {
                targets.extend(paths::real(&path));
            } else if kind.is_dir()
                && (depth > 0 || is_hidden)
                && !NOT_SEARCHED.iter().any(|it| path.ends_with(it))
            {
                // `.github` is not guarded, but some of the folders in it are.
                if path.ends_with(".github") || by_name.asks_to_write(&path) {
                    folders.push(path);
                }
            }
            if depth > 0 {
                left -= 1;
                if left == 0 {
                    return targets;
                }
            }
        }
    }
    targets
}
