//! Parses words and their quoting. The expansions within a word are parsed in `expansions`.

use super::{ParseResult, Parser, SyntaxError};
use crate::shell::syntax::{Word, WordPart};

/// The quoting that is in force at some point of a word.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quoting {
    Unquoted,
    DoubleQuotes,
    /// A here-document, or the inside of a `${...}` or `$((...))` that is read as if it were quoted.
    HereDocument,
}

impl Parser<'_> {
    /// Skips blanks, and parses the word that must come next.
    pub(super) fn word(&mut self) -> ParseResult<Word> {
        self.skip_blanks();
        let mut word = Word::default();
        while !self.at_word_end() {
            self.unquoted_element(&mut word)?;
        }
        if word.parts.is_empty() {
            return Err(self.unexpected());
        }
        Ok(word)
    }

    /// Parses words up to the next operator or newline.
    pub(super) fn word_list(&mut self) -> ParseResult<Vec<Word>> {
        let mut words = Vec::new();
        loop {
            self.skip_blanks();
            if self.at_word_end() {
                return Ok(words);
            }
            words.push(self.word()?);
        }
    }

    /// Parses the word after `=~` or `==` in `[[ ... ]]`, where `(`, `)` and `|` belong to the pattern.
    pub(super) fn conditional_pattern(&mut self) -> ParseResult<Word> {
        self.skip_blanks();
        let mut word = Word::default();
        let mut open_parentheses = 0_usize;
        while let Some(c) = self.peek() {
            let is_alternation = c == '|' && !self.at("||");
            if c == '(' {
                open_parentheses += 1;
            } else if c == ')' && open_parentheses > 0 {
                open_parentheses -= 1;
            } else if !is_alternation && open_parentheses == 0 && self.at_word_end() {
                break;
            }
            self.unquoted_element(&mut word)?;
        }
        Ok(word)
    }

    /// Parses all of the text as the body of a here-document that undergoes expansion.
    pub(super) fn here_document_word(&mut self) -> ParseResult<Word> {
        let mut word = Word::default();
        while self.peek().is_some() {
            self.quoted_element(&mut word, Quoting::HereDocument)?;
        }
        Ok(word)
    }

    /// Outside quotes, adds the next character, escape, quoted string or expansion to `word`.
    pub(super) fn unquoted_element(&mut self, word: &mut Word) -> ParseResult<()> {
        if self.eat_any(&["<(", ">("]) {
            let script = self.substitution_body()?;
            word.parts.push(WordPart::ProcessSubstitution(script));
        } else if self.eat("'") {
            word.parts.push(self.single_quoted()?);
        } else if self.eat("$'") {
            word.parts.push(self.ansi_c_quoted()?);
        } else if self.eat_any(&["\"", "$\""]) {
            self.double_quoted(word)?;
        } else if self.eat("\\") {
            // At the very end of the text, a backslash stands for itself.
            let escaped = self.next_raw_char().unwrap_or('\\');
            word.push_char(escaped, true);
        } else {
            self.expansion_or_char(word, Quoting::Unquoted)?;
        }
        Ok(())
    }

    /// Inside quotes, adds the next character, escape or expansion to `word`.
    pub(super) fn quoted_element(&mut self, word: &mut Word, quoting: Quoting) -> ParseResult<()> {
        if !self.eat("\\") {
            return self.expansion_or_char(word, quoting);
        }

        // The backslash stays, unless the next character is one that is special in double quotes.
        let escaped = self.next_raw_char();
        if !matches!(escaped, Some('$' | '`' | '\\' | '"')) {
            word.push_char('\\', true);
        }
        if let Some(c) = escaped {
            word.push_char(c, true);
        }
        Ok(())
    }

    /// Parses the rest of `'...'`.
    fn single_quoted(&mut self) -> ParseResult<WordPart> {
        let Some((text, _)) = self.rest().split_once('\'') else {
            return Err(SyntaxError::Unclosed("a single quote"));
        };
        self.position += text.len() + "'".len();
        Ok(WordPart::quoted(text.into()))
    }

    /// Parses the rest of `$'...'`. Only the common escapes are decoded, and any other makes the
    /// whole string opaque.
    fn ansi_c_quoted(&mut self) -> ParseResult<WordPart> {
        let mut text = String::new();
        let mut is_opaque = false;
        loop {
            match self.next_raw_char() {
                None => return Err(SyntaxError::Unclosed("a single quote")),
                Some('\'') => break,
                Some('\\') => match self.next_raw_char() {
                    Some('n') => text.push('\n'),
                    Some('t') => text.push('\t'),
                    Some('r') => text.push('\r'),
                    Some(c @ ('\\' | '\'' | '"')) => text.push(c),
                    _ => is_opaque = true,
                },
                Some(c) => text.push(c),
            }
        }

        if is_opaque {
            Ok(WordPart::Opaque)
        } else {
            Ok(WordPart::quoted(text))
        }
    }

    /// Parses the rest of `"..."`.
    fn double_quoted(&mut self, word: &mut Word) -> ParseResult<()> {
        // Even `""` makes a word, and marks it as quoted.
        word.parts.push(WordPart::quoted(String::new()));
        while !self.eat("\"") {
            if self.peek().is_none() {
                return Err(SyntaxError::Unclosed("a double quote"));
            }
            self.quoted_element(word, Quoting::DoubleQuotes)?;
        }
        Ok(())
    }
}
