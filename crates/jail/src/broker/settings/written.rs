//! Looks for stand-ins in the files that a jail has written, and puts back each that has one.
//!
//! The broker does not see what is written, and a file may hold a stand-in for a moment, as in
//! `sed ... .npmrc > new && mv new .npmrc`. So a command's files are checked when it ends, and
//! those of a server or a job once they have been left alone for a while.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::mem;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use memchr::memmem;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, ftruncate, unlinkat};
use ravenclaws_policy::paths::Access;
use ravenclaws_policy::profiles::UNDO;
use ravenclaws_protocol::lock;
use ravenclaws_secrets::{MAX_MASKED_BYTES, STAND_IN_PREFIX};
use ravenclaws_sys::lease::may_have_writer;
use ravenclaws_undo::Change;

use super::{refuse_stand_in, restore};
use crate::broker::Broker;
use crate::broker::caller::CallingThread;
use crate::broker::git::{read_file, replace_file};
use crate::broker::operation::FinalLink;
use crate::broker::policy::path_for_report;
use crate::broker::resolve::{ResolvedPath, resolve_for_helper};
use crate::spec::Violation;

const MAX_FILES: usize = 100_000;
const MAX_KEPT_FILE_BYTES: u64 = 1 << 20;
const MAX_KEPT_BYTES: usize = 64 << 20;
/// A program that saves by removing a file first does so to few. Reading each file that `rm -r`
/// removes would nearly double its time.
const MAX_FILES_TO_KEEP_REMOVED: usize = 500;
/// A file with a NUL in this many bytes is not text.
const FIRST_BLOCK_BYTES: u64 = 8 << 10;
const IDLE_TIME: Duration = Duration::from_secs(2);
const OWN_FILE_TIME: Duration = Duration::from_secs(60);

/// The files that the jail has changed, by their paths.
#[derive(Default)]
pub struct WrittenFiles {
    files: HashMap<PathBuf, WrittenFile>,
    kept_bytes: usize,
}

struct WrittenFile {
    earlier: EarlierState,
    writer: CallingThread,
    /// `None` if the file was only removed, moved away, or written through a draft.
    written_at: Option<Instant>,
    noted_at: Instant,
}

/// What was at a path before the jail first changed it.
enum EarlierState {
    Missing,
    /// The file was this long, and has only been added to.
    Length(u64),
    Content(Vec<u8>, Option<u32>),
    /// The file was not kept, since it was too large or one of many that were removed.
    Unknown,
}

impl WrittenFiles {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    fn note(
        &mut self,
        writer: CallingThread,
        target: &ResolvedPath,
        appends: bool,
    ) -> Option<&mut WrittenFile> {
        let size = target.stat.map_or(0, |stat| stat.st_size as u64);
        let earlier = match self.files.get(&target.path).map(|file| &file.earlier) {
            Some(&EarlierState::Length(length)) if !appends => self.keep(target, length),
            Some(_) => return self.files.get_mut(&target.path),
            None if self.files.len() >= MAX_FILES => return None,
            None if !target.is_regular_file() => EarlierState::Missing,
            None if appends => EarlierState::Length(size),
            None => self.keep(target, size),
        };
        self.insert(writer, &target.path, earlier)
    }

    fn insert(
        &mut self,
        writer: CallingThread,
        path: &Path,
        earlier: EarlierState,
    ) -> Option<&mut WrittenFile> {
        if self.files.len() >= MAX_FILES && !self.files.contains_key(path) {
            return None;
        }
        let file = WrittenFile {
            earlier,
            writer,
            written_at: None,
            noted_at: Instant::now(),
        };
        Some(self.files.entry(path.into()).insert_entry(file).into_mut())
    }

    /// Keeps the first `length` bytes of `target`, if there is room.
    fn keep(&mut self, target: &ResolvedPath, length: u64) -> EarlierState {
        if length > MAX_KEPT_FILE_BYTES || self.kept_bytes >= MAX_KEPT_BYTES {
            return EarlierState::Unknown;
        }
        let Ok(mut content) = read_file(target, MAX_KEPT_FILE_BYTES) else {
            return EarlierState::Unknown;
        };
        content.truncate(length as usize);
        self.kept_bytes += content.len();
        EarlierState::Content(content, target.mode())
    }
}

