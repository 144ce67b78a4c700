//! What is known of a word before the command runs.

use super::syntax::{Part, Word};

#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    /// The whole word if it is literal; otherwise the part before the first expansion.
    pub text: String,
    pub form: Form,
    /// Starts with an unquoted `~`.
    pub from_home: bool,
    /// Not literal, and it could start with a dash.
    pub may_be_option: bool,
    /// The variables in it that were taken to be plain, and could otherwise give an option.
    pub(super) relies_on: Vec<Reliance>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reliance {
    pub name: String,
    /// Its value can become several words.
    pub splits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Literal,
    /// One word, or file names, that are not known yet.
    Unknown,
    /// May become any number of words, options among them.
    Anything,
}

/// What is known of an expansion's value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value {
    /// One word that is no option.
    Plain,
    Unknown,
    /// The script itself gives it a value that looks like an option.
    Option,
}

impl Argument {
    pub fn literal(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            form: Form::Literal,
            from_home: false,
            may_be_option: false,
            relies_on: Vec::new(),
        }
    }

    pub fn unknown() -> Self {
        Self {
            form: Form::Unknown,
            may_be_option: true,
            ..Self::literal("")
        }
    }

    /// `expands_to` tells what is known of an expansion's value.
    pub(super) fn from_word(word: &Word, mut expands_to: impl FnMut(&Part) -> Value) -> Self {
        let outline = unquoted_outline(word);
        let mut known = Self::literal("");
        for part in &word.0 {
            let (value, splits) = match part {
                Part::Text { text, .. } => {
                    known.text.push_str(if known.form == Form::Literal {
                        text
                    } else {
                        ""
                    });
                    continue;
                }
                Part::Parameter { parameter, quoted } => {
                    (expands_to(part), !quoted || parameter.is_list)
                }
                Part::Output { quoted, .. } => (expands_to(part), !quoted),
                Part::Process(_) | Part::Arithmetic(_) => (Value::Plain, false),
                Part::Binary | Part::Unknowable(_) => (Value::Option, false),
            };
            if let (Part::Parameter { parameter, .. }, Value::Plain) = (part, value)
                && !parameter.length
                && (splits || known.text.is_empty())
            {
                known.relies_on.push(Reliance {
                    name: parameter.name.clone(),
                    splits,
                });
            }
            known.may_be_option |= value != Value::Plain && known.text.is_empty();
            let is_anything = known.form == Form::Anything
                || value == Value::Option
                || (value == Value::Unknown && splits);
            known.form = if is_anything {
                Form::Anything
            } else {
                Form::Unknown
            };
        }
        let class = outline
            .find('[')
            .filter(|open| outline[*open..].contains(']'));
        let brace = brace_expansion(&outline);
        if let Some(pattern) = outline
            .find(['*', '?'])
            .into_iter()
            .chain(class)
            .chain(brace)
            .min()
        {
            known.text.truncate(known.text.floor_char_boundary(pattern));
            let hides_option =
                brace.is_some() && (outline.contains("{-") || outline.contains(",-"));
            known.form = if hides_option || known.form == Form::Anything {
                Form::Anything
            } else {
                Form::Unknown
            };
        }
        known.from_home = outline == "~" || outline.starts_with("~/");
        if outline.starts_with('~') && !known.from_home && known.form == Form::Literal {
            known = Self::unknown();
        }
        known
    }

    pub fn as_literal(&self) -> Option<&str> {
        (self.form == Form::Literal).then_some(&self.text)
    }

    pub fn is(&self, text: &str) -> bool {
        self.as_literal() == Some(text)
    }

    /// The same word without its first `bytes`.
    pub(super) fn after(&self, bytes: usize) -> Self {
        Self {
            text: self.text[bytes..].into(),
            from_home: false,
            ..self.clone()
        }
    }
}

pub(super) fn looks_like_option(word: &Word) -> bool {
    let mut texts = word.0.iter().filter_map(|part| {
        if let Part::Text { text, .. } = part {
            Some(text)
        } else {
            None
        }
    });
    texts
        .find(|text| !text.is_empty())
        .is_some_and(|text| text.split_whitespace().any(|piece| piece.starts_with('-')))
}

/// The word with all that is quoted or expanded blanked out, byte for byte where it is text.
pub(super) fn unquoted_outline(word: &Word) -> String {
    let pieces = word.0.iter().map(|part| match part {
        Part::Text {
            text,
            quoted: false,
        } => text.clone(),
        Part::Text { text, .. } => "_".repeat(text.len()),
        _ => "_".into(),
    });
    pieces.collect()
}

/// Where a `{a,b}` or `{1..3}` starts.
pub(super) fn brace_expansion(outline: &str) -> Option<usize> {
    let open = outline.find('{')?;
    let inside = outline.get(open..outline.rfind('}')?)?;
    (inside.contains(',') || inside.contains("..")).then_some(open)
}
