//! Server-sent events (WHATWG HTML, section 9.2), read in bounded memory.

use std::time::Duration;

const BOM: &[u8] = "\u{feff}".as_bytes();
/// Room for a field's name on a line whose value is at the limit.
const NAME_BYTES: usize = 16;

#[derive(Debug, PartialEq)]
pub struct Event {
    /// Empty for the default, `message`.
    pub kind: String,
    pub data: Vec<u8>,
}

#[derive(Debug, PartialEq)]
pub struct TooLong;

#[derive(Default)]
pub struct Events {
    limit: usize,
    line: Vec<u8>,
    kind: String,
    data: Option<Vec<u8>>,
    id: Option<Vec<u8>>,
    has_begun: bool,
    follows_return: bool,
    /// The id of the last whole event, from which a broken stream can be resumed.
    pub last_id: Option<Vec<u8>>,
    /// How long the server wants a client to wait before it resumes.
    pub retry: Option<Duration>,
}

impl Events {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    /// Forgets an event that was cut off, ready for the stream that resumes this one.
    pub fn resume(&mut self) {
        *self = Self {
            id: self.last_id.clone(),
            last_id: self.last_id.take(),
            retry: self.retry,
            ..Self::new(self.limit)
        };
    }

    /// Takes bytes from the front of `bytes` until an event is whole, or none are left.
    pub fn read(&mut self, bytes: &mut &[u8]) -> Result<Option<Event>, TooLong> {
        while !bytes.is_empty() {
            if std::mem::take(&mut self.follows_return) {
                *bytes = bytes.strip_prefix(b"\n").unwrap_or(bytes);
            }
            let end = memchr::memchr2(b'\r', b'\n', bytes);
            let (part, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
            if self.line.len() + part.len() + self.data.as_ref().map_or(0, Vec::len)
                > self.limit + NAME_BYTES
            {
                return Err(TooLong);
            }
            self.line.extend_from_slice(part);
            self.follows_return = rest.starts_with(b"\r");
            *bytes = rest.get(1..).unwrap_or_default();
            if let Some(event) = end.and_then(|_| self.end_line()) {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn end_line(&mut self) -> Option<Event> {
        let mut line = std::mem::take(&mut self.line);
        if !std::mem::replace(&mut self.has_begun, true) && line.starts_with(BOM) {
            line.drain(..BOM.len());
        }
        if line.is_empty() {
            self.last_id = self.id.clone().filter(|id| !id.is_empty());
            let kind = std::mem::take(&mut self.kind);
            return self.data.take().map(|data| Event { kind, data });
        }
        let colon = memchr::memchr(b':', &line).unwrap_or(line.len());
        let start = (colon + 1 + usize::from(line.get(colon + 1) == Some(&b' '))).min(line.len());
        let value = &line[start..];
        match (&line[..colon], &mut self.data) {
            (b"data", Some(data)) => data.extend([b"\n", value].concat()),
            (b"data", None) => {
                line.drain(..start);
                self.data = Some(line);
            }
            (b"event", _) => self.kind = String::from_utf8_lossy(value).into(),
            (b"id", _) => self.id = Some(value.into()),
            (b"retry", _) => {
                self.retry = String::from_utf8_lossy(value)
                    .parse()
                    .ok()
                    .map(Duration::from_millis)
                    .or(self.retry)
            }
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn all(events: &mut Events, chunks: &[&[u8]]) -> Result<Vec<(String, String)>, TooLong> {
        let mut found = Vec::new();
        for mut chunk in chunks.iter().copied() {
            while let Some(Event { kind, data }) = events.read(&mut chunk)? {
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
            let (stream, mut events) = (stream.replace('\n', &ending), Events::new(100));
            let found = all(&mut events, &stream.as_bytes().chunks(size).collect::<Vec<_>>()).unwrap();
            prop_assert_eq!(found, [("".into(), "é".into()), ("endpoint".into(), " a\n\nb".into())]);
            prop_assert_eq!((events.last_id, events.retry), (Some(b"7".into()), Some(Duration::from_millis(5))));
        }
    }

    #[test]
    fn an_event_past_the_limit_is_refused_however_it_is_split_into_lines() {
        assert_eq!(all(&mut Events::new(100), &[&[b'x'; 200]]), Err(TooLong));
        assert_eq!(
            all(&mut Events::new(100), &[&b"data\n".repeat(200)]),
            Err(TooLong)
        );
    }
}
