//! Opens files for the caller.
//!
//! The path is resolved, the policy is asked, and then the file that was resolved is opened. A
//! mistake that the kernel reports before it looks at permissions gets the same error here.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::Mode;
use ravenclaws_policy::paths::{Access, PathRefusal};
use ravenclaws_policy::profiles::SYSTEM;
use ravenclaws_undo::{Change, FileKind};

use super::caller::CallingThread;
use super::fixtures::open_fixture;
use super::git::{JournalEntry, PathChange, is_git};
use super::operation::{FinalLink, PathAt};
use super::resolve::{ResolvedPath, is_in_helpers_proc, resolve};
use super::response::SyscallResponse;
use super::settings::is_changeable;
use super::{Broker, ancestors, hidden, processes, shared_temp, stand_in};

const MAX_ATTEMPTS: usize = 8;

/// What the caller gets from an `open` that is not refused.
enum OpenGrant {
    RealFile,
    StandIn(OwnedFd),
    /// A file that takes the caller's writes, and is saved when it is closed.
    Draft(OwnedFd),
}

impl Broker {
    /// Starts over if a name in `/tmp` has changed hands between the check and the use.
    pub(super) fn open(
        &self,
        caller: CallingThread,
        at: &PathAt,
        flags: OFlag,
        mode: u32,
    ) -> nix::Result<SyscallResponse> {
        for _ in 1..MAX_ATTEMPTS {
            match self.try_open(caller, at, flags, mode) {
                Err(Errno::EEXIST) if !is_exclusive(flags) => {}
                Err(Errno::ESTALE) => {}
                result => return result,
            }
        }
        self.try_open(caller, at, flags, mode)
    }

    fn try_open(
        &self,
        caller: CallingThread,
        at: &PathAt,
        flags: OFlag,
        mode: u32,
    ) -> nix::Result<SyscallResponse> {
        let last_hidden = self.hidden_files.take_last_opened(caller);

        if is_read_only(flags)
            && let Some(text) = self.policy.substitute_text(at)
        {
            let file = stand_in::with_content(text.as_bytes())?;
            return Ok(SyscallResponse::shared_file(file, flags));
        }

        let redirection = self.policy.redirection(at);
        let at = match &redirection {
            Some(other) if is_read_only(flags) => other,
            _ => at,
        };
        let target = resolve(&self.policy.rules, caller, at, final_link(at, flags))?;
        if is_exclusive(flags)
            && self.seems_removed(caller, &target.path)
            && let Some(draft) = self.draft_of_guarded_file(caller, &target, flags, mode)
        {
            return Ok(SyscallResponse::exclusive_file(draft, flags));
        }
        check_flags_fit(&target, flags)?;
        if is_in_helpers_proc(&target.path) {
            return Err(Errno::EACCES);
        }

        if target.is_character_device()
            && let Some(terminal) = self.terminals.open(caller, &target.path, flags)?
        {
            return Ok(SyscallResponse::exclusive_file(terminal, flags));
        }

        match self.authorize_open(caller, &target, flags, mode, last_hidden.as_deref())? {
            OpenGrant::RealFile => self.open_real_file(caller, target, flags, mode),
            OpenGrant::StandIn(file) => Ok(SyscallResponse::shared_file(file, flags)),
            OpenGrant::Draft(file) => Ok(SyscallResponse::exclusive_file(file, flags)),
        }
    }

    /// `last_hidden` is the hidden file that the caller's previous `open` was for, if any.
    fn authorize_open(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
        flags: OFlag,
        mode: u32,
        last_hidden: Option<&Path>,
    ) -> nix::Result<OpenGrant> {
        if flags.contains(OFlag::O_TMPFILE) {
            // The path names the directory in which the unnamed file is made.
            let path = target.path.join("temporary file");
            self.policy.require(&path, Access::Write)?;
            return Ok(OpenGrant::RealFile);
        }
        if target.is_anonymous() {
            return Ok(OpenGrant::RealFile);
        }

        let access = if writes(target, flags) {
            target.write_access()
        } else {
            target.read_access()
        };
        if let Err(why) = self.policy.rules.paths.check(&target.path, access) {
            if access == Access::Write
                && let Some(draft) = self.open_pointer_draft(caller, target, flags)?
            {
                return Ok(OpenGrant::Draft(draft));
            }
            if access == Access::Write && is_changeable(&self.policy, caller, target) {
                self.check_granted_write(caller, target, flags, last_hidden)?;
                let draft = self.own_file_for_writing(caller, target, flags, mode)?;
                return Ok(OpenGrant::Draft(draft));
            }
            if access == Access::Write
                && let Some(draft) = self.draft_of_guarded_file(caller, target, flags, mode)
            {
                return Ok(OpenGrant::Draft(draft));
            }
            return self.handle_refused_open(caller, target, access, why);
        }

        if access.writes() {
            self.check_granted_write(caller, target, flags, last_hidden)?;
            let draft = self.settings_for_writing(caller, target, flags)?;
            Ok(draft.map_or(OpenGrant::RealFile, OpenGrant::Draft))
        } else {
            self.check_granted_read(caller, target)
        }
    }

