//! Parses compound commands: groups, subshells, loops, `if`, `case`, `(( ))` and `[[ ]]`.
//!
//! The function for each construct starts just after the reserved word that opens it.

use super::expansions::ArithmeticBrackets;
use super::{ParseResult, Parser, SyntaxError};
use crate::shell::syntax::{Assignment, Node, Word, WordPart};

/// What may end a clause of `case`. The longest comes first.
const CASE_TERMINATORS: [&str; 3] = [";;&", ";;", ";&"];
/// The operators of `[[ ... ]]` that are made of metacharacters. The others are parsed as words.
const CONDITIONAL_OPERATORS: [&str; 6] = ["&&", "||", "(", ")", "<", ">"];

impl Parser<'_> {
    /// Parses a compound command, if one comes next.
    pub(super) fn compound_command(&mut self) -> ParseResult<Option<Node>> {
        let node = if self.eat("((") {
            Node::Arithmetic(self.arithmetic(ArithmeticBrackets::DOUBLE_PARENTHESES)?)
        } else if self.eat("(") {
            let body = self.compound_list()?;
            self.expect_operator(")")?;
            Node::Subshell(body)
        } else if self.eat_reserved_word("{") {
            self.list_until("}")?
        } else if self.eat_reserved_word("if") {
            self.if_clause()?
        } else if self.eat_reserved_word("while") || self.eat_reserved_word("until") {
            let condition = self.list_until("do")?;
            let body = self.list_until("done")?;
            Node::Group(vec![condition, body])
        } else if self.eat_reserved_word("for") || self.eat_reserved_word("select") {
            self.for_clause()?
        } else if self.eat_reserved_word("case") {
            self.case_clause()?
        } else if self.eat_reserved_word("[[") {
            self.conditional_expression()?
        } else {
            return Ok(None);
        };
        Ok(Some(node))
    }

    /// Parses a list, and the reserved word that must end it.
    fn list_until(&mut self, closing_word: &str) -> ParseResult<Node> {
        let body = self.compound_list()?;
        self.expect_reserved_word(closing_word)?;
        Ok(Node::Group(body))
    }

    fn if_clause(&mut self) -> ParseResult<Node> {
        let mut lists = Vec::new();
        loop {
            lists.push(self.list_until("then")?);
            lists.push(Node::Group(self.compound_list()?));
            if !self.eat_reserved_word("elif") {
                break;
            }
        }

        // Without an `else`, the last list is empty.
        self.eat_reserved_word("else");
        lists.push(self.list_until("fi")?);
        Ok(Node::Group(lists))
    }

    fn for_clause(&mut self) -> ParseResult<Node> {
        self.skip_blanks();
        let header = if self.eat("((") {
            Node::Arithmetic(self.arithmetic(ArithmeticBrackets::DOUBLE_PARENTHESES)?)
        } else {
            Node::LoopVariable(self.loop_variable()?)
        };

        self.skip_blanks();
        self.eat(";");
        self.skip_newlines()?;

        let body = if self.eat_reserved_word("{") {
            self.list_until("}")?
        } else {
            self.expect_reserved_word("do")?;
            self.list_until("done")?
        };
        Ok(Node::Group(vec![header, body]))
    }

    /// Parses `name` or `name in words`.
    fn loop_variable(&mut self) -> ParseResult<Assignment> {
        let word = self.word()?;
        let Some(name) = word.as_unquoted() else {
            return Err(SyntaxError::Ambiguous("a quoted loop variable"));
        };
        self.skip_newlines()?;

        let values = if self.eat_reserved_word("in") {
            self.word_list()?
        } else {
            // The loop is over the positional parameters, which could hold anything.
            vec![Word {
                parts: vec![WordPart::Opaque],
            }]
        };
        Ok(Assignment {
            name: name.into(),
            subscript: None,
            is_array: false,
            values,
        })
    }

    fn case_clause(&mut self) -> ParseResult<Node> {
        let subject = self.word()?;
        self.skip_newlines()?;
        self.expect_reserved_word("in")?;

        let mut nodes = vec![Node::Words(vec![subject])];
        loop {
            self.skip_newlines()?;
            if self.eat_reserved_word("esac") {
                break;
            }

            nodes.push(Node::Words(self.case_patterns()?));
            nodes.push(Node::Group(self.compound_list()?));

            // Only the last clause may lack a terminator.
            if !self.eat_any(&CASE_TERMINATORS) {
                self.expect_reserved_word("esac")?;
                break;
            }
        }
        Ok(Node::Group(nodes))
    }

    /// Parses `(a | b)`, in which the opening parenthesis is optional.
    fn case_patterns(&mut self) -> ParseResult<Vec<Word>> {
        self.eat("(");
        let mut patterns = self.word_list()?;
        while self.eat("|") {
            patterns.extend(self.word_list()?);
        }
        self.expect_operator(")")?;
        Ok(patterns)
    }

    /// Parses the rest of `[[ ... ]]` as a flat list of words.
    fn conditional_expression(&mut self) -> ParseResult<Node> {
        let mut words = Vec::new();
        loop {
            self.skip_newlines()?;
            if self.eat_reserved_word("]]") {
                return Ok(Node::Conditional(words));
            }
            if self.at_word_end() && self.eat_any(&CONDITIONAL_OPERATORS) {
                continue;
            }

            let word = self.word()?;
            let takes_pattern = matches!(word.as_unquoted(), Some("=~" | "==" | "=" | "!="));
            words.push(word);
            if takes_pattern {
                words.push(self.conditional_pattern()?);
            }
        }
    }
}
