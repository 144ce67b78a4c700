//! Parses parameter expansion, command substitution and arithmetic expansion.

use std::mem;

use super::words::Quoting;
use super::{ParseResult, Parser, SubstitutionState, SyntaxError};
use crate::shell::syntax::{Node, ParameterExpansion, Word, WordPart, is_name_char};

const SPECIAL_PARAMETERS: &str = "@*#?-$!";
/// The `${name@X}` transformations that only quote a value or change its case.
const SAFE_TRANSFORMATIONS: [&str; 4] = ["@Q}", "@U}", "@L}", "@u}"];
/// The operators that start with a colon. Any other colon starts a substring's offset.
const COLON_OPERATORS: [&str; 4] = [":-", ":=", ":+", ":?"];

/// The brackets around an arithmetic expression.
#[derive(Clone, Copy)]
pub(super) struct ArithmeticBrackets {
    /// The character that opens a nested pair within the expression.
    open: char,
    /// What ends the expression. Its first character closes a nested pair.
    close: &'static str,
}

impl ArithmeticBrackets {
    /// `((...))` and `$((...))`.
    pub(super) const DOUBLE_PARENTHESES: Self = Self {
        open: '(',
        close: "))",
    };
    /// `$[...]` and a subscript.
    const SQUARE: Self = Self {
        open: '[',
        close: "]",
    };
    /// The offset and length in `${name:offset:length}`.
    const BRACES: Self = Self {
        open: '{',
        close: "}",
    };
}

