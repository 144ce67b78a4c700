//! Writes reports to stdout. A reader that has gone, as `head` does, is no error.

use std::fmt::Display;
use std::io::{self, Write};

use ravenclaws_protocol::text::printable;

/// Prints text for a person, with hidden characters escaped and with a final newline.
pub fn show(text: impl Display) {
    let text = printable(&text.to_string().replace("\r\n", "\n"));
    let text = text.strip_suffix('\n').unwrap_or(&text);
    let _ = writeln!(io::stdout(), "{text}");
}

/// Prints one row of a list. Newlines are escaped, so that a name within it cannot forge a row.
pub fn show_one_line(text: &str) {
    show(text.replace('\n', "\\n"));
}

/// Prints JSON exactly as it is given.
pub fn show_json(json: impl Display) {
    let _ = writeln!(io::stdout(), "{json}");
}
