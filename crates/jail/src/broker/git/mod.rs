//! Git's own care. Hiding and protecting files must never damage the user's history, or stop ordinary work.
//!
//! - Git is never shown a secret as empty, which it would commit. Its index says instead to skip that file.
//! - A checkout that meets a guarded file is undone whole, where git alone would carry on and leave that file stale.
//! - Git may save a branch's tracking in its config, and nothing else.
//! - Only git may remove or change what is in a `.git`.
//!
//! A program that only calls itself git gains nothing by that: the last of these asks for the git that is installed,
//! and none of the others widens what it can read or write.

mod config;
mod index;
mod journal;
mod repository;
mod secrets;
mod todo;

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use index::{Entry, Index};
pub use journal::Step;
use nix::errno::Errno;
use nix::fcntl::{OFlag, renameat};
use nix::sys::stat::{Mode, SFlag};
use ravenclaws_policy::paths::{Access, Refusal};
use ravenclaws_protocol::lock;
pub use repository::Change;
pub use todo::JAIL_VARIABLE;

use super::caller::Caller;
use super::hidden::stand_in;
use super::resolve::Place;
use super::{Broker, errno};

/// The options before git's subcommand whose value is the next word.
const VALUED_OPTIONS: [&str; 7] = [
    "-C",
    "-c",
    "--git-dir",
    "--work-tree",
    "--namespace",
    "--attr-source",
    "--config-env",
];
const INDEX_BYTES: u64 = 512 << 20;
/// Of a config, or of a tracked secret file.
const SMALL_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Git {
    /// For each secret file in an index that git has read, the id of its content there.
    tracked: HashMap<PathBuf, Vec<u8>>,
    /// The new places of tracked secret files that have moved, from the top of the work tree.
    moved: HashSet<PathBuf>,
    /// What programs other than git have written in repositories.
    added: HashSet<PathBuf>,
    /// The folder of each rebase or cherry-pick that this jail has touched, with the steps that it had before.
    todos: HashMap<PathBuf, Vec<u8>>,
    /// The configs of repositories that this jail has made.
    fresh: Vec<PathBuf>,
    journals: Vec<journal::Journal>,
    is_undoing: bool,
}

fn read(file: OwnedFd, most: u64) -> nix::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::from(file)
        .take(most + 1)
        .read_to_end(&mut bytes)
        .map_err(errno)?;
    if bytes.len() as u64 > most {
        Err(Errno::EFBIG)
    } else {
        Ok(bytes)
    }
}

/// What a regular file holds; nothing if it is missing.
fn content(place: &Place, most: u64) -> nix::Result<Vec<u8>> {
    match place.found {
        None => Ok(Vec::new()),
        Some(_) if place.is(SFlag::S_IFREG) => {
            read(place.open(OFlag::O_NONBLOCK, Mode::empty())?, most)
        }
        Some(_) => Err(Errno::EACCES),
    }
}

fn is_named(place: &Place, name: &str) -> bool {
    place.name.as_deref() == Some(OsStr::new(name))
}

impl Caller {
    pub fn is_git(self) -> bool {
        self.program().ends_with("git")
    }

    /// Whether it is git, with this subcommand. For an alias, git starts itself again with the real one.
    fn runs_git(self, subcommand: &str) -> bool {
        if !self.is_git() {
            return false;
        }
        let line = std::fs::read(format!("/proc/{}/cmdline", self.0)).unwrap_or_default();
        let line = String::from_utf8_lossy(&line);
        let mut words = line.split('\0').skip(1);
        while let Some(word) = words.next() {
            if VALUED_OPTIONS.contains(&word) {
                words.next();
            } else if !word.starts_with('-') {
                return word == subcommand;
            }
        }
        false
    }

    /// Git works from the top of the work tree.
    fn work_tree(self) -> nix::Result<PathBuf> {
        std::fs::read_link(format!("/proc/{}/cwd", self.0)).map_err(errno)
    }
}

impl Broker {
    fn is_secret(&self, path: &Path) -> bool {
        matches!(
            self.walls.paths.check(path, Access::Read),
            Err(Refusal::Secret(_) | Refusal::Denied(_))
        )
    }

    /// Tidies up once every process of the jail has ended.
    pub fn finish(&self) {
        self.close_journals(|_| true);
        self.guard_todos();
    }

    /// What git is to read in place of its index or its ignore file, if that differs.
    pub(in crate::broker) fn stand_in_for_git(
        &self,
        caller: Caller,
        place: &Place,
    ) -> nix::Result<Option<OwnedFd>> {
        let is_ignore_file =
            is_named(place, "ignore") && place.path.ends_with(".config/git/ignore");
        if !(is_named(place, "index") || is_ignore_file)
            || !place.is(SFlag::S_IFREG)
            || !caller.is_git()
        {
            return Ok(None);
        }
        if !is_ignore_file {
            return self.index_for_git(caller, place);
        }
        let mut lines = content(place, INDEX_BYTES)?;
        lines.extend(self.moved_as_gitignore().as_bytes());
        stand_in(&lines, Some(place)).map(Some)
    }

