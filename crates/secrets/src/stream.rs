//! Screens text that arrives in pieces, so that no cut between two pieces lets a secret through.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use crate::Screen;
use crate::find::merged;
use crate::history::{GitOutput, HistoryReader};
use crate::private_keys::KeyReader;

/// A longer line is passed on before its end.
const MAX_LINE_BYTES: usize = 64 << 10;
/// How much of such a line is kept after that, since it may hold the name of a secret.
const CONTEXT_BYTES: usize = 256;
const READ_BYTES: usize = 8 << 10;

/// Holds back the last line until it is complete, or is asked for.
pub struct ScreenedStream {
    screen: Arc<Screen>,
    line: Vec<u8>,
    /// How much of `line` has been passed on.
    passed: usize,
    keys: KeyReader,
    history: Option<HistoryReader>,
}

impl ScreenedStream {
    /// With `git`, the stream is a command's output, which may show old versions of files.
    pub fn new(screen: Arc<Screen>, git: Option<GitOutput>) -> Self {
        Self {
            screen,
            line: Vec::new(),
            passed: 0,
            keys: KeyReader::default(),
            history: git.map(HistoryReader::new),
        }
    }

    /// Takes `bytes`, and returns what can be shown.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        let Some(last_newline) = memchr::memrchr(b'\n', bytes) else {
            self.line.extend(bytes);
            return self.pass_if_long();
        };
        let (complete, rest) = bytes.split_at(last_newline + 1);
        self.line.extend(complete);
        let output = self.finish();
        self.line.extend(rest);
        output
    }

    fn pass_if_long(&mut self) -> Vec<u8> {
        if self.line.len() <= MAX_LINE_BYTES {
            return Vec::new();
        }
        let mut output = self.pass_settled();
        if self.line.len() - self.passed > MAX_LINE_BYTES {
            output.extend(self.finish());
        }
        let dropped = self.passed.saturating_sub(CONTEXT_BYTES);
        self.line.drain(..dropped);
        self.passed -= dropped;
        output
    }

    /// Returns as much of an incomplete line as no further text could make a secret.
    pub fn pass_settled(&mut self) -> Vec<u8> {
        let mut output = Vec::new();
        let mut keys = self.keys;
        let mut secrets = self.screen.find(&self.line, &mut keys);
        let is_in_secret_file = self
            .history
            .as_ref()
            .is_some_and(|history| history.may_hide(&self.line));
        if is_in_secret_file || keys != KeyReader::Outside || self.keys != KeyReader::Outside {
            return output;
        }

        secrets = merged(secrets);
        let mut end = self.screen.start_of_unfinished(&self.line);
        if let Some(cut) = secrets.iter().find(|secret| secret.span.contains(&end)) {
            end = cut.span.start;
        }
        if end > self.passed {
            secrets.retain(|secret| secret.span.end <= end);
            self.screen
                .replace(&self.line[..end], self.passed, &secrets, &mut output);
            self.passed = end;
        }
        output
    }

    /// Returns all that is held back. Call this at the end of the stream.
    pub fn finish(&mut self) -> Vec<u8> {
        let mut secrets = self.screen.find(&self.line, &mut self.keys);
        if let Some(history) = &mut self.history {
            secrets.extend(history.find(&self.line));
        }
        let mut output = Vec::with_capacity(self.line.len());
        self.screen
            .replace(&self.line, self.passed, &merged(secrets), &mut output);
        self.line.clear();
        self.passed = 0;
        output
    }
}

/// Reads from `source` through a screen.
pub struct ScreenedReader<R> {
    source: R,
    stream: ScreenedStream,
    ready: io::Cursor<Vec<u8>>,
    has_ended: bool,
}

impl<R: Read> ScreenedReader<R> {
    pub fn new(source: R, screen: Arc<Screen>) -> Self {
        Self {
            source,
            stream: ScreenedStream::new(screen, None),
            ready: io::Cursor::default(),
            has_ended: false,
        }
    }
}

impl<R: Read> BufRead for ScreenedReader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while !self.has_ended && self.ready.fill_buf()?.is_empty() {
            let mut bytes = [0; READ_BYTES];
            let count = self.source.read(&mut bytes)?;
            self.has_ended = count == 0;
            let screened = if self.has_ended {
                self.stream.finish()
            } else {
                self.stream.push(&bytes[..count])
            };
            self.ready = io::Cursor::new(screened);
        }
        self.ready.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        self.ready.consume(count);
    }
}

impl<R: Read> Read for ScreenedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.ready.read(buffer)
    }
}
