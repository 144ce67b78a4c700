//! Lets any program write a guarded file again as it is, as an installer of hooks does at each run.
//!
//! The file is never touched. The broker cannot see a write, so it learns that the bytes differ only
//! once the program has closed the file. The call then fails with the guard's note. Since the program
//! sees no error, only hooks can be opened so, and not by a server. A rename can be judged at once, so
//! that works for other guarded files too.

use std::collections::HashSet;
use std::mem;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::unistd::{UnlinkatFlags, unlinkat};
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_policy::profiles::CHECKOUT;
use ravenclaws_protocol::lock;
use ravenclaws_provenance::{MAX_FILE_BYTES, VersionKind};
use ravenclaws_undo::Change;

use super::{Scratchpad, is_in_git_dir};
use crate::broker::Broker;
use crate::broker::caller::CallingThread;
use crate::broker::git::{PathChange, read_file};
use crate::broker::operation::MetadataChange;
use crate::broker::policy::path_for_report;
use crate::broker::resolve::ResolvedPath;
use crate::broker::settings::Settings;
use crate::spec::Violation;

/// Each takes one of the helper's descriptors.
const MAX_OPEN_FILES: usize = 64;
const MAX_REMEMBERED_PATHS: usize = 4096;
const PERMISSION_BITS: u32 = 0o7777;

#[derive(Default)]
pub(super) struct Rewrites {
    open: Vec<Rewrite>,
    /// The files that have been opened so. A copier goes on to set their times.
    rewritten: HashSet<PathBuf>,
    /// The files that a program takes to be removed, and has not yet written again.
    removed: HashSet<PathBuf>,
}

struct Rewrite {
    path: PathBuf,
    scratchpad: Scratchpad,
    content: Vec<u8>,
    mode: u32,
}

impl Broker {
    /// The content of `target`, if it is a guarded file that a program may write again.
    ///
    /// With a secret or a credential in it, the outcome would tell whether a guess was right.
    fn rewritable_content(&self, target: &ResolvedPath) -> Option<Vec<u8>> {
        let policy = &self.policy;
        let path = &target.path;
        if policy.is_long_running() || !target.is_regular_file() {
            return None;
        }
        let guard = policy.rules.paths.guard_against(path, Access::Write)?;
        let is_hook = path
            .parent()
            .is_some_and(|folder| folder.ends_with("hooks"));
        if matches!(guard, PathRefusal::Secret(_))
            || (is_in_git_dir(path) && !is_hook)
            || !policy.allows(path, Access::Read)
            || !matches!(Settings::read(policy, target), Ok(None))
        {
            return None;
        }
        read_file(target, MAX_FILE_BYTES).ok()
    }

    /// What the caller is to write in place of `target`, if it may write that again.
    pub(super) fn open_for_rewrite(&self, target: &ResolvedPath, flags: OFlag) -> Option<OwnedFd> {
        if flags.contains(OFlag::O_APPEND) || !CHECKOUT.is_rewritten(&target.path) {
            return None;
        }
        let content = self.rewritable_content(target)?;
        let mode = target.mode()? & PERMISSION_BITS;
        let mut rewrites = lock(&self.guarded.rewrites);
        if rewrites.open.len() == MAX_OPEN_FILES {
            return None;
        }

        let (scratchpad, for_program) = Scratchpad::new(&content, mode, flags).ok()?;
        rewrites.removed.remove(&target.path);
        if rewrites.rewritten.len() < MAX_REMEMBERED_PATHS {
            rewrites.rewritten.insert(target.path.clone());
        }
        rewrites.open.push(Rewrite {
            path: target.path.clone(),
            scratchpad,
            content,
            mode,
        });
        Some(for_program)
    }

    /// Returns whether the removal of `target` is to seem done, since it will be written again.
    pub(in crate::broker) fn defers_removal(&self, target: &ResolvedPath) -> bool {
        let is_deferred = CHECKOUT.is_rewritten_after_removal(&target.path)
            && self.rewritable_content(target).is_some();
        let mut rewrites = lock(&self.guarded.rewrites);
        is_deferred
            && rewrites.removed.len() < MAX_REMEMBERED_PATHS
            && rewrites.removed.insert(target.path.clone())
    }

    /// Carries out the rename of `from` onto a guarded file with the same content, by removing
    /// `from`. Returns false for any other rename.
    pub(in crate::broker) fn move_onto_same_content(
        &self,
        caller: CallingThread,
        from: &ResolvedPath,
        to: &ResolvedPath,
    ) -> nix::Result<bool> {
        let Some(content) = self.rewritable_content(to) else {
            return Ok(false);
        };
        let is_same = from.is_regular_file()
            && from.mode().map(VersionKind::of_mode) == to.mode().map(VersionKind::of_mode)
            && self.policy.allows(&from.path, Access::Write)
            && matches!(Settings::read(&self.policy, from), Ok(None))
            && read_file(from, MAX_FILE_BYTES) == Ok(content);
        if !is_same {
            return Ok(false);
        }

        self.before_change(caller, &from.path, PathChange::Remove)?;
        self.keep_and(caller, Change::Remove(from.place()), || {
            unlinkat(&from.anchor, from.entry_name()?, UnlinkatFlags::NoRemoveDir)
        })?;
        Ok(true)
    }

    /// Whether `change` is to seem done, since it only completes a rewrite of a guarded file.
    pub(in crate::broker) fn changes_nothing(
        &self,
        target: &ResolvedPath,
        change: &MetadataChange,
    ) -> bool {
        match change {
            MetadataChange::Chmod { mode } => {
                let rules = &self.policy.rules.paths;
                target
                    .mode()
                    .is_some_and(|now| now & PERMISSION_BITS == mode & PERMISSION_BITS)
                    && rules
                        .guard_against(&target.path, target.write_access())
                        .is_some()
            }
            MetadataChange::Utimes { .. } => lock(&self.guarded.rewrites)
                .rewritten
                .contains(&target.path),
            _ => false,
        }
    }

    pub(in crate::broker) fn check_closed_rewrites(&self) {
        let closed: Vec<Rewrite> = lock(&self.guarded.rewrites)
            .open
            .extract_if(.., |rewrite| rewrite.scratchpad.is_closed())
            .collect();
        for rewrite in closed {
            self.check_rewrite(rewrite);
        }
    }

    pub(super) fn check_all_rewrites(&self) {
        let rewrites = mem::take(&mut *lock(&self.guarded.rewrites));
        for rewrite in rewrites.open {
            self.check_rewrite(rewrite);
        }
        for path in rewrites.removed {
            self.report_unchanged(&path);
        }
    }

    fn check_rewrite(&self, rewrite: Rewrite) {
        let metadata = rewrite.scratchpad.0.metadata();
        let has_same_mode = metadata.is_ok_and(|it| it.mode() & PERMISSION_BITS == rewrite.mode);
        let content = rewrite.scratchpad.into_content();
        if !has_same_mode || !content.is_ok_and(|content| content == rewrite.content) {
            self.report_unchanged(&rewrite.path);
        }
    }

    fn report_unchanged(&self, path: &Path) {
        if let Err(why) = self.policy.rules.paths.check(path, Access::Write) {
            let path = path_for_report(path);
            self.policy.report(Violation::Unchanged { path, why });
        }
    }
}
