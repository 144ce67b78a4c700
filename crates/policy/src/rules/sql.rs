//! Tells whether a PostgreSQL query is one statement that only reads. Whatever is in doubt is not.
//!
//! A read-only transaction is not enough: a second statement can end it, and many functions have effects in spite of
//! it. What the database's own views, operators and casts do cannot be seen here.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::pattern::wildcard;
use crate::profiles::embedded;

/// `policies/sql.toml` describes each list.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Words {
    reading: Vec<String>,
    writing: Vec<String>,
    before_parenthesis: Vec<String>,
    functions: Vec<String>,
    never_attributes: Vec<String>,
}

static WORDS: LazyLock<Words> =
    LazyLock::new(|| embedded(include_str!("../../../../policies/sql.toml")));

#[derive(PartialEq)]
enum Token {
    /// A keyword or a name, in lower case.
    Word(String),
    QuotedName(String),
    Text,
    Number,
    Symbol(char),
}

/// What a backslash means in an ordinary string, which the database's `standard_conforming_strings` decides.
#[derive(Clone, Copy, PartialEq)]
enum Backslash {
    Plain,
    Escapes,
}

enum Unreadable {
    /// The database refuses the whole query, before it runs any of it.
    Unterminated,
    /// Versions of the database could read it in different ways.
    Ambiguous,
}

pub fn only_reads(query: &str) -> bool {
    if !tokens(query, Backslash::Plain).is_ok_and(|tokens| is_reading_statement(&tokens)) {
        return false;
    }
    match tokens(query, Backslash::Escapes) {
        Ok(tokens) => is_reading_statement(&tokens),
        Err(Unreadable::Unterminated) => true,
        Err(Unreadable::Ambiguous) => false,
    }
}

fn is_name_part(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii()
}

fn tokens(query: &str, backslash: Backslash) -> Result<Vec<Token>, Unreadable> {
    if query.contains('\0') {
        return Err(Unreadable::Ambiguous);
    }
    let mut tokens = Vec::new();
    let mut rest = after_blanks(query)?;
    while let Some(first) = rest.chars().next() {
        let (token, after) = match first {
            '\'' => (Token::Text, after_quoted(rest, backslash)?),
            '"' => {
                let after = after_quoted(rest, Backslash::Plain)?;
                (
                    Token::QuotedName(rest[1..rest.len() - after.len() - 1].into()),
                    after,
                )
            }
            '$' => (Token::Text, after_dollar_quoted(rest)?),
            '0'..='9' => (Token::Number, after_number(rest)?),
            _ if is_name_part(first) => word(rest)?,
            _ if first.is_control() => return Err(Unreadable::Ambiguous),
            _ => (Token::Symbol(first), &rest[1..]),
        };
        // A string that goes on in the next line keeps the escapes of its first part.
        if token == Token::Text && tokens.last() == Some(&Token::Text) {
            return Err(Unreadable::Ambiguous);
        }
        tokens.push(token);
        rest = after_blanks(after)?;
    }
    Ok(tokens)
}

/// Skips white space and comments.
fn after_blanks(mut text: &str) -> Result<&str, Unreadable> {
    loop {
        text = text.trim_ascii_start();
        if text.starts_with("--") {
            text = text.trim_start_matches(|c| c != '\n' && c != '\r');
        } else if text.starts_with("/*") {
            text = after_block_comment(text)?;
        } else {
            return Ok(text);
        }
    }
}

/// Block comments nest.
fn after_block_comment(text: &str) -> Result<&str, Unreadable> {
    let mut depth = 0;
    let mut at = 0;
    loop {
        match text
            .as_bytes()
            .get(at..at + 2)
            .ok_or(Unreadable::Unterminated)?
        {
            b"/*" => depth += 1,
            b"*/" => depth -= 1,
            _ => {
                at += 1;
                continue;
            }
        }
        at += 2;
        if depth == 0 {
            return Ok(&text[at..]);
        }
    }
}

/// `text` starts with a quote, which is doubled to stand for itself.
fn after_quoted(text: &str, backslash: Backslash) -> Result<&str, Unreadable> {
    let bytes = text.as_bytes();
    let quote = bytes[0];
    let mut at = 1;
    while let Some(&byte) = bytes.get(at) {
        let is_escape = byte == b'\\' && backslash == Backslash::Escapes;
        if is_escape || (byte == quote && bytes.get(at + 1) == Some(&quote)) {
            at += 2;
        } else if byte == quote {
            return Ok(&text[at + 1..]);
        } else {
            at += 1;
        }
    }
    Err(Unreadable::Unterminated)
}

fn after_dollar_quoted(text: &str) -> Result<&str, Unreadable> {
    let (tag, body) = text[1..].split_once('$').ok_or(Unreadable::Ambiguous)?;
    if tag.starts_with(|c: char| c.is_ascii_digit()) || !tag.chars().all(is_name_part) {
        return Err(Unreadable::Ambiguous);
    }
    let (_, after) = body
        .split_once(&format!("${tag}$"))
        .ok_or(Unreadable::Unterminated)?;
    Ok(after)
}

