//! Brings a writer to the end of the log, which other processes share.
//!
//! Under the lock, the writer reads what the others have added. It never builds on a line that no
//! holder of the key wrote: such a log is quarantined, and a new one begins.

use std::fmt::Display;
use std::fs::TryLockError;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use super::{LockAttempt, OpenLogFile, Quarantine, Writer};
use crate::chain::{Chain, ChainError, ChainMembers, LineHead, MAX_LINE_BYTES, has_valid_tag};
use crate::files::{FilePosition, LogLines, if_present};
use crate::key::SigningKeys;
use crate::note::SignedNote;
use crate::record::{RecordKind, RecoveryRecord};
use crate::saved_checkpoint::SavedCheckpoint;

/// A writer that has fallen further behind than this starts again from the saved checkpoint.
const MAX_CATCH_UP_BYTES: u64 = 1 << 20;
/// How often the log is opened anew after its file was found rotated, replaced or quarantined.
const MAX_REOPENS: usize = 16;
/// How much of a torn line its `recovery` record holds. Escaping makes the text longer.
const MAX_TORN_TEXT_BYTES: usize = MAX_LINE_BYTES / 8;
/// How the first line of every log starts.
const FIRST_LINE_PREFIX: &[u8] = b"{\"seq\":0,";

/// Why the writer cannot continue the log.
enum ResumeError {
    /// The log is left as it is, and the write fails.
    Failed(io::Error),
    /// The log is quarantined, for this reason.
    Tampered(String),
}

impl From<io::Error> for ResumeError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

impl ResumeError {
    fn truncated() -> Self {
        Self::Tampered("it does not reach its last checkpoint".into())
    }

    fn at_line(number: u64, reason: impl Display) -> Self {
        Self::Tampered(format!("line {number}: {reason}"))
    }

    /// A file that was never ours is not quarantined, but left exactly as it is.
    fn foreign_file(first_line: &[u8]) -> Self {
        let message = if ChainMembers::parse(first_line).origin.is_some() {
            "its first line was not written with this state folder's key; \
             set [audit] path to another file"
        } else {
            "the file is not an audit log; set [audit] path to another file"
        };
        Self::Failed(io::Error::other(message))
    }
}

/// How an attempt to catch up with a locked file ended.
enum CatchUp {
    AtEnd,
    /// The log's name may no longer mean this file, so the log must be opened anew.
    Reopen,
}

