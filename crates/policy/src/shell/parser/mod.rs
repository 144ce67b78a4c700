//! Parses bash in one pass with no backtracking, so the time taken is linear in the text.
//!
//! Where shells or their versions disagree about some text, the parser refuses it and does not
//! guess. Nesting is limited, which bounds the use of the stack.
//!
//! This file holds the parser's state and its lexical primitives. The grammar is in the submodules.

mod commands;
mod compound;
mod expansions;
mod redirections;
mod words;

use ravenclaws_protocol::text::truncate;
use redirections::PendingHereDocument;

use super::syntax::{Node, Word};

/// The characters that end a word unless they are quoted.
const METACHARACTERS: &str = " \t\n;&|()<>";
const LINE_CONTINUATION: &str = "\\\n";
/// How much of an unexpected token an error shows.
const MAX_SHOWN_TOKEN_BYTES: usize = 20;

/// Why a command could not be parsed.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SyntaxError {
    #[error("{0} is not closed")]
    Unclosed(&'static str),
    #[error("`{found}` is unexpected at line {line}")]
    Unexpected { found: String, line: usize },
    #[error("it uses {0}, which shells read in different ways")]
    Ambiguous(&'static str),
    #[error("it is nested too deeply")]
    TooDeep,
}

type ParseResult<T> = Result<T, SyntaxError>;

/// Parses a whole script, in which constructs may nest `max_depth` levels deep.
pub(super) fn parse(text: &str, max_depth: u64) -> Result<Vec<Node>, SyntaxError> {
    let mut parser = Parser::new(text, max_depth);
    let script = parser.script()?;

    // Here-documents come first, so that none can rely on a function that the script defines.
    let mut nodes = vec![Node::Words(parser.here_document_bodies)];
    nodes.extend(script);
    Ok(nodes)
}

/// Whether the parser is inside a command or process substitution. This limits where the body of a
/// here-document may be.
#[derive(Clone, Copy, PartialEq)]
enum SubstitutionState {
    Outside,
    Inside,
    /// Inside one, while a here-document of an enclosing line still waits for its body.
    InsideBeforeOuterBody,
}

struct Parser<'a> {
    text: &'a str,
    /// The byte offset of the next character in `text`.
    position: usize,
    /// How many more levels of nesting may open.
    depth_left: u64,
    substitution: SubstitutionState,
    /// The here-documents whose bodies start after the next newline.
    pending_here_documents: Vec<PendingHereDocument>,
    /// The bodies of the here-documents that undergo expansion.
    here_document_bodies: Vec<Word>,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, depth_left: u64) -> Self {
        Self {
            text,
            position: 0,
            depth_left,
            substitution: SubstitutionState::Outside,
            pending_here_documents: Vec::new(),
            here_document_bodies: Vec::new(),
        }
    }

    /// The rest of the text, with line continuations still in it.
    fn rest(&self) -> &'a str {
        &self.text[self.position..]
    }

    /// The next character. Like bash, this first drops any line continuation, even within an operator.
    fn peek(&mut self) -> Option<char> {
        while self.rest().starts_with(LINE_CONTINUATION) {
            self.position += LINE_CONTINUATION.len();
        }
        self.rest().chars().next()
    }

    /// Consumes the next character after any line continuations.
    fn next_char(&mut self) -> Option<char> {
        self.peek()?;
        self.next_raw_char()
    }

    /// Consumes the next character, even if it starts a line continuation.
    fn next_raw_char(&mut self) -> Option<char> {
        let c = self.rest().chars().next()?;
        self.position += c.len_utf8();
        Some(c)
    }

    /// Consumes `token` if it comes next, and returns whether it did.
    fn eat(&mut self, token: &str) -> bool {
        let start = self.position;
        for expected in token.chars() {
            if self.next_char() != Some(expected) {
                self.position = start;
                return false;
            }
        }
        true
    }

    /// Consumes the first of `tokens` that comes next, and returns whether there was one.
    fn eat_any(&mut self, tokens: &[&str]) -> bool {
        tokens.iter().any(|token| self.eat(token))
    }

    /// Whether `token` comes next. Nothing is consumed.
    fn at(&mut self, token: &str) -> bool {
        let start = self.position;
        let found = self.eat(token);
        self.position = start;
        found
    }

    fn at_any(&mut self, tokens: &[&str]) -> bool {
        tokens.iter().any(|token| self.at(token))
    }

    /// Whether the text ends or a metacharacter comes next. A process substitution starts with a
    /// metacharacter, but continues the word.
    fn at_word_end(&mut self) -> bool {
        self.peek().is_none_or(|c| METACHARACTERS.contains(c)) && !self.at_any(&["<(", ">("])
    }

    fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> String {
        let mut taken = String::new();
        while let Some(c) = self.peek()
            && is_wanted(c)
        {
            taken.push(c);
            self.position += c.len_utf8();
        }
        taken
    }

    /// Skips spaces, tabs and a comment, but not the newline that ends the comment.
    fn skip_blanks(&mut self) {
        while self.eat_any(&[" ", "\t"]) {}
        if self.peek() == Some('#') {
            let comment = self.rest();
            self.position += comment.find('\n').unwrap_or(comment.len());
        }
    }

    /// Skips blanks, then consumes `reserved` if it comes next as a whole word.
    fn eat_reserved_word(&mut self, reserved: &str) -> bool {
        self.skip_blanks();
        let start = self.position;
        if self.eat(reserved) && self.at_word_end() {
            return true;
        }
        self.position = start;
        false
    }

    fn expect_reserved_word(&mut self, reserved: &str) -> ParseResult<()> {
        if !self.eat_reserved_word(reserved) {
            return Err(self.unexpected());
        }
        Ok(())
    }

    fn expect_operator(&mut self, operator: &str) -> ParseResult<()> {
        self.skip_blanks();
        if !self.eat(operator) {
            return Err(self.unexpected());
        }
        Ok(())
    }

    /// The error for whatever comes next.
    fn unexpected(&self) -> SyntaxError {
        let Some(token) = self.rest().split_whitespace().next() else {
            return SyntaxError::Unclosed("the last construct");
        };
        SyntaxError::Unexpected {
            found: truncate(token, MAX_SHOWN_TOKEN_BYTES).into(),
            line: self.text[..self.position].matches('\n').count() + 1,
        }
    }

    /// Runs `parse` one level deeper. Every recursion in the grammar goes through here.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> ParseResult<T>) -> ParseResult<T> {
        if self.depth_left == 0 {
            return Err(SyntaxError::TooDeep);
        }
        self.depth_left -= 1;
        let parsed = parse(self);
        self.depth_left += 1;
        parsed
    }

    /// Parses text that bash also reads a second time, such as the inside of backquotes, as a part
    /// of this script.
    fn reparse<T>(
        &mut self,
        text: &str,
        parse: impl FnOnce(&mut Parser<'_>) -> ParseResult<T>,
    ) -> ParseResult<T> {
        let mut inner = Parser::new(text, self.depth_left);
        let parsed = inner.nested(parse)?;
        self.here_document_bodies
            .append(&mut inner.here_document_bodies);
        Ok(parsed)
    }
}