impl Parser<'_> {
    /// Adds the next expansion to `word`, or the next character if it starts no expansion.
    pub(super) fn expansion_or_char(
        &mut self,
        word: &mut Word,
        quoting: Quoting,
    ) -> ParseResult<()> {
        let quoted = quoting != Quoting::Unquoted;
        match self.next_char() {
            Some('`') => {
                let script = self.backquoted(quoting)?;
                word.parts
                    .push(WordPart::CommandSubstitution { script, quoted });
            }
            Some('$') => match self.dollar_expansion(quoted)? {
                Some(expansion) => word.parts.push(expansion),
                None => word.push_char('$', quoted),
            },
            Some(c) => word.push_char(c, quoted),
            None => {}
        }
        Ok(())
    }

    /// Parses what follows a `$`. Returns `None` if the `$` stands for itself.
    fn dollar_expansion(&mut self, quoted: bool) -> ParseResult<Option<WordPart>> {
        let expansion = if self.eat("((") {
            WordPart::Arithmetic(self.arithmetic(ArithmeticBrackets::DOUBLE_PARENTHESES)?)
        } else if self.eat("(") {
            let script = self.substitution_body()?;
            WordPart::CommandSubstitution { script, quoted }
        } else if self.eat("[") {
            WordPart::Arithmetic(self.arithmetic(ArithmeticBrackets::SQUARE)?)
        } else if self.eat("{") {
            self.nested(|parser| parser.braced_parameter(quoted))?
        } else if let Some(name) = self.unbraced_parameter_name() {
            let parameter = Box::new(ParameterExpansion {
                is_list: name == "@",
                name,
                ..ParameterExpansion::default()
            });
            WordPart::Parameter { parameter, quoted }
        } else {
            return Ok(None);
        };
        Ok(Some(expansion))
    }

    /// Without braces, a positional parameter has only one digit: `$10` is `$1` followed by `0`.
    fn unbraced_parameter_name(&mut self) -> Option<String> {
        if self.peek()?.is_ascii_digit() {
            return self.next_char().map(String::from);
        }
        self.parameter_name()
    }

    /// Parses a variable's name, a positional parameter's number or a special parameter.
    fn parameter_name(&mut self) -> Option<String> {
        let first = self.peek()?;
        if is_name_char(first) {
            Some(self.take_while(is_name_char))
        } else if SPECIAL_PARAMETERS.contains(first) {
            self.next_char().map(String::from)
        } else {
            None
        }
    }

    /// Parses the rest of `${...}`.
    fn braced_parameter(&mut self, quoted: bool) -> ParseResult<WordPart> {
        // `${#}` and `${!}` are special parameters, not operators.
        let is_length = !self.at("#}") && self.eat("#");
        let mut is_indirect = !self.at("!}") && self.eat("!");
        let mut parameter = ParameterExpansion {
            name: self.parameter_name().unwrap_or_default(),
            is_length,
            ..ParameterExpansion::default()
        };

        parameter.is_list = parameter.name == "@" || self.at("[@]");
        if self.eat_any(&["[@]", "[*]"]) {
            // `${!name[@]}` lists an array's keys, which is no indirection.
            if self.at("}") {
                is_indirect = false;
            }
        } else if self.eat("[") {
            let subscript = self.arithmetic(ArithmeticBrackets::SQUARE)?;
            parameter.arithmetic.push(subscript);
        }

        parameter.assigns_default = self.at_any(&["=", ":="]);
        let has_unsafe_transformation = self.at("@") && !self.at_any(&SAFE_TRANSFORMATIONS);
        if self.at(":") && !self.at_any(&COLON_OPERATORS) {
            let offset = self.arithmetic(ArithmeticBrackets::BRACES)?;
            parameter.arithmetic.push(offset);
        } else if !self.eat("}") {
            // These two operators are dropped, so that their dash is not taken for an option's.
            // Any other operator stays at the start of the operand.
            self.eat_any(&[":-", "-"]);
            parameter.operand = Some(self.parameter_operand(quoted)?);
        }

        if parameter.name.is_empty() || has_unsafe_transformation || is_indirect {
            return Ok(WordPart::Uncheckable(
                "a `${...}` that evaluates a variable's value",
            ));
        }
        Ok(WordPart::Parameter {
            parameter: Box::new(parameter),
            quoted,
        })
    }

    /// Parses the word in `${name:-word}` and its like, and the closing brace.
    fn parameter_operand(&mut self, quoted: bool) -> ParseResult<Word> {
        let mut word = Word::default();
        while !self.eat("}") {
            if self.peek().is_none() {
                return Err(SyntaxError::Unclosed("a `${`"));
            }
            if quoted {
                self.quoted_operand_element(&mut word)?;
            } else {
                self.unquoted_element(&mut word)?;
            }
        }
        Ok(word)
    }

    /// Adds the next element to the operand of a `${...}` that is itself quoted.
    fn quoted_operand_element(&mut self, word: &mut Word) -> ParseResult<()> {
        if self.at_any(&["'", "$'"]) {
            // Here single quotes hide a `}` from the parser, but hide nothing from the expansion.
            self.unquoted_element(word)?;
            let contents = word.parts.last().and_then(WordPart::as_text);
            if contents.is_none_or(|text| text.contains(['$', '`', '}', '"'])) {
                return Err(SyntaxError::Ambiguous(
                    "single quotes inside a quoted `${...}`",
                ));
            }
        } else if self.at("`") {
            self.expansion_or_char(word, Quoting::HereDocument)?;
        } else if self.eat("${") {
            let expansion = self.nested(|parser| parser.braced_parameter(true))?;
            word.parts.push(expansion);
        } else {
            self.unquoted_element(word)?;
        }
        Ok(())
    }

    /// Parses an arithmetic expression, and the brackets that close it.
    pub(super) fn arithmetic(&mut self, brackets: ArithmeticBrackets) -> ParseResult<Word> {
        self.nested(|parser| parser.arithmetic_body(brackets))
    }

    fn arithmetic_body(&mut self, brackets: ArithmeticBrackets) -> ParseResult<Word> {
        let mut word = Word::default();
        let mut open_brackets = 0_usize;
        while open_brackets > 0 || !self.eat(brackets.close) {
            let Some(c) = self.peek() else {
                return Err(SyntaxError::Unclosed("an arithmetic expression"));
            };
            if c == brackets.open {
                open_brackets += 1;
            } else if brackets.close.starts_with(c) {
                if open_brackets == 0 {
                    return Err(SyntaxError::Ambiguous("`((` for a subshell (write `( (`)"));
                }
                open_brackets -= 1;
            }
            self.quoted_element(&mut word, Quoting::HereDocument)?;
        }
        Ok(word)
    }

    /// Parses the commands after `$(`, `<(` or `>(`, and the closing parenthesis.
    pub(super) fn substitution_body(&mut self) -> ParseResult<Vec<Node>> {
        let outer_pending = mem::take(&mut self.pending_here_documents);
        let outer_state = self.substitution;
        if !outer_pending.is_empty() {
            self.substitution = SubstitutionState::InsideBeforeOuterBody;
        } else if outer_state == SubstitutionState::Outside {
            self.substitution = SubstitutionState::Inside;
        }

        let script = self.compound_list()?;
        self.expect_operator(")")?;
        if !self.pending_here_documents.is_empty() {
            return Err(SyntaxError::Ambiguous(
                "a here-document whose body lies outside its `$(...)`",
            ));
        }

        self.pending_here_documents = outer_pending;
        self.substitution = outer_state;
        Ok(script)
    }

    /// Parses the rest of a command substitution in backquotes. Like bash, this removes one level of
    /// backslashes and then parses the result.
    fn backquoted(&mut self, quoting: Quoting) -> ParseResult<Vec<Node>> {
        let mut text = String::new();
        loop {
            match self.next_char() {
                None => return Err(SyntaxError::Unclosed("a backtick")),
                Some('`') => return self.reparse(&text, |inner| inner.script()),
                Some('\\') => self.backquoted_escape(&mut text, quoting)?,
                Some(c) => text.push(c),
            }
        }
    }

    /// Adds to `text` what a backslash and the character after it stand for between backquotes.
    fn backquoted_escape(&mut self, text: &mut String, quoting: Quoting) -> ParseResult<()> {
        match self.next_raw_char() {
            Some(c @ ('$' | '`' | '\\')) => text.push(c),
            Some('"') if quoting == Quoting::DoubleQuotes => text.push('"'),
            Some('"') if quoting == Quoting::HereDocument => {
                return Err(SyntaxError::Ambiguous(
                    "`\\\"` inside backticks (write `$(...)`)",
                ));
            }
            Some(c) => {
                text.push('\\');
                text.push(c);
            }
            None => text.push('\\'),
        }
        Ok(())
    }
}
