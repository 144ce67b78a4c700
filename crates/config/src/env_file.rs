//! Reads a server's `env_file`. A value is taken as it is written: no variable in it is expanded, and only the quotes
//! around the whole of it are removed.

/// The number of a line that cannot be read. The line is never quoted, because it may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum EnvFileError {
    #[error("line {0} is not NAME=VALUE")]
    NoAssignment(usize),
    #[error(
        "the quote that opens on line {0} is not closed; put the whole value inside the other kind of quote"
    )]
    OpenQuote(usize),
}

pub fn parse(text: &str) -> Result<Vec<(String, String)>, EnvFileError> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut variables = Vec::new();
    let mut rest = text.as_str();
    let mut number = 1;
    while !rest.is_empty() {
        let mut length = first_line(rest).len();
        if !is_blank_or_comment(&rest[..length]) {
            let (name, _) = rest[..length]
                .split_once('=')
                .ok_or(EnvFileError::NoAssignment(number))?;
            let value_start = name.len() + 1;
            let name = variable_name(name).ok_or(EnvFileError::NoAssignment(number))?;
            let (value, value_length) =
                value_at(&rest[value_start..]).ok_or(EnvFileError::OpenQuote(number))?;
            variables.push((name.to_owned(), value));
            length = value_start + value_length;
        }
        number += rest[..length].matches('\n').count() + 1;
        rest = rest.get(length + 1..).unwrap_or_default();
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

fn variable_name(written: &str) -> Option<&str> {
    let words: Vec<&str> = written.split_whitespace().collect();
    let (&["export", name] | &[name]) = words.as_slice() else {
        return None;
    };
    let is_valid = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    is_valid.then_some(name)
}

/// The value at the start of `text`, and the number of bytes up to the end of its last line.
fn value_at(text: &str) -> Option<(String, usize)> {
    let line = first_line(text);
    let start = line.len() - line.trim_start().len();
    if line[start..].starts_with(['"', '\'']) {
        let (value, length) = quoted_at(&text[start..])?;
        let end = start + length;
        let after = first_line(&text[end..]);
        if is_blank_or_comment(after) {
            return Some((value, end + after.len()));
        }
        // The quote was closed by one that belongs to a later variable.
        if end > line.len() {
            return None;
        }
        return Some((line.trim().to_owned(), line.len()));
    }
    let comment = [" #", "\t#"]
        .iter()
        .filter_map(|mark| line.find(mark))
        .min();
    Some((
        line[..comment.unwrap_or(line.len())].trim().to_owned(),
        line.len(),
    ))
}

/// What stands between the quote that starts `text` and its partner, and the number of bytes with both quotes.
fn quoted_at(text: &str) -> Option<(String, usize)> {
    let mut characters = text.char_indices();
    let (_, quote) = characters.next()?;
    let mut value = String::new();
    while let Some((index, character)) = characters.next() {
        if character == quote {
            return Some((value, index + 1));
        }
        if character != '\\' || quote == '\'' {
            value.push(character);
            continue;
        }
        match characters.next()?.1 {
            'n' => value.push('\n'),
            escaped @ ('"' | '\\' | '$') => value.push(escaped),
            other => value.extend(['\\', other]),
        }
    }
    None
}