    /// The further checks on a write that the path rules allow.
    fn check_granted_write(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
        flags: OFlag,
        last_hidden: Option<&Path>,
    ) -> nix::Result<()> {
        self.policy.require_unshared(target)?;

        if let Some(hidden_path) = last_hidden
            && !target.is_character_device()
            && !flags.contains(OFlag::O_APPEND)
        {
            hidden::require_not_copying(&self.policy, caller, hidden_path, &target.path)?;
        }

        self.before_change(caller, &target.path, change_by_open(target, flags))
    }

    /// The further checks on a read that the path rules allow.
    fn check_granted_read(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
    ) -> nix::Result<OpenGrant> {
        let secrets = &self.tracked_secrets;
        if let Some(file) = secrets.stand_in_for_git_file(&self.policy, caller, target)? {
            return Ok(OpenGrant::StandIn(file));
        }
        if let Some(file) = self.settings_for_reading(caller, target)? {
            return Ok(OpenGrant::StandIn(file));
        }
        if let Some(file) = self.pnpm.stand_in_for(&self.policy, target)? {
            return Ok(OpenGrant::StandIn(file));
        }
        if let Some(file) = processes::stand_in_for_status(target)? {
            return Ok(OpenGrant::StandIn(file));
        }

        processes::require_no_outside_command_line(self, &target.path)?;
        Ok(OpenGrant::RealFile)
    }

    /// Fails an `open` that the path rules refuse, unless it is for a hidden file or for a
    /// directory that every jail may list.
    fn handle_refused_open(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
        access: Access,
        why: PathRefusal,
    ) -> nix::Result<OpenGrant> {
        if access == Access::Read && matches!(why, PathRefusal::Secret(_)) {
            if let Some(file) = open_fixture(&self.policy, caller, target)? {
                return Ok(OpenGrant::StandIn(file));
            }
            if let Some(file) = self.own_file_for_reading(caller, target)? {
                return Ok(OpenGrant::StandIn(file));
            }
        }
        if access == Access::Read && self.policy.is_hidden(target) {
            let file = if is_git(caller) {
                self.tracked_secrets.open_for_git(&self.policy, target)?
            } else {
                self.hidden_files.open(&self.policy, caller, target, why)?
            };
            return Ok(OpenGrant::StandIn(file));
        }
        if matches!(why, PathRefusal::Outside) && is_always_listable(target) {
            return Ok(OpenGrant::RealFile);
        }
        if matches!(why, PathRefusal::Outside)
            && access == Access::List
            && let Some(folder) = ancestors::empty_folder_for(&self.policy, caller, target)
        {
            return Ok(OpenGrant::StandIn(folder));
        }
        if target.path.as_os_str() == "/dev/tty" {
            // The kernel gives this error to a process that has no controlling terminal.
            return Err(Errno::ENXIO);
        }

        // These ask the same rules again, and report the refusal.
        if access.writes() {
            self.require_write(caller, &target.path, access)?;
        } else {
            self.policy.require(&target.path, access)?;
        }
        Ok(OpenGrant::RealFile)
    }

