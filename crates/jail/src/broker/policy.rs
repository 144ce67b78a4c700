//! Asks the jail's rules about paths, and reports what they refuse.
//!
//! The methods named `require_*` report a violation and fail with `EACCES`. The others only answer.

use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use ravenclaws_git::is_linked_work_tree;
use ravenclaws_policy::paths::{Access, GrantOrigin, PathRefusal};
use ravenclaws_protocol::lock;
use ravenclaws_protocol::text::truncate;
use ravenclaws_secrets::{FileKind, Screen};

use super::operation::PathAt;
use super::resolve::ResolvedPath;
use super::shared_temp;
use crate::helper;
use crate::spec::{HelperEvent, JailRules, Violation};

/// How many violations are remembered, so that they are not reported again.
const MAX_REMEMBERED_VIOLATIONS: usize = 200;
const MAX_REPORTED_PATH_LENGTH: usize = 1024;

/// A name to join to a directory, in order to ask whether ordinary files may be written in it.
pub const ANY_FILE: &str = "any file";

/// A jail's rules, and the violations of them that have been reported.
pub struct JailPolicy {
    pub rules: JailRules,
    pub screen: Screen,
    reported: Mutex<HashSet<Violation>>,
    has_outlasted_call: AtomicBool,
}

impl JailPolicy {
    pub fn new(mut rules: JailRules) -> Self {
        shared_temp::attach_records(&mut rules);
        let protected = Arc::make_mut(&mut rules.paths.protected_paths);
        protected.work_tree_programs.is_linked_work_tree = Some(is_linked_work_tree);
        Self {
            screen: Screen::of_shapes(rules.secrets.key.clone()),
            rules,
            reported: Mutex::default(),
            has_outlasted_call: AtomicBool::new(false),
        }
    }

    /// Whether the jail is a server's or a job's, from its start or since its command ended.
    pub fn is_long_running(&self) -> bool {
        self.rules.is_long_running || self.has_outlasted_call.load(Ordering::Relaxed)
    }

    pub fn outlast_call(&self) {
        self.has_outlasted_call.store(true, Ordering::Relaxed);
    }

    pub fn allows(&self, path: &Path, access: Access) -> bool {
        self.rules.paths.check(path, access).is_ok()
    }

    /// Whether `path` may not be read because it is secret or denied, as opposed to not granted.
    pub fn is_secret(&self, path: &Path) -> bool {
        matches!(
            self.rules.paths.check(path, Access::Read),
            Err(PathRefusal::Secret(_) | PathRefusal::Denied(_))
        )
    }

    /// Whether the user lets programs read the secrets in the file at `path`.
    pub fn is_usable(&self, path: &Path) -> bool {
        self.rules.secrets.is_usable(path)
    }

