//! Splits a query into tokens as PostgreSQL does. Text that versions of PostgreSQL could read in
//! different ways is an error, never a guess.
//!
//! Each `skip_` function takes text that starts with what it skips, and returns the rest.

#[derive(PartialEq)]
pub(super) enum SqlToken {
    /// A keyword or a name, in lower case.
    Word(String),
    QuotedName(String),
    StringLiteral,
    Number,
    Symbol(char),
}

impl SqlToken {
    /// Whether this is one of `words`, written without quotes.
    pub(super) fn is_one_of(&self, words: &[impl AsRef<str>]) -> bool {
        let Self::Word(word) = self else {
            return false;
        };
        words.iter().any(|other| other.as_ref() == word)
    }

    pub(super) fn name(&self) -> Option<&str> {
        match self {
            Self::Word(name) | Self::QuotedName(name) => Some(name),
            _ => None,
        }
    }
}

/// What a backslash means in an ordinary string. The database's `standard_conforming_strings`
/// setting decides that.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Backslash {
    Plain,
    Escapes,
}

pub(super) enum LexError {
    /// A string or a comment has no end. The database refuses the whole query, before it runs any
    /// of it.
    Unterminated,
    /// Versions of the database could read the query in different ways.
    Ambiguous,
}

pub(super) fn tokenize(query: &str, backslash: Backslash) -> Result<Vec<SqlToken>, LexError> {
    if query.contains('\0') {
        return Err(LexError::Ambiguous);
    }

    let mut tokens = Vec::new();
    let mut rest = skip_space_and_comments(query)?;
    while let Some(first) = rest.chars().next() {
        let (token, after) = match first {
            '\'' => (SqlToken::StringLiteral, skip_quoted(rest, backslash)?),
            '"' => read_quoted_name(rest)?,
            '$' => (SqlToken::StringLiteral, skip_dollar_quoted(rest)?),
            '0'..='9' => (SqlToken::Number, skip_number(rest)?),
            _ if is_name_char(first) => read_word(rest)?,
            _ if first.is_control() => return Err(LexError::Ambiguous),
            _ => (SqlToken::Symbol(first), &rest[1..]),
        };

        // A string that goes on in the next line keeps the escapes of its first part.
        if token == SqlToken::StringLiteral && tokens.last() == Some(&SqlToken::StringLiteral) {
            return Err(LexError::Ambiguous);
        }
        tokens.push(token);
        rest = skip_space_and_comments(after)?;
    }
    Ok(tokens)
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii()
}

fn skip_space_and_comments(mut text: &str) -> Result<&str, LexError> {
    loop {
        text = text.trim_ascii_start();
        if text.starts_with("--") {
            text = text.trim_start_matches(|c| c != '\n' && c != '\r');
        } else if text.starts_with("/*") {
            text = skip_block_comment(text)?;
        } else {
            return Ok(text);
        }
    }
}

/// Skips a block comment, with the comments that are nested in it.
fn skip_block_comment(text: &str) -> Result<&str, LexError> {
    let mut depth = 0;
    let mut position = 0;
    while let Some(pair) = text.as_bytes().get(position..position + 2) {
        match pair {
            b"/*" => depth += 1,
            b"*/" => depth -= 1,
            _ => {
                position += 1;
                continue;
            }
        }
        position += 2;
        if depth == 0 {
            return Ok(&text[position..]);
        }
    }
    Err(LexError::Unterminated)
}

/// Skips a quoted string or name, in which a doubled quote stands for the quote itself.
fn skip_quoted(text: &str, backslash: Backslash) -> Result<&str, LexError> {
    let bytes = text.as_bytes();
    let quote = bytes[0];
    let mut position = 1;
    while let Some(&byte) = bytes.get(position) {
        let is_escape = byte == b'\\' && backslash == Backslash::Escapes;
        let is_doubled_quote = byte == quote && bytes.get(position + 1) == Some(&quote);
        if is_escape || is_doubled_quote {
            position += 2;
        } else if byte == quote {
            return Ok(&text[position + 1..]);
        } else {
            position += 1;
        }
    }
    Err(LexError::Unterminated)
}

/// Skips a string of the form `$tag$ ... $tag$`.
fn skip_dollar_quoted(text: &str) -> Result<&str, LexError> {
    let (tag, body) = text[1..].split_once('$').ok_or(LexError::Ambiguous)?;
    if tag.starts_with(|c: char| c.is_ascii_digit()) || !tag.chars().all(is_name_char) {
        return Err(LexError::Ambiguous);
    }
    let delimiter = format!("${tag}$");
    let (_, after) = body.split_once(&delimiter).ok_or(LexError::Unterminated)?;
    Ok(after)
}

/// Skips a plain number. Anything else that starts with a digit is ambiguous, since older versions
/// let a word follow a number with no space, as in `1into`.
fn skip_number(text: &str) -> Result<&str, LexError> {
    let after = text.trim_start_matches(|c| is_name_char(c) || c == '.');
    let mut number = &text[..text.len() - after.len()];
    // In `1e+5`, the sign and the exponent become tokens of their own.
    if after.starts_with(['+', '-']) {
        number = number.trim_end_matches(['e', 'E']);
    }
    if number.parse::<f64>().is_err() {
        return Err(LexError::Ambiguous);
    }
    Ok(after)
}

/// Reads a name in double quotes, and returns it with the rest of the text.
fn read_quoted_name(text: &str) -> Result<(SqlToken, &str), LexError> {
    let after = skip_quoted(text, Backslash::Plain)?;
    let closing_quote = text.len() - after.len() - 1;
    Ok((SqlToken::QuotedName(text[1..closing_quote].into()), after))
}

/// Reads a word, or a string with a prefix such as `E'...'`, and returns it with the rest of the
/// text.
fn read_word(text: &str) -> Result<(SqlToken, &str), LexError> {
    let after = text.trim_start_matches(is_name_char);
    let word = text[..text.len() - after.len()].to_ascii_lowercase();

    let backslash = match word.as_str() {
        "e" if after.starts_with('\'') => Backslash::Escapes,
        "b" | "x" if after.starts_with('\'') => Backslash::Plain,
        // Unicode escapes could spell any name.
        "u" if after.starts_with('&') => return Err(LexError::Ambiguous),
        _ => return Ok((SqlToken::Word(word), after)),
    };
    Ok((SqlToken::StringLiteral, skip_quoted(after, backslash)?))
}
