//! `read_file`, and reading a whole file for the proxy's own use. Each read is bounded, whatever
//! the size of the file.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;

use ravenclaws_protocol::Limits;
use ravenclaws_store::{FileVersion, SeenExtent, SeenFiles};

use super::open::open_to_read;
use super::view::FileViews;

const NOT_UTF8_NOTE: &str = "\n[the file is not UTF-8, and \u{fffd} stands for the other bytes; \
    edit_file keeps them, and write_file does not]\n";
/// When a file that was asked for whole is too long, its tail gets one part in this many.
const TAIL_SHARE_DIVISOR: usize = 4;

/// The part of a file that a call asks for.
#[derive(Clone, Copy)]
pub(super) struct ReadRange {
    pub(super) skipped_lines: Option<u64>,
    pub(super) max_lines: Option<u64>,
    pub(super) max_bytes: Option<usize>,
}

/// How many bytes are shown from the start of the range, and how many from the end of the file.
struct ByteBudget {
    head: u64,
    tail: u64,
}

impl ReadRange {
    fn is_whole_file(self) -> bool {
        self.skipped_lines.is_none() && self.max_lines.is_none() && self.max_bytes.is_none()
    }

    fn budget(self, file_size: u64, limits: &Limits) -> ByteBudget {
        let requested = self.max_bytes.unwrap_or(usize::MAX);
        let total = requested.min(limits.output_bytes());
        let tail = if self.is_whole_file() && file_size > total as u64 {
            total / TAIL_SHARE_DIVISOR
        } else {
            0
        };
        ByteBudget {
            head: (total - tail) as u64,
            tail: tail as u64,
        }
    }
}

pub(super) fn read_file(
    path: &Path,
    range: ReadRange,
    views: FileViews<'_>,
    limits: &Limits,
    seen: &SeenFiles,
) -> io::Result<String> {
    let file = open_to_read(path)?;
    let size = file.metadata()?.len();
    // The version is taken first, so that a change during the read counts as one that the agent
    // has not seen.
    let version = FileVersion::read(&file)?;
    seen.record(path, version, SeenExtent::Part);

    let mut reader = views.reader(path, &file)?;
    if is_binary(&mut reader)? {
        return Ok(format!(
            "[{} is a binary file of {size} bytes, and is not shown]",
            path.display()
        ));
    }

    // Lines are counted from zero, as the `offset` argument counts them.
    let first_line = range.skipped_lines.unwrap_or(0);
    let mut skipped_bytes = 0;
    for line_count in 0..first_line {
        let length = reader.skip_until(b'\n')?;
        skipped_bytes += length;
        if length == 0 {
            return Ok(format!("[the file has only {line_count} lines]"));
        }
    }

    let budget = range.budget(size, limits);
    let end_line = first_line.saturating_add(range.max_lines.unwrap_or(u64::MAX));
    let mut bytes = Vec::new();
    let mut next_line = first_line;
    let mut head = (&mut reader).take(budget.head);
    while next_line < end_line && head.read_until(b'\n', &mut bytes)? > 0 {
        if bytes.ends_with(b"\n") {
            next_line += 1;
        }
    }
    let mut text = decode_with_note(&bytes);

    let is_at_end = reader.fill_buf()?.is_empty();
    if is_at_end && first_line == 0 {
        seen.record(path, version, SeenExtent::Whole);
    }
    if is_at_end || next_line >= end_line {
        return Ok(text);
    }

    text += &cut_note((skipped_bytes + bytes.len()) as u64, size, next_line);
    if budget.tail > 0 {
        text += &String::from_utf8_lossy(&views.tail(path, &file, size, budget.tail)?);
    }
    Ok(text)
}

/// Judges a file as git does: by a NUL near its start.
pub(super) fn is_binary(reader: &mut impl BufRead) -> io::Result<bool> {
    Ok(reader.fill_buf()?.contains(&0))
}

/// Decodes `bytes` as UTF-8, and adds a warning if they are in another encoding.
fn decode_with_note(bytes: &[u8]) -> String {
    let mut text = String::from_utf8_lossy(bytes).into_owned();
    // A character that is only cut short has no `error_len`.
    if str::from_utf8(bytes).is_err_and(|error| error.error_len().is_some()) {
        text += NOT_UTF8_NOTE;
    }
    text
}

fn cut_note(position: u64, size: u64, next_line: u64) -> String {
    let line_number = next_line + 1;
    format!(
        "\n[... cut at byte {position} of {size}, in line {line_number}; read on with offset \
         {next_line} ...]\n"
    )
}

/// Reads a whole regular file, and fails if it is larger than `max_mb` MiB. `path` must have no
/// links in it.
pub fn read_whole_file(path: &Path, max_mb: u64) -> io::Result<Vec<u8>> {
    read_to_end_within(&open_to_read(path)?, max_mb)
}

pub(super) fn read_to_end_within(file: &File, max_mb: u64) -> io::Result<Vec<u8>> {
    let max_bytes = max_mb << 20;
    let mut bytes = Vec::new();
    file.take(max_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        return Err(io::Error::other(format!(
            "it is larger than {max_mb} MiB ([limits] message_mb)"
        )));
    }
    Ok(bytes)
}
