//! Decides which grants may be proposed, and how narrow they are.
//!
//! A model chose what is in the log. Nothing from the log may therefore come out as a pattern, a
//! variable, or a way to a guarded file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ravenclaws_config::{UserDirs, toolchains};
use ravenclaws_gateway::plan::Planner;
use ravenclaws_policy::SECURITY_SECTION;
use ravenclaws_policy::hosts::Destination;
use ravenclaws_policy::paths::{Access, Grant, PathRules, repository_of_git_file};
use ravenclaws_policy::pattern::matches_any;
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_policy::redact::{REDACTION_MARK, is_secret_variable};
use ravenclaws_protocol::Decision;
use ravenclaws_protocol::text::hidden_characters;

use super::grants::{Permission, ProposedGrant};

/// So many files of one folder are proposed as that folder.
const MIN_FILES_FOR_FOLDER: usize = 3;
const MAX_ENTRY_BYTES: usize = 1024;
/// The root counts as a component, so this rules out `/` and the folders directly in it.
const MIN_PATH_COMPONENTS: usize = 3;

/// Why no grant is proposed for something, which therefore stays denied.
#[derive(Debug, thiserror::Error)]
pub enum NotLearnt {
    /// No grant would lift the denial that has this reason.
    #[error("{0}")]
    Denied(String),
    #[error("a person said no to the call")]
    RefusedByPerson,

    #[error("the `{0}` server is not in this config")]
    UnknownServer(String),
    #[error("the `{server}` server is not in this config; try --config {config}")]
    ServerOfOtherConfig { server: String, config: String },
    #[error("the `{0}` server is on the command line, and has no entry")]
    CommandLineServer(String),

    #[error("`{0}` is not installed")]
    ProgramNotInstalled(String),
    #[error("`{0}` cannot be found")]
    ProgramNotFound(String),

    #[error("{0:?} cannot be written as an entry")]
    NotLiteral(String),
    #[error("{0} cannot be written as an entry")]
    ProgramPathNotLiteral(PathBuf),
    #[error("{0} may hand out this machine's credentials")]
    CredentialHost(String),

    #[error("{0} is too wide")]
    TooWide(PathBuf),
    #[error("{0} is the system's")]
    SystemPath(PathBuf),
    #[error("{0} may hold a secret, by its name")]
    SecretName(PathBuf),
    #[error("{0} may hold what runs later, outside the jail")]
    RunsOutsideJail(PathBuf),
    #[error("a program makes files in a folder, and {0}; give it one of its own")]
    NeedsOwnFolder(Box<NotLearnt>),
}

impl From<Decision> for NotLearnt {
    fn from(denial: Decision) -> Self {
        Self::Denied(denial.reason.into())
    }
}

/// Fails unless `text`, as an entry of a config, would mean nothing but itself.
fn check_literal(text: &str) -> Result<(), NotLearnt> {
    if text.contains(['*', '?', '$', '\n', char::REPLACEMENT_CHARACTER])
        || text.contains(REDACTION_MARK)
        || text.is_empty()
        || text.len() > MAX_ENTRY_BYTES
        || hidden_characters(text).next().is_some()
    {
        return Err(NotLearnt::NotLiteral(text.into()));
    }
    Ok(())
}

/// The permission to run `program`, and only its `subcommand` if that is a plain word.
pub fn command_permission(
    program: &str,
    subcommand: Option<&str>,
) -> Result<Permission, NotLearnt> {
    let mut words = vec![program];
    if let Some(subcommand) = subcommand
        && is_plain_word(subcommand)
    {
        words.push(subcommand);
    }

    let entry = shlex::try_join(words).unwrap_or_default();
    check_literal(&entry)?;
    Ok(Permission::Command(entry))
}

fn is_plain_word(word: &str) -> bool {
    word.chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_:.".contains(c))
}

pub fn auto_approve_permission(tool: &str) -> Result<Permission, NotLearnt> {
    check_literal(tool)?;
    Ok(Permission::AutoApprove(tool.into()))
}

pub fn host_permission(to: &Destination) -> Result<Permission, NotLearnt> {
    let host = to.host.to_string();
    let is_never_learnt = matches_any(&SYSTEM.never_learnt_hosts, &host);
    if is_never_learnt {
        return Err(NotLearnt::CredentialHost(host));
    }

    let entry = to.allowlist_entry();
    check_literal(&entry)?;
    Ok(Permission::Host(entry))
}

