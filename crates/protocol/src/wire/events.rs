//! A parser of server-sent events (WHATWG HTML, section 9.2) that works in bounded memory.
//!
//! The events that it finds do not depend on how the stream is divided into chunks.

use std::mem;
use std::time::Duration;

use memchr::{memchr, memchr2};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Room for a field's name on a line whose value is at the limit.
const FIELD_NAME_BYTES: usize = 16;

/// One complete server-sent event.
#[derive(Debug, PartialEq)]
pub struct SseEvent {
    /// The event's type. It is empty for the default, `message`.
    pub kind: String,
    pub data: Vec<u8>,
}

/// The error for an event that is larger than the parser's limit.
#[derive(Debug, PartialEq)]
pub struct EventTooLong;

/// The state of one event stream.
#[derive(Default)]
pub struct SseParser {
    max_event_bytes: usize,
    /// The part of the current line that has arrived.
    line: Vec<u8>,
    /// The type of the event that is being read.
    kind: String,
    /// The data of the event that is being read, once it has a `data` field.
    data: Option<Vec<u8>>,
    /// The latest `id` field, even if its event is not complete.
    id: Option<Vec<u8>>,
    /// Only the first line may start with a byte order mark.
    is_past_first_line: bool,
    /// Whether the last line ended in CR, so that an LF next is part of the same line ending.
    follows_carriage_return: bool,
    /// The id of the last complete event, from which a broken stream can be resumed.
    pub last_id: Option<Vec<u8>>,
    /// How long the server wants a client to wait before it resumes.
    pub retry: Option<Duration>,
}

impl SseParser {
    pub fn new(max_event_bytes: usize) -> Self {
        Self {
            max_event_bytes,
            ..Self::default()
        }
    }

    /// Forgets an event that was cut off, ready for the stream that resumes this one.
    pub fn resume(&mut self) {
        *self = Self {
            id: self.last_id.clone(),
            last_id: self.last_id.take(),
            retry: self.retry,
            ..Self::new(self.max_event_bytes)
        };
    }

    /// Takes bytes from the front of `bytes` until an event is complete, or none are left.
    pub fn read(&mut self, bytes: &mut &[u8]) -> Result<Option<SseEvent>, EventTooLong> {
        while !bytes.is_empty() {
            if self.follows_carriage_return {
                self.follows_carriage_return = false;
                *bytes = bytes.strip_prefix(b"\n").unwrap_or(bytes);
            }

            let Some(line_end) = memchr2(b'\r', b'\n', bytes) else {
                self.extend_line(bytes)?;
                *bytes = &[];
                break;
            };
            self.extend_line(&bytes[..line_end])?;
            self.follows_carriage_return = bytes[line_end] == b'\r';
            *bytes = &bytes[line_end + 1..];

            if let Some(event) = self.finish_line() {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn extend_line(&mut self, part: &[u8]) -> Result<(), EventTooLong> {
        let data_bytes = self.data.as_ref().map_or(0, Vec::len);
        if self.line.len() + part.len() + data_bytes > self.max_event_bytes + FIELD_NAME_BYTES {
            return Err(EventTooLong);
        }
        self.line.extend_from_slice(part);
        Ok(())
    }

    /// Interprets the current line. Returns an event if the line is the blank one that ends it.
    fn finish_line(&mut self) -> Option<SseEvent> {
        let mut line = mem::take(&mut self.line);
        if !self.is_past_first_line && line.starts_with(BYTE_ORDER_MARK) {
            line.drain(..BYTE_ORDER_MARK.len());
        }
        self.is_past_first_line = true;

        if line.is_empty() {
            return self.finish_event();
        }
        self.set_field(line);
        None
    }

    /// Ends the current event. One that has no data still sets the last id, but is not returned.
    fn finish_event(&mut self) -> Option<SseEvent> {
        self.last_id = self.id.clone().filter(|id| !id.is_empty());
        let kind = mem::take(&mut self.kind);
        let data = self.data.take()?;
        Some(SseEvent { kind, data })
    }

    /// Takes a line of the form `name: value`. Comments and unknown fields are ignored.
    fn set_field(&mut self, mut line: Vec<u8>) {
        let (name, value) = split_field(&line);
        match name {
            b"data" => match &mut self.data {
                Some(data) => {
                    data.reserve(1 + value.len());
                    data.push(b'\n');
                    data.extend_from_slice(value);
                }
                None => {
                    // Most events have one data line, so its buffer is reused.
                    let value_start = line.len() - value.len();
                    line.drain(..value_start);
                    self.data = Some(line);
                }
            },
            b"event" => self.kind = String::from_utf8_lossy(value).into(),
            b"id" => self.id = Some(value.into()),
            b"retry" => {
                if let Ok(millis) = String::from_utf8_lossy(value).parse() {
                    self.retry = Some(Duration::from_millis(millis));
                }
            }
            _ => {}
        }
    }
}

/// Splits a line into a field's name and its value. One space after the colon belongs to neither.
fn split_field(line: &[u8]) -> (&[u8], &[u8]) {
    let Some(colon) = memchr(b':', line) else {
        return (line, &[]);
    };
    let value = &line[colon + 1..];
    (&line[..colon], value.strip_prefix(b" ").unwrap_or(value))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read_all(
        events: &mut SseParser,
        chunks: &[&[u8]],
    ) -> Result<Vec<(String, String)>, EventTooLong> {
        let mut found = Vec::new();
        for mut chunk in chunks.iter().copied() {
            while let Some(SseEvent { kind, data }) = events.read(&mut chunk)? {
                found.push((kind, String::from_utf8(data).unwrap()));
            }
        }
        Ok(found)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_line_ending_and_any_chunking_give_the_same_events(ending in "\r|\n|\r\n", size in 1..40usize) {
            let stream = "\u{feff}data:é\n\n: hi\n\nevent: endpoint\nid: 7\nretry: 5\ndata:  a\ndata\ndata: b\n\nid: 8\ndata: cut";
            let stream = stream.replace('\n', &ending);
            let mut events = SseParser::new(100);
            let found = read_all(&mut events, &stream.as_bytes().chunks(size).collect::<Vec<_>>()).unwrap();
            prop_assert_eq!(found, [("".into(), "é".into()), ("endpoint".into(), " a\n\nb".into())]);
            prop_assert_eq!((events.last_id, events.retry), (Some(b"7".into()), Some(Duration::from_millis(5))));
        }
    }

    #[test]
    fn an_event_past_the_limit_is_refused_however_it_is_split_into_lines() {
        assert_eq!(
            read_all(&mut SseParser::new(100), &[&[b'x'; 200]]),
            Err(EventTooLong)
        );
        assert_eq!(
            read_all(&mut SseParser::new(100), &[&b"data\n".repeat(200)]),
            Err(EventTooLong)
        );
    }
}
