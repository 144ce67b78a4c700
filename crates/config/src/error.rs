//! The error of this crate, and the messages that point at a line of a config file.

use ravenclaws_protocol::text::{nearest, truncate};

const MAX_QUOTED_LINE_BYTES: usize = 200;

/// Why a config cannot be used, as a complete message for the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

/// Builds the error for a parser's `message` about the byte at `offset` of `text`.
///
/// The error quotes the line. For an unknown key or value it suggests the nearest valid one.
pub(crate) fn syntax_error(text: &str, name: &str, offset: usize, message: &str) -> ConfigError {
    let line_index = truncate(text, offset).matches('\n').count();
    let number = line_index + 1;
    let line = text.lines().nth(line_index).unwrap_or_default();
    let line = truncate(line, MAX_QUOTED_LINE_BYTES);

    let hint = if let Some(character) = line.chars().find(|c| is_lookalike(*c)) {
        let code = u32::from(character);
        format!("\n  the line has U+{code:04X} where a plain space or quote belongs")
    } else if let Some(intended) = intended_word(message) {
        format!("\n  did you mean `{intended}`?")
    } else {
        String::new()
    };

    let message = message
        .replacen("unknown field", "unknown key", 1)
        .replacen("unknown variant", "unknown value", 1);
    ConfigError(format!(
        "{name}, line {number}: {message}\n  {number} | {line}{hint}"
    ))
}

/// Builds the error for TOML `text` that the parser rejected.
pub(crate) fn toml_error(text: &str, name: &str, error: &toml::de::Error) -> ConfigError {
    let offset = error.span().map_or(0, |span| span.start);
    syntax_error(text, name, offset, error.message())
}

/// Pasted text often has a no-break space or a curly quote, which looks like the plain one.
fn is_lookalike(character: char) -> bool {
    let is_unicode_space = character.is_whitespace() && !character.is_ascii();
    is_unicode_space || matches!(character, '\u{200b}' | '\u{2018}'..='\u{201d}')
}

/// Given serde's "unknown field `a`, expected one of `b`, `c`", picks the word nearest to `a`.
fn intended_word(message: &str) -> Option<&str> {
    if !message.starts_with("unknown") {
        return None;
    }

    let mut words: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    // The YAML parser does not put backticks around the keys that it expects.
    if let Some((_, expected)) = message.split_once("one of ") {
        words.extend(expected.split(", ").map(|key| key.trim_matches('`')));
    }

    let (unknown, candidates) = words.split_first()?;
    nearest(unknown, candidates.iter().copied())
}
