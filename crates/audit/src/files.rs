//! A log's files, read as one run of lines: its full segments, `audit.<first seq>.jsonl`, and then `audit.jsonl`.
//! No lock is taken, so reading never holds a writer up.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ravenclaws_sys::paths;
use serde::{Deserialize, Serialize};

use super::chain::{Fields, HEAD_BYTES, Head, LINE_BYTES};
use super::note::decimal;

const BUFFER_BYTES: usize = 128 << 10;
const LINES_PER_REPORT: u64 = 4096;

/// Told how many bytes of how many have been read.
pub type Meter = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// Where a line starts. It stays true when the file is renamed as a full segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The `seq` of the first line in its file.
    #[serde(default)]
    pub segment: u64,
    pub offset: u64,
}

/// What stands before and after the number in the names of a log's segments.
pub fn segment_affixes(log: &Path) -> (String, String) {
    let extension = log
        .extension()
        .map(|extension| format!(".{}", extension.to_string_lossy()));
    (
        format!("{}.", log.file_stem().unwrap_or_default().to_string_lossy()),
        extension.unwrap_or_default(),
    )
}

pub fn segment_path(log: &Path, first: u64) -> PathBuf {
    let (before, after) = segment_affixes(log);
    log.with_file_name(format!("{before}{first}{after}"))
}

fn first_seq(file: &File) -> Option<u64> {
    let mut start = [0; HEAD_BYTES];
    let length = file.read_at(&mut start, 0).ok()?;
    Some(Head::of(&start[..length])?.seq)
}

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| {
        if error.kind() == io::ErrorKind::NotFound {
            Ok(None)
        } else {
            Err(error)
        }
    })
}

