//! Parses words: quotes, and the expansions that start with `$` or a backtick.

use super::cursor::{Parsed, Parser, SyntaxError};
use super::syntax::{Node, Parameter, Part, Word, is_name_char};

#[derive(Clone, Copy, PartialEq)]
enum Context {
    Bare,
    DoubleQuotes,
    /// A here-document, or the inside of a `${...}` or `$((...))` that is read as if quoted.
    Document,
}

impl Parser<'_> {
    pub(super) fn word(&mut self) -> Parsed<Word> {
        self.blanks();
        let mut word = Word::default();
        while !self.at_word_end() {
            self.bare_piece(&mut word)?;
        }
        if word.0.is_empty() {
            Err(self.unexpected())
        } else {
            Ok(word)
        }
    }

    /// A word of `[[ ... ]]` after `=~` or `==`, where parentheses and bars belong to the pattern.
    pub(super) fn pattern(&mut self) -> Parsed<Word> {
        self.blanks();
        let (mut word, mut open) = (Word::default(), 0_usize);
        while let Some(c) = self.peek() {
            match c {
                '(' => open += 1,
                ')' if open > 0 => open -= 1,
                '|' if !self.sees("||") => {}
                _ if open == 0 && self.at_word_end() => break,
                _ => {}
            }
            self.bare_piece(&mut word)?;
        }
        Ok(word)
    }

    fn bare_piece(&mut self, word: &mut Word) -> Parsed<()> {
        if self.eat("<(") || self.eat(">(") {
            word.0.push(Part::Process(self.substitution()?));
        } else if self.eat("'") {
            word.0.push(Part::Text {
                text: self.single_quoted()?,
                quoted: true,
            });
        } else if self.eat("$'") {
            word.0.push(self.escaped_string()?);
        } else if self.eat("\"") || self.eat("$\"") {
            self.double_quoted(word)?;
        } else if self.eat("\\") {
            word.push(self.next_raw().unwrap_or('\\'), true);
        } else {
            self.expansion_or_char(word, Context::Bare)?;
        }
        Ok(())
    }

    fn single_quoted(&mut self) -> Parsed<String> {
        let (text, _) = self
            .rest()
            .split_once('\'')
            .ok_or(SyntaxError::Unclosed("a single quote"))?;
        self.at += text.len() + 1;
        Ok(text.into())
    }

    /// `$'...'`.
    fn escaped_string(&mut self) -> Parsed<Part> {
        let (mut text, mut decoded) = (String::new(), true);
        loop {
            match self
                .next_raw()
                .ok_or(SyntaxError::Unclosed("a single quote"))?
            {
                '\'' => {
                    return Ok(if decoded {
                        Part::Text { text, quoted: true }
                    } else {
                        Part::Binary
                    });
                }
                '\\' => match self.next_raw() {
                    Some('n') => text.push('\n'),
                    Some('t') => text.push('\t'),
                    Some('r') => text.push('\r'),
                    Some(c @ ('\\' | '\'' | '"')) => text.push(c),
                    _ => decoded = false,
                },
                c => text.push(c),
            }
        }
    }

    fn double_quoted(&mut self, word: &mut Word) -> Parsed<()> {
        word.0.push(Part::Text {
            text: String::new(),
            quoted: true,
        });
        while !self.eat("\"") {
            self.peek().ok_or(SyntaxError::Unclosed("a double quote"))?;
            self.quoted_piece(word, Context::DoubleQuotes)?;
        }
        Ok(())
    }

    fn quoted_piece(&mut self, word: &mut Word, context: Context) -> Parsed<()> {
        if !self.eat("\\") {
            return self.expansion_or_char(word, context);
        }
        let escaped = self.next_raw();
        if !matches!(escaped, Some('$' | '`' | '\\' | '"')) {
            word.push('\\', true);
        }
        escaped.into_iter().for_each(|c| word.push(c, true));
        Ok(())
    }

    /// All of the text, as the body of a here-document that expands.
    pub(super) fn document(&mut self) -> Parsed<Word> {
        let mut word = Word::default();
        while self.peek().is_some() {
            self.quoted_piece(&mut word, Context::Document)?;
        }
        Ok(word)
    }

    fn expansion_or_char(&mut self, word: &mut Word, context: Context) -> Parsed<()> {
        let quoted = context != Context::Bare;
        let part = match self.next() {
            Some('`') => Part::Output {
                script: self.backticks(context)?,
                quoted,
            },
            Some('$') if self.eat("((") => Part::Arithmetic(self.arithmetic('(', "))")?),
            Some('$') if self.eat("(") => Part::Output {
                script: self.substitution()?,
                quoted,
            },
            Some('$') if self.eat("[") => Part::Arithmetic(self.arithmetic('[', "]")?),
            Some('$') if self.eat("{") => self.nested(|parser| parser.braced(quoted))?,
            Some('$')
                if self
                    .peek()
                    .is_some_and(|c| is_name_char(c) || "@*#?-$!".contains(c)) =>
            {
                let name = self.parameter_name(false);
                Part::Parameter {
                    parameter: Box::new(Parameter {
                        is_list: name == "@",
                        name,
                        ..Parameter::default()
                    }),
                    quoted,
                }
            }
            other => {
                other.into_iter().for_each(|c| word.push(c, quoted));
                return Ok(());
            }
        };
        word.0.push(part);
        Ok(())
    }

    fn parameter_name(&mut self, braced: bool) -> String {
        match self.peek() {
            Some(c) if is_name_char(c) && (braced || !c.is_ascii_digit()) => {
                self.take_while(is_name_char)
            }
            Some(c) if c.is_ascii_digit() || "@*#?-$!".contains(c) => {
                self.next().into_iter().collect()
            }
            _ => String::new(),
        }
    }

    /// The inside of `${...}`.
    fn braced(&mut self, quoted: bool) -> Parsed<Part> {
        let length = !self.sees("#}") && self.eat("#");
        let mut indirect = !self.sees("!}") && self.eat("!");
        let mut parameter = Parameter {
            name: self.parameter_name(true),
            length,
            ..Parameter::default()
        };
        parameter.is_list = parameter.name == "@" || self.sees("[@]");
        if self.eat("[@]") || self.eat("[*]") {
            // `${!name[@]}` lists an array's keys.
            indirect &= !self.sees("}");
        } else if self.eat("[") {
            parameter.arithmetic.push(self.arithmetic('[', "]")?);
        }
        parameter.assigns = self.sees("=") || self.sees(":=");
        let transforms = self.sees("@")
            && !["@Q}", "@U}", "@L}", "@u}"]
                .iter()
                .any(|safe| self.sees(safe));
        if self.sees(":")
            && ![":-", ":=", ":+", ":?"]
                .iter()
                .any(|operator| self.sees(operator))
        {
            parameter.arithmetic.push(self.arithmetic('{', "}")?);
        } else if !self.eat("}") {
            let _ = self.eat(":-") || self.eat("-");
            parameter.operand = Some(self.operand(quoted)?);
        }
        Ok(if parameter.name.is_empty() || transforms || indirect {
            Part::Unknowable("a `${...}` that evaluates a variable's value")
        } else {
            Part::Parameter {
                parameter: Box::new(parameter),
                quoted,
            }
        })
    }

    fn operand(&mut self, quoted: bool) -> Parsed<Word> {
        let mut word = Word::default();
        while !self.eat("}") {
            self.peek().ok_or(SyntaxError::Unclosed("a `${`"))?;
            if quoted && (self.sees("'") || self.sees("$'")) {
                // Here single quotes hide a `}` from the parser, but hide nothing from the expansion.
                self.bare_piece(&mut word)?;
                let harmless = matches!(word.0.last(), Some(Part::Text { text, .. }) if !text.contains(['$', '`', '}', '"']));
                if !harmless {
                    return Err(SyntaxError::Ambiguous(
                        "single quotes inside a quoted `${...}`",
                    ));
                }
            } else if quoted && self.sees("`") {
                self.expansion_or_char(&mut word, Context::Document)?;
            } else if quoted && self.eat("${") {
                word.0.push(self.nested(|parser| parser.braced(true))?);
            } else {
                self.bare_piece(&mut word)?;
            }
        }
        Ok(word)
    }

    /// An expression up to `close`, where `open` nests.
    pub(super) fn arithmetic(&mut self, open: char, close: &str) -> Parsed<Word> {
        self.nested(|parser| {
            let (mut word, mut level) = (Word::default(), 0_usize);
            while level > 0 || !parser.eat(close) {
                match parser
                    .peek()
                    .ok_or(SyntaxError::Unclosed("an arithmetic expression"))?
                {
                    c if c == open => level += 1,
                    c if close.starts_with(c) => {
                        level = level
                            .checked_sub(1)
                            .ok_or(SyntaxError::Ambiguous("`((` for a subshell (write `( (`)"))?;
                    }
                    _ => {}
                }
                parser.quoted_piece(&mut word, Context::Document)?;
            }
            Ok(word)
        })
    }

    /// The commands after `$(`, `<(` or `>(`.
    fn substitution(&mut self) -> Parsed<Vec<Node>> {
        let outer_pending = std::mem::take(&mut self.pending);
        let waiting = self.substitution == Some(true) || !outer_pending.is_empty();
        let outer = self.substitution.replace(waiting);
        let script = self.nested(Parser::list)?;
        self.expect(")")?;
        if !self.pending.is_empty() {
            return Err(SyntaxError::Ambiguous(
                "a here-document whose body lies outside its `$(...)`",
            ));
        }
        (self.pending, self.substitution) = (outer_pending, outer);
        Ok(script)
    }

    fn backticks(&mut self, context: Context) -> Parsed<Vec<Node>> {
        let mut text = String::new();
        loop {
            match self.next().ok_or(SyntaxError::Unclosed("a backtick"))? {
                '`' => return self.reparse(&text, |inner| inner.whole()),
                '\\' => match self.next_raw() {
                    Some(c @ ('$' | '`' | '\\')) => text.push(c),
                    Some('"') if context == Context::DoubleQuotes => text.push('"'),
                    Some('"') if context == Context::Document => {
                        return Err(SyntaxError::Ambiguous(
                            "`\\\"` inside backticks (write `$(...)`)",
                        ));
                    }
                    other => text.extend(std::iter::once('\\').chain(other)),
                },
                c => text.push(c),
            }
        }
    }
}
