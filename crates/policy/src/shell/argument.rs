//! Works out what is known of a word before the command runs.
//!
//! A word counts as literal only if no expansion can change it, apart from a leading `~` that stands
//! for the home directory.

use super::syntax::{Word, WordPart};

/// A word of a command, as far as it is known before expansion.
#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    /// The whole word if it is literal; otherwise the part before the first expansion.
    pub text: String,
    pub form: ArgumentForm,
    /// The word starts with an unquoted `~` that stands for the home directory.
    pub(super) has_home_prefix: bool,
    /// The word is not literal, and an expansion could make it start with a dash.
    pub may_be_option: bool,
    /// The variables in the word that were assumed to be plain, and could otherwise give an option.
    pub(super) assumed_plain: Vec<AssumedPlain>,
    /// What follows the last slash of a word that is not literal, if that part is.
    pub(super) file_name: Option<String>,
}

/// A variable whose value was assumed to be [`ExpansionValue::Plain`].
#[derive(Clone, Debug, PartialEq)]
pub(super) struct AssumedPlain {
    pub name: String,
    /// The expansion can produce several fields.
    pub splits: bool,
}

/// How much expansion can change a word.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArgumentForm {
    /// Exactly the text that is written.
    Literal,
    /// One field whose text is not known yet, or the file names that match a pattern.
    Unknown,
    /// Any number of fields, options among them.
    Anything,
}

/// What is known of an expansion's value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ExpansionValue {
    /// One field that is not an option.
    Plain,
    Unknown,
    /// The script itself supplies a value that looks like an option.
    OptionLike,
}

impl Argument {
    pub fn literal(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            form: ArgumentForm::Literal,
            has_home_prefix: false,
            may_be_option: false,
            assumed_plain: Vec::new(),
            file_name: None,
        }
    }

    /// One field of which nothing is known, so that it may be an option.
    pub fn unknown() -> Self {
        Self {
            form: ArgumentForm::Unknown,
            may_be_option: true,
            ..Self::literal("")
        }
    }

    /// Classifies `word`. `value_of` tells what is known of a parameter or a command substitution.
    pub(super) fn from_word(
        word: &Word,
        mut value_of: impl FnMut(&WordPart) -> ExpansionValue,
    ) -> Self {
        let mut argument = Self::literal("");
        for part in &word.parts {
            argument.append_part(part, &mut value_of);
        }

        let masked = mask_quoted(word);
        argument.apply_patterns(&masked);
        if argument.form != ArgumentForm::Literal && find_brace_expansion(&masked).is_none() {
            argument.file_name = literal_file_name(word);
        }

        argument.has_home_prefix = masked == "~" || masked.starts_with("~/");
        // Other tilde prefixes, such as `~user` and `~-`, name directories that are not known here.
        if masked.starts_with('~')
            && !argument.has_home_prefix
            && argument.form == ArgumentForm::Literal
        {
            return Self::unknown();
        }
        argument
    }

    fn append_part(
        &mut self,
        part: &WordPart,
        value_of: &mut impl FnMut(&WordPart) -> ExpansionValue,
    ) {
        let value = match part {
            WordPart::Text { text, .. } => {
                if self.form == ArgumentForm::Literal {
                    self.text.push_str(text);
                }
                return;
            }
            WordPart::Parameter { .. } | WordPart::CommandSubstitution { .. } => value_of(part),
            WordPart::ProcessSubstitution(_) | WordPart::Arithmetic(_) => ExpansionValue::Plain,
            WordPart::Opaque | WordPart::Uncheckable(_) => ExpansionValue::OptionLike,
        };
        let splits = may_split(part);
        let starts_word = self.text.is_empty();

        if let WordPart::Parameter { parameter, .. } = part
            && value == ExpansionValue::Plain
            && !parameter.is_length
            && (splits || starts_word)
        {
            self.assumed_plain.push(AssumedPlain {
                name: parameter.name.clone(),
                splits,
            });
        }
        if starts_word && value != ExpansionValue::Plain {
            self.may_be_option = true;
        }

        match value {
            ExpansionValue::OptionLike => self.form = ArgumentForm::Anything,
            ExpansionValue::Unknown if splits => self.form = ArgumentForm::Anything,
            ExpansionValue::Unknown | ExpansionValue::Plain => self.mark_not_literal(),
        }
    }

    /// Accounts for pathname expansion and brace expansion. `masked` is from [`mask_quoted`].
    fn apply_patterns(&mut self, masked: &str) {
        let wildcard = masked.find(['*', '?']);
        let bracket = find_bracket_expression(masked);
        let brace = find_brace_expansion(masked);
        let Some(start) = [wildcard, bracket, brace].into_iter().flatten().min() else {
            return;
        };

        self.text.truncate(self.text.floor_char_boundary(start));
        if brace.is_some() && (masked.contains("{-") || masked.contains(",-")) {
            // One of the alternatives may be an option.
            self.form = ArgumentForm::Anything;
        } else {
            self.mark_not_literal();
        }
    }

    /// Makes a literal word unknown. A word that may already be anything stays so.
    pub(super) fn mark_not_literal(&mut self) {
        if self.form == ArgumentForm::Literal {
            self.form = ArgumentForm::Unknown;
        }
    }

    /// The word's text, if all of it is known.
    pub fn as_literal(&self) -> Option<&str> {
        match self.form {
            ArgumentForm::Literal => Some(&self.text),
            ArgumentForm::Unknown | ArgumentForm::Anything => None,
        }
    }

    /// Whether the word is literal and equal to `text`.
    pub fn is(&self, text: &str) -> bool {
        self.as_literal() == Some(text)
    }

    /// The same word from the byte offset `start` on.
    pub(super) fn suffix_from(&self, start: usize) -> Self {
        Self {
            text: self.text[start..].into(),
            has_home_prefix: false,
            ..self.clone()
        }
    }
}

