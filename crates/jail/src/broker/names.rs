//! Creates, removes, links and moves names for the caller.
//!
//! The policy guards files by their paths. So no change of name may carry a file out of a guarded
//! path, or into one.

use std::ffi::OsStr;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, RenameFlags, renameat2};
use nix::sys::stat::{Mode, SFlag, fstat, mkdirat, mknodat};
use nix::unistd::{UnlinkatFlags, linkat, symlinkat, unlinkat};
use ravenclaws_policy::paths::Access;
use ravenclaws_sys::files::descriptor_path;
use ravenclaws_undo::{Change, FileKind};

use super::Broker;
use super::caller::CallingThread;
use super::fixtures::require_no_key_enters_tests;
use super::git::{
    JournalEntry, PathChange, is_link_probe, require_no_link_to_submodule, runs_git_command,
};
use super::operation::{FinalLink, NameChange, PathAt};
use super::policy::JailPolicy;
use super::resolve::{ResolvedPath, file_type, resolve};
use super::settings::{is_changeable, require_no_stand_in_in_message};
use super::shared_temp::records_for;

impl Broker {
    pub(super) fn change_name(&self, caller: CallingThread, change: NameChange) -> nix::Result<()> {
        // Another jail must not swap a file for a directory between our check and our move of it.
        let _guard = match change {
            NameChange::Unlink(_) | NameChange::Rmdir(_) => None,
            _ => Some(self.name_lock.acquire()?),
        };

        match change {
            NameChange::Mkdir { at, mode } => self.mkdir(caller, &at, mode),
            NameChange::Mknod { at, mode } => self.mknod(caller, &at, mode),
            NameChange::Symlink { contents, at } => self.symlink(caller, &contents, &at),
            NameChange::Link {
                from,
                to,
                final_link,
            } => self.link(caller, &from, &to, final_link),
            NameChange::Unlink(at) => self.unlink(caller, &at),
            NameChange::Rmdir(at) => self.rmdir(caller, &at),
            NameChange::Rename { from, to, flags } => {
                let from = self.resolve_existing(caller, &from, FinalLink::NoFollow)?;
                let to = resolve(&self.policy.rules, caller, &to, FinalLink::NoFollow)?;
                self.rename(caller, &from, &to, flags)?;
                self.commit_checkout(&from.path);
                Ok(())
            }
            NameChange::MoveBackup { from, to } => {
                let from = self.resolve_existing(caller, &from, FinalLink::NoFollow)?;
                let to = resolve(&self.policy.rules, caller, &to, FinalLink::NoFollow)?;
                require_movable(&self.policy, &from, &to)?;
                self.repositories
                    .before_move(&self.policy, caller, &from, &to)?;
                self.keep_and_rename(caller, &from, &to, RenameFlags::empty())
            }
        }
    }

    /// Like [`JailPolicy::require`], for a write that may be part of a checkout by git. If the
    /// write is refused, that checkout is rolled back.
    pub(super) fn require_write(
        &self,
        caller: CallingThread,
        path: &Path,
        access: Access,
    ) -> nix::Result<()> {
        let result = self.policy.require(path, access);
        if result.is_err() {
            self.roll_back_checkout(caller, path);
        }
        result
    }

    /// Applies the rules for git's directories. See [`super::RepositoryGuard::before_change`].
    pub(super) fn before_change(
        &self,
        caller: CallingThread,
        path: &Path,
        change: PathChange,
    ) -> nix::Result<()> {
        self.repositories
            .before_change(&self.policy, caller, path, change)
    }

    fn mkdir(&self, caller: CallingThread, at: &PathAt, mode: u32) -> nix::Result<()> {
        let target = self.authorize_new_name(caller, at, Access::WriteFolder)?;
        let name = target.entry_name()?;

        caller.adopt_umask()?;
        self.keep_and(
            caller,
            Change::Create(target.place(), FileKind::Folder),
            || mkdirat(&target.anchor, name, Mode::from_bits_truncate(mode)),
        )?;

        let made = &self.repositories.made;
        made.note_new_folder(&self.policy.rules, caller, &target.path);
        self.policy.report_if_in_shared_memory(&target.path);
        self.record_in_journal(caller, JournalEntry::CreatedDirectory { path: target.path });
        Ok(())
    }

