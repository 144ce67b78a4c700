//! Makes text from a log safe to print, so that it can neither steer a terminal nor pass for a
//! second line. Text must be made safe before it is coloured, because colours are escapes too.

use std::fmt::Write as _;
use std::io::{self, BufWriter, ErrorKind, Write};

use console::{Style, style};
use ravenclaws_protocol::text::printable;

use super::CliError;

/// The line breaks and tabs that `printable` lets through, and how to spell each.
const SPELT_OUT: [(&str, &str); 4] = [
    ("\n", "\\n"),
    ("\t", "\\t"),
    ("\u{2028}", "\\u{2028}"),
    ("\u{2029}", "\\u{2029}"),
];

/// Lets `write` write to standard output. A reader that has gone, as `head` does, is no error.
pub fn with_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), CliError> {
    let mut out = BufWriter::new(io::stdout().lock());
    let written = write(&mut out).and_then(|()| out.flush());
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Prints lines that have been made safe already.
pub fn print_lines(lines: &[String]) -> Result<(), CliError> {
    with_stdout(|out| {
        for line in lines {
            writeln!(out, "{line}")?;
        }
        Ok(())
    })
}

/// `text` as one line of plain text.
pub fn one_line(text: &str) -> String {
    let mut line = printable(text);
    for (character, spelling) in SPELT_OUT {
        if line.contains(character) {
            line = line.replace(character, spelling);
        }
    }
    line
}

/// The same JSON, with an escape for each character that could steer a terminal or break a line.
pub fn escape_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            ' '..='~' => safe.push(character),
            // In valid JSON, these control characters can only be white space between values.
            ..' ' => safe.push(' '),
            _ if needs_escape(character) => {
                let _ = write!(safe, "\\u{:04x}", character as u32);
            }
            _ => safe.push(character),
        }
    }
    safe
}

fn needs_escape(character: char) -> bool {
    matches!(character, '\u{2028}' | '\u{2029}')
        || printable(character.encode_utf8(&mut [0; 4])).len() != character.len_utf8()
}

pub fn heading(text: &str) -> String {
    style(one_line(text)).bold().to_string()
}

/// The style of text that starts with an effect or an outcome, as the log spells it.
pub fn style_for(text: &str) -> Style {
    let first_word = text.split(' ').next().unwrap_or_default();
    match first_word {
        "allow" | "ok" => Style::new().green(),
        "ask" | "cancelled" => Style::new().yellow(),
        "deny" | "error" => denial_style(),
        _ => Style::new(),
    }
}

pub fn denial_style() -> Style {
    Style::new().red().bold()
}