    fn open_real_file(
        &self,
        caller: CallingThread,
        target: ResolvedPath,
        requested: OFlag,
        requested_mode: u32,
    ) -> nix::Result<SyscallResponse> {
        let mut flags = requested | OFlag::O_NOCTTY;
        let rules = &self.policy.rules;
        if !target.exists() && shared_temp::records_for(rules, &target.path).is_some() {
            flags |= OFlag::O_EXCL;
        }
        let target = shared_temp::pin(rules, &target)?.unwrap_or(target);
        let mode = if creates(&target, requested) {
            caller.adopt_umask()?;
            Mode::from_bits_truncate(requested_mode)
        } else {
            // What was checked as an existing file or directory must not turn out to be a new file.
            flags.remove(OFlag::O_CREAT);
            Mode::empty()
        };

        if target.is_fifo() && !target.is_anonymous() && !flags.contains(OFlag::O_NONBLOCK) {
            return Ok(SyscallResponse::blocking(move |broker, id| {
                broker.fifos.open(broker, caller, id, &target, flags)
            }));
        }

        let open = || open_without_waiting(&target, flags, mode);
        let file = if !target.exists() {
            self.keep_and(caller, Change::Create(target.place(), FileKind::File), open)?
        } else if target.is_regular_file() && writes(&target, requested) {
            self.keep_and(caller, Change::Write(target.place()), open)?
        } else {
            open()?
        };
        if is_read_only(requested) && (target.is_directory() || target.is_regular_file()) {
            return Ok(SyscallResponse::shared_file(file, flags));
        }

        if writes(&target, requested) {
            self.note_own_file(&target);
            self.pnpm.note_write(&target.path, &file);
        }
        if !target.exists() {
            // `shm_open` and `sem_open` set one of these flags, and never look at the path again.
            if !flags.intersects(OFlag::O_NOFOLLOW | OFlag::O_EXCL) {
                self.policy.report_if_in_shared_memory(&target.path);
            }
            self.record_in_journal(caller, JournalEntry::CreatedFile { path: target.path });
        }
        Ok(SyscallResponse::exclusive_file(file, flags))
    }
}

/// Whether `target` is one of the system's directories that every jail may list.
pub fn is_always_listable(target: &ResolvedPath) -> bool {
    let mut listable = SYSTEM.listed.iter();
    target.is_directory() && listable.any(|directory| target.path == Path::new(directory))
}

fn is_read_only(flags: OFlag) -> bool {
    !flags.intersects(OFlag::O_ACCMODE | OFlag::O_TRUNC | OFlag::O_CREAT)
}

fn is_exclusive(flags: OFlag) -> bool {
    flags.contains(OFlag::O_CREAT | OFlag::O_EXCL)
}

fn creates(target: &ResolvedPath, flags: OFlag) -> bool {
    !target.exists() || flags.contains(OFlag::O_TMPFILE)
}

fn writes(target: &ResolvedPath, flags: OFlag) -> bool {
    creates(target, flags) || flags.intersects(OFlag::O_ACCMODE | OFlag::O_TRUNC)
}

fn final_link(at: &PathAt, flags: OFlag) -> FinalLink {
    // A trailing slash makes the kernel follow a link, whatever the flags say.
    if let Some(path) = &at.path
        && path.as_bytes().ends_with(b"/")
    {
        return FinalLink::Follow;
    }

    if is_exclusive(flags) || flags.contains(OFlag::O_NOFOLLOW) {
        FinalLink::NoFollow
    } else {
        FinalLink::Follow
    }
}

/// Gives the errors that the kernel gives before it looks at permissions.
fn check_flags_fit(target: &ResolvedPath, flags: OFlag) -> nix::Result<()> {
    if !target.exists() {
        if !flags.contains(OFlag::O_CREAT) {
            return Err(Errno::ENOENT);
        }
        if target.has_trailing_slash {
            return Err(Errno::EISDIR);
        }
        return Ok(());
    }

    if is_exclusive(flags) {
        return Err(Errno::EEXIST);
    }
    if flags.contains(OFlag::O_DIRECTORY) && !target.is_directory() {
        return Err(Errno::ENOTDIR);
    }
    if target.is_symlink() {
        return Err(Errno::ELOOP);
    }
    if target.is_directory() && !is_read_only(flags) && !flags.contains(OFlag::O_TMPFILE) {
        return Err(Errno::EISDIR);
    }
    Ok(())
}

/// The broker must not wait on a file that has become a FIFO, or that has a lease. So the file is
/// opened with `O_NONBLOCK`, which is then cleared unless the caller asked for it.
fn open_without_waiting(target: &ResolvedPath, flags: OFlag, mode: Mode) -> nix::Result<OwnedFd> {
    let mut open_flags = flags | OFlag::O_NONBLOCK;
    if target.is_directory() {
        open_flags |= OFlag::O_DIRECTORY;
    }

    let file = target.open(open_flags, mode)?;
    if !flags.contains(OFlag::O_NONBLOCK) {
        fcntl(&file, FcntlArg::F_SETFL(flags))?;
    }
    Ok(file)
}

fn change_by_open(target: &ResolvedPath, flags: OFlag) -> PathChange {
    if !target.exists() {
        PathChange::Create
    } else if flags.contains(OFlag::O_APPEND) && !flags.contains(OFlag::O_TRUNC) {
        PathChange::Append
    } else {
        PathChange::Replace
    }
}
