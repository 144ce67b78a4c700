//! Parses lists, pipelines, simple commands and function definitions.

use super::{ParseResult, Parser, SyntaxError};
use crate::shell::syntax::{Assignment, DECLARATION_BUILTINS, Node, SimpleCommand, Word, WordPart};

/// The operators that end the list in a subshell, a substitution or a `case` clause.
const CLOSING_OPERATORS: [&str; 3] = [")", ";;", ";&"];
/// The reserved words that end the list in a compound command.
const CLOSING_WORDS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];

impl Parser<'_> {
    /// Parses all of the text as commands.
    pub(super) fn script(&mut self) -> ParseResult<Vec<Node>> {
        let script = self.list()?;
        if self.peek().is_some() {
            return Err(self.unexpected());
        }
        Ok(script)
    }

    /// Parses the list inside a compound command or a substitution.
    pub(super) fn compound_list(&mut self) -> ParseResult<Vec<Node>> {
        self.nested(Self::list)
    }

    /// Parses commands up to whatever closes the enclosing construct.
    fn list(&mut self) -> ParseResult<Vec<Node>> {
        let mut nodes = Vec::new();
        loop {
            self.skip_newlines()?;
            if self.at_list_end() {
                return Ok(nodes);
            }

            let mut pipelines = self.and_or_list()?;
            if self.eat("&") {
                // An asynchronous list runs in a subshell.
                nodes.push(Node::Subshell(pipelines));
                continue;
            }
            nodes.append(&mut pipelines);

            let is_terminated = self.at_list_end() || self.eat(";") || self.at("\n");
            if !is_terminated {
                return Err(self.unexpected());
            }
        }
    }

    fn at_list_end(&mut self) -> bool {
        let start = self.position;
        let is_end = self.peek().is_none()
            || self.at_any(&CLOSING_OPERATORS)
            || CLOSING_WORDS
                .iter()
                .any(|word| self.eat_reserved_word(word));
        self.position = start;
        is_end
    }

    /// Skips blanks, comments and newlines, and reads the here-documents that follow a newline.
    pub(super) fn skip_newlines(&mut self) -> ParseResult<()> {
        self.skip_blanks();
        while self.eat("\n") {
            self.read_pending_here_documents()?;
            self.skip_blanks();
        }
        Ok(())
    }

    /// Parses pipelines joined by `&&` and `||`. Only the first is certain to run.
    fn and_or_list(&mut self) -> ParseResult<Vec<Node>> {
        let mut pipelines = vec![self.pipeline()?];
        while self.eat_any(&["&&", "||"]) {
            self.skip_newlines()?;
            pipelines.push(Node::Group(vec![self.pipeline()?]));
        }
        Ok(pipelines)
    }

    /// Parses a pipeline. One of several commands becomes a subshell with a subshell for each.
    fn pipeline(&mut self) -> ParseResult<Node> {
        self.skip_pipeline_prefixes();

        let mut commands = vec![self.command()?];
        while !self.at("||") && self.eat_any(&["|&", "|"]) {
            self.skip_newlines()?;
            commands.push(self.command()?);
        }

        if commands.len() == 1 {
            return Ok(commands.remove(0));
        }
        let subshells = commands
            .into_iter()
            .map(|command| Node::Subshell(vec![command]))
            .collect();
        Ok(Node::Subshell(subshells))
    }

    /// Skips any number of `time`, `time -p` and `!`, which do not change what runs.
    fn skip_pipeline_prefixes(&mut self) {
        loop {
            if self.eat_reserved_word("time") {
                self.eat_reserved_word("-p");
            } else if !self.eat_reserved_word("!") {
                return;
            }
        }
    }

    fn command(&mut self) -> ParseResult<Node> {
        self.skip_blanks();
        if self.at_list_end() {
            return Err(self.unexpected());
        }

        if self.eat_reserved_word("function") {
            let name = self.word()?;
            self.skip_blanks();
            if self.eat("(") {
                self.expect_operator(")")?;
            }
            return self.function_definition(&name);
        }

        match self.compound_command()? {
            Some(compound) => self.with_redirections(compound),
            None => self.simple_command(),
        }
    }

    /// Parses the redirections after `compound`. They come first in the result, because the shell
    /// performs them before it runs the command.
    fn with_redirections(&mut self, compound: Node) -> ParseResult<Node> {
        let mut redirecting = SimpleCommand::default();
        while self.eat_redirection(&mut redirecting.redirections)? {}
        Ok(Node::Group(vec![Node::Simple(redirecting), compound]))
    }

    /// Parses the rest of a function definition, after its name and parentheses.
    fn function_definition(&mut self, name: &Word) -> ParseResult<Node> {
        self.skip_newlines()?;
        let Some(name) = name.as_unquoted() else {
            return Err(SyntaxError::Ambiguous("a quoted function name"));
        };
        let Some(body) = self.compound_command()? else {
            return Err(self.unexpected());
        };
        Ok(Node::FunctionDefinition {
            name: name.into(),
            body: Box::new(self.with_redirections(body)?),
        })
    }

    /// Parses a simple command, or a function definition of the form `name()`, which starts alike.
    fn simple_command(&mut self) -> ParseResult<Node> {
        let mut command = SimpleCommand::default();
        let start = self.position;
        loop {
            if self.eat_redirection(&mut command.redirections)? {
                continue;
            }
            if self.at_word_end() {
                break;
            }
            self.word_or_assignment(&mut command)?;
        }

        if let [name] = &command.words[..]
            && command.assignments.is_empty()
            && command.redirections.is_empty()
            && self.eat("(")
        {
            self.expect_operator(")")?;
            return self.function_definition(name);
        }
        if self.position == start {
            return Err(self.unexpected());
        }
        Ok(Node::Simple(command))
    }

    /// Parses the next word, and adds it to either the assignments or the words of `command`.
    fn word_or_assignment(&mut self, command: &mut SimpleCommand) -> ParseResult<()> {
        let mut word = self.word()?;
        if is_in_braces(&word) && matches!(self.peek(), Some('<' | '>')) {
            word.parts
                .push(WordPart::Uncheckable("a `{name}>` redirection"));
        }

        if let Some(assignment) = word.to_assignment() {
            let is_before_name = command.words.is_empty();
            if (is_before_name || is_declaration(command)) && self.eat("(") {
                command.assignments.push(Assignment {
                    is_array: true,
                    values: self.array_values()?,
                    ..assignment
                });
                return Ok(());
            }
            if is_before_name {
                command.assignments.push(assignment);
                return Ok(());
            }
        }

        command.words.push(word);
        Ok(())
    }

    /// Parses the rest of a compound assignment, after `name=(`.
    fn array_values(&mut self) -> ParseResult<Vec<Word>> {
        let mut values = self.word_list()?;
        while self.at("\n") {
            self.skip_newlines()?;
            values.extend(self.word_list()?);
        }

        self.expect_operator(")")?;
        if !self.at_word_end() {
            return Err(SyntaxError::Ambiguous("text joined to the end of an array"));
        }
        Ok(values)
    }
}

/// Whether `word` has the form `{name}`. Before a redirection operator, it names a variable to which
/// bash assigns the new file descriptor.
fn is_in_braces(word: &Word) -> bool {
    word.as_unquoted()
        .is_some_and(|text| text.starts_with('{') && text.ends_with('}') && text != "{}")
}

/// Whether the arguments of `command` may be array assignments.
fn is_declaration(command: &SimpleCommand) -> bool {
    let name = command.words.first().and_then(Word::as_unquoted);
    name.is_some_and(|name| DECLARATION_BUILTINS.contains(&name))
}
