//! Reads a log's lines one at a time, across its files, in bounded memory.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::mem;
use std::path::PathBuf;

use memchr::memchr;
use serde::{Deserialize, Serialize};

use super::{
    ListedFile, LogFiles, ProgressCallback, if_present, open_regular_file, read_first_seq,
};
use crate::chain::MAX_LINE_BYTES;

const BUFFER_BYTES: usize = 128 << 10;
const LINES_PER_PROGRESS_REPORT: u64 = 4096;

/// Where a line starts. It stays true when the file is renamed as a full segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FilePosition {
    /// The `seq` of the first line in the file.
    #[serde(default)]
    pub segment: u64,
    pub offset: u64,
}

struct ProgressReporter {
    callback: ProgressCallback,
    total_bytes: u64,
}

/// A cursor over a log's lines.
pub struct LogLines {
    /// The line last read, without its newline. At the end, what follows the last newline.
    pub line: Vec<u8>,
    /// The end of the last whole line.
    pub position: FilePosition,
    /// The end of the last whole line in the file being read, which may have none yet.
    pub offset: u64,
    /// The file being read.
    pub path: PathBuf,
    /// The `seq` of that file's first line.
    segment: u64,
    reader: BufReader<Box<dyn Read + Send>>,

    unread_files: VecDeque<ListedFile>,
    /// Where the next file is entered.
    next_file_offset: u64,

    progress: Option<ProgressReporter>,
    lines_read: u64,
    bytes_read: u64,
}

impl LogLines {
    /// The rest of one file, from `position`, at which `reader` stands.
    pub fn from_reader(reader: impl Read + Send + 'static, position: FilePosition) -> Self {
        Self {
            line: Vec::new(),
            position,
            offset: position.offset,
            path: PathBuf::new(),
            segment: position.segment,
            reader: BufReader::new(Box::new(reader)),
            unread_files: VecDeque::new(),
            next_file_offset: 0,
            progress: None,
            lines_read: 0,
            bytes_read: 0,
        }
    }

    /// The lines of `files`, from `offset` in the first of them.
    pub(super) fn over(log: &LogFiles, files: VecDeque<ListedFile>, offset: u64) -> Self {
        let mut progress = None;
        if let Some(callback) = &log.on_progress {
            let size: u64 = files
                .iter()
                .filter_map(|file| file.path.metadata().ok())
                .map(|metadata| metadata.len())
                .sum();
            progress = Some(ProgressReporter {
                callback: callback.clone(),
                total_bytes: size.saturating_sub(offset),
            });
        }

        let segment = files.front().and_then(|file| file.first_seq).unwrap_or(0);
        Self {
            position: FilePosition { segment, offset },
            path: log.path.clone(),
            unread_files: files,
            next_file_offset: offset,
            progress,
            ..Self::from_reader(io::empty(), FilePosition::default())
        }
    }

    /// Reads the next whole line, and returns whether there was one.
    pub fn advance(&mut self) -> io::Result<bool> {
        self.line.clear();
        while self.line.len() <= MAX_LINE_BYTES {
            let buffer = self.reader.fill_buf()?;
            if buffer.is_empty() {
                // A line never continues in the next file.
                if !self.line.is_empty() || !self.open_next_file()? {
                    break;
                }
            } else if let Some(newline) = memchr(b'\n', buffer) {
                self.line.extend_from_slice(&buffer[..newline]);
                self.reader.consume(newline + 1);
                if self.line.len() <= MAX_LINE_BYTES {
                    self.count_line();
                    return Ok(true);
                }
            } else {
                let length = buffer.len();
                self.line.extend_from_slice(buffer);
                self.reader.consume(length);
            }
        }
        Ok(false)
    }

    /// After the last line: whether reading stopped at something that no crash leaves behind,
    /// which is half a line in a full segment, or an endless line.
    pub fn is_broken_off(&self) -> bool {
        !self.unread_files.is_empty() || self.line.len() > MAX_LINE_BYTES
    }

    fn count_line(&mut self) {
        let bytes = self.line.len() as u64 + 1;
        self.offset += bytes;
        self.position = FilePosition {
            segment: self.segment,
            offset: self.offset,
        };

        self.lines_read += 1;
        self.bytes_read += bytes;
        if let Some(progress) = &self.progress
            && self.lines_read.is_multiple_of(LINES_PER_PROGRESS_REPORT)
        {
            (progress.callback)(self.bytes_read, progress.total_bytes);
        }
    }

    /// Returns false if there is no further file.
    fn open_next_file(&mut self) -> io::Result<bool> {
        let Some(next) = self.unread_files.pop_front() else {
            return Ok(false);
        };
        let mut file = match next.handle {
            Some(file) => file,
            None => if_present(open_regular_file(&next.path))?.ok_or_else(pruned_while_reading)?,
        };

        self.offset = file.seek(SeekFrom::Start(mem::take(&mut self.next_file_offset)))?;
        // A file that was empty when it was listed may have been begun since.
        let first_seq = next.first_seq.or_else(|| read_first_seq(&file));
        self.segment = first_seq.unwrap_or(0);
        self.reader = BufReader::with_capacity(BUFFER_BYTES, Box::new(file));
        self.path = next.path;
        Ok(true)
    }
}

fn pruned_while_reading() -> io::Error {
    io::Error::new(
        io::ErrorKind::NotFound,
        "a segment was pruned while it was being read",
    )
}