/// The text after the last slash of `word`, if it has neither an expansion nor a wildcard.
fn literal_file_name(word: &Word) -> Option<String> {
    let mut name = String::new();
    for part in word.parts.iter().rev() {
        name.insert_str(0, part.as_text()?);
        if let Some((_, file_name)) = name.rsplit_once('/') {
            return (!file_name.contains(['*', '?', '[', ']'])).then(|| file_name.into());
        }
    }
    None
}

/// Whether `part` is a list, or an expansion that undergoes field splitting.
fn may_split(part: &WordPart) -> bool {
    match part {
        WordPart::Parameter { parameter, quoted } => !quoted || parameter.is_list,
        WordPart::CommandSubstitution { quoted, .. } => !quoted,
        _ => false,
    }
}

/// Whether the first text in `word` would give an option if it were split into fields.
pub(super) fn looks_like_option(word: &Word) -> bool {
    let mut texts = word.parts.iter().filter_map(WordPart::as_text);
    let Some(first) = texts.find(|text| !text.is_empty()) else {
        return false;
    };
    first.split_whitespace().any(|field| field.starts_with('-'))
}

/// The word with `_` in place of each quoted byte and of each expansion. What remains are the
/// characters that can be special, at their own offsets up to the first expansion.
pub(super) fn mask_quoted(word: &Word) -> String {
    let mut masked = String::new();
    for part in &word.parts {
        match part {
            WordPart::Text { text, quoted } if !quoted => masked.push_str(text),
            WordPart::Text { text, .. } => masked.push_str(&"_".repeat(text.len())),
            _ => masked.push('_'),
        }
    }
    masked
}

/// Where a `[a-z]` starts.
fn find_bracket_expression(masked: &str) -> Option<usize> {
    masked
        .find('[')
        .filter(|&open| masked[open..].contains(']'))
}

/// Where a `{a,b}` or `{1..3}` starts.
pub(super) fn find_brace_expansion(masked: &str) -> Option<usize> {
    let open = masked.find('{')?;
    let close = masked.rfind('}')?;
    let inside = masked.get(open..close)?;
    if inside.contains(',') || inside.contains("..") {
        Some(open)
    } else {
        None
    }
}
