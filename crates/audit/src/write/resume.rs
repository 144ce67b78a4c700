//! Brings a writer to the end of the log, which other processes share. Under the lock it reads what they added, and
//! it never builds on a line that no holder of the key wrote.

use std::fs::TryLockError;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use super::aside::Aside;
use super::{Disk, Locked, Writer};
use crate::chain::{Break, Chain, Fields, Head, LINE_BYTES, has_tag};
use crate::files::{Lines, Place, if_present};
use crate::kept::Kept;
use crate::key::Keys;
use crate::note::Note;
use crate::record::members;

/// A writer that has fallen further behind starts again from the kept checkpoint.
const CATCH_UP_BYTES: u64 = 1 << 20;
/// Each turn has met a file that was rotated, replaced or set aside.
const MAX_TURNS: usize = 16;
const CUT: &str = "it does not reach its last checkpoint";

enum Violation {
    Failed(io::Error),
    Tampered(String),
}

impl From<io::Error> for Violation {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

impl Writer {
    /// Locks the file that now has the log's name, and brings the chain to its end.
    pub(super) fn lock_at_end(&mut self) -> io::Result<Locked<Arc<Disk>>> {
        for _ in 0..MAX_TURNS {
            let disk = match &self.disk {
                Some(disk) => disk.clone(),
                None => self
                    .disk
                    .insert(Arc::new(Disk::open(&self.source.path)?))
                    .clone(),
            };
            match disk.file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(Locked::Busy),
                other => other?,
            }
            let is_at_end = self.reach_end(&disk);
            if let Ok(true) = is_at_end {
                return Ok(Locked::Done(disk));
            }
            (self.disk, self.is_placed) = (None, false);
            disk.file.unlock()?;
            is_at_end?;
        }
        Ok(Locked::Busy)
    }

    /// Returns false if the log's name no longer means this file.
    fn reach_end(&mut self, disk: &Disk) -> io::Result<bool> {
        let named =
            if_present(self.source.path.metadata())?.filter(|named| named.ino() == disk.inode);
        let Some(length) = named.map(|named| named.len()) else {
            return Ok(false);
        };
        let read = match length
            .checked_sub(self.place.offset)
            .filter(|_| self.is_placed)
        {
            Some(0) => return Ok(true),
            Some(..CATCH_UP_BYTES) => {
                let mut file = disk.file.try_clone()?;
                file.seek(SeekFrom::Start(self.place.offset))?;
                self.read_on(disk, Lines::of(file, self.place), 0, &Chain::default())
            }
            _ => {
                self.torn.take_up(&self.state, &self.source.path);
                self.aside = Aside::pending(&self.state, &self.source.path)?;
                if let Some(aside) = self
                    .aside
                    .as_ref()
                    .filter(|aside| !aside.is_moved(&self.source.path))
                {
                    return aside.move_files(&self.state, &self.source).map(|()| false);
                }
                let (known, kept) = (
                    self.chain.clone(),
                    Kept::load(&self.state, &self.source.path)?,
                );
                let read = self.resume(disk, kept.as_ref(), &known);
                if read.is_err() {
                    self.chain = known;
                    // Another process may just have kept a later checkpoint, and pruned the segment of this one.
                    if Kept::load(&self.state, &self.source.path)? != kept {
                        return Ok(false);
                    }
                }
                read
            }
        };
        match read {
            Ok(()) => Ok(true),
            Err(Violation::Failed(error)) => Err(error),
            Err(Violation::Tampered(why)) => Aside::begin(&self.state, &self.source.path, why)?
                .move_files(&self.state, &self.source)
                .map(|()| false),
        }
    }

    /// Reads from the kept checkpoint on, or else from the first line. `known` is as far as this writer had come.
    fn resume(&mut self, disk: &Disk, kept: Option<&Kept>, known: &Chain) -> Result<(), Violation> {
        self.refresh_keys()?;
        self.chain = kept.and_then(Kept::chain).unwrap_or_default();
        let signer = kept.and_then(|kept| self.keys.signer_of(&Note::parse(&kept.note)?));
        if kept.is_some() && signer.is_none() && disk.file.metadata()?.len() > 0 {
            return Err(Violation::Failed(io::Error::other(format!(
                "it was signed with another key than {}; restore that file from a backup, or move the log away",
                Keys::path(&self.state).display()
            ))));
        }
        self.generation = signer.unwrap_or(self.keys.handovers.len());
        let lines = match kept {
            Some(kept) => self
                .source
                .lines_at(kept.place)?
                .ok_or_else(|| Violation::Tampered(CUT.into()))?,
            None => self.source.lines()?,
        };
        self.read_on(disk, lines, kept.map_or(0, |kept| kept.size() + 1), known)
    }

