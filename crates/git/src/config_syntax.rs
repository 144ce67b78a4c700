//! Parses a config as git does, and refuses what git would refuse.

use std::ops::Range;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// One variable of a config.
#[derive(Clone, Debug)]
pub struct ConfigEntry {
    /// Such as `remote.origin.url`. All but the subsection is in lower case.
    pub name: String,
    /// `None` for a key that has no `=`, which means true.
    pub value: Option<Vec<u8>>,
    /// From the white space before the key to the end of its last line.
    pub span: Range<usize>,
}

impl ConfigEntry {
    /// The value, if it has one that is UTF-8.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(self.value.as_ref()?).ok()
    }

    /// What lies between the first and the last dot of the name.
    pub fn subsection(&self) -> Option<&str> {
        let (_, rest) = self.name.split_once('.')?;
        Some(rest.rsplit_once('.')?.0)
    }
}

/// Two entries are equal if they mean the same, wherever they stand.
impl PartialEq for ConfigEntry {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.value == other.value
    }
}

/// The variables in `text`, in order. Returns `None` if it has a fault.
pub fn parse_config(text: &[u8]) -> Option<Vec<ConfigEntry>> {
    // Git's names and values end at a NUL, so it would read less than is written.
    if text.contains(&0) {
        return None;
    }
    let mut cursor = Cursor { text, position: 0 };
    if text.starts_with(BYTE_ORDER_MARK) {
        cursor.position = BYTE_ORDER_MARK.len();
    }

    let mut entries = Vec::new();
    let mut section = String::new();
    while cursor.position < text.len() {
        let start = cursor.position;
        cursor.take_while(|byte| byte == b' ' || byte == b'\t');
        if cursor.peek().is_ascii_alphabetic() {
            let key = cursor.take_while(is_key_byte).to_ascii_lowercase();
            entries.push(ConfigEntry {
                name: format!("{section}.{}", String::from_utf8(key).ok()?),
                value: cursor.assignment()?,
                span: start..cursor.position,
            });
            continue;
        }
        match cursor.advance() {
            b'\n' | b'\r' => {}
            b'#' | b';' => cursor.skip_line(),
            b'[' => section = cursor.header()?,
            _ => return None,
        }
    }
    Some(entries)
}

fn is_key_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

/// Reads a text in which CRLF, and the end, both count as a line feed.
struct Cursor<'a> {
    text: &'a [u8],
    position: usize,
}

impl<'a> Cursor<'a> {
    /// The next byte, and how much of the text it takes up.
    fn upcoming(&self) -> (u8, usize) {
        match self.text[self.position..] {
            [] => (b'\n', 0),
            [b'\r', b'\n', ..] => (b'\n', 2),
            [byte, ..] => (byte, 1),
        }
    }

    fn peek(&self) -> u8 {
        self.upcoming().0
    }

    fn advance(&mut self) -> u8 {
        let (byte, length) = self.upcoming();
        self.position += length;
        byte
    }

    /// `is_wanted` must not accept a line feed.
    fn take_while(&mut self, is_wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let start = self.position;
        while is_wanted(self.peek()) {
            self.advance();
        }
        &self.text[start..self.position]
    }

    fn skip_line(&mut self) {
        while self.advance() != b'\n' {}
    }

    /// Reads on from a `[`. Returns `branch.main` for `[branch "main"]`.
    fn header(&mut self) -> Option<String> {
        let section = self.take_while(|byte| is_key_byte(byte) || byte == b'.');
        let mut name = section.to_ascii_lowercase();
        if !self.take_while(is_blank).is_empty() {
            if self.advance() != b'"' {
                return None;
            }
            name.push(b'.');
            self.subsection(&mut name)?;
        }
        if self.advance() != b']' || section.is_empty() {
            return None;
        }
        Some(String::from_utf8_lossy(&name).into_owned())
    }

    fn subsection(&mut self, name: &mut Vec<u8>) -> Option<()> {
        loop {
            let byte = match self.advance() {
                b'"' => return Some(()),
                b'\\' => self.advance(),
                byte => byte,
            };
            if byte == b'\n' {
                return None;
            }
            name.push(byte);
        }
    }

    /// Reads on from a key, to the end of the line. The outer `None` is for a fault.
    #[expect(clippy::option_option, reason = "a key may have no value")]
    fn assignment(&mut self) -> Option<Option<Vec<u8>>> {
        self.take_while(|byte| byte == b' ' || byte == b'\t');
        match self.advance() {
            b'\n' => Some(None),
            b'=' => self.value().map(Some),
            _ => None,
        }
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        let mut value = Vec::new();
        let mut length_without_blanks = 0;
        let mut is_quoted = false;
        loop {
            match self.advance() {
                b'\n' if is_quoted => return None,
                b'\n' => break,
                b'#' | b';' if !is_quoted => {
                    self.skip_line();
                    break;
                }
                byte if is_blank(byte) && !is_quoted => {
                    if !value.is_empty() {
                        value.push(byte);
                    }
                    continue;
                }
                b'"' => is_quoted = !is_quoted,
                b'\\' => match self.advance() {
                    b'\n' => {}
                    b't' => value.push(b'\t'),
                    b'b' => value.push(b'\x08'),
                    b'n' => value.push(b'\n'),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            length_without_blanks = value.len();
        }
        value.truncate(length_without_blanks);
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(text: &str) -> Option<String> {
        let mut lines = Vec::new();
        for entry in parse_config(text.as_bytes())? {
            lines.push(format!("{}={}", entry.name, entry.text().unwrap_or("?")));
        }
        Some(lines.join("|"))
    }

    #[test]
    fn every_place_where_git_finds_a_variable_is_found() {
        for (text, expected) in [
            ("\u{feff}[A]\r\nK = v\r\nl", "a.k=v|a.l=?"),
            ("[a] [b \"C\\\"]\"] k=v", "b.C\"].k=v"),
            (
                "[a.B]\rk = \"x #\" y ; z\\\nl=\\\n 2",
                "a.b.k=x # y|a.b.l=2",
            ),
            ("[a]\n# k = v\\\nl = x\r[b]m=1\n", "a.l=x\r[b]m=1"),
        ] {
            assert_eq!(listing(text).as_deref(), Some(expected), "{text:?}");
        }
    }

    #[test]
    fn a_fault_gives_no_variables() {
        for text in [
            "[a",
            "[a b]",
            "[]",
            "[a]\nk = \"",
            "[a]\nk = \\q",
            "=",
            "[a \"b\0\"]",
        ] {
            assert_eq!(listing(text), None, "{text:?}");
        }
    }
}
