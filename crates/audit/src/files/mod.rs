//! A log's files, read as one sequence of lines: its full segments, `audit.<first seq>.jsonl`, and
//! then the active file, `audit.jsonl`.
//!
//! No lock is taken, so reading never delays a writer.

mod lines;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ravenclaws_sys::paths;

pub use self::lines::{FilePosition, LogLines};
use crate::chain::{ChainMembers, LineHead, MAX_HEAD_BYTES};
use crate::note::parse_decimal;

/// How often the files are listed anew because the active one was replaced meanwhile.
const MAX_LISTING_ATTEMPTS: usize = 100;

/// Is told how many bytes have been read, and how many there are in all.
pub type ProgressCallback = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// What stands before and after the number in the names of a log's segments.
pub fn segment_affixes(log: &Path) -> (String, String) {
    let prefix = format!("{}.", log.file_stem().unwrap_or_default().to_string_lossy());
    let suffix = match log.extension() {
        Some(extension) => format!(".{}", extension.to_string_lossy()),
        None => String::new(),
    };
    (prefix, suffix)
}

pub fn segment_path(log: &Path, first_seq: u64) -> PathBuf {
    let (prefix, suffix) = segment_affixes(log);
    log.with_file_name(format!("{prefix}{first_seq}{suffix}"))
}

/// Turns a `NotFound` error into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn read_first_seq(file: &File) -> Option<u64> {
    let mut start = [0; MAX_HEAD_BYTES];
    let length = file.read_at(&mut start, 0).ok()?;
    Some(LineHead::parse(&start[..length])?.seq)
}

fn open_regular_file(path: &Path) -> io::Result<File> {
    // Opening a FIFO would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path)
}

/// One of the log's files, as it was listed.
struct ListedFile {
    path: PathBuf,
    /// `None` if the active file has no first line yet.
    first_seq: Option<u64>,
    /// Only the active file is held open, because only its name can change.
    handle: Option<File>,
}

/// One of the log's files, and the `seq` of its first line.
#[derive(PartialEq)]
pub struct FileStart {
    pub first_seq: u64,
    pub path: PathBuf,
}

/// The files of one log. They are listed anew for each read.
#[derive(Clone)]
pub struct LogFiles {
    /// The active file's path, with no link left in it, since segments lie beside the real file.
    pub path: PathBuf,
    pub on_progress: Option<ProgressCallback>,
}

impl LogFiles {
    pub fn new(path: &Path) -> Self {
        Self {
            path: paths::real_path(path).unwrap_or_else(|_| path.into()),
            on_progress: None,
        }
    }

    /// All lines, from the first that is not pruned.
    pub fn lines(&self) -> io::Result<LogLines> {
        Ok(LogLines::over(self, self.list(0)?, 0))
    }

    /// The lines from the start of the file that holds line `seq`, or all lines if that file was
    /// pruned.
    pub fn lines_near(&self, seq: u64) -> io::Result<LogLines> {
        let mut files = self.list(0)?;
        let holder = files
            .iter()
            .rposition(|file| file.first_seq.is_some_and(|first| first <= seq));
        files.drain(..holder.unwrap_or(0));
        Ok(LogLines::over(self, files, 0))
    }

    /// The lines from `position` on, or `None` if no file has that position.
    pub fn lines_at(&self, position: FilePosition) -> io::Result<Option<LogLines>> {
        let files = self.list(position.segment)?;
        let Some(first) = files.front() else {
            return Ok(None);
        };

        let metadata = match &first.handle {
            Some(handle) => handle.metadata(),
            None => first.path.metadata(),
        };
        let is_long_enough = metadata.is_ok_and(|metadata| metadata.len() >= position.offset);
        if first.first_seq != Some(position.segment) || !is_long_enough {
            return Ok(None);
        }
        Ok(Some(LogLines::over(self, files, position.offset)))
    }

    /// The origin that the first line claims.
    pub fn origin(&self) -> io::Result<Option<String>> {
        let mut lines = self.lines()?;
        if !lines.advance()? {
            return Ok(None);
        }
        Ok(ChainMembers::parse(&lines.line).origin)
    }

    /// Each of the log's files that has a first line, in order.
    pub fn file_starts(&self) -> io::Result<Vec<FileStart>> {
        let mut starts = Vec::new();
        for file in self.list(0)? {
            if let Some(first_seq) = file.first_seq {
                starts.push(FileStart {
                    first_seq,
                    path: file.path,
                });
            }
        }
        Ok(starts)
    }

    /// The first `seq` of each full segment from `from` on. A file whose name and first line
    /// disagree, as those of a dated backup do, is not a segment.
    pub fn segments(&self, from: u64) -> io::Result<Vec<u64>> {
        let mut segments = Vec::new();
        for number in self.numbers_in_file_names()? {
            if number < from {
                continue;
            }
            let path = segment_path(&self.path, number);
            if path.is_file()
                && let Some(file) = if_present(File::open(&path))?
                && read_first_seq(&file) == Some(number)
            {
                segments.push(number);
            }
        }
        Ok(segments)
    }

    /// The numbers of the files that are named like segments, in order.
    fn numbers_in_file_names(&self) -> io::Result<Vec<u64>> {
        let (prefix, suffix) = segment_affixes(&self.path);
        let folder = self.path.parent().unwrap_or(&self.path);
        let Some(entries) = if_present(fs::read_dir(folder))? else {
            return Ok(Vec::new());
        };

        let mut numbers = Vec::new();
        for entry in entries {
            let name = entry?.file_name();
            if let Some(rest) = name.to_string_lossy().strip_prefix(&prefix)
                && let Some(digits) = rest.strip_suffix(&suffix)
                && let Some(number) = parse_decimal(digits)
            {
                numbers.push(number);
            }
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// The files from segment `from` on, as they were at one moment.
    fn list(&self, from: u64) -> io::Result<VecDeque<ListedFile>> {
        for _ in 0..MAX_LISTING_ATTEMPTS {
            let active = if_present(open_regular_file(&self.path))?;
            let segments = self.segments(from)?;

            let opened = active.as_ref().map(File::metadata).transpose()?;
            let named = if_present(self.path.metadata())?;
            if opened.map(|file| file.ino()) == named.map(|file| file.ino()) {
                return Ok(self.assemble(segments, active));
            }
        }
        Err(io::Error::other("the file keeps being replaced"))
    }

    fn assemble(&self, segments: Vec<u64>, active: Option<File>) -> VecDeque<ListedFile> {
        let active_first_seq = active.as_ref().and_then(read_first_seq);

        let mut files = VecDeque::new();
        for first_seq in segments {
            if first_seq < active_first_seq.unwrap_or(u64::MAX) {
                files.push_back(ListedFile {
                    path: segment_path(&self.path, first_seq),
                    first_seq: Some(first_seq),
                    handle: None,
                });
            }
        }
        if active.is_some() {
            files.push_back(ListedFile {
                path: self.path.clone(),
                first_seq: active_first_seq,
                handle: active,
            });
        }
        files
    }
}
