//! Tells whether a PostgreSQL query is one statement that only reads. In doubt, the answer is no.
//!
//! A read-only transaction is not enough: a second statement can end it, and many functions have
//! effects in spite of it. What the database's own views, operators and casts do cannot be seen
//! here.

mod lexer;

use std::sync::LazyLock;

use lexer::SqlToken::Symbol;
use lexer::{Backslash, LexError, SqlToken, tokenize};
use serde::Deserialize;

use crate::pattern::matches_any;
use crate::profiles::parse_embedded;

const EXPLAIN_OPTIONS: [&str; 3] = ["analyze", "analyse", "verbose"];
/// After one of these, `name(...)` is a type, an alias or a method of sampling, and not a call.
const KEYWORDS_BEFORE_NON_CALL: [&str; 5] =
    ["as", "with", "recursive", "ordinality", "tablesample"];

static VOCABULARY: LazyLock<SqlVocabulary> =
    LazyLock::new(|| parse_embedded(include_str!("../../../../../policies/sql.toml")));

/// The contents of `policies/sql.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SqlVocabulary {
    /// The words that a reading statement starts with.
    reading: Vec<String>,
    /// Words that may change data wherever they stand.
    writing: Vec<String>,
    /// Keywords and types that a parenthesis can follow.
    before_parenthesis: Vec<String>,
    /// Patterns for the built-in functions that have no effect and read no file.
    functions: Vec<String>,
    /// Patterns for the functions of one argument that have an effect or read a file.
    never_attributes: Vec<String>,
}

/// Whether `query` only reads, whichever way the database treats backslashes in strings.
pub(super) fn only_reads(query: &str) -> bool {
    match tokenize(query, Backslash::Plain) {
        Ok(tokens) if is_reading_statement(&tokens) => {}
        _ => return false,
    }
    match tokenize(query, Backslash::Escapes) {
        Ok(tokens) => is_reading_statement(&tokens),
        // A database that reads the query this way runs none of it.
        Err(LexError::Unterminated) => true,
        Err(LexError::Ambiguous) => false,
    }
}

fn is_reading_statement(mut tokens: &[SqlToken]) -> bool {
    while let [statement @ .., Symbol(';')] = tokens {
        tokens = statement;
    }
    let has_second_statement = tokens.contains(&Symbol(';'));
    if has_second_statement {
        return false;
    }

    let query = strip_explain(tokens);
    starts_with_reading_word(query)
        && !locks_rows(query)
        && !has_writing_word(query)
        && calls_only_reading_functions(query)
}

fn starts_with_reading_word(tokens: &[SqlToken]) -> bool {
    let first = tokens.iter().find(|token| **token != Symbol('('));
    first.is_some_and(|token| token.is_one_of(&VOCABULARY.reading))
}

/// Finds `FOR SHARE` and `FOR KEY SHARE`. The other locking clauses have the writing word `UPDATE`.
fn locks_rows(tokens: &[SqlToken]) -> bool {
    tokens
        .windows(2)
        .any(|pair| pair[0].is_one_of(&["for"]) && pair[1].is_one_of(&["share", "key"]))
}

fn has_writing_word(tokens: &[SqlToken]) -> bool {
    tokens
        .iter()
        .any(|token| token.is_one_of(&VOCABULARY.writing))
}

/// Removes a leading `EXPLAIN` and its options. `EXPLAIN ANALYZE` runs its statement, so an
/// `EXPLAIN` is judged by that statement.
fn strip_explain(tokens: &[SqlToken]) -> &[SqlToken] {
    let mut rest = match tokens {
        [first, rest @ ..] if first.is_one_of(&["explain"]) => rest,
        _ => return tokens,
    };

    let has_option_list = rest.first() == Some(&Symbol('(')) && !starts_with_reading_word(rest);
    if has_option_list {
        return match rest.iter().position(|token| *token == Symbol(')')) {
            Some(list_end) => &rest[list_end + 1..],
            None => &[],
        };
    }

    while let [first, after_first @ ..] = rest
        && first.is_one_of(&EXPLAIN_OPTIONS)
    {
        rest = after_first;
    }
    rest
}

fn calls_only_reading_functions(tokens: &[SqlToken]) -> bool {
    // For each parenthesis that is open, whether it follows `ON`, as in `DISTINCT ON (...)`.
    let mut open_parentheses = Vec::new();
    let mut last_closed_follows_on = false;

    for (position, token) in tokens.iter().enumerate() {
        let preceding = &tokens[..position];
        match token {
            Symbol('(') => {
                let follows_on = preceding.last().is_some_and(|last| last.is_one_of(&["on"]));
                open_parentheses.push(follows_on);
            }
            Symbol(')') => last_closed_follows_on = open_parentheses.pop().unwrap_or(true),
            _ => {}
        }

        let Some(name) = token.name() else {
            continue;
        };
        let name_use = NameUse {
            name,
            token,
            preceding,
            has_arguments: tokens.get(position + 1) == Some(&Symbol('(')),
            last_closed_follows_on,
        };
        if !name_use.is_harmless() {
            return false;
        }
    }
    true
}

/// A name in a query, with the context that tells whether it calls a function.
struct NameUse<'a> {
    name: &'a str,
    token: &'a SqlToken,
    preceding: &'a [SqlToken],
    /// Whether a parenthesis follows the name.
    has_arguments: bool,
    /// Whether the last pair of parentheses before the name follows `ON`.
    last_closed_follows_on: bool,
}

impl NameUse<'_> {
    /// Whether the name calls no function, or calls one that only reads.
    fn is_harmless(&self) -> bool {
        let is_reading_function = matches_any(&VOCABULARY.functions, self.name);

        match self.preceding {
            [.., schema, Symbol('.')] if self.has_arguments => {
                return is_reading_function && schema.name() == Some("pg_catalog");
            }
            // `(x).f` is another way to write `f(x)`.
            [.., Symbol(_), Symbol('.')] => return is_reading_function,
            // So is `x.f`, although that usually names a column.
            [.., Symbol('.')] => return !matches_any(&VOCABULARY.never_attributes, self.name),
            _ => {}
        }

        if !self.has_arguments
            || is_reading_function
            || self.token.is_one_of(&VOCABULARY.before_parenthesis)
        {
            return true;
        }

        // An unknown `name(...)` is harmless only where it cannot be a call.
        match self.preceding {
            // A type with its size, in a cast.
            [.., Symbol(':'), Symbol(':')] => true,
            // An alias with its columns, except that an expression follows `DISTINCT ON (...)`.
            [.., Symbol(')')] => !self.last_closed_follows_on,
            [.., previous] => previous.is_one_of(&KEYWORDS_BEFORE_NON_CALL),
            [] => false,
        }
    }
}