    /// The log must have at `least` so many lines.
    fn read_on(
        &mut self,
        disk: &Disk,
        mut lines: Lines,
        least: u64,
        known: &Chain,
    ) -> Result<(), Violation> {
        while lines.advance()? {
            if self.chain.len() == 0 {
                let wrote = self
                    .keys
                    .generations
                    .iter()
                    .position(|key| has_tag(&lines.line, key));
                (self.chain, self.generation) = Chain::before(&lines.line)
                    .ok()
                    .zip(wrote)
                    .ok_or_else(|| foreign(&lines))?;
                self.refuse_copy(disk)?;
            }
            let number = self.chain.len() + 1;
            self.accept(&lines.line)?
                .map_err(|why| Violation::Tampered(format!("line {number}: {why}")))?;
            if number == known.len()
                && self.chain.origin == known.origin
                && self.chain.last != known.last
            {
                return Err(Violation::Tampered(format!(
                    "line {number}: it is not the line that stood there before"
                )));
            }
        }
        let is_empty = self.chain.len() == 0;
        if is_empty && !b"{\"seq\":0,".starts_with(&lines.line[..lines.line.len().min(9)]) {
            return Err(foreign(&lines));
        }
        let lacks_known = match is_empty {
            true => known.len() > 0 && self.aside.is_none(),
            false => self.chain.origin == known.origin && self.chain.len() < known.len(),
        };
        if self.chain.len() < least || lacks_known || lines.is_broken_off() {
            return Err(Violation::Tampered(CUT.into()));
        }
        if !lines.line.is_empty() {
            // A writer died in mid-line, so its call never ran. The bytes move into a record.
            let text = String::from_utf8_lossy(&lines.line[..lines.line.len().min(LINE_BYTES / 8)]);
            let finding = json!({"found": "a torn line", "bytes": lines.line.len(), "text": text});
            self.torn.add(
                &self.state,
                &self.source.path,
                self.screen.json(members(&finding)),
            );
            disk.file.set_len(lines.offset)?;
        }
        self.place = if lines.offset == 0 {
            Place {
                segment: self.chain.len(),
                offset: 0,
            }
        } else {
            lines.place
        };
        self.is_placed = true;
        Ok(())
    }

    /// Two files that go on from one history would each make the other look rewritten.
    fn refuse_copy(&self, disk: &Disk) -> io::Result<()> {
        let logs = Kept::all(&self.state)
            .into_iter()
            .filter(|kept| kept.is_of(&self.chain.origin));
        let is_another = |log: &PathBuf| log.metadata().is_ok_and(|file| file.ino() != disk.inode);
        logs.filter_map(|kept| kept.log)
            .find(is_another)
            .map_or(Ok(()), |log| {
                let fix = "move the copy away, or set [audit] path to another file";
                Err(io::Error::other(format!(
                    "it is a copy of {}, and only one can be written; {fix}",
                    log.display()
                )))
            })
    }

    /// Adds a line to the chain if it comes next and a holder of the key wrote it.
    fn accept(&mut self, line: &[u8]) -> io::Result<Result<(), Break>> {
        let Some(head) = Head::of(line) else {
            return Ok(Err(Break::Shape));
        };
        let mut writers = self.generation..self.generation + 1;
        if head.kind == "key" {
            self.refresh_keys()?;
            writers = self.generation + 1..self.keys.generations.len();
        }
        let wrote = |index: &usize| {
            head.kind == "checkpoint" || has_tag(line, &self.keys.generations[*index])
        };
        let Some(generation) = writers.find(wrote) else {
            return Ok(Err(Break::Tag));
        };
        self.generation = generation;
        let key = &self.keys.generations[generation].verifier;
        let is_signed = self
            .chain
            .accept(head, line)
            .map(|note| note.is_none_or(|note| note.is_signed_by(key)));
        Ok(is_signed.and_then(|is_signed| is_signed.then_some(()).ok_or(Break::Signature)))
    }
}

/// A file that was never ours is left exactly as it is.
fn foreign(lines: &Lines) -> Violation {
    Violation::Failed(io::Error::other(match Fields::of(&lines.line).origin {
        Some(_) => {
            "its first line was not written with this state folder's key; set [audit] path to another file"
        }
        None => "the file is not an audit log; set [audit] path to another file",
    }))
}
