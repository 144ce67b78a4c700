//! Finds the lines of private keys in PEM form, also where they are quoted, indented or in a diff.

use memchr::memmem;

use crate::Span;
use crate::entries::lines_of;

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const LABEL: &str = "PRIVATE KEY";
/// No line that opens a key is longer.
const MAX_OPENING_BYTES: usize = 48;
/// A key's first line is at least this long. Its last may be shorter.
const MIN_FIRST_LINE_BYTES: usize = 24;
/// How many lines without a part of the key may follow its opening, such as headers.
const MAX_HEADER_LINES: usize = 4;

/// Reads a text piece by piece, and remembers whether the last piece ended inside a key.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum KeyReader {
    #[default]
    Outside,
    /// This many lines have followed the key's opening.
    Opened(usize),
    Inside,
}

impl KeyReader {
    pub fn find(&mut self, text: &[u8]) -> Vec<Span> {
        let mut spans = Vec::new();
        let mut position = 0;
        while position < text.len() {
            if *self == Self::Outside {
                let Some(offset) = memmem::find(&text[position..], BEGIN.as_bytes()) else {
                    break;
                };
                position += offset + BEGIN.len();
                if let Some(length) = private_label_length(&text[position..]) {
                    position += length;
                    *self = Self::Opened(0);
                }
                continue;
            }

            let (length, separator_length) = line_length(&text[position..]);
            if let Some(span) = self.read_line(&text[position..position + length]) {
                spans.push(position + span.start..position + span.end);
            }
            position += length + separator_length;
        }
        spans
    }

    /// The part of `line` that belongs to the key.
    fn read_line(&mut self, line: &[u8]) -> Option<Span> {
        let digits = base64_in(line);
        match *self {
            Self::Inside if !digits.is_empty() => return Some(digits),
            Self::Opened(_) if digits.len() >= MIN_FIRST_LINE_BYTES => {
                *self = Self::Inside;
                return Some(digits);
            }
            Self::Opened(count) if count < MAX_HEADER_LINES && is_header(line) => {
                *self = Self::Opened(count + 1);
            }
            // Between `\n` and the end of a line of source code there is only punctuation.
            Self::Inside if !line.is_empty() && !line.iter().any(u8::is_ascii_alphanumeric) => {}
            _ => *self = Self::Outside,
        }
        None
    }
}

/// The length of the label and its closing dashes, if `text` starts with a private key's.
fn private_label_length(text: &[u8]) -> Option<usize> {
    let start = &text[..text.len().min(MAX_OPENING_BYTES)];
    let length = memmem::find(start, b"-----")?;
    memmem::find(&start[..length], LABEL.as_bytes()).map(|_| length + "-----".len())
}

/// The length of the first line of `text`, and of what ends it: a line break, an escaped one, or
/// nothing before the key's closing.
fn line_length(text: &[u8]) -> (usize, usize) {
    for position in 0..text.len() {
        match &text[position..] {
            [b'\n', ..] => return (position, 1),
            [b'\\', b'n', b'\n', ..] => return (position, 3),
            [b'\\', b'n', ..] => return (position, 2),
            rest if position > 0 && rest.starts_with(END.as_bytes()) => return (position, 0),
            _ => {}
        }
    }
    (text.len(), 0)
}

fn is_header(line: &[u8]) -> bool {
    !line.iter().any(u8::is_ascii_alphanumeric) || memmem::find(line, b": ").is_some()
}

/// The base64 that `line` ends in, if only punctuation or a label such as `grep`'s comes before it.
fn base64_in(line: &[u8]) -> Span {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
    let mut content = line;
    while let [rest @ .., b'\\', b'r']
    | [rest @ .., b' ', b'+']
    | [rest @ .., b'\r' | b' ' | b'"' | b'\'' | b',' | b'\\'] = content
    {
        content = rest;
    }

    let mut start = content
        .iter()
        .rposition(|byte| !is_digit(byte))
        .map_or(0, |last| last + 1);
    let before = &content[..start];
    // Digits come in fours, or in OpenSSH's lines of 70. One more is the sign of a diff.
    let length = content.len() - start;
    if content[start..].starts_with(b"+") && (length % 4 == 1 || length == 71) {
        start += 1;
    }
    let is_labelled = matches!(before, [.., b':' | b'\t'] | [.., b'0'..=b'9', b'-']);
    if is_labelled || !before.iter().any(u8::is_ascii_alphanumeric) {
        start..content.len()
    } else {
        0..0
    }
}

/// Every line inside a private key of a PEM file, whatever it looks like.
pub(crate) fn find_in_pem_file(text: &str) -> Vec<Span> {
    let mut spans = Vec::new();
    let mut is_inside = false;
    for line in lines_of(text, 0..text.len()) {
        let content = &text[line.clone()];
        if content.contains(BEGIN) || content.contains(END) {
            is_inside = content.contains(LABEL) && !content.contains(END);
        } else if is_inside && !content.is_empty() {
            spans.push(line);
        }
    }
    spans
}
