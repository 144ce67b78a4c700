//! Opening a file for the caller.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::{Mode, SFlag};
use ravenclaws_policy::paths::{Access, Refusal};
use ravenclaws_policy::profiles::SYSTEM;

use super::caller::Caller;
use super::decode::At;
use super::git::{Change, Step};
use super::hidden::stand_in;
use super::resolve::{Place, is_our_own};
use super::{Answer, Broker};

impl Broker {
    pub(super) fn open(
        &self,
        caller: Caller,
        at: &At,
        flags: OFlag,
        mode: u32,
    ) -> nix::Result<Answer> {
        let close_on_exec = flags.contains(OFlag::O_CLOEXEC);
        let share = |file| Answer::File {
            file,
            close_on_exec,
            must_be_only_copy: false,
        };
        let give = |file| Answer::File {
            file,
            close_on_exec,
            must_be_only_copy: true,
        };
        let last_hidden = self.take_last_hidden(caller);
        let only_reads = !flags.intersects(OFlag::O_ACCMODE | OFlag::O_TRUNC | OFlag::O_CREAT);
        if let Some(text) = at
            .path
            .as_ref()
            .and_then(|path| self.walls.shown.get(Path::new(path)))
            .filter(|_| only_reads)
        {
            return stand_in(text.as_bytes(), None).map(share);
        }
        let is_exclusive = flags.contains(OFlag::O_CREAT | OFlag::O_EXCL);
        let ends_in_slash = at
            .path
            .as_ref()
            .is_some_and(|path| path.as_bytes().ends_with(b"/"));
        let place = self.resolve(
            caller,
            at,
            ends_in_slash || !(is_exclusive || flags.contains(OFlag::O_NOFOLLOW)),
        )?;
        let is_folder = place.is(SFlag::S_IFDIR);
        let is_temporary = flags.contains(OFlag::O_TMPFILE);
        // The answers that the kernel gives before it looks at permissions.
        match place.found {
            None if !flags.contains(OFlag::O_CREAT) => return Err(Errno::ENOENT),
            None if place.wants_folder => return Err(Errno::EISDIR),
            Some(_) if is_exclusive => return Err(Errno::EEXIST),
            Some(_) if flags.contains(OFlag::O_DIRECTORY) && !is_folder => {
                return Err(Errno::ENOTDIR);
            }
            Some(_) if place.is(SFlag::S_IFLNK) => return Err(Errno::ELOOP),
            _ => {}
        }
        let creates = place.found.is_none() || is_temporary;
        let writes = creates || flags.intersects(OFlag::O_ACCMODE | OFlag::O_TRUNC);
        if is_folder && (writes || flags.contains(OFlag::O_CREAT)) && !is_temporary {
            return Err(Errno::EISDIR);
        } else if is_our_own(&place.path) {
            return Err(Errno::EACCES);
        } else if let Some(terminal) = place
            .is(SFlag::S_IFCHR)
            .then(|| self.open_terminal(&place.path, flags))
            .flatten()
        {
            return terminal.map(give);
        } else if is_temporary {
            self.require(&place.path.join("temporary file"), Access::Write)?;
        } else if !place.is_nameless() {
            let access = Access::of(writes, is_folder);
            match self.walls.paths.check(&place.path, access) {
                Ok(_) if writes => {
                    self.require_unshared(&place)?;
                    if let Some(hidden) = &last_hidden
                        && !place.is(SFlag::S_IFCHR)
                        && !flags.contains(OFlag::O_APPEND)
                    {
                        self.refuse_copy(caller, hidden, &place.path)?;
                    }
                    self.before_change(caller, &place.path, change_by_open(&place, flags))?;
                }
                Ok(_) if let Some(file) = self.stand_in_for_git(caller, &place)? => {
                    return Ok(share(file));
                }
                Ok(_) if let Some(file) = self.stand_in_for_status(&place)? => {
                    return Ok(share(file));
                }
                Ok(_) => self.require_own_command_line(&place.path)?,
                Err(why) if access == Access::Read && self.is_hidden(&place) => {
                    return self.open_hidden(caller, &place, why).map(share);
                }
                Err(Refusal::Outside) if self.is_listed_by_all(&place) => {}
                Err(_) if place.path.as_os_str() == "/dev/tty" => return Err(Errno::ENXIO),
                Err(_) if writes => self.require_write(caller, &place.path, access)?,
                Err(_) => self.require(&place.path, access)?,
            }
        }
        let mode = if creates {
            caller.creation_mode(mode)?
        } else {
            Mode::empty()
        };
        // What was checked as an existing file or folder must not turn out to be a new file.
        let flags = if creates {
            flags
        } else {
            flags.difference(OFlag::O_CREAT)
        } | OFlag::O_NOCTTY;
        if place.is(SFlag::S_IFIFO) && !place.is_nameless() && !flags.contains(OFlag::O_NONBLOCK) {
            return Ok(Answer::Later(Box::new(move |broker, id| {
                broker.open_fifo(caller, id, &place, flags)
            })));
        }
        let only_folder = if is_folder {
            OFlag::O_DIRECTORY
        } else {
            OFlag::empty()
        };
        // The broker must not wait on a file that has become a FIFO or has a lease.
        let file = place.open(flags | only_folder | OFlag::O_NONBLOCK, mode)?;
        if !flags.contains(OFlag::O_NONBLOCK) {
            fcntl(&file, FcntlArg::F_SETFL(flags))?;
        }
        if only_reads && (is_folder || place.is(SFlag::S_IFREG)) {
            return Ok(share(file));
        }
        if place.found.is_none() {
            // `shm_open` and `sem_open` set one of these flags, and never look at the path again.
            if !flags.intersects(OFlag::O_NOFOLLOW | OFlag::O_EXCL) {
                self.report_if_in_shared_memory(&place);
            }
            self.note_step(
                caller,
                Step::Made {
                    path: place.path,
                    is_folder: false,
                },
            );
        }
        Ok(give(file))
    }

    pub(super) fn is_listed_by_all(&self, place: &Place) -> bool {
        place.is(SFlag::S_IFDIR)
            && SYSTEM
                .listed
                .iter()
                .any(|folder| place.path == Path::new(folder))
    }
}

fn change_by_open(place: &Place, flags: OFlag) -> Change {
    if place.found.is_none() {
        Change::Create
    } else if flags.contains(OFlag::O_APPEND) && !flags.contains(OFlag::O_TRUNC) {
        Change::Append
    } else {
        Change::Replace
    }
}
