//! Which files may be read and written.
//!
//! The same rules decide a tool's arguments and, inside the jail, every open, so
//! [`PathRules::check`] has to be fast. Paths given here must be absolute, with their links already
//! followed.

mod guarded;
mod guards;
mod refusal;
mod shared_temp;
mod temp_name;
mod work_tree_programs;

use std::iter;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use guarded::LaterScripts;
use guards::{GuardScope, GuardTarget, Guards};
pub use guards::{MovableFolder, MovedFolder, load_guards, movable_folders};
pub use refusal::{PathRefusal, repository_of_git_file};
use serde::{Deserialize, Serialize};
pub use shared_temp::{CheckTime, EntryOwner, EntryOwners, SharedTemp, TMP};
pub use temp_name::{is_temp_file_name, temp_file_name};
use work_tree_programs::WORK_TREE_PROGRAM;
pub use work_tree_programs::WorkTreePrograms;

use crate::pattern::{PathComponents, PathPattern};

/// Completes the sentence "it is ...", for the paths in [`ProtectedPaths::agent_scripts`].
const AGENT_SCRIPT: &str = "named or linked to by an agent's, editor's or hook manager's settings, \
                            so it runs outside the jail";
/// Completes the sentence "it is ...", for the paths in [`ProtectedPaths::linked_secrets`].
const LINKED_SECRET: &str = "where the link with a secret file's name leads";
/// The files under `/proc/PID` that hold what a process was given, and so its keys.
const PROCESS_SECRETS: [&str; 3] = ["cmdline", "environ", "mem"];

/// What is to be done with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Read,
    /// Read the names in a folder.
    List,
    Write,
    /// Make, remove or move a folder.
    WriteFolder,
}

impl Access {
    pub fn new(writes: bool, is_folder: bool) -> Self {
        match (writes, is_folder) {
            (false, false) => Self::Read,
            (false, true) => Self::List,
            (true, false) => Self::Write,
            (true, true) => Self::WriteFolder,
        }
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::WriteFolder)
    }

    fn is_for_folder(self) -> bool {
        matches!(self, Self::List | Self::WriteFolder)
    }
}

/// Why a path is granted, which decides what guards still hold there.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GrantOrigin {
    /// An allowlist names the path, which lifts the built-in guard on it.
    Named,
    /// A program needs the path: it is the system's, an installation, or a server's argument.
    Derived,
    /// A person allows the path for one call.
    Approved,
    /// The path is the jail's own `HOME`, `TMPDIR` or cache, where no guard applies.
    Private,
}

/// Permission to read, and perhaps to write, a path and all that lies beneath it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub path: PathBuf,
    pub write: bool,
    pub origin: GrantOrigin,
}

impl Grant {
    /// A grant for a path that a program needs. It lifts no guard.
    pub fn derived(path: impl Into<PathBuf>, write: bool) -> Self {
        Self {
            path: path.into(),
            write,
            origin: GrantOrigin::Derived,
        }
    }

    fn covers(&self, path: &Path) -> bool {
        // This runs for each open in a jail. Most grants differ from the path in an early letter,
        // which is far quicker to see than a difference in components.
        !differ_in_a_letter(path, &self.path) && path.starts_with(&self.path)
    }

    /// Whether the grant is strong enough for an access that reads, or for one that `writes`.
    fn suffices(&self, writes: bool) -> bool {
        self.write || !writes
    }

    /// The number of components in the grant's path, not counting the root.
    fn depth(&self) -> usize {
        self.path.components().count() - 1
    }
}

/// Whether the first difference in the text of two paths proves that neither lies in the other.
/// A `/` or a `.` proves nothing, since `a//b` and `a/./b` are both `a/b`.
fn differ_in_a_letter(left: &Path, right: &Path) -> bool {
    let left = left.as_os_str().as_encoded_bytes();
    let right = right.as_os_str().as_encoded_bytes();
    for (left_byte, right_byte) in iter::zip(left, right) {
        if left_byte != right_byte {
            return !matches!(left_byte, b'/' | b'.') && !matches!(right_byte, b'/' | b'.');
        }
    }
    false
}

