//! Puts the decided versions of guarded files in place, and takes them back.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, lstat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use ravenclaws_git::{GitIndex, MAX_INDEX_BYTES, is_blob_id};
use ravenclaws_provenance::FileVersion;
use ravenclaws_undo::{Change, FileKind};

use super::held::{WrittenDraft, WrittenFile};
use crate::broker::caller::CallingThread;
use crate::broker::git::{read_file, replace_file, work_tree_of, write_and_close};
use crate::broker::operation::{FinalLink, NameChange, PathAt};
use crate::broker::resolve::{ResolvedPath, resolve_for_helper};
use crate::broker::{Broker, to_errno};

/// What it takes to undo one change.
pub(super) enum AppliedChange {
    File {
        path: PathBuf,
        before: Option<WrittenFile>,
    },
    RemovedDirectory {
        path: PathBuf,
        mode: u32,
    },
}

impl Broker {
    /// Resolves `path`, unless it has come to lead through a link.
    fn resolve_exactly(&self, path: &Path) -> nix::Result<ResolvedPath> {
        let target = resolve_for_helper(&self.policy.rules, path, FinalLink::NoFollow)?;
        if target.path != path {
            return Err(Errno::ENOENT);
        }
        Ok(target)
    }

    /// Replaces `expected` with `file`. It fails if `path` holds anything else, as when the user has
    /// saved the file while they were asked.
    pub(super) fn apply_change(
        &self,
        path: &Path,
        expected: Option<FileVersion>,
        file: Option<&WrittenFile>,
    ) -> nix::Result<AppliedChange> {
        let _names = self.name_lock.acquire()?;
        let target = self.resolve_exactly(path)?;
        if FileVersion::read(path).map_err(to_errno)? != expected {
            return Err(Errno::EBUSY);
        }
        self.place(&target, file)?;

        let mode = target.mode().unwrap_or(0);
        Ok(AppliedChange::File {
            path: path.into(),
            before: expected.map(|version| WrittenFile { version, mode }),
        })
    }

    fn place(&self, target: &ResolvedPath, file: Option<&WrittenFile>) -> nix::Result<()> {
        let helper = CallingThread::helper();
        let name = target.entry_name()?;
        let is_regular = file.is_some_and(|file| file.version.link_target().is_none());
        if target.exists() && !(is_regular && target.is_regular_file()) {
            self.keep_and(helper, Change::Remove(target.place()), || {
                unlinkat(&target.anchor, name, UnlinkatFlags::NoRemoveDir)
            })?;
        }

        let Some(WrittenFile { version, mode }) = file else {
            return Ok(());
        };
        let target = self.resolve_exactly(&target.path)?;
        if let Some(contents) = version.link_target() {
            let change = Change::Create(target.place(), FileKind::Link);
            return self.keep_and(helper, change, || symlinkat(contents, &target.anchor, name));
        }
        replace_file(
            &self.policy,
            &self.changes,
            helper,
            &target,
            &version.content,
            Some(*mode),
        )
    }

    /// Returns `None` if the directory stays, as it does if it is not empty.
    pub(super) fn remove_directory(&self, path: PathBuf) -> Option<AppliedChange> {
        let mode = path.symlink_metadata().ok()?.mode();
        let removal = NameChange::Rmdir(PathAt::cwd(&path));
        self.change_name(CallingThread::helper(), removal).ok()?;
        Some(AppliedChange::RemovedDirectory { path, mode })
    }

    /// Undoes as many changes as possible, the latest first.
    pub(super) fn take_back(&self, applied: Vec<AppliedChange>) {
        for change in applied.into_iter().rev() {
            let _ = match change {
                AppliedChange::File { path, before } => self
                    .resolve_exactly(&path)
                    .and_then(|target| self.place(&target, before.as_ref())),
                AppliedChange::RemovedDirectory { path, mode } => {
                    let at = PathAt::cwd(path);
                    self.change_name(CallingThread::helper(), NameChange::Mkdir { at, mode })
                }
            };
        }
    }

    /// Git has recorded the stat data of the memfds in `written`. With those in its index, it would
    /// take the files that are in place for edited ones, and stop at the next step of a rebase.
    pub(super) fn mend_stat_data(
        &self,
        git: CallingThread,
        new_index: &ResolvedPath,
        written: &BTreeMap<PathBuf, WrittenDraft>,
    ) -> nix::Result<()> {
        let work_tree = work_tree_of(git)?;
        let index = GitIndex::parse(read_file(new_index, MAX_INDEX_BYTES)?).ok_or(Errno::EIO)?;
        let mended = index.with_stat_data(|entry| {
            let path = work_tree.join(entry.name);
            let draft = written.get(&path)?;
            let memfd = &draft.metadata;
            let stat = lstat(&path).ok()?;
            let is_for_memfd =
                entry.has_size_and_time(memfd.size() as i64, memfd.mtime(), memfd.mtime_nsec());
            let in_place = FileVersion::read(&path).ok()??;
            let is_as_written = is_for_memfd && in_place.digest(&path) == draft.digest;
            (is_as_written || is_blob_id(entry.object_id, &in_place.content)).then_some(stat)
        });

        let mended = mended.ok_or(Errno::EIO)?;
        // While the gateway decided, undo may have noted the file as git had left it.
        let file = self.keep_and(git, Change::Write(new_index.place()), || {
            new_index.open(OFlag::O_WRONLY | OFlag::O_TRUNC, Mode::empty())
        })?;
        write_and_close(file, &mended)
    }
}
