//! Writes one entry of the store: its journal, and the files that it keeps.
//!
//! A jail's helper takes on the umask of its program, so every mode here is set outright.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ravenclaws_sys::files::open_folder_no_follow;
use rustix::fs::{AtFlags, Mode, OFlags, linkat, openat, unlinkat};
use serde::Serialize;

use super::entry::{JOURNAL_FILE, SIZE_FILE};
use super::room::{Allowance, Purpose};
use super::{PRIVATE_FOLDER_MODE, ProjectStore, StoreLimits};
use crate::error::KeepError;
use crate::file::{FileId, FileState, Place, copy_attributes};
use crate::step::{Header, Operation, Subject, now};

pub(super) const PRIVATE_FILE_MODE: u32 = 0o600;
/// A file takes up whole blocks of this size.
const BLOCK_BYTES: u64 = 4096;
/// An entry's folder, its two files of figures and the start of its journal.
const EMPTY_ENTRY_BYTES: u64 = 4 * BLOCK_BYTES;

const TYPICAL_LINE_BYTES: usize = 512;
/// Adding a name to a folder reads the names in one of its blocks. With this few, keeping a file
/// costs no more than removing it; with a full block, twice as much.
const FILES_PER_FOLDER: u64 = 64;

pub struct EntryWriter {
    path: PathBuf,
    folder: File,
    /// It is locked for as long as it is open.
    journal: File,
    length: u64,
    next_number: u64,
    /// The folder that takes the next file, unless it is full.
    shelf: Option<File>,
    allowance: Allowance,
    reserved: HashSet<FileId>,
    /// What an undo keeps is a person's doing, and must not use up the room for calls.
    counts_as_empty: bool,
}

/// How far an entry had been written at some moment.
#[derive(Clone, Copy, Default)]
pub struct EntryMark {
    length: u64,
}