    fn mknod(&self, caller: CallingThread, at: &PathAt, mode: u32) -> nix::Result<()> {
        const NO_DEVICE: libc::dev_t = 0;

        let target = self.authorize_new_name(caller, at, Access::Write)?;
        let name = target.entry_name()?;

        caller.adopt_umask()?;
        let kind = SFlag::from_bits_truncate(mode);
        let permissions = Mode::from_bits_truncate(mode);
        let file_kind = match mode & libc::S_IFMT {
            0 | libc::S_IFREG => FileKind::File,
            libc::S_IFIFO => FileKind::Fifo,
            _ => FileKind::Special,
        };
        self.keep_and(caller, Change::Create(target.place(), file_kind), || {
            mknodat(&target.anchor, name, kind, permissions, NO_DEVICE)
        })
    }

    fn symlink(&self, caller: CallingThread, contents: &OsStr, at: &PathAt) -> nix::Result<()> {
        let target = self.authorize_new_name(caller, at, Access::Write)?;
        if !is_link_probe(&self.policy.rules, &target.path, contents) {
            self.policy.require_nothing_guarded_below(&target.path)?;
            require_no_link_to_submodule(&self.policy, None, &target.path)?;
        }

        self.keep_and(
            caller,
            Change::Create(target.place(), FileKind::Link),
            || symlinkat(contents, &target.anchor, target.entry_name()?),
        )?;
        self.record_in_journal(caller, JournalEntry::CreatedFile { path: target.path });
        Ok(())
    }

    fn link(
        &self,
        caller: CallingThread,
        from: &PathAt,
        to: &PathAt,
        final_link: FinalLink,
    ) -> nix::Result<()> {
        let policy = &self.policy;
        let from = self.resolve_existing(caller, from, final_link)?;
        let to = self.authorize_new_name(caller, to, Access::Write)?;

        // The new name would be a way to write the file. On `EXDEV`, programs copy it instead.
        if !policy.allows(&from.path, Access::Write)
            || self.repositories.forbids_link(policy, caller, &from.path)
            || leaves_shared_store(policy, &from, &to)
            || self.goes_out_of_undos_sight(&from, &to)
        {
            return Err(Errno::EXDEV);
        }

        self.require_stays_hidden(&from, &to)?;
        require_no_stand_in_in_message(policy, &from)?;
        require_no_key_enters_tests(policy, &from, &to.path)?;
        self.note_write(caller, &to, false);

        let file = from.open_path_only()?;
        if file_type(&fstat(&file)?) != libc::S_IFREG {
            policy.require_nothing_guarded_below(&to.path)?;
            require_no_link_to_submodule(policy, None, &to.path)?;
        }
        let change = Change::Link {
            from: from.place(),
            to: to.place(),
        };
        self.keep_and(caller, change, || {
            linkat(
                AT_FDCWD,
                &descriptor_path(&file),
                &to.anchor,
                to.entry_name()?,
                AtFlags::AT_SYMLINK_FOLLOW,
            )
        })
    }

    /// Whether one of the user's files would get a name in the jail's own folders, through which
    /// it could be changed with no copy kept.
    fn goes_out_of_undos_sight(&self, from: &ResolvedPath, to: &ResolvedPath) -> bool {
        let paths = &self.policy.rules.paths;
        self.changes.follows_files() && paths.is_private(&to.path) && !paths.is_private(&from.path)
    }

