//! One strict pass over JSON text that builds no values.
//!
//! It finds where the members of the outer objects lie, and whether any object repeats a key:
//! parsers disagree on which copy wins, so a repeated key could be checked one way and run another.

use std::borrow::Cow;
use std::ops::Range;

use wide::u8x16;

const BLOCK: usize = 64;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("it is not valid JSON at byte {0}")]
    Syntax(usize),
    #[error("it is not UTF-8")]
    Encoding,
    #[error("it is nested more than {0} deep ([limits] message_depth)")]
    TooDeep(usize),
    #[error("its two outer levels have more than {0} members")]
    TooWide(usize),
}

/// A member of the outermost object or array (depth 1), or of an object directly inside that (depth 2).
#[derive(Clone, Debug)]
pub struct Member {
    pub depth: u8,
    /// With its quotes; empty in an array.
    pub key: Range<usize>,
    pub value: Range<usize>,
}

#[derive(Default)]
pub struct Outline {
    /// In the order in which they end: an inner member comes before the one that holds it.
    pub members: Vec<Member>,
    pub repeated_key: Option<String>,
    pub has_control_bytes: bool,
}

/// The text of a JSON string, given with its quotes. Half a surrogate pair has no text, and stays as written.
pub fn unquote(quoted: &str) -> Cow<'_, str> {
    let inner = quoted
        .get(1..quoted.len().saturating_sub(1))
        .unwrap_or_default();
    // A key is too short for a search to pay.
    let has_escape = if inner.len() < 16 {
        inner.bytes().any(|byte| byte == b'\\')
    } else {
        inner.contains('\\')
    };
    if has_escape {
        serde_json::from_str(quoted).map_or(inner.into(), Cow::Owned)
    } else {
        inner.into()
    }
}

/// Where the string that opens at `start` ends.
pub fn end_of_string(text: &str, start: usize) -> Option<usize> {
    let mut scanner = Scanner {
        text,
        at: start,
        max_depth: 0,
        max_members: 0,
        keys: Vec::new(),
        found: Outline::default(),
    };
    scanner.string().ok().map(|()| scanner.at)
}

/// A bit for each quote and backslash in the block at `start`. Text has too many escapes for a search from each to the next.
#[inline]
fn marks_at(bytes: &[u8], start: usize) -> u64 {
    let Some(block) = bytes[start..].first_chunk::<BLOCK>() else {
        return match bytes.len().checked_sub(BLOCK) {
            Some(last) => marks_at(bytes, last).unbounded_shr((start - last) as u32),
            None => bytes[start..].iter().rev().fold(0, |marks, byte| {
                marks << 1 | u64::from(b"\"\\".contains(byte))
            }),
        };
    };
    block
        .as_chunks::<16>()
        .0
        .iter()
        .rev()
        .map(|lane| u8x16::from_array(*lane))
        .fold(0, |marks, lane| {
            marks << 16
                | u64::from(
                    (lane.simd_eq(u8x16::splat(b'"')) | lane.simd_eq(u8x16::splat(b'\\')))
                        .to_bitmask(),
                )
        })
}

fn has_control_bytes(bytes: &[u8]) -> bool {
    let (lanes, rest) = bytes.as_chunks();
    let least = lanes.iter().fold(u8x16::splat(u8::MAX), |least, lane| {
        least.min(u8x16::from_array(*lane))
    });
    least.as_array().iter().chain(rest).any(|byte| *byte < b' ')
}

/// Of text that has been through [`bounded_outline`].
pub fn outline(text: &str) -> Result<Outline, Malformed> {
    bounded_outline(text, usize::MAX, usize::MAX)
}

pub fn bounded_outline(
    text: &str,
    max_depth: usize,
    max_members: usize,
) -> Result<Outline, Malformed> {
    let mut scanner = Scanner {
        text,
        at: 0,
        max_depth,
        max_members,
        keys: Vec::with_capacity(16),
        found: Outline {
            members: Vec::with_capacity(12),
            repeated_key: None,
            has_control_bytes: has_control_bytes(text.as_bytes()),
        },
    };
    scanner.value(0, true)?;
    match scanner.token() {
        None => Ok(scanner.found),
        Some(_) => Err(scanner.fault()),
    }
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
    max_depth: usize,
    max_members: usize,
    /// The keys of every object that is open.
    keys: Vec<Cow<'a, str>>,
    found: Outline,
}