/// The restrictions that hold for every tool and every jail, whatever it is granted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProtectedPaths {
    /// The folder that `~` stands for in the built-in guards.
    pub home: PathBuf,
    /// The entries of `denied_paths`.
    pub denied: Vec<PathPattern>,
    /// The targets of links that have a secret file's name.
    pub linked_secrets: Vec<PathPattern>,
    /// Neither read nor written: the state folder, and the folder of all jails' private files.
    pub sealed: Vec<PathPattern>,
    /// Never written: the configs in use, the audit log, and this binary.
    #[serde(rename = "fixed")]
    pub immutable: Vec<PathPattern>,
    /// Granted paths as the config spells them, before links are followed. A link put there would
    /// widen the grant at the next start.
    #[serde(rename = "anchors")]
    pub unresolved_grants: Vec<PathPattern>,
    /// Scripts that an agent's settings name, which are protected like those settings. They are
    /// looked for anew for each jail and each write.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agent_scripts: Vec<PathPattern>,
    #[serde(skip)]
    pub later_scripts: LaterScripts,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moved: Vec<MovedFolder>,
    #[serde(default, skip_serializing_if = "WorkTreePrograms::is_empty")]
    pub work_tree_programs: WorkTreePrograms,
    /// If set, the agent may use its own entries in `/tmp`, where all else is out of its reach.
    #[serde(skip)]
    pub shared_temp: Option<SharedTemp>,
    /// The built-in guards, compiled for `home` and `moved` at their first use.
    #[serde(skip)]
    pub guards: OnceLock<Guards>,
}

impl ProtectedPaths {
    fn guards(&self) -> &Guards {
        self.guards
            .get_or_init(|| Guards::new(&self.home, &self.moved))
    }

    /// Applies the restrictions that no allowlist entry can lift.
    fn check_unconditional(
        &self,
        path: &PathComponents,
        access: Access,
    ) -> Result<(), PathRefusal> {
        if find_covering(&self.sealed, path).is_some() {
            return Err(PathRefusal::Sealed);
        }
        if let Some(pattern) = find_covering(&self.denied, path) {
            return Err(PathRefusal::Denied(pattern.as_str().into()));
        }
        if access.writes() && find_covering(&self.immutable, path).is_some() {
            return Err(PathRefusal::Immutable);
        }
        if find_covering(&self.linked_secrets, path).is_some() {
            return Err(PathRefusal::Secret(LINKED_SECRET.into()));
        }
        Ok(())
    }

    /// Applies the restrictions that an allowlist lifts by naming the guarded path.
    fn check_guards(&self, target: &GuardTarget<'_>, scope: GuardScope) -> Result<(), PathRefusal> {
        if let Some(guard) = self.guards().find(target, scope) {
            let description = guard.description.clone();
            if guard.is_secret {
                return Err(PathRefusal::Secret(description));
            }
            return Err(PathRefusal::Protected(description));
        }
        if matches!(scope, GuardScope::Writing | GuardScope::Creating)
            && self.is_agent_script(target)
        {
            return Err(PathRefusal::Protected(AGENT_SCRIPT.into()));
        }
        Ok(())
    }

    fn is_agent_script(&self, target: &GuardTarget<'_>) -> bool {
        let is_guarded = |script: &PathPattern| {
            let depth = script.deepest_match(target.path);
            depth.is_some_and(|depth| depth > target.named_depth)
        };
        self.agent_scripts.iter().any(is_guarded) || self.later_scripts.has(is_guarded)
    }

    /// Whether something beneath `path` could be protected because of where `path` is.
    fn lead_through(&self, path: &PathComponents) -> bool {
        self.lists_lead_through(path) || self.guards().lead_through(path)
    }

    /// Like [`Self::lead_through`], without the built-in guards.
    fn lists_lead_through(&self, path: &PathComponents) -> bool {
        let lists = [
            &self.denied,
            &self.linked_secrets,
            &self.sealed,
            &self.immutable,
            &self.unresolved_grants,
            &self.agent_scripts,
        ];
        let mut patterns = lists.into_iter().flatten();
        let leads_through = |pattern: &PathPattern| pattern.leads_through(path);
        patterns.any(leads_through) || self.later_scripts.has(leads_through)
    }
}

fn find_covering<'a>(
    patterns: &'a [PathPattern],
    path: &PathComponents,
) -> Option<&'a PathPattern> {
    patterns.iter().find(|pattern| pattern.covers(path))
}

/// The paths that one jail, or the built-in tools, may use.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PathRules {
    pub grants: Vec<Grant>,
    #[serde(rename = "fences")]
    pub protected_paths: Arc<ProtectedPaths>,
}

