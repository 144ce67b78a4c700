//! Changing a file's mode, owner, times, length or attributes for the caller. Landlock leaves most of these open.

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag};
use nix::sys::stat::{FchmodatFlags, Mode, SFlag, UtimensatFlags, fchmodat, utimensat};
use nix::unistd::{Gid, Uid, chown, truncate};
use ravenclaws_policy::paths::Access;
use ravenclaws_sys::files::{by_descriptor, remove_attribute, set_attribute};

use super::Broker;
use super::caller::Caller;
use super::decode::{At, MetadataChange};
use super::git::Change;

impl Broker {
    pub(super) fn change_metadata(
        &self,
        caller: Caller,
        at: &At,
        follow: bool,
        change: MetadataChange,
    ) -> nix::Result<()> {
        let place = self.resolve(caller, at, follow)?;
        let file = place.open(OFlag::O_PATH, Mode::empty())?;
        // `git init` tries a mode on its new config, to learn whether the file system keeps modes.
        let is_gits_trial =
            matches!(change, MetadataChange::Mode(_)) && self.is_fresh_config(&place.path);
        if place.is(SFlag::S_IFCHR) {
            // `/dev/null` is writable, but it is the whole machine's.
            return if matches!(change, MetadataChange::Times(_)) {
                Ok(())
            } else {
                Err(Errno::EPERM)
            };
        } else if place.is(SFlag::S_IFDIR) {
            // A folder's mode decides whether what it holds can be used, as a hook for instance.
            self.require(&place.path, Access::WriteFolder)?;
            self.walls
                .paths
                .check(&place.path.join("any file"), Access::Write)
                .map_err(|_| Errno::EACCES)?;
        } else if !place.is_nameless() && !is_gits_trial {
            self.require(&place.path, Access::Write)?;
        }
        let path = by_descriptor(&file);
        let given = |id: u32| (id != u32::MAX).then_some(id);
        match change {
            MetadataChange::Mode(mode) => fchmodat(
                AT_FDCWD,
                &path,
                Mode::from_bits_truncate(mode),
                FchmodatFlags::FollowSymlink,
            ),
            MetadataChange::Owner(user, group) => chown(
                &path,
                given(user).map(Uid::from_raw),
                given(group).map(Gid::from_raw),
            ),
            MetadataChange::Times([read, written]) => utimensat(
                AT_FDCWD,
                &path,
                &read,
                &written,
                UtimensatFlags::FollowSymlink,
            ),
            MetadataChange::Length(length) => {
                self.require_unshared(&place)?;
                self.before_change(caller, &place.path, Change::Replace)?;
                truncate(&path, length)
            }
            MetadataChange::SetAttribute { name, value, flags } => {
                set_attribute(&path, &name, &value, flags)
            }
            MetadataChange::RemoveAttribute(name) => remove_attribute(&path, &name),
        }
    }
}