fn open(path: &Path) -> io::Result<File> {
    // Opening a FIFO would wait for ever.
    if path.metadata()?.is_file() {
        File::open(path)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

#[derive(Clone)]
pub struct Source {
    /// With no link left in it, since segments lie beside the real file.
    pub path: PathBuf,
    pub meter: Option<Meter>,
}

impl Source {
    pub fn new(path: &Path) -> Self {
        Self {
            path: paths::real(path).unwrap_or_else(|_| path.into()),
            meter: None,
        }
    }

    fn numbered(&self) -> io::Result<Vec<u64>> {
        let (before, after) = segment_affixes(&self.path);
        let entries = if_present(std::fs::read_dir(self.path.parent().unwrap_or(&self.path)))?;
        let mut numbers = Vec::new();
        for entry in entries.into_iter().flatten() {
            let name = entry?.file_name();
            numbers.extend(
                name.to_string_lossy()
                    .strip_prefix(&before)
                    .and_then(|rest| decimal(rest.strip_suffix(&after)?)),
            );
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// The full segments from `from` on. A file whose name and first line disagree, as a dated backup's do, is none.
    pub fn segments(&self, from: u64) -> io::Result<Vec<u64>> {
        let mut segments = Vec::new();
        for first in self.numbered()?.into_iter().filter(|first| *first >= from) {
            let path = segment_path(&self.path, first);
            let file = if path.is_file() {
                if_present(File::open(path))?
            } else {
                None
            };
            segments.extend(
                file.and_then(|file| first_seq(&file))
                    .filter(|seq| *seq == first),
            );
        }
        Ok(segments)
    }

    /// The files from segment `from` on, as they were at one moment.
    fn parts(&self, from: u64) -> io::Result<VecDeque<Part>> {
        for _ in 0..100 {
            let active = if_present(open(&self.path))?;
            let segments = self.segments(from)?;
            let opened = active.as_ref().map(File::metadata).transpose()?;
            if opened.map(|file| file.ino())
                == if_present(self.path.metadata())?.map(|file| file.ino())
            {
                let full = |first| Part {
                    path: segment_path(&self.path, first),
                    first: Some(first),
                    file: None,
                };
                let active = active.map(|file| Part {
                    path: self.path.clone(),
                    first: first_seq(&file),
                    file: Some(file),
                });
                let end = active
                    .as_ref()
                    .and_then(|active| active.first)
                    .unwrap_or(u64::MAX);
                return Ok(segments
                    .into_iter()
                    .filter(|first| *first < end)
                    .map(full)
                    .chain(active)
                    .collect());
            }
        }
        Err(io::Error::other("the file keeps being replaced"))
    }

    /// The `seq` at which each of the log's files starts, and the file.
    pub fn starts(&self) -> io::Result<Vec<(u64, PathBuf)>> {
        Ok(self
            .parts(0)?
            .into_iter()
            .filter_map(|part| Some((part.first?, part.path)))
            .collect())
    }

    fn read(&self, parts: VecDeque<Part>, offset: u64) -> Lines {
        let sizes = parts
            .iter()
            .filter_map(|part| part.path.metadata().ok())
            .map(|file| file.len());
        let meter = self
            .meter
            .clone()
            .map(|meter| (meter, sizes.sum::<u64>().saturating_sub(offset)));
        let place = Place {
            segment: parts.front().and_then(|part| part.first).unwrap_or(0),
            offset,
        };
        Lines {
            parts,
            meter,
            skip: offset,
            place,
            path: self.path.clone(),
            ..Lines::of(io::empty(), Place::default())
        }
    }

    pub fn lines(&self) -> io::Result<Lines> {
        Ok(self.read(self.parts(0)?, 0))
    }

    /// What the first line claims.
    pub fn origin(&self) -> io::Result<Option<String>> {
        let mut lines = self.lines()?;
        Ok(lines
            .advance()?
            .then(|| Fields::of(&lines.line).origin)
            .flatten())
    }

    /// From the start of the file that holds line `seq`, or from the first line if that file was pruned.
    pub fn lines_near(&self, seq: u64) -> io::Result<Lines> {
        let mut parts = self.parts(0)?;
        parts.drain(
            ..parts
                .iter()
                .rposition(|part| part.first.is_some_and(|first| first <= seq))
                .unwrap_or(0),
        );
        Ok(self.read(parts, 0))
    }

    /// `None` if no file has that place.
    pub fn lines_at(&self, place: Place) -> io::Result<Option<Lines>> {
        let parts = self.parts(place.segment)?;
        let reaches = |part: &Part| {
            let about = part
                .file
                .as_ref()
                .map_or_else(|| part.path.metadata(), File::metadata);
            part.first == Some(place.segment)
                && about.is_ok_and(|about| about.len() >= place.offset)
        };
        Ok(parts
            .front()
            .is_some_and(reaches)
            .then(|| self.read(parts, place.offset)))
    }
}

struct Part {
    path: PathBuf,
    first: Option<u64>,
    /// Only the newest file is held open, since only its name can change.
    file: Option<File>,
}

pub struct Lines {
    parts: VecDeque<Part>,
    reader: BufReader<Box<dyn Read + Send>>,
    /// Where the next file is entered.
    skip: u64,
    /// The file being read.
    pub path: PathBuf,
    /// The end of the last whole line, and how far that is into the file being read.
    pub place: Place,
    pub offset: u64,
    segment: u64,
    /// The line last read, without its newline. At the end, what follows the last newline.
    pub line: Vec<u8>,
    meter: Option<(Meter, u64)>,
    lines_read: u64,
    bytes_read: u64,
}

impl Lines {
    /// The rest of one file, from `place`, at which `reader` stands.
    pub fn of(reader: impl Read + Send + 'static, place: Place) -> Self {
        let (parts, skip, path, line, meter, lines_read, bytes_read) = Default::default();
        let (reader, Place { segment, offset }) = (
            BufReader::new(Box::new(reader) as Box<dyn Read + Send>),
            place,
        );
        Self {
            parts,
            reader,
            skip,
            path,
            place,
            offset,
            segment,
            line,
            meter,
            lines_read,
            bytes_read,
        }
    }

    /// Reads the next whole line, if there is one.
    pub fn advance(&mut self) -> io::Result<bool> {
        self.line.clear();
        while self.line.len() <= LINE_BYTES {
            let buffer = self.reader.fill_buf()?;
            let (length, newline) = (buffer.len(), memchr::memchr(b'\n', buffer));
            self.line
                .extend_from_slice(&buffer[..newline.unwrap_or(length)]);
            self.reader.consume(newline.map_or(length, |at| at + 1));
            if newline.is_some() && self.line.len() <= LINE_BYTES {
                self.count(self.line.len() as u64 + 1);
                return Ok(true);
            }
            if length == 0 && !(self.line.is_empty() && self.open_next()?) {
                break;
            }
        }
        Ok(false)
    }

    /// At the end: whether reading stopped at what no crash leaves, which is half a line in a full segment, or an endless one.
    pub fn is_broken_off(&self) -> bool {
        !self.parts.is_empty() || self.line.len() > LINE_BYTES
    }

    fn count(&mut self, bytes: u64) {
        self.offset += bytes;
        self.place = Place {
            segment: self.segment,
            offset: self.offset,
        };
        (self.lines_read, self.bytes_read) = (self.lines_read + 1, self.bytes_read + bytes);
        if let Some((meter, total)) = self
            .meter
            .as_ref()
            .filter(|_| self.lines_read.is_multiple_of(LINES_PER_REPORT))
        {
            meter(self.bytes_read, *total);
        }
    }

    fn open_next(&mut self) -> io::Result<bool> {
        let Some(Part { path, first, file }) = self.parts.pop_front() else {
            return Ok(false);
        };
        let pruned = || {
            io::Error::new(
                io::ErrorKind::NotFound,
                "a segment was pruned while it was being read",
            )
        };
        let mut file = if let Some(file) = file {
            file
        } else {
            if_present(open(&path))?.ok_or_else(pruned)?
        };
        self.offset = file.seek(SeekFrom::Start(std::mem::take(&mut self.skip)))?;
        // A file that was empty when it was listed may have been begun since.
        self.segment = first.or_else(|| first_seq(&file)).unwrap_or(0);
        (self.reader, self.path) = (
            BufReader::with_capacity(BUFFER_BYTES, Box::new(file) as _),
            path,
        );
        Ok(true)
    }
}