/// Older versions let a word follow a number with no space, as in `1into`, so only a plain number passes.
fn after_number(text: &str) -> Result<&str, Unreadable> {
    let after = text.trim_start_matches(|c| is_name_part(c) || c == '.');
    let mut number = &text[..text.len() - after.len()];
    if after.starts_with(['+', '-']) {
        number = number.trim_end_matches(['e', 'E']);
    }
    if number.parse::<f64>().is_ok() {
        Ok(after)
    } else {
        Err(Unreadable::Ambiguous)
    }
}

/// A word, or the string whose kind it names.
fn word(text: &str) -> Result<(Token, &str), Unreadable> {
    let after = text.trim_start_matches(is_name_part);
    let word = text[..text.len() - after.len()].to_ascii_lowercase();
    match word.as_str() {
        "e" if after.starts_with('\'') => {
            Ok((Token::Text, after_quoted(after, Backslash::Escapes)?))
        }
        "b" | "x" if after.starts_with('\'') => {
            Ok((Token::Text, after_quoted(after, Backslash::Plain)?))
        }
        // Unicode escapes could spell any name.
        "u" if after.starts_with('&') => Err(Unreadable::Ambiguous),
        _ => Ok((Token::Word(word), after)),
    }
}

impl Token {
    fn is_one_of(&self, words: &[impl AsRef<str>]) -> bool {
        matches!(self, Self::Word(word) if words.iter().any(|other| other.as_ref() == word))
    }

    fn name(&self) -> Option<&str> {
        match self {
            Self::Word(name) | Self::QuotedName(name) => Some(name),
            _ => None,
        }
    }
}

fn is_reading_statement(mut tokens: &[Token]) -> bool {
    while let [statement @ .., Token::Symbol(';')] = tokens {
        tokens = statement;
    }
    if tokens.contains(&Token::Symbol(';')) {
        return false;
    }
    let query = without_explain(tokens);
    let locks_rows = query
        .windows(2)
        .any(|pair| pair[0].is_one_of(&["for"]) && pair[1].is_one_of(&["share", "key"]));
    let writes = query.iter().any(|token| token.is_one_of(&WORDS.writing));
    starts_a_query(query) && !locks_rows && !writes && calls_only_reading_functions(query)
}

fn starts_a_query(tokens: &[Token]) -> bool {
    let first = tokens.iter().find(|token| **token != Token::Symbol('('));
    first.is_some_and(|token| token.is_one_of(&WORDS.reading))
}

/// `EXPLAIN ANALYZE` runs its statement, so an `EXPLAIN` is judged by that.
fn without_explain(tokens: &[Token]) -> &[Token] {
    let mut rest = match tokens {
        [first, rest @ ..] if first.is_one_of(&["explain"]) => rest,
        _ => return tokens,
    };
    if rest.first() == Some(&Token::Symbol('(')) && !starts_a_query(rest) {
        let end = rest.iter().position(|token| *token == Token::Symbol(')'));
        return end.map_or(&[], |end| &rest[end + 1..]);
    }
    while rest
        .first()
        .is_some_and(|token| token.is_one_of(&["analyze", "analyse", "verbose"]))
    {
        rest = &rest[1..];
    }
    rest
}

fn calls_only_reading_functions(tokens: &[Token]) -> bool {
    // For each open parenthesis, whether it follows `DISTINCT ON`. After any other, a name is an alias.
    let mut open = Vec::new();
    let mut follows_distinct_on = false;
    for (at, token) in tokens.iter().enumerate() {
        let before = &tokens[..at];
        match token {
            Token::Symbol('(') => {
                open.push(before.last().is_some_and(|token| token.is_one_of(&["on"])))
            }
            Token::Symbol(')') => follows_distinct_on = open.pop().unwrap_or(true),
            _ => {}
        }
        let Some(name) = token.name() else { continue };
        let has_arguments = tokens.get(at + 1) == Some(&Token::Symbol('('));
        let is_known = WORDS
            .functions
            .iter()
            .any(|pattern| wildcard(pattern, name));
        let is_harmless = match before {
            [.., schema, Token::Symbol('.')] if has_arguments => {
                is_known && schema.name() == Some("pg_catalog")
            }
            // `(x).f` and `x.f` are other ways to write `f(x)`.
            [.., Token::Symbol(_), Token::Symbol('.')] => is_known,
            [.., Token::Symbol('.')] => !WORDS
                .never_attributes
                .iter()
                .any(|pattern| wildcard(pattern, name)),
            _ if !has_arguments || is_known || token.is_one_of(&WORDS.before_parenthesis) => true,
            // What is left is a type with its size, an alias with its columns, or a method of sampling.
            [.., Token::Symbol(':'), Token::Symbol(':')] => true,
            [.., Token::Symbol(')')] => !follows_distinct_on,
            [.., previous] => {
                previous.is_one_of(&["as", "with", "recursive", "ordinality", "tablesample"])
            }
            [] => false,
        };
        if !is_harmless {
            return false;
        }
    }
    true
}