impl PathRules {
    /// Checks one access, and returns the grant that allows it.
    pub fn check(&self, path: &Path, access: Access) -> Result<&Grant, PathRefusal> {
        let scope = if access.writes() {
            GuardScope::Writing
        } else {
            GuardScope::Reading
        };
        self.check_in_scope(path, access, scope)
    }

    fn check_in_scope(
        &self,
        path: &Path,
        access: Access,
        scope: GuardScope,
    ) -> Result<&Grant, PathRefusal> {
        // Nothing is protected in the jail's own folders.
        for grant in self.grants_sufficient_for(path, access) {
            if grant.origin == GrantOrigin::Private {
                return Ok(grant);
            }
        }

        let components = PathComponents::new(path);
        self.protected_paths
            .check_unconditional(&components, access)?;

        let mut if_ungranted = PathRefusal::Outside;
        if let Some(temp) = self.shared_temp_for(path) {
            match temp.check(path, access) {
                Ok(grant) => return Ok(grant),
                // Whoever names a path beside a grant is not after a scratch file.
                Err(_) if self.has_grant_in_entry(temp, path) => {}
                Err(refusal) => if_ungranted = refusal,
            }
        }

        let named_depth = self.named_depth(path, access);
        let target = GuardTarget {
            path: &components,
            is_folder: access.is_for_folder(),
            named_depth,
        };
        self.protected_paths.check_guards(&target, scope)?;
        let programs = &self.protected_paths.work_tree_programs;
        if access.writes() && programs.cover(path, named_depth) {
            return Err(PathRefusal::Protected(WORK_TREE_PROGRAM.into()));
        }

        // The innermost named grant decides, so a read-only folder inside a writable one stays
        // read-only. Any named grant deeper than `named_depth` is too weak for this access.
        if named_depth > 0 && self.has_named_grant_deeper_than(named_depth, path) {
            return Err(PathRefusal::ReadOnly);
        }

        if let Some(grant) = self.grants_sufficient_for(path, access).next() {
            return Ok(grant);
        }
        if self.grants_covering(path).next().is_some() {
            return Err(PathRefusal::ReadOnly);
        }
        Err(if_ungranted)
    }

    /// The rules of the shared temporary folders, if they decide about `path`. They never do where
    /// the user has granted something, such as a project that lies in `/tmp`.
    pub fn shared_temp_for(&self, path: &Path) -> Option<&SharedTemp> {
        let temp = self.protected_paths.shared_temp.as_ref()?;
        if !temp.holds(path) {
            return None;
        }
        let mut grants = self.grants_covering(path);
        if grants.any(|grant| grant.write || grant.origin != GrantOrigin::Derived) {
            return None;
        }
        Some(temp)
    }

    fn has_grant_in_entry(&self, temp: &SharedTemp, path: &Path) -> bool {
        temp.entry_of(path).is_some_and(|entry| {
            let mut grants = self.grants.iter();
            grants.any(|grant| grant.origin == GrantOrigin::Named && grant.path.starts_with(entry))
        })
    }

    /// Whether `path` is or lies in an entry of `/tmp` that the agent has made, or may make.
    fn is_in_own_temp_entry(&self, path: &Path) -> bool {
        self.shared_temp_for(path)
            .is_some_and(|temp| !temp.is_folder(path) && temp.check(path, Access::Write).is_ok())
    }

