//! The parser's place in the text, and its bounds.

use super::syntax::Word;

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

pub type Parsed<T> = Result<T, SyntaxError>;

/// A here-document whose body starts after the next newline.
pub struct Pending {
    pub delimiter: String,
    pub expands: bool,
    pub strips_tabs: bool,
}

pub struct Parser<'a> {
    text: &'a str,
    pub(super) at: usize,
    /// How many more levels may open.
    pub(super) depth_left: u64,
    pub(super) pending: Vec<Pending>,
    /// Inside `$(...)`: whether here-documents of the enclosing line still wait for their bodies.
    pub(super) substitution: Option<bool>,
    /// The bodies of the here-documents that expand.
    pub(super) documents: Vec<Word>,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, depth_left: u64) -> Self {
        Self {
            text,
            at: 0,
            depth_left,
            pending: Vec::new(),
            substitution: None,
            documents: Vec::new(),
        }
    }

    /// The rest of the text, with line continuations still in it.
    pub(super) fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    /// The next character. Like bash, this first drops any backslash-newline, even within an operator.
    pub(super) fn peek(&mut self) -> Option<char> {
        while self.rest().starts_with("\\\n") {
            self.at += 2;
        }
        self.rest().chars().next()
    }

    pub(super) fn next(&mut self) -> Option<char> {
        self.peek()?;
        self.next_raw()
    }

    pub(super) fn next_raw(&mut self) -> Option<char> {
        let c = self.rest().chars().next()?;
        self.at += c.len_utf8();
        Some(c)
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        let start = self.at;
        let found = token.chars().all(|c| self.next() == Some(c));
        if !found {
            self.at = start;
        }
        found
    }

    pub(super) fn sees(&mut self, token: &str) -> bool {
        let start = self.at;
        let found = self.eat(token);
        self.at = start;
        found
    }

    pub(super) fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.peek().filter(|c| wanted(*c)).and_then(|_| self.next()))
            .collect()
    }

    /// Skips spaces, tabs and a comment.
    pub(super) fn blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") {}
        if self.peek() == Some('#') {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    pub(super) fn at_word_end(&mut self) -> bool {
        self.peek().is_none_or(|c| " \t\n;&|()<>".contains(c))
            && !self.sees("<(")
            && !self.sees(">(")
    }

    pub(super) fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.blanks();
        let start = self.at;
        let found = self.eat(keyword) && self.at_word_end();
        if !found {
            self.at = start;
        }
        found
    }

    pub(super) fn expect_keyword(&mut self, keyword: &str) -> Parsed<()> {
        if self.eat_keyword(keyword) {
            Ok(())
        } else {
            Err(self.unexpected())
        }
    }

    pub(super) fn expect(&mut self, token: &str) -> Parsed<()> {
        self.blanks();
        if self.eat(token) {
            Ok(())
        } else {
            Err(self.unexpected())
        }
    }

    pub(super) fn unexpected(&self) -> SyntaxError {
        match self.rest().split_whitespace().next() {
            None => SyntaxError::Unclosed("the last construct"),
            Some(found) => SyntaxError::Unexpected {
                found: ravenclaws_protocol::text::truncate(found, 20).into(),
                line: self.text[..self.at].matches('\n').count() + 1,
            },
        }
    }

    /// Runs `parse` one level deeper.
    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth_left = self.depth_left.checked_sub(1).ok_or(SyntaxError::TooDeep)?;
        let parsed = parse(self);
        self.depth_left += 1;
        parsed
    }

    /// Parses other text, which bash also reads a second time, as a part of this one.
    pub(super) fn reparse<T>(
        &mut self,
        text: &str,
        parse: impl FnOnce(&mut Parser<'_>) -> Parsed<T>,
    ) -> Parsed<T> {
        let mut inner = Parser::new(text, self.depth_left);
        let parsed = inner.nested(parse)?;
        self.documents.append(&mut inner.documents);
        Ok(parsed)
    }
}