impl Writer {
    /// Locks the file that now has the log's name, and brings the chain to that file's end.
    pub(super) fn lock_and_catch_up(&mut self) -> io::Result<LockAttempt<Arc<OpenLogFile>>> {
        for _ in 0..MAX_REOPENS {
            let file = self.open_file()?;
            match file.handle.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(LockAttempt::Busy),
                Err(TryLockError::Error(error)) => return Err(error),
            }

            let caught_up = self.catch_up(&file);
            if let Ok(CatchUp::AtEnd) = caught_up {
                return Ok(LockAttempt::Done(file));
            }

            self.file = None;
            self.is_end_known = false;
            file.handle.unlock()?;
            caught_up?;
        }
        Ok(LockAttempt::Busy)
    }

    fn open_file(&mut self) -> io::Result<Arc<OpenLogFile>> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        let file = Arc::new(OpenLogFile::open(&self.files.path)?);
        self.file = Some(file.clone());
        Ok(file)
    }

    fn catch_up(&mut self, file: &OpenLogFile) -> io::Result<CatchUp> {
        let Some(named) = if_present(self.files.path.metadata())? else {
            return Ok(CatchUp::Reopen);
        };
        if named.ino() != file.inode {
            return Ok(CatchUp::Reopen);
        }

        let unread_bytes = if self.is_end_known {
            named.len().checked_sub(self.end.offset)
        } else {
            None
        };
        let result = match unread_bytes {
            Some(0) => return Ok(CatchUp::AtEnd),
            Some(..MAX_CATCH_UP_BYTES) => self.read_new_lines(file),
            _ => self.start_over(file),
        };

        match result {
            Ok(caught_up) => Ok(caught_up),
            Err(ResumeError::Failed(error)) => Err(error),
            Err(ResumeError::Tampered(reason)) => {
                let quarantine = Quarantine::begin(&self.state, &self.files.path, reason)?;
                quarantine.move_files(&self.state, &self.files)?;
                Ok(CatchUp::Reopen)
            }
        }
    }

    /// Reads the lines that other processes have added since this writer's last write.
    fn read_new_lines(&mut self, file: &OpenLogFile) -> Result<CatchUp, ResumeError> {
        let mut reader = file.handle.try_clone()?;
        reader.seek(SeekFrom::Start(self.end.offset))?;
        self.read_to_end(
            file,
            LogLines::from_reader(reader, self.end),
            0,
            &Chain::default(),
        )?;
        Ok(CatchUp::AtEnd)
    }

    /// Takes up what other writers left unfinished, and rebuilds the chain.
    fn start_over(&mut self, file: &OpenLogFile) -> Result<CatchUp, ResumeError> {
        self.torn_lines.load(&self.state, &self.files.path);
        self.quarantine = Quarantine::load(&self.state, &self.files.path)?;
        if let Some(quarantine) = &self.quarantine
            && !quarantine.is_moved(&self.files.path)
        {
            quarantine.move_files(&self.state, &self.files)?;
            return Ok(CatchUp::Reopen);
        }

        let known = self.chain.clone();
        let saved = SavedCheckpoint::load(&self.state, &self.files.path)?;
        let Err(error) = self.rebuild_chain(file, saved.as_ref(), &known) else {
            return Ok(CatchUp::AtEnd);
        };
        self.chain = known;

        // Another process may just have saved a later checkpoint, and pruned this one's segment.
        if SavedCheckpoint::load(&self.state, &self.files.path)? != saved {
            return Ok(CatchUp::Reopen);
        }
        Err(error)
    }

    /// Reads from the saved checkpoint on, or else from the first line. `known` is the chain as
    /// far as this writer had come.
    fn rebuild_chain(
        &mut self,
        file: &OpenLogFile,
        saved: Option<&SavedCheckpoint>,
        known: &Chain,
    ) -> Result<(), ResumeError> {
        self.refresh_keys()?;
        let Some(saved) = saved else {
            self.chain = Chain::default();
            self.generation = self.keys.current_index();
            let lines = self.files.lines()?;
            return self.read_to_end(file, lines, 0, known);
        };

        self.chain = saved.chain().unwrap_or_default();
        let signer = SignedNote::parse(&saved.note).and_then(|note| self.keys.signer_of(&note));
        if signer.is_none() && file.handle.metadata()?.len() > 0 {
            return Err(ResumeError::Failed(io::Error::other(format!(
                "it was signed with another key than {}; \
                 restore that file from a backup, or move the log away",
                SigningKeys::path(&self.state).display()
            ))));
        }
        self.generation = signer.unwrap_or(self.keys.current_index());

        let Some(lines) = self.files.lines_at(saved.position)? else {
            return Err(ResumeError::truncated());
        };
        // The log must have the checkpoint's own line too.
        self.read_to_end(file, lines, saved.size() + 1, known)
    }

    /// Adds `lines` to the chain. The log must have at least `min_lines` lines, and must agree
    /// with the `known` chain.
    fn read_to_end(
        &mut self,
        file: &OpenLogFile,
        mut lines: LogLines,
        min_lines: u64,
        known: &Chain,
    ) -> Result<(), ResumeError> {
        while lines.advance()? {
            if self.chain.is_empty() {
                self.start_chain_at(&lines.line)?;
                self.refuse_copy(file)?;
            }

            let number = self.chain.len() + 1;
            self.accept(number, &lines.line)?;
            if number == known.len()
                && self.chain.origin == known.origin
                && self.chain.last_hash != known.last_hash
            {
                let reason = "it is not the line that stood there before";
                return Err(ResumeError::at_line(number, reason));
            }
        }

        let partial_line = &lines.line;
        if self.chain.is_empty() && !could_start_log(partial_line) {
            return Err(ResumeError::foreign_file(partial_line));
        }
        if self.chain.len() < min_lines || self.lacks_lines_of(known) || lines.is_broken_off() {
            return Err(ResumeError::truncated());
        }
        if !partial_line.is_empty() {
            self.store_torn_line(partial_line);
            file.handle.set_len(lines.offset)?;
        }

        self.end = if lines.offset == 0 {
            FilePosition {
                segment: self.chain.len(),
                offset: 0,
            }
        } else {
            lines.position
        };
        self.is_end_known = true;
        Ok(())
    }

    /// Sets the chain to what precedes the log's first line, which one of our keys must have
    /// tagged.
    fn start_chain_at(&mut self, first_line: &[u8]) -> Result<(), ResumeError> {
        let generations = &self.keys.generations;
        let Some(generation) = generations
            .iter()
            .position(|key| has_valid_tag(first_line, key))
        else {
            return Err(ResumeError::foreign_file(first_line));
        };
        let Ok(chain) = Chain::before(first_line) else {
            return Err(ResumeError::foreign_file(first_line));
        };

        self.chain = chain;
        self.generation = generation;
        Ok(())
    }

    /// Whether lines that this writer has seen are gone from the log.
    fn lacks_lines_of(&self, known: &Chain) -> bool {
        if self.chain.is_empty() {
            // A quarantine explains an empty log.
            return !known.is_empty() && self.quarantine.is_none();
        }
        self.chain.origin == known.origin && self.chain.len() < known.len()
    }

    /// A writer died in the middle of this line, so its call never ran. The bytes move into a
    /// `recovery` record.
    fn store_torn_line(&mut self, line: &[u8]) {
        let start = &line[..line.len().min(MAX_TORN_TEXT_BYTES)];
        let members = self.recovery_members(RecoveryRecord::TornLine {
            bytes: line.len(),
            text: String::from_utf8_lossy(start).into_owned(),
        });
        self.torn_lines.add(&self.state, &self.files.path, members);
    }

    /// Fails if the file is a copy of another log. Two files that continue one history would each
    /// make the other look rewritten.
    fn refuse_copy(&self, file: &OpenLogFile) -> io::Result<()> {
        for saved in SavedCheckpoint::all(&self.state) {
            if saved.has_origin(&self.chain.origin)
                && let Some(log) = saved.log
                && log.metadata().is_ok_and(|other| other.ino() != file.inode)
            {
                return Err(io::Error::other(format!(
                    "it is a copy of {}, and only one can be written; \
                     move the copy away, or set [audit] path to another file",
                    log.display()
                )));
            }
        }
        Ok(())
    }

    /// Adds line `number` to the chain, if it comes next and a holder of the key wrote it.
    fn accept(&mut self, number: u64, line: &[u8]) -> Result<(), ResumeError> {
        let tampered = |error: ChainError| ResumeError::at_line(number, error);
        let Some(head) = LineHead::parse(line) else {
            return Err(tampered(ChainError::NotARecord));
        };

        // A checkpoint has no tag. Its signature is checked below.
        if head.kind != RecordKind::Checkpoint {
            let Some(generation) = self.find_tagging_key(head.kind, line)? else {
                return Err(tampered(ChainError::BadTag));
            };
            self.generation = generation;
        }

        let key = &self.keys.generations[self.generation].verifier;
        let note = self.chain.accept(head, line).map_err(tampered)?;
        if note.is_some_and(|note| !note.is_signed_by(key)) {
            return Err(tampered(ChainError::BadSignature));
        }
        Ok(())
    }

    /// The index of the key that tagged `line`. A `key` record must be tagged by a later key than
    /// the line before it, and any other record by the same key.
    fn find_tagging_key(&mut self, kind: RecordKind, line: &[u8]) -> io::Result<Option<usize>> {
        let mut candidates = if kind == RecordKind::Key {
            self.refresh_keys()?;
            self.generation + 1..self.keys.generations.len()
        } else {
            self.generation..self.generation + 1
        };
        Ok(candidates.find(|&index| has_valid_tag(line, &self.keys.generations[index])))
    }
}

/// Whether `bytes` could be the start of a log's first line.
fn could_start_log(bytes: &[u8]) -> bool {
    bytes.starts_with(FIRST_LINE_PREFIX) || FIRST_LINE_PREFIX.starts_with(bytes)
}
