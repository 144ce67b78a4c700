//! Permission tests, watches and the reading of extended attributes. Landlock leaves all of these open.

use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::sys::stat::{Mode, SFlag};
use nix::unistd::{AccessFlags, faccessat};
use ravenclaws_policy::paths::{Access, PathRules};
use ravenclaws_sys::files::by_descriptor;
use ravenclaws_sys::process::copy_descriptor;
use rustix::fs::inotify::{WatchFlags, add_watch};
use rustix::fs::{getxattr, listxattr};

use super::caller::Caller;
use super::decode::{ATTRIBUTE_BYTES, At, Buffer, Inspection};
use super::git::Change;
use super::resolve::Place;
use super::{Answer, Broker};

/// Attributes that, like a file's mode, only say who may use it. `ls -l` asks for those of `..` too.
fn is_permission(name: &[u8]) -> bool {
    name.starts_with(b"system.") || name.starts_with(b"security.")
}

fn to_nix(error: rustix::io::Errno) -> Errno {
    Errno::from_raw(error.raw_os_error())
}

impl Broker {
    pub(super) fn inspect(
        &self,
        caller: Caller,
        at: &At,
        follow: bool,
        what: Inspection,
    ) -> nix::Result<Answer> {
        let is_shown = at
            .path
            .as_ref()
            .is_some_and(|path| self.walls.shown.contains_key(Path::new(path)));
        if is_shown && matches!(what, Inspection::Permission(libc::R_OK)) {
            return Ok(Answer::Done);
        }
        let place = self.resolve(caller, at, follow)?;
        let file = place.open(OFlag::O_PATH, Mode::empty())?;
        let path = by_descriptor(&file);
        match what {
            Inspection::Permission(wanted) => {
                let wanted = AccessFlags::from_bits(wanted).ok_or(Errno::EINVAL)?;
                faccessat(AT_FDCWD, &path, wanted, AtFlags::empty())?;
                self.require_permission(caller, &place, wanted)?;
                Ok(Answer::Done)
            }
            Inspection::Watch { inotify, mask } => {
                if !self.is_hidden(&place) {
                    self.require_read(&place)?;
                }
                let inotify = copy_descriptor(caller.process()?, inotify)?;
                // The path that names our descriptor is a link, and must be followed.
                let flags = WatchFlags::from_bits_retain(mask) - WatchFlags::DONT_FOLLOW;
                let watch = add_watch(inotify, &path, flags).map_err(to_nix)?;
                Ok(Answer::Value(watch.into()))
            }
            Inspection::Attribute { name, into } => {
                if !is_permission(name.as_bytes()) {
                    self.require_read(&place)?;
                }
                let mut value = vec![0; ATTRIBUTE_BYTES as usize];
                let length = getxattr(&path, &name, &mut value[..]).map_err(to_nix)?;
                fill(caller, into, &value[..length])
            }
            Inspection::AttributeNames { into } => {
                let mut names = vec![0; ATTRIBUTE_BYTES as usize];
                let length = listxattr(&path, &mut names[..]).map_err(to_nix)?;
                names.truncate(length);
                if !names.split_inclusive(|byte| *byte == 0).all(is_permission) {
                    self.require_read(&place)?;
                }
                fill(caller, into, &names)
            }
        }
    }

    fn require_read(&self, place: &Place) -> nix::Result<()> {
        if place.is_nameless() {
            return Ok(());
        }
        self.require(&place.path, Access::of(false, place.is(SFlag::S_IFDIR)))
    }

    /// A permission test is answered as the operation itself would be.
    fn require_permission(
        &self,
        caller: Caller,
        place: &Place,
        wanted: AccessFlags,
    ) -> nix::Result<()> {
        if place.is_nameless() || self.is_terminal(&place.path) {
            return Ok(());
        }
        let is_folder = place.is(SFlag::S_IFDIR);
        let reads_as_empty = self.is_hidden(place) && !caller.is_git() && !caller.is_archiver();
        if wanted.contains(AccessFlags::R_OK) && !reads_as_empty && !self.is_listed_by_all(place) {
            self.require_read(place)?;
            self.require_own_command_line(&place.path)?;
        }
        if wanted.contains(AccessFlags::W_OK) {
            let path = if is_folder {
                place.path.join("any file")
            } else {
                place.path.clone()
            };
            if let Err(why) = self.policy_paths().check(&path, Access::Write) {
                self.report_refusal(&place.path, Access::of(true, is_folder), why);
                return Err(Errno::EACCES);
            }
            if !is_folder {
                self.require_unshared(place)?;
                self.require_repository_kept(caller, &place.path, Change::Replace)?;
            }
        }
        let is_executable = self
            .walls
            .executable
            .iter()
            .any(|folder| place.path.starts_with(folder));
        if wanted.contains(AccessFlags::X_OK)
            && !is_folder
            && self.walls.executes_what_it_reads
            && !is_executable
        {
            self.require_read(place)?;
            return Err(Errno::EACCES);
        }
        Ok(())
    }

    /// The paths that the policy gives commands. A jail that only runs `test -w` holds no writing itself.
    fn policy_paths(&self) -> PathRules {
        let mut paths = self.walls.paths.clone();
        paths
            .grants
            .extend(self.walls.unneeded_grants.iter().cloned());
        paths
    }
}

/// Answers as the calls that read attributes do: an empty buffer asks for the length alone.
fn fill(caller: Caller, buffer: Buffer, bytes: &[u8]) -> nix::Result<Answer> {
    if buffer.length > 0 {
        if bytes.len() as u64 > buffer.length {
            return Err(Errno::ERANGE);
        }
        caller.write(buffer.address, bytes)?;
    }
    Ok(Answer::Value(bytes.len() as i64))
}
