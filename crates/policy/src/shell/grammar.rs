//! Parses bash's commands in one pass with no backtracking, so time is linear in the text.
//! Where shells or their versions disagree about some text, it is refused rather than guessed.

use super::cursor::{Parsed, Parser, Pending, SyntaxError};
use super::syntax::{Assignment, Node, Part, Redirect, Redirection, Simple, Word};

const CLOSERS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
/// Builtins whose arguments may be array assignments.
const DECLARATIONS: [&str; 5] = ["declare", "typeset", "local", "export", "readonly"];

pub fn parse(text: &str, max_depth: u64) -> Parsed<Vec<Node>> {
    let mut parser = Parser::new(text, max_depth);
    let script = parser.whole()?;
    // First, so that a here-document can rely on no function that the script defines.
    Ok(std::iter::once(Node::Expand(parser.documents))
        .chain(script)
        .collect())
}

impl Parser<'_> {
    pub(super) fn whole(&mut self) -> Parsed<Vec<Node>> {
        let script = self.list()?;
        if self.peek().is_some() {
            Err(self.unexpected())
        } else {
            Ok(script)
        }
    }

    /// Commands, up to whatever closes the enclosing construct.
    pub(super) fn list(&mut self) -> Parsed<Vec<Node>> {
        let mut nodes = Vec::new();
        loop {
            self.newlines()?;
            if self.at_list_end() {
                return Ok(nodes);
            }
            let mut chain = vec![self.pipeline()?];
            while self.eat("&&") || self.eat("||") {
                self.newlines()?;
                chain.push(Node::Branch(vec![self.pipeline()?]));
            }
            if self.eat("&") {
                nodes.push(Node::Subshell(chain));
                continue;
            }
            nodes.append(&mut chain);
            if !self.at_list_end() && !self.eat(";") && !self.sees("\n") {
                return Err(self.unexpected());
            }
        }
    }

    fn at_list_end(&mut self) -> bool {
        let start = self.at;
        let ends = self.peek().is_none()
            || [")", ";;", ";&"].iter().any(|token| self.sees(token))
            || CLOSERS.iter().any(|keyword| self.eat_keyword(keyword));
        self.at = start;
        ends
    }

    fn newlines(&mut self) -> Parsed<()> {
        self.blanks();
        while self.eat("\n") {
            if self.substitution == Some(true) {
                return Err(SyntaxError::Ambiguous(
                    "a `$(...)` of several lines before a here-document's body",
                ));
            }
            for document in std::mem::take(&mut self.pending) {
                self.document_body(&document)?;
            }
            self.blanks();
        }
        Ok(())
    }

    fn document_body(&mut self, document: &Pending) -> Parsed<()> {
        let mut body = String::new();
        while !self.rest().is_empty() {
            let mut line = String::new();
            while let Some(c) = if document.expands {
                self.next()
            } else {
                self.next_raw()
            }
            .filter(|c| *c != '\n')
            {
                line.push(c);
                if c == '\\' && document.expands {
                    line.extend(self.next_raw());
                }
            }
            let stripped = if document.strips_tabs {
                line.trim_start_matches('\t')
            } else {
                &line
            };
            if stripped == document.delimiter || line == document.delimiter {
                break;
            }
            if self.substitution.is_some()
                && stripped.starts_with(&document.delimiter)
                && line.contains(')')
            {
                return Err(SyntaxError::Ambiguous(
                    "a `)` on the last line of a here-document",
                ));
            }
            body.extend([stripped, "\n"]);
        }
        if document.expands {
            let word = self.reparse(&body, |inner| inner.document())?;
            self.documents.push(word);
        }
        Ok(())
    }

    fn pipeline(&mut self) -> Parsed<Node> {
        loop {
            if self.eat_keyword("time") {
                self.eat_keyword("-p");
            } else if !self.eat_keyword("!") {
                break;
            }
        }
        let mut stages = vec![self.command()?];
        while !self.sees("||") && (self.eat("|&") || self.eat("|")) {
            self.newlines()?;
            stages.push(self.command()?);
        }
        Ok(match stages.len() {
            1 => stages.remove(0),
            _ => Node::Subshell(
                stages
                    .into_iter()
                    .map(|stage| Node::Subshell(vec![stage]))
                    .collect(),
            ),
        })
    }

    fn command(&mut self) -> Parsed<Node> {
        self.blanks();
        if self.at_list_end() {
            return Err(self.unexpected());
        }
        if self.eat_keyword("function") {
            let name = self.word()?;
            self.blanks();
            if self.eat("(") {
                self.expect(")")?;
            }
            return self.function(&name);
        }
        match self.compound()? {
            Some(node) => self.redirected(node),
            None => self.simple(),
        }
    }

    fn redirected(&mut self, node: Node) -> Parsed<Node> {
        let mut redirects = Vec::new();
        while self.redirect(&mut redirects)? {}
        Ok(Node::Branch(vec![
            Node::Simple(Simple {
                redirects,
                ..Simple::default()
            }),
            node,
        ]))
    }

    fn function(&mut self, name: &Word) -> Parsed<Node> {
        self.newlines()?;
        let name = name
            .bare()
            .ok_or(SyntaxError::Ambiguous("a quoted function name"))?
            .into();
        let body = self.compound()?.ok_or_else(|| self.unexpected())?;
        Ok(Node::Function {
            name,
            body: Box::new(self.redirected(body)?),
        })
    }

    fn compound(&mut self) -> Parsed<Option<Node>> {
        let node = if self.eat("((") {
            Node::Arithmetic(self.arithmetic('(', "))")?)
        } else if self.eat("(") {
            let body = self.nested(Self::list)?;
            self.expect(")")?;
            Node::Subshell(body)
        } else if self.eat_keyword("{") {
            self.block("}")?
        } else if self.eat_keyword("if") {
            self.conditional()?
        } else if self.eat_keyword("while") || self.eat_keyword("until") {
            Node::Branch(vec![self.block("do")?, self.block("done")?])
        } else if self.eat_keyword("for") || self.eat_keyword("select") {
            self.for_loop()?
        } else if self.eat_keyword("case") {
            self.case()?
        } else if self.eat_keyword("[[") {
            self.test()?
        } else {
            return Ok(None);
        };
        Ok(Some(node))
    }

    fn block(&mut self, closer: &str) -> Parsed<Node> {
        let body = self.nested(Self::list)?;
        self.expect_keyword(closer)?;
        Ok(Node::Branch(body))
    }

    fn conditional(&mut self) -> Parsed<Node> {
        let mut arms = Vec::new();
        loop {
            arms.extend([self.block("then")?, Node::Branch(self.nested(Self::list)?)]);
            if !self.eat_keyword("elif") {
                self.eat_keyword("else");
                arms.push(self.block("fi")?);
                return Ok(Node::Branch(arms));
            }
        }
    }

    fn for_loop(&mut self) -> Parsed<Node> {
        self.blanks();
        let head = if self.eat("((") {
            Node::Arithmetic(self.arithmetic('(', "))")?)
        } else {
            let name = self
                .word()?
                .bare()
                .ok_or(SyntaxError::Ambiguous("a quoted loop variable"))?
                .into();
            self.newlines()?;
            let values = if self.eat_keyword("in") {
                self.words()?
            } else {
                vec![Word(vec![Part::Binary])]
            };
            Node::Loop(Assignment {
                name,
                subscript: None,
                array: false,
                values,
            })
        };
        self.blanks();
        self.eat(";");
        self.newlines()?;
        let closer = if self.eat_keyword("{") {
            "}"
        } else {
            self.expect_keyword("do").map(|()| "done")?
        };
        Ok(Node::Branch(vec![head, self.block(closer)?]))
    }

    /// Words, up to the next operator or newline.
    fn words(&mut self) -> Parsed<Vec<Word>> {
        let mut words = Vec::new();
        loop {
            self.blanks();
            if self.at_word_end() {
                return Ok(words);
            }
            words.push(self.word()?);
        }
    }

    fn case(&mut self) -> Parsed<Node> {
        let mut nodes = vec![Node::Expand(vec![self.word()?])];
        self.newlines()?;
        self.expect_keyword("in")?;
        loop {
            self.newlines()?;
            if self.eat_keyword("esac") {
                return Ok(Node::Branch(nodes));
            }
            self.eat("(");
            let mut patterns = self.words()?;
            while self.eat("|") {
                patterns.extend(self.words()?);
            }
            self.expect(")")?;
            nodes.extend([
                Node::Expand(patterns),
                Node::Branch(self.nested(Self::list)?),
            ]);
            if !(self.eat(";;&") || self.eat(";;") || self.eat(";&")) {
                return self.expect_keyword("esac").map(|()| Node::Branch(nodes));
            }
        }
    }

    fn test(&mut self) -> Parsed<Node> {
        let mut words: Vec<Word> = Vec::new();
        loop {
            self.newlines()?;
            if self.eat_keyword("]]") {
                return Ok(Node::Test(words));
            }
            let is_operator = self.at_word_end()
                && ["&&", "||", "(", ")", "<", ">"]
                    .iter()
                    .any(|token| self.eat(token));
            if !is_operator {
                let word = self.word()?;
                let compares = matches!(word.bare(), Some("=~" | "==" | "=" | "!="));
                words.push(word);
                if compares {
                    words.push(self.pattern()?);
                }
            }
        }
    }

    fn simple(&mut self) -> Parsed<Node> {
        let mut simple = Simple::default();
        let start = self.at;
        loop {
            if self.redirect(&mut simple.redirects)? {
                continue;
            }
            if self.at_word_end() {
                break;
            }
            let mut word = self.word()?;
            if word
                .bare()
                .is_some_and(|text| text.starts_with('{') && text.ends_with('}') && text.len() > 2)
                && matches!(self.peek(), Some('<' | '>'))
            {
                word.0.push(Part::Unknowable("a `{name}>` redirection"));
            }
            let declares = simple
                .words
                .first()
                .and_then(Word::bare)
                .is_some_and(|name| DECLARATIONS.contains(&name));
            match word.assignment() {
                Some(assignment) if (simple.words.is_empty() || declares) && self.eat("(") => {
                    simple.assignments.push(Assignment {
                        array: true,
                        values: self.array()?,
                        ..assignment
                    });
                }
                Some(assignment) if simple.words.is_empty() => simple.assignments.push(assignment),
                _ => simple.words.push(word),
            }
        }
        match &simple.words[..] {
            [name]
                if simple.assignments.is_empty()
                    && simple.redirects.is_empty()
                    && self.eat("(") =>
            {
                self.expect(")")?;
                self.function(name)
            }
            _ if self.at == start => Err(self.unexpected()),
            _ => Ok(Node::Simple(simple)),
        }
    }

    fn array(&mut self) -> Parsed<Vec<Word>> {
        let mut values = self.words()?;
        while self.sees("\n") {
            self.newlines()?;
            values.extend(self.words()?);
        }
        self.expect(")")?;
        if self.at_word_end() {
            Ok(values)
        } else {
            Err(SyntaxError::Ambiguous("text joined to the end of an array"))
        }
    }

    /// Takes one redirection, if one comes next.
    fn redirect(&mut self, redirects: &mut Vec<Redirect>) -> Parsed<bool> {
        use Redirection::{Duplicate, Read, Text, Write};
        const OPERATORS: [(&str, Redirection); 10] = [
            ("<<<", Text),
            ("&>>", Write),
            ("&>", Write),
            (">>", Write),
            (">|", Write),
            ("<>", Write),
            (">&", Duplicate),
            ("<&", Duplicate),
            (">", Write),
            ("<", Read),
        ];
        self.blanks();
        let start = self.at;
        let numbered = !self.take_while(|c| c.is_ascii_digit()).is_empty();
        if self.at_word_end() && !(numbered && self.sees("&")) {
            if !self.sees("<<<") && self.eat("<<") {
                return self.here_document().map(|()| true);
            }
            if let Some((_, kind)) = OPERATORS
                .into_iter()
                .find(|(operator, _)| self.eat(operator))
            {
                redirects.push(Redirect {
                    kind,
                    target: self.word()?,
                });
                return Ok(true);
            }
        }
        self.at = start;
        Ok(false)
    }

    fn here_document(&mut self) -> Parsed<()> {
        let strips_tabs = self.eat("-");
        let word = self.word()?;
        let delimiter = word.text().ok_or(SyntaxError::Ambiguous(
            "an expansion as a here-document's delimiter",
        ))?;
        self.pending.push(Pending {
            delimiter,
            expands: word.bare().is_some(),
            strips_tabs,
        });
        Ok(())
    }
}
