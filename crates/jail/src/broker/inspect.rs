//! Answers permission tests, adds inotify watches and reads extended attributes for the caller.
//!
//! Landlock restricts none of these. Here, a permission test is answered as the operation itself
//! would be, and the others need the right to read the file.

use std::ffi::CStr;
use std::os::fd::RawFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};
use ravenclaws_policy::paths::Access;
use ravenclaws_sys::files::descriptor_path;
use ravenclaws_sys::process::copy_descriptor;
use rustix::fs::inotify::{self, WatchFlags};
use rustix::fs::{getxattr, listxattr};

use super::caller::CallingThread;
use super::fixtures::fixture_content;
use super::git::{PathChange, is_git, require_checkout_outside_workdir};
use super::hidden::is_archiver;
use super::open::is_always_listable;
use super::operation::{FinalLink, Inspection, PathAt, UserBuffer, XATTR_SIZE_MAX};
use super::policy::{ANY_FILE, JailPolicy};
use super::resolve::{ResolvedPath, resolve};
use super::response::SyscallResponse;
use super::settings::{is_own, own_content};
use super::{Broker, processes};

impl Broker {
    pub(super) fn inspect(
        &self,
        caller: CallingThread,
        at: &PathAt,
        final_link: FinalLink,
        inspection: Inspection,
    ) -> nix::Result<SyscallResponse> {
        let policy = &self.policy;
        if matches!(inspection, Inspection::Access { mode: libc::R_OK })
            && policy.substitute_text(at).is_some()
        {
            return Ok(SyscallResponse::Success);
        }

        let target = resolve(&policy.rules, caller, at, final_link)?;
        let file = target.open_path_only()?;
        let fd_path = descriptor_path(&file);

        match inspection {
            Inspection::Access { mode } => {
                let wanted = AccessFlags::from_bits(mode).ok_or(Errno::EINVAL)?;
                faccessat(AT_FDCWD, &fd_path, wanted, AtFlags::empty())?;
                self.test_access(caller, &target, wanted)?;
                Ok(SyscallResponse::Success)
            }
            Inspection::InotifyAddWatch { inotify, mask } => {
                if !policy.is_hidden(&target) {
                    policy.require_readable(&target)?;
                }
                add_watch(caller, inotify, &fd_path, mask)
            }
            Inspection::GetXattr { name, buffer } => {
                if !is_permission_xattr(name.as_bytes()) {
                    policy.require_readable(&target)?;
                }
                copy_to_caller(caller, buffer, &xattr_value(&fd_path, &name)?)
            }
            Inspection::ListXattr { buffer } => {
                let list = xattr_list(&fd_path)?;
                let mut names = list.split_inclusive(|byte| *byte == 0);
                if !names.all(is_permission_xattr) {
                    policy.require_readable(&target)?;
                }
                copy_to_caller(caller, buffer, &list)
            }
        }
    }

    /// Fails if the jail would refuse any of the `wanted` operations.
    fn test_access(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
        wanted: AccessFlags,
    ) -> nix::Result<()> {
        if target.is_anonymous() || self.terminals.can_open(&target.path) {
            return Ok(());
        }

        let policy = &self.policy;
        let reads_as_empty = policy.is_hidden(target) && !is_git(caller) && !is_archiver(caller);
        let is_harmless = || {
            policy.is_secret(&target.path)
                && (fixture_content(policy, target).is_some()
                    || own_content(policy, target, Access::Read).is_some())
        };
        if wanted.contains(AccessFlags::R_OK)
            && !reads_as_empty
            && !is_always_listable(target)
            && !is_harmless()
        {
            policy.require_readable(target)?;
            processes::require_no_outside_command_line(self, &target.path)?;
        }
        if wanted.contains(AccessFlags::W_OK) && !is_own(policy, target) {
            self.test_write_access(caller, target)?;
        }
        if wanted.contains(AccessFlags::X_OK) {
            test_execute_access(policy, target)?;
        }
        Ok(())
    }

    fn test_write_access(&self, caller: CallingThread, target: &ResolvedPath) -> nix::Result<()> {
        let policy = &self.policy;

        // The answer counts all that the policy grants to commands, because a jail that only runs
        // `test -w` is given no right to write itself.
        let mut paths = policy.rules.paths.clone();
        paths
            .grants
            .extend_from_slice(&policy.rules.unneeded_grants);

        let written = if target.is_directory() {
            target.path.join(ANY_FILE)
        } else {
            target.path.clone()
        };
        if let Err(why) = paths.check(&written, Access::Write) {
            policy.report_refusal(&target.path, target.write_access(), why);
            return Err(Errno::EACCES);
        }

        if target.is_directory() {
            require_checkout_outside_workdir(policy, caller, &written)?;
        } else {
            policy.require_unshared(target)?;
            self.repositories
                .require_allowed(policy, caller, &target.path, PathChange::Replace)?;
        }
        Ok(())
    }
}

fn test_execute_access(policy: &JailPolicy, target: &ResolvedPath) -> nix::Result<()> {
    let rules = &policy.rules;
    if target.is_directory() || !rules.executes_what_it_reads {
        return Ok(());
    }

    let mut executable = rules.executable.iter();
    if executable.any(|allowed| target.path.starts_with(allowed)) {
        return Ok(());
    }

    // If the file may not be read either, this reports why.
    policy.require_readable(target)?;
    Err(Errno::EACCES)
}

fn add_watch(
    caller: CallingThread,
    inotify_fd: RawFd,
    fd_path: &Path,
    mask: u32,
) -> nix::Result<SyscallResponse> {
    let instance = copy_descriptor(caller.process()?, inotify_fd)?;
    // The path that names the broker's descriptor is a link, and must be followed.
    let flags = WatchFlags::from_bits_retain(mask) - WatchFlags::DONT_FOLLOW;
    let watch = inotify::add_watch(instance, fd_path, flags).map_err(from_rustix)?;
    Ok(SyscallResponse::Value(watch.into()))
}

/// Whether an attribute, like a file's mode, only says who may use the file. Such attributes may
/// always be read, since `ls -l` asks for those of `..` too.
fn is_permission_xattr(name: &[u8]) -> bool {
    name.starts_with(b"system.") || name.starts_with(b"security.")
}

fn xattr_value(fd_path: &Path, name: &CStr) -> nix::Result<Vec<u8>> {
    let mut value = vec![0; XATTR_SIZE_MAX];
    let length = getxattr(fd_path, name, &mut value[..]).map_err(from_rustix)?;
    value.truncate(length);
    Ok(value)
}

/// The names of a file's extended attributes, each followed by a NUL.
fn xattr_list(fd_path: &Path) -> nix::Result<Vec<u8>> {
    let mut list = vec![0; XATTR_SIZE_MAX];
    let length = listxattr(fd_path, &mut list[..]).map_err(from_rustix)?;
    list.truncate(length);
    Ok(list)
}

/// Responds as `getxattr` and `listxattr` do: an empty buffer asks for the length alone.
fn copy_to_caller(
    caller: CallingThread,
    buffer: UserBuffer,
    bytes: &[u8],
) -> nix::Result<SyscallResponse> {
    if buffer.size > 0 {
        if bytes.len() as u64 > buffer.size {
            return Err(Errno::ERANGE);
        }
        caller.write_memory(buffer.address, bytes)?;
    }
    Ok(SyscallResponse::Value(bytes.len() as i64))
}

fn from_rustix(error: rustix::io::Errno) -> Errno {
    Errno::from_raw(error.raw_os_error())
}
