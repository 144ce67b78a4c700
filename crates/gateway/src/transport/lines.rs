//! Splits a stream into lines, in bounded memory.

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

pub enum Line {
    /// Without its line ending. Never blank.
    Whole(Vec<u8>),
    /// Reported as soon as it passes the limit; the rest of it is skipped.
    TooLong,
}

pub struct Lines<R> {
    reader: BufReader<R>,
    limit: usize,
    line: Vec<u8>,
    skipping: bool,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R, limit: usize) -> Self {
        Self {
            reader: BufReader::with_capacity(limit.min(64 * 1024), reader),
            limit,
            line: Vec::new(),
            skipping: false,
        }
    }

    /// `None` at the end of input, which a read error also is. Cancelling loses nothing.
    pub async fn next(&mut self) -> Option<Line> {
        loop {
            let bytes = self.reader.fill_buf().await.unwrap_or_default();
            let at_end = bytes.is_empty();
            let newline = memchr::memchr(b'\n', bytes);
            let part = &bytes[..newline.unwrap_or(bytes.len())];
            let overflows = !self.skipping && self.line.len() + part.len() > self.limit;
            if !self.skipping && !overflows {
                self.line.extend_from_slice(part);
            }
            let used = part.len() + usize::from(newline.is_some());
            self.reader.consume(used);
            self.skipping = (self.skipping || overflows) && newline.is_none();
            if overflows {
                self.line = Vec::new();
                return Some(Line::TooLong);
            }
            if newline.is_some() || at_end {
                let mut line = std::mem::take(&mut self.line);
                line.truncate(line.trim_ascii_end().len());
                if !line.is_empty() {
                    return Some(Line::Whole(line));
                }
            }
            if at_end {
                return None;
            }
        }
    }
}