impl EntryWriter {
    pub fn create(
        store: &ProjectStore,
        limits: StoreLimits,
        header: &Header,
    ) -> Result<Self, KeepError> {
        store.make_folder()?;
        let mut allowance = Allowance::new(store.clone(), limits);
        allowance.take(EMPTY_ENTRY_BYTES, Purpose::Journal)?;

        let name = format!("{:019}-{}-{}", now(), header.run, header.seq);
        let path = store.folder.join(name);
        let folder = create_folder(&path)?;
        let journal = create_file(&folder, JOURNAL_FILE)?;
        journal.lock()?;
        allowance.entry = Some(path.clone());

        let mut writer = Self {
            path,
            folder,
            journal,
            length: 0,
            next_number: 0,
            shelf: None,
            allowance,
            reserved: HashSet::new(),
            counts_as_empty: matches!(header.subject, Subject::Undo(_)),
        };
        writer.write_line(&line_of(header)?)?;
        Ok(writer)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the mark from which the operation can be cut off again.
    pub fn append(&mut self, operation: &Operation) -> Result<EntryMark, KeepError> {
        let line = line_of(operation)?;
        self.allowance.take(line.len() as u64, Purpose::Journal)?;
        Ok(self.write_line(&line)?)
    }

    /// Appends what has happened already, and so cannot be refused for its size.
    pub fn append_regardless(&mut self, operation: &Operation) -> io::Result<()> {
        let line = line_of(operation)?;
        let _ = self.allowance.take(line.len() as u64, Purpose::Journal);
        self.write_line(&line)?;
        Ok(())
    }

    fn write_line(&mut self, line: &[u8]) -> io::Result<EntryMark> {
        let mark = EntryMark {
            length: self.length,
        };
        if let Err(error) = self.journal.write_all_at(line, self.length) {
            self.cut_back_to(mark);
            return Err(error);
        }
        self.length += line.len() as u64;
        Ok(mark)
    }

    pub fn cut_back_to(&mut self, mark: EntryMark) {
        self.length = mark.length;
        let _ = self.journal.set_len(mark.length);
    }

    /// Takes the room for a file now, which is to be kept later.
    pub fn reserve(&mut self, state: &FileState) -> Result<(), KeepError> {
        self.pay_for(state)?;
        self.reserved.insert(state.id);
        Ok(())
    }

    fn pay_for(&mut self, state: &FileState) -> Result<(), KeepError> {
        if self.reserved.remove(&state.id) {
            return Ok(());
        }
        self.allowance.take(size_on_disk(state), Purpose::Copy)
    }

    /// Keeps a copy of a regular file, and returns its number.
    pub fn copy(&mut self, place: Place<'_>, state: &FileState) -> Result<u64, KeepError> {
        self.pay_for(state)?;
        self.copy_within_allowance(place, state)
    }

    fn copy_within_allowance(
        &mut self,
        place: Place<'_>,
        state: &FileState,
    ) -> Result<u64, KeepError> {
        let source = place.open_to_read(state)?;
        let (number, shelf) = self.take_number()?;
        let mut copy = create_file(shelf, &number.to_string())?;
        // The file may be growing.
        if let Err(error) = io::copy(&mut (&source).take(state.size), &mut copy) {
            self.discard_file(number);
            return Err(error.into());
        }
        copy_attributes(&source, &copy);
        Ok(number)
    }

    /// Keeps a regular file itself, which is about to lose its only name. That copies no data,
    /// unless the file lies on another file system.
    pub fn take_over(&mut self, place: Place<'_>, state: &FileState) -> Result<u64, KeepError> {
        self.pay_for(state)?;
        match self.link(place) {
            Some(number) => Ok(number),
            None => self.copy_within_allowance(place, state),
        }
    }

    /// Gives the file a name in the entry, if that is possible, and returns its number.
    pub fn link(&mut self, place: Place<'_>) -> Option<u64> {
        let (number, shelf) = self.take_number().ok()?;
        let name = number.to_string();
        linkat(place.folder, place.name?, shelf, name, AtFlags::empty()).ok()?;
        Some(number)
    }

    pub fn discard_file(&self, number: u64) {
        let _ = fs::remove_file(kept_file(&self.path, number));
    }

    /// The number of the next file, and the folder that it belongs in.
    fn take_number(&mut self) -> Result<(u64, &File), KeepError> {
        let number = self.next_number;
        let shelf = match self.shelf.take() {
            Some(shelf) if !number.is_multiple_of(FILES_PER_FOLDER) => shelf,
            _ => {
                self.allowance.take(BLOCK_BYTES, Purpose::Journal)?;
                create_folder(&self.path.join((number / FILES_PER_FOLDER).to_string()))?
            }
        };
        self.next_number += 1;
        Ok((number, self.shelf.insert(shelf)))
    }

    /// Marks the entry as complete.
    pub fn finish(self) -> io::Result<()> {
        let size = if self.counts_as_empty {
            0
        } else {
            self.allowance.used
        };
        let size = size.to_string();
        create_file(&self.folder, SIZE_FILE)?.write_all_at(size.as_bytes(), 0)
    }

    pub fn discard(self) {
        let _ = unlinkat(&self.folder, JOURNAL_FILE, AtFlags::empty());
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// The path of the file of this number, in the entry whose folder is `entry`.
pub fn kept_file(entry: &Path, number: u64) -> PathBuf {
    entry.join(format!("{}/{number}", number / FILES_PER_FOLDER))
}

fn create_folder(path: &Path) -> io::Result<File> {
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(PRIVATE_FOLDER_MODE))?;
    open_folder_no_follow(path)
}

fn line_of(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = Vec::with_capacity(TYPICAL_LINE_BYTES);
    serde_json::to_writer(&mut line, value)?;
    line.push(b'\n');
    Ok(line)
}

fn size_on_disk(state: &FileState) -> u64 {
    state.size.next_multiple_of(BLOCK_BYTES)
}

fn create_file(folder: &File, name: &str) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = File::from(openat(folder, name, flags, Mode::empty())?);
    make_private(&file)?;
    Ok(file)
}

pub(super) fn make_private(file: &File) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(PRIVATE_FILE_MODE))
}
