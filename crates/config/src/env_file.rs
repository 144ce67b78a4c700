//! Parses a server's `env_file`.
//!
//! A value is taken as it is written: no variable in it is expanded, and only the quotes around the
//! whole value are removed.

/// Holds the number of the bad line. The line is never quoted, because it may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum EnvFileError {
    #[error("line {0} is not NAME=VALUE")]
    NoAssignment(usize),
    #[error(
        "the quote that opens on line {0} is not closed; put the whole value inside the other kind of quote"
    )]
    OpenQuote(usize),
}

/// A value, and how many bytes of the input it took up.
struct ParsedValue {
    value: String,
    length: usize,
}

/// Returns the name and the value of each variable, in the order of the file.
pub fn parse(text: &str) -> Result<Vec<(String, String)>, EnvFileError> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut variables = Vec::new();
    let mut rest = text.as_str();
    let mut line_number = 1;

    while !rest.is_empty() {
        let line = first_line(rest);
        let mut consumed = line.len();
        if !is_blank_or_comment(line) {
            let Some((left_side, _)) = line.split_once('=') else {
                return Err(EnvFileError::NoAssignment(line_number));
            };
            let name = variable_name(left_side).ok_or(EnvFileError::NoAssignment(line_number))?;

            // A quoted value may go on over several lines.
            let value_start = left_side.len() + 1;
            let parsed =
                parse_value(&rest[value_start..]).ok_or(EnvFileError::OpenQuote(line_number))?;
            variables.push((name.to_owned(), parsed.value));
            consumed = value_start + parsed.length;
        }

        line_number += rest[..consumed].matches('\n').count() + 1;
        rest = rest.get(consumed + 1..).unwrap_or_default();
    }
    Ok(variables)
}

fn first_line(text: &str) -> &str {
    text.split('\n').next().unwrap_or_default()
}

fn is_blank_or_comment(line: &str) -> bool {
    let line = line.trim_start();
    line.is_empty() || line.starts_with('#')
}

/// Extracts the name from `NAME` or `export NAME`.
fn variable_name(left_side: &str) -> Option<&str> {
    let words: Vec<&str> = left_side.split_whitespace().collect();
    let (&["export", name] | &[name]) = words.as_slice() else {
        return None;
    };
    let is_valid = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    is_valid.then_some(name)
}

/// Parses the value at the start of `text`, up to the end of the value's last line.
///
/// Returns `None` if a quote is not closed.
fn parse_value(text: &str) -> Option<ParsedValue> {
    let line = first_line(text);
    let start = line.len() - line.trim_start().len();
    if !line[start..].starts_with(['"', '\'']) {
        return Some(ParsedValue {
            value: without_comment(line).trim().to_owned(),
            length: line.len(),
        });
    }

    let quoted = parse_quoted(&text[start..])?;
    let end = start + quoted.length;
    let trailing = first_line(&text[end..]);
    if is_blank_or_comment(trailing) {
        return Some(ParsedValue {
            value: quoted.value,
            length: end + trailing.len(),
        });
    }

    // The quote was closed by one that belongs to a later variable.
    if end > line.len() {
        return None;
    }
    // The quotes enclose only a part of the value, so they belong to it.
    Some(ParsedValue {
        value: line.trim().to_owned(),
        length: line.len(),
    })
}

fn without_comment(line: &str) -> &str {
    let markers = [" #", "\t#"];
    let comment_start = markers.iter().filter_map(|marker| line.find(marker)).min();
    &line[..comment_start.unwrap_or(line.len())]
}

/// Parses the quoted string that starts `text`. The length includes both quotes.
fn parse_quoted(text: &str) -> Option<ParsedValue> {
    let mut characters = text.char_indices();
    let (_, quote) = characters.next()?;
    let mut value = String::new();
    while let Some((index, character)) = characters.next() {
        if character == quote {
            return Some(ParsedValue {
                value,
                length: index + 1,
            });
        }
        if character != '\\' || quote == '\'' {
            value.push(character);
            continue;
        }

        let (_, escaped) = characters.next()?;
        match escaped {
            'n' => value.push('\n'),
            '"' | '\\' | '$' => value.push(escaped),
            other => value.extend(['\\', other]),
        }
    }
    None
}