    fn unlink(&self, caller: CallingThread, at: &PathAt) -> nix::Result<()> {
        let target = self.resolve_existing(caller, at, FinalLink::NoFollow)?;
        if target.is_directory() {
            return Err(Errno::EISDIR);
        }
        self.policy.require_no_link_to_grant(&target)?;
        let mut is_guarded = false;
        if !is_changeable(&self.policy, caller, &target) {
            is_guarded = !self.policy.allows(&target.path, Access::Write);
            if is_guarded && !self.goes_with_repository(caller, &target) {
                // `git worktree remove` would have ended with success before it could be told no.
                let can_wait = !runs_git_command(caller, "worktree");
                if (can_wait && self.hold_removal(caller, &target)) || self.defers_removal(&target)
                {
                    return Ok(());
                }
                self.require_write(caller, &target.path, Access::Write)?;
            }
            self.before_change(caller, &target.path, PathChange::Remove)?;
        }
        self.before_unlink(caller, &target)?;

        // A guarded file cannot be moved to a backup.
        let is_moved_away = !is_guarded && self.back_up_before_unlink(caller, &target)?;
        if !is_moved_away {
            let name = target.entry_name()?;
            self.keep_and(caller, Change::Remove(target.place()), || {
                unlinkat(&target.anchor, name, UnlinkatFlags::NoRemoveDir)
            })?;
            self.commit_checkout(&target.path);
        }
        Ok(())
    }

    fn rmdir(&self, caller: CallingThread, at: &PathAt) -> nix::Result<()> {
        let target = self.resolve_existing(caller, at, FinalLink::NoFollow)?;
        if self.hold_directory_removal(caller, &target) {
            return Ok(());
        }
        if !self.may_remove(caller, &target) {
            self.require_folder_change(caller, &target.path)?;
        }
        self.before_change(caller, &target.path, PathChange::Remove)?;

        let name = target.entry_name()?;
        self.keep_and(caller, Change::Remove(target.place()), || {
            unlinkat(&target.anchor, name, UnlinkatFlags::RemoveDir)
        })?;

        let entry = JournalEntry::RemovedDirectory {
            mode: target.mode().unwrap_or(0),
            path: target.path,
        };
        self.record_in_journal(caller, entry);
        Ok(())
    }

    fn rename(
        &self,
        caller: CallingThread,
        from: &ResolvedPath,
        to: &ResolvedPath,
        flags: u32,
    ) -> nix::Result<()> {
        let flags = RenameFlags::from_bits(flags).ok_or(Errno::EINVAL)?;
        if to.exists() && flags.contains(RenameFlags::RENAME_NOREPLACE) {
            return Err(Errno::EEXIST);
        }
        if to.has_trailing_slash && !from.is_directory() {
            return Err(Errno::ENOTDIR);
        }

        let policy = &self.policy;
        policy.require_no_link_to_grant(from)?;
        policy.require_no_link_to_grant(to)?;
        if flags.is_empty() && self.save_git_config(caller, from, to)? {
            return Ok(());
        }

        let swaps = flags.contains(RenameFlags::RENAME_EXCHANGE);
        if !swaps && self.move_own_file(caller, from, to)? {
            return Ok(());
        }
        if !swaps && self.move_onto_same_content(caller, from, to)? {
            return Ok(());
        }
        require_movable(policy, from, to)?;
        require_no_stand_in_in_message(policy, from)?;
        if (from.has_other_names() && self.goes_out_of_undos_sight(from, to))
            || (swaps && to.has_other_names() && self.goes_out_of_undos_sight(to, from))
        {
            return Err(Errno::EXDEV);
        }
        if swaps {
            require_movable(policy, to, from)?;
            self.before_change(caller, &to.path, PathChange::Remove)?;
        }
        self.repositories.before_move(policy, caller, from, to)?;
        self.tracked_secrets
            .unmark_new_index(policy, caller, from, to)?;

        if swaps {
            self.require_no_credentials(from)?;
            self.require_no_credentials(to)?;
            self.note_write(caller, from, false);
            self.note_write(caller, to, false);
        } else if self.move_settings(caller, from, to)? {
            return Ok(());
        }
        self.keep_and_rename(caller, from, to, flags)?;
        if !swaps {
            self.note_moved_file(caller, &from.path, &to.path);
        }
        Ok(())
    }