    fn grants_covering<'a>(&'a self, path: &Path) -> impl Iterator<Item = &'a Grant> {
        self.grants.iter().filter(move |grant| grant.covers(path))
    }

    fn grants_sufficient_for<'a>(
        &'a self,
        path: &Path,
        access: Access,
    ) -> impl Iterator<Item = &'a Grant> {
        self.grants_covering(path)
            .filter(move |grant| grant.suffices(access.writes()))
    }

    /// The depth of the innermost allowlist entry that grants this access, or zero if none does.
    fn named_depth(&self, path: &Path, access: Access) -> usize {
        self.grants_sufficient_for(path, access)
            .filter(|grant| grant.origin == GrantOrigin::Named)
            .map(Grant::depth)
            .max()
            .unwrap_or(0)
    }

    fn has_named_grant_deeper_than(&self, depth: usize, path: &Path) -> bool {
        self.grants_covering(path)
            .any(|grant| grant.origin == GrantOrigin::Named && grant.depth() > depth)
    }

    /// Whether `path` is protected, but a file tool may write it once a person approves the change.
    pub fn is_writable_with_approval(&self, path: &Path) -> bool {
        if !matches!(
            self.check(path, Access::Write),
            Err(PathRefusal::Protected(_))
        ) {
            return false;
        }
        self.check_in_scope(path, Access::Write, GuardScope::ApprovedWriting)
            .is_ok()
    }

    /// Whether only the guard on environment files refuses this access. That guard does not hold for
    /// a file that is missing, or that holds only what an agent has written.
    pub fn is_open_if_own(&self, path: &Path, access: Access) -> bool {
        matches!(self.check(path, access), Err(PathRefusal::Secret(_)))
            && self
                .check_in_scope(path, access, GuardScope::Creating)
                .is_ok()
    }

    /// Whether `path` could be read if no built-in guard held for it.
    pub fn is_readable_unguarded(&self, path: &Path) -> bool {
        let components = PathComponents::new(path);
        let protected = &self.protected_paths;
        self.has_grant_for(path, false)
            && protected
                .check_unconditional(&components, Access::Read)
                .is_ok()
    }

    /// Whether a grant covers `path`, and is writable if `writes` is set. The path may still be
    /// protected: only [`Self::check`] says whether an access is allowed.
    pub fn has_grant_for(&self, path: &Path, writes: bool) -> bool {
        self.grants_covering(path)
            .any(|grant| grant.suffices(writes))
    }

    /// Whether `path` lies in one of the jail's own writable folders.
    pub fn is_private(&self, path: &Path) -> bool {
        self.grants_covering(path)
            .any(|grant| grant.origin == GrantOrigin::Private && grant.write)
            || self.is_in_own_temp_entry(path)
    }

    /// Whether `path` lies among installed packages, outside the jail's own folders.
    pub fn is_third_party(&self, path: &Path) -> bool {
        !self.is_private(path)
            && self
                .protected_paths
                .guards()
                .is_third_party(&PathComponents::new(path))
    }

    /// Whether an allowlist entry that lies strictly inside `outer` names `path`, or a folder that
    /// holds `path`.
    pub fn is_named_inside(&self, path: &Path, outer: &Path, writes: bool) -> bool {
        self.grants_covering(path).any(|grant| {
            let is_inside = grant.path.starts_with(outer) && grant.path != outer;
            grant.origin == GrantOrigin::Named && grant.suffices(writes) && is_inside
        })
    }

    /// Whether `path` is a process's secret file, which the file tools must skip. Those tools run
    /// in ravenclaws' own process, so even `/proc/self` is not theirs to read.
    pub fn hides_process_file(&self, path: &Path) -> bool {
        let proc = Path::new("/proc");
        let belongs_to_process = path.starts_with(proc) && path.parent() != Some(proc);
        belongs_to_process
            && PROCESS_SECRETS.iter().any(|name| path.ends_with(name))
            && !self.is_named_inside(path, proc, false)
    }

    /// Whether paths beneath `path` are guarded because of where it is, so that no folder or link
    /// may be moved to or from it.
    pub fn leads_to_guarded(&self, path: &Path) -> bool {
        if self.is_in_own_temp_entry(path) {
            let components = PathComponents::new(path);
            return self.protected_paths.lists_lead_through(&components);
        }
        let protected = &self.protected_paths;
        !self.is_private(path)
            && (protected.lead_through(&PathComponents::new(path))
                || protected.work_tree_programs.lead_through(path))
    }

    /// Whether a folder keeps the guards on all that it holds when it moves between these paths.
    pub fn move_keeps_guards(&self, from: &Path, to: &Path) -> bool {
        let from_is_private = self.is_private(from);
        let to_is_private = self.is_private(to);
        if from_is_private || to_is_private {
            return from_is_private && to_is_private;
        }
        self.protected_paths
            .guards()
            .have_same_exceptions(&PathComponents::new(from), &PathComponents::new(to))
    }

    /// Lines for a git ignore file in the folder `top`, so that `git add -A` skips the files that
    /// it cannot read.
    pub fn secrets_as_gitignore(&self, top: &Path) -> String {
        let mut lines = self.protected_paths.guards().to_gitignore();
        for pattern in &self.protected_paths.denied {
            let glob = pattern.as_str();
            if let Ok(relative) = Path::new(glob).strip_prefix(top) {
                lines.push_str(&format!("/{}\n", relative.display()));
            } else if glob.starts_with("**") {
                lines.push_str(&format!("{glob}\n"));
            }
        }
        lines
    }
}
