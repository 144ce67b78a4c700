//! One strict pass over JSON text that builds no values.
//!
//! The scan finds where the members of the outer objects lie, and whether any object repeats a key.
//! Parsers disagree on which copy of a key wins, so a repeated key could be checked one way and run
//! another.
//!
//! Every message passes through here, so measure any change.

use std::borrow::Cow;
use std::ops::Range;

use super::simd::{BLOCK_BYTES, has_control_bytes, quotes_and_backslashes};

/// The depth of a member of the outermost object or array.
pub const OUTER_DEPTH: u8 = 1;
/// The depth of a member of an object that lies directly inside the outermost object.
pub const INNER_DEPTH: u8 = 2;

/// Initial capacities, which are enough for a typical message.
const TYPICAL_OPEN_KEYS: usize = 16;
const TYPICAL_MEMBERS: usize = 12;
/// In a string shorter than this, such as a key, a plain loop is faster than a library search.
const SHORT_STRING_BYTES: usize = 16;

/// The length of an escape such as `\n`.
const SHORT_ESCAPE_BYTES: usize = 2;
/// The length of an escape such as `\u00e9`.
const UNICODE_ESCAPE_BYTES: usize = 6;

/// Why text was not accepted as JSON.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MalformedJson {
    #[error("it is not valid JSON at byte {0}")]
    Syntax(usize),
    #[error("it is not UTF-8")]
    Encoding,
    #[error("it is nested more than {0} deep ([limits] message_depth)")]
    TooDeep(usize),
    #[error("its two outer levels have more than {0} members")]
    TooWide(usize),
}

/// Where a member of an object, or an item of the outermost array, lies in the text.
#[derive(Clone, Debug)]
pub struct MemberSpan {
    /// [`OUTER_DEPTH`] or [`INNER_DEPTH`].
    pub depth: u8,
    /// The key with its quotes. It is empty for an item of an array.
    pub key: Range<usize>,
    pub value: Range<usize>,
}

/// What a scan found.
#[derive(Default)]
pub struct Outline {
    /// The members in the order in which they end, so an inner one comes before the one that holds
    /// it.
    pub members: Vec<MemberSpan>,
    /// A key that some object, at any depth, has twice.
    pub repeated_key: Option<String>,
    /// Whether there is a tab or a line break between tokens.
    pub has_control_bytes: bool,
}

/// Scans text that has already passed [`bounded_outline`], and so needs no limits.
pub fn outline(text: &str) -> Result<Outline, MalformedJson> {
    bounded_outline(text, usize::MAX, usize::MAX)
}

/// Scans untrusted text, which must be exactly one JSON value.
///
/// `max_depth` bounds the recursion, and `max_members` the size of the outline.
pub fn bounded_outline(
    text: &str,
    max_depth: usize,
    max_members: usize,
) -> Result<Outline, MalformedJson> {
    let mut scanner = Scanner {
        text,
        position: 0,
        max_depth,
        max_members,
        open_keys: Vec::with_capacity(TYPICAL_OPEN_KEYS),
        outline: Outline {
            members: Vec::with_capacity(TYPICAL_MEMBERS),
            repeated_key: None,
            has_control_bytes: has_control_bytes(text.as_bytes()),
        },
    };

    scanner.value(0, Recording::On)?;
    if scanner.peek_token().is_some() {
        return Err(scanner.syntax_error());
    }
    Ok(scanner.outline)
}

/// Returns the offset just past the string that opens at `start`, if that string is well formed.
pub fn end_of_string(text: &str, start: usize) -> Option<usize> {
    let mut scanner = Scanner {
        text,
        position: start,
        max_depth: 0,
        max_members: 0,
        open_keys: Vec::new(),
        outline: Outline::default(),
    };
    scanner.string().ok()?;
    Some(scanner.position)
}

/// Whether a JSON value that starts with `first` is a string or a number.
#[inline]
pub fn starts_string_or_number(first: char) -> bool {
    first == '"' || first == '-' || first.is_ascii_digit()
}