impl Broker {
    /// Whether a stand-in at `path` would do harm. It does none in the jail's own folders, in a
    /// log, or in what a build makes again.
    pub(super) fn follows(&self, path: &Path) -> bool {
        let rules = &self.policy.rules.paths;
        if rules.is_private(path) || path.extension().is_some_and(|extension| extension == "log") {
            return false;
        }
        let mut writable = rules.grants.iter().filter(|grant| grant.write);
        let Some(inside) = writable.find_map(|grant| path.strip_prefix(&grant.path).ok()) else {
            return false;
        };
        let is_left_out = |name: &std::ffi::OsStr| {
            name == ".git"
                || UNDO
                    .rebuildable_folders
                    .iter()
                    .any(|folder| name == folder.as_str())
        };
        !inside.iter().any(is_left_out)
    }

    /// What git checks out is the repository's, and not the jail's work.
    fn follows_change(&self, caller: CallingThread, target: &ResolvedPath) -> bool {
        (target.is_regular_file() || !target.exists())
            && self.follows(&target.path)
            && !self.journals.is_staging(caller)
    }

    /// Call this before the file at `target` is removed or moved away.
    pub(in crate::broker) fn note_earlier_state(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
    ) {
        if !self.follows_change(caller, target) {
            return;
        }
        let mut written = lock(&self.settings.written);
        if written.files.len() < MAX_FILES_TO_KEEP_REMOVED
            || written.files.contains_key(&target.path)
            || self.policy.settings_kind(&target.path).is_some()
        {
            written.note(caller, target, false);
        } else {
            written.insert(caller, &target.path, EarlierState::Unknown);
        }
    }

    /// Call this before `target` gets content of the jail's.
    pub(in crate::broker) fn note_write(
        &self,
        caller: CallingThread,
        target: &ResolvedPath,
        appends: bool,
    ) {
        if self.follows_change(caller, target)
            && let Some(file) = lock(&self.settings.written).note(caller, target, appends)
        {
            file.writer = caller;
            file.written_at = Some(Instant::now());
        }
    }

    /// Call this once a file has been moved. What it holds now is what `to` would be put back to,
    /// since it may exist nowhere else.
    pub(in crate::broker) fn note_moved_file(&self, caller: CallingThread, from: &Path, to: &Path) {
        lock(&self.settings.written).files.remove(to);
        // Its writer may still have it open.
        if self.is_written(from)
            && let Ok(target) = resolve_for_helper(&self.policy.rules, to, FinalLink::NoFollow)
        {
            self.note_write(caller, &target, false);
        }
    }

    /// Follows the written files in a directory to its new path.
    pub(super) fn note_moved_directory(&self, from: &Path, to: &Path) {
        if !self.follows(from) || !self.follows(to) {
            return;
        }
        let files = &mut lock(&self.settings.written).files;
        let moved: Vec<_> = files.extract_if(|path, _| path.starts_with(from)).collect();
        for (path, mut file) in moved {
            let new_path = to.join(path.strip_prefix(from).unwrap_or(&path));
            // Credentials must not be put back where they would get no stand-ins.
            if self.policy.settings_kind(&new_path) != self.policy.settings_kind(&path) {
                file.earlier = EarlierState::Unknown;
            }
            files.insert(new_path, file);
        }
    }

    pub(super) fn is_written(&self, path: &Path) -> bool {
        let written = lock(&self.settings.written);
        written
            .files
            .get(path)
            .is_some_and(|file| file.written_at.is_some())
    }

    /// What the file at `path` held before the jail changed it, or nothing if that is not known.
    pub(super) fn earlier_content(&self, path: &Path) -> Vec<u8> {
        match lock(&self.settings.written)
            .files
            .get(path)
            .map(|file| &file.earlier)
        {
            Some(EarlierState::Content(content, _)) => content.clone(),
            _ => Vec::new(),
        }
    }

    pub(super) fn check_all_written_files(&self) {
        let written = mem::take(&mut *lock(&self.settings.written));
        for (path, file) in written.files {
            self.check_written_file(&path, &file);
        }
    }

    pub(super) fn check_idle_files(&self) {
        lock(&self.settings.own).forget_older_than(OWN_FILE_TIME);
        self.check_files_idle_for(IDLE_TIME);
    }

