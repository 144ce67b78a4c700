//! The syntax tree of a bash script.
//!
//! It keeps only as much structure as decides what the script starts, opens and assigns. For
//! example, `if`, `while` and `case` all become a [`Node::Group`].

/// Builtins whose arguments are parsed as assignments. POSIX calls them declaration utilities.
pub const DECLARATION_BUILTINS: [&str; 5] = ["declare", "typeset", "local", "export", "readonly"];

/// A word before expansion.
#[derive(Clone, Debug, Default)]
pub struct Word {
    pub parts: Vec<WordPart>,
}

/// A run of text, or one expansion, within a word.
#[derive(Clone, Debug)]
pub enum WordPart {
    Text {
        text: String,
        quoted: bool,
    },
    /// `$name` or `${...}`.
    Parameter {
        parameter: Box<ParameterExpansion>,
        quoted: bool,
    },
    /// `$(...)` or backquotes.
    CommandSubstitution {
        script: Vec<Node>,
        quoted: bool,
    },
    /// `<(...)` or `>(...)`.
    ProcessSubstitution(Vec<Node>),
    /// `$((...))` or `$[...]`.
    Arithmetic(Word),
    /// Arbitrary bytes: a `$'...'` with an escape that is not decoded, or the positional parameters
    /// over which a `for` without `in` loops.
    Opaque,
    /// Valid bash whose effect cannot be known beforehand, with a description for the user.
    Uncheckable(&'static str),
}

/// The contents of `$name` or `${...}`.
#[derive(Clone, Debug, Default)]
pub struct ParameterExpansion {
    pub name: String,
    /// `${#name}`.
    pub is_length: bool,
    /// `${name:=...}` or `${name=...}`.
    pub assigns_default: bool,
    /// `$@` and `${name[@]}` expand to several fields even in double quotes.
    pub is_list: bool,
    /// What follows an operator such as `:-` or `%`.
    pub operand: Option<Word>,
    /// The subscript and the substring offset, which bash evaluates as arithmetic.
    pub arithmetic: Vec<Word>,
}

/// A command, or a part of a compound command.
#[derive(Clone, Debug)]
pub enum Node {
    Simple(SimpleCommand),
    /// Commands that run in the current shell, but perhaps never or more than once.
    Group(Vec<Node>),
    /// Commands that run in a subshell, so that a `cd` among them does not outlast them.
    Subshell(Vec<Node>),
    FunctionDefinition {
        name: String,
        body: Box<Node>,
    },
    /// The variable of a `for` or `select`, with the values that it takes.
    LoopVariable(Assignment),
    /// Words that are expanded but not run: the word and patterns of a `case`, and here-documents.
    Words(Vec<Word>),
    /// `[[ ... ]]`.
    Conditional(Vec<Word>),
    /// `(( ... ))`.
    Arithmetic(Word),
}

/// Variable assignments, then a command name and its arguments, with redirections anywhere.
#[derive(Clone, Debug, Default)]
pub struct SimpleCommand {
    pub assignments: Vec<Assignment>,
    pub words: Vec<Word>,
    pub redirections: Vec<Redirection>,
}

/// `name=value`, `name[subscript]=value` or `name=(values)`.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub name: String,
    pub subscript: Option<Word>,
    pub is_array: bool,
    pub values: Vec<Word>,
}

/// Any redirection but a here-document, whose body goes into a [`Node::Words`].
#[derive(Clone, Debug)]
pub struct Redirection {
    pub kind: RedirectionKind,
    pub target: Word,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RedirectionKind {
    /// `<`.
    Input,
    /// Any operator that opens its target for writing, including `<>`.
    Output,
    /// `>&` and `<&`, whose target is a file descriptor's number or else a file.
    Duplicate,
    /// `<<<`.
    HereString,
}

/// Whether `text` is a name in POSIX's sense, and so can name a variable.
pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_name_char)
}

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl WordPart {
    pub fn quoted(text: String) -> Self {
        Self::Text { text, quoted: true }
    }

    fn unquoted(text: &str) -> Self {
        Self::Text {
            text: text.into(),
            quoted: false,
        }
    }

    /// The text of this part, quoted or not, unless it is an expansion.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text { text, .. } => Some(text),
            _ => None,
        }
    }

    /// The text of this part, unless it is quoted or an expansion.
    pub fn as_unquoted(&self) -> Option<&str> {
        match self {
            Self::Text { text, quoted } if !quoted => Some(text),
            _ => None,
        }
    }
}

impl Word {
    /// Appends a character, extending the last part if that is text with the same quoting.
    pub fn push_char(&mut self, c: char, quoted: bool) {
        if let Some(WordPart::Text {
            text,
            quoted: last_is_quoted,
        }) = self.parts.last_mut()
            && *last_is_quoted == quoted
        {
            text.push(c);
            return;
        }
        self.parts.push(WordPart::Text {
            text: c.into(),
            quoted,
        });
    }

    /// The word's text, if it has neither quotes nor expansions.
    pub fn as_unquoted(&self) -> Option<&str> {
        match &self.parts[..] {
            [only] => only.as_unquoted(),
            _ => None,
        }
    }

    /// The word's text after quote removal, if it has no expansions. It may still be a pattern.
    pub fn without_quotes(&self) -> Option<String> {
        self.parts.iter().map(WordPart::as_text).collect()
    }

    /// Reads the word as `name=value`, `name+=value` or `name[subscript]=value`.
    pub fn to_assignment(&self) -> Option<Assignment> {
        let text = self.parts.first()?.as_unquoted()?;
        let name_length = text.find(|c| !is_name_char(c))?;
        let (name, after_name) = text.split_at(name_length);
        if !is_name(name) {
            return None;
        }

        let mut rest = self.clone();
        rest.parts[0] = WordPart::unquoted(after_name);

        let (subscript, value) = if after_name.starts_with('[') {
            let (subscript, value) = rest.split_once("]=").or_else(|| rest.split_once("]+="))?;
            (Some(subscript), value)
        } else if after_name.starts_with('=') || after_name.starts_with("+=") {
            let (_, value) = rest.split_once("=")?;
            (None, value)
        } else {
            return None;
        };

        Some(Assignment {
            name: name.into(),
            is_array: subscript.is_some(),
            subscript,
            values: vec![value],
        })
    }

    /// Splits the word around the first unquoted `separator`.
    fn split_once(&self, separator: &str) -> Option<(Self, Self)> {
        for (index, part) in self.parts.iter().enumerate() {
            let Some(text) = part.as_unquoted() else {
                continue;
            };
            let Some((left, right)) = text.split_once(separator) else {
                continue;
            };

            let mut before = Self::default();
            before.parts.extend_from_slice(&self.parts[..index]);
            if !left.is_empty() {
                before.parts.push(WordPart::unquoted(left));
            }

            let mut after = Self::default();
            if !right.is_empty() {
                after.parts.push(WordPart::unquoted(right));
            }
            after.parts.extend_from_slice(&self.parts[index + 1..]);

            return Some((before, after));
        }
        None
    }
}