/// Who chose a path.
#[derive(Clone, Copy, PartialEq)]
pub enum PathChooser {
    /// The call names the path, so it is the same each time.
    Call,
    /// A jailed program came up with the path, and may come up with another next time.
    Program,
}

/// Chooses the path to grant for a path that was used, and refuses paths that are unsafe to grant.
pub struct PathVetter<'a> {
    workdir: &'a Path,
    places: &'a UserDirs,
    /// These rules grant everything, so they refuse only what is guarded.
    guards: PathRules,
    /// The config already lets some part of the project be written.
    writes_in_project: bool,
}

impl<'a> PathVetter<'a> {
    pub fn new(planner: &'a Planner, places: &'a UserDirs) -> Self {
        let guards = PathRules {
            grants: vec![Grant::derived("/", true)],
            protected_paths: planner.current_protected_paths(),
        };
        let workdir = &planner.config.workdir;
        let writes_in_project = planner
            .config
            .grants
            .iter()
            .any(|grant| grant.write && grant.path.starts_with(workdir));
        Self {
            workdir,
            places,
            guards,
            writes_in_project,
        }
    }

    /// The permission to run the program at `path`.
    pub fn program_permission(&self, path: &Path) -> Result<Permission, NotLearnt> {
        if path.to_string_lossy().contains(['[', ']', '{', '}']) {
            return Err(NotLearnt::ProgramPathNotLiteral(path.into()));
        }
        self.check_grantable(path, Access::Read)?;
        Ok(Permission::Program(path.into()))
    }

    /// A permission that covers `access` to `path`. A project is readable whole, or not at all.
    pub fn path_permission(
        &self,
        path: &Path,
        access: Access,
        chooser: PathChooser,
    ) -> Result<Permission, NotLearnt> {
        self.check_unguarded(path, access)?;
        // Git needs a whole repository, not only the first file that it was refused.
        if !self.is_in_project(path)
            && let Some(top) = repository_of_git_file(path)
        {
            return if access.writes() {
                self.grant_write(top)
            } else {
                self.grant_read(top)
            };
        }
        if access.writes() {
            return self.write_permission(path, access, chooser);
        }
        if self.is_in_project(path) {
            return self.grant_read(self.workdir);
        }
        self.grant_read(path)
    }

    fn write_permission(
        &self,
        path: &Path,
        access: Access,
        chooser: PathChooser,
    ) -> Result<Permission, NotLearnt> {
        let is_named = chooser == PathChooser::Call;
        // Any other path may be that of a temporary file, which has another name next time.
        let is_stable = is_named || access == Access::WriteFolder;

        if let Some(top) = self.top_level_entry(path) {
            // A program that has gone on to a second folder of the project gets the whole project.
            // Otherwise each further folder would take another round of learning.
            let is_top_enough = is_named || (!self.writes_in_project && (is_stable || top != path));
            if is_top_enough && let Ok(permission) = self.grant_write(&top) {
                return Ok(permission);
            }
            return self.grant_write(self.workdir);
        }

        if is_stable || path.exists() {
            return self.grant_write(path);
        }
        let folder = path.parent().unwrap_or(path);
        self.grant_write(folder)
            .map_err(|reason| NotLearnt::NeedsOwnFolder(Box::new(reason)))
    }

    /// The file or folder directly in the project that is `path`, or holds it.
    fn top_level_entry(&self, path: &Path) -> Option<PathBuf> {
        if !self.is_in_project(path) {
            return None;
        }
        let name = path.strip_prefix(self.workdir).ok()?.iter().next()?;
        Some(self.workdir.join(name))
    }

    fn grant_read(&self, path: &Path) -> Result<Permission, NotLearnt> {
        self.check_grantable(path, Access::Read)?;
        Ok(Permission::Read(path.into()))
    }

    fn grant_write(&self, path: &Path) -> Result<Permission, NotLearnt> {
        self.check_grantable(path, Access::Write)?;
        Ok(Permission::Write(path.into()))
    }