    /// If the index tracks secret files, a copy in which they are marked to be skipped.
    fn index_for_git(&self, caller: Caller, place: &Place) -> nix::Result<Option<OwnedFd>> {
        let Some(index) = Index::parse(content(place, INDEX_BYTES)?) else {
            return Ok(None);
        };
        let skipped = self.secrets_to_skip(&index, &caller.work_tree()?);
        // `git rm -r` would pass over a skipped file in silence. Unmarked, it is untracked as asked, or its removal is refused.
        if skipped.is_empty() || caller.runs_git("rm") {
            return Ok(None);
        }
        let Some(bytes) = index.rewritten(
            |entry| entry.is_skipped() || skipped.contains(entry.name),
            |_| false,
        ) else {
            return Ok(None);
        };
        // Git compares the index's own time with those in it.
        stand_in(&bytes, Some(place)).map(Some)
    }

    /// A secret file for git: its content, if that is just what the repository already holds and git could read there.
    pub(in crate::broker) fn secret_for_git(&self, place: &Place) -> nix::Result<OwnedFd> {
        let id = lock(&self.git).tracked.get(&place.path).cloned();
        match id
            .zip(content(place, SMALL_BYTES).ok())
            .filter(|(id, bytes)| index::is_blob(id, bytes))
        {
            Some((_, bytes)) => stand_in(&bytes, Some(place)),
            None => self
                .require(&place.path, Access::Read)
                .and(Err(Errno::EACCES)),
        }
    }

    /// Before a new index takes the old one's place: takes out the marks that [`Self::index_for_git`] put in.
    pub(in crate::broker) fn restore_index(
        &self,
        caller: Caller,
        new: &Place,
        old: &Place,
    ) -> nix::Result<()> {
        if !is_named(old, "index") || lock(&self.git).tracked.is_empty() || !caller.is_git() {
            return Ok(());
        }
        let Some(index) = Index::parse(content(new, INDEX_BYTES)?) else {
            return Ok(());
        };
        let (top, mut by_user) = (caller.work_tree()?, HashSet::new());
        if let Some(old) = Index::parse(content(old, INDEX_BYTES)?) {
            old.walk(|entry| by_user.extend(entry.is_skipped().then(|| entry.name.to_owned())));
        }
        let stays = |name: &Path| by_user.contains(name) || !self.is_secret(&top.join(name));
        let keeps_mark = |entry: &Entry<'_>| entry.is_skipped() && stays(entry.name);
        // Git could take an edit for none by its size and time, since it did not look when it had the chance.
        let is_stale = |entry: &Entry<'_>| {
            entry.is_skipped()
                && !stays(entry.name)
                && self.report_if_changed(&top.join(entry.name), entry)
        };
        let bytes = index.rewritten(keeps_mark, is_stale).ok_or(Errno::EIO)?;
        File::from(new.open(OFlag::O_WRONLY | OFlag::O_TRUNC, Mode::empty())?)
            .write_all(&bytes)
            .map_err(errno)
    }

    /// Whether this jail made the repository whose config is at `path`.
    pub(in crate::broker) fn is_fresh_config(&self, path: &Path) -> bool {
        lock(&self.git).fresh.iter().any(|fresh| fresh == path)
    }

    /// Moves `config.lock` over a protected `config`, if it changes only what runs no program. Returns whether it did.
    pub(in crate::broker) fn save_git_config(&self, new: &Place, old: &Place) -> nix::Result<bool> {
        let is_config = is_named(new, "config.lock")
            && is_named(old, "config")
            && new.path.parent() == old.path.parent();
        if !is_config
            || !matches!(
                self.walls.paths.check(&old.path, Access::Write),
                Err(Refusal::Protected(_) | Refusal::Fixed)
            )
        {
            return Ok(false);
        }
        self.require(&new.path, Access::Write)?;
        let text = content(new, SMALL_BYTES)?;
        let is_fresh = (old.found.is_none() && old.path.ends_with(".git/config"))
            || self.is_fresh_config(&old.path);
        if !(is_fresh || old.path.with_file_name("HEAD").exists())
            || !config::differs_harmlessly(&content(old, SMALL_BYTES)?, &text, is_fresh)
        {
            return Ok(false);
        }
        // The program may still have its own file open, so what was checked goes into a file that no jail can open.
        let draft = ravenclaws_policy::paths::draft_name().map_err(errno)?;
        let mode = Mode::from_bits_truncate(new.found.map_or(0o644, |found| found.st_mode));
        let file = nix::fcntl::openat(
            &old.anchor,
            draft.as_str(),
            OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC,
            mode,
        )?;
        File::from(file).write_all(&text).map_err(errno)?;
        renameat(&old.anchor, draft.as_str(), &old.anchor, "config")?;
        if old.found.is_none() {
            lock(&self.git).fresh.push(old.path.clone());
        }
        nix::unistd::unlinkat(
            &new.anchor,
            "config.lock",
            nix::unistd::UnlinkatFlags::NoRemoveDir,
        )
        .map(|()| true)
    }
}
