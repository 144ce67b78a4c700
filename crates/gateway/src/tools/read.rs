//! `read_file`.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use ravenclaws_protocol::Limits;
use ravenclaws_store::{Extent, SeenFiles, Version};

use super::beneath::open_to_read;

const NOT_UTF8: &str = "\n[the file is not UTF-8, and \u{fffd} stands for the other bytes; edit_file keeps them, and write_file does not]\n";

/// As git judges it: by a NUL near the start.
pub fn is_binary(reader: &mut impl BufRead) -> io::Result<bool> {
    Ok(reader.fill_buf()?.contains(&0))
}

pub fn read_file(
    path: &Path,
    offset: Option<u64>,
    limit: Option<u64>,
    max_bytes: Option<usize>,
    limits: &Limits,
    seen: &SeenFiles,
) -> io::Result<String> {
    let file = open_to_read(path)?;
    let size = file.metadata()?.len();
    // Taken first, so that a change during the read counts as one that the agent has not seen.
    let version = Version::of(&file)?;
    seen.record(path, version, Extent::Part);
    let mut reader = BufReader::new(file);
    if is_binary(&mut reader)? {
        return Ok(format!(
            "[{} is a binary file of {size} bytes, and is not shown]",
            path.display()
        ));
    }
    let mut line = 0;
    while line < offset.unwrap_or(0) {
        if reader.skip_until(b'\n')? == 0 {
            return Ok(format!("[the file has only {line} lines]"));
        }
        line += 1;
    }
    let mut budget = max_bytes.unwrap_or(usize::MAX).min(limits.output_bytes());
    let is_plain_read = offset.is_none() && limit.is_none() && max_bytes.is_none();
    let tail_bytes = if is_plain_read && size > budget as u64 {
        budget / 4
    } else {
        0
    };
    budget -= tail_bytes;

    let (mut bytes, last_line) = (Vec::new(), line.saturating_add(limit.unwrap_or(u64::MAX)));
    let mut limited = (&mut reader).take(budget as u64);
    while line < last_line && limited.read_until(b'\n', &mut bytes)? > 0 {
        line += u64::from(bytes.ends_with(b"\n"));
    }
    let mut text = String::from_utf8_lossy(&bytes).into_owned();
    // A character that is only cut short has no `error_len`.
    if str::from_utf8(&bytes).is_err_and(|error| error.error_len().is_some()) {
        text += NOT_UTF8;
    }
    let is_at_end = reader.fill_buf()?.is_empty();
    if is_at_end && offset.unwrap_or(0) == 0 {
        seen.record(path, version, Extent::Whole);
    }
    if line < last_line && !is_at_end {
        let at = reader.stream_position()?;
        text += &format!(
            "\n[... cut at byte {at} of {size}, in line {}; read on with offset {line} ...]\n",
            line + 1
        );
        if tail_bytes > 0 {
            bytes.clear();
            reader.seek(SeekFrom::Start(size - tail_bytes as u64))?;
            reader.take(tail_bytes as u64).read_to_end(&mut bytes)?;
            text += &String::from_utf8_lossy(&bytes);
        }
    }
    Ok(text)
}