    /// The kind of settings file that is at `path`, if its credentials get stand-ins.
    pub fn settings_kind(&self, path: &Path) -> Option<&'static FileKind> {
        FileKind::of_settings(&self.rules.paths, path)
    }

    /// Whether `target` is a secret file in a directory that may be listed, or one that is usable.
    pub fn is_hidden(&self, target: &ResolvedPath) -> bool {
        if !target.is_regular_file() || !self.is_secret(&target.path) {
            return false;
        }
        // `/tmp` may be listed, but another program's secret there is not even shown with stand-ins.
        let paths = &self.rules.paths;
        if paths.shared_temp_for(&target.path).is_some()
            && !paths.has_grant_for(&target.path, false)
        {
            return false;
        }
        let parent = target.path.parent();
        parent.is_some_and(|directory| self.allows(directory, Access::List))
            || (self.is_usable(&target.path) && self.rules.paths.has_grant_for(&target.path, false))
    }

    /// Whether `target` is a package's file with other hard links. pnpm and uv link such files to
    /// a store that all the user's projects share.
    pub fn is_in_shared_store(&self, target: &ResolvedPath) -> bool {
        target.has_other_names() && self.rules.paths.is_third_party(&target.path)
    }

    /// The text that the rules show in place of a file. The path is matched as the caller wrote it.
    pub fn substitute_text(&self, at: &PathAt) -> Option<&str> {
        let path = Path::new(at.path.as_ref()?);
        self.rules.substituted_files.get(path).map(String::as_str)
    }

    /// The file that the rules have a program read in place of `at`, as the caller wrote that.
    pub fn redirection(&self, at: &PathAt) -> Option<PathAt> {
        let path = Path::new(at.path.as_ref()?);
        let other = self.rules.redirected_files.get(path)?;
        Some(PathAt::cwd(other.as_os_str()))
    }

    pub fn require(&self, path: &Path, access: Access) -> nix::Result<()> {
        if let Err(why) = self.rules.paths.check(path, access) {
            self.report_refusal(path, access, why);
            return Err(Errno::EACCES);
        }
        Ok(())
    }

    /// Requires the right to read a file, or to list a directory. An anonymous file needs none.
    pub fn require_readable(&self, target: &ResolvedPath) -> nix::Result<()> {
        if target.is_anonymous() {
            return Ok(());
        }
        self.require(&target.path, target.read_access())
    }

    /// A file in a shared store may be replaced, but not changed in place.
    pub fn require_unshared(&self, target: &ResolvedPath) -> nix::Result<()> {
        if self.is_in_shared_store(target) {
            self.report(Violation::SharedFile {
                path: path_for_report(&target.path),
            });
            return Err(Errno::EACCES);
        }
        Ok(())
    }

    /// The jail's home has a link for each path that is granted in the user's. A program that removed
    /// or replaced one would take itself to have changed the user's file.
    pub fn require_no_link_to_grant(&self, target: &ResolvedPath) -> nix::Result<()> {
        let paths = &self.rules.paths;
        if !target.is_symlink() || !paths.is_private(&target.path) {
            return Ok(());
        }
        for grant in &paths.grants {
            if grant.origin == GrantOrigin::Named
                && let Ok(inside) = grant.path.strip_prefix(&paths.protected_paths.home)
                && self.rules.home.join(inside) == target.path
                && target.path.read_link().is_ok_and(|it| it == grant.path)
            {
                self.report(Violation::HomeLink {
                    path: path_for_report(&grant.path),
                });
                return Err(Errno::EACCES);
            }
        }
        Ok(())
    }

    /// A directory or a link at `path` must not lead to a path that the rules guard.
    pub fn require_nothing_guarded_below(&self, path: &Path) -> nix::Result<()> {
        if self.rules.paths.leads_to_guarded(path) {
            self.report(Violation::Move {
                path: path_for_report(path),
            });
            return Err(Errno::EACCES);
        }
        Ok(())
    }

    /// Tells the process that started the jail of `violation`, unless it was told recently.
    pub fn report(&self, violation: Violation) {
        let mut reported = lock(&self.reported);
        if reported.len() == MAX_REMEMBERED_VIOLATIONS {
            reported.clear();
        }
        if reported.insert(violation.clone()) {
            helper::send_event(&HelperEvent::Violation(violation));
        }
    }

    pub fn is_above_grant(&self, folder: &Path) -> bool {
        let mut grants = self.rules.paths.grants.iter();
        grants.any(|grant| grant.path.starts_with(folder))
    }

    pub fn report_refusal(&self, path: &Path, access: Access, why: PathRefusal) {
        let lists_ancestor_of_grant = access == Access::List && self.is_above_grant(path);

        let path = path_for_report(path);
        if lists_ancestor_of_grant {
            self.report(Violation::AncestorListing { path });
        } else {
            self.report(Violation::Refused { path, access, why });
        }
    }

    /// Reports a new file in the jail's `/dev/shm`, which `stat` will not find. Only the broker
    /// redirects `/dev/shm` to the jail's own directory, and `stat` does not go through the broker.
    pub fn report_if_in_shared_memory(&self, path: &Path) {
        if path.starts_with(&self.rules.shared_memory) {
            self.report(Violation::SharedMemory {});
        }
    }
}

/// `path` as text of a bounded length, for a [`Violation`].
pub fn path_for_report(path: &Path) -> String {
    truncate(&path.to_string_lossy(), MAX_REPORTED_PATH_LENGTH).into()
}
