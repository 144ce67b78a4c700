//! As much of a bash command's structure as decides what it starts, opens and assigns.

#[derive(Clone, Debug, Default)]
pub struct Word(pub Vec<Part>);

#[derive(Clone, Debug)]
pub enum Part {
    Text {
        text: String,
        quoted: bool,
    },
    Parameter {
        parameter: Box<Parameter>,
        quoted: bool,
    },
    /// `$(...)` or backticks.
    Output {
        script: Vec<Node>,
        quoted: bool,
    },
    /// `<(...)` or `>(...)`.
    Process(Vec<Node>),
    Arithmetic(Word),
    /// Bytes that are no text, from `$'...'`.
    Binary,
    /// Valid bash whose effect cannot be known beforehand, and what it is called.
    Unknowable(&'static str),
}

#[derive(Clone, Debug, Default)]
pub struct Parameter {
    pub name: String,
    /// `${#name}`.
    pub length: bool,
    /// `${name:=...}`.
    pub assigns: bool,
    /// `$@` and `${name[@]}` are many words even in quotes.
    pub is_list: bool,
    /// What follows an operator such as `:-` or `%`.
    pub operand: Option<Word>,
    /// A subscript or an offset, which bash evaluates.
    pub arithmetic: Vec<Word>,
}

#[derive(Clone, Debug)]
pub enum Node {
    Simple(Simple),
    /// Commands that run in this shell, perhaps, or more than once.
    Branch(Vec<Node>),
    /// Commands whose `cd` does not outlast them.
    Subshell(Vec<Node>),
    Function {
        name: String,
        body: Box<Node>,
    },
    /// The variable of a `for` or `select`.
    Loop(Assignment),
    /// Words that are expanded but not run: `case` patterns and here-documents.
    Expand(Vec<Word>),
    /// `[[ ... ]]`.
    Test(Vec<Word>),
    Arithmetic(Word),
}

#[derive(Clone, Debug, Default)]
pub struct Simple {
    pub assignments: Vec<Assignment>,
    pub words: Vec<Word>,
    pub redirects: Vec<Redirect>,
}

#[derive(Clone, Debug)]
pub struct Assignment {
    pub name: String,
    pub subscript: Option<Word>,
    pub array: bool,
    pub values: Vec<Word>,
}

#[derive(Clone, Debug)]
pub struct Redirect {
    pub kind: Redirection,
    pub target: Word,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Redirection {
    Read,
    Write,
    /// `>&` and `<&`: a descriptor's number, or else a file.
    Duplicate,
    /// `<<<`.
    Text,
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_name_char)
}

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl Word {
    pub fn push(&mut self, c: char, quoted: bool) {
        match self.0.last_mut() {
            Some(Part::Text { text, quoted: last }) if *last == quoted => text.push(c),
            _ => self.0.push(Part::Text {
                text: c.into(),
                quoted,
            }),
        }
    }

    /// The word's text, if it has neither quotes nor expansions.
    pub fn bare(&self) -> Option<&str> {
        match &self.0[..] {
            [
                Part::Text {
                    text,
                    quoted: false,
                },
            ] => Some(text),
            _ => None,
        }
    }

    /// The word's text without its quotes, if it has no expansions. It may still be a pattern.
    pub fn text(&self) -> Option<String> {
        self.0
            .iter()
            .map(|part| {
                if let Part::Text { text, .. } = part {
                    Some(text.as_str())
                } else {
                    None
                }
            })
            .collect()
    }

    /// Reads `name=value`, `name+=value` or `name[subscript]=value`.
    pub fn assignment(&self) -> Option<Assignment> {
        let Some(Part::Text {
            text,
            quoted: false,
        }) = self.0.first()
        else {
            return None;
        };
        let (name, after) = text.split_at(text.find(|c| !is_name_char(c))?);
        let mut rest = self.clone();
        rest.0[0] = Part::Text {
            text: after.into(),
            quoted: false,
        };
        let (subscript, value) = if after.starts_with('[') {
            rest.split_once("]=")
                .or_else(|| rest.split_once("]+="))
                .map(|(inside, value)| (Some(inside), value))?
        } else if after.starts_with('=') || after.starts_with("+=") {
            (None, rest.split_once("=")?.1)
        } else {
            return None;
        };
        is_name(name).then(|| Assignment {
            name: name.into(),
            array: subscript.is_some(),
            subscript,
            values: vec![value],
        })
    }

    fn split_once(&self, separator: &str) -> Option<(Self, Self)> {
        self.0.iter().enumerate().find_map(|(index, part)| {
            let Part::Text {
                text,
                quoted: false,
            } = part
            else {
                return None;
            };
            let (left, right) = text.split_once(separator)?;
            let piece = |text: &str| {
                (!text.is_empty()).then(|| Part::Text {
                    text: text.into(),
                    quoted: false,
                })
            };
            let before = self.0[..index].iter().cloned().chain(piece(left)).collect();
            let after = piece(right)
                .into_iter()
                .chain(self.0[index + 1..].iter().cloned())
                .collect();
            Some((Self(before), Self(after)))
        })
    }
}