    fn keep_and_rename(
        &self,
        caller: CallingThread,
        from: &ResolvedPath,
        to: &ResolvedPath,
        mut flags: RenameFlags,
    ) -> nix::Result<()> {
        // Another program may have taken a name in `/tmp` since it was found to be free.
        if flags.is_empty() && !to.exists() && records_for(&self.policy.rules, &to.path).is_some() {
            flags = RenameFlags::RENAME_NOREPLACE;
        }
        let from_name = from.entry_name()?;
        let to_name = to.entry_name()?;
        let change = if flags.contains(RenameFlags::RENAME_EXCHANGE) {
            Change::Exchange(from.place(), to.place())
        } else {
            Change::Rename {
                from: from.place(),
                to: to.place(),
            }
        };
        self.keep_and(caller, change, || {
            renameat2(&from.anchor, from_name, &to.anchor, to_name, flags)
        })
    }

    fn resolve_existing(
        &self,
        caller: CallingThread,
        at: &PathAt,
        final_link: FinalLink,
    ) -> nix::Result<ResolvedPath> {
        let target = resolve(&self.policy.rules, caller, at, final_link)?;
        if !target.exists() {
            return Err(Errno::ENOENT);
        }
        Ok(target)
    }

    /// Resolves a name that must not exist yet, and checks that the caller may create it.
    fn authorize_new_name(
        &self,
        caller: CallingThread,
        at: &PathAt,
        access: Access,
    ) -> nix::Result<ResolvedPath> {
        let rules = &self.policy.rules;
        let target = match resolve(rules, caller, at, FinalLink::NoFollow) {
            Ok(target) => target,
            // This is `mkdir link/`, where the link exists.
            Err(Errno::ENOTDIR) if resolve(rules, caller, at, FinalLink::Follow).is_ok() => {
                return Err(Errno::EEXIST);
            }
            Err(errno) => return Err(errno),
        };
        if target.exists() {
            return Err(Errno::EEXIST);
        }

        if access == Access::WriteFolder {
            self.require_folder_change(caller, &target.path)?;
        } else {
            self.require_write(caller, &target.path, access)?;
        }
        self.require_no_stand_in_in_name(&target.path)?;
        self.before_change(caller, &target.path, PathChange::Create)?;
        Ok(target)
    }

    fn may_remove(&self, caller: CallingThread, target: &ResolvedPath) -> bool {
        self.policy.allows(&target.path, target.write_access())
            || self.goes_with_repository(caller, target)
    }

    /// Requires the right to make or remove an empty directory at `path`.
    fn require_folder_change(&self, caller: CallingThread, path: &Path) -> nix::Result<()> {
        if self.may_change_guarded_directory(caller, path) {
            return Ok(());
        }
        self.require_write(caller, path, Access::WriteFolder)
    }
}

fn require_movable(policy: &JailPolicy, from: &ResolvedPath, to: &ResolvedPath) -> nix::Result<()> {
    policy.require(&from.path, Access::Write)?;
    policy.require(&to.path, Access::Write)?;
    if !from.is_regular_file() {
        policy.require_nothing_guarded_below(&from.path)?;
        policy.require_nothing_guarded_below(&to.path)?;
        require_no_link_to_submodule(policy, Some(&from.path), &to.path)?;
    }

    // On `EXDEV`, as between two file systems, `mv` copies file by file, and each file is checked.
    if from.is_directory() && !policy.rules.paths.move_keeps_guards(&from.path, &to.path) {
        return Err(Errno::EXDEV);
    }
    if leaves_shared_store(policy, from, to) {
        return Err(Errno::EXDEV);
    }
    require_no_key_enters_tests(policy, from, &to.path)
}

/// Whether a file of a shared store would get a name outside the installed packages. Through such
/// a name, the file could be changed in place.
fn leaves_shared_store(policy: &JailPolicy, from: &ResolvedPath, to: &ResolvedPath) -> bool {
    policy.is_in_shared_store(from) && !policy.rules.paths.is_third_party(&to.path)
}
