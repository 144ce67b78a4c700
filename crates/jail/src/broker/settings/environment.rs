//! Environment files that the jail makes, such as by `cp .env.example .env.test`.
//!
//! A program may make one where there is none, and may read, change, move or remove it for as long as
//! it holds only what an agent wrote. The user may put a secret in it at any time, so no program
//! holds the file that has the name: it reads a copy, and writes a draft.

use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};
use ravenclaws_policy::paths::Access;
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_provenance::MAX_FILE_BYTES;
use ravenclaws_undo::{Change, FileKind};

use super::{refuse_stand_in, restore};
use crate::broker::caller::CallingThread;
use crate::broker::git::{PathChange, is_git, read_file, replace_file};
use crate::broker::operation::FinalLink;
use crate::broker::policy::JailPolicy;
use crate::broker::resolve::{ResolvedPath, resolve_for_helper};
use crate::broker::{Broker, stand_in, to_errno};

/// The content of `target`, if it is an environment file of an agent's own that allows this access.
pub fn own_content(policy: &JailPolicy, target: &ResolvedPath, access: Access) -> Option<Vec<u8>> {
    let provenance = &policy.rules.provenance;
    if !target.is_regular_file()
        || !policy.rules.paths.is_open_if_own(&target.path, access)
        || !provenance.may_be_own(&target.path)
    {
        return None;
    }
    let content = read_file(target, MAX_FILE_BYTES).ok()?;
    provenance.is_own(&target.path, &content).then_some(content)
}

pub fn is_own(policy: &JailPolicy, target: &ResolvedPath) -> bool {
    own_content(policy, target, Access::Write).is_some()
}

/// Whether `target` is an environment file that the caller can change without replacing a secret.
///
/// Git cannot, since what it checks out is the repository's and no agent's own.
pub fn is_changeable(policy: &JailPolicy, caller: CallingThread, target: &ResolvedPath) -> bool {
    let is_missing_or_own = if target.exists() {
        is_own(policy, target)
    } else {
        policy
            .rules
            .paths
            .is_open_if_own(&target.path, Access::Write)
    };
    is_missing_or_own && !is_git(caller)
}

impl Broker {
    /// A copy of `target`, if it is an agent's own.
    pub(in crate::broker) fn own_file_for_reading(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
    ) -> nix::Result<Option<OwnedFd>> {
        let Some(content) = own_content(&self.policy, target, Access::Read) else {
            return Ok(None);
        };
        if let Some(draft) = self.open_existing_draft(&target.path, OFlag::O_RDONLY)? {
            return Ok(Some(draft));
        }

        // `cp` insists on the very inode that it found by name. It gets that, and the name goes to
        // a new file, so nothing that the user writes later can be read through it.
        let policy = &self.policy;
        let program = caller.executable();
        let mut checkers = SYSTEM.inode_checkers.iter();
        if checkers.any(|name| program.ends_with(name))
            && !target.has_other_names()
            && is_own(policy, target)
        {
            let file = target.open(OFlag::O_RDONLY | OFlag::O_NONBLOCK, Mode::empty())?;
            replace_file(
                policy,
                &self.changes,
                caller,
                target,
                &content,
                target.mode(),
            )?;
            return Ok(Some(file));
        }
        stand_in::imitating(target, &content).map(Some)
    }

    /// A draft of `target`, which [`is_changeable`]. A missing file is made empty first.
    pub(in crate::broker) fn own_file_for_writing(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
        flags: OFlag,
        mode: u32,
    ) -> nix::Result<OwnedFd> {
        let policy = &self.policy;
        if !target.exists() {
            caller.adopt_umask()?;
            let creating = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
            self.keep_and(
                caller,
                Change::Create(target.place(), FileKind::File),
                || target.open(creating, Mode::from_bits_truncate(mode)),
            )?;
            policy
                .rules
                .provenance
                .record_own(&target.path, b"")
                .map_err(to_errno)?;
        }

        let file = resolve_for_helper(&policy.rules, &target.path, FinalLink::NoFollow)?;
        let content = own_content(policy, &file, Access::Write).ok_or(Errno::EACCES)?;
        self.open_draft_of(caller, &file, &content, flags)
    }

    /// Carries out a rename from or to an environment file that is an agent's own, as `sed -i` makes.
    /// Returns false for any other rename.
    pub(in crate::broker) fn move_own_file(
        &self,
        caller: CallingThread,
        from: &ResolvedPath,
        to: &ResolvedPath,
    ) -> nix::Result<bool> {
        let policy = &self.policy;
        if !from.is_regular_file() {
            return Ok(false);
        }
        if !is_changeable(policy, caller, to) {
            // On `EXDEV`, `mv` copies the file and removes it, and each step is checked.
            if is_changeable(policy, caller, from) && policy.allows(&to.path, Access::Write) {
                return Err(Errno::EXDEV);
            }
            return Ok(false);
        }
        if from.path == to.path {
            return Ok(true);
        }

        self.save_draft_of(&from.path);
        self.save_draft_of(&to.path);
        let written = if let Some(content) = own_content(policy, from, Access::Write) {
            content
        } else {
            policy.require(&from.path, Access::Write)?;
            self.require_no_credentials(from)?;
            read_file(from, MAX_FILE_BYTES)?
        };
        let content = restore(policy, &to.path, b"", &written)
            .map_err(|why| refuse_stand_in(policy, &to.path, why))?;
        self.before_change(caller, &from.path, PathChange::Remove)?;
        self.before_change(caller, &to.path, PathChange::Replace)?;

        // The program may still have `from` open, so the new name gets a new file.
        replace_file(policy, &self.changes, caller, to, &content, from.mode())?;
        policy
            .rules
            .provenance
            .record_own(&to.path, &content)
            .map_err(to_errno)?;
        self.keep_and(caller, Change::Remove(from.place()), || {
            unlinkat(&from.anchor, from.entry_name()?, UnlinkatFlags::NoRemoveDir)
        })?;
        Ok(true)
    }
}
