//! Changes a file's mode, owner, times, length or extended attributes for the caller.
//!
//! Landlock does not restrict most of these. Here, each needs the right to write the file.

use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, utimensat};
use nix::unistd::{Gid, Uid, chown, truncate};
use ravenclaws_policy::paths::Access;
use ravenclaws_sys::files::{descriptor_path, remove_attribute, set_attribute};
use ravenclaws_undo::Change;

use super::Broker;
use super::caller::CallingThread;
use super::git::{PathChange, require_checkout_outside_workdir};
use super::operation::{FinalLink, MetadataChange, PathAt};
use super::policy::ANY_FILE;
use super::resolve::{ResolvedPath, resolve};
use super::settings::is_own;

/// The id, -1 in C, that tells `chown` to leave the owner or the group as it is.
const UNCHANGED_ID: u32 = u32::MAX;

impl Broker {
    pub(super) fn change_metadata(
        &self,
        caller: CallingThread,
        at: &PathAt,
        final_link: FinalLink,
        change: MetadataChange,
    ) -> nix::Result<()> {
        let target = resolve(&self.policy.rules, caller, at, final_link)?;
        let file = target.open_path_only()?;

        // `/dev/null` is writable, but it belongs to the whole machine. Setting a device's times
        // succeeds and does nothing.
        if target.is_character_device() {
            return match change {
                MetadataChange::Utimes { .. } => Ok(()),
                _ => Err(Errno::EPERM),
            };
        }

        if self.changes_nothing(&target, &change) {
            return Ok(());
        }
        self.authorize_metadata_change(caller, &target, &change)?;
        let fd_path = descriptor_path(&file);
        let to_keep = match change {
            MetadataChange::Truncate { .. } => Change::Write(target.place()),
            // An access list is an extended attribute, and setting one sets the mode.
            MetadataChange::Chmod { .. } | MetadataChange::SetXattr { .. } => {
                Change::SetMode(target.place())
            }
            _ => return apply(change, &fd_path),
        };
        self.keep_and(caller, to_keep, || apply(change, &fd_path))
    }

    fn authorize_metadata_change(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
        change: &MetadataChange,
    ) -> nix::Result<()> {
        require_checkout_outside_workdir(&self.policy, caller, &target.path)?;
        // `git init` tries a mode on its new config, to learn whether the file system keeps modes.
        let is_git_init_probe = matches!(change, MetadataChange::Chmod { .. })
            && self
                .repositories
                .made
                .is_config_of_jails(&self.policy, &target.path);

        if matches!(
            change,
            MetadataChange::Chmod { .. } | MetadataChange::Utimes { .. }
        ) && is_own(&self.policy, target)
        {
            return Ok(());
        }
        if target.is_directory() {
            // A directory's mode decides whether its files can be used, as hooks for instance.
            self.policy.require(&target.path, Access::WriteFolder)?;
            let child = target.path.join(ANY_FILE);
            if !self.policy.allows(&child, Access::Write) {
                return Err(Errno::EACCES);
            }
        } else if !target.is_anonymous() && !is_git_init_probe {
            self.policy.require(&target.path, Access::Write)?;
        }

        if matches!(change, MetadataChange::Truncate { length: 1.. }) {
            self.require_no_credentials(target)?;
        }
        if matches!(change, MetadataChange::Truncate { .. }) {
            self.policy.require_unshared(target)?;
            self.before_change(caller, &target.path, PathChange::Replace)?;
        }
        Ok(())
    }
}

/// `fd_path` is the link in `/proc` to the broker's descriptor for the file, so it is followed.
fn apply(change: MetadataChange, fd_path: &Path) -> nix::Result<()> {
    match change {
        MetadataChange::Chmod { mode } => {
            let mode = Mode::from_bits_truncate(mode);
            fchmodat(AT_FDCWD, fd_path, mode, FchmodatFlags::FollowSymlink)
        }
        MetadataChange::Chown { uid, gid } => {
            let owner = new_id(uid).map(Uid::from_raw);
            let group = new_id(gid).map(Gid::from_raw);
            chown(fd_path, owner, group)
        }
        MetadataChange::Utimes { atime, mtime } => {
            let flags = UtimensatFlags::FollowSymlink;
            utimensat(AT_FDCWD, fd_path, &atime, &mtime, flags)
        }
        MetadataChange::Truncate { length } => truncate(fd_path, length),
        MetadataChange::SetXattr { name, value, flags } => {
            set_attribute(fd_path, &name, &value, flags)
        }
        MetadataChange::RemoveXattr { name } => remove_attribute(fd_path, &name),
    }
}

fn new_id(id: u32) -> Option<u32> {
    if id == UNCHANGED_ID { None } else { Some(id) }
}
