//! What is known of a word before the command runs.

use super::syntax::{Part, Word};

#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    /// The whole word if it is literal; otherwise the part before the first expansion.
    pub text: String,
    pub form: Form,
    /// Starts with an unquoted `~`.
    pub from_home: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Literal,
    /// One word, or file names, that are not known yet.
    Unknown,
    /// May become any number of words, options among them.
    Anything,
}

impl Argument {
    pub fn literal(text: impl Into<String>) -> Self {
        Self { text: text.into(), form: Form::Literal, from_home: false }
    }

    pub fn unknown() -> Self {
        Self { form: Form::Unknown, ..Self::literal("") }
    }

    /// `holds_option` tells whether a variable was given a value that looks like an option.
    pub(super) fn from_word(word: &Word, holds_option: impl Fn(&str) -> bool) -> Self {
        let outline = unquoted_outline(word);
        let mut known = Self::literal("");
        for part in &word.0 {
            let form = match part {
                Part::Text { text, .. } if known.form == Form::Literal => {
                    known.text.push_str(text);
                    continue;
                }
                Part::Text { .. } => continue,
                Part::Parameter { parameter, quoted } => {
                    let default_is_option = parameter.operand.iter().any(looks_like_option);
                    if *quoted && !holds_option(&parameter.name) && !default_is_option {
                        Form::Unknown
                    } else {
                        Form::Anything
                    }
                }
                Part::Output { quoted: false, .. } | Part::Binary => Form::Anything,
                Part::Output { .. } | Part::Process(_) | Part::Arithmetic(_) | Part::Unknowable(_) => Form::Unknown,
            };
            if known.form != Form::Anything {
                known.form = form;
            }
        }
        let class = outline.find('[').filter(|open| outline[*open..].contains(']'));
        let brace = brace_expansion(&outline);
        if let Some(pattern) = outline.find(['*', '?']).into_iter().chain(class).chain(brace).min() {
            known.text.truncate(known.text.floor_char_boundary(pattern));
            let hides_option = brace.is_some() && (outline.contains("{-") || outline.contains(",-"));
            known.form = if hides_option || known.form == Form::Anything { Form::Anything } else { Form::Unknown };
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
        Self { text: self.text[bytes..].into(), form: self.form, from_home: false }
    }
}

pub(super) fn looks_like_option(word: &Word) -> bool {
    let mut texts = word.0.iter().filter_map(|part| if let Part::Text { text, .. } = part { Some(text) } else { None });
    texts.find(|text| !text.is_empty()).is_some_and(|text| text.split_whitespace().any(|piece| piece.starts_with('-')))
}

/// The word with all that is quoted or expanded blanked out, byte for byte where it is text.
pub(super) fn unquoted_outline(word: &Word) -> String {
    let pieces = word.0.iter().map(|part| match part {
        Part::Text { text, quoted: false } => text.clone(),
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