/// Decodes a JSON string that is given with its quotes.
///
/// A string with half a surrogate pair cannot be decoded, so its escapes stay as they are written.
pub fn unquote(quoted: &str) -> Cow<'_, str> {
    let closing_quote = quoted.len().saturating_sub(1);
    let inner = quoted.get(1..closing_quote).unwrap_or_default();

    let has_escape = if inner.len() < SHORT_STRING_BYTES {
        inner.bytes().any(|byte| byte == b'\\')
    } else {
        inner.contains('\\')
    };
    if has_escape && let Ok(decoded) = serde_json::from_str(quoted) {
        return Cow::Owned(decoded);
    }
    Cow::Borrowed(inner)
}

/// Whether the members of an object go into the outline.
#[derive(Clone, Copy, PartialEq)]
enum Recording {
    Off,
    On,
}

/// A recursive-descent parser. Each method that is named for a part of JSON's grammar consumes one
/// such part.
struct Scanner<'a> {
    text: &'a str,
    /// The offset of the next byte to read.
    position: usize,
    max_depth: usize,
    max_members: usize,
    /// The keys so far of every object that is open, those of the outermost first.
    open_keys: Vec<Cow<'a, str>>,
    outline: Outline,
}

impl Scanner<'_> {
    fn syntax_error(&self) -> MalformedJson {
        MalformedJson::Syntax(self.position)
    }

    fn record(&mut self, member: MemberSpan) -> Result<(), MalformedJson> {
        self.outline.members.push(member);
        if self.outline.members.len() > self.max_members {
            return Err(MalformedJson::TooWide(self.max_members));
        }
        Ok(())
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.position).copied()
    }

    /// Consumes the next byte if it is wanted, and returns whether it was.
    fn take_if(&mut self, is_wanted: impl Fn(u8) -> bool) -> bool {
        let is_taken = self.peek().is_some_and(is_wanted);
        self.position += usize::from(is_taken);
        is_taken
    }

    /// Skips white space, and returns the first byte of the next token.
    fn peek_token(&mut self) -> Option<u8> {
        while self.take_if(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r')) {}
        self.peek()
    }

    /// Skips white space, and consumes the next byte if it is `wanted`. Returns whether it was.
    fn take_token(&mut self, wanted: u8) -> bool {
        self.peek_token();
        self.take_if(|byte| byte == wanted)
    }

    /// Consumes a value that lies inside `depth` objects and arrays, and returns where it lies.
    fn value(&mut self, depth: usize, recording: Recording) -> Result<Range<usize>, MalformedJson> {
        let first = self.peek_token();
        let start = self.position;
        match first {
            Some(b'"') => self.string()?,
            Some(b'{' | b'[') if depth == self.max_depth => {
                return Err(MalformedJson::TooDeep(depth));
            }
            Some(b'{') => {
                let is_too_deep_to_record = depth >= usize::from(INNER_DEPTH);
                let recording = if is_too_deep_to_record {
                    Recording::Off
                } else {
                    recording
                };
                self.object(depth + 1, recording)?;
            }
            Some(b'[') => self.array(depth + 1)?,
            Some(b'-' | b'0'..=b'9') => self.number()?,
            _ => self.literal()?,
        }
        Ok(start..self.position)
    }

    /// Consumes an object whose members have this `depth`.
    fn object(&mut self, depth: usize, recording: Recording) -> Result<(), MalformedJson> {
        // Step over the opening brace.
        self.position += 1;
        let first_key = self.open_keys.len();

        let mut has_more = !self.take_token(b'}');
        while has_more {
            if self.peek_token() != Some(b'"') {
                return Err(self.syntax_error());
            }
            let key = self.value(depth, Recording::Off)?;
            self.open_keys.push(unquote(&self.text[key.clone()]));

            if !self.take_token(b':') {
                return Err(self.syntax_error());
            }
            let value = self.value(depth, recording)?;
            if recording == Recording::On {
                let depth = depth as u8;
                self.record(MemberSpan { depth, key, value })?;
            }
            has_more = self.comma_or_close(b'}')?;
        }

        // Sorting puts the copies of a repeated key side by side.
        let keys = &mut self.open_keys[first_key..];
        keys.sort_unstable();
        if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
            self.outline.repeated_key = Some(pair[0].to_string());
        }
        self.open_keys.truncate(first_key);
        Ok(())
    }

    /// Consumes an array whose items have this `depth`. Only the outermost array's are recorded.
    fn array(&mut self, depth: usize) -> Result<(), MalformedJson> {
        // Step over the opening bracket.
        self.position += 1;

        let mut has_more = !self.take_token(b']');
        while has_more {
            let value = self.value(depth, Recording::Off)?;
            if depth == usize::from(OUTER_DEPTH) {
                self.record(MemberSpan {
                    depth: OUTER_DEPTH,
                    key: 0..0,
                    value,
                })?;
            }
            has_more = self.comma_or_close(b']')?;
        }
        Ok(())
    }

    /// Consumes what follows a member. Returns true for a comma, and false for `close`.
    fn comma_or_close(&mut self, close: u8) -> Result<bool, MalformedJson> {
        if self.take_token(b',') {
            Ok(true)
        } else if self.take_token(close) {
            Ok(false)
        } else {
            Err(self.syntax_error())
        }
    }

    /// Consumes a string. Only its quotes and backslashes are visited, a block at a time.
    fn string(&mut self) -> Result<(), MalformedJson> {
        let bytes = self.text.as_bytes();
        let start = self.position;
        // Step over the opening quote.
        self.position += 1;

        let mut block_start = self.position;
        let mut unvisited = quotes_and_backslashes(bytes, block_start);
        loop {
            while unvisited == 0 {
                block_start += BLOCK_BYTES;
                if block_start >= bytes.len() {
                    return Err(MalformedJson::Syntax(bytes.len()));
                }
                unvisited = quotes_and_backslashes(bytes, block_start);
            }

            // Take the lowest bit that is set, and clear it.
            let offset = block_start + unvisited.trailing_zeros() as usize;
            unvisited &= unvisited - 1;
            if offset < self.position {
                // This is the second byte of `\"` or `\\`, which has been consumed already.
                continue;
            }

            self.position = offset;
            let escape_bytes = match bytes[offset..] {
                [b'"', ..] => break,
                // What is not a quote is a backslash, so the first byte needs no test.
                [
                    _,
                    b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                    ..,
                ] => SHORT_ESCAPE_BYTES,
                [_, b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => {
                    UNICODE_ESCAPE_BYTES
                }
                _ => return Err(self.syntax_error()),
            };
            self.position += escape_bytes;
        }
        // Step over the closing quote.
        self.position += 1;

        // Most texts have no control byte at all, and then no string needs searching for one.
        if self.outline.has_control_bytes && has_control_bytes(&bytes[start..self.position]) {
            return Err(MalformedJson::Syntax(start));
        }
        Ok(())
    }

    #[inline]
    fn literal(&mut self) -> Result<(), MalformedJson> {
        let rest = &self.text[self.position..];
        for literal in ["true", "false", "null"] {
            if rest.starts_with(literal) {
                self.position += literal.len();
                return Ok(());
            }
        }
        Err(self.syntax_error())
    }

    fn number(&mut self) -> Result<(), MalformedJson> {
        self.take_if(|byte| byte == b'-');
        // A leading zero is the whole of the integer part.
        if !self.take_if(|byte| byte == b'0') {
            self.digits()?;
        }
        if self.take_if(|byte| byte == b'.') {
            self.digits()?;
        }
        if self.take_if(|byte| matches!(byte, b'e' | b'E')) {
            self.take_if(|byte| matches!(byte, b'+' | b'-'));
            self.digits()?;
        }
        Ok(())
    }

    /// Consumes one digit or more.
    fn digits(&mut self) -> Result<(), MalformedJson> {
        let start = self.position;
        while self.take_if(|byte| byte.is_ascii_digit()) {}
        if self.position == start {
            return Err(self.syntax_error());
        }
        Ok(())
    }
}