    pub(super) fn check_files_idle_for(&self, idle_time: Duration) {
        let mut written = lock(&self.settings.written);
        let is_idle = |path: &PathBuf, file: &mut WrittenFile| {
            if file
                .written_at
                .unwrap_or(file.noted_at)
                .max(file.noted_at)
                .elapsed()
                < idle_time
            {
                return false;
            }
            file.noted_at = Instant::now();
            let target = resolve_for_helper(&self.policy.rules, path, FinalLink::NoFollow);
            !target
                .ok()
                .and_then(|target| open_text(&target))
                .is_some_and(may_have_writer)
        };
        let idle: Vec<_> = written.files.extract_if(is_idle).collect();
        for (path, file) in idle {
            if let EarlierState::Content(content, _) = &file.earlier {
                written.kept_bytes = written.kept_bytes.saturating_sub(content.len());
            }
            self.check_written_file(&path, &file);
        }
    }

    fn check_written_file(&self, path: &Path, file: &WrittenFile) {
        let policy = &self.policy;
        if file.written_at.is_none() {
            return;
        }
        let Ok(target) = resolve_for_helper(&policy.rules, path, FinalLink::NoFollow) else {
            return;
        };
        let start = match file.earlier {
            EarlierState::Length(length) => length,
            _ => 0,
        };
        if let Some(written) = text_with_stand_in(&target, start)
            && target.path == path
            && policy.allows(path, Access::Write)
            && self.mend(&target, file, &written).is_err()
        {
            policy.report(Violation::StandInLeft {
                path: path_for_report(path),
            });
        }
    }

    /// Gives the stand-ins in `written` their values or, if that is not allowed, puts the file back.
    fn mend(&self, target: &ResolvedPath, file: &WrittenFile, written: &[u8]) -> nix::Result<()> {
        let policy = &self.policy;
        let writer = file.writer;
        let old = match &file.earlier {
            EarlierState::Content(content, _) => content.as_slice(),
            _ => &[],
        };
        let misplaced = match restore(policy, &target.path, old, written) {
            Ok(content) if content == written => return Ok(()),
            Ok(content) => {
                return replace_file(
                    policy,
                    &self.changes,
                    writer,
                    target,
                    &content,
                    target.mode(),
                );
            }
            Err(misplaced) => misplaced,
        };

        let mut why = misplaced.to_string();
        match file.earlier {
            EarlierState::Content(_, mode) => {
                replace_file(policy, &self.changes, writer, target, old, mode)?
            }
            EarlierState::Missing => {
                self.keep_and(writer, Change::Remove(target.place()), || {
                    unlinkat(
                        &target.anchor,
                        target.entry_name()?,
                        UnlinkatFlags::NoRemoveDir,
                    )
                })?
            }
            EarlierState::Length(length) => {
                why = "what was added to it has a stand-in for a secret".into();
                self.keep_and(writer, Change::Write(target.place()), || {
                    ftruncate(
                        target.open(OFlag::O_WRONLY | OFlag::O_NONBLOCK, Mode::empty())?,
                        length as i64,
                    )
                })?;
            }
            EarlierState::Unknown => return Err(Errno::EFBIG),
        }
        refuse_stand_in(policy, &target.path, why);
        Ok(())
    }
}

pub(super) fn open_text(target: &ResolvedPath) -> Option<File> {
    if !target.is_regular_file() {
        return None;
    }
    target
        .open(OFlag::O_NONBLOCK, Mode::empty())
        .ok()
        .map(File::from)
}

/// The content of `target` from `start` on, if that is text of a bounded size with a stand-in, or
/// with what is left of one.
pub(super) fn text_with_stand_in(target: &ResolvedPath, start: u64) -> Option<Vec<u8>> {
    let size = (target.stat?.st_size as u64).checked_sub(start)?;
    if size == 0 || size > MAX_MASKED_BYTES {
        return None;
    }
    let mut file = open_text(target)?;
    if start > 0 {
        file.seek(SeekFrom::Start(start)).ok()?;
    }

    let mut content = vec![0; size.min(FIRST_BLOCK_BYTES) as usize];
    file.read_exact(&mut content).ok()?;
    if content.contains(&0) {
        return None;
    }
    if size > FIRST_BLOCK_BYTES {
        file.take(MAX_MASKED_BYTES).read_to_end(&mut content).ok()?;
    }
    memmem::find(&content, STAND_IN_PREFIX.as_bytes()).map(|_| content)
}