impl Scanner<'_> {
    fn fault(&self) -> Malformed {
        Malformed::Syntax(self.at)
    }

    fn record(&mut self, member: Member) -> Result<(), Malformed> {
        self.found.members.push(member);
        if self.found.members.len() > self.max_members {
            Err(Malformed::TooWide(self.max_members))
        } else {
            Ok(())
        }
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn take(&mut self, wanted: impl Fn(u8) -> bool) -> bool {
        let found = self.peek().is_some_and(wanted);
        self.at += usize::from(found);
        found
    }

    /// The first byte of the next token.
    fn token(&mut self) -> Option<u8> {
        while self.take(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r')) {}
        self.peek()
    }

    fn take_token(&mut self, wanted: u8) -> bool {
        self.token();
        self.take(|byte| byte == wanted)
    }

    fn value(&mut self, depth: usize, record: bool) -> Result<Range<usize>, Malformed> {
        let first = self.token();
        let start = self.at;
        match first {
            Some(b'"') => self.string()?,
            Some(b'{' | b'[') if depth == self.max_depth => return Err(Malformed::TooDeep(depth)),
            Some(b'{') => self.object(depth + 1, record && depth < 2)?,
            Some(b'[') => self.array(depth + 1)?,
            Some(b'-' | b'0'..=b'9') => self.number()?,
            _ => {
                let word = ["true", "false", "null"]
                    .into_iter()
                    .find(|word| self.text[start..].starts_with(word));
                self.at += word.ok_or(self.fault())?.len();
            }
        }
        Ok(start..self.at)
    }

    fn object(&mut self, depth: usize, record: bool) -> Result<(), Malformed> {
        self.at += 1;
        let outer_keys = self.keys.len();
        let mut more = !self.take_token(b'}');
        while more {
            if self.token() != Some(b'"') {
                return Err(self.fault());
            }
            let key = self.value(depth, false)?;
            self.keys.push(unquote(&self.text[key.clone()]));
            if !self.take_token(b':') {
                return Err(self.fault());
            }
            let value = self.value(depth, record)?;
            if record {
                self.record(Member {
                    depth: depth as u8,
                    key,
                    value,
                })?;
            }
            more = self.separator(b'}')?;
        }
        let keys = &mut self.keys[outer_keys..];
        keys.sort_unstable();
        if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
            self.found.repeated_key = Some(pair[0].to_string());
        }
        self.keys.truncate(outer_keys);
        Ok(())
    }

    fn array(&mut self, depth: usize) -> Result<(), Malformed> {
        self.at += 1;
        let mut more = !self.take_token(b']');
        while more {
            let value = self.value(depth, false)?;
            if depth == 1 {
                self.record(Member {
                    depth: 1,
                    key: 0..0,
                    value,
                })?;
            }
            more = self.separator(b']')?;
        }
        Ok(())
    }

    /// Whether another member follows.
    fn separator(&mut self, close: u8) -> Result<bool, Malformed> {
        if self.take_token(b',') {
            Ok(true)
        } else if self.take_token(close) {
            Ok(false)
        } else {
            Err(self.fault())
        }
    }

    fn string(&mut self) -> Result<(), Malformed> {
        let bytes = self.text.as_bytes();
        let start = self.at;
        self.at += 1;
        let (mut block, mut marks) = (self.at, marks_at(bytes, self.at));
        loop {
            while marks == 0 {
                block += BLOCK;
                if block >= bytes.len() {
                    return Err(Malformed::Syntax(bytes.len()));
                }
                marks = marks_at(bytes, block);
            }
            let mark = block + marks.trailing_zeros() as usize;
            marks &= marks - 1;
            // The second byte of an escape.
            if mark < self.at {
                continue;
            }
            self.at = mark;
            self.at += match bytes[self.at..] {
                [b'"', ..] => break,
                [
                    _,
                    b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                    ..,
                ] => 2,
                [_, b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return Err(self.fault()),
            };
        }
        self.at += 1;
        if self.found.has_control_bytes && has_control_bytes(&bytes[start..self.at]) {
            return Err(Malformed::Syntax(start));
        }
        Ok(())
    }

    fn number(&mut self) -> Result<(), Malformed> {
        self.take(|byte| byte == b'-');
        if !self.take(|byte| byte == b'0') {
            self.digits()?;
        }
        if self.take(|byte| byte == b'.') {
            self.digits()?;
        }
        if self.take(|byte| byte | 0x20 == b'e') {
            self.take(|byte| byte == b'+' || byte == b'-');
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), Malformed> {
        let start = self.at;
        while self.take(|byte| byte.is_ascii_digit()) {}
        if self.at > start {
            Ok(())
        } else {
            Err(self.fault())
        }
    }
}