    /// Fails unless it is safe to name `path` in a config, with this `access`.
    fn check_grantable(&self, path: &Path, access: Access) -> Result<(), NotLearnt> {
        check_literal(&path.to_string_lossy())?;

        // Naming a path lifts the guards on it and on all that it holds, so it must have none.
        self.check_unguarded(path, Access::Write)?;
        self.check_unguarded(&path.join("any file"), Access::Write)?;
        if self.is_in_project(path) {
            return Ok(());
        }

        if self.is_too_wide(path) {
            return Err(NotLearnt::TooWide(path.into()));
        }
        if is_in_any(path, &SYSTEM.never_learnt)
            || (access.writes() && is_in_any(path, &SYSTEM.never_learnt_writable))
        {
            return Err(NotLearnt::SystemPath(path.into()));
        }
        if let Some(name) = path.file_name()
            && is_secret_variable(&name.to_string_lossy())
        {
            return Err(NotLearnt::SecretName(path.into()));
        }
        if access.writes() && self.may_run_outside_jail(path) {
            return Err(NotLearnt::RunsOutsideJail(path.into()));
        }
        Ok(())
    }

    fn check_unguarded(&self, path: &Path, access: Access) -> Result<(), NotLearnt> {
        match self.guards.check(path, access) {
            Ok(_) => Ok(()),
            Err(refusal) => Err(refusal.decision(path, access, SECURITY_SECTION).into()),
        }
    }

    /// A workdir that is too wide to grant, such as the home folder, is not a project.
    fn is_in_project(&self, path: &Path) -> bool {
        path.starts_with(self.workdir) && !self.places.is_too_wide(self.workdir)
    }

    fn is_too_wide(&self, path: &Path) -> bool {
        self.places.is_too_wide(path)
            || (self.workdir.starts_with(path) && !path.join(".git").exists())
            || path.components().count() < MIN_PATH_COMPONENTS
            || (self.guards.leads_to_guarded(path) && path.is_dir() && self.is_home_dotfile(path))
    }

    /// Whether `path` is, or is inside, an entry of the home folder whose name starts with a dot.
    fn is_home_dotfile(&self, path: &Path) -> bool {
        path.strip_prefix(&self.places.home)
            .is_ok_and(|inside| inside.to_string_lossy().starts_with('.'))
    }

    fn may_run_outside_jail(&self, path: &Path) -> bool {
        self.is_home_dotfile(path)
            || overlaps_search_path(path)
            || path.starts_with(self.places.home.join("bin"))
    }

    /// Puts a folder in place of several of its files, and drops the grants that others cover.
    pub fn minimize(&self, mut grants: BTreeSet<ProposedGrant>) -> BTreeSet<ProposedGrant> {
        let mut files_per_folder: BTreeMap<ProposedGrant, usize> = BTreeMap::new();
        for grant in &grants {
            if let Some(permission) = self.folder_permission(&grant.permission) {
                let folder_grant = grant.with_permission(permission);
                *files_per_folder.entry(folder_grant).or_default() += 1;
            }
        }
        for (folder_grant, files) in files_per_folder {
            if files >= MIN_FILES_FOR_FOLDER {
                grants.insert(folder_grant);
            }
        }

        without_covered(&grants)
    }

    /// The same access to the folder above, if `permission` is for a path and that is safe.
    fn folder_permission(&self, permission: &Permission) -> Option<Permission> {
        match permission {
            Permission::Read(path) => self.grant_read(path.parent()?).ok(),
            Permission::Write(path) => self.grant_write(path.parent()?).ok(),
            _ => None,
        }
    }
}

fn is_in_any(path: &Path, folders: &[String]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// Whether `path` is in a folder in which programs are looked for, or holds such a folder.
fn overlaps_search_path(path: &Path) -> bool {
    toolchains::search_path()
        .iter()
        .any(|folder| path.starts_with(folder) || folder.starts_with(path))
}

fn without_covered(grants: &BTreeSet<ProposedGrant>) -> BTreeSet<ProposedGrant> {
    let has_commands = grants.iter().any(|grant| {
        matches!(
            grant.permission,
            Permission::Command(_) | Permission::Program(_)
        )
    });

    let mut needed = BTreeSet::new();
    for grant in grants {
        let has = |permission| grants.contains(&grant.with_permission(permission));
        let is_covered = match &grant.permission {
            Permission::Write(path) => {
                folders_above(path).any(|folder| has(Permission::Write(folder.into())))
            }
            Permission::Read(path) => {
                has(Permission::Write(path.clone()))
                    || folders_above(path).any(|folder| {
                        has(Permission::Write(folder.into()))
                            || has(Permission::Read(folder.into()))
                    })
            }
            Permission::Command(entry) => entry
                .split_once(' ')
                .is_some_and(|(program, _subcommand)| has(Permission::Command(program.into()))),
            Permission::ShellBuiltin(_) => has_commands,
            _ => false,
        };
        if !is_covered {
            needed.insert(grant.clone());
        }
    }
    needed
}

fn folders_above(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1)
}
