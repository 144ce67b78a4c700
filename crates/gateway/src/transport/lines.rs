//! Splits a stream into lines, in bounded memory.

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

const MAX_BUFFER_BYTES: usize = 64 << 10;

pub enum Line {
    /// A line without its ending or other trailing white space. It is never blank.
    Whole(Vec<u8>),
    /// A line has passed the limit. This is reported at once, and the rest of the line is skipped.
    TooLong,
}

/// Reads lines of a limited length.
pub struct Lines<R> {
    reader: BufReader<R>,
    max_line_bytes: usize,
    /// The part of the current line that has been read so far.
    partial_line: Vec<u8>,
    /// Whether the current line has been reported as too long.
    is_skipping: bool,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R, max_line_bytes: usize) -> Self {
        Self {
            reader: BufReader::with_capacity(max_line_bytes.min(MAX_BUFFER_BYTES), reader),
            max_line_bytes,
            partial_line: Vec::new(),
            is_skipping: false,
        }
    }

    /// Returns `None` at the end of the input. A read error counts as the end.
    ///
    /// Cancelling this future loses no input.
    pub async fn next(&mut self) -> Option<Line> {
        loop {
            let buffered = self.reader.fill_buf().await.unwrap_or_default();
            if buffered.is_empty() {
                // The last line needs no ending.
                return self.take_line();
            }

            let newline = memchr::memchr(b'\n', buffered);
            let ends_line = newline.is_some();
            let part = &buffered[..newline.unwrap_or(buffered.len())];
            let consumed = part.len() + usize::from(ends_line);

            if self.is_skipping {
                self.reader.consume(consumed);
                self.is_skipping = !ends_line;
                continue;
            }
            if self.partial_line.len() + part.len() > self.max_line_bytes {
                self.reader.consume(consumed);
                self.is_skipping = !ends_line;
                self.partial_line = Vec::new();
                return Some(Line::TooLong);
            }

            self.partial_line.extend_from_slice(part);
            self.reader.consume(consumed);
            if ends_line && let Some(line) = self.take_line() {
                return Some(line);
            }
        }
    }

    /// Ends the current line. Returns `None` if it is blank.
    fn take_line(&mut self) -> Option<Line> {
        let mut line = std::mem::take(&mut self.partial_line);
        line.truncate(line.trim_ascii_end().len());
        if line.is_empty() {
            return None;
        }
        Some(Line::Whole(line))
    }
}
